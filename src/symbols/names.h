/* What functions are called, and where their code came from. */
#pragma once

#include "core/functions/extents.h"
#include "runtimes/source_frame.h"
#include "symbols/binary.h"
#include "symbols/demangle.h"

struct ts_name {
    char *text;     /* The caller frees it. */
    uint64_t entry; /* The same for every address of one function, cold parts included. */
    bool is_stub;   /* NAME@plt, which a stack shows only as its leaf. */
};

/* Names the function that holds `address`, which for a frame is ts_pc_inside(pc). `code` is the
 * calling thread's, for binary->image. It always gives a name, in a form of function_names.h. It
 * reads the DWARF only to tell local functions of one name apart. */
struct ts_name ts_name_at(const struct ts_binary *binary, struct ts_code *code, uint64_t address);

/* The same, for a function that the caller has found. */
struct ts_name ts_name_of(const struct ts_binary *binary, struct ts_code *code,
                          const struct ts_function *function);

/* The symbol that best names the code at exactly `address`, or NULL. */
const struct ts_symbol *ts_symbol_at(const struct ts_image *image, uint64_t address);

/* Whether a user who asks for `wanted` means this symbol, by its raw, bare or full name. */
bool ts_symbol_is_called(const struct ts_symbol *symbol, const char *wanted);

/* The same for a pattern with * and ?. */
bool ts_symbol_matches(const char *pattern, const char *symbol);

/* Starts to load the DWARF on another thread, so that the first ts_source_at need not wait for it.
 */
void ts_source_prepare(struct ts_binary *binary);

/* Frees what was read of a small binary, since a build may run thousands. The strings of its source
 * frames end here. */
void ts_source_release(const struct ts_binary *binary);

/* Functions that were only ever inlined are known from the addresses that are asked about. Call
 * this for all of those first, so that two such functions of one name both get parameters or a
 * place. */
void ts_source_expect(const struct ts_binary *binary, uint64_t address);

/* The frames at `address`, innermost first, as `addr2line -i` lists them: the inlined ones, and
 * then the function that ts_name_at names. Returns how many, which is at least 1. The first call
 * for a binary loads its DWARF, so callers that want names only should not make it. */
unsigned ts_source_at(const struct ts_binary *binary, uint64_t address,
                      struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
