#include "stack/kernel.h"

#include "core/base/sort.h"
#include "core/image/symbols.h"
#include "stack/kernel_modules.h"
#include "stack/printer.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_FRAMES = 1 << 14, BANNER_SIZE = 256, VMLINUX = 0 };

/* The kernel, or one of its modules. A frame's `mapping` is its index. */
struct kernel_part {
    struct ts_module module;
    struct ts_code code;
    struct ts_kernel_module *loaded; /* NULL for the kernel. */
};

struct crashed_kernel {
    struct ts_kernel_dump *dump;
    const struct ts_binary *vmlinux;
    uint64_t offset;
    struct ts_arenas arenas;
    GPtrArray *modules;
    struct kernel_part *parts;
};

/* The address in the file of a variable, or 0. */
static uint64_t variable_named(const struct ts_binary *vmlinux, const char *name)
{
    enum { ENTRY_SIZE = 24, OBJECT = 1 };
    struct ts_table entries, strings;
    if (!ts_binary_section(vmlinux, ".symtab", &entries) ||
        !ts_binary_section(vmlinux, ".strtab", &strings) || !strings.size ||
        strings.bytes[strings.size - 1])
        return 0;
    struct ts_symbol_table table = {entries.bytes, (const char *)strings.bytes,
                                    entries.size / ENTRY_SIZE, strings.size};
    for (size_t i = 0; i < table.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(vmlinux->image.abi, &table, i);
        if (symbol.type == OBJECT && !strcmp(symbol.name, name))
            return symbol.value;
    }
    return 0;
}

/* Before Linux 5.15 a dump has no build-id. The banner holds the time of the build. */
static bool has_same_banner(const struct crashed_kernel *kernel)
{
    char dumped[BANNER_SIZE];
    uint64_t address = variable_named(kernel->vmlinux, "linux_banner");
    struct ts_table ours = ts_image_bytes_from(&kernel->vmlinux->image, address);
    size_t size = ours.size ? strnlen((const char *)ours.bytes, MIN(ours.size, BANNER_SIZE)) : 0;
    return size &&
           ts_kernel_dump_read(kernel->dump, address + kernel->offset, dumped, size) == size &&
           !memcmp(dumped, ours.bytes, size);
}

static bool check_vmlinux(const struct crashed_kernel *kernel, const char *path, GError **error)
{
    const struct ts_binary *vmlinux = kernel->vmlinux;
    g_autofree char *wanted = ts_kernel_dump_info(kernel->dump, "BUILD-ID");
    g_autofree char *release = ts_kernel_dump_info(kernel->dump, "OSRELEASE");
    g_autofree char *found = ts_build_id_text(&vmlinux->build_id);
    bool has_ids = wanted && *found && wanted[strspn(wanted, "0")];
    if (vmlinux->image.abi == kernel->dump->abi &&
        (has_ids ? g_str_has_prefix(wanted, found) : has_same_banner(kernel)))
        return true;
    g_autofree char *printable = ts_printable(release ?: "");
    return ts_fail(error,
                   "%s: is not the kernel in %s, which is %s for %s. Give that build's vmlinux "
                   "with --exe",
                   vmlinux->path, path, printable, kernel->dump->abi->name);
}

static struct kernel_part *part_at(struct crashed_kernel *kernel, uint64_t address)
{
    const struct ts_segment *segment =
        ts_image_segment(&kernel->vmlinux->image, address - kernel->offset);
    if (segment)
        return segment->executable ? &kernel->parts[VMLINUX] : NULL;
    for (guint i = 0; i < kernel->modules->len; i++) {
        struct kernel_part *part = &kernel->parts[VMLINUX + 1 + i];
        if (ts_image_segment(&part->loaded->image, address)) {
            ts_kernel_module_read(kernel->dump, part->loaded, &kernel->arenas.cache);
            return part;
        }
    }
    return NULL;
}

static const struct ts_module *module_at(void *kernel, uint64_t address)
{
    struct kernel_part *part = part_at(kernel, address);
    return part ? &part->module : NULL;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    struct crashed_kernel *kernel = context;
    return ts_kernel_dump_read(kernel->dump, address, out, size) == size;
}

static bool holds_no_code(void *kernel, uint64_t address)
{
    char byte;
    return !read_memory(kernel, address, &byte, 1);
}

static void set_up_parts(struct crashed_kernel *kernel)
{
    uint64_t list = variable_named(kernel->vmlinux, "modules");
    kernel->modules = ts_kernel_modules_list(kernel->dump, list ? list + kernel->offset : 0);
    kernel->parts = g_new0(struct kernel_part, 1 + kernel->modules->len);
    for (guint i = 0; i <= kernel->modules->len; i++) {
        struct kernel_part *part = &kernel->parts[i];
        part->loaded = i == VMLINUX ? NULL : kernel->modules->pdata[i - 1];
        part->module = (struct ts_module){
            .code = &part->code, .bias = part->loaded ? 0 : kernel->offset, .owner = part};
        ts_code_init(&part->code, part->loaded ? &part->loaded->image : &kernel->vmlinux->image,
                     &kernel->arenas.cache, &kernel->arenas.scratch);
    }
}

static bool is_loader_alias(const char *name)
{
    return !strcmp(name, "init_module") || !strcmp(name, "cleanup_module");
}

static void describe_in_module(const struct ts_kernel_module *module,
                               const struct ts_walked_frame *frame, GPtrArray *lines)
{
    const struct ts_image *image = &module->image;
    uint64_t address = ts_walked_frame_inside(frame);
    size_t count =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
    const struct ts_symbol *found = NULL;
    for (; count && (!found || image->symbols[count - 1].address == found->address); count--)
        if (address - image->symbols[count - 1].address < image->symbols[count - 1].size &&
            !(found && is_loader_alias(image->symbols[count - 1].name)))
            found = &image->symbols[count - 1];
    g_autofree char *line =
        !found ? g_strdup_printf("[unknown] in %s.ko", module->name)
        : frame->kind == TS_FRAME_TAIL_CALLER
            ? g_strdup_printf("%s [tail caller] in %s.ko", found->name, module->name)
            : g_strdup_printf("%s+0x%" PRIx64 " in %s.ko", found->name,
                              frame->address - found->address, module->name);
    g_ptr_array_add(lines, ts_printable(line));
}

static void describe(void *context, const struct ts_walked_frame *frame, GPtrArray *lines)
{
    const struct crashed_kernel *kernel = context;
    const struct kernel_part *part = &kernel->parts[frame->mapping];
    if (part->loaded)
        describe_in_module(part->loaded, frame, lines);
    else
        ts_describe_in_binary(lines, kernel->vmlinux, &part->module, frame,
                              frame->kind == TS_FRAME_SIGNAL ? " [kernel entry]" : "");
}

static void unwind(struct crashed_kernel *kernel, const struct ts_registers *registers,
                   struct ts_walked_stack *out)
{
    struct ts_space space = {.abi = kernel->dump->abi,
                             .context = kernel,
                             .module_at = module_at,
                             .read = read_memory,
                             .holds_no_code = holds_no_code};
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    out->count = 0;
    ts_unwinder_init(&unwinder, &space, registers, false, true);
    while (out->count < MOST_FRAMES && ts_unwind_next(&unwinder, &frame)) {
        const struct kernel_part *part = frame.module ? frame.module->owner : NULL;
        ts_walked_stack_reserve(out, 1);
        out->frames[out->count++] = (struct ts_walked_frame){
            frame.pc.address, part ? (uint32_t)(part - kernel->parts) : TS_NO_MAPPING, frame.kind,
            frame.pc.is_return};
    }
    out->end = unwinder.end ?: TS_CUT_DEPTH;
}

/* Or -1. */
static int32_t panicked_cpu(struct crashed_kernel *kernel)
{
    uint8_t bytes[sizeof(int32_t)];
    uint64_t address = variable_named(kernel->vmlinux, "panic_cpu");
    return address && read_memory(kernel, address + kernel->offset, bytes, sizeof bytes)
               ? (int32_t)ts_load(bytes, sizeof bytes, false)
               : -1;
}

static void print_cpus(struct crashed_kernel *kernel, const struct ts_stack_options *options,
                       FILE *out)
{
    const struct ts_abi *abi = kernel->dump->abi;
    struct ts_stack_printer printer;
    int32_t panicked = panicked_cpu(kernel);
    ts_stack_printer_init(&printer, abi, NULL, options, out);
    printer.describe = describe;
    printer.context = kernel;
    for (guint cpu = 0; cpu < kernel->dump->file->cpus->len; cpu++) {
        const struct ts_registers *registers =
            &g_array_index(kernel->dump->file->cpus, struct ts_registers, cpu);
        bool is_outside = ts_linux_kernel.came_from_user(registers->pc, registers->values[abi->sp]);
        g_autofree char *heading = g_strdup_printf("CPU %u%s", cpu,
                                                   is_outside ? ", in a user program or offline"
                                                   : (int32_t)cpu == panicked ? ", panicked"
                                                                              : "");
        ts_print_heading(&printer, heading);
        if (is_outside)
            continue;
        unwind(kernel, registers, &printer.stack);
        ts_print_walked_stack(&printer);
    }
    ts_stack_printer_deinit(&printer);
}

/* Where Debian and Fedora install it. */
static struct ts_binary *find_vmlinux(const struct ts_kernel_dump *dump, const char *path,
                                      const struct ts_binary_options *options, GError **error)
{
    g_autofree char *release = ts_kernel_dump_info(dump, "OSRELEASE");
    g_autofree char *name = g_strdelimit(ts_printable(release ?: ""), "/", '_');
    g_autofree char *debian = g_strconcat("/usr/lib/debug/boot/vmlinux-", name, NULL);
    g_autofree char *fedora = g_strconcat("/usr/lib/debug/lib/modules/", name, "/vmlinux", NULL);
    struct ts_binary *found = ts_binary_find(debian, NULL, dump->abi, options, NULL)
                                  ?: ts_binary_find(fedora, NULL, dump->abi, options, NULL);
    if (!found)
        (void)ts_fail(error, "%s: is a dump of Linux %s. Give that kernel's vmlinux with --exe",
                      path, name);
    return found;
}

bool ts_print_kernel_stacks(GBytes *bytes, const char *path, const struct ts_stack_options *options,
                            FILE *out, GError **error)
{
    g_autoptr(ts_kernel_dump) dump = ts_kernel_dump_open(bytes, path, error);
    if (!dump)
        return false;
    struct ts_binary_options search = {.sysroot = options->sysroot};
    g_autoptr(ts_binary) vmlinux = options->executable
                                       ? ts_binary_open(options->executable, &search, error)
                                       : find_vmlinux(dump, path, &search, error);
    struct crashed_kernel kernel = {dump, vmlinux, .offset = ts_kernel_dump_offset(dump)};
    if (!vmlinux || !check_vmlinux(&kernel, path, error))
        return false;
    ts_arenas_init(&kernel.arenas);
    set_up_parts(&kernel);
    print_cpus(&kernel, options, out);
    g_ptr_array_unref(kernel.modules);
    g_free(kernel.parts);
    ts_arenas_deinit(&kernel.arenas);
    return true;
}
