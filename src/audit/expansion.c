#include "audit/expansion.h"

#include "audit/edits.h"
#include "base/mapped_file.h"

/* Past these, files stay included. */
enum { DEEPEST_INCLUSION = 16, LARGEST_EXPANSION = 16 << 20 };

/* In the order of their starts. */
struct inclusion {
    size_t start, end; /* In the text. */
    char *path;
    char *line; /* One that includes it from the source itself. */
};

/* A file that is being written out. */
struct includer {
    const struct includer *parent;
    const char *path;
    const char *name; /* As the source itself would include it. */
    unsigned depth;
};

struct expander {
    struct ts_expansion *expansion;
    const struct ts_dialect *dialect;
    GPtrArray *folders;
};

static void clear_inclusion(void *item)
{
    struct inclusion *inclusion = item;
    g_free(inclusion->path);
    g_free(inclusion->line);
}

static GPtrArray *search_folders(char **compiler)
{
    static const char *const options[] = {"-iquote", "-I", "-Wa,-I"};
    GPtrArray *folders = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        for (char **word = compiler; *word; word++)
            if (g_str_has_prefix(*word, options[i]) && ((*word)[strlen(options[i])] || word[1]))
                g_ptr_array_add(folders,
                                (*word)[strlen(options[i])] ? *word + strlen(options[i]) : word[1]);
    return folders;
}

static char *file_in(const char *folder, const char *name)
{
    char *path = g_path_is_absolute(name) || !strcmp(folder, ".")
                     ? g_strdup(name)
                     : g_build_filename(folder, name, NULL);
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
        g_clear_pointer(&path, g_free);
    return path;
}

/* The preprocessor looks beside the file first, and the assembler in the current folder. */
static char *find_file(const struct expander *expander, const struct includer *from, bool by_hash,
                       const char *name, bool *is_beside)
{
    g_autofree char *beside = g_path_get_dirname(from->path);
    g_autofree char *home = g_path_get_dirname(expander->expansion->path);
    char *path = file_in(by_hash ? beside : ".", name);
    *is_beside = path && by_hash && !g_path_is_absolute(name);
    for (unsigned i = 0; !path && i < expander->folders->len; i++)
        path = file_in(expander->folders->pdata[i], name);
    return path ? path : file_in(home, name);
}

static bool is_under_way(const struct includer *includer, const char *path)
{
    while (includer && strcmp(includer->path, path) != 0)
        includer = includer->parent;
    return includer;
}

static void expand(const struct expander *expander, const struct includer *includer, GBytes *bytes);

/* Writes out the file that a statement includes, in the place of its line. */
static bool include(const struct expander *expander, const struct includer *from,
                    const struct ts_assembly *assembly, size_t index, const char *name)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    struct ts_expansion *expansion = expander->expansion;
    bool by_hash = assembly->text[statement->start] == '#', is_beside;
    g_autofree char *path = find_file(expander, from, by_hash, name, &is_beside);
    g_autoptr(GBytes) bytes = path && !is_under_way(from, path) ? ts_map_file(path, NULL) : NULL;
    if (!bytes || from->depth == DEEPEST_INCLUSION ||
        expansion->text->len + g_bytes_get_size(bytes) > LARGEST_EXPANSION)
        return false;
    g_autofree char *folder = g_path_get_dirname(from->name);
    bool is_moved = is_beside && strcmp(folder, ".") != 0;
    g_autofree char *own_name = is_moved ? g_build_filename(folder, name, NULL) : g_strdup(name);
    struct inclusion inclusion = {
        expansion->text->len, 0, g_strdup(path),
        is_moved ? g_strdup_printf("#include \"%s\"%s", own_name, assembly->newline)
                 : g_strndup(assembly->text + statement->line_start,
                             statement->next_line - statement->line_start)};
    unsigned number = expansion->inclusions->len;
    g_array_append_val(expansion->inclusions, inclusion);
    expand(expander, &(struct includer){from, path, own_name, from->depth + 1}, bytes);
    if (expansion->text->len == inclusion.start ||
        expansion->text->str[expansion->text->len - 1] != '\n')
        g_string_append(expansion->text, assembly->newline);
    g_array_index(expansion->inclusions, struct inclusion, number).end = expansion->text->len;
    return true;
}

static void expand(const struct expander *expander, const struct includer *includer, GBytes *bytes)
{
    size_t size;
    const char *text = g_bytes_get_data(bytes, &size);
    if (!size)
        return;
    struct ts_assembly assembly;
    ts_assembly_init(&assembly, text, size, expander->dialect->comment,
                     expander->dialect->preprocessed);
    if (!includer->parent)
        expander->expansion->newline = assembly.newline;
    size_t copied = includer->parent ? assembly.start : 0;
    for (size_t i = 0; expander->folders && i < assembly.statements->len; i++) {
        const struct ts_statement *statement = ts_statement(&assembly, i);
        g_autofree char *name = ts_statement_included(&assembly, i);
        if (!name)
            continue;
        g_string_append_len(expander->expansion->text, text + copied,
                            (gssize)(statement->line_start - copied));
        copied = include(expander, includer, &assembly, i, name) ? statement->next_line
                                                                 : statement->line_start;
    }
    g_string_append_len(expander->expansion->text, text + copied, (gssize)(size - copied));
    ts_assembly_deinit(&assembly);
}

void ts_expansion_init(struct ts_expansion *expansion, const char *path, GBytes *source,
                       const struct ts_dialect *dialect, char **compiler)
{
    *expansion = (struct ts_expansion){g_string_new(NULL), g_strdup(path), "\n",
                                       g_array_new(FALSE, FALSE, sizeof(struct inclusion))};
    g_array_set_clear_func(expansion->inclusions, clear_inclusion);
    g_autoptr(GPtrArray) folders = compiler ? search_folders(compiler) : NULL;
    expand(&(struct expander){expansion, dialect, folders}, &(struct includer){NULL, path, "", 0},
           source);
}

void ts_expansion_deinit(struct ts_expansion *expansion)
{
    if (!expansion->text)
        return;
    g_string_free(g_steal_pointer(&expansion->text), TRUE);
    g_free(expansion->path);
    g_array_unref(expansion->inclusions);
}

static const struct inclusion *inclusion_at(const struct ts_expansion *expansion, unsigned index)
{
    return &g_array_index(expansion->inclusions, struct inclusion, index);
}

/* The innermost one that holds `offset`, or NULL. */
static const struct inclusion *holder_of(const struct ts_expansion *expansion, size_t offset)
{
    for (unsigned i = expansion->inclusions->len; i--;)
        if (inclusion_at(expansion, i)->start <= offset && offset < inclusion_at(expansion, i)->end)
            return inclusion_at(expansion, i);
    return NULL;
}

bool ts_expansion_is_included(const struct ts_expansion *expansion, size_t offset)
{
    return holder_of(expansion, offset);
}

static unsigned count_lines(const struct ts_expansion *expansion, size_t start, size_t end)
{
    unsigned count = 0;
    for (size_t i = start; i < end; i++)
        count += expansion->text->str[i] == '\n';
    return count;
}

char *ts_expansion_place(const struct ts_expansion *expansion, size_t offset)
{
    const struct inclusion *holder = holder_of(expansion, offset);
    size_t at = holder ? holder->start : 0;
    unsigned line = 1;
    for (unsigned i = 0; i < expansion->inclusions->len; i++) {
        const struct inclusion *inner = inclusion_at(expansion, i);
        if (inner->start >= at && inner->end <= offset) {
            line += count_lines(expansion, at, inner->start) + 1;
            at = inner->end;
        }
    }
    return g_strdup_printf("%s:%u", holder ? holder->path : expansion->path,
                           line + count_lines(expansion, at, offset));
}

GPtrArray *ts_expansion_fold(const struct ts_expansion *expansion, GArray *edits)
{
    GPtrArray *kept = g_ptr_array_new();
    size_t folded_to = 0;
    for (unsigned i = 0; i < expansion->inclusions->len; i++) {
        const struct inclusion *inclusion = inclusion_at(expansion, i);
        if (inclusion->start < folded_to)
            continue;
        if (ts_edits_touch(edits, inclusion->start, inclusion->end)) {
            g_ptr_array_add(kept, inclusion->path);
            continue;
        }
        ts_edit_replace(edits, inclusion->start, inclusion->end, inclusion->line);
        folded_to = inclusion->end;
    }
    return kept;
}
