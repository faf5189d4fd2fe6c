/* What `truestack functions` prints. */
#include "audit/functions.h"

#include "formats/json.h"
#include "symbols/object.h"

#include <inttypes.h>

static const char *const source_names[] = {
    [TS_FROM_SYMBOL] = "symbol", [TS_FROM_TABLES] = "cfi", [TS_FROM_CODE] = "code"};

static const char *const part_names[] = {
    [TS_PART_BODY] = "body",
    [TS_PART_COLD] = "cold part",
    [TS_PART_BEFORE_ENTRY] = "block before the entry",
    [TS_PART_SHARED_TAIL] = "shared tail",
    [TS_PART_LITERALS] = "literal pool",
};

/* The reason, and what it is when the target is not known. */
static const struct {
    const char *kind, *reason, *without_target;
} blockers[] = {
    [TS_BLOCKER_CALL] = {"call", "a pc-relative call of", NULL},
    [TS_BLOCKER_JUMP] = {"jump", "a pc-relative jump out, to", NULL},
    [TS_BLOCKER_FALLS_OUT] = {"falls out", "it runs on past the end, into", NULL},
    [TS_BLOCKER_LITERAL] = {"literal", "a pc-relative load of a literal outside, at", NULL},
    [TS_BLOCKER_ADDRESS] = {"address", "a pc-relative reference to",
                            "a pc-relative reference to something outside"},
    [TS_BLOCKER_TABLE_POINTER] = {"table", "a use of the GOT or TOC, for",
                                  "a use of the TOC or global pointer"},
    [TS_BLOCKER_JUMP_TABLE] = {"jump table", "a jump through a table of the original's cases, at",
                               "a jump through a table of the original's cases"},
    [TS_BLOCKER_OWN_ADDRESS] = {"own address", "the absolute address of", NULL},
    [TS_BLOCKER_UNKNOWN] = {"unknown", NULL, "an instruction or a jump that could not be followed"},
};

static uint64_t shown(const struct ts_listed_function *listed, uint64_t address)
{
    return ts_binary_shown_address(listed->binary, address, NULL);
}

static const struct ts_blocker *blocker_of(const struct ts_listed_function *listed, unsigned index)
{
    return &g_array_index(listed->blockers, struct ts_blocker, index);
}

static char *reason_for(const struct ts_listed_function *listed, unsigned index)
{
    const struct ts_blocker *blocker = blocker_of(listed, index);
    if (!blocker->target && blockers[blocker->kind].without_target)
        return g_strdup(blockers[blocker->kind].without_target);
    return g_strconcat(blockers[blocker->kind].reason, " ", listed->targets->pdata[index], NULL);
}

static void print_line(FILE *out, const char *indent, char *text)
{
    g_autofree char *raw = text, *printable = ts_printable(raw);
    fprintf(out, "%s%s\n", indent, printable);
}

static char *movability(const struct ts_listed_function *listed)
{
    if (!listed->is_surveyed)
        return g_strdup("?");
    if (listed->blocker_count)
        return g_strdup_printf("no (%u)", listed->blocker_count);
    uint64_t offset = shown(listed, listed->function.body.start) % listed->alignment;
    return offset ? g_strdup_printf("at %un+%" PRIu64, listed->alignment, offset)
                  : g_strdup_printf(listed->alignment > 1 ? "at %un" : "yes", listed->alignment);
}

/* ARCHIVE(MEMBER) and the section, where an address alone would not say where a function is. */
static char *location(const struct ts_function_list *list, const struct ts_listed_function *listed)
{
    const char *section;
    ts_binary_shown_address(listed->binary, listed->function.body.start, &section);
    if (section && g_str_equal(section, ".text"))
        section = NULL;
    if (!list->is_archive && !section)
        return g_strdup("");
    return g_strdup_printf("  [%s%s%s]", list->is_archive ? listed->binary->name : "",
                           list->is_archive && section ? " " : "", section ? section : "");
}

static void write_row(const struct ts_function_list *list, const struct ts_listed_function *listed,
                      bool details, FILE *out)
{
    g_autofree char *movable = movability(listed), *where = location(list, listed);
    g_autofree char *frame =
        listed->has_frame_size
            ? g_strdup_printf("%u%s", listed->frame_size, listed->dynamic_frame ? "+" : "")
            : g_strdup("?");
    fprintf(out, "%12" PRIx64 " %8" PRIu64 " %7s  %-6s  %-9s ",
            shown(listed, listed->function.body.start), ts_listed_size(listed), frame,
            source_names[listed->function.source], movable);
    print_line(out, " ", g_strconcat(listed->name, where, NULL));
    for (unsigned i = 1; i < ts_listed_part_count(listed); i++) {
        struct ts_range range = ts_listed_part(listed, i).range;
        fprintf(out, "%12" PRIx64 " %8" PRIu64 "%31s%s\n", shown(listed, range.start),
                range.end - range.start, "", part_names[ts_listed_part(listed, i).kind]);
    }
    for (unsigned i = 0; details && i < listed->blocker_count; i++) {
        fprintf(out, "%12" PRIx64 "%40s", shown(listed, blocker_of(listed, i)->address), "");
        print_line(out, "cannot move: ", reason_for(listed, i));
    }
}

void ts_functions_write_text(const struct ts_function_list *list, bool details, FILE *out)
{
    fprintf(out, "%12s %8s %7s  %-6s  %-9s  %s\n", "address", "size", "frame", "from", "movable",
            "name");
    for (unsigned i = 0; i < list->functions->len; i++)
        write_row(list, ts_listed(list, i), details, out);
}

/* Most of a large listing is these, and few reasons are new, so each is encoded once. The names of
 * targets are shared, so their addresses tell them apart. */
static void write_blockers_json(const struct ts_listed_function *listed, GHashTable *encoded,
                                FILE *out)
{
    for (unsigned i = 0; i < listed->blocker_count; i++) {
        const struct ts_blocker *blocker = blocker_of(listed, i);
        gint64 key = (gint64)((uint64_t)(uintptr_t)listed->targets->pdata[i] * TS_COUNT(blockers) +
                              blocker->kind);
        char *rest = g_hash_table_lookup(encoded, &key);
        if (!rest) {
            g_autofree char *reason = reason_for(listed, i);
            g_autoptr(json_t) object = json_pack("{ss so}", "kind", blockers[blocker->kind].kind,
                                                 "reason", ts_json_text(reason));
            rest = json_dumps(object, JSON_EMBED);
            g_hash_table_insert(encoded, g_memdup2(&key, sizeof key), rest);
        }
        fprintf(out, "%s{\"address\": %" PRIu64 ", %s}", i ? ", " : "",
                shown(listed, blocker->address), rest);
    }
}

static json_t *function_json(const struct ts_listed_function *listed)
{
    json_t *kinds = json_array();
    for (unsigned i = 0; i < ts_listed_part_count(listed); i++)
        json_array_append_new(kinds, json_string(part_names[ts_listed_part(listed, i).kind]));

    const char *section;
    ts_binary_shown_address(listed->binary, listed->function.body.start, &section);
    const struct ts_symbol *symbol =
        ts_symbol_at(&listed->binary->image, listed->function.body.start);
    return json_pack(
        "{so so so sb so ss so* so* so* so* so}", "frame",
        listed->has_frame_size ? json_integer(listed->frame_size) : json_null(), "movable",
        listed->is_surveyed ? json_boolean(ts_listed_is_movable(listed)) : json_null(), "alignment",
        listed->is_surveyed ? json_integer(listed->alignment) : json_null(), "dynamic_frame",
        listed->dynamic_frame, "parts", kinds, "source", source_names[listed->function.source],
        "symbol", symbol ? ts_json_text(symbol->name) : NULL, "thumb",
        listed->binary->image.abi->has_modes ? json_boolean(listed->function.entry.mode) : NULL,
        "file", section ? ts_json_text(listed->binary->path) : NULL, "section",
        section ? ts_json_text(section) : NULL, "callees",
        listed->callees ? ts_json_texts(listed->callees) : json_null());
}

/* Jansson has no unsigned integers, which a kernel's addresses need. */
static void write_place_json(const struct ts_listed_function *listed, FILE *out)
{
    g_autoptr(json_t) name = ts_json_text(listed->name);
    fputs("\"name\": ", out);
    json_dumpf(name, out, JSON_ENCODE_ANY);
    fprintf(out, ", \"address\": %" PRIu64 ", \"size\": %" PRIu64 ", \"ranges\": [",
            shown(listed, listed->function.body.start), ts_listed_size(listed));
    for (unsigned i = 0; i < ts_listed_part_count(listed); i++) {
        struct ts_range range = ts_listed_part(listed, i).range;
        uint64_t start = shown(listed, range.start);
        fprintf(out, "%s[%" PRIu64 ", %" PRIu64 "]", i ? ", " : "", start,
                start + range.end - range.start);
    }
    fputc(']', out);
}

/* A function at a time, since all of a large program's would not fit in memory as JSON values. */
void ts_functions_write_json(const struct ts_function_list *list, FILE *out)
{
    g_autoptr(GHashTable) encoded =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, free);
    fputc('[', out);
    for (unsigned i = 0; i < list->functions->len; i++) {
        g_autoptr(json_t) object = function_json(ts_listed(list, i));
        char *members = json_dumps(object, JSON_EMBED);
        fputs(i ? ",\n{" : "\n{", out);
        write_place_json(ts_listed(list, i), out);
        fprintf(out, ", %s, \"blockers\": [", members);
        write_blockers_json(ts_listed(list, i), encoded, out);
        fputs("]}", out);
        free(members);
    }
    fputs("\n]\n", out);
}

static void write_macros(const struct ts_listed_function *listed, const char *symbol,
                         GHashTable *taken, FILE *out)
{
    g_autofree char *plain = g_strcanon(g_strndup(symbol, strcspn(symbol, "@")),
                                        G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    char *name = g_strdup(plain);
    for (unsigned copy = 2; g_hash_table_contains(taken, name); copy++) {
        g_free(name);
        name = g_strdup_printf("%s_%u", plain, copy);
    }
    g_hash_table_add(taken, name);
    fprintf(out, "\n#define TRUESTACK_SIZE_%s %" PRIu64 "\n", name, ts_listed_size(listed));
    if (listed->is_surveyed)
        fprintf(out, "#define TRUESTACK_MOVABLE_%s %d\n#define TRUESTACK_ALIGNMENT_%s %u\n", name,
                ts_listed_is_movable(listed), name, listed->alignment);
}

/* A name may be in two symbol tables, and in several versions. */
static bool is_repeated(const struct ts_symbol *first, const struct ts_symbol *symbol)
{
    size_t length = strcspn(symbol->name, "@");
    for (; first < symbol; first++)
        if (strcspn(first->name, "@") == length && !strncmp(first->name, symbol->name, length))
            return true;
    return false;
}

/* It has no include guard, since a macro may be defined twice as the same thing, and so that
 * several such headers can be used together. */
void ts_functions_write_header(const struct ts_function_list *list, FILE *out)
{

    g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    fputs("/* Written by `truestack functions --header`. A copy of SIZE bytes of a MOVABLE "
          "function runs\n"
          " * if it is a multiple of ALIGNMENT away from the original. */\n",
          out);
    for (unsigned i = 0; i < list->functions->len; i++) {
        const struct ts_listed_function *listed = ts_listed(list, i);
        const struct ts_image *image = &listed->binary->image;
        const struct ts_symbol *first = ts_symbol_at(image, listed->function.body.start);

        if (!first)
            write_macros(listed, listed->name, taken, out);
        for (const struct ts_symbol *symbol = first;
             first && symbol < image->symbols + image->symbol_count &&
             symbol->address == first->address;
             symbol++) {
            if (symbol->kind <= TS_SYMBOL_LABEL && !is_repeated(first, symbol))
                write_macros(listed, symbol->name, taken, out);
        }
    }
}

size_t ts_functions_write_errors(const struct ts_function_list *list, FILE *out)
{
    size_t count = 0;
    for (unsigned i = 0; i < list->functions->len; i++) {
        const struct ts_listed_function *listed = ts_listed(list, i);
        const char *path = listed->binary->path;
        count += !ts_listed_is_movable(listed);
        if (!listed->is_surveyed)
            print_line(out, "",
                       g_strdup_printf("%s: error: %s is not known to be movable: its instruction "
                                       "set is not one that truestack reads",
                                       path, listed->name));
        for (unsigned j = 0; j < listed->blocker_count; j++) {
            const struct ts_blocker *blocker = blocker_of(listed, j);
            g_autofree char *reason = reason_for(listed, j);
            print_line(out, "",
                       g_strdup_printf("%s: error: %s cannot be moved: at 0x%" PRIx64
                                       " (+0x%" PRIx64 "), %s",
                                       path, listed->name, shown(listed, blocker->address),
                                       blocker->address - listed->function.body.start, reason));
        }
    }
    return count;
}
