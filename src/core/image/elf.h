/* Builds images from ELF files and loaded modules, of either word size and byte order. Nothing is
 * copied, so the bytes must outlive whatever is made from them. */
#pragma once

#include "core/base/arena.h"
#include "core/image/image.h"

/* A file's bytes and its header. */
struct ts_elf {
    const uint8_t *bytes;
    size_t size;
    uint8_t word_size;
    bool big_endian;
    uint16_t type, machine;
    uint64_t entry;
    /* A table that does not fit in the file counts as empty. */
    const uint8_t *program_headers, *section_headers;
    uint32_t program_header_count, section_count, section_names;
};

struct ts_elf_program_header {
    uint32_t type, flags;
    uint64_t offset, address, file_size, memory_size, alignment;
};

struct ts_elf_section {
    const char *name; /* Never NULL. */
    uint32_t type, link, info;
    uint64_t flags, address, size;
    const uint8_t *bytes; /* NULL if the file does not hold them all. */
};

/* False if the bytes do not start with an ELF header. The vDSO's bytes are a file too. */
bool ts_elf_open(const void *bytes, size_t size, struct ts_elf *out);

/* `index` must be below the count. */
struct ts_elf_program_header ts_elf_program_header(const struct ts_elf *elf, uint32_t index);
struct ts_elf_section ts_elf_section(const struct ts_elf *elf, uint32_t index);

/* The first section of that name whose bytes the file holds. */
bool ts_elf_section_named(const struct ts_elf *elf, const char *name, struct ts_elf_section *out);

/* NULL if there is none. It works on separate debug files, and on a file's first page alone. */
const uint8_t *ts_elf_build_id(const struct ts_elf *elf, size_t *size);

/* `type` is SHT_SYMTAB or SHT_DYNSYM. Empty if there is no such section. */
struct ts_symbol_table ts_elf_symbol_table(const struct ts_elf *elf, uint32_t type);

/* The image of an executable or shared object, all but `symbols` (see symbols.h) and a compressed
 * .debug_frame. It keeps some memory from `arena`. For an instruction set that we do not know,
 * `abi` has only the machine, word size and byte order, and no decoder. False if the arena is full.
 */
bool ts_image_of_file(const struct ts_elf *elf, struct ts_arena *arena, struct ts_image *out);

/* Likewise for a module of this process, from what dl_iterate_phdr or the auxiliary vector gives.
 * It takes no memory and little time. */
void ts_image_of_module(const void *program_headers, unsigned count, uintptr_t bias,
                        struct ts_image *out);
