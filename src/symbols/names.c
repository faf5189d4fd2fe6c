#include "symbols/names.h"

#include "core/base/sort.h"
#include "core/base/text.h"
#include "core/flow/walk.h"
#include "core/rules/trampolines.h"
#include "symbols/object.h"
#include "symbols/parts.h"

#include <inttypes.h>

static bool is_equal(const char *wanted, const char *name)
{
    return !strcmp(wanted, name);
}

static bool fits_pattern(const char *pattern, const char *name)
{
    return g_pattern_match_simple(pattern, name);
}

static bool some_form_fits(bool (*fits)(const char *wanted, const char *name), const char *wanted,
                           const char *symbol)
{
    g_autofree char *plain = ts_plain_name(symbol);
    g_autofree char *full = strchr(wanted, '(') ? ts_full_name(symbol) : NULL;
    return fits(wanted, symbol) || fits(wanted, plain) || (full && fits(wanted, full));
}

bool ts_symbol_is_called(const struct ts_symbol *symbol, const char *wanted)
{
    return some_form_fits(is_equal, wanted, symbol->name);
}

bool ts_symbol_matches(const char *pattern, const char *symbol)
{
    return some_form_fits(fits_pattern, pattern, symbol);
}

static struct ts_dwarf *load_dwarf(void *context)
{
    const struct ts_binary *binary = context;
    struct ts_binary_parts *parts = binary->parts;
    if (g_once_init_enter(&parts->dwarf)) {
        bool separate = parts->debug && ts_elf_file_has(parts->debug, ".debug_info");
        g_once_init_leave(&parts->dwarf,
                          ts_dwarf_create(&binary->image, separate ? parts->debug : parts->file,
                                          binary->path, &parts->search));
    }
    return parts->dwarf;
}

/* Under the binary's lock. */
static struct ts_name_table *names_of(const struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    if (!parts->names)
        parts->names = ts_name_table_create(
            &(struct ts_name_sources){&binary->image,
                                      {parts->file, parts->debug, parts->debugdata},
                                      load_dwarf,
                                      (void *)binary});
    return parts->names;
}

static char *name_of_symbol(const struct ts_binary *binary, const struct ts_symbol *symbol)
{
    struct ts_binary_parts *parts = binary->parts;
    /* A runtime's names are the source's own, even one that ends in .cold. */
    if (ts_range_holds(parts->runtime.names, (uintptr_t)symbol->name))
        return g_strdup(symbol->name);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&parts->lock);
    return g_strdup(ts_name_table_symbol(names_of(binary), symbol));
}

const struct ts_symbol *ts_symbol_at(const struct ts_image *image, uint64_t address)
{
    const struct ts_symbol *best = NULL;
    size_t end = ts_count_up_to(image->symbols, image->symbol_count, sizeof *best, address);
    for (size_t i = end; i-- && image->symbols[i].address == address;)
        if (image->symbols[i].kind <= TS_SYMBOL_LABEL)
            best = &image->symbols[i];
    return best;
}

/* The symbol that a stub leads to: an import, or in a static program an IFUNC. */
static const char *stub_destination(struct ts_code *code, struct ts_place entry)
{
    const struct ts_image *image = code->image;
    uint64_t slot;
    struct ts_binding binding;
    struct ts_place resolver;
    if (!image->abi->decode || !ts_stub_slot(code, entry, &slot) ||
        !ts_image_binding(image, slot, &binding))
        return NULL;
    if (binding.name || !ts_image_function_pointer(image, binding.value, &resolver))
        return binding.name;
    const struct ts_symbol *symbol = ts_symbol_at(image, resolver.address);
    return symbol ? symbol->name : NULL;
}

static const char *import_of(struct ts_code *code, const struct ts_function *function,
                             const struct ts_symbol *symbol)
{
    /* Linkers label those: 00008000.got2.plt_pic32.malloc@@GLIBC_2.0 */
    const char *label =
        symbol && symbol->kind == TS_SYMBOL_LABEL ? strstr(symbol->name, ".plt_") : NULL;
    if (label && strchr(label + 1, '.'))
        return strchr(label + 1, '.') + 1;
    return function->stub ? stub_destination(code, function->entry) : NULL;
}

/* The unwind tables of a signal trampoline start one unit early, so that they hold the byte before
 * a handler's return address. NULL if the function is none. */
static const char *signal_trampoline_name(struct ts_code *code, struct ts_place entry)
{
    const struct ts_abi *abi = code->image->abi;
    struct ts_place late = {entry.address + abi->instruction_alignment, entry.mode};
    struct ts_rule_buffer unused;
    if (!abi->decode || entry.mode == TS_MODE_UNKNOWN ||
        (!ts_signal_rule(code, late, false, &unused) &&
         !ts_signal_rule(code, entry, false, &unused)))
        return NULL;
    const struct ts_symbol *symbol = ts_symbol_at(code->image, late.address);
    return symbol ? symbol->name : "__restore_rt";
}

struct ts_name ts_name_of(const struct ts_binary *binary, struct ts_code *code,
                          const struct ts_function *function)
{
    const struct ts_image *image = &binary->image;
    const struct ts_symbol *symbol = ts_symbol_at(image, function->entry.address);
    const char *import = import_of(code, function, symbol);
    struct ts_name name = {.entry = function->entry.address, .is_stub = import || function->stub};
    if (import) {
        g_autofree char *plain = ts_plain_name(import);
        name.text = g_strconcat(plain, "@plt", NULL);
    } else if (symbol) {
        name.text = name_of_symbol(binary, symbol);
    } else if (name.entry && name.entry == image->entry.address) {
        name.text = g_strdup("_start");
    } else {
        name.text = g_strdup(signal_trampoline_name(code, function->entry))
                        ?: g_strdup_printf("%s+0x%" PRIx64, binary->name,
                                           ts_binary_shown_address(binary, name.entry, NULL));
    }
    return name;
}

struct ts_name ts_name_at(const struct ts_binary *binary, struct ts_code *code, uint64_t address)
{
    struct ts_function function;
    if (!ts_function_at(code, address, &function))
        function = (struct ts_function){.entry.address = address};
    return ts_name_of(binary, code, &function);
}

static void *load_sources(void *binary)
{
    return load_dwarf(binary);
}

/* Whether reading it takes long enough to be worth a thread, or the memory that keeping it takes.
 */
static bool has_much_dwarf(const struct ts_binary_parts *parts)
{
    enum { MUCH = 64 << 10 };
    return ts_elf_file_stored_size(parts->debug ?: parts->file, ".debug_info") >= MUCH;
}

void ts_source_prepare(struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    if (!parts->loader && !parts->runtime.source_at && has_much_dwarf(parts))
        parts->loader = g_thread_try_new("dwarf", load_sources, binary, NULL);
}

void ts_source_release(const struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    if (has_much_dwarf(parts))
        return;
    g_mutex_lock(&parts->lock);
    g_clear_pointer(&parts->names, ts_name_table_destroy);
    g_clear_pointer(&parts->dwarf, ts_dwarf_destroy);
    g_mutex_unlock(&parts->lock);
}

/* The DWARF of folded code is that of just one of its functions. */
static bool is_folded(const struct ts_binary *binary, uint64_t address)
{
    const struct ts_image *image = &binary->image;
    size_t end =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
    const struct ts_symbol *symbol =
        end ? ts_symbol_at(image, image->symbols[end - 1].address) : NULL;
    return symbol && symbol + 1 < image->symbols + end &&
           address - symbol->address < symbol->size &&
           ts_name_table_is_folded(names_of(binary), symbol);
}

void ts_source_expect(const struct ts_binary *binary, uint64_t address)
{
    struct ts_binary_parts *parts = binary->parts;
    struct ts_inlined_call calls[TS_MAX_SOURCE_FRAMES];
    if (parts->runtime.source_at)
        return;
    g_mutex_lock(&parts->lock);
    for (unsigned i = ts_dwarf_calls_at(load_dwarf((void *)binary), address, calls); i--;)
        if (!calls[i].callee->user)
            ts_name_table_inlined(names_of(binary), calls[i].callee);
    g_mutex_unlock(&parts->lock);
}

static unsigned dwarf_source_at(const struct ts_binary *binary, uint64_t address,
                                struct ts_source_frame out[TS_MAX_SOURCE_FRAMES])
{
    struct ts_dwarf *dwarf = load_dwarf((void *)binary);
    struct ts_inlined_call calls[TS_MAX_SOURCE_FRAMES];
    struct ts_source_place place = ts_dwarf_line_at(dwarf, address);
    unsigned count = ts_dwarf_calls_at(dwarf, address, calls);
    out[0] = (struct ts_source_frame){.file = place.file, .line = place.line};
    if (count && is_folded(binary, address)) {
        out[0] = (struct ts_source_frame){.file = calls[0].file, .line = calls[0].line};
        return 1;
    }
    for (unsigned i = 0; i < count; i++) {
        const struct ts_inlined_call *call = &calls[count - 1 - i];
        out[i].function = ts_name_table_inlined(names_of(binary), call->callee);
        out[i + 1] = (struct ts_source_frame){.file = call->file, .line = call->line};
    }
    return count + 1;
}

unsigned ts_source_at(const struct ts_binary *binary, uint64_t address,
                      struct ts_source_frame out[TS_MAX_SOURCE_FRAMES])
{
    struct ts_binary_parts *parts = binary->parts;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&parts->lock);
    /* A runtime's own tables are there in a stripped file too, and cost far less to read. */
    const struct ts_runtime_tables *runtime = &parts->runtime;
    unsigned count = runtime->source_at ? runtime->source_at(runtime->state, address, out) : 0;
    return count ?: dwarf_source_at(binary, address, out);
}
