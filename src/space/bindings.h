/* Where a call through a PLT went. */
#pragma once

#include "space/address_space.h"

enum { TS_KNOWN_BINDING_BITS = 10 };

/* All zeroes is empty. */
struct ts_bindings {
    struct ts_known_binding {
        uint64_t serial, slot, value; /* The value is 0 if it cannot be told. */
    } known[1 << TS_KNOWN_BINDING_BITS];
};

/* As `bound_to` in struct ts_space, but 0 if it cannot be told. */
uint64_t ts_bindings_find(struct ts_bindings *bindings, struct ts_address_space *space,
                          const struct ts_module *module, uint64_t slot);
