#include "symbols/names.h"

#include "core/base/sort.h"
#include "core/base/text.h"
#include "core/flow/walk.h"
#include "symbols/object.h"
#include "symbols/parts.h"

#include <inttypes.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back references let a short symbol stand for a name of any length. */
enum { MAX_NAME_LENGTH = 1 << 16 };

struct demangling {
    GString *text;
    jmp_buf too_long;
};

static void append_piece(const char *piece, size_t size, void *context)
{
    struct demangling *demangling = context;
    if (demangling->text->len + size > MAX_NAME_LENGTH)
        longjmp(demangling->too_long, 1);
    g_string_append_len(demangling->text, piece, (gssize)size);
}

static bool demangle(const char *symbol, GString *text)
{
    struct demangling demangling = {.text = text};
    if (setjmp(demangling.too_long))
        return false;
    /* Rust's older symbols are also valid C++ ones, with a hash as their last part. */
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, append_piece, &demangling))
        return true;
    g_string_truncate(text, 0);
    return cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, append_piece, &demangling);
}

/* Cuts off what compilers add to the name of a copy of a function, or of its cold part. NAME.part.0
 * stays: NAME calls it, which would otherwise read as recursion. */
static void cut_suffixes(char *name)
{
    static const char *const suffixes[] = {".cold", ".isra",   ".constprop",  ".lto_priv",
                                           ".llvm", ".__uniq", ".specialized"};
    for (char *dot = name + (*name != '\0'); (dot = strchr(dot, '.'));) {
        const char *rest = NULL;
        for (unsigned i = 0; !rest && i < TS_COUNT(suffixes); i++)
            rest = ts_text_after(dot, suffixes[i]);
        while (rest && rest[0] == '.' && g_ascii_isdigit(rest[1]))
            rest += 1 + strspn(rest + 1, G_CSET_DIGITS);
        if (rest && (!*rest || *rest == '.'))
            memmove(dot, rest, strlen(rest) + 1);
        else
            dot++;
    }
}

bool ts_is_mangled(const char *symbol)
{
    return ts_text_after(symbol, "_Z") || ts_text_after(symbol, "_R");
}

char *ts_plain_name(const char *symbol)
{
    const char *version = *symbol ? strchr(symbol + 1, '@') : NULL;
    g_autofree char *name = version ? g_strndup(symbol, version - symbol) : g_strdup(symbol);
    cut_suffixes(name);
    if (!ts_is_mangled(name))
        return g_steal_pointer(&name);
    g_autoptr(GString) text = g_string_new(NULL);
    return demangle(name, text) ? g_strdup(text->str) : g_steal_pointer(&name);
}

bool ts_symbol_is_called(const struct ts_symbol *symbol, const char *wanted)
{
    g_autofree char *plain = ts_plain_name(symbol->name);
    return !strcmp(symbol->name, wanted) || !strcmp(plain, wanted);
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
        name.text = ts_plain_name(symbol->name);
    } else if (name.entry && name.entry == image->entry.address) {
        name.text = g_strdup("_start");
    } else {
        name.text = g_strdup_printf("%s+0x%" PRIx64, binary->name,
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

static void *load_sources(void *context)
{
    const struct ts_binary *binary = context;
    struct ts_binary_parts *parts = binary->parts;
    if (g_once_init_enter(&parts->dwarf))
        g_once_init_leave(&parts->dwarf, ts_dwarf_create(binary));
    return parts->dwarf;
}

void ts_source_prepare(struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    if (!parts->loader && !parts->runtime.source_at &&
        ts_elf_file_has(parts->debug ? parts->debug : parts->file, ".debug_info"))
        parts->loader = g_thread_try_new("dwarf", load_sources, binary, NULL);
}

unsigned ts_source_at(const struct ts_binary *binary, uint64_t address,
                      struct ts_source_frame out[TS_MAX_SOURCE_FRAMES])
{
    struct ts_binary_parts *parts = binary->parts;
    g_mutex_lock(&parts->lock);
    /* A runtime's own tables are there in a stripped file too, and cost far less to read. */
    const struct ts_runtime *runtime = &parts->runtime;
    unsigned count = runtime->source_at ? runtime->source_at(runtime->state, address, out) : 0;
    if (!count)
        count = ts_dwarf_source_at(load_sources((void *)binary), address, out);
    g_mutex_unlock(&parts->lock);
    if (!count)
        out[count++] = (struct ts_source_frame){0};
    return count;
}
