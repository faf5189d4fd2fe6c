#include "cli/code_options.h"

#include "audit/raw_image.h"
#include "core/isa/bare_metal.h"

#include <errno.h>

char *ts_option_arch, *ts_option_base;

static const struct ts_abi *chosen_abi(GError **error)
{
    const struct ts_abi *abi = ts_option_arch ? ts_abi_named(ts_option_arch) : NULL;
    if (abi)
        return abi;
    g_autoptr(GString) names = g_string_new(NULL);
    const struct ts_abi *const *lists[] = {ts_microcontroller_abis, ts_abis};
    for (size_t i = 0; i < TS_COUNT(lists); i++)
        for (const struct ts_abi *const *known = lists[i]; *known; known++)
            g_string_append_printf(names, "%s%s", names->len ? ", " : "", (*known)->name);
    (void)ts_fail(error, "a raw image needs --arch with one of: %s", names->str);
    return NULL;
}

bool ts_parse_number(const char *text, guint64 *out)
{
    bool is_hex = !g_ascii_strncasecmp(text, "0x", 2);
    return g_ascii_string_to_unsigned(text + (is_hex ? 2 : 0), is_hex ? 16 : 10, 0, UINT64_MAX, out,
                                      NULL);
}

static bool parse_base(guint64 *base, GError **error)
{
    return ts_parse_number(ts_option_base ?: "0", base) ||
           ts_fail(error, "--base %s: give an address such as 0x08000000", ts_option_base);
}

static GPtrArray *open_elf(const char *path, const struct ts_binary_options *options,
                           GError **error)
{
    g_autoptr(GError) failure = NULL;
    GPtrArray *binaries = ts_binary_open_all(path, options, &failure);
    if (!binaries)
        (void)ts_fail(error, "%s%s", failure->message,
                      failure->code == ENOEXEC ? ". For a raw image, add --arch NAME --base ADDRESS"
                                               : "");
    return binaries;
}

GPtrArray *ts_open_code(const char *path, const struct ts_binary_options *options, GError **error)
{
    if (!ts_option_arch && !ts_option_base)
        return open_elf(path, options, error);
    guint64 base;
    const struct ts_abi *abi = chosen_abi(error);
    struct ts_binary *binary =
        abi && parse_base(&base, error) ? ts_raw_image_open(path, abi, base, error) : NULL;
    if (!binary)
        return NULL;
    GPtrArray *binaries = g_ptr_array_new_with_free_func((GDestroyNotify)ts_binary_destroy);
    g_ptr_array_add(binaries, binary);
    return binaries;
}
