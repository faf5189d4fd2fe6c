#include "firmware/firmware.h"

#include "core/flow/callees.h"
#include "core/image/elf.h"
#include "core/image/vectors.h"
#include "symbols/names.h"

#include <elf.h>
#include <string.h>

static bool runs_on_bare_metal(const struct ts_binary *binary)
{
    return ts_environment_of(&binary->image) == &ts_bare_metal;
}

bool ts_is_firmware(const char *path)
{
    g_autoptr(ts_binary) binary =
        ts_binary_open(path, &(struct ts_binary_options){.no_debug_files = true}, NULL);
    return binary && runs_on_bare_metal(binary);
}

static bool check_binary(const struct ts_binary *binary, GError **error)
{
    if (!runs_on_bare_metal(binary))
        return ts_fail(error, "%s: is a program for %s, and not firmware for a Cortex-M or RV32",
                       binary->path, binary->image.abi->name);
    if (binary->relocatable)
        return ts_fail(error, "%s: is an object file. Name the linked firmware", binary->path);
    return true;
}

struct ts_firmware *ts_firmware_open(const char *path, const struct ts_binary_options *options,
                                     GError **error)
{
    g_autoptr(ts_binary) binary = ts_binary_open(path, options, error);
    if (!binary || !check_binary(binary, error))
        return NULL;
    struct ts_firmware *firmware = g_new0(struct ts_firmware, 1);
    firmware->abi = binary->image.abi;
    firmware->binary = g_steal_pointer(&binary);
    ts_arenas_init(&firmware->arenas);
    ts_code_init(&firmware->code, &firmware->binary->image, &firmware->arenas.cache,
                 &firmware->arenas.scratch);
    firmware->vector_table = ts_vector_table(&firmware->binary->image);
    firmware->module.code = &firmware->code;
    /* Firmware is small enough to find all its functions at once, which finds them best. */
    ts_search_whole_image(&firmware->code);
    firmware->calls = ts_find_likely_calls(firmware->code.image);
    firmware->handler_rows = ts_find_handler_rows(&firmware->code, firmware->calls);
    return firmware;
}

void ts_firmware_destroy(struct ts_firmware *firmware)
{
    g_array_unref(firmware->handler_rows);
    g_hash_table_unref(firmware->calls);
    ts_arenas_deinit(&firmware->arenas);
    ts_binary_destroy(firmware->binary);
    g_free(firmware);
}

bool ts_may_start_task(struct ts_firmware *firmware, uint64_t function)
{
    const struct ts_image *image = firmware->code.image;
    struct ts_place entry = {function, firmware->abi->has_modes};
    const struct ts_routine *routine = ts_routine_searched(&firmware->code, entry);
    if (function == image->entry.address || (routine && routine->never_returns))
        return true;
    g_autoptr(GArray) steps = ts_steps_around(&firmware->code, function, &entry);
    for (guint i = 0; i < steps->len; i++) {
        uint64_t destination = g_array_index(steps, struct ts_step, i).destination;
        const struct ts_symbol *callee = destination ? ts_symbol_at(image, destination) : NULL;
        if (callee && !strcmp(callee->name, "vTaskDelete"))
            return true;
    }
    return false;
}

/* Link-time optimisation adds a suffix to a static variable's name: NAME.lto_priv.0. */
struct ts_range ts_firmware_variable(const struct ts_firmware *firmware, const char *name)
{
    struct ts_symbol_table table = ts_elf_symbol_table(ts_binary_elf(firmware->binary), SHT_SYMTAB);
    size_t length = strlen(name);
    for (size_t i = 1; i < table.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(firmware->abi, &table, i);
        if (symbol.type == STT_OBJECT && !strncmp(symbol.name, name, length) &&
            (!symbol.name[length] || symbol.name[length] == '.'))
            return (struct ts_range){symbol.value, symbol.value + symbol.size};
    }
    return (struct ts_range){0};
}
