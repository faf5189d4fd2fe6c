/* Pieces of translated code that regions and links share. */
#pragma once

#include "trace/x86/instruction.h"
#include "trace/x86/space.h"

/* Whether there is room for any one region. If not, it sets space->error. */
bool ts_has_room(struct ts_x86_space *space);

uint32_t ts_add_site(struct ts_x86_space *space, const struct ts_x86_site *site);

/* Code that goes to the runtime with a site's key. */
void ts_emit_exit(struct ts_x86_space *space, uint32_t site);

/* Keep the flags in rax, whose own value is spilled meanwhile. */
void ts_emit_save_flags(struct ts_x86_emitter *a);
void ts_emit_restore_flags(struct ts_x86_emitter *a);

/* Adds to the clock, in an instruction that is JUMP_SIZE long or more. */
void ts_emit_clock(struct ts_x86_emitter *a, unsigned instructions);

/* Adds 1 to a cell and changes no flag. */
void ts_emit_flagless_count(struct ts_x86_emitter *a, uint32_t cell);

/* What ts_calls_call does for an ordinary function. It is called with the arc's cell as the
 * operand, and the program's return address in r10, which is spilled. It goes on to what is emitted
 * next. */
void ts_emit_entry(struct ts_x86_space *space, uint32_t function, bool flags_live);

/* Aims the calls that were waiting for an entry at it, once all that it leads to is there. */
void ts_release_waiting_calls(struct ts_x86_space *space, uint32_t function);

/* Where to go into an entry if rcx is spilled already. */
uint32_t ts_entry_after_spill(uint32_t entry);

/* Counts a call along the arc whose cell is in ecx, opens the function's activation unless it is
 * open, and enters its context. r10d is counters->newest. It changes both, and the flags. */
void ts_emit_activation(struct ts_x86_space *space, uint32_t function, bool is_tail);

/* Each does nothing unless contexts are kept, and changes rcx and the flags. The first leaves the
 * context that it came from in r10, where the second expects the one to go back to. */
void ts_emit_enter_context(struct ts_x86_space *space, uint32_t function, bool is_tail);
void ts_emit_leave_context(struct ts_x86_space *space);

/* Whether calls to this function can do without the model. */
static inline bool ts_is_ordinary(const struct ts_traced_function *function)
{
    return function->enters && !(function->id & TS_FUNCTION_NEEDS_MODEL);
}

/* Spills rcx, and gives the operand for a jump or call through the site's slot in a jump table for
 * the target in r10. */
struct ts_memory ts_emit_slot(struct ts_x86_space *space, uint32_t site);

/* Makes sure that ts_emit_slot can be used so many times without a table being put in its way. */
void ts_reserve_slots(struct ts_x86_space *space, unsigned count);

/* The site with this key, and the position of its slot for a target. */
uint32_t ts_indirect_site(const struct ts_x86_space *space, uint64_t key);
uint32_t ts_slot_of(const struct ts_x86_space *space, uint64_t key, uint64_t target);

/* A PLT stub that only jumps through a word. */
struct ts_simple_stub {
    uint64_t slot;
    uint8_t count;
    struct ts_x86_instruction instructions[2];
};
bool ts_read_simple_stub(struct ts_x86_space *space, uint64_t address, struct ts_simple_stub *out);

/* The program's code, even if it may only be executed. Returns how much there is. */
size_t ts_read_code(struct ts_x86_space *space, uint64_t address, void *out, size_t size);
