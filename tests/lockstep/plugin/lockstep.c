/* A plugin for QEMU 7.2 that unwinds before every instruction and compares with the true stack.
 *
 *   qemu-ARCH -singlestep -plugin liblockstep.so,abi=NAME,out=FILE[,hide=on][,KIND=ADDRESS...]
 * PROGRAM
 *
 * KIND is `handler`, `fault` or `jump`, as in struct shadow_moment. FILE gets a line for each
 * outcome: its count, then "right", or "cut" or "wrong" and where. */
#include "guest.h"
#include "shadow.h"

#include <elf.h>
#include <stdio.h>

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

enum { MAX_DEPTH = 4096, MAX_DEFERRED = 128, BCL_20_31 = 0x429f };

/* A stack that is not the true one, but may be that of the other side of a switch. */
struct deferred {
    uint64_t hash, age;
    char *complaint;
};

struct thread {
    struct shadow shadow;
    GQueue deferred;
};

static const struct ts_abi *abi;
static struct ts_binary_options options = {.no_debug_files = true};
static struct ts_space *space;
static GHashTable *marks, *outcomes;
static GMutex lock;
static uint64_t right, executed;
static const char *output;
static _Thread_local struct thread *thread;

static void tally(char *outcome)
{
    g_hash_table_insert(outcomes, outcome, (char *)g_hash_table_lookup(outcomes, outcome) + 1);
}

static void settle(bool arrived, uint64_t pc)
{
    uint64_t hash = thread->shadow.top ? thread->shadow.top->hash : 0;
    for (struct deferred *oldest; (oldest = g_queue_peek_head(&thread->deferred));) {
        if (!arrived && executed - oldest->age < MAX_DEFERRED)
            break;
        if (arrived && (oldest->hash == hash || oldest->hash == shadow_hash(hash, pc))) {
            right++;
            g_free(oldest->complaint);
        } else {
            tally(oldest->complaint);
        }
        g_free(g_queue_pop_head(&thread->deferred));
    }
}

static void defer(const uint64_t *returns, unsigned count, uint64_t at, const char *fault)
{
    struct deferred *deferred = g_new0(struct deferred, 1);
    g_autofree char *where = guest_describe(at);
    while (count)
        deferred->hash = shadow_hash(deferred->hash, returns[--count]);
    deferred->age = executed;
    deferred->complaint = g_strdup_printf("wrong %s %s", where, fault);
    g_queue_push_tail(&thread->deferred, deferred);
}

/* A function may be entered a little way in, past the code that sets up its TOC. */
static bool was_entered(const struct shadow_frame *frame, uint64_t entry)
{
    return shadow_has_run(frame, entry) ||
           (abi->entry_pointer != TS_NO_REGISTER && shadow_has_run(frame, entry + 8));
}

static void compare(const struct ts_registers *registers)
{
    static uint64_t returns[MAX_DEPTH];
    const struct shadow_frame *truth = thread->shadow.top;
    const char *fault = NULL;
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    uint64_t at = registers->pc;
    unsigned count = 0;
    ts_unwinder_init(&unwinder, space, registers, false, true);
    ts_unwind_next(&unwinder, &frame);
    while (count < MAX_DEPTH && ts_unwind_next(&unwinder, &frame)) {
        if (frame.kind == TS_FRAME_TAIL_CALLER && !fault && !was_entered(truth, frame.pc.address))
            fault = "false tail caller";
        if (frame.kind == TS_FRAME_TAIL_CALLER || frame.kind == TS_FRAME_TAIL_UNKNOWN)
            continue;
        returns[count++] = frame.pc.address;
        if (!fault && (!truth || truth->return_address != frame.pc.address))
            fault = "false caller";
        if (!fault) {
            truth = truth->parent;
            at = frame.pc.address;
        }
    }
    bool whole = unwinder.end == TS_END_ROOT || unwinder.end == TS_END_COROUTINE;
    /* Some of makecontext's trampolines call the body. They are not shown. */
    if (unwinder.end == TS_END_COROUTINE && truth && !truth->parent &&
        truth->return_address == unwinder.pc.address)
        truth = NULL;
    if (fault || (whole && truth)) {
        defer(returns, count, at, fault ? fault : "false root");
    } else if (whole) {
        right++;
    } else {
        g_autofree char *where = guest_describe(at);
        g_autofree char *refused =
            unwinder.end == TS_CUT_BAD_RETURN ? guest_describe(unwinder.pc.address) : NULL;
        tally(g_strdup_printf("cut %s %s %s", where, ts_stack_end_name(unwinder.end),
                              refused ? refused : ""));
    }
}

static void before_instruction(unsigned cpu, void *data)
{
    (void)cpu;
    /* QEMU 7.2 has no call that gives registers, but its code keeps their address in rbp. */
    const void *state = *(void **)__builtin_frame_address(0);
    struct shadow_moment now = *(struct shadow_moment *)data;
    struct ts_registers registers;
    uint8_t word[sizeof(uint64_t)] = {0};
    g_mutex_lock(&lock);
    if (!thread) {
        thread = g_new0(struct thread, 1);
        shadow_init(&thread->shadow, ts_call_pushes_return(abi) ? abi->word_size : 0);
    }
    guest_registers(abi, state, &registers);
    registers.pc = now.pc;
    now.sp = registers.values[abi->sp];
    space->read(NULL, now.sp, word, abi->word_size);
    now.link = ts_call_pushes_return(abi)
                   ? ts_load(word, abi->word_size, false)
                   : registers.values[abi->link] & abi->address_mask & ~(uint64_t)abi->has_modes;
    now.second_link = abi->second_link == TS_NO_REGISTER ? 0 : registers.values[abi->second_link];
    executed++;
    settle(shadow_advance(&thread->shadow, &now), now.pc);
    compare(&registers);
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
    if (!space)
        space =
            guest_space(abi, (uintptr_t)qemu_plugin_insn_haddr(instruction) - moment->pc, options);
    qemu_plugin_register_vcpu_tb_exec_cb(block, before_instruction, 0, moment);
}

static void print_outcome(void *outcome, void *count, void *file)
{
    fprintf(file, "%zu %s\n", (size_t)count, (char *)outcome);
}

static void finish(uint64_t id, void *unused)
{
    (void)id;
    (void)unused;
    FILE *file = fopen(output, "w");
    settle(true, 0);
    fprintf(file, "%zu right\n", (size_t)right);
    g_hash_table_foreach(outcomes, print_outcome, file);
    fclose(file);
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments)
{
    (void)info;
    marks = g_hash_table_new(NULL, NULL);
    outcomes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (int i = 0; i < count; i++) {
        char **pair = g_strsplit(arguments[i], "=", 2);
        if (g_str_equal(pair[0], "abi"))
            abi = ts_abi_named(pair[1]);
        else if (g_str_equal(pair[0], "out"))
            output = pair[1];
        else if (g_str_equal(pair[0], "hide"))
            options.hide_symbols = options.hide_tables = true;
        else
            g_hash_table_insert(marks, (void *)g_ascii_strtoull(pair[1], NULL, 0), pair[0]);
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
    qemu_plugin_register_atexit_cb(id, finish, NULL);
    return !abi || !output;
}
