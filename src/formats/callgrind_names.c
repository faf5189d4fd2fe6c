#include "formats/callgrind_names.h"

enum { MAX_NAMES = 1 << 22 };

static struct ts_callgrind_name *numbered(struct ts_callgrind_names *names,
                                          enum ts_callgrind_table which, uint64_t number)
{
    __auto_type table = &names->tables[which];
    /* Most writers count from 1, and each table starts with 0. */
    if (number < table->count && table->items[number].number == number)
        return &table->items[number];
    struct ts_callgrind_name name = {.number = number, .detail = ""};
    uint32_t index = ts_intern(table, &name, number);
    if (index >= MAX_NAMES)
        ts_input_fail(names->input, "there are more names than the limit of 4 million");
    return &table->items[index];
}

void ts_callgrind_names_init(struct ts_callgrind_names *names, struct ts_input *input,
                             struct ts_profile *profile)
{
    *names = (struct ts_callgrind_names){.input = input, .profile = profile};
    for (enum ts_callgrind_table table = 0; table < TS_NAME_TABLES; table++)
        numbered(names, table, 0);
}

void ts_callgrind_names_deinit(struct ts_callgrind_names *names)
{
    for (enum ts_callgrind_table table = 0; table < TS_NAME_TABLES; table++)
        ts_intern_deinit(&names->tables[table].table);
}

const char *ts_callgrind_text(struct ts_callgrind_names *names, const char *text)
{
    names->bytes += strlen(text);
    if (names->bytes > TS_MAX_NAME_BYTES)
        ts_input_fail(names->input, "the names take more than the limit of 512 MiB");
    return ts_profile_string(names->profile, g_str_equal(text, "???") ? "" : text);
}

/* The result lasts until the next call. */
static struct ts_callgrind_name *parse_name(struct ts_callgrind_names *names,
                                            enum ts_callgrind_table table, const char *text)
{
    const char *rest = text + 1;
    uint64_t number;
    if (*text != '(' || !ts_parse_count(&rest, &number) || *rest != ')') {
        /* Our comments say 0 for the name that comes next, if it has no number. */
        struct ts_callgrind_name *next = numbered(names, table, 0);
        names->unnumbered = (struct ts_callgrind_name){.text = ts_callgrind_text(names, text),
                                                       .detail = next->detail};
        next->detail = "";
        return &names->unnumbered;
    }
    struct ts_callgrind_name *name = numbered(names, table, number);
    if (!rest[1] && !name->text)
        ts_profile_note(names->profile, "%s uses numbers that it gives no name.",
                        names->input->path);
    if (rest[1] || !name->text) {
        name->text = ts_callgrind_text(names, rest[1] ? ts_skip_spaces(rest + 1) : text);
        name->is_resolved = false;
    }
    return name;
}

const char *ts_callgrind_file(struct ts_callgrind_names *names, const char *text)
{
    return parse_name(names, TS_FILE_NAMES, text)->text;
}

uint32_t ts_callgrind_module(struct ts_callgrind_names *names, const char *text)
{
    struct ts_callgrind_name *name = parse_name(names, TS_MODULE_NAMES, text);
    if (!name->is_resolved && *name->text)
        name->module = ts_profile_module(names->profile, name->text,
                                         ts_input_spell(names->input, name->detail));
    name->is_resolved = true;
    return *name->text ? name->module : TS_NONE;
}

static void resolve_function(struct ts_callgrind_names *names, struct ts_callgrind_name *name)
{
    g_autofree char *plain =
        g_strdup(*name->text ? ts_input_spell(names->input, name->text) : "[unknown]");
    char *quote = names->is_ours ? NULL : strrchr(plain, '\'');
    bool is_inner =
        quote && quote > plain && quote[1] && !quote[1 + strspn(quote + 1, G_CSET_DIGITS)];
    if (is_inner)
        *quote = '\0';
    if (names->profile->functions.count > MAX_NAMES)
        ts_input_fail(names->input, "there are more functions than the limit of 4 million");
    name->function = (struct ts_callgrind_function){
        ts_profile_function(names->profile, name->module, plain,
                            ts_input_spell(names->input, name->file), 0),
        ts_kind_of_name(plain, ts_kind_called(name->detail)), is_inner};
    name->is_resolved = true;
}

struct ts_callgrind_function ts_callgrind_function(struct ts_callgrind_names *names,
                                                   const char *text, uint32_t module,
                                                   const char *file)
{
    struct ts_callgrind_name *name = parse_name(names, TS_FUNCTION_NAMES, text);
    if (!name->is_resolved || name->module != module || name->file != file) {
        name->module = module;
        name->file = file;
        resolve_function(names, name);
    }
    return name->function;
}

void ts_callgrind_describe(struct ts_callgrind_names *names, enum ts_callgrind_table table,
                           const char *text)
{
    uint64_t number;
    if (ts_parse_count(&text, &number))
        numbered(names, table, number)->detail = ts_callgrind_text(names, ts_skip_spaces(text));
}
