/* The instructions around some of a profile's locations, for `annotate` and the page. */
#pragma once

#include "formats/source.h"

struct ts_listed {
    uint64_t address, end;
    char *text;      /* Printable. A call, or a jump to another function, ends in <NAME>. */
    uint64_t target; /* Of a direct jump, or 0. */
};

/* One part of a function. */
struct ts_listing {
    uint32_t module;
    struct ts_range range;
    uint16_t mode;
    GArray *instructions; /* struct ts_listed */
};

struct ts_listings;

/* Lists the code that holds each of `locations`, in their order, for as long as it comes to no more
 * than `max_bytes`. */
struct ts_listings *ts_listings_create(const struct ts_profile *profile, struct ts_sources *sources,
                                       const GArray *locations, uint64_t max_bytes);
void ts_listings_destroy(struct ts_listings *listings);

typedef struct ts_listings ts_listings;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_listings, ts_listings_destroy)

/* Whether a location is an instruction in a file, and not in the kernel or in JIT code. */
bool ts_can_be_listed(const struct ts_location *location);

/* The listing that holds a location, or NULL. */
const struct ts_listing *ts_listing_at(const struct ts_listings *listings, uint32_t location);

/* Why a module has no listings, or NULL. */
const char *ts_listing_problem(const struct ts_listings *listings, uint32_t module);
