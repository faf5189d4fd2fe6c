#include "trace/x86/emit.h"

#include "process/memory.h"

#include <errno.h>

enum {
    TABLE_SIZE = TS_TABLE_SLOTS * sizeof(uint64_t),
    ROOM = 4 * TABLE_SIZE,
    SPILL_SIZE = 9,
    /* Sites are spread over a table by a multiplier, which its inverse undoes. */
    SPREAD = 40503,
    GATHER = 30599,
};
_Static_assert((uint32_t)SPREAD *GATHER % TS_TABLE_SLOTS == 1, "they are inverses");

bool ts_has_room(struct ts_x86_space *space)
{
    bool room = space->code_size - space->assembler.at >= ROOM &&
                space->links_size - space->links_used >= sizeof(struct ts_link) &&
                !space->ledger->overflowed;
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
    load(a, R10, gs(TS_GS_TALLY + cell));
    lea(a, R10, based(R10, 1));
    store(a, gs(TS_GS_TALLY + cell), R10);
    load(a, R10, gs(TS_GS_BORROWED));
}

void ts_emit_activation(struct ts_x86_emitter *a, uint32_t function_cell)
{
    uint32_t cell = TS_GS_TALLY + function_cell;
    increment(a, gs_based(RCX, TS_GS_TALLY));
    compare_constant_32(a, gs(cell + TS_ACTIVATION_ARC), 0);
    uint32_t active = short_branch(a, OP_JUMP_IF_SHORT | IF_NOT_EQUAL);
    emit(a, OP_STORE, BITS_32, R10, gs(cell + TS_ACTIVATION_OLDER));
    store(a, gs(cell + TS_ACTIVATION_START), R11);
    emit(a, OP_STORE, BITS_32, RCX, gs(cell + TS_ACTIVATION_ARC));
    store_constant_32(a, gs(TS_GS_NEWEST), function_cell);
    land_short(a, active);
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
    emit(a, OP_LOAD, BITS_32, RCX, gs(TS_GS_OPERAND));
    ts_emit_activation(a, ts_space_entry(space, function)->cell);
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

bool ts_is_ordinary(const struct ts_x86_space *space, const struct ts_traced_function *function)
{
    return function->enters && !space->request->limits.max_contexts &&
           !(ts_space_entry(space, function->id)->flags & (TS_FUNCTION_STUB | TS_FUNCTION_TOGGLES));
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
    struct ts_x86_instruction instruction;
    out->count = 0;
    do {
        ts_x86_read_instruction(bytes + used, size - used, address + used, &instruction);
        used += out->lengths[out->count++] = instruction.length;
    } while (instruction.form == TS_FORM_NOTHING && out->count < sizeof out->lengths);
    out->slot = instruction.target;
    return instruction.form == TS_FORM_INDIRECT_JUMP && instruction.relative_modrm;
}
