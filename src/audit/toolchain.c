#include "audit/toolchain.h"

enum { MAX_START_UP_SIZE = 512 };

/* Adds a function of crt1.o, crti.o or crtbegin.o, and its helpers. These have no tables. */
static void add_start_up(struct ts_start_up *start_up, struct ts_subject *subject, uint64_t address,
                         unsigned depth)
{
    struct ts_function function;
    if (!ts_function_at(&subject->code, address, &function) ||
        !g_hash_table_add(start_up->entries, g_memdup2(&function.entry.address, sizeof address)) ||
        !depth)
        return;
    g_auto(ts_body) body;
    ts_body_init(&body, subject, &function, false);
    for (unsigned i = 0; i < body.steps->len; i++) {
        uint64_t callee = ts_body_step(&body, i)->destination;
        if (callee && !ts_subject_covers(subject, TS_FROM_CFI, callee))
            add_start_up(start_up, subject, callee, depth - 1);
    }
}

/* crtbegin.o's function is in the array too, after any that asked for a priority. Nothing else
 * there lacks a size, or in a stripped file has no tables and no name. */
static void add_start_up_array(struct ts_start_up *start_up, struct ts_subject *subject,
                               const char *section)
{
    const struct ts_image *image = subject->image;
    struct ts_table array;
    if (!ts_binary_section(subject->binary, section, &array))
        return;
    for (uint64_t at = 0, pointer; at < array.size; at += image->abi->word_size) {
        struct ts_place place;
        if (!ts_image_pointer(image, array.address + at, &pointer) ||
            !ts_image_function_pointer(image, pointer, &place))
            continue;
        const struct ts_symbol *symbol = ts_symbol_at(image, place.address);
        if (symbol ? !strcmp(symbol->name, "frame_dummy") ||
                         !strcmp(symbol->name, "__do_global_dtors_aux")
                   : !at || !ts_subject_covers(subject, TS_FROM_CFI, place.address)) {
            add_start_up(start_up, subject, place.address, 2);
            start_up->last = MAX(start_up->last, place.address);
            return;
        }
    }
}

void ts_start_up_init(struct ts_start_up *start_up, struct ts_subject *subject)
{
    *start_up =
        (struct ts_start_up){g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL), 0};
    const struct ts_binary *binary = subject->binary;
    if (binary->relocatable)
        return;
    size_t count;
    const struct ts_function *functions = ts_subject_functions(subject, &count);
    struct ts_table init = {0}, fini = {0};
    ts_binary_section(binary, ".init", &init);
    ts_binary_section(binary, ".fini", &fini);
    for (const struct ts_function *function = functions; count && function < functions + count;
         function++)
        if (function->entry.address - init.address < init.size ||
            function->entry.address - fini.address < fini.size)
            add_start_up(start_up, subject, function->entry.address, 1);
    add_start_up_array(start_up, subject, ".preinit_array");
    add_start_up_array(start_up, subject, ".init_array");
    add_start_up_array(start_up, subject, ".fini_array");
    /* Nothing calls the entry point, so it needs no table. Old linkers give libraries one too. */
    if (binary->image.entry.address)
        add_start_up(start_up, subject, binary->image.entry.address, 0);
}

void ts_start_up_deinit(struct ts_start_up *start_up)
{
    g_hash_table_unref(start_up->entries);
}

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (g_pattern_match_simple(patterns[i], name))
            return true;
    return false;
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
    return matches_any(name, patterns, TS_COUNT(patterns));
}

bool ts_has_own_convention(const char *name)
{
    static const char *const patterns[] = {
        "_save*",
        "_rest*",
        "__riscv_save_*",
        "__riscv_restore_*",
        "__x86.get_pc_thunk.*",
        "__i686.get_pc_thunk.*",
        "__x86_*_thunk*",
        "mcount*",
        "_mcount*",
        "__fentry__*",
        "__gnu_mcount_nc*",
        "__morestack*",
        "__aeabi_*",
        "__gnu_thumb1_case_*",
        "__chkstk*",
        "__rust_probestack*",
        "__llvm_retpoline_*",
    };
    return (name[0] == '_' || name[0] == 'm') && matches_any(name, patterns, TS_COUNT(patterns));
}

bool ts_is_toolchain_code(const struct ts_start_up *start_up, const struct ts_body *body)
{
    const struct ts_function *function = body->function;
    struct ts_subject *subject = body->subject;
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, function->entry.address);
    if (g_hash_table_contains(start_up->entries, &function->entry.address) ||
        (symbol && has_toolchain_name(symbol->name)))
        return true;
    /* The start-up files come one after another, from the entry point on. */
    uint64_t first = subject->image->entry.address, span = start_up->last - first;
    if (!symbol && span < MAX_START_UP_SIZE && function->entry.address - first < span)
        return true;
    if (!symbol && body->steps->len == 1 && ts_body_step(body, 0)->destination) /* A veneer. */
        return true;
    struct ts_name name = ts_name_of(subject->binary, &subject->code, function);
    g_free(name.text);
    return name.is_stub;
}
