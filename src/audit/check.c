#include "audit/check.h"

#include "core/base/sort.h"
#include "core/image/tables.h"

enum { MAX_START_UP_SIZE = 512 };

static void clear_finding(void *finding)
{
    g_free(((struct ts_finding *)finding)->detail);
}

GArray *ts_findings_create(void)
{
    GArray *findings = g_array_new(FALSE, FALSE, sizeof(struct ts_finding));
    g_array_set_clear_func(findings, clear_finding);
    return findings;
}

struct ts_finding *ts_findings_add(GArray *findings, const struct ts_body *body,
                                   enum ts_finding_kind kind, uint64_t address, char *detail)
{
    struct ts_finding finding = {
        .address = address, .function = body->function, .kind = kind, .detail = detail};
    g_array_append_val(findings, finding);
    return &g_array_index(findings, struct ts_finding, findings->len - 1);
}

struct checker {
    struct ts_subject *subject;
    GArray *findings;
    struct ts_check_counts *counts;
    GHashTable *start_up;  /* The entries of the start-up code. */
    uint64_t start_up_end; /* The highest of them that an array lists. */
};

static bool has_cfi(struct ts_subject *subject, uint64_t address)
{
    struct ts_table_entry entry;
    return subject->code.tables && ts_tables_entry(subject->code.tables, address, &entry) &&
           entry.source == TS_FROM_CFI;
}

/* Adds a function of crt1.o, crti.o or crtbegin.o, and its helpers. These have no tables. */
static void add_start_up(struct checker *checker, uint64_t address, unsigned depth)
{
    struct ts_subject *subject = checker->subject;
    struct ts_function function;
    if (!ts_function_at(&subject->code, address, &function) ||
        !g_hash_table_add(checker->start_up, g_memdup2(&function.entry.address, sizeof address)) ||
        !depth)
        return;
    g_auto(ts_body) body;
    ts_body_init(&body, subject, &function);
    for (unsigned i = 0; i < body.steps->len; i++) {
        uint64_t callee = ts_body_step(&body, i)->destination;
        if (callee && !has_cfi(subject, callee))
            add_start_up(checker, callee, depth - 1);
    }
}

/* crtbegin.o's function is in the array too, after any that asked for a priority. Nothing else
 * there lacks a size, or in a stripped file has no tables and no name. */
static void add_start_up_array(struct checker *checker, const char *section)
{
    const struct ts_image *image = checker->subject->image;
    struct ts_table array;
    if (!ts_binary_section(checker->subject->binary, section, &array))
        return;
    for (uint64_t at = 0, pointer; at < array.size; at += image->abi->word_size) {
        struct ts_place place;
        if (!ts_image_pointer(image, array.address + at, &pointer) ||
            !ts_image_function_pointer(image, pointer, &place))
            continue;
        const struct ts_symbol *symbol = ts_symbol_at(image, place.address);
        if (symbol ? !strcmp(symbol->name, "frame_dummy") ||
                         !strcmp(symbol->name, "__do_global_dtors_aux")
                   : !at || !has_cfi(checker->subject, place.address)) {
            add_start_up(checker, place.address, 2);
            checker->start_up_end = MAX(checker->start_up_end, place.address);
            return;
        }
    }
}

static void find_start_up(struct checker *checker)
{
    const struct ts_binary *binary = checker->subject->binary;
    if (binary->relocatable)
        return;
    size_t count;
    const struct ts_function *functions = ts_subject_functions(checker->subject, &count);
    struct ts_table init = {0}, fini = {0};
    ts_binary_section(binary, ".init", &init);
    ts_binary_section(binary, ".fini", &fini);
    for (const struct ts_function *function = functions; function < functions + count; function++)
        if (function->entry.address - init.address < init.size ||
            function->entry.address - fini.address < fini.size)
            add_start_up(checker, function->entry.address, 1);
    add_start_up_array(checker, ".preinit_array");
    add_start_up_array(checker, ".init_array");
    add_start_up_array(checker, ".fini_array");
    /* Nothing calls the entry point, so it needs no table. Old linkers give libraries one too. */
    if (binary->image.entry.address)
        add_start_up(checker, binary->image.entry.address, 0);
}

/* What the linker writes, and what the compiler adds to a file without being asked. */
static bool has_toolchain_name(const char *name)
{
    static const char *const patterns[] = {
        "*.plt_*",        "*.long_branch*",
        "__glink*",       "__*_veneer",
        "__*_from_arm",   "__*_from_thumb",
        "*Thunk_*",       "e843419@*",
        "__erratum_*",    "_save?pr*",
        "_rest?pr*",      "_savevr_*",
        "_restvr_*",      "__x86.get_pc_thunk.*",
        "__x86_*_thunk*", "load_gp",
        "__libc_csu_*",   "*register_tm_clones",
    };
    for (unsigned i = 0; i < TS_COUNT(patterns); i++)
        if (g_pattern_match_simple(patterns[i], name))
            return true;
    return false;
}

static bool is_toolchain_code(struct checker *checker, const struct ts_body *body)
{
    const struct ts_function *function = body->function;
    struct ts_subject *subject = checker->subject;
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, function->entry.address);
    if (g_hash_table_contains(checker->start_up, &function->entry.address) ||
        (symbol && has_toolchain_name(symbol->name)))
        return true;
    /* The start-up files come one after another, from the entry point on. */
    uint64_t first = subject->image->entry.address, span = checker->start_up_end - first;
    if (!symbol && span < MAX_START_UP_SIZE && function->entry.address - first < span)
        return true;
    if (!symbol && body->steps->len == 1 && ts_body_step(body, 0)->destination) /* A veneer. */
        return true;
    struct ts_name name = ts_name_of(subject->binary, &subject->code, function);
    g_free(name.text);
    return name.is_stub;
}

static void check_function(void *context, struct ts_body *body)
{
    struct checker *checker = context;
    struct ts_check_counts *counts = checker->counts;
    if (!body->proved || body->may_be_data) {
        if (is_toolchain_code(checker, body))
            counts->toolchain_functions++;
        else
            counts->unproved_functions++;
        return;
    }
    unsigned before = checker->findings->len;
    size_t unproved = ts_check_tables(checker->subject, body, checker->findings);
    ts_check_symbol(checker->subject, body, checker->findings);
    if (checker->findings->len > before && is_toolchain_code(checker, body)) {
        g_array_set_size(checker->findings, before);
        counts->toolchain_functions++;
        return;
    }
    counts->functions++;
    counts->instructions += body->steps->len - unproved;
    counts->unproved_instructions += unproved;
}

GArray *ts_check(struct ts_subject *subject, struct ts_check_counts *counts)
{
    struct ts_code *code = &subject->code;
    g_autoptr(GHashTable) start_up =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    struct checker checker = {subject, ts_findings_create(), counts, start_up, 0};
    ts_tables_open(subject->image, code->cache, code->scratch, &code->tables);
    find_start_up(&checker);
    ts_subject_visit(subject, check_function, &checker);
    ts_sort(checker.findings->data, checker.findings->len, sizeof(struct ts_finding),
            code->scratch);
    return checker.findings;
}
