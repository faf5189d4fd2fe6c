/* Every entry starts with the 32-bit distance to an instruction. Their sizes have changed between
 * versions and no file states them, so each table's is the one at which all its entries lead to
 * code. */
#include "core/image/kernel_tables.h"

#include "core/base/sort.h"

enum { OFFSET = 4, SMALLEST_ENTRY = 8, LARGEST_ENTRY = 20, STATIC_KEY_ENTRY = 16 };

struct exit_list {
    const struct ts_image *image;
    struct ts_side_exit *items;
    size_t count;
};

static uint64_t follow(const struct ts_image *image, struct ts_table table, uint64_t offset)
{
    int32_t distance = (int32_t)ts_load(table.bytes + offset, OFFSET, image->abi->big_endian);
    return table.address + offset + (uint64_t)(int64_t)distance;
}

static bool leads_to_code(const struct ts_image *image, struct ts_table table, uint64_t offset)
{
    struct ts_code_range range;
    return ts_image_code_range(image, follow(image, table, offset), &range);
}

/* 0 if no size fits. */
static unsigned entry_size(const struct ts_image *image, struct ts_table table)
{
    enum { SAMPLED = 64 };
    for (unsigned size = SMALLEST_ENTRY; size <= LARGEST_ENTRY; size++) {
        bool fits = table.size && table.size % size == 0;
        for (uint64_t at = 0; fits && at < table.size && at < (uint64_t)SAMPLED * size; at += size)
            fits = leads_to_code(image, table, at);
        if (fits)
            return size;
    }
    return 0;
}

static void add(struct exit_list *list, uint64_t address, uint64_t destination)
{
    list->items[list->count++] = (struct ts_side_exit){address, destination};
}

/* __ex_table and __jump_table: {instruction, destination, ...} */
static void read_pairs(struct exit_list *list, struct ts_table table, unsigned size)
{
    for (uint64_t at = 0; size && at + size <= table.size; at += size)
        add(list, follow(list->image, table, at), follow(list->image, table, at + OFFSET));
}

/* __bug_table: {trap, [format], [file, line], flags}, the flags last unless they are padded. */
static void read_warnings(struct exit_list *list, struct ts_table table)
{
    enum { BUGFLAG_WARNING = 1, FLAGS_SIZE = 2 };
    const struct ts_image *image = list->image;
    unsigned size = entry_size(image, table);
    unsigned flags = size == SMALLEST_ENTRY ? OFFSET : size - FLAGS_SIZE;
    for (uint64_t at = 0; size && at < table.size; at += size)
        if (ts_load(table.bytes + at + flags, FLAGS_SIZE, image->abi->big_endian) & BUGFLAG_WARNING)
            add(list, follow(image, table, at), 0);
}

/* .altinstructions: {original, replacement, ...}. Either may be a jump and the other not. Where the
 * replacement is no code of its own but a callback's work, the original becomes a nop. */
static void read_alternatives(struct exit_list *list, struct ts_table table)
{
    const struct ts_image *image = list->image;
    unsigned size = entry_size(image, table);
    struct ts_instruction original, other;
    for (uint64_t at = 0; size && at < table.size; at += size) {
        struct ts_place place = {follow(image, table, at), 0};
        struct ts_place replacement = {follow(image, table, at + OFFSET), 0};
        bool is_empty = !table.bytes[at + size - 1];
        if (!ts_image_decode(image, place, &original))
            continue;
        bool other_jumps = !is_empty && ts_image_decode(image, replacement, &other) &&
                           other.transfer == TS_TRANSFER_JUMP;
        if (original.transfer == TS_TRANSFER_JUMP && !other_jumps)
            add(list, place.address, 0);
        else if (!original.transfer && other_jumps)
            add(list, place.address, other.destination);
    }
}

static bool is_static_key(const struct ts_image *image, struct ts_table table, uint64_t at)
{
    struct ts_instruction instruction;
    return at + STATIC_KEY_ENTRY <= table.size && leads_to_code(image, table, at) &&
           leads_to_code(image, table, at + OFFSET) &&
           ts_image_decode(image, (struct ts_place){follow(image, table, at), 0}, &instruction) &&
           (instruction.flags & TS_PADDING ||
            instruction.destination == follow(image, table, at + OFFSET));
}

/* A call of __fentry__, or the nops of -fpatchable-function-entry. */
static bool is_traced_entry(const struct ts_image *image, struct ts_table table, uint64_t at)
{
    struct ts_instruction instruction;
    struct ts_place place = {0};
    return at + image->abi->word_size <= table.size &&
           ts_image_pointer(image, table.address + at, &place.address) &&
           ts_image_decode(image, place, &instruction) &&
           (instruction.flags & TS_PADDING || instruction.transfer == TS_TRANSFER_CALL);
}

/* vmlinux keeps some tables inside other sections, where only symbols mark them. Each is the
 * longest run of entries of its kind. */
static struct ts_table
find_run(const struct ts_image *image, struct ts_table section,
         bool (*is_entry)(const struct ts_image *, struct ts_table, uint64_t), unsigned step)
{
    enum { FEWEST = 8 };
    uint64_t start = 0, size = 0;
    for (uint64_t at = 0, end; at < section.size; at = end + image->abi->word_size) {
        for (end = at; is_entry(image, section, end);)
            end += step;
        if (end - at > size) {
            start = at;
            size = end - at;
        }
    }
    return size < (uint64_t)FEWEST * step
               ? (struct ts_table){0}
               : (struct ts_table){section.address + start, size, section.bytes + start};
}

bool ts_image_read_kernel_tables(struct ts_image *image, ts_section_finder *find,
                                 const void *context, struct ts_arena *arena)
{
    struct ts_table fixups = find(context, "__ex_table"), bugs = find(context, "__bug_table");
    struct ts_table alternatives = find(context, ".altinstructions");
    struct ts_table keys = find(context, "__jump_table");
    if (!keys.size)
        keys = find_run(image, find(context, ".rodata"), is_static_key, STATIC_KEY_ENTRY);
    struct ts_table traced =
        find_run(image, find(context, ".init.data"), is_traced_entry, image->abi->word_size);
    image->traced_entries = (struct ts_range){traced.address, traced.address + traced.size};
    size_t most =
        (size_t)(fixups.size + bugs.size + alternatives.size + keys.size) / SMALLEST_ENTRY;
    struct exit_list list = {image, ts_arena_take(arena, most, sizeof *list.items), 0};
    if (!list.items)
        return false;
    read_pairs(&list, fixups, entry_size(image, fixups));
    read_pairs(&list, keys, STATIC_KEY_ENTRY);
    read_warnings(&list, bugs);
    read_alternatives(&list, alternatives);
    if (!ts_sort(list.items, list.count, sizeof *list.items, arena))
        return false;
    image->side_exits = list.items;
    image->side_exit_count = list.count;
    return true;
}
