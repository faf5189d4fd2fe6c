#include "audit/source_map.h"

#include "base/mapped_file.h"
#include "core/base/reader.h"
#include "core/base/sort.h"
#include "core/image/elf.h"
#include "core/isa/assembler.h"

#include <elf.h>
#include <glib/gstdio.h>

#define MARKS_SECTION ".truestack_marks"

struct maker {
    uint64_t start;
    size_t statement;
};

static GBytes *code_of(GBytes *object)
{
    GByteArray *code = g_byte_array_new();
    struct ts_elf elf;
    if (ts_elf_open(g_bytes_get_data(object, NULL), g_bytes_get_size(object), &elf)) {
        for (uint32_t i = 1; i < elf.section_count; i++) {
            struct ts_elf_section section = ts_elf_section(&elf, i);
            if (section.flags & SHF_EXECINSTR && section.bytes)
                g_byte_array_append(code, section.bytes, section.size);
        }
    }
    return g_byte_array_free_to_bytes(code);
}

/* The first line of a compiler's complaints that says what is wrong. */
static char *first_complaint(const char *output)
{
    g_auto(GStrv) lines = g_strsplit(output, "\n", 0);
    for (char **line = lines; *line; line++)
        if (strcasestr(*line, "error"))
            return g_strdup(*line);
    return g_strdup(*lines ? *lines : "it printed nothing");
}

/* A copy in another folder must still find what the source includes. */
static GBytes *assemble(const struct ts_source_map *map, const char *source, GError **error)
{
    g_autofree char *object = g_build_filename(map->folder, "object.o", NULL);
    g_autofree char *home = g_path_get_dirname(map->path), *output = NULL, *complaints = NULL;
    g_autofree char *input =
        g_strconcat(source[0] == '-' || source[0] == '@' ? "./" : "", source, NULL);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)map->compiler);
    g_strv_builder_add_many(builder, "-iquote", home, "-I", home, "-c", "-o", object, input, NULL);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    g_autoptr(GError) failure = NULL;
    int status;
    GBytes *bytes = NULL;
    if (!g_spawn_sync(NULL, words, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output, &complaints,
                      &status, &failure)) {
        (void)ts_fail(
            error, "%s: cannot run %s to assemble it; install that, or name a compiler with --cc",
            map->path, words[0]);
    } else if (status != 0) {
        g_autofree char *complaint = first_complaint(complaints);
        (void)ts_fail(error,
                      "%s: %s cannot assemble it (%s); name its compiler and flags with --cc",
                      map->path, words[0], complaint);
    } else {
        bytes = ts_map_file(object, error);
    }
    g_unlink(object);
    return bytes;
}

static struct ts_binary *open_object(const struct ts_source_map *map, GBytes *object,
                                     GError **error)
{
    return ts_binary_open_memory(g_bytes_get_data(object, NULL), g_bytes_get_size(object),
                                 map->path, NULL, error);
}

static const char *ending_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

struct ts_binary *ts_source_map_assemble(const struct ts_source_map *map, const GString *text,
                                         GError **error)
{
    g_autofree char *copy = g_strconcat(map->folder, "/source", ending_of(map->path), NULL);
    bool written = g_file_set_contents_full(copy, text->str, (gssize)text->len,
                                            G_FILE_SET_CONTENTS_NONE, 0600, error);
    g_autoptr(GBytes) object = written ? assemble(map, copy, error) : NULL;
    g_unlink(copy);
    if (!object)
        return NULL;
    g_autoptr(GBytes) code = code_of(object);
    if (!g_bytes_equal(code, map->code)) {
        (void)ts_fail(
            error, "%s: adding directives changes its code, as it does if the code uses __LINE__",
            map->path);
        return NULL;
    }
    return open_object(map, object, error);
}

/* Sets a symbol on each side of each statement, and lists them in a section of their own. Unlike a
 * label, .set takes nothing that is meant for the next label, such as .thumb_func. */
static GString *marked_text(const struct ts_assembly *assembly)
{
    g_autoptr(GArray) edits = ts_edits_create();
    g_autoptr(GString) list = g_string_new(".section " MARKS_SECTION);
    for (size_t i = 0; i < assembly->statements->len; i++) {
        if (ts_statement(assembly, i)->kind != TS_STATEMENT_PLAIN)
            continue;
        g_autofree char *before = g_strdup_printf(".set .Ltruestack_start%zu, .", i);
        g_autofree char *after = g_strdup_printf(".set .Ltruestack_end%zu, .", i);
        ts_edit_before(edits, assembly, i, before);
        ts_edit_after(edits, assembly, i, after);
        g_string_append_printf(
            list,
            "\n.ifdef .Ltruestack_start%1$zu\n.ifdef .Ltruestack_end%1$zu\n"
            ".4byte %1$zu, .Ltruestack_start%1$zu, .Ltruestack_end%1$zu\n.endif\n.endif",
            i);
    }
    ts_edit_at_end(edits, assembly, list->str);
    return ts_edits_apply(edits, assembly);
}

static int compare_makers(const void *left, const void *right)
{
    const struct maker *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void read_marks(struct ts_source_map *map)
{
    const struct ts_image *image = &map->binary->image;
    struct ts_table marks = {0};
    ts_binary_section(map->binary, MARKS_SECTION, &marks);
    map->ranges = g_new0(struct ts_range, map->assembly.statements->len);
    for (struct ts_reader in = ts_reader_of(marks.bytes, marks.size, image->abi->big_endian);
         ts_reader_left(&in);) {
        size_t statement = ts_read(&in, 4);
        struct ts_range range;
        range.start = ts_place_of_pointer(image->abi, ts_read(&in, 4)).address;
        range.end = ts_place_of_pointer(image->abi, ts_read(&in, 4)).address;
        /* A change of section or of subsection moves the place, but makes nothing. */
        struct ts_code_range section;
        if (statement >= map->assembly.statements->len || range.start >= range.end ||
            !ts_image_code_range(image, range.start, &section) || range.end > section.end ||
            ts_statement_is(&map->assembly, statement, ".subsection") ||
            ts_statement_is(&map->assembly, statement, ".previous") ||
            ts_statement_is(&map->assembly, statement, ".text"))
            continue;
        map->ranges[statement] = range;
        g_array_append_val(map->by_address, ((struct maker){range.start, statement}));
    }
    g_array_sort(map->by_address, compare_makers);
}

static bool is_preprocessed(const struct ts_source_map *map)
{
    g_autofree char *flags = g_strjoinv(" ", map->compiler);
    return strcmp(ending_of(map->path), ".s") != 0 || strstr(flags, "assembler-with-cpp");
}

static bool build(struct ts_source_map *map, const char *compiler, GError **error)
{
    if (!g_shell_parse_argv(compiler, NULL, &map->compiler, NULL))
        return ts_fail(error, "--cc \"%s\" is not a command line; give one such as \"gcc -m32\"",
                       compiler);
    map->folder = g_dir_make_tmp("truestack-XXXXXX", error);
    g_autoptr(GBytes) object = map->folder ? assemble(map, map->path, error) : NULL;
    g_autoptr(ts_binary) original = object ? open_object(map, object, error) : NULL;
    if (!original)
        return false;
    map->code = code_of(object);
    size_t size;
    const char *text = g_bytes_get_data(map->text, &size);
    ts_assembly_init(&map->assembly, text, size, original->image.abi->assembler->comment,
                     is_preprocessed(map));
    g_autoptr(GString) marked = marked_text(&map->assembly);
    map->binary = ts_source_map_assemble(map, marked, error);
    if (map->binary)
        read_marks(map);
    return map->binary != NULL;
}

struct ts_source_map *ts_source_map_create(const char *path, GBytes *text, const char *compiler,
                                           GError **error)
{
    g_autoptr(ts_source_map) map = g_new0(struct ts_source_map, 1);
    map->path = g_strdup(path);
    map->text = g_bytes_ref(text);
    map->by_address = g_array_new(FALSE, FALSE, sizeof(struct maker));
    return build(map, compiler, error) ? g_steal_pointer(&map) : NULL;
}

/* With -MD or -save-temps, the compiler leaves more than we asked for. */
static void remove_folder(const char *folder)
{
    g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_unlink(path);
    }
    g_rmdir(folder);
}

void ts_source_map_destroy(struct ts_source_map *map)
{
    if (!map)
        return;
    if (map->folder)
        remove_folder(map->folder);
    g_array_unref(map->by_address);
    g_free(map->ranges);
    ts_binary_destroy(map->binary);
    g_bytes_unref(map->code);
    ts_assembly_deinit(&map->assembly);
    g_bytes_unref(map->text);
    g_free(map->folder);
    g_strfreev(map->compiler);
    g_free(map->path);
    g_free(map);
}

size_t ts_source_map_find(const struct ts_source_map *map, uint64_t address)
{
    const struct maker *makers = (const void *)map->by_address->data;
    size_t count = ts_count_up_to(makers, map->by_address->len, sizeof *makers, address);
    return count && ts_range_holds(map->ranges[makers[count - 1].statement], address)
               ? makers[count - 1].statement
               : SIZE_MAX;
}
