/* Source lines and inlined frames, from DWARF. For this folder, and for one thread at a time. */
#pragma once

#include "runtimes/source_frame.h"
#include "symbols/find.h"

struct ts_dwarf;

/* A function of the source. Each unit that has code of it has one of these. */
struct ts_declaration {
    const char *name;   /* Its bare name. */
    const char *symbol; /* Its mangled name, or NULL. */
    bool external;
    void *user; /* For the caller to keep. It starts as NULL. */
};

struct ts_source_place {
    const char *file; /* NULL if it is not known. */
    unsigned line, column;
};

/* Never NULL, even where `file` has no DWARF. All three must outlast it. */
struct ts_dwarf *ts_dwarf_create(const struct ts_image *image, struct ts_elf_file *file,
                                 const char *binary_path, const struct ts_search_options *search);
void ts_dwarf_destroy(struct ts_dwarf *dwarf);

struct ts_inlined_call {
    struct ts_declaration *callee;
    const char *file; /* Of the call. */
    unsigned line;
};

/* The inlined calls that hold `address`, outermost first. */
unsigned ts_dwarf_calls_at(struct ts_dwarf *dwarf, uint64_t address,
                           struct ts_inlined_call out[TS_MAX_SOURCE_FRAMES - 1]);

struct ts_source_place ts_dwarf_line_at(struct ts_dwarf *dwarf, uint64_t address);

/* The function whose own code holds `address`, or NULL. */
struct ts_declaration *ts_dwarf_function_at(struct ts_dwarf *dwarf, uint64_t address);

/* Where it is declared. Equal files are one pointer, whichever units name them. */
struct ts_source_place ts_dwarf_place_of(struct ts_dwarf *dwarf,
                                         struct ts_declaration *declaration);
