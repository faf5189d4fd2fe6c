#include "audit/rule_listing.h"

#include "audit/rule_text.h"
#include "audit/visit.h"
#include "base/parallel.h"
#include "symbols/object.h"

#include <inttypes.h>

struct listing {
    const struct ts_rules_request *request;
    struct ts_subject *subject;
    FILE *out;
    size_t count;
    uint64_t asked; /* The address whose range is marked, or UINT64_MAX. */
};

/* The listing of one function. */
struct range_printer {
    const struct listing *listing;
    struct ts_subject *subject;
    GString *out;

    /* The range that is not yet printed. */
    struct ts_range range;
    struct ts_site site;
    char *text;
};

static void flush(struct range_printer *printer)
{
    if (!printer->text)
        return;
    uint64_t start = ts_binary_shown_address(printer->subject->binary, printer->range.start, NULL);
    char addresses[48];
    snprintf(addresses, sizeof addresses, "%c 0x%" PRIx64 "-0x%" PRIx64 "  ",
             ts_range_holds(printer->range, printer->listing->asked) ? '>' : ' ', start,
             start + printer->range.end - printer->range.start);
    g_string_append_c(g_string_append(g_string_append(printer->out, addresses), printer->text),
                      '\n');
    g_clear_pointer(&printer->text, g_free);
}

static char *site_text(const struct range_printer *printer, const struct ts_site *site)
{
    enum { SOURCE_WIDTH = 7 };
    GString *text =
        g_string_new(site && site->rule ? ts_rule_source_name(site->rule->source) : "none");
    while (text->len < SOURCE_WIDTH)
        g_string_append_c(text, ' ');
    g_autofree char *rule =
        site && site->rule ? ts_rule_text(printer->subject->abi, site->rule) : NULL;
    g_string_append(g_string_append(text, "  "), rule             ? rule
                                                 : !site          ? "the function is too large"
                                                 : site->disputed ? "the sources disagree"
                                                                  : "no source gives a rule");
    if (site && printer->listing->request->with_cases)
        g_string_append_printf(text, "  (%s)", ts_rule_case_name(site));
    return g_string_free(text, FALSE);
}

static bool sites_agree(const struct ts_site *a, const struct ts_site *b)
{
    return a && b && a->rule && a->rule == b->rule && a->decided_by == b->decided_by;
}

/* Padding joins the ranges on its two sides. */
static void skip_padding(struct range_printer *printer, const struct ts_step *next)
{
    struct ts_place place = {printer->range.end, next->mode & TS_MODE_POINTER_BIT};
    struct ts_instruction instruction;
    while (printer->text && place.address < next->address &&
           ts_image_decode(printer->subject->image, place, &instruction) &&
           instruction.flags & TS_PADDING)
        place.address += instruction.length;
    if (place.address == next->address)
        printer->range.end = next->address;
}

/* It lasts until the next. */
static const struct ts_site *site_of(const struct range_printer *printer,
                                     const struct ts_step *step)
{
    return ts_site_at(&printer->subject->code, (struct ts_pc){.address = step->address},
                      step->mode);
}

static void add_step(struct range_printer *printer, const struct ts_step *step)
{
    skip_padding(printer, step);
    const struct ts_site *site = site_of(printer, step);
    bool adjoins = printer->text && printer->range.end == step->address;
    if (!adjoins || !sites_agree(site, &printer->site)) {
        g_autofree char *text = site_text(printer, site);
        if (!adjoins || strcmp(text, printer->text) != 0) {
            flush(printer);
            printer->range.start = step->address;
            printer->text = g_steal_pointer(&text);
        }
    }
    printer->site = site ? *site : (struct ts_site){0};
    printer->range.end = ts_step_end(step);
}

/* The last of the adjoining steps from `first` that the entry analysis sees no difference among. */
static size_t end_of_run(const struct ts_body *body, size_t first)
{
    const uint16_t doubts = TS_STEP_AFTER_CLONE | TS_STEP_OVERWRITTEN | TS_STEP_EXPOSED;
    size_t last = first;
    for (const struct ts_step *step = ts_body_step(body, first);
         last + 1 < body->steps->len && step[1].rule == step->rule &&
         step[1].address == ts_step_end(step) && !((step->flags | step[1].flags) & doubts) &&
         step->kind != TS_STEP_STOP && ts_range_holds(body->function->body, step->address);
         step++)
        last++;
    return last;
}

/* Where the entry analysis decides at both ends of such a run, the steps between are not asked. */
static void add_steps(struct range_printer *printer, const struct ts_body *body)
{
    for (size_t i = 0; i < body->steps->len && !ts_subject_gave_up(printer->subject);) {
        size_t last = end_of_run(body, i);
        const struct ts_step *step = ts_body_step(body, i++);
        add_step(printer, step);
        if (last > i && printer->site.confirmed && printer->site.rule == step->rule &&
            body->function->source != TS_FROM_CODE &&
            sites_agree(site_of(printer, ts_body_step(body, last)), &printer->site)) {
            printer->range.end = ts_step_end(ts_body_step(body, last));
            i = last + 1;
        }
        while (i <= last && !ts_subject_gave_up(printer->subject))
            add_step(printer, ts_body_step(body, i++));
    }
}

static void *describe_function(void *context, struct ts_body *body)
{
    const struct listing *listing = context;
    struct ts_subject *subject = body->subject;
    struct range_printer printer = {listing, subject, .out = g_string_new(NULL)};
    g_autofree char *name = ts_subject_name(subject, body->function);
    g_autofree char *printable = ts_printable(name);
    g_autofree char *path =
        subject->binary->relocatable ? ts_printable(subject->binary->path) : NULL;
    g_string_append_printf(printer.out, "%s%s%s:\n", printable, path ? " in " : "",
                           path ? path : "");
    if (!ts_walked_already(&subject->code, body->function))
        ts_walked_keep(&subject->code, body->function, body->flow ? &body->walk : NULL);
    if (body->incomplete || !body->proved ||
        (listing->asked != UINT64_MAX && ts_body_find(body, listing->asked) == SIZE_MAX))
        ts_body_add_unreached(body);
    add_steps(&printer, body);
    flush(&printer);
    return g_string_free(printer.out, FALSE);
}

static void print_function(void *context, void *text)
{
    struct listing *listing = context;
    fputs(listing->count++ ? "\n" : "", listing->out);
    fputs(text, listing->out);
    g_free(text);
}

static void list_function(struct listing *listing, const struct ts_function *function)
{
    g_auto(ts_body) body;
    ts_body_init(&body, listing->subject, function, false);
    print_function(listing, describe_function(listing, &body));
}

static void list_function_at(struct listing *listing, uint64_t address)
{
    struct ts_function function;
    if (ts_function_at(&listing->subject->code, address, &function))
        list_function(listing, &function);
}

static void list_by_symbol(struct listing *listing, const char *wanted)
{
    const struct ts_image *image = listing->subject->image;
    uint64_t listed = UINT64_MAX;
    for (size_t i = 0; i < image->symbol_count; i++) {
        const struct ts_symbol *symbol = &image->symbols[i];
        bool is_entry = symbol->kind == TS_SYMBOL_FUNCTION || symbol->kind == TS_SYMBOL_LABEL;
        if (symbol->address != listed &&
            (is_entry ? ts_symbol_is_called(symbol, wanted) : !strcmp(symbol->name, wanted)))
            list_function_at(listing, listed = symbol->address);
    }
}

/* Also takes FILE+0xADDRESS, as frames are named. In an object it may be in any section. */
static void list_by_address(struct listing *listing, const char *wanted)
{
    const struct ts_binary *binary = listing->subject->binary;
    const char *plus = g_strrstr(wanted, "+0x"), *digits = plus ? plus + 1 : wanted;
    char *end;
    uint64_t address = g_ascii_strtoull(digits, &end, 16);
    if (*end || end == digits)
        return;
    if (binary->image.abi->has_modes)
        address &= ~(uint64_t)TS_MODE_POINTER_BIT;
    if (!binary->relocatable)
        list_function_at(listing, listing->asked = address);
    for (size_t i = 0; binary->relocatable && i < binary->image.code_range_count; i++) {
        struct ts_code_range range = binary->image.code_ranges[i];
        if (address < range.end - range.start)
            list_function_at(listing, listing->asked = range.start + address);
    }
}

/* Finds the names that no symbol has: _start and NAME@plt. */
static void list_by_name(struct listing *listing, const char *wanted)
{
    size_t count;
    const struct ts_function *functions = ts_subject_functions(listing->subject, &count);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = ts_subject_name(listing->subject, &functions[i]);
        if (!strcmp(name, wanted))
            list_function(listing, &functions[i]);
    }
}

static void list_wanted(struct listing *listing, const char *wanted)
{
    if (!wanted) {
        ts_subject_visit(listing->subject,
                         &(struct ts_visitor){listing, describe_function, print_function, true});
        return;
    }
    list_by_symbol(listing, wanted);
    if (!listing->count)
        list_by_address(listing, wanted);
    if (!listing->count && (!strcmp(wanted, "_start") || g_str_has_suffix(wanted, "@plt")))
        list_by_name(listing, wanted);
}

struct rules_run {
    const struct ts_rules_request *request;
    bool shares_threads; /* Among the binaries, whose listings then wait their turn in memory. */
    size_t count;
    GError *error;
};

struct binary_listing {
    char *text;
    size_t count;
    GError *error;
};

static void *list_binary(void *context, void *state G_GNUC_UNUSED, size_t index)
{
    const struct rules_run *run = context;
    struct binary_listing *result = g_new0(struct binary_listing, 1);
    g_autoptr(ts_subject) subject = ts_subject_create(run->request->binaries->pdata[index]);
    subject->single_threaded = run->shares_threads;
    struct listing listing = {
        run->request, subject,
        run->shares_threads ? ts_memory_stream(&result->text) : run->request->out, 0, UINT64_MAX};
    list_wanted(&listing, run->request->wanted);
    if (run->shares_threads)
        fclose(listing.out);
    result->count = listing.count;
    ts_subject_check_whole(subject, &result->error);
    return result;
}

static void print_binary(void *context, size_t index G_GNUC_UNUSED, void *taken)
{
    struct rules_run *run = context;
    g_autofree struct binary_listing *result = taken;
    fputs(result->text ? result->text : "", run->request->out);
    free(result->text);
    run->count += result->count;
    if (!run->error)
        run->error = g_steal_pointer(&result->error);
    g_clear_error(&result->error);
}

bool ts_list_rules(const struct ts_rules_request *request, size_t *count, GError **error)
{
    unsigned threads = ts_threads_among(request->binaries->len);
    struct rules_run run = {request, threads > 1, 0, NULL};
    ts_run_jobs(&(struct ts_jobs){&run, request->binaries->len, 1, threads, .run = list_binary,
                                  .take = print_binary});
    *count = run.count;
    if (run.error)
        g_propagate_error(error, run.error);
    return !run.error;
}
