/* The part of QEMU's public plugin API that we use. Debian packages no header for it.
 *
 * Version 7 took the plugin's id out of each callback's arguments, and put a pointer of the
 * plugin's at their end, and at the end of those of the call that registers it. Older versions
 * ignore that pointer, so such calls are declared with it here, and take either kind of callback.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t qemu_plugin_id_t;
struct qemu_plugin_tb;
struct qemu_plugin_insn;

enum {
    QEMU_PLUGIN_CB_NO_REGS = 0,
    QEMU_PLUGIN_MEM_W = 2,
    QEMU_PLUGIN_MEM_RW = 3,
    QEMU_PLUGIN_INLINE_STORE_U64 = 1
};

/* The start of what the plugin is told of QEMU. */
struct qemu_info {
    const char *target_name;
    int least_version, version;
};

typedef void qemu_any_callback(void);

typedef void qemu_block_callback(unsigned cpu, void *data);
typedef void qemu_access_callback(unsigned cpu, uint32_t info, uint64_t address, void *data);

size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *instruction);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *instruction);
void *qemu_plugin_insn_haddr(const struct qemu_plugin_insn *instruction);

bool qemu_plugin_mem_is_store(uint32_t info);
unsigned qemu_plugin_mem_size_shift(uint32_t info);

void qemu_plugin_register_vcpu_tb_trans_cb(qemu_plugin_id_t id, qemu_any_callback *callback,
                                           void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *instruction,
                                            qemu_block_callback *callback, int flags, void *data);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block,
                                          qemu_block_callback *callback, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *instruction,
                                      qemu_access_callback *callback, int flags, int accesses,
                                      void *data);
void qemu_plugin_register_vcpu_syscall_cb(qemu_plugin_id_t id, qemu_any_callback *callback,
                                          void *data);
void qemu_plugin_register_vcpu_syscall_ret_cb(qemu_plugin_id_t id, qemu_any_callback *callback,
                                              void *data);
void qemu_plugin_register_atexit_cb(qemu_plugin_id_t id, qemu_any_callback *callback, void *data);

/* Before the next block runs, forgets all translations and callbacks, and calls `done`. */
void qemu_plugin_reset(qemu_plugin_id_t id, qemu_any_callback *done, void *data);

/* Only in versions that have dropped the first one of the API. */
int qemu_plugin_num_vcpus(void) __attribute__((weak));

/* From version 3 on, an instruction can store to a word that each thread has. */
struct qemu_plugin_u64 {
    struct qemu_plugin_scoreboard *scoreboard;
    size_t offset;
};
struct qemu_plugin_scoreboard *qemu_plugin_scoreboard_new(size_t size) __attribute__((weak));
uint64_t qemu_plugin_u64_get(struct qemu_plugin_u64 word, unsigned cpu) __attribute__((weak));
void qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(struct qemu_plugin_insn *instruction,
                                                         int operation, struct qemu_plugin_u64 word,
                                                         uint64_t value) __attribute__((weak));

/* What a plugin provides. */
#define QEMU_PLUGIN_EXPORT __attribute__((visibility("default")))
extern QEMU_PLUGIN_EXPORT int qemu_plugin_version;
QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id, const struct qemu_info *info,
                                           int count, char **arguments);
