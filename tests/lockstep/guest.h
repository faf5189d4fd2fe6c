/* The program that is being stepped, as a struct ts_walker wants it. There is one in a process. */
#pragma once

#include "space/walker.h"

/* `pid` is this process for an emulated program, whose address 0 is then at `base`. With `hide`,
 * the walker sees no symbols and no unwind tables. */
void guest_init(const struct ts_abi *abi, int pid, uintptr_t base, bool hide);

/* Adds the mapping that holds `address`, which is known to be code, if it is new. */
void guest_note_code(uint64_t address);

/* Whether, with nothing hidden, a symbol or an FDE starts at `address`, or none covers it. */
bool guest_may_start_function(uint64_t address);

/* 0 if it cannot be read. */
uint64_t guest_word(uint64_t address);

/* The result lasts until the next. */
const struct ts_walked_stack *guest_unwind(const struct ts_registers *registers);

/* FILE+0xADDRESS */
char *guest_describe(uint64_t address);
