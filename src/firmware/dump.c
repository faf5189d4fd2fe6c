#include "firmware/dump.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"
#include "core/isa/bare_metal.h"
#include "process/core_file.h"

#include <elf.h>
#include <string.h>

static bool read_memory(struct ts_target *target, uint32_t address, void *out, size_t size)
{
    const GArray *regions = ((struct ts_dump *)target)->regions;
    for (guint i = 0; i < regions->len; i++) {
        const struct ts_table *region = &g_array_index(regions, struct ts_table, i);
        uint64_t offset = address - region->address;
        if (offset < region->size && size <= region->size - offset)
            return memcpy(out, region->bytes + offset, size);
    }
    return false;
}

static bool read_control(struct ts_target *target, enum ts_control control, uint32_t *out)
{
    const struct ts_dump *dump = (struct ts_dump *)target;
    *out = dump->controls[control];
    return dump->known_controls & TS_BIT(control);
}

bool ts_is_firmware_core(const char *path)
{
    g_autoptr(GBytes) bytes = ts_map_file(path, NULL);
    g_autoptr(ts_core) core = bytes ? ts_core_open(bytes, path, NULL) : NULL;
    if (!core || core->is_machine_dump || core->mappings->len || ts_core_auxiliary(core, AT_PAGESZ))
        return false;
    const struct ts_abi *const *abi = ts_microcontroller_abis;
    while (*abi && *abi != ts_bare_metal_abi(core->abi))
        abi++;
    return *abi;
}

struct ts_dump *ts_dump_create(const struct ts_abi *abi)
{
    struct ts_dump *dump = g_new(struct ts_dump, 1);
    *dump =
        (struct ts_dump){.target = {.read = read_memory, .read_control = read_control},
                         .abi = abi,
                         .regions = g_array_new(false, false, sizeof(struct ts_table)),
                         .files = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref)};
    return dump;
}

void ts_dump_destroy(struct ts_dump *dump)
{
    g_array_unref(dump->regions);
    g_ptr_array_unref(dump->files);
    g_free(dump);
}

static void set_register(struct ts_dump *dump, unsigned number, uint32_t value)
{
    if (number >= TS_FIRST_CONTROL) {
        unsigned control = number - TS_FIRST_CONTROL;
        if (!(dump->known_controls & TS_BIT(control)))
            dump->controls[control] = value;
        dump->known_controls |= TS_BIT(control);
    } else if (number == TS_TARGET_PC ? !dump->has_pc
                                      : !(dump->target.registers.known & TS_BIT(number))) {
        ts_target_set_register(&dump->target, dump->abi, number, value);
        dump->has_pc |= number == TS_TARGET_PC;
    }
}

static GBytes *keep_file(struct ts_dump *dump, const char *path, GError **error)
{
    GBytes *bytes = ts_map_file(path, error);
    if (bytes)
        g_ptr_array_add(dump->files, bytes);
    return bytes;
}

/* `text` has `length` bytes, with or without 0x. */
static bool parse_word(const char *text, size_t length, uint32_t *out)
{
    g_autofree char *digits = g_strndup(text, length);
    guint64 value = 0;
    bool parsed = g_ascii_string_to_unsigned(
        digits + (g_ascii_strncasecmp(digits, "0x", 2) ? 0 : 2), 16, 0, UINT32_MAX, &value, NULL);
    *out = (uint32_t)value;
    return parsed;
}

bool ts_dump_add_memory(struct ts_dump *dump, const char *argument, GError **error)
{
    const char *colon = strchr(argument, ':');
    uint32_t address;
    if (!colon || !parse_word(argument, (size_t)(colon - argument), &address))
        return ts_fail(error,
                       "%s: --memory takes a hexadecimal address and a file, such as "
                       "0x20000000:ram.bin",
                       argument);
    GBytes *bytes = keep_file(dump, colon + 1, error);
    if (!bytes)
        return false;
    struct ts_table region = {address, g_bytes_get_size(bytes), g_bytes_get_data(bytes, NULL)};
    g_array_append_val(dump->regions, region);
    return region.size || ts_fail(error, "%s: is empty. Dump the memory again", colon + 1);
}

/* A thread's registers keep only the mode of the status register. */
static void add_xpsr(struct ts_dump *dump, const struct ts_elf *elf,
                     struct ts_elf_program_header header)
{
    enum { STATUS_IN_PRSTATUS = 72 + 16 * 4 };
    struct ts_reader file = ts_reader_of(elf->bytes, elf->size, false);
    ts_read_bytes(&file, header.offset);
    struct ts_reader notes = ts_read_part(&file, header.file_size);
    for (struct ts_core_note note; ts_next_note(&notes, &note);) {
        ts_read_bytes(&note.content, STATUS_IN_PRSTATUS);
        uint32_t xpsr = (uint32_t)ts_read(&note.content, 4);
        if (note.type == NT_PRSTATUS && g_str_equal(note.owner, "CORE") && !note.content.failed)
            set_register(dump, TS_FIRST_CONTROL + TS_XPSR, xpsr);
    }
}

/* gdb takes the stack to reach to the outermost frame that it finds. If that is a false one, the
 * segment is huge, and is zeroes since it could not be read. */
static void add_segments(struct ts_dump *dump, const struct ts_elf *elf)
{
    enum { LARGEST_MEMORY = 1 << 27 };
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        uint64_t offset = MIN(header.offset, elf->size);
        struct ts_table region = {header.address, MIN(header.file_size, elf->size - offset),
                                  elf->bytes + offset};
        if (header.type == PT_LOAD && header.file_size <= LARGEST_MEMORY)
            g_array_append_val(dump->regions, region);
        else if (header.type == PT_NOTE && elf->machine == EM_ARM)
            add_xpsr(dump, elf, header);
    }
}

bool ts_dump_add_core(struct ts_dump *dump, const char *path, GError **error)
{
    GBytes *bytes = keep_file(dump, path, error);
    g_autoptr(ts_core) core = bytes ? ts_core_open(bytes, path, error) : NULL;
    struct ts_elf elf;
    if (!core || !ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), &elf))
        return false;
    if (core->abi->elf_machine != dump->abi->elf_machine ||
        core->abi->word_size != dump->abi->word_size)
        return ts_fail(error, "%s: is a core of %s, but the firmware is for %s", path,
                       core->abi->name, dump->abi->name);
    if (core->truncated)
        ts_warn("%s: is truncated, so its stacks may be cut. Copy it again", path);
    const struct ts_registers *registers =
        &g_array_index(core->threads, struct ts_core_thread, 0).registers;
    TS_EACH_BIT (reg, registers->known)
        set_register(dump, (unsigned)reg, (uint32_t)registers->values[reg]);
    set_register(dump, TS_TARGET_PC, (uint32_t)registers->pc);
    add_segments(dump, &elf);
    return true;
}

static size_t word_length(const char *at, const char *end)
{
    const char *start = at;
    while (at < end && (g_ascii_isalnum(*at) || *at == '_'))
        at++;
    return (size_t)(at - start);
}

/* Past what may stand between a name and its value: "r0 (/32): 0x1", "R0 = 1", "r13 (sp) 0x1". */
static const char *skip_to_value(const char *at, const char *end)
{
    enum { LONGEST_REMARK = 16 };
    while (at < end) {
        const char *close =
            *at == '(' ? memchr(at, ')', MIN((size_t)(end - at), LONGEST_REMARK)) : NULL;
        if (!close && (!*at || !strchr(" \t=:,\"'", *at)))
            break;
        at = (close ?: at) + 1;
    }
    return at;
}

bool ts_dump_add_registers(struct ts_dump *dump, const char *text, size_t size, const char *path,
                           GError **error)
{
    if (size > TS_MAX_REGISTER_FILE)
        return ts_fail(error, "%s: is over %d bytes, too large for a list of registers", path,
                       TS_MAX_REGISTER_FILE);
    for (const char *at = text, *end = size ? text + size : text; at < end;) {
        size_t length = word_length(at, end);
        g_autofree char *name = g_strndup(at, length);
        int number = length ? ts_target_register_named(dump->abi, name) : -1;
        at += MAX(length, 1);
        if (number < 0)
            continue;
        const char *digits = skip_to_value(at, end);
        uint32_t value;
        length = word_length(digits, end);
        if (parse_word(digits, length, &value)) {
            set_register(dump, (unsigned)number, value);
            at = digits + length;
        } else if (length && g_ascii_isdigit(*digits)) {
            return ts_fail(error, "%s: the value of %s, %.*s, is not 32 bits in hexadecimal", path,
                           name, (int)MIN(length, 40), digits);
        }
    }
    return true;
}

bool ts_dump_add_register_file(struct ts_dump *dump, const char *path, GError **error)
{
    GBytes *bytes = keep_file(dump, path, error);
    if (!bytes)
        return false;
    gsize size, converted_size;
    const char *text = g_bytes_get_data(bytes, &size);
    /* PowerShell saves a command's output as UTF-16. */
    bool is_wide = size >= 2 && size <= TS_MAX_REGISTER_FILE &&
                   (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2));
    g_autofree char *converted =
        is_wide ? g_convert(text, (gssize)size, "UTF-8", "UTF-16", NULL, &converted_size, NULL)
                : NULL;
    return ts_dump_add_registers(dump, converted ?: text, converted ? converted_size : size, path,
                                 error);
}

bool ts_dump_check(struct ts_dump *dump, const char *path, GError **error)
{
    uint32_t xpsr, msp;
    /* A handler runs on the main stack. */
    if (read_control(&dump->target, TS_XPSR, &xpsr) && xpsr & TS_XPSR_EXCEPTION &&
        read_control(&dump->target, TS_MSP, &msp))
        set_register(dump, dump->abi->sp, msp);
    return (dump->has_pc && dump->target.registers.known & TS_BIT(dump->abi->sp)) ||
           ts_fail(error,
                   "%s: gives no %s. It takes lines such as \"pc 0x800012a\", as gdb's "
                   "\"info registers\" prints them",
                   path, dump->has_pc ? "sp" : "pc");
}
