/* An assembler source with the object that it assembles to, and which statement makes which bytes.
 */
#pragma once

#include "audit/assembly.h"
#include "audit/subject.h"

struct ts_source_map {
    char *path;
    char **compiler;
    char *folder; /* Temporary. */
    GBytes *text;
    struct ts_assembly assembly;
    GBytes *code;             /* The bytes of all the code sections of the source as it is. */
    struct ts_binary *binary; /* It has the same code. */
    struct ts_range *ranges;  /* For each statement, its code. Empty if it makes none. */
    GArray *by_address;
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

/* The index of the statement that makes the byte at `address`, or SIZE_MAX. */
size_t ts_source_map_find(const struct ts_source_map *map, uint64_t address);
