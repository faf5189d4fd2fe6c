#include "runtimes/go_table.h"

#include "base/error.h"

#include <string.h>

struct ts_go_version {
    uint32_t magic;
    bool has_offsets;             /* Entries are 32-bit offsets from `text`, and not addresses. */
    bool has_start_line;          /* In each function and inlined call. */
    uint8_t call_size, call_name; /* Of runtime.inlinedCall. Its parent's pc follows the name. */
};

static const struct ts_go_version versions[] = {
    {0xfffffffa, false, false, 20, 12}, /* Go 1.16 */
    {0xfffffff0, true, false, 20, 12},  /* Go 1.18 */
    {0xfffffff1, true, true, 16, 4},    /* Go 1.20 */
};

enum {
    MODULE_NAMES = 1, /* Words of runtime.moduledata, which starts with the table's address. */
    MODULE_WORDS = 96,
    CHECKED_FUNCTIONS = 32,
    VALUES_INLINED_CALLS = 2, /* PCDATA_InlTreeIndex */
    DATA_INLINING_TREE = 3,   /* FUNCDATA_InlTree */
    FLAG_WRITES_SP = 2,
    MOST_CANDIDATES = 16,
};

static struct ts_reader from_offset(struct ts_reader whole, uint64_t offset)
{
    ts_read_bytes(&whole, offset);
    return whole;
}

static uint64_t word_at(const struct ts_image *image, uint64_t address, unsigned index)
{
    uint64_t value;
    return ts_image_pointer(image, address + index * image->abi->word_size, &value) ? value : 0;
}

/* runtime.moduledata has no symbol in a stripped program, but it points to the table and to the
 * names in it, one after the other. 0 if it is not found. */
static uint64_t find_module(const struct ts_image *image, uint64_t address, uint64_t names_address)
{
    unsigned word = image->abi->word_size;
    for (unsigned i = image->segment_count; i-- > 0;) {
        const struct ts_segment *segment = &image->segments[i];
        for (uint64_t at = -segment->address % word; segment->writable && at < segment->size;
             at += word) {
            uint64_t module = segment->address + at;
            if (word_at(image, module, 0) == address &&
                word_at(image, module, MODULE_NAMES) == names_address)
                return module;
        }
    }
    return 0;
}

static const struct ts_go_version *read_version(const struct ts_abi *abi, struct ts_reader *header,
                                                unsigned *quantum)
{
    uint64_t magic = ts_read(header, 4), padding = ts_read(header, 2);
    *quantum = (unsigned)ts_read(header, 1);
    if (padding || !*quantum || *quantum > 4 || ts_read(header, 1) != abi->word_size)
        return NULL;
    for (size_t i = 0; i < TS_COUNT(versions); i++)
        if (versions[i].magic == magic)
            return &versions[i];
    return NULL;
}

static unsigned entry_size(const struct ts_go_table *table)
{
    return table->version->has_offsets ? 4 : table->image->abi->word_size;
}

/* The list has a pair for each function, its entry and its details, and then one more entry. */
static struct ts_reader pair_of(const struct ts_go_table *table, uint32_t index)
{
    return from_offset(table->functions, (uint64_t)index * 2 * entry_size(table));
}

static uint64_t entry_of(const struct ts_go_table *table, uint32_t index)
{
    struct ts_reader pair = pair_of(table, index);
    return table->text + ts_read(&pair, entry_size(table));
}

static const char *string_at(struct ts_reader strings, uint64_t offset)
{
    strings = from_offset(strings, offset);
    return ts_read_string(&strings);
}

/* These follow runtime._func: offsets of more tables of values, and then of data. */
static void read_inlining(const struct ts_go_table *table, struct ts_reader details,
                          uint64_t value_count, uint64_t data_count, struct ts_go_function *out)
{
    if (!table->function_data || value_count <= VALUES_INLINED_CALLS ||
        data_count <= DATA_INLINING_TREE)
        return;
    struct ts_reader values = from_offset(details, VALUES_INLINED_CALLS * 4);
    struct ts_reader data = from_offset(details, (value_count + DATA_INLINING_TREE) * 4);
    uint64_t tree = ts_read(&data, 4);
    out->inlined_calls = (uint32_t)ts_read(&values, 4);
    out->inlining_tree = tree == UINT32_MAX || data.failed ? 0 : table->function_data + tree;
}

bool ts_go_function(const struct ts_go_table *table, uint32_t index, struct ts_go_function *out)
{
    unsigned size = entry_size(table);
    struct ts_reader pair = from_offset(pair_of(table, index), size);
    struct ts_reader details = from_offset(table->functions, ts_read(&pair, size));
    *out = (struct ts_go_function){.range = {entry_of(table, index), entry_of(table, index + 1)}};
    ts_read_bytes(&details, size); /* The entry again. */
    out->name = string_at(table->names, ts_read(&details, 4));
    ts_read_bytes(&details, 4 + 4); /* The size of its arguments, and its deferred return. */
    out->depths = (uint32_t)ts_read(&details, 4);
    out->files = (uint32_t)ts_read(&details, 4);
    out->lines = (uint32_t)ts_read(&details, 4);
    uint64_t value_count = ts_read(&details, 4);
    out->unit = (uint32_t)ts_read(&details, 4);
    ts_read_bytes(&details, table->version->has_start_line ? 4 + 1 : 1); /* And its funcID. */
    out->writes_sp = ts_read(&details, 1) & FLAG_WRITES_SP;
    ts_read_bytes(&details, 1);
    uint64_t data_count = ts_read(&details, 1);
    read_inlining(table, details, value_count, data_count, out);
    const struct ts_segment *segment = ts_image_segment(table->image, out->range.start);
    return out->name && !details.failed && out->range.start < out->range.end && segment &&
           segment->executable && out->range.end - segment->address <= segment->size;
}

bool ts_go_function_at(const struct ts_go_table *table, uint64_t address,
                       struct ts_go_function *out)
{
    uint32_t low = 0, high = table->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (entry_of(table, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && ts_go_function(table, low - 1, out) && ts_range_holds(out->range, address);
}

/* A table of values is pairs of varints: a zigzag change of value, which starts as -1, and for how
 * many quanta the new value holds. Returns the end of the run that holds `address`, or of the last.
 */
static uint64_t find_run(const struct ts_go_table *table, const struct ts_go_function *function,
                         uint32_t values, uint64_t address, int32_t *out)
{
    struct ts_reader pairs = from_offset(table->values, values);
    uint64_t end = function->range.start;
    uint32_t value = UINT32_MAX;
    while (values && end <= address) {
        uint32_t change = (uint32_t)ts_read_uleb(&pairs), length = (uint32_t)ts_read_uleb(&pairs);
        if ((!change && end != function->range.start) || !length)
            break;
        value += -(change & 1) ^ (change >> 1);
        end += (uint64_t)length * table->quantum;
    }
    *out = (int32_t)value;
    return end;
}

bool ts_go_value_at(const struct ts_go_table *table, const struct ts_go_function *function,
                    uint32_t values, uint64_t address, int32_t *out)
{
    return address < find_run(table, function, values, address, out);
}

uint64_t ts_go_code_end(const struct ts_go_table *table, const struct ts_go_function *function)
{
    int32_t unused;
    uint64_t end = find_run(table, function, function->depths, function->range.end - 1, &unused);
    return MIN(end, function->range.end);
}

static struct ts_source_frame place_at(const struct ts_go_table *table,
                                       const struct ts_go_function *function, uint64_t address)
{
    int32_t file, line;
    if (!ts_go_value_at(table, function, function->files, address, &file) ||
        !ts_go_value_at(table, function, function->lines, address, &line) || file < 0 || line < 0)
        return (struct ts_source_frame){0};
    struct ts_reader unit =
        from_offset(table->units, ((uint64_t)function->unit + (uint64_t)file) * 4);
    return (struct ts_source_frame){.file = string_at(table->files, ts_read(&unit, 4)),
                                    .line = (unsigned)line};
}

/* The callee of an inlined call, or NULL. `address` gets an instruction that stands for the call.
 */
static const char *read_call(const struct ts_go_table *table, const struct ts_go_function *function,
                             int32_t index, uint64_t *address)
{
    uint64_t name, parent;
    uint64_t at = function->inlining_tree + (uint64_t)index * table->version->call_size +
                  table->version->call_name;
    if (!ts_image_read(table->image, at, 4, &name) ||
        !ts_image_read(table->image, at + 4, 4, &parent) ||
        !ts_range_holds(function->range, function->range.start + parent) ||
        name >= ts_reader_left(&table->names) || (name && table->names.at[name - 1]))
        return NULL;
    *address = function->range.start + parent;
    return string_at(table->names, name);
}

/* The function that is inlined at `*address`, or NULL. The address moves to the call. */
static const char *inlined_at(const struct ts_go_table *table,
                              const struct ts_go_function *function, uint64_t *address)
{
    int32_t index;
    if (!function->inlining_tree ||
        !ts_go_value_at(table, function, function->inlined_calls, *address, &index) || index < 0)
        return NULL;
    return read_call(table, function, index, address);
}

unsigned ts_go_source_at(const struct ts_go_table *table, uint64_t address,
                         struct ts_source_frame out[TS_MAX_SOURCE_FRAMES])
{
    struct ts_go_function function;
    if (!ts_go_function_at(table, address, &function) || !function.lines)
        return 0;
    for (unsigned count = 0;;) {
        struct ts_source_frame *frame = &out[count++];
        *frame = place_at(table, &function, address);
        if (count < TS_MAX_SOURCE_FRAMES)
            frame->function = inlined_at(table, &function, &address);
        if (!frame->function)
            return count;
    }
}

/* Go moves the members of runtime.moduledata from one version to the next. So each is taken from
 * whichever word agrees with the table. These three are minpc, maxpc and text. */
static bool find_text(struct ts_go_table *table, uint64_t module)
{
    uint64_t first = entry_of(table, 0), end = entry_of(table, table->count);
    for (unsigned i = 0; i < MODULE_WORDS && !table->text; i++) {
        uint64_t text = word_at(table->image, module, i + 2);
        if (word_at(table->image, module, i) == text + first &&
            word_at(table->image, module, i + 1) == text + end)
            table->text = text;
    }
    return table->text;
}

/* How many of these functions' first inlined calls name some function. */
static unsigned count_sound_trees(const struct ts_go_table *table, const uint32_t *indices,
                                  unsigned count)
{
    unsigned sound = 0;
    for (unsigned i = 0; i < count; i++) {
        struct ts_go_function function;
        uint64_t unused;
        const char *name = ts_go_function(table, indices[i], &function)
                               ? read_call(table, &function, 0, &unused)
                               : NULL;
        sound += name && name != (const char *)table->names.at; /* Zeroes would give that one. */
    }
    return sound;
}

/* This is gofunc. */
static bool find_trees(struct ts_go_table *table, uint64_t module)
{
    uint32_t indices[CHECKED_FUNCTIONS];
    unsigned count = 0;
    table->function_data = module; /* Any address shows which functions have a tree. */
    for (uint32_t i = 0; i < table->count && count < CHECKED_FUNCTIONS; i++) {
        struct ts_go_function function;
        if (ts_go_function(table, i, &function) && function.inlining_tree)
            indices[count++] = i;
    }
    for (unsigned i = 0; i < MODULE_WORDS && count; i++) {
        table->function_data = word_at(table->image, module, i);
        if (count_sound_trees(table, indices, count) >= count - count / 8)
            return true;
    }
    table->function_data = 0;
    return !count;
}

static bool open_at(const struct ts_image *image, uint64_t address, struct ts_go_table *out)
{
    struct ts_table bytes = ts_image_bytes_from(image, address);
    struct ts_reader whole = ts_reader_of(bytes.bytes, bytes.size, image->abi->big_endian);
    struct ts_reader header = whole;
    unsigned word = image->abi->word_size;
    *out = (struct ts_go_table){.image = image};
    out->version = read_version(image->abi, &header, &out->quantum);
    if (!out->version)
        return false;
    uint64_t count = ts_read(&header, word);
    /* The number of files, and then `text` as it is before relocation, if at all. */
    ts_read_bytes(&header, out->version->has_offsets ? 2 * word : word);
    struct ts_reader *parts[] = {&out->names, &out->units, &out->files, &out->values,
                                 &out->functions};
    for (size_t i = 0; i < TS_COUNT(parts); i++) {
        *parts[i] = from_offset(whole, ts_read(&header, word));
        header.failed |= parts[i]->failed;
    }
    if (header.failed || count >= ts_reader_left(&out->functions) / (2 * entry_size(out)))
        return false;
    out->count = (uint32_t)count;
    if (!out->version->has_offsets)
        return true;
    uint64_t module = find_module(image, address, address + (uint64_t)(out->names.at - whole.at));
    if (!module || !find_text(out, module))
        return false;
    out->lacks_trees = !find_trees(out, module);
    return true;
}

/* A C linker merges the table into a larger section. */
static bool search_section(const struct ts_image *image, struct ts_table section,
                           struct ts_go_table *out)
{
    unsigned word = image->abi->word_size, candidates = 0, quantum;
    for (uint64_t at = 0; at < section.size && candidates < MOST_CANDIDATES; at += word) {
        struct ts_reader header =
            ts_reader_of(section.bytes + at, section.size - at, image->abi->big_endian);
        if (!read_version(image->abi, &header, &quantum))
            continue;
        if (open_at(image, section.address + at, out))
            return true;
        candidates++;
    }
    return false;
}

bool ts_go_table_open(const struct ts_runtime_file *file, struct ts_go_table *out)
{
    struct ts_elf_section section;
    bool opened;
    if (ts_elf_section_named(file->elf, ".gopclntab", &section) ||
        ts_elf_section_named(file->elf, ".data.rel.ro.gopclntab", &section))
        opened = open_at(file->image, section.address, out);
    else if (ts_elf_section_named(file->elf, ".go.buildinfo", &section) &&
             ts_elf_section_named(file->elf, ".data.rel.ro", &section))
        opened = search_section(
            file->image, (struct ts_table){section.address, section.size, section.bytes}, out);
    else
        return false;
    if (!opened || out->lacks_trees)
        ts_warn("%s: its %s left out, being damaged, or from a Go older than 1.16 or newer than "
                "this truestack",
                file->path, opened ? "inlined Go functions are" : "Go function table is");
    return opened;
}
