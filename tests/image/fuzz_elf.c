/* Any bytes as an ELF file: its image, its tables, and the functions that are found in it. */
#include "core/functions/survey.h"
#include "core/image/elf.h"
#include "core/image/symbols.h"
#include "core/image/tables.h"

#include <elf.h>
#include <stdlib.h>

enum { ARENA_SIZE = 1 << 24, MAX_PARTS = 200 };

static void examine(const struct ts_image *image, struct ts_arena *cache, struct ts_arena *scratch)
{
    struct ts_code code;
    struct ts_function part;
    struct ts_survey survey;
    struct ts_rule_buffer buffer;
    uint64_t cursor = 0;
    ts_code_init(&code, image, cache, scratch);
    ts_function_at(&code, image->entry.address + 100, &part);
    for (unsigned i = 0; i < MAX_PARTS && ts_function_next(&code, &cursor, &part); i++) {
        if (part.part.start >= part.part.end || part.entry.address != part.body.start)
            abort();
        ts_tables_rule(code.tables, part.part.end - 1, &buffer);
        ts_survey_quickly(&code, &part, &survey);
        ts_survey_function(&code, &part, &survey);
        scratch->used = 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static uint8_t memory[2][ARENA_SIZE];
    struct ts_arena cache, scratch;
    struct ts_elf elf;
    struct ts_image image;
    ts_arena_init(&cache, memory[0], ARENA_SIZE);
    ts_arena_init(&scratch, memory[1], ARENA_SIZE);
    if (!ts_elf_open(bytes, size, &elf) || !ts_image_of_file(&elf, &cache, &image))
        return 0;
    struct ts_image bare = image;
    bare.eh_frame = bare.eh_frame_hdr = bare.debug_frame = bare.exidx = (struct ts_table){0};
    examine(&bare, &cache, &scratch);
    struct ts_symbol_table tables[] = {image.dynamic_symbols,
                                       ts_elf_symbol_table(&elf, SHT_SYMTAB)};
    if (ts_image_set_symbols(&image, tables, TS_COUNT(tables), &cache))
        examine(&image, &cache, &scratch);
    return 0;
}
