/* The code that compilers and linkers add to a file, which its author cannot change. */
#pragma once

#include "audit/body.h"

/* The functions of crt1.o, crti.o and crtbegin.o, which have no tables. */
struct ts_start_up {
    GHashTable *entries;
    uint64_t last; /* The highest of them that an array of initializers lists. */
};

void ts_start_up_init(struct ts_start_up *start_up, struct ts_subject *subject);
void ts_start_up_deinit(struct ts_start_up *start_up);

/* Start-up code, a stub, a veneer or a save routine. */
bool ts_is_toolchain_code(const struct ts_start_up *start_up, const struct ts_body *body);

/* Whether a name is that of a routine which compilers call in a way of their own. */
bool ts_has_own_convention(const char *name);
