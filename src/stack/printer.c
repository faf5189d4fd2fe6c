#include "stack/printer.h"

#include "symbols/demangle.h"
#include "symbols/names.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_PERIOD = 256, FEWEST_REPEATS = 2, FEWEST_FOLDED_FRAMES = 4 };

static guint hash_frame(const void *frame)
{
    return (guint)(ts_hash(0, ((const struct ts_walked_frame *)frame)->address) >> 32);
}

static gboolean same_frame(const void *a, const void *b)
{
    return !memcmp(a, b, sizeof(struct ts_walked_frame));
}

void ts_stack_printer_init(struct ts_stack_printer *printer, const struct ts_abi *abi,
                           struct ts_jit_names *jit_names, const struct ts_stack_options *options,
                           FILE *out)
{
    *printer =
        (struct ts_stack_printer){.walker = ts_walker_create(NULL),
                                  .out = out,
                                  .abi = abi,
                                  .every_frame = options->every_frame,
                                  .jit_names = jit_names,
                                  .descriptions = g_hash_table_new_full(
                                      hash_frame, same_frame, g_free, (GDestroyNotify)g_strfreev),
                                  .missing = g_hash_table_new(NULL, NULL),
                                  .codes = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    ts_arenas_init(&printer->arenas);
}

void ts_stack_printer_deinit(struct ts_stack_printer *printer)
{
    ts_walker_destroy(printer->walker);
    if (printer->jit_names)
        ts_jit_names_release(printer->jit_names);
    g_hash_table_unref(printer->descriptions);
    g_hash_table_unref(printer->missing);
    g_hash_table_unref(printer->codes);
    ts_arenas_deinit(&printer->arenas);
    g_free(printer->stack.frames);
}

void ts_print_heading(struct ts_stack_printer *printer, const char *text)
{
    g_autofree char *printable = ts_printable(text);
    fprintf(printer->out, "%s%s\n", printer->has_printed ? "\n" : "", printable);
    printer->has_printed = true;
}

void ts_print_thread_heading(struct ts_stack_printer *printer, int tid, const char *name,
                             const char *state)
{
    g_autofree char *text =
        g_strdup_printf("Thread %d \"%s\"%s%s", tid, name, state ? ", " : "", state ?: "");
    ts_print_heading(printer, text);
}

static void add_line(GPtrArray *lines, const char *name, const char *remark, const char *module,
                     const struct ts_source_frame *source)
{
    g_autoptr(GString) line = g_string_new(name);
    g_string_append(line, remark);
    if (source && source->file)
        g_string_append_printf(line, " at %s:%u", source->file, source->line);
    if (module && !g_str_has_prefix(name, module))
        g_string_append_printf(line, " in %s", module);
    g_ptr_array_add(lines, ts_printable(line->str));
}

void ts_describe_in_binary(GPtrArray *lines, const struct ts_binary *binary,
                           const struct ts_module *module, const struct ts_walked_frame *frame,
                           const char *remark)
{
    uint64_t address = ts_walked_frame_inside(frame) - module->bias;
    g_autofree char *name = ts_name_at(binary, module->code, address).text;
    /* Only the entry of a tail caller is known, and that is not where it jumped from. */
    if (frame->kind == TS_FRAME_TAIL_CALLER) {
        add_line(lines, name, " [tail caller]", binary->name, NULL);
        return;
    }
    struct ts_source_frame sources[TS_MAX_SOURCE_FRAMES];
    unsigned last = ts_source_at(binary, address, sources) - 1;
    for (unsigned i = 0; i < last; i++)
        add_line(lines, sources[i].function, " [inlined]", NULL, &sources[i]);
    add_line(lines, name, remark, binary->name, &sources[last]);
}

/* A debug file that comes from the network has symbols that the walker's analysis has not seen. */
static void describe_in_file(struct ts_stack_printer *printer, GPtrArray *lines,
                             const struct ts_module *module, const struct ts_walked_frame *frame)
{
    const struct ts_binary *opened = ((const struct ts_mapped_file *)module->owner)->binary;
    const struct ts_binary *binary = ts_binary_for_naming(opened);
    struct ts_module named = *module;
    if (binary != opened && !(named.code = g_hash_table_lookup(printer->codes, binary))) {
        named.code = g_new(struct ts_code, 1);
        ts_code_init(named.code, &binary->image, &printer->arenas.cache, &printer->arenas.scratch);
        g_hash_table_insert(printer->codes, (void *)binary, named.code);
    }
    ts_describe_in_binary(lines, binary, &named, frame,
                          frame->kind == TS_FRAME_SIGNAL ? " [signal handler called]" : "");
}

static void describe_in_missing(struct ts_stack_printer *printer, GPtrArray *lines,
                                const struct ts_module *module, const struct ts_walked_frame *frame)
{
    struct ts_mapped_file *file = module->owner;
    g_autofree char *base = g_path_get_basename(file->path);
    g_autofree char *name = g_strdup_printf("%s+0x%" PRIx64, base, frame->address - module->bias);
    add_line(lines, name, "", NULL, NULL);
    if (file->problem && g_hash_table_add(printer->missing, file))
        ts_warn("%s", file->problem);
}

static void describe_in_mapping(struct ts_stack_printer *printer,
                                const struct ts_walked_frame *frame, GPtrArray *lines)
{
    const struct ts_module *module = ts_walker_module(printer->walker, frame->mapping);
    if (module->jit && !printer->jit_names) {
        add_line(lines, "[unknown]", "", NULL, NULL);
    } else if (module->jit) {
        ts_jit_names_poll(printer->jit_names);
        const struct ts_jit_name *name =
            ts_jit_names_find(printer->jit_names, ts_walked_frame_inside(frame));
        g_autofree char *text = name ? ts_generated_name(name->text) : NULL;
        add_line(lines, text ?: "", name ? " [jit]" : "[jit]", NULL, NULL);
    } else if (module->code) {
        describe_in_file(printer, lines, module, frame);
    } else {
        describe_in_missing(printer, lines, module, frame);
    }
}

/* One line for each frame of the source, innermost first. */
static char **describe(struct ts_stack_printer *printer, const struct ts_walked_frame *frame)
{
    GPtrArray *lines = g_ptr_array_new();
    if (frame->kind == TS_FRAME_EXCEPTION)
        g_ptr_array_add(lines, printer->name_exception
                                   ? printer->name_exception(printer->abi, frame->address)
                                   : g_strdup("[exception]"));
    else if (frame->mapping == TS_NO_MAPPING)
        add_line(lines, frame->kind == TS_FRAME_TAIL_UNKNOWN ? "[tail call]" : "[unknown]", "",
                 NULL, NULL);
    else if (printer->describe)
        printer->describe(printer->context, frame, lines);
    else
        describe_in_mapping(printer, frame, lines);
    g_ptr_array_add(lines, NULL);
    return (char **)g_ptr_array_free(lines, false);
}

static void print_frame(struct ts_stack_printer *printer, uint32_t number)
{
    const struct ts_walked_frame *frame = &printer->stack.frames[number];
    char **lines = g_hash_table_lookup(printer->descriptions, frame);
    if (!lines) {
        lines = describe(printer, frame);
        g_hash_table_insert(printer->descriptions, g_memdup2(frame, sizeof *frame), lines);
    }
    int digits = 2 * printer->abi->word_size;
    bool has_address = frame->kind == TS_FRAME_PHYSICAL || frame->kind == TS_FRAME_SIGNAL;
    for (; *lines; lines++) {
        if (has_address)
            fprintf(printer->out, "#%-3" PRIu32 " 0x%0*" PRIx64 " %s\n", number, digits,
                    frame->address, *lines);
        else
            fprintf(printer->out, "#%-3" PRIu32 "   %*s %s\n", number, digits, "", *lines);
    }
}

struct ts_repeat ts_find_repeat(const struct ts_walked_stack *stack, uint32_t first)
{
    const struct ts_walked_frame *frames = stack->frames + first;
    uint32_t left = stack->count - first;
    struct ts_repeat best = {1, 0};
    for (uint32_t period = 1; period <= MIN(LONGEST_PERIOD, left / (FEWEST_REPEATS + 1));
         period++) {
        /* Two periods that fit in one run have a common divisor, which has been tried. */
        if (period <= best.period * best.times)
            continue;
        uint32_t run = 0;
        while (period + run < left && same_frame(&frames[run], &frames[period + run]))
            run++;
        uint32_t times = run / period;
        if (times >= FEWEST_REPEATS && times * period >= FEWEST_FOLDED_FRAMES)
            best = (struct ts_repeat){period, times};
    }
    return best;
}

void ts_print_walked_stack(struct ts_stack_printer *printer)
{
    const struct ts_walked_stack *stack = &printer->stack;
    for (uint32_t number = 0; number < stack->count;) {
        struct ts_repeat repeat =
            printer->every_frame ? (struct ts_repeat){1, 0} : ts_find_repeat(stack, number);
        uint32_t first = number;
        while (number < first + repeat.period)
            print_frame(printer, number++);
        if (!repeat.times)
            continue;
        if (repeat.period == 1)
            fprintf(printer->out, "     ... #%" PRIu32 " repeats", first);
        else
            fprintf(printer->out, "     ... #%" PRIu32 " to #%" PRIu32 " repeat", first,
                    number - 1);
        number += repeat.period * repeat.times;
        fprintf(printer->out, " %" PRIu32 " more times, through #%" PRIu32 "\n", repeat.times,
                number - 1);
    }
    if (stack->end == TS_END_COROUTINE)
        fputs("     [coroutine]\n", printer->out);
    else if (stack->end != TS_END_ROOT)
        fprintf(printer->out, "     [cut: %s]\n", ts_stack_end_name(stack->end));
}
