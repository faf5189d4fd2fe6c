#include "trace/x86/probes.h"

struct slow_path {
    uint32_t branches[2], back;
    uint64_t address;
    struct ts_probe probe; /* Its size, kind and detail. */
    uint8_t value, slot;   /* Registers. */
};

#define IN_SIMULATOR(probes, member)                                                               \
    ts_simulator_offset((probes)->space, offsetof(struct ts_simulator, member))

static struct ts_x86_emitter *emitter(const struct ts_probes *probes)
{
    return &probes->space->assembler;
}

static struct ts_memory word_at(unsigned index, int32_t offset)
{
    return (struct ts_memory){NO_REGISTER, index, 3, OP_GS, offset};
}

void ts_probes_init(struct ts_probes *probes, struct ts_x86_space *space, uint32_t function)
{
    *probes = (struct ts_probes){.space = space, .function = function};
}

static void add_slow_path(struct ts_probes *probes, struct slow_path *path)
{
    path->back = emitter(probes)->at;
    if (!probes->slow_paths)
        probes->slow_paths = g_array_sized_new(false, false, sizeof *path, 64);
    g_array_append_vals(probes->slow_paths, path, 1);
}

/* Pushes a struct ts_probe on the runtime's stack, and calls the simulator. */
static void emit_slow_path(const struct ts_probes *probes, const struct slow_path *path)
{
    struct ts_x86_space *space = probes->space;
    struct ts_x86_emitter *a = emitter(probes);
    unsigned kind = path->probe.kind;
    struct ts_miss_site site = {path->address, probes->function,   0,
                                kind,          probes->whole_call, false};
    bool is_data = kind == TS_COST_DR || kind == TS_COST_DW;
    for (unsigned i = 0; i < TS_COUNT(path->branches) && path->branches[i]; i++)
        aim(a, path->branches[i], a->at);
    if (is_data) {
        emit(a, OP_ADD, BITS_64, path->value, word_at(path->slot, IN_SIMULATOR(probes, d1.tags)));
        move(a, path->slot, RSP);
    } else {
        store(a, gs(TS_GS_SP), RSP);
    }
    load(a, RSP, gs(TS_GS_THREAD));
    push(a, R11);
    push_constant(a, path->probe.size | kind << 8 | (uint32_t)path->probe.detail << 16);
    push_constant(a, ts_code_table_add_misses(&space->code, site));
    if (kind == TS_COST_IR) {
        push_constant(a, (uint32_t)path->address);
        store_constant_32(a, based(RSP, sizeof(uint32_t)), path->address >> 32);
    } else {
        push(a, path->value);
    }
    branch(a, OP_CALL,
           is_data              ? space->routines.access
           : kind == TS_COST_IR ? space->routines.fetch
                                : space->routines.branch);
    if (is_data)
        move(a, RSP, path->slot);
    else
        load(a, RSP, gs(TS_GS_SP));
    jump(a, path->back);
}

void ts_probes_finish(struct ts_probes *probes)
{
    for (unsigned i = 0; probes->slow_paths && i < probes->slow_paths->len; i++)
        emit_slow_path(probes, &g_array_index(probes->slow_paths, struct slow_path, i));
    g_clear_pointer(&probes->slow_paths, g_array_unref);
}

void ts_probes_take(struct ts_probes *probes, unsigned first, unsigned second)
{
    store(emitter(probes), gs(TS_GS_SCRATCH), probes->first = first);
    store(emitter(probes), gs(TS_GS_SCRATCH + sizeof(uint64_t)), probes->second = second);
}

void ts_probes_give_back(struct ts_probes *probes)
{
    if (!probes->first)
        return;
    load(emitter(probes), probes->first, gs(TS_GS_SCRATCH));
    load(emitter(probes), probes->second, gs(TS_GS_SCRATCH + sizeof(uint64_t)));
    probes->first = probes->second = 0;
}

void ts_probes_begin(struct ts_probes *probes, bool flags_live)
{
    probes->flags_saved = flags_live;
    if (flags_live)
        ts_emit_save_flags(emitter(probes));
}

void ts_probes_end(struct ts_probes *probes)
{
    if (probes->flags_saved)
        ts_emit_restore_flags(emitter(probes));
    probes->flags_saved = false;
}

void ts_probe_costs(struct ts_probes *probes, const struct ts_counted_instruction *instructions,
                    unsigned count)
{
    const struct ts_trace_request *request = probes->space->request;
    uint64_t costs[TS_COST_KINDS] = {0};
    ts_add_instruction_costs(costs, instructions, count, 1);
    for (unsigned kind = TS_COST_DR; kind < TS_COST_KINDS; kind++)
        if (costs[kind] &&
            (kind < TS_COST_BC ? request->simulates_caches : request->simulates_branches))
            add_constant(emitter(probes), gs(TS_GS_CLOCK + kind * sizeof *costs),
                         (int32_t)costs[kind]);
}

static unsigned line_bits(struct ts_cache_shape shape)
{
    return (unsigned)__builtin_ctz(shape.line);
}

static uint64_t last_line(const struct ts_probes *probes,
                          const struct ts_x86_instruction *instruction)
{
    return (ts_x86_end(instruction) - 1) >> line_bits(probes->space->request->caches.i1);
}

bool ts_probes_fetch(const struct ts_probes *probes, const struct ts_x86_instruction *instruction)
{
    return probes->space->request->simulates_caches &&
           probes->fetched != 1 + last_line(probes, instruction);
}

bool ts_probes_access(const struct ts_probes *probes, const struct ts_x86_instruction *instruction)
{
    return probes->space->request->simulates_caches && instruction->access_count &&
           instruction->form != TS_FORM_REPEAT;
}

/* cmpl $tag, tags + slot; jne slow; mov %r11, times + slot */
static void probe_fetch(struct ts_probes *probes, const struct ts_x86_instruction *instruction)
{
    struct ts_x86_emitter *a = emitter(probes);
    unsigned bits = line_bits(probes->space->request->caches.i1), checks = 0;
    struct slow_path path = {.address = instruction->address,
                             .probe = {.size = instruction->length, .kind = TS_COST_IR}};
    for (uint64_t line = instruction->address >> bits; line <= last_line(probes, instruction);
         line++) {
        int32_t slot = (int32_t)(line % TS_INDEX_SLOTS * sizeof(uint64_t));
        if (probes->fetched == 1 + line)
            continue;
        compare_constant_32(a, gs_based(NO_REGISTER, IN_SIMULATOR(probes, i1.tags) + slot),
                            (int32_t)ts_line_tag(line, bits, true));
        path.branches[checks++] = branch(a, jump_opcode(IF_NOT_EQUAL), 0);
        store(a, gs_based(NO_REGISTER, IN_SIMULATOR(probes, i1.times) + slot), R11);
    }
    probes->fetched = 1 + last_line(probes, instruction);
    add_slow_path(probes, &path);
}

/* The register that has the program's value of `reg`, which may be loaded into `spare`. */
static uint8_t own_value(const struct ts_probes *probes, unsigned reg, unsigned spare)
{
    if (reg != R11 && (reg != RAX || !probes->flags_saved))
        return reg;
    load(emitter(probes), spare, gs(reg == R11 ? TS_GS_R11 : TS_GS_RAX));
    return spare;
}

static void emit_address(const struct ts_probes *probes,
                         const struct ts_x86_instruction *instruction,
                         const struct ts_x86_access *access)
{
    struct ts_memory memory = access->memory;
    memory.base = own_value(probes, memory.base, probes->first);
    memory.index = own_value(probes, memory.index, probes->second);
    memory.segment = 0;
    if (access->is_relative)
        move_constant(emitter(probes), probes->first, instruction->target);
    else
        lea(emitter(probes), probes->first, memory);
    if (access->memory.segment)
        emit(emitter(probes), OP_ADD, BITS_64, probes->first, gs(TS_GS_FS));
}

/* slot = address >> bits, cut to 16 bits; if (address - tags[slot] > line - size) goto slow;
 * times[slot] = 2 * clock + time */
static void probe_access(struct ts_probes *probes, const struct ts_x86_instruction *instruction,
                         const struct ts_x86_access *access, int time)
{
    struct ts_x86_emitter *a = emitter(probes);
    const struct ts_cache_shapes *caches = &probes->space->request->caches;
    unsigned value = probes->first, slot = probes->second;
    struct slow_path path = {.address = instruction->address,
                             .probe = {.size = MIN(access->size, ts_longest_access(caches)),
                                       .kind = access->kind,
                                       .detail = (int16_t)time},
                             .value = value,
                             .slot = slot};
    emit_address(probes, instruction, access);
    emit_between_registers(a, OP_LOAD, BITS_32, slot, value);
    emit_between_registers(a, OP_SHIFT, BITS_32, SHIFT_RIGHT, slot);
    put_number(a, line_bits(caches->d1), 1);
    emit_between_registers(a, OP_LOAD_16, BITS_32, slot, slot);
    emit(a, OP_SUBTRACT, BITS_64, value, word_at(slot, IN_SIMULATOR(probes, d1.tags)));
    arithmetic_on_register(a, ARITHMETIC_COMPARE, BITS_64, value,
                           (int32_t)caches->d1.line - path.probe.size);
    path.branches[0] = branch(a, jump_opcode(IF_ABOVE), 0);
    lea(a, value, (struct ts_memory){.base = R11, .index = R11, .offset = time});
    store(a, word_at(slot, IN_SIMULATOR(probes, d1.times)), value);
    add_slow_path(probes, &path);
}

void ts_probe_memory(struct ts_probes *probes, const struct ts_x86_instruction *instruction,
                     unsigned later)
{
    if (ts_probes_fetch(probes, instruction))
        probe_fetch(probes, instruction);
    for (int i = 0; ts_probes_access(probes, instruction) && i < instruction->access_count; i++)
        probe_access(probes, instruction, &instruction->accesses[i], i - 1 - 2 * (int)later);
}

/* if (predictions[address][history] != outcome) goto slow; history = 2 * (history - outcome) */
void ts_probe_branch(struct ts_probes *probes, uint64_t address)
{
    struct ts_x86_emitter *a = emitter(probes);
    unsigned history = probes->first, outcome = probes->second;
    struct ts_memory stored = gs_based(NO_REGISTER, IN_SIMULATOR(probes, history));
    int32_t row = IN_SIMULATOR(probes, predictions) + (int32_t)(address % TS_BRANCH_ADDRESSES << 8);
    struct slow_path path = {.address = address,
                             .probe = {.kind = TS_COST_BC, .detail = (int16_t)address},
                             .value = outcome};
    emit(a, OP_LOAD_BYTE, BITS_32, history, stored);
    emit(a, OP_COMPARE_BYTE, BITS_8, outcome, gs_based(history, row));
    path.branches[0] = branch(a, jump_opcode(IF_NOT_EQUAL), 0);
    emit_between_registers(a, OP_SUBTRACT_BYTE, BITS_8, history, outcome);
    emit_between_registers(a, OP_ADD, BITS_32, history, history);
    emit(a, OP_STORE_BYTE, BITS_8, history, stored);
    add_slow_path(probes, &path);
}

void ts_probe_indirect(struct ts_probes *probes, uint64_t address, unsigned reg)
{
    struct ts_x86_emitter *a = emitter(probes);
    int32_t slot = (int32_t)(address % TS_INDIRECT_TARGETS * sizeof(uint64_t));
    struct slow_path path = {.address = address,
                             .probe = {.kind = TS_COST_BI, .detail = (int16_t)address},
                             .value = reg};
    emit(a, OP_COMPARE, BITS_64, reg, gs_based(NO_REGISTER, IN_SIMULATOR(probes, targets) + slot));
    path.branches[0] = branch(a, jump_opcode(IF_NOT_EQUAL), 0);
    add_slow_path(probes, &path);
}
