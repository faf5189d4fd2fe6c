/* The names in a Callgrind file, which it gives numbers at their first use. */
#pragma once

#include "formats/building.h"

struct ts_callgrind_function {
    uint32_t function, kind;
    bool is_inner; /* Valgrind's NAME'2: an activation inside another of the same function. */
};

/* What "(NUMBER)" stands for. */
struct ts_callgrind_name {
    uint64_t number;

    const char *text;   /* Interned. "" if the file says ???, and NULL until it is defined. */
    const char *detail; /* From our comments: a module's build-id, or a function's kind. */

    /* What it came to at its latest use, which is mostly what it comes to at the next. */
    bool is_resolved;
    uint32_t module;
    const char *file;
    struct ts_callgrind_function function;
};

enum ts_callgrind_table { TS_MODULE_NAMES, TS_FILE_NAMES, TS_FUNCTION_NAMES, TS_NAME_TABLES };

struct ts_callgrind_names {
    struct ts_input *input;
    struct ts_profile *profile;
    bool is_ours; /* Then a name that ends in '2 is just that. */

    /* Private. */
    TS_INTERNED(struct ts_callgrind_name) tables[TS_NAME_TABLES];
    struct ts_callgrind_name unnumbered;
    size_t bytes;
};

void ts_callgrind_names_init(struct ts_callgrind_names *names, struct ts_input *input,
                             struct ts_profile *profile);
void ts_callgrind_names_deinit(struct ts_callgrind_names *names);

/* Interns any text of the file, within the limit. */
const char *ts_callgrind_text(struct ts_callgrind_names *names, const char *text);

/* In these, "(12) text" defines a number, "(12)" uses one, and anything else is the name itself. */
const char *ts_callgrind_file(struct ts_callgrind_names *names, const char *text);
uint32_t ts_callgrind_module(struct ts_callgrind_names *names, const char *text);
struct ts_callgrind_function ts_callgrind_function(struct ts_callgrind_names *names,
                                                   const char *text, uint32_t module,
                                                   const char *file);

/* Takes our comment "NUMBER DETAIL" on a name that is about to be defined. */
void ts_callgrind_describe(struct ts_callgrind_names *names, enum ts_callgrind_table table,
                           const char *text);
