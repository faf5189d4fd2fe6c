#include "formats/source.h"

#include "profile/naming.h"
#include "symbols/names.h"

#include <stdlib.h>
#include <sys/stat.h>

enum {
    MAX_FILE_BYTES = 1 << 25,
    MAX_ALL_BYTES = 1 << 28,
    MAX_LINE_BYTES = 400,
    MAX_LINES = 1 << 20,
    TAB_STOP = 8
};

static const char *const source_endings[] = {
    "c",   "h",   "cc",  "cpp", "cxx",  "c++", "hh",  "hpp",  "hxx", "h++", "tcc",
    "ipp", "tpp", "inl", "inc", "def",  "s",   "asm", "rs",   "go",  "zig", "d",
    "f",   "f90", "f95", "for", "adb",  "ads", "pas", "pp",   "m",   "mm",  "swift",
    "nim", "ml",  "hs",  "cu",  "ispc", "y",   "l",   "dasc", "pyx", "cob", NULL,
};

struct opened_module {
    bool tried;
    struct ts_binary *binary;
    GError *error;
};

struct ts_sources {
    const struct ts_profile *profile;
    const struct ts_write_options *options;
    GPtrArray *trusted; /* Real paths of folders, each ending in "/". */
    GHashTable *files;  /* struct ts_source_text, by the interned path. */
    struct opened_module *modules;
    size_t bytes_read;
};

static void trust(struct ts_sources *sources, const char *folder)
{
    g_autofree char *real = folder ? realpath(folder, NULL) : NULL;
    if (real && real[1])
        g_ptr_array_add(sources->trusted, g_strconcat(real, "/", NULL));
}

static void destroy_source(void *data)
{
    struct ts_source_text *source = data;
    g_clear_pointer(&source->lines, g_ptr_array_unref);
    g_free(source);
}

struct ts_sources *ts_sources_create(const struct ts_profile *profile,
                                     const struct ts_write_options *options)
{
    struct ts_sources *sources = g_new(struct ts_sources, 1);
    *sources = (struct ts_sources){profile,
                                   options,
                                   g_ptr_array_new_with_free_func(g_free),
                                   g_hash_table_new_full(NULL, NULL, NULL, destroy_source),
                                   g_new0(struct opened_module, profile->modules.count),
                                   0};
    trust(sources, ".");
    trust(sources, options->sysroot);
    for (char **folder = options->source_folders; folder && *folder; folder++)
        trust(sources, *folder);
    for (char **path = options->input_paths; path && *path; path++) {
        g_autofree char *folder = g_path_get_dirname(*path);
        trust(sources, folder);
    }
    return sources;
}

void ts_sources_destroy(struct ts_sources *sources)
{
    for (uint32_t i = 0; i < sources->profile->modules.count; i++) {
        g_clear_pointer(&sources->modules[i].binary, ts_binary_destroy);
        g_clear_error(&sources->modules[i].error);
    }
    g_free(sources->modules);
    g_hash_table_unref(sources->files);
    g_ptr_array_unref(sources->trusted);
    g_free(sources);
}

const struct ts_binary *ts_sources_binary(struct ts_sources *sources, uint32_t module,
                                          const char **why)
{
    const struct ts_binary *lent = sources->profile->modules.items[module].binary;
    struct opened_module *opened = &sources->modules[module];
    if (lent)
        return ts_binary_for_naming(lent);
    if (!opened->tried)
        opened->binary = ts_profile_find_binary(sources->profile, module, sources->options->sysroot,
                                                &opened->error);
    opened->tried = true;
    if (why && opened->error)
        *why = opened->error->message;
    return opened->binary;
}

static bool is_named_by_binary(struct ts_sources *sources, const char *file, uint32_t index)
{
    const struct ts_location *location = &sources->profile->locations.items[index];
    if (location->module == TS_NONE)
        return false;
    if (sources->profile->modules.items[location->module].named_here)
        return true;
    const struct ts_binary *binary =
        location->address ? ts_sources_binary(sources, location->module, NULL) : NULL;
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    for (unsigned i = binary ? ts_source_at(binary, location->address, frames) : 0; i--;)
        if (!g_strcmp0(frames[i].file, file))
            return true;
    return false;
}

static bool is_in_trusted_folder(const struct ts_sources *sources, const char *real)
{
    for (unsigned i = 0; i < sources->trusted->len; i++) {
        const char *folder = sources->trusted->pdata[i];
        if (g_str_has_prefix(real, folder) && !strstr(real + strlen(folder) - 1, "/."))
            return true;
    }
    return false;
}

static bool looks_like_source(const char *real)
{
    const char *dot = strrchr(strrchr(real, '/'), '.');
    if (!dot)
        return g_str_has_prefix(real, "/usr/include/c++/");
    g_autofree char *ending = g_ascii_strdown(dot + 1, -1);
    return g_strv_contains(source_endings, ending);
}

static char *printable_line(const char *text, size_t length)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (size_t i = 0; i < length && line->len < MAX_LINE_BYTES; i++) {
        do
            g_string_append_c(line, g_ascii_isspace(text[i]) ? ' ' : text[i]);
        while (text[i] == '\t' && line->len % TAB_STOP);
    }
    return ts_printable(g_strchomp(line->str));
}

static bool try_path(struct ts_sources *sources, const char *path, const char *file,
                     uint32_t location, struct ts_source_text *out)
{
    g_autofree char *real = realpath(path, NULL);
    g_autofree char *text = NULL;
    struct stat status;
    size_t size;
    if (!real || !looks_like_source(real) || stat(real, &status) || !S_ISREG(status.st_mode) ||
        status.st_size > MAX_FILE_BYTES || sources->bytes_read > MAX_ALL_BYTES ||
        !(is_in_trusted_folder(sources, real) || is_named_by_binary(sources, file, location)) ||
        !g_file_get_contents(real, &text, &size, NULL))
        return false;
    sources->bytes_read += size;
    uint64_t started = sources->profile->run.start_ns / 1000000000;
    out->is_newer = started && status.st_mtime > (int64_t)started + 1;
    out->lines = g_ptr_array_new_with_free_func(g_free);
    for (const char *line = text; line < text + size && out->lines->len < MAX_LINES;) {
        size_t length = strcspn(line, "\n");
        g_ptr_array_add(out->lines, printable_line(line, length));
        line += length + 1;
    }
    return true;
}

/* A folder that the user names may hold a tree that was built elsewhere, so ever shorter endings of
 * the path are tried in it. */
static void find_source(struct ts_sources *sources, const char *file, uint32_t location,
                        struct ts_source_text *out)
{
    const struct ts_write_options *options = sources->options;
    for (const char *rest = file; rest; rest = strchr(rest + 1, '/'))
        for (char **folder = options->source_folders; folder && *folder; folder++) {
            g_autofree char *path = g_build_filename(*folder, rest, NULL);
            if (try_path(sources, path, file, location, out))
                return;
        }
    g_autofree char *rooted =
        options->sysroot ? g_build_filename(options->sysroot, file, NULL) : NULL;
    if (!rooted || !try_path(sources, rooted, file, location, out))
        try_path(sources, file, file, location, out);
}

const struct ts_source_text *ts_source_of(struct ts_sources *sources, const char *file,
                                          uint32_t location)
{
    struct ts_source_text *source = g_hash_table_lookup(sources->files, file);
    if (!source) {
        source = g_new0(struct ts_source_text, 1);
        g_hash_table_insert(sources->files, (void *)file, source);
        if (*file && strlen(file) < PATH_MAX && !sources->options->no_source)
            find_source(sources, file, location, source);
    }
    return source;
}
