/* Turns the addresses of running programs into the functions of their code tables. Each file is
 * analysed once, however many programs map it. For one thread at a time. */
#pragma once

#include "core/calls/calls.h"
#include "core/image/image.h"
#include "process/maps.h"
#include "trace/code_table.h"

/* The options that name functions. */
enum ts_pattern_option {
    TS_OPTION_TOGGLE,
    TS_OPTION_DUMP_BEFORE,
    TS_OPTION_ZERO_BEFORE,
    TS_OPTION_DUMP_AFTER,
    TS_PATTERN_OPTIONS,
};
extern const char *const ts_pattern_option_names[TS_PATTERN_OPTIONS];

/* `patterns` has a list, or NULL, for each option. The sysroot is searched for debug files. Both
 * may be NULL, and must outlast the resolver. */
struct ts_resolver *ts_resolver_create(char **const *patterns, const char *sysroot);
void ts_resolver_destroy(struct ts_resolver *resolver);
typedef struct ts_resolver ts_resolver;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_resolver, ts_resolver_destroy)

/* Frees what the analysis has learnt, and keeps the binaries. */
void ts_resolver_forget(struct ts_resolver *resolver);

/* One mapping's code. */
struct ts_traced_module {
    struct ts_resolved_file *file; /* NULL for code that is in no ELF file that we can open. */
    struct ts_range range;
    uint64_t bias;
};

/* `mapping` is one of process `pid`, which sees it `displacement` bytes higher than the traced
 * program does: 0, except under an emulator. */
struct ts_traced_module ts_resolver_module(struct ts_resolver *resolver, pid_t pid,
                                           const struct ts_process_mapping *mapping,
                                           uint64_t displacement);

/* In the running program's addresses. */
struct ts_traced_function {
    uint32_t id;
    bool enters; /* The address asked about is certainly its entry: TS_EDGE_ENTERS. */
    uint64_t entry;
    struct ts_range part; /* The addresses around that one that are the function's too. */
};

/* The function that holds `address`. Code with no file has no known functions, so there one starts
 * at the address, uncertainly, and its part is the whole mapping. */
struct ts_traced_function ts_resolver_function(struct ts_resolver *resolver,
                                               struct ts_code_table *table,
                                               const struct ts_traced_module *module,
                                               uint64_t address);

/* A pattern of this option that no function so far has matched, or NULL. */
const char *ts_resolver_unmatched(const struct ts_resolver *resolver,
                                  enum ts_pattern_option option);
