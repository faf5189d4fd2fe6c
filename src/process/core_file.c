#include "process/core_file.h"

#include "base/sort.h"
#include "core/base/reader.h"
#include "core/base/sort.h"
#include "core/image/elf.h"

#include <elf.h>
#include <string.h>

enum {
    NOTE_ALIGNMENT = 4,
    SIGNAL_INFO_SIZE = 12, /* What struct elf_prstatus starts with. */
    /* struct elf_prpsinfo ends with four ids, a name and the arguments. */
    IDS_SIZE = 16,
    NAME_SIZE = 16,
    ARGUMENTS_SIZE = 80,
};

struct ts_core_thread ts_core_thread_of(const struct ts_abi *abi, const void *status, size_t size)
{
    unsigned word = abi->word_size;
    struct ts_reader note = ts_reader_of(status, size, abi->big_endian);
    struct ts_core_thread thread;
    ts_read_bytes(&note, SIGNAL_INFO_SIZE);
    thread.signal = (int)ts_read(&note, 2);
    ts_read_bytes(&note, 2 + 2 * word); /* Padding, and the pending and the blocked signals. */
    thread.tid = (int32_t)ts_read(&note, 4);
    ts_read_bytes(&note, 3 * 4 + 8 * word); /* Three more ids, and four times. */
    ts_registers_load(&thread.registers, abi, &abi->core, note.at, ts_reader_left(&note));
    return thread;
}

static void read_thread(struct ts_core *core, struct ts_reader note)
{
    struct ts_core_thread thread = ts_core_thread_of(core->abi, note.at, ts_reader_left(&note));
    if (thread.registers.known & TS_BIT(core->abi->sp))
        g_array_append_val(core->threads, thread);
}

static void read_process(struct ts_core *core, struct ts_reader note)
{
    ts_read_bytes(&note, ts_reader_left(&note) - (IDS_SIZE + NAME_SIZE + ARGUMENTS_SIZE));
    struct ts_reader ids = ts_read_part(&note, IDS_SIZE);
    const char *name = (const char *)ts_read_bytes(&note, NAME_SIZE);
    if (name && !core->name) {
        core->pid = (int32_t)ts_read(&ids, 4);
        core->name = g_strndup(name, NAME_SIZE);
    }
}

/* A count and a page size, three words for each mapping, and then their paths. */
static void read_mappings(struct ts_core *core, struct ts_reader note)
{
    unsigned word = core->abi->word_size;
    uint64_t count = ts_read(&note, word), page_size = ts_read(&note, word);
    struct ts_reader ranges = ts_read_part(&note, MIN(count, UINT32_MAX) * 3 * word);
    while (ts_reader_left(&ranges)) {
        struct ts_core_mapping mapping;
        mapping.start = ts_read(&ranges, word);
        mapping.end = ts_read(&ranges, word);
        mapping.offset = ts_read(&ranges, word) * page_size;
        mapping.path = ts_read_string(&note);
        if (!mapping.path)
            return;
        g_array_append_val(core->mappings, mapping);
    }
}

static struct ts_reader read_padded(struct ts_reader *notes, uint64_t size)
{
    struct ts_reader part = ts_read_part(notes, size);
    ts_read_bytes(notes, -size % NOTE_ALIGNMENT);
    return part;
}

bool ts_next_note(struct ts_reader *notes, struct ts_core_note *out)
{
    uint64_t name_size = ts_read(notes, 4), size = ts_read(notes, 4);
    out->type = (uint32_t)ts_read(notes, 4);
    struct ts_reader name = read_padded(notes, name_size);
    out->content = read_padded(notes, size);
    out->owner = ts_read_string(&name) ?: "";
    return !out->content.failed;
}

static void read_notes(struct ts_core *core, struct ts_reader notes)
{
    for (struct ts_core_note next; ts_next_note(&notes, &next);) {
        struct ts_reader note = next.content;
        uint32_t type = next.type;
        core->is_machine_dump |= !strcmp(next.owner, "VMCOREINFO") || !strcmp(next.owner, "QEMU");
        if (strcmp(next.owner, "CORE") != 0)
            continue;
        if (type == NT_PRSTATUS)
            read_thread(core, note);
        else if (type == NT_PRPSINFO)
            read_process(core, note);
        else if (type == NT_FILE)
            read_mappings(core, note);
        else if (type == NT_AUXV)
            core->auxiliary = (struct ts_table){.size = ts_reader_left(&note), .bytes = note.at};
    }
}

static void read_segments(struct ts_core *core, const struct ts_elf *elf)
{
    bool has_notes = false;
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        uint64_t offset = MIN(header.offset, elf->size);
        uint64_t size = MIN(header.file_size, elf->size - offset);
        core->truncated |= size < header.file_size;
        if (header.type == PT_NOTE && !has_notes) {
            read_notes(core, ts_reader_of(elf->bytes + offset, size, elf->big_endian));
            has_notes = true;
        } else if (header.type == PT_LOAD) {
            struct ts_core_segment segment = {
                header.address,
                header.address + header.memory_size,
                {header.address, MIN(size, header.memory_size), elf->bytes + offset},
                header.flags & PF_X};
            g_array_append_val(core->segments, segment);
        }
    }
    /* Linux may write both by size. */
    ts_sort_array(core->segments);
    ts_sort_array(core->mappings);
}

static bool check_header(GBytes *bytes, const char *path, struct ts_elf *elf, GError **error)
{
    if (!ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), elf))
        return ts_fail(error,
                       "%s: is not a core file. If it is compressed, unpack it first, as "
                       "coredumpctl dump does. For a process, use -p",
                       path);
    if (elf->type != ET_CORE)
        return ts_fail(error,
                       "%s: is an ELF file but not a core file. Name the core, and give the "
                       "program with --exe",
                       path);
    if (!ts_abi_for_elf(elf->machine, elf->word_size, elf->big_endian))
        return ts_fail(error,
                       "%s: is from a machine that truestack does not know (ELF machine %u, "
                       "%u bits)",
                       path, elf->machine, elf->word_size * 8U);
    return true;
}

struct ts_core *ts_core_open(GBytes *bytes, const char *path, GError **error)
{
    struct ts_elf elf;
    if (!check_header(bytes, path, &elf, error))
        return NULL;
    g_autoptr(ts_core) core = g_new0(struct ts_core, 1);
    core->abi = ts_abi_for_elf(elf.machine, elf.word_size, elf.big_endian);
    core->bytes = g_bytes_ref(bytes);
    core->threads = g_array_new(false, false, sizeof(struct ts_core_thread));
    core->segments = g_array_new(false, false, sizeof(struct ts_core_segment));
    core->mappings = g_array_new(false, false, sizeof(struct ts_core_mapping));
    read_segments(core, &elf);
    /* A process's core always says what the process was. */
    core->is_machine_dump |= !core->name && !core->auxiliary.size && !core->mappings->len &&
                             !core->truncated && elf.word_size == sizeof(uint64_t);
    core->name = core->name ?: g_strdup("");
    if (!core->threads->len) {
        (void)ts_fail(error,
                      "%s: this core file is truncated or damaged, and has no thread's registers. "
                      "Copy it again, or raise ulimit -c and make another",
                      path);
        return NULL;
    }
    return g_steal_pointer(&core);
}

void ts_core_destroy(struct ts_core *core)
{
    g_array_unref(core->threads);
    g_array_unref(core->segments);
    g_array_unref(core->mappings);
    g_bytes_unref(core->bytes);
    g_free(core->name);
    g_free(core);
}

uint64_t ts_core_auxiliary(const struct ts_core *core, uint64_t type)
{
    struct ts_reader pairs =
        ts_reader_of(core->auxiliary.bytes, core->auxiliary.size, core->abi->big_endian);
    while (ts_reader_left(&pairs)) {
        uint64_t key = ts_read(&pairs, core->abi->word_size);
        uint64_t value = ts_read(&pairs, core->abi->word_size);
        if (key == type)
            return value;
    }
    return 0;
}

const struct ts_core_segment *ts_core_segment_at(const struct ts_core *core, uint64_t address)
{
    const struct ts_core_segment *segments = (const void *)core->segments->data;
    size_t count = ts_count_up_to(segments, core->segments->len, sizeof *segments, address);
    return count && address < segments[count - 1].end ? &segments[count - 1] : NULL;
}

struct ts_table ts_core_bytes_from(const struct ts_core *core, uint64_t address)
{
    const struct ts_core_segment *segment = ts_core_segment_at(core, address);
    uint64_t offset = segment ? address - segment->start : 0;
    if (!segment || offset >= segment->held.size)
        return (struct ts_table){0};
    return (struct ts_table){address, segment->held.size - offset, segment->held.bytes + offset};
}
