#include "lib/space.h"

#include "core/image/elf.h"
#include "core/image/symbols.h"
#include "core/rules/trampolines.h"
#include "lib/readable.h"

#include <string.h>
#include <sys/auxv.h>

enum { FEW_SYMBOLS = 4096 };

static bool is_readable(struct ts_analyser *analyser, uint64_t address)
{
    if (ts_range_holds(analyser->readable, address))
        return true;
    uintptr_t end = ts_readable_until((uintptr_t)address);
    if (end)
        analyser->readable = (struct ts_range){address & -(uint64_t)TS_PROBE_SIZE, end};
    return end;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    struct ts_analyser *analyser = context;
    if (!is_readable(analyser, address) || !is_readable(analyser, (uintptr_t)(address + size - 1)))
        return false;
    memcpy(out, (const void *)(uintptr_t)address, size);
    struct ts_range range = analyser->readable;
    analyser->space.window = (struct ts_table){range.start, range.end - range.start,
                                               (const void *)(uintptr_t)range.start};
    return true;
}

static void init_module(struct ts_analyser *analyser, struct ts_known_module *known,
                        const struct ts_loaded *loaded, struct ts_arena *cache)
{
    known->loaded = *loaded;
    known->module = (struct ts_module){.code = &known->code, .bias = loaded->bias, .owner = known};
    ts_code_init(&known->code, &known->image, cache, &analyser->scratch);
}

static struct ts_known_module *add_module(struct ts_analyser *analyser,
                                          const struct ts_loaded *loaded)
{
    struct ts_known_module *known = TS_NEW(&analyser->cache, struct ts_known_module, 1);
    if (known) {
        init_module(analyser, known, loaded, &analyser->cache);
        known->next = analyser->modules;
        analyser->modules = known;
    }
    return known;
}

/* Some kernels and emulators keep the code that signal handlers return to in a page of no module.
 * Nothing else there is taken for code: the page may well be data. */
static struct ts_known_module *find_trampoline(struct ts_analyser *analyser, uintptr_t address)
{
    const struct ts_abi *abi = analyser->space.abi;
    uintptr_t page = address & -(uintptr_t)TS_PROBE_SIZE;
    size_t mark = analyser->scratch.used;
    struct ts_known_module *trial = TS_NEW(&analyser->scratch, struct ts_known_module, 1),
                           *known = NULL;
    struct ts_rule_buffer rule;
    if (trial && is_readable(analyser, page)) {
        trial->image = (struct ts_image){
            .abi = abi,
            .segments = {{page, TS_PROBE_SIZE, (const uint8_t *)page, .executable = true}},
            .segment_count = 1};
        init_module(analyser, trial,
                    &(struct ts_loaded){.start = page, .end = page + TS_PROBE_SIZE},
                    &analyser->scratch);
        uintptr_t start = (address + 1) & -(uintptr_t)abi->instruction_alignment;
        for (uint16_t mode = 0; mode <= abi->has_modes && !known; mode++)
            if (ts_signal_rule(&trial->code, (struct ts_place){start, mode}, true, &rule) &&
                (known = add_module(analyser, &trial->loaded)))
                known->image = trial->image;
    }
    analyser->scratch.used = mark;
    return known;
}

/* Sorting symbols takes time. It is well spent where no CFI says where functions start, and on C
 * libraries for machines with a link register, whose CFI breaks off in clone and makecontext. */
static void read_image(struct ts_analyser *analyser, struct ts_known_module *known)
{
    struct ts_image *image = &known->image;
    ts_image_of_module(known->loaded.headers, known->loaded.header_count, known->loaded.bias,
                       image);
    if ((ts_has_link_register(image->abi) && image->dynamic_symbols.count <= FEW_SYMBOLS) ||
        !image->eh_frame_hdr.size || image->exidx.size)
        ts_image_set_symbols(image, &image->dynamic_symbols, 1, &analyser->cache);
}

static struct ts_known_module *find_module(struct ts_analyser *analyser, uintptr_t address)
{
    struct ts_known_module *known = analyser->modules;
    for (; known; known = known->next)
        if (address >= known->loaded.start && address < known->loaded.end &&
            (!known->loaded.fingerprint || known->checked == analyser->job))
            return known;
    struct ts_loaded loaded;
    if (!ts_loaded_at(address, &loaded))
        return find_trampoline(analyser, address);
    known = analyser->modules;
    while (known &&
           (known->loaded.start != loaded.start || known->loaded.fingerprint != loaded.fingerprint))
        known = known->next;
    if (!known && (known = add_module(analyser, &loaded)))
        read_image(analyser, known);
    if (known) {
        known->loaded = loaded; /* The same file, loaded again, has its path in new memory. */
        known->checked = analyser->job;
    }
    return known;
}

static const struct ts_module *module_at(void *context, uint64_t address)
{
    const struct ts_known_module *known = find_module(context, (uintptr_t)address);
    const struct ts_segment *segment =
        known ? ts_image_segment(&known->image, address - known->module.bias) : NULL;
    return segment && segment->executable ? &known->module : NULL;
}

static bool bound_to(void *context, const struct ts_module *module, uint64_t slot, uint64_t *out)
{
    (void)context;
    const struct ts_loaded *loaded = &((const struct ts_known_module *)module->owner)->loaded;
    for (unsigned i = 0; i < loaded->header_count; i++) {
        const ElfW(Phdr) *header = &loaded->headers[i];
        if (header->p_type == PT_LOAD && slot - header->p_vaddr < header->p_memsz &&
            slot % sizeof(uintptr_t) == 0) {
            *out = __atomic_load_n((uintptr_t *)(uintptr_t)(slot + module->bias), __ATOMIC_RELAXED);
            return true;
        }
    }
    return false;
}

/* Readable memory may be code that was made at run time. */
static bool holds_no_code(void *analyser, uint64_t address)
{
    return !is_readable(analyser, address);
}

void ts_space_of_process(struct ts_analyser *analyser)
{
    analyser->readable = (struct ts_range){0};
    analyser->space = (struct ts_space){.abi = ts_abi_native(),
                                        .context = analyser,
                                        .module_at = module_at,
                                        .read = read_memory,
                                        .bound_to = bound_to,
                                        .holds_no_code = holds_no_code};
}

void ts_begin_at(struct ts_analyser *analyser, struct ts_origin origin, struct ts_unwinder *out)
{
    const struct ts_abi *abi = analyser->space.abi;
    struct ts_registers registers;
    if (origin.context)
        ts_registers_load(&registers, abi, &abi->signal, TS_NATIVE_CONTEXT_WORDS(origin.context),
                          SIZE_MAX);
    else
        ts_registers_of_capture(origin.capture, &registers);
    if (abi->vector_length != TS_NO_REGISTER)
        ts_registers_add_vector_length(&registers, getauxval(AT_HWCAP));
    ts_unwinder_init(out, &analyser->space, &registers, false, false);
}
