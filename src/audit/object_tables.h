/* Changes to the unwind tables of an object file. */
#pragma once

#include "audit/elf_writer.h"
#include "audit/repair.h"

struct ts_object_edit {
    const struct ts_binary *binary;
    struct ts_elf_writer *writer; /* Of the same file. */
    GPtrArray *repairs;
};

/* Gives FDEs to the functions that need them, in place of any that they have. Returns those whose
 * own cannot be replaced, and leaves `needs_cfi` set in the others. */
GPtrArray *ts_object_add_cfi(const struct ts_object_edit *edit);

/* Gives an exidx entry to each function that has none, or a wrong one. With `gives_up`, a wrong one
 * becomes .cantunwind. Returns how many entries it wrote. */
size_t ts_object_add_exidx(const struct ts_object_edit *edit, bool gives_up);
