/* Defines WALK, a host_walker. */
#include "machine.h"

#include <string.h>

#define TRUESTACK_WORD_AT(address) guest_word(address)
#define TRUESTACK_CODE_AT(address) guest_halfword(address)
#define truestack_walk G_PASTE(WALK, _on_target)
#include "firmware/target/truestack_walker.c" // NOLINT(bugprone-suspicious-include)

void WALK(const uint32_t *table, struct ts_range range, uint32_t pc, const uint32_t *values,
          struct found_stack *out)
{
    static const char *const cuts[] = {NULL,          "no table",   "no rule", "unknown register",
                                       "outside RAM", "bad return", "too deep"};
    static const uint32_t *checked;
    const struct truestack_ram ram[] = {{(uint32_t)range.start, (uint32_t)range.end}, {0, 0}};
    struct truestack_registers registers = {.pc = pc, .known = UINT32_MAX};
    struct truestack_backtrace backtrace = {out->frames, MAX_DEPTH, 0};
    memcpy(registers.r, values, sizeof registers.r);
    if (!checked && fits_code(table))
        checked = table;
    out->cut = cuts[truestack_walk(checked, ram, &registers, &backtrace)];
    out->count = 0;
    for (unsigned i = 0; i < backtrace.count; i++)
        if (out->frames[i] < TRUESTACK_EXCEPTION)
            out->frames[out->count++] = out->frames[i];
}
