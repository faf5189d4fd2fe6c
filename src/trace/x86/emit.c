#include "trace/x86/emit.h"

#include "process/memory.h"

#include <errno.h>

enum {
    TABLE_SIZE = TS_TABLE_SLOTS * sizeof(uint64_t),
    ROOM = 8 * TABLE_SIZE,
    SPILL_SIZE = 9,
    /* Sites are spread over a table by a multiplier, which its inverse undoes. */
    SPREAD = 40503,
    GATHER = 30599,
};
_Static_assert((uint32_t)SPREAD *GATHER % TS_TABLE_SLOTS == 1, "they are inverses");

bool ts_has_room(struct ts_x86_space *space)
{
    bool room = space->code_size - space->assembler.at >= ROOM &&
                (char *)ts_shared_link(space, space->links->len + 1) <= (char *)space->table &&
                !space->code.overflowed;
    if (!room && !space->error)
        (void)ts_fail(&space->error,
                      "%s ran more code, or rewrote it more often, than fits in %u MB of "
                      "translations",
                      space->name, space->code_size >> 20);
    return room && !space->error;
}

uint32_t ts_add_site(struct ts_x86_space *space, const struct ts_x86_site *site)
{
    g_array_append_vals(space->sites, site, 1);
    return space->sites->len - 1;
}

void ts_emit_exit(struct ts_x86_space *space, uint32_t site)
{
    store_constant_32(&space->assembler, gs(TS_GS_OPERAND), site * 2);
    jump(&space->assembler, space->routines.leave_site);
}

void ts_emit_save_flags(struct ts_x86_emitter *a)
{
    store(a, gs(TS_GS_RAX), RAX);
    flags_to_rax(a);
}

void ts_emit_restore_flags(struct ts_x86_emitter *a)
{
    flags_from_rax(a);
    load(a, RAX, gs(TS_GS_RAX));
}

void ts_emit_clock(struct ts_x86_emitter *a, unsigned instructions)
{
    /* An index of rsp means none, but brings a SIB byte. */
    lea(a, R11, (struct ts_memory){.base = R11, .index = RSP, .offset = (int32_t)instructions});
}

void ts_emit_flagless_count(struct ts_x86_emitter *a, uint32_t cell)
{
    store(a, gs(TS_GS_BORROWED), R10);
    load(a, R10, gs(TS_GS_COUNTERS + cell));
    lea(a, R10, based(R10, 1));
    store(a, gs(TS_GS_COUNTERS + cell), R10);
    load(a, R10, gs(TS_GS_BORROWED));
}

/* The clock of instructions is in r11. */
static unsigned emit_read_clock(struct ts_x86_emitter *a, unsigned kind, unsigned spare)
{
    if (kind == TS_COST_IR)
        return R11;
    load(a, spare, gs(TS_GS_CLOCK + kind * sizeof(uint64_t)));
    return spare;
}

/* Charges the context in r10, and makes the one in ecx the thread's. */
static void emit_change_context(struct ts_x86_space *space)
{
    struct ts_x86_emitter *a = &space->assembler;
    emit(a, OP_STORE, BITS_32, RCX, gs(TS_GS_CONTEXT));
    for (unsigned kind = 0; kind < space->request->layout.width; kind++) {
        struct ts_memory start = gs(TS_GS_CONTEXT_START + kind * sizeof(uint64_t));
        if (emit_read_clock(a, kind, RCX) != RCX)
            move(a, RCX, R11);
        emit(a, OP_SUBTRACT, BITS_64, RCX, start);
        emit(a, OP_ADD_TO_MEMORY, BITS_64, RCX,
             gs_based(R10, (int32_t)(TS_GS_COUNTERS + TS_ARC_COSTS + kind * sizeof(uint64_t))));
        if (kind == TS_COST_IR)
            store(a, start, R11);
        else
            emit(a, OP_ADD_TO_MEMORY, BITS_64, RCX, start);
    }
}

void ts_emit_enter_context(struct ts_x86_space *space, uint32_t function, bool is_tail)
{
    struct ts_x86_emitter *a = &space->assembler;
    if (!space->request->layout.max_contexts)
        return;
    uint32_t key = ts_context_key(function, is_tail), again = a->at;
    emit(a, OP_LOAD, BITS_32, RCX, gs(TS_GS_CONTEXT));
    move_constant(a, R10, (uint64_t)key << 32);
    emit_between_registers(a, OP_ADD, BITS_64, R10, RCX);
    emit(a, OP_LEA, BITS_32, RCX,
         (struct ts_memory){.base = RCX, .index = RCX, .offset = (int32_t)ts_recent_offset(key)});
    arithmetic_on_register(a, ARITHMETIC_AND, BITS_32, RCX, TS_RECENT_MASK);
    emit(a, OP_COMPARE, BITS_64, R10, gs_based(RCX, TS_GS_RECENT));
    uint32_t found = short_branch(a, OP_JUMP_IF_SHORT | IF_EQUAL);
    store(a, gs(TS_GS_KEY), R10);
    emit_relative(a, OP_LEA, RCX, again);
    jump(a, space->routines.find_context);
    land_short(a, found);
    emit(a, OP_LOAD, BITS_32, RCX,
         gs_based(RCX, TS_GS_RECENT + offsetof(struct ts_recent_context, context)));
    emit_between_registers(a, OP_LOAD, BITS_32, R10, R10);
    emit_change_context(space);
}

void ts_emit_leave_context(struct ts_x86_space *space)
{
    if (!space->request->layout.max_contexts)
        return;
    move(&space->assembler, RCX, R10);
    emit(&space->assembler, OP_LOAD, BITS_32, R10, gs(TS_GS_CONTEXT));
    emit_change_context(space);
}

void ts_emit_activation(struct ts_x86_space *space, uint32_t function, bool is_tail)
{
    struct ts_x86_emitter *a = &space->assembler;
    uint32_t cell = TS_GS_COUNTERS + ts_function_cell(function);
    bool wide = ts_simulates(space->request);
    increment(a, gs_based(RCX, TS_GS_COUNTERS));
    compare_constant_32(a, gs(cell + TS_ACTIVATION_ARC), 0);
    uint32_t active = wide ? branch(a, jump_opcode(IF_NOT_EQUAL), 0)
                           : short_branch(a, OP_JUMP_IF_SHORT | IF_NOT_EQUAL);
    emit(a, OP_STORE, BITS_32, R10, gs(cell + TS_ACTIVATION_OLDER));
    for (unsigned kind = 0; kind < space->request->layout.width; kind++)
        store(a, gs(cell + TS_ACTIVATION_START + kind * sizeof(uint64_t)),
              emit_read_clock(a, kind, R10));
    emit(a, OP_STORE, BITS_32, RCX, gs(cell + TS_ACTIVATION_ARC));
    store_constant_32(a, gs(TS_GS_NEWEST), ts_function_cell(function));
    if (wide)
        aim(a, active, a->at);
    else
        land_short(a, active);
    ts_emit_enter_context(space, function, is_tail);
}

void ts_emit_entry(struct ts_x86_space *space, uint32_t function, bool flags_live)
{
    enum { RELATIVE_LEA_SIZE = 7, ALIGNMENT = 16 };
    struct ts_x86_emitter *a = &space->assembler;
    a->at += -(a->at + RELATIVE_LEA_SIZE + JUMP_SIZE) % ALIGNMENT;
    uint32_t grow = a->at;
    emit_relative(a, OP_LEA, RCX, 0);
    jump(a, space->routines.grow_stack);

    uint32_t entry = a->at;
    store(a, gs(TS_GS_RCX), RCX);
    if (flags_live)
        ts_emit_save_flags(a);
    aim(a, grow + RELATIVE_LEA_SIZE - sizeof grow, a->at);
    load(a, RCX, gs(TS_GS_TOP));
    emit(a, OP_COMPARE, BITS_64, RCX, gs(TS_GS_LIMIT));
    short_branch_back(a, OP_JUMP_IF_SHORT | IF_NOT_BELOW, grow);
    lea(a, RCX, based(RCX, TS_FRAME_SIZE));
    store(a, gs(TS_GS_TOP), RCX);
    /* The call left an address in the cache, where the program expects its own. */
    emit(a, OP_POP_TO_MEMORY, BITS_32, 0, based(RCX, TS_FRAME_RESUME));
    store(a, based(RCX, TS_FRAME_SP), RSP);
    push(a, R10);
    store(a, based(RCX, TS_FRAME_RETURN_ADDRESS), R10);
    emit(a, OP_LOAD, BITS_32, R10, gs(TS_GS_NEWEST));
    store(a, based(RCX, TS_FRAME_NEWEST), R10); /* With a context of 0. */
    if (space->request->layout.max_contexts) {
        emit(a, OP_LOAD, BITS_32, R10, gs(TS_GS_CONTEXT));
        emit(a, OP_STORE, BITS_32, R10, based(RCX, TS_FRAME_CONTEXT));
        emit(a, OP_LOAD, BITS_32, R10, gs(TS_GS_NEWEST));
    }
    emit(a, OP_LOAD, BITS_32, RCX, gs(TS_GS_OPERAND));
    ts_emit_activation(space, function, false);
    if (flags_live)
        ts_emit_restore_flags(a);
    load(a, RCX, gs(TS_GS_RCX));
    load(a, R10, gs(TS_GS_R10));
    ts_table_put(space->entries, function, entry);
}

uint32_t ts_entry_after_spill(uint32_t entry)
{
    return entry + SPILL_SIZE;
}

void ts_release_waiting_calls(struct ts_x86_space *space, uint32_t function)
{
    uint32_t entry = ts_table_get(space->entries, function);
    uint32_t site = ts_table_get(space->waiting_calls, function);
    if (site)
        g_hash_table_remove(space->waiting_calls, GUINT_TO_POINTER(function));
    for (; site; site = ts_x86_site(space, site)->next_waiting)
        aim(&space->assembler, ts_x86_site(space, site)->branch, entry);
}

/* A table is aligned so that the low 16 bits of its address over 8 are 0. All its sites share its
 * slots, each from a different first one. So code in a slot that is given the right target also
 * knows the site. */
void ts_reserve_slots(struct ts_x86_space *space, unsigned count)
{
    if (space->indirect_sites->len + count <= space->tables->len * TS_TABLE_SLOTS)
        return;
    struct ts_x86_emitter *a = &space->assembler;
    a->at += -ts_remote_code(space, a->at) % TABLE_SIZE;
    g_array_append_val(space->tables, a->at);
    for (unsigned i = 0; i < TS_TABLE_SLOTS; i++)
        put_number(a, ts_remote_code(space, space->routines.missed_target), sizeof(uint64_t));
}

struct ts_memory ts_emit_slot(struct ts_x86_space *space, uint32_t site)
{
    struct ts_x86_emitter *a = &space->assembler;
    uint32_t number = space->indirect_sites->len;
    uint32_t table = g_array_index(space->tables, uint32_t, number / TS_TABLE_SLOTS);
    g_array_append_val(space->indirect_sites, site);
    store(a, gs(TS_GS_RCX), RCX);
    move_constant(a, RCX, ts_remote_code(space, table) / sizeof(uint64_t));
    emit(a, OP_LEA, BITS_16, RCX, based(R10, (uint16_t)(number * SPREAD)));
    return (struct ts_memory){.base = NO_REGISTER, .index = RCX, .scale_bits = 3};
}

static uint32_t table_of(const struct ts_x86_space *space, uint64_t key)
{
    return (key - key % TS_TABLE_SLOTS) * sizeof(uint64_t) - space->region.remote;
}

uint32_t ts_indirect_site(const struct ts_x86_space *space, uint64_t key)
{
    for (unsigned i = 0; i < space->tables->len; i++) {
        uint32_t number = i * TS_TABLE_SLOTS + (uint16_t)(key * GATHER);
        if (g_array_index(space->tables, uint32_t, i) == table_of(space, key) &&
            number < space->indirect_sites->len)
            return g_array_index(space->indirect_sites, uint32_t, number);
    }
    return 0;
}

uint32_t ts_slot_of(const struct ts_x86_space *space, uint64_t key, uint64_t target)
{
    return table_of(space, key) + (uint16_t)(key + target) * sizeof(uint64_t);
}

size_t ts_read_code(struct ts_x86_space *space, uint64_t address, void *out, size_t size)
{
    errno = 0;
    size_t got = ts_remote_read(space->reader, address, out, size);
    if (!got && size && errno == EACCES && !space->error)
        (void)ts_fail(&space->error,
                      "%s has made itself undumpable, so its code cannot be read; trace it as root",
                      space->name);
    return got ? got : ts_remote_peek(space->reader, address, out, size);
}

/* [endbr64;] jmp *slot(%rip) */
bool ts_read_simple_stub(struct ts_x86_space *space, uint64_t address, struct ts_simple_stub *out)
{
    uint8_t bytes[2 * TS_LONGEST_X86];
    size_t size = ts_read_code(space, address, bytes, sizeof bytes), used = 0;
    struct ts_x86_instruction *instruction;
    out->count = 0;
    do {
        instruction = &out->instructions[out->count++];
        ts_x86_read_instruction(bytes + used, size - used, address + used, instruction);
        used += instruction->length;
    } while (instruction->form == TS_FORM_NOTHING && out->count < TS_COUNT(out->instructions));
    out->slot = instruction->target;
    return instruction->form == TS_FORM_INDIRECT_JUMP && instruction->relative_modrm;
}
