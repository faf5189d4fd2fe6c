#include "firmware/table.h"

#include "core/image/elf.h"
#include "firmware/table_rows.h"
#include "firmware/target/truestack_walker.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

enum { WORD = 4, SMALL_BLOCK_SHIFT = 4, LARGE_BLOCK_SHIFT = 5, LONGEST_ROW = 2 * UINT16_MAX };

/* Rule number 0 is for what is not code, and number 1 for code that has no rule. */
enum { NOT_CODE, NO_RULE, FIRST_RULE };

struct rule_use {
    uint32_t rule, count;
};

struct table_encoder {
    const struct ts_image *image;
    GArray *rules;       /* uint32_t, the commonest first */
    GHashTable *numbers; /* By rule. */
    GByteArray *blocks;
    unsigned block_shift;
    uint32_t end; /* Of the latest row. */
    uint32_t checksum;
};

/* A row that is split for its length is not checked where it is split. */
static uint32_t rule_of(const struct ts_table_row *row)
{
    return row->rule |
           (row->is_checked && row->end - row->start <= LONGEST_ROW ? TRUESTACK_RULE_CHECKED : 0);
}

static int compare_uses(const void *a, const void *b)
{
    const struct rule_use *x = a, *y = b;
    if (x->count != y->count)
        return x->count > y->count ? -1 : 1;
    return (x->rule > y->rule) - (x->rule < y->rule);
}

static void append_use(void *rule, void *count, void *uses)
{
    g_array_append_vals(uses, &(struct rule_use){GPOINTER_TO_UINT(rule), GPOINTER_TO_UINT(count)},
                        1);
}

static void number_rules(struct table_encoder *encoder, const GArray *rows)
{
    g_autoptr(GArray) uses = g_array_new(false, false, sizeof(struct rule_use));
    for (guint i = 0; i < rows->len; i++) {
        void *rule = GUINT_TO_POINTER(rule_of(&g_array_index(rows, struct ts_table_row, i)));
        guint count = GPOINTER_TO_UINT(g_hash_table_lookup(encoder->numbers, rule));
        if (rule)
            g_hash_table_insert(encoder->numbers, rule, GUINT_TO_POINTER(count + 1));
    }
    g_hash_table_foreach(encoder->numbers, append_use, uses);
    g_array_sort(uses, compare_uses);
    g_array_set_size(encoder->rules, FIRST_RULE);
    g_hash_table_insert(encoder->numbers, GUINT_TO_POINTER(TRUESTACK_RULE_NONE),
                        GUINT_TO_POINTER(NO_RULE));
    for (guint i = 0; i < uses->len; i++) {
        uint32_t rule = g_array_index(uses, struct rule_use, i).rule;
        g_hash_table_insert(encoder->numbers, GUINT_TO_POINTER(rule),
                            GUINT_TO_POINTER(encoder->rules->len));
        g_array_append_val(encoder->rules, rule);
    }
}

static guint room_in_block(const struct table_encoder *encoder)
{
    return -encoder->blocks->len % (1U << encoder->block_shift);
}

/* Zeroes read as rows of what is not code. */
static void finish_block(struct table_encoder *encoder)
{
    static const uint8_t zeroes[1 << LARGE_BLOCK_SHIFT];
    g_byte_array_append(encoder->blocks, zeroes, room_in_block(encoder));
}

/* Adds the row from encoder->end to `end`. */
static void add_row(struct table_encoder *encoder, uint32_t end, uint32_t number)
{
    uint32_t length = (end - encoder->end) / 2, size = 1;
    uint8_t bytes[5];
    unsigned form = length <= 2           ? length - 1
                    : length <= UINT8_MAX ? TRUESTACK_LENGTH_IN_BYTE
                                          : TRUESTACK_LENGTH_IN_TWO_BYTES;
    bytes[0] = (uint8_t)(form << TRUESTACK_ROW_LENGTH_SHIFT | MIN(number, TRUESTACK_ROW_RULE));
    if (form >= TRUESTACK_LENGTH_IN_BYTE)
        bytes[size++] = (uint8_t)length;
    if (form == TRUESTACK_LENGTH_IN_TWO_BYTES)
        bytes[size++] = (uint8_t)(length >> 8);
    if (number >= TRUESTACK_ROW_RULE) {
        bytes[size++] = (uint8_t)number;
        bytes[size++] = (uint8_t)(number >> 8);
    }
    if (size > room_in_block(encoder)) {
        finish_block(encoder);
        g_byte_array_append(encoder->blocks,
                            (uint8_t *)&(uint32_t){GUINT32_TO_LE(encoder->end / 2)}, WORD);
    }
    g_byte_array_append(encoder->blocks, bytes, size);
    encoder->end = end;
}

static void add_rows(struct table_encoder *encoder, const GArray *rows, unsigned block_shift)
{
    g_byte_array_set_size(encoder->blocks, 0);
    encoder->block_shift = block_shift;
    encoder->checksum = 0;
    for (guint i = 0; i < rows->len; i++) {
        const struct ts_table_row *row = &g_array_index(rows, struct ts_table_row, i);
        uint32_t rule = rule_of(row);
        uint64_t last = 0;
        if (!i || row->start - encoder->end > LONGEST_ROW) {
            finish_block(encoder);
            encoder->end = row->start;
        } else if (row->start != encoder->end) {
            add_row(encoder, row->start, NOT_CODE);
        }
        while (encoder->end != row->end)
            add_row(
                encoder, encoder->end + MIN(row->end - encoder->end, LONGEST_ROW),
                GPOINTER_TO_UINT(g_hash_table_lookup(encoder->numbers, GUINT_TO_POINTER(rule))));
        if (rule & TRUESTACK_RULE_CHECKED && ts_image_read(encoder->image, row->end - 2, 2, &last))
            encoder->checksum = (encoder->checksum ^ (uint32_t)last) * TRUESTACK_HASH_FACTOR;
    }
    finish_block(encoder);
}

/* Whether variables start right after the constants, as when all of a program is loaded into RAM.
 */
static bool variables_follow_constants(const struct ts_elf *elf)
{
    enum { WIDEST_ALIGNMENT = 1 << 12 };
    uint64_t constants_end = 0;
    for (uint32_t i = 1; i < elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        bool is_ram_code =
            section.flags & SHF_EXECINSTR && (elf->entry & ~1U) - section.address >= section.size;
        if (!(section.flags & SHF_ALLOC) ||
            (is_ram_code && section.address - constants_end > WIDEST_ALIGNMENT))
            continue;
        if (!(section.flags & SHF_WRITE))
            constants_end = section.address + section.size;
        else if ((section.type == SHT_NOBITS || section.type == SHT_PROGBITS) &&
                 section.address - constants_end <= WIDEST_ALIGNMENT)
            return true;
    }
    return false;
}

/* The counts in a header give its table's size. */
static bool has_table_like(const struct ts_image *image,
                           const struct truestack_table_header *header)
{
    const size_t start = offsetof(struct truestack_table_header, followed);
    for (unsigned i = 0; i < image->segment_count; i++)
        if (memmem(image->segments[i].bytes, image->segments[i].size, (const char *)header + start,
                   sizeof *header - start))
            return true;
    return false;
}

static void append_little_endian(GArray *words, const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += WORD)
        g_array_append_vals(words, &(uint32_t){(uint32_t)ts_load(bytes + at, WORD, false)}, 1);
}

static void assemble(struct ts_walker_table *table, const struct ts_firmware *firmware,
                     const struct ts_table_rows *rows, const struct table_encoder *encoder)
{
    GArray *programs =
        g_array_set_size(rows->packer.programs, (rows->packer.programs->len + 1) & ~1U);
    struct truestack_table_header header = {
        .magic = ts_is_cortex_m(firmware->abi) ? TRUESTACK_MAGIC_CORTEX_M : TRUESTACK_MAGIC_RV32,
        .checksum = encoder->checksum,
        .followed = rows->packer.followed,
        .exit_count = rows->exits->len,
        .rule_count = encoder->rules->len,
        .program_words = programs->len / 2,
        .block_count = encoder->blocks->len >> encoder->block_shift,
        .block_shift = encoder->block_shift};
    table->is_provisional = rows->packer.uses_globals &&
                            variables_follow_constants(ts_binary_elf(firmware->binary)) &&
                            !has_table_like(encoder->image, &header);
    header.magic = table->is_provisional ? 0 : header.magic;
    g_array_append_vals(table->words, &header, sizeof header / WORD);
    /* Halved, they are not taken for pointers when the next link is analysed. */
    for (guint i = 0; i < rows->exits->len; i++)
        g_array_append_vals(table->words, &(uint32_t){g_array_index(rows->exits, uint32_t, i) / 2},
                            1);
    g_array_append_vals(table->words, encoder->rules->data, encoder->rules->len);
    for (guint i = 0; i < programs->len; i += 2) {
        const uint16_t *pair = &g_array_index(programs, uint16_t, i);
        g_array_append_vals(table->words, &(uint32_t){pair[0] | (uint32_t)pair[1] << 16}, 1);
    }
    append_little_endian(table->words, encoder->blocks->data, encoder->blocks->len);
}

bool ts_walker_table_init(struct ts_walker_table *table, struct ts_firmware *firmware,
                          GError **error)
{
    g_autoptr(GArray) rules = g_array_new(false, true, sizeof(uint32_t));
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(GByteArray) blocks = g_byte_array_new();
    struct table_encoder encoder = {firmware->code.image, rules, numbers, .blocks = blocks};
    struct ts_table_rows rows;
    *table = (struct ts_walker_table){.words = g_array_new(false, false, sizeof(uint32_t))};
    ts_table_rows_init(&rows, firmware);
    for (guint i = 0; i < rows.rows->len; i++) {
        const struct ts_table_row *row = &g_array_index(rows.rows, struct ts_table_row, i);
        table->code_size += row->end - row->start;
        table->without_rule += row->rule ? 0 : row->end - row->start;
    }
    number_rules(&encoder, rows.rows);
    /* Small blocks are quicker to search, and are taken where the table stays small. */
    add_rows(&encoder, rows.rows, SMALL_BLOCK_SHIFT);
    size_t other_words = rules->len + rows.exits->len + rows.packer.programs->len / 2;
    if (blocks->len + other_words * WORD > table->code_size / 16)
        add_rows(&encoder, rows.rows, LARGE_BLOCK_SHIFT);
    assemble(table, firmware, &rows, &encoder);
    bool fits = MAX(rules->len, rows.exits->len) <= UINT16_MAX;
    ts_table_rows_deinit(&rows);
    if (!table->code_size)
        return ts_fail(error, "%s: holds no code. If it is a debug file, name the firmware itself",
                       firmware->binary->path);
    return (fits && !firmware->arenas.cache.exhausted) ||
           ts_fail(error, "%s: has more code or more kinds of frame than a table can hold",
                   firmware->binary->path);
}

void ts_walker_table_deinit(struct ts_walker_table *table)
{
    g_array_unref(table->words);
}

void ts_write_walker_table(const struct ts_walker_table *table, FILE *out)
{
    enum { WORDS_IN_LINE = 8 };
    fputs("/* Written by `truestack table`, for truestack_walker.c. It fits one build only. */\n"
          "#include <stdint.h>\n\n"
          "#ifdef __cplusplus\nextern \"C\"\n#endif\n"
          "const uint32_t truestack_table[] = {",
          out);
    for (guint i = 0; i < table->words->len; i++)
        fprintf(out, "%s0x%08" PRIx32 ",", i % WORDS_IN_LINE ? " " : "\n    ",
                g_array_index(table->words, uint32_t, i));
    fputs("\n};\n", out);
}
