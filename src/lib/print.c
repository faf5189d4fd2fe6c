#include "truestack.h"

#include "lib/names.h"
#include "lib/space.h"
#include "lib/text.h"

/* Recursion through up to this many frames is printed twice, and then only counted. */
enum { LONGEST_CYCLE = 64, HISTORY = 2 * LONGEST_CYCLE };

struct print_request {
    struct ts_origin origin;
    int descriptor;
};

struct printer {
    struct ts_text text;
    struct ts_namer namer;
    uint64_t history[HISTORY];
    unsigned depth;
    unsigned cycle, folded; /* While folding, the length of the cycle and the frames left out. */
};

static uint64_t pc_before(const struct printer *printer, unsigned distance)
{
    return printer->history[(printer->depth - distance) % HISTORY];
}

/* The length of the shortest cycle that the latest frames have been through twice, or 0. */
static unsigned find_cycle(const struct printer *printer)
{
    for (unsigned length = 1; length <= LONGEST_CYCLE && 2 * length <= printer->depth; length++) {
        unsigned same = 0;
        while (same < length &&
               pc_before(printer, same + 1) == pc_before(printer, same + 1 + length))
            same++;
        if (same == length)
            return length;
    }
    return 0;
}

static void end_fold(struct printer *printer)
{
    struct ts_text *text = &printer->text;
    if (printer->folded) {
        ts_text_add(text, "... ");
        ts_text_add_number(text, printer->folded, 10, 1);
        ts_text_add(text, " more, repeating the ");
        ts_text_add_number(text, printer->cycle, 10, 1);
        ts_text_add(text, " above");
        ts_text_end_line(text);
    }
    printer->cycle = printer->folded = 0;
}

/* #3 0x000055d0c0a01234 work+0x24 (/usr/bin/program+0x1234) */
static void print_frame(struct printer *printer, const struct ts_frame *frame, uint64_t entry)
{
    struct ts_text *text = &printer->text;
    struct ts_naming naming = {0};
    if (frame->module)
        naming = ts_namer_name(&printer->namer, frame->module, ts_pc_inside(frame->pc), entry);
    ts_text_add(text, "#");
    ts_text_add_number(text, printer->depth, 10, 1);
    ts_text_add(text, " ");
    ts_text_add_number(text, frame->pc.address, 16, 2 * sizeof(void *));
    if (frame->kind == TS_FRAME_SIGNAL) {
        ts_text_add(text, " [signal]");
    } else if (naming.function) {
        ts_text_add(text, " ");
        ts_text_add(text, naming.function);
        ts_text_add(text, "+");
        ts_text_add_number(text, frame->pc.address - naming.start, 16, 1);
    }
    if (frame->module && naming.path) {
        ts_text_add(text, " (");
        ts_text_add(text, naming.path);
        ts_text_add(text, "+");
        ts_text_add_number(text, frame->pc.address - frame->module->bias, 16, 1);
        ts_text_add(text, ")");
    }
    ts_text_end_line(text);
}

static void add_frame(struct printer *printer, const struct ts_frame *frame, uint64_t entry)
{
    if (printer->cycle && frame->pc.address == pc_before(printer, printer->cycle)) {
        printer->folded++;
    } else {
        end_fold(printer);
        print_frame(printer, frame, entry);
    }
    printer->history[printer->depth++ % HISTORY] = frame->pc.address;
    if (!printer->cycle)
        printer->cycle = find_cycle(printer);
}

static void print_cut(struct ts_text *text, enum ts_stack_end end)
{
    ts_text_add(text, "[cut: ");
    ts_text_add(text, ts_stack_end_name(end));
    ts_text_add(text, "]");
    ts_text_end_line(text);
}

/* What is printed cannot be taken back, so it never asks to be run again. */
static bool print(struct ts_analyser *analyser, void *context)
{
    const struct print_request *request = context;
    struct printer printer = {.text.descriptor = request->descriptor,
                              .namer.arena = &analyser->scratch};
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    ts_begin_at(analyser, request->origin, &unwinder);
    if (request->origin.capture)
        ts_unwind_next(&unwinder, &frame);
    while (ts_unwind_next(&unwinder, &frame))
        add_frame(&printer, &frame, unwinder.site ? unwinder.site->function : 0);
    end_fold(&printer);
    if (unwinder.end != TS_END_ROOT && unwinder.end != TS_END_COROUTINE)
        print_cut(&printer.text, unwinder.end);
    ts_namer_deinit(&printer.namer);
    return true;
}

/* Kept apart for the size of its buffer. */
__attribute__((noinline)) static void print_failure(int descriptor)
{
    print_cut(&(struct ts_text){.descriptor = descriptor}, TS_CUT_ARENA);
}

__attribute__((noinline)) void truestack_print_backtrace(int fd)
{
    struct ts_capture capture;
    ts_capture(&capture);
    if (!ts_with_analyser(print, &(struct print_request){{.capture = &capture}, fd}))
        print_failure(fd);
}

void truestack_print_backtrace_from(const ucontext_t *context, int fd)
{
    if (context && !ts_with_analyser(print, &(struct print_request){{.context = context}, fd}))
        print_failure(fd);
}
