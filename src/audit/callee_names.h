/* The names of what a function refers to and calls, each made once. */
#pragma once

#include "audit/subject.h"

struct ts_name_cache {
    struct ts_subject *subject;
    GStringChunk *chunk;
    char *(*make)(struct ts_subject *subject, uint64_t address);
    struct ts_map known;
};

/* For `make`: of any address, and of the destination of a call. */
char *ts_name_of_target(struct ts_subject *subject, uint64_t target);
char *ts_name_of_callee(struct ts_subject *subject, uint64_t callee);

/* It lasts as long as the cache's chunk. */
char *ts_cached_name(struct ts_name_cache *cache, uint64_t address);
