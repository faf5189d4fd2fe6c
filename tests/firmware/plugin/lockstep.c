/* A plugin for QEMU 7.2's Cortex-M and RV32 boards. Before every instruction it unwinds, as the
 * host does and as the target's walker does, and compares with the true stack.
 *
 *   qemu-system-arm -singlestep -plugin libfirmware_lockstep.so,truth=ELF,stripped=ELF,out=FILE ...
 *
 * FILE gets a line for each outcome: its count, "host" or "walker", and then "right", "switched"
 * for the stack of the task that a handler goes on to resume, or "cut" or "wrong" and where. */
#include "shadow.h"

#include "firmware/table.h"
#include "firmware/target/truestack_walker.h"
#include "firmware/unwind.h"
#include "trace/qemu/plugin/api.h"

#include <string.h>

int qemu_plugin_version = 1;

/* A stack that is not the true one, but may be that of the other side of a switch. */
struct deferred_stack {
    const char *judged;
    struct found_stack rest; /* From the interrupted pc on. */
    char *complaint;
};

static const char *truth_path, *stripped_path, *output_path;
static struct ts_firmware *firmware;
static struct ts_walker_table table;
static struct ts_firmware_stack unwound;
static struct true_stack truth;
static GHashTable *outcomes;
static GQueue deferred;

static const uint8_t *ram;
static struct ts_range ram_range;
static const uint32_t *cpu;
static const uint32_t *controls[TS_CONTROL_COUNT], *exception;

static bool read_guest(struct ts_target *target, uint32_t address, void *out, size_t size)
{
    (void)target;
    struct ts_table bytes = ts_image_bytes_from(truth.symbols->code.image, address);
    if (ram && ts_range_holds(ram_range, address))
        bytes =
            (struct ts_table){address, ram_range.end - address, ram + (address - ram_range.start)};
    return bytes.size >= size && memcpy(out, bytes.bytes, size);
}

uint32_t guest_word(uint32_t address)
{
    uint32_t word = 0;
    read_guest(NULL, address, &word, sizeof word);
    return word;
}

uint16_t guest_halfword(uint32_t address)
{
    uint16_t halfword = 0;
    read_guest(NULL, address, &halfword, sizeof halfword);
    return halfword;
}

static bool read_control(struct ts_target *target, enum ts_control control, uint32_t *out)
{
    (void)target;
    *out = controls[control] ? *controls[control] : 0;
    return controls[control];
}

static void tally(const char *judged, const char *outcome)
{
    g_autofree char *key = g_strconcat(judged, " ", outcome, NULL);
    uint64_t *count = g_hash_table_lookup(outcomes, key);
    if (!count)
        g_hash_table_insert(outcomes, g_steal_pointer(&key), count = g_new0(uint64_t, 1));
    ++*count;
}

static char *complain(const char *kind, uint32_t address, const char *reason)
{
    const struct ts_symbol *function = true_function(&truth, address);
    return g_strdup_printf("%s %s at 0x%x: %s", kind, function ? function->name : "?", address,
                           reason);
}

/* How many of the frames from `first` on are true, up to `end`, and in `frame` the true one that
 * comes next. An ecall and the instruction after it are the same place. */
static unsigned agreeing(const struct found_stack *stack, unsigned first,
                         const struct true_frame **frame, const struct true_frame *end)
{
    enum { ECALL = 0x73 };
    for (; *frame != end; *frame = (*frame)->parent) {
        uint32_t pc = (*frame)->pc, found = first < stack->count ? stack->frames[first] : 0;
        bool near_ecall = !firmware->abi->has_modes && (*frame)->exception &&
                          MAX(pc, found) - MIN(pc, found) == 4 &&
                          guest_word(MIN(pc, found)) == ECALL;
        if (found == pc || near_ecall)
            first++;
        else if (!(*frame)->is_optional)
            break;
    }
    return first;
}

static void judge(const char *judged, const struct found_stack *stack)
{
    const struct true_frame *frame = truth.top;
    unsigned count = agreeing(stack, !!stack->count, &frame, NULL);
    uint32_t last = count ? stack->frames[count - 1] : truth.previous.pc;
    if (count == stack->count && (stack->cut || !frame)) {
        g_autofree char *complaint = stack->cut ? complain("cut", last, stack->cut) : NULL;
        tally(judged, complaint ?: "right");
        return;
    }
    g_autofree char *complaint =
        complain("wrong", last, count < stack->count ? "false caller" : "false root");
    /* Only what lies beyond the outermost exception can be another task's. */
    const struct true_frame *outermost = NULL;
    for (frame = truth.top; frame; frame = frame->parent)
        outermost = frame->exception ? frame : outermost;
    frame = truth.top;
    count = agreeing(stack, 1, &frame, outermost);
    if (!outermost || frame != outermost) {
        tally(judged, complaint);
        return;
    }
    struct deferred_stack *later = g_new(struct deferred_stack, 1);
    *later = (struct deferred_stack){
        judged, {.count = stack->count - count, .cut = stack->cut}, g_steal_pointer(&complaint)};
    memcpy(later->rest.frames, stack->frames + count, later->rest.count * sizeof *stack->frames);
    g_queue_push_tail(&deferred, later);
}

/* A handler that was itself interrupted has not resumed a task yet. */
static void settle(void)
{
    for (const struct true_frame *frame = truth.resumed.parent; frame; frame = frame->parent)
        if (frame->exception)
            return;
    for (struct deferred_stack *later; (later = g_queue_pop_head(&deferred)); g_free(later)) {
        const struct true_frame *frame = &truth.resumed;
        bool is_true = agreeing(&later->rest, 0, &frame, NULL) == later->rest.count &&
                       (later->rest.cut || !frame);
        tally(later->judged, !is_true          ? later->complaint
                             : later->rest.cut ? "cut in a switch"
                                               : "switched");
        g_free(later->complaint);
    }
}

static void unwind_on_host(uint32_t pc, struct found_stack *out)
{
    const struct ts_abi *abi = firmware->abi;
    struct ts_target target = {.read = read_guest, .read_control = read_control};
    for (unsigned reg = !abi->has_modes; reg < (abi->has_modes ? 15U : 32U); reg++)
        ts_target_set_register(&target, abi, reg, cpu[reg]);
    ts_target_set_register(&target, abi, TS_TARGET_PC, pc);
    ts_firmware_unwind(firmware, &target, &unwound);
    out->count = 0;
    out->cut = unwound.end == TS_END_ROOT ? NULL : ts_stack_end_name(unwound.end);
    for (guint i = 0; i < unwound.frames->len && out->count < MAX_DEPTH; i++)
        if (g_array_index(unwound.frames, struct ts_frame, i).kind == TS_FRAME_PHYSICAL)
            out->frames[out->count++] =
                (uint32_t)g_array_index(unwound.frames, struct ts_frame, i).pc.address;
}

static void unwind_by_table(uint32_t pc, struct found_stack *out)
{
    uint32_t registers[32];
    memcpy(registers, cpu, sizeof registers);
    if (firmware->abi->has_modes) {
        registers[TRUESTACK_PSP] = *controls[TS_PSP];
    } else {
        registers[TRUESTACK_MEPC] = *controls[TS_MEPC];
        registers[TRUESTACK_MSCRATCH] = *controls[TS_MSCRATCH];
        registers[TRUESTACK_MCAUSE] = *controls[TS_MCAUSE];
    }
    (firmware->abi->has_modes ? walk_cortex_m : walk_rv32)((uint32_t *)table.words->data, ram_range,
                                                           pc, registers, out);
}

/* QEMU 7.2 has no call that gives registers, so programs/board.c puts numbers in them to be found.
 */
static const uint32_t *register_holding(uint32_t value)
{
    enum { STATE_WORDS = 4096 };
    for (unsigned i = 32; i < STATE_WORDS; i++)
        if (cpu[i] == value)
            return &cpu[i];
    g_error("no register holds %x", value);
}

static void calibrate(void)
{
    enum { OTHER_SP_TO_EXCEPTION = 22 }; /* In CPUARMState.v7m. */
    if (firmware->abi->has_modes) {
        controls[TS_PSP] = register_holding(0x7e570010); /* In a handler, the other sp is psp. */
        exception = controls[TS_XPSR] = controls[TS_PSP] + OTHER_SP_TO_EXCEPTION;
    } else {
        controls[TS_MEPC] = register_holding(0x7e570010);
        controls[TS_MSCRATCH] = register_holding(0x7e570020);
        controls[TS_MCAUSE] = register_holding(0x7e570030);
    }
}

static void before_instruction(unsigned index, void *data)
{
    (void)index;
    const struct ts_abi *abi = firmware->abi;
    bool was_calibrated = controls[TS_PSP] || controls[TS_MEPC];
    /* QEMU's code keeps the address of the processor's state in rbp. The registers come first. */
    cpu = *(const uint32_t **)__builtin_frame_address(0);
    if (ram && !was_calibrated)
        calibrate();
    struct moment now = *(struct moment *)data;
    now.sp = cpu[abi->sp];
    now.link = cpu[abi->link];
    now.second_link = ts_has_second_link(abi) ? cpu[abi->second_link] : 0;
    now.exception = exception ? *exception : 0;
    read_control(NULL, TS_PSP, &now.psp);
    read_control(NULL, TS_MEPC, &now.mepc);
    /* mtvec comes just before mepc in CPURISCVState. */
    true_stack_advance(&truth, &now, controls[TS_MEPC] ? controls[TS_MEPC][-1] : 0);
    if (truth.has_resumed)
        settle();
    if (!ram)
        return;
    struct found_stack stack;
    unwind_on_host(now.pc, &stack);
    judge("host", &stack);
    unwind_by_table(now.pc, &stack);
    judge("walker", &stack);
}

static void translate(qemu_plugin_id_t id, struct qemu_plugin_tb *block)
{
    (void)id;
    struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, 0);
    struct moment *moment = g_new0(struct moment, 1);
    moment->pc = (uint32_t)qemu_plugin_insn_vaddr(instruction);
    moment->length = (uint32_t)qemu_plugin_insn_size(instruction);
    if (moment->pc == ram_range.start)
        ram = qemu_plugin_insn_haddr(instruction);
    if (ts_image_segment(firmware->code.image, moment->pc))
        qemu_plugin_register_vcpu_tb_exec_cb(block, before_instruction, QEMU_PLUGIN_CB_NO_REGS,
                                             moment);
}

static void print_outcome(void *outcome, void *count, void *file)
{
    fprintf(file, "%" G_GUINT64_FORMAT " %s\n", *(uint64_t *)count, (char *)outcome);
}

static void finish(qemu_plugin_id_t id, void *unused)
{
    (void)id, (void)unused;
    FILE *file = fopen(output_path, "w");
    for (struct deferred_stack *later; (later = g_queue_pop_head(&deferred));)
        tally(later->judged, later->complaint);
    g_hash_table_foreach(outcomes, print_outcome, file);
    fclose(file);
}

int qemu_plugin_install(qemu_plugin_id_t id, const struct qemu_info *info, int count,
                        char **arguments)
{
    enum { RAM_SIZE = 1 << 16 };
    (void)info;
    for (int i = 0; i < count; i++) {
        const char *value = g_strdup(strchr(arguments[i], '=') + 1);
        *(arguments[i][0] == 't'   ? &truth_path
          : arguments[i][0] == 's' ? &stripped_path
                                   : &output_path) = value;
    }
    truth.symbols = ts_firmware_open(truth_path, NULL, NULL);
    firmware = ts_firmware_open(stripped_path, NULL, NULL);
    if (!truth.symbols || !firmware || !ts_walker_table_init(&table, firmware, NULL))
        return 1;
    const struct ts_image *image = truth.symbols->code.image;
    for (size_t i = 0; i < image->symbol_count; i++)
        truth.has_far_jumps |=
            g_str_equal(image->symbols[i].name, "__udivsi3") && image->abi->has_modes;
    truth.suspended = g_ptr_array_new();
    ram_range.start = image->code_ranges[image->code_range_count - 1].start;
    ram_range.end = ram_range.start + RAM_SIZE;
    outcomes = g_hash_table_new(g_str_hash, g_str_equal);
    ts_firmware_stack_init(&unwound);
    qemu_plugin_register_vcpu_tb_trans_cb(id, (qemu_any_callback *)translate, NULL);
    qemu_plugin_register_atexit_cb(id, (qemu_any_callback *)finish, NULL);
    return 0;
}
