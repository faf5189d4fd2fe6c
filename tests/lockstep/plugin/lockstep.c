/* A plugin for QEMU 7.2 that unwinds before every instruction and compares with the true stack.
 *
 *   qemu-ARCH -singlestep -plugin liblockstep.so,abi=NAME,out=FILE[,hide=on][,KIND=ADDRESS...]
 * PROGRAM
 *
 * KIND is `handler`, `fault` or `jump`, as in struct shadow_moment. FILE is as judge.h says. */
#include "lockstep/guest.h"
#include "lockstep/judge.h"

#include <elf.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* The part of QEMU's plugin interface that this uses. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
                                           void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *),
                                          int flags, void *);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *);
void *qemu_plugin_insn_haddr(const struct qemu_plugin_insn *);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *);
EXPORT int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments);
EXPORT int qemu_plugin_version = 1;

enum { BCL_20_31 = 0x429f };

static const struct ts_abi *abi;
static bool hide, has_started;
static GHashTable *marks;
static GMutex lock;
static const char *output;
static _Thread_local struct judged_thread *thread;

/* Each of QEMU 7.2's CPUArchState structures starts with the general registers, in host order. */
static void read_registers(const void *cpu, struct ts_registers *out)
{
    enum { AARCH64_FIRST = 8, PPC_LINK = 64, GENERAL = 32 };
    bool is_x86 = ts_call_pushes_return(abi),
         is_ppc = abi->elf_machine == EM_PPC || abi->elf_machine == EM_PPC64;
    const uint8_t *words =
        (const uint8_t *)cpu + (abi->elf_machine == EM_AARCH64 ? AARCH64_FIRST * 8 : 0);
    ts_registers_init(out, abi);
    for (unsigned i = 0; i < GENERAL + 2U * is_ppc; i++) {
        unsigned reg = is_x86 || is_ppc       ? i
                       : i < abi->dwarf.count ? abi->dwarf.slots[i]
                                              : TS_NO_REGISTER;
        unsigned index = i < GENERAL ? i : i - GENERAL + PPC_LINK;
        if (reg < abi->register_count) {
            out->values[reg] = ts_load(words + index * abi->word_size, abi->word_size, false);
            out->known |= TS_BIT(reg);
        }
    }
}

static void before_instruction(unsigned cpu, void *data)
{
    (void)cpu;
    /* QEMU 7.2 has no call that gives registers, but its code keeps their address in rbp. */
    const void *state = *(void **)__builtin_frame_address(0);
    struct shadow_moment now = *(struct shadow_moment *)data;
    struct ts_registers registers;
    g_mutex_lock(&lock);
    thread = thread ?: judge_add_thread(abi);
    read_registers(state, &registers);
    registers.pc = now.pc;
    now.sp = registers.values[abi->sp];
    now.link = ts_call_pushes_return(abi)
                   ? guest_word(now.sp)
                   : registers.values[abi->link] & abi->address_mask & ~(uint64_t)abi->has_modes;
    now.second_link = abi->second_link == TS_NO_REGISTER ? 0 : registers.values[abi->second_link];
    if (now.is_handler)
        guest_note_code(now.link); /* The trampoline has not run yet. */
    judge_instruction(thread, &now, guest_unwind(&registers));
    g_mutex_unlock(&lock);
}

static void translate(uint64_t id, struct qemu_plugin_tb *block)
{
    (void)id;
    struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, 0);
    struct shadow_moment *moment = g_new0(struct shadow_moment, 1);
    moment->pc = qemu_plugin_insn_vaddr(instruction);
    moment->length = qemu_plugin_insn_size(instruction);
    const char *mark = g_hash_table_lookup(marks, (void *)moment->pc);
    moment->is_handler = !g_strcmp0(mark, "handler");
    moment->faults = !g_strcmp0(mark, "fault");
    moment->is_not_called = !g_strcmp0(mark, "jump");
    moment->reads_pc = abi->elf_machine == EM_PPC &&
                       ts_load(qemu_plugin_insn_haddr(instruction), 2, true) == BCL_20_31;
    g_mutex_lock(&lock);
    if (!has_started)
        guest_init(abi, getpid(), (uintptr_t)qemu_plugin_insn_haddr(instruction) - moment->pc,
                   hide);
    has_started = true;
    guest_note_code(moment->pc);
    moment->starts_function = guest_may_start_function(moment->pc);
    g_mutex_unlock(&lock);
    qemu_plugin_register_vcpu_tb_exec_cb(block, before_instruction, 0, moment);
}

static void finish(uint64_t id, void *unused)
{
    (void)id;
    (void)unused;
    FILE *file = fopen(output, "w");
    g_mutex_lock(&lock);
    judge_finish(file);
    g_mutex_unlock(&lock);
    fclose(file);
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments)
{
    (void)info;
    marks = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < count; i++) {
        char **pair = g_strsplit(arguments[i], "=", 2);
        if (g_str_equal(pair[0], "abi"))
            abi = ts_abi_named(pair[1]);
        else if (g_str_equal(pair[0], "out"))
            output = pair[1];
        else if (g_str_equal(pair[0], "hide"))
            hide = true;
        else
            g_hash_table_insert(marks, (void *)g_ascii_strtoull(pair[1], NULL, 0), pair[0]);
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
    qemu_plugin_register_atexit_cb(id, finish, NULL);
    return !abi || !output;
}
