/* Turns the addresses of running programs into the modules and functions of their ledgers. Each
 * file is opened and analysed once, however many programs map it. For one thread at a time. */
#pragma once

#include "core/calls/calls.h"
#include "core/image/image.h"
#include "process/maps.h"

struct ts_binary;

/* `toggles` are patterns, with * and ?, for the functions that toggle collection. Both arguments
 * may be NULL, and must outlast the catalog. The sysroot is searched for debug files. */
struct ts_catalog *ts_catalog_create(char **toggles, const char *sysroot);
void ts_catalog_destroy(struct ts_catalog *catalog);
typedef struct ts_catalog ts_catalog;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_catalog, ts_catalog_destroy)

/* Frees what the analysis has learnt, and keeps the binaries. */
void ts_catalog_forget(struct ts_catalog *catalog);

/* One mapping's code in one ledger. */
struct ts_traced_module {
    struct ts_catalog_file *file; /* NULL for code that is in no ELF file that we can open. */
    struct ts_range range;
    uint64_t bias;
    uint32_t id;
};

/* `mapping` is one of process `pid`, which sees it `displacement` bytes higher than the traced
 * program does: 0, except under an emulator. */
struct ts_traced_module ts_catalog_module(struct ts_catalog *catalog, struct ts_ledger *ledger,
                                          pid_t pid, const struct ts_process_mapping *mapping,
                                          uint64_t displacement);

/* In the running program's addresses. */
struct ts_traced_function {
    uint32_t id;
    bool enters;          /* The address asked about is certainly its entry: TS_EDGE_ENTERS. */
    struct ts_range part; /* The addresses around that one that are the function's too. */
};

/* The function that holds `address`. Code with no file has no known functions, so there one starts
 * at the address, uncertainly, and its part is the whole mapping. */
struct ts_traced_function ts_catalog_function(struct ts_catalog *catalog, struct ts_ledger *ledger,
                                              const struct ts_traced_module *module,
                                              uint64_t address);

/* The binary that a module entry stands for, or NULL if it has none. */
struct ts_binary *ts_catalog_binary(const struct ts_catalog *catalog,
                                    const struct ts_entry *module);

/* A pattern that no function so far has matched, or NULL. */
const char *ts_catalog_unmatched_toggle(const struct ts_catalog *catalog);
