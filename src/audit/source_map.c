#include "audit/source_map.h"

#include "audit/edits.h"
#include "base/mapped_file.h"
#include "core/base/reader.h"
#include "core/base/sort.h"
#include "core/image/elf.h"
#include "core/isa/assembler.h"

#include <elf.h>
#include <glib/gstdio.h>

#define MARKS_SECTION ".truestack_marks"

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

/* Each use of the macro lists its place and its address in a section of their own. Unlike a label,
 * .set takes nothing that is meant for the next label, such as .thumb_func. */
static GString *marked_text(const struct ts_assembly *assembly)
{
    g_autoptr(GArray) edits = ts_edits_create();
    ts_edit_at_start(edits, assembly,
                     ".macro truestack_mark truestack_place\n.set .Ltruestack\\@, .\n"
                     ".pushsection " MARKS_SECTION "\n.4byte \\truestack_place, .Ltruestack\\@\n"
                     ".popsection\n.endm");
    for (size_t i = 0; i < assembly->statements->len; i++) {
        enum ts_statement_kind kind = ts_statement(assembly, i)->kind;
        g_autofree char *before = g_strdup_printf("truestack_mark %zu", 2 * i);
        g_autofree char *after = g_strdup_printf("truestack_mark %zu", 2 * i + 1);
        if (kind != TS_STATEMENT_SEPARATOR)
            ts_edit_before(edits, assembly, i, before);
        if (kind != TS_STATEMENT_LABEL)
            ts_edit_after(edits, assembly, i, after);
    }
    return ts_edits_apply(edits, assembly);
}

static void read_marks(struct ts_source_map *map)
{
    const struct ts_abi *abi = map->binary->image.abi;
    struct ts_table table = {0};
    ts_binary_section(map->binary, MARKS_SECTION, &table);
    for (struct ts_reader in = ts_reader_of(table.bytes, table.size, abi->big_endian);
         ts_reader_left(&in);) {
        uint32_t place = ts_read(&in, 4);
        struct ts_mark mark = {ts_place_of_pointer(abi, ts_read(&in, 4)).address, place / 2,
                               place % 2};
        if (mark.statement >= map->assembly.statements->len)
            continue;
        g_array_append_val(map->by_address, ((struct ts_keyed){mark.address, map->marks->len}));
        g_array_append_val(map->marks, mark);
    }
    ts_sort_array(map->by_address);
}

static bool mark(struct ts_source_map *map, const struct ts_dialect *dialect, bool with_includes,
                 GError **error)
{
    ts_assembly_deinit(&map->assembly);
    ts_expansion_deinit(&map->expansion);
    ts_expansion_init(&map->expansion, map->path, map->text, dialect,
                      with_includes ? map->compiler : NULL);
    ts_assembly_init(&map->assembly, map->expansion.text->str, map->expansion.text->len,
                     dialect->comment, dialect->preprocessed);
    map->assembly.newline = map->expansion.newline;
    g_autoptr(GString) marked = marked_text(&map->assembly);
    map->binary = ts_source_map_assemble(map, marked, error);
    if (map->binary)
        read_marks(map);
    return map->binary != NULL;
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
    struct ts_dialect dialect = {original->image.abi->assembler->comment, is_preprocessed(map)};
    /* An included file may not read the same once it is written out in place. */
    return mark(map, &dialect, true, NULL) || mark(map, &dialect, false, error);
}

struct ts_source_map *ts_source_map_create(const char *path, GBytes *text, const char *compiler,
                                           GError **error)
{
    g_autoptr(ts_source_map) map = g_new0(struct ts_source_map, 1);
    map->path = g_strdup(path);
    map->text = g_bytes_ref(text);
    map->by_address = g_array_new(FALSE, FALSE, sizeof(struct ts_keyed));
    map->marks = g_array_new(FALSE, FALSE, sizeof(struct ts_mark));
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
    g_array_unref(map->marks);
    ts_binary_destroy(map->binary);
    g_bytes_unref(map->code);
    ts_assembly_deinit(&map->assembly);
    ts_expansion_deinit(&map->expansion);
    g_bytes_unref(map->text);
    g_free(map->folder);
    g_strfreev(map->compiler);
    g_free(map->path);
    g_free(map);
}

const struct ts_keyed *ts_marks_between(const struct ts_source_map *map, uint64_t first,
                                        uint64_t last, size_t *count)
{
    const struct ts_keyed *all = (const void *)map->by_address->data;
    size_t before = first ? ts_count_up_to(all, map->by_address->len, sizeof *all, first - 1) : 0;
    size_t up_to = ts_count_up_to(all, map->by_address->len, sizeof *all, last);
    *count = up_to > before ? up_to - before : 0;
    return *count ? all + before : NULL;
}

unsigned ts_mark_nesting(const struct ts_source_map *map, const struct ts_mark *mark)
{
    const struct ts_statement *statement = ts_statement(&map->assembly, mark->statement);
    return statement->nesting +
           (statement->kind == (mark->is_after ? TS_STATEMENT_OPENER : TS_STATEMENT_CLOSER));
}

bool ts_source_map_outermost(const struct ts_source_map *map, uint64_t address,
                             struct ts_range *range, size_t *statement)
{
    size_t count;
    const struct ts_keyed *up_to = ts_marks_between(map, 0, address, &count);
    if (!count)
        return false;
    size_t first = up_to[count - 1].index, last = first + 1;
    while (first && ts_mark_nesting(map, ts_mark(map, first)))
        first--;
    while (last < map->marks->len && ts_mark_nesting(map, ts_mark(map, last)))
        last++;
    *statement = ts_mark(map, first)->statement;
    *range = (struct ts_range){ts_mark(map, first)->address,
                               last < map->marks->len ? ts_mark(map, last)->address : 0};
    return true;
}
