/* An assembler source with the object that it assembles to, and the address that the assembler has
 * reached each time that it passes a place between two statements. */
#pragma once

#include "audit/assembly.h"
#include "audit/expansion.h"
#include "audit/subject.h"
#include "base/sort.h"

/* One passing of the place before or after a statement. */
struct ts_mark {
    uint64_t address;
    uint32_t statement;
    bool is_after;
};

struct ts_source_map {
    char *path;
    char **compiler;
    char *folder; /* Temporary. */
    GBytes *text;
    struct ts_expansion expansion;
    struct ts_assembly assembly; /* Of the expansion. */
    GBytes *code;                /* The bytes of all the code sections of the source as it is. */
    struct ts_binary *binary;    /* It has the same code. */
    GArray *marks;               /* In the order of assembly. */
    GArray *by_address;          /* struct ts_keyed, with their indexes. */
};

/* `compiler` is a command line, split as a shell would split it. */
struct ts_source_map *ts_source_map_create(const char *path, GBytes *text, const char *compiler,
                                           GError **error);
void ts_source_map_destroy(struct ts_source_map *map);
typedef struct ts_source_map ts_source_map;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_source_map, ts_source_map_destroy)

/* Assembles a changed text in the source's stead. Fails if its code is not the same. */
struct ts_binary *ts_source_map_assemble(const struct ts_source_map *map, const GString *text,
                                         GError **error);

static inline const struct ts_mark *ts_mark(const struct ts_source_map *map, size_t index)
{
    return &g_array_index(map->marks, struct ts_mark, index);
}

/* The marks from address `first` to `last`, both included. */
const struct ts_keyed *ts_marks_between(const struct ts_source_map *map, uint64_t first,
                                        uint64_t last, size_t *count);

/* How many macros and repeats its place is inside. */
unsigned ts_mark_nesting(const struct ts_source_map *map, const struct ts_mark *mark);

/* The statement outside all macros that makes the byte at `address`, and where it starts and ends.
 * Those are in different sections if it changes section. */
bool ts_source_map_outermost(const struct ts_source_map *map, uint64_t address,
                             struct ts_range *range, size_t *statement);
