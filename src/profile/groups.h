/* The shown metric's costs by something other than the function. */
#pragma once

#include "profile/profile.h"

enum ts_grouping {
    TS_GROUP_FUNCTION, /* That is graph.h. */
    TS_GROUP_LINE,
    TS_GROUP_FILE,
    TS_GROUP_MODULE,
    TS_GROUP_THREAD,
    TS_GROUP_PROCESS,
    TS_GROUP_PROGRAM, /* The processes of one name. */
    TS_GROUPINGS,
};

/* "function", "line" and so on, and then NULL. */
extern const char *const ts_grouping_names[TS_GROUPINGS + 1];

struct ts_group {
    const char *name; /* A file's or module's path, a thread's or process's name, or a marker's. */
    uint32_t number;  /* A line, a thread's id or a process's. */
    uint32_t owner;   /* A line's function, or a thread's process id. */

    const char *command; /* Of a process, or NULL. */
    uint32_t members;    /* A program's processes. */
    uint32_t seen_until; /* Private. */
    uint64_t self, inclusive;
};

struct ts_groups {
    struct ts_group *items; /* Those with a cost, in no order. The caller frees them. */
    uint32_t count;
    bool has_inclusive; /* Tasks have none, and a call graph gives none for files or modules. */
};

struct ts_groups ts_groups_of(const struct ts_profile *profile, enum ts_grouping by);
