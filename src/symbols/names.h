/* What functions are called, and where their code came from. */
#pragma once

#include "core/functions/extents.h"
#include "symbols/binary.h"

struct ts_name {
    char *text;     /* The caller frees it. */
    uint64_t entry; /* The same for every address of one function, cold parts included. */
    bool is_stub;   /* NAME@plt, which a stack shows only as its leaf. */
};

/* Names the function that holds `address`, which for a frame is ts_pc_inside(pc). `code` is the
 * calling thread's, for binary->image. Reads no DWARF, and always gives a name. */
struct ts_name ts_name_at(const struct ts_binary *binary, struct ts_code *code, uint64_t address);

/* The same, for a function that the caller has found. */
struct ts_name ts_name_of(const struct ts_binary *binary, struct ts_code *code,
                          const struct ts_function *function);

/* The symbol that best names the code at exactly `address`, or NULL. */
const struct ts_symbol *ts_symbol_at(const struct ts_image *image, uint64_t address);

/* Whether a user who asks for `wanted` means this symbol, by its raw or its plain name. */
bool ts_symbol_is_called(const struct ts_symbol *symbol, const char *wanted);

/* Whether it is in the form of a C++ or Rust symbol. */
bool ts_is_mangled(const char *symbol);

/* A symbol's name as frames show it: demangled, and without parameters, a version, or a
 * suffix such as .cold or .isra.0. The caller frees it. */
char *ts_plain_name(const char *symbol);

/* Its strings last as long as the binary. */
struct ts_source_frame {
    const char *function; /* The plain name of an inlined function. NULL in the last frame. */
    const char *file;     /* NULL if it is not known. */
    unsigned line;        /* 0 if it is not known. */
};

enum { TS_MAX_SOURCE_FRAMES = 128 };

/* Starts to load the DWARF on another thread, so that the first ts_source_at need not wait for it.
 */
void ts_source_prepare(struct ts_binary *binary);

/* The frames at `address`, innermost first, as `addr2line -i` lists them: the inlined ones, and
 * then the function that ts_name_at names. Returns how many, which is at least 1. The first call
 * for a binary loads its DWARF, so callers that want names only should not make it. */
unsigned ts_source_at(const struct ts_binary *binary, uint64_t address,
                      struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
