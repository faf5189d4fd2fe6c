#include "audit/raw_image.h"

#include "base/mapped_file.h"
#include "core/image/vectors.h"
#include "core/isa/bare_metal.h"

#include <elf.h>
#include <inttypes.h>

struct header_writer {
    const struct ts_abi *abi;
    GByteArray *bytes;
};

static void put(const struct header_writer *writer, unsigned size, uint64_t value)
{
    for (unsigned i = 0; i < size; i++) {
        uint8_t byte = (uint8_t)(value >> 8 * (writer->abi->big_endian ? size - 1 - i : i));
        g_byte_array_append(writer->bytes, &byte, 1);
    }
}

/* An ELF header and one program header, for the bytes that follow them. */
static GByteArray *headers_for(const struct ts_abi *abi, uint64_t base, size_t size)
{
    unsigned word = abi->word_size;
    bool wide = word == 8;
    unsigned header = wide ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
    unsigned program_header = wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
    const uint8_t ident[EI_NIDENT] = {ELFMAG0,
                                      ELFMAG1,
                                      ELFMAG2,
                                      ELFMAG3,
                                      wide ? ELFCLASS64 : ELFCLASS32,
                                      abi->big_endian ? ELFDATA2MSB : ELFDATA2LSB,
                                      EV_CURRENT};
    const struct {
        unsigned size;
        uint64_t value;
    } fields[] = {
        {2, ET_EXEC},                    /* e_type */
        {2, abi->elf_machine},           /* e_machine */
        {4, EV_CURRENT},                 /* e_version */
        {word, 0},                       /* e_entry */
        {word, header},                  /* e_phoff */
        {word, 0},                       /* e_shoff */
        {4, 0},                          /* e_flags */
        {2, header},                     /* e_ehsize */
        {2, program_header},             /* e_phentsize */
        {2, 1},                          /* e_phnum */
        {6, 0},                          /* There are no sections. */
        {4, PT_LOAD},                    /* p_type */
        {wide ? 4 : 0, PF_R | PF_X},     /* p_flags */
        {word, header + program_header}, /* p_offset */
        {word, base},                    /* p_vaddr */
        {word, base},                    /* p_paddr */
        {word, size},                    /* p_filesz */
        {word, size},                    /* p_memsz */
        {wide ? 0 : 4, PF_R | PF_X},     /* p_flags */
        {word, 1},                       /* p_align */
    };
    struct header_writer writer = {abi,
                                   g_byte_array_append(g_byte_array_new(), ident, sizeof ident)};
    for (size_t i = 0; i < TS_COUNT(fields); i++)
        put(&writer, fields[i].size, fields[i].value);
    return writer.bytes;
}

static bool check_contents(const char *path, const struct ts_abi *abi, uint64_t base,
                           GBytes *contents, GError **error)
{
    enum { MAX_MIB = 1024 };
    size_t size;
    const char *bytes = g_bytes_get_data(contents, &size);
    if (!size)
        return ts_fail(error, "%s: is empty", path);
    if (size >= SELFMAG && memcmp(bytes, ELFMAG, SELFMAG) == 0)
        return ts_fail(error, "%s: is an ELF file; leave out --arch and --base", path);
    if (size > (size_t)MAX_MIB << 20)
        return ts_fail(error, "%s: is over the limit of %d MiB for a raw image", path, MAX_MIB);
    uint64_t last = ts_zero_extend(UINT64_MAX, abi->word_size * 8);
    return (base <= last && size - 1 <= last - base) ||
           ts_fail(error, "%s: does not fit in the address space at --base 0x%" PRIx64, path, base);
}

/* A Cortex-M starts where its vector table says, and other machines at the first byte. */
static struct ts_place entry_of(const struct ts_image *image, uint64_t base)
{
    struct ts_range vectors = ts_vector_table(image);
    uint64_t reset;
    return vectors.end && ts_image_read(image, vectors.start + TS_RESET_VECTOR * 4, 4, &reset)
               ? ts_place_of_pointer(image->abi, reset)
               : (struct ts_place){image->abi->has_modes ? 0 : base, 0};
}

struct ts_binary *ts_raw_image_open(const char *path, const struct ts_abi *abi, uint64_t base,
                                    GError **error)
{
    g_autoptr(GBytes) contents = ts_map_file(path, error);
    if (!contents || !check_contents(path, abi, base, contents, error))
        return NULL;
    size_t size = g_bytes_get_size(contents);
    GByteArray *file = headers_for(abi, base, size);
    g_byte_array_append(file, g_bytes_get_data(contents, NULL), (guint)size);
    struct ts_binary *binary =
        ts_binary_open_bytes(g_byte_array_free_to_bytes(file), path,
                             &(struct ts_binary_options){.no_debug_files = true}, error);
    if (binary) {
        binary->image.abi = abi;
        binary->image.environment = &ts_bare_metal;
        binary->image.entry = entry_of(&binary->image, base);
    }
    return binary;
}
