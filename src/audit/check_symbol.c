#include "audit/check_symbol.h"

#include "core/base/sort.h"
#include "core/image/tables.h"

#include <inttypes.h>

static size_t symbols_up_to(const struct ts_image *image, uint64_t address)
{
    return ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
}

static bool share_an_fde(struct ts_subject *subject, uint64_t entry, uint64_t address)
{
    struct ts_table_entry table;
    return subject->code.tables && ts_tables_entry(subject->code.tables, entry, &table) &&
           table.source == TS_FROM_CFI && ts_range_holds(table.range, address);
}

/* Whether the function's code runs on at `end`, where its symbol says that it stops. What is only
 * jumped to, with no name, may as well be a cold part or a local function that was stripped. */
static bool runs_past(struct ts_subject *subject, const struct ts_body *body, uint64_t end)
{
    size_t count =
        ts_count_up_to(body->steps->data, body->steps->len, sizeof(struct ts_step), end - 1);
    if (!count || ts_symbol_at(subject->image, end))
        return false;
    const struct ts_step *last = ts_body_step(body, count - 1);
    if (ts_step_end(last) != end || count == body->steps->len || last[1].address != end)
        return ts_step_end(last) > end;
    if (last[1].flags & TS_STEP_PADDING && last->kind != TS_STEP_PLAIN)
        return false;
    bool falls = last->kind != TS_STEP_CALL && ts_step_goes_on(last);
    bool only_padding = true;
    for (const struct ts_step *step = last + 1;
         only_padding && step < last + 1 + body->steps->len - count &&
         ts_step_end(step - 1) == step->address;
         step++)
        only_padding = step->flags & TS_STEP_PADDING;
    return !only_padding && (falls || subject->binary->relocatable ||
                             share_an_fde(subject, body->function->entry.address, end));
}

/* The end of the instructions that follow on from `end` with nothing but padding between them. */
static uint64_t end_of_run(struct ts_subject *subject, const struct ts_body *body, uint64_t end)
{
    enum { MAX_PADDING = 64 };
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        const struct ts_symbol *symbol = ts_symbol_at(subject->image, step->address);
        if (ts_step_end(step) <= end)
            continue;
        if (step->address >= end + MAX_PADDING ||
            (symbol && symbol->kind != TS_SYMBOL_LABEL && step->address >= end))
            break;
        end = ts_step_end(step);
    }
    return end;
}

/* Another function that lies inside the symbol's size, wholly after all that the entry reaches.
 * One that ends where this does may be a second entry, which assembly often nests. */
static const struct ts_symbol *swallowed(const struct ts_subject *subject,
                                         const struct ts_body *body, const struct ts_symbol *symbol)
{
    const struct ts_image *image = subject->image;
    uint64_t end = symbol->address + symbol->size, reached = symbol->address + 1;
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        bool leads_on = step->flags & TS_STEP_FALLS_OUT ||
                        (step->kind == TS_STEP_JUMP && step->destination < end &&
                         ts_body_find(body, step->destination) == SIZE_MAX);
        if (step->address < end && leads_on)
            return NULL;
        if (step->address < end)
            reached = MAX(reached, ts_step_end(step));
    }
    for (size_t i = symbols_up_to(image, reached - 1); i < image->symbol_count; i++) {
        const struct ts_symbol *other = &image->symbols[i];
        if (other->address >= end)
            break;
        if (other->kind == TS_SYMBOL_FUNCTION)
            return other;
    }
    return NULL;
}

static uint64_t end_of_reach(const struct ts_body *body, uint64_t limit)
{
    size_t count =
        ts_count_up_to(body->steps->data, body->steps->len, sizeof(struct ts_step), limit - 1);
    return count ? ts_step_end(ts_body_step(body, count - 1)) : limit;
}

/* Where the symbol's size is wrong, says how, and where the function really ends. */
static char *size_fault(struct ts_subject *subject, const struct ts_body *body,
                        const struct ts_symbol *symbol, uint64_t *true_end)
{
    uint64_t end = symbol->address + symbol->size;
    const struct ts_symbol *other = swallowed(subject, body, symbol);
    struct ts_code_range section = {0};
    ts_image_code_range(subject->image, symbol->address, &section);
    if (other) {
        *true_end = end_of_reach(body, other->address);
        return g_strconcat("takes in ", other->name, NULL);
    }
    if (symbol->size > section.end - symbol->address) {
        *true_end = end_of_reach(body, section.end);
        return g_strdup("runs past the end of the section");
    }
    bool is_short = runs_past(subject, body, end);
    *true_end = is_short ? end_of_run(subject, body, end) : end;
    return is_short ? g_strdup("leaves out some of its code") : NULL;
}

/* Code that only a lost jump reaches lies after the function, under local labels. */
static uint64_t end_of_cases(struct ts_subject *subject, const struct ts_function *function)
{
    enum { WIDEST_PADDING = 64 };
    struct ts_code_range section = {0};
    uint64_t end = function->body.end;
    ts_image_code_range(subject->image, function->entry.address, &section);
    for (uint64_t at = end; at < MIN(section.end, end + WIDEST_PADDING); at++) {
        struct ts_function next;
        if (!ts_function_at(&subject->code, at, &next) || next.part.start < end)
            continue;
        const struct ts_symbol *symbol = ts_symbol_at(subject->image, next.part.start);
        if (next.certain || !symbol || symbol->global || symbol->kind != TS_SYMBOL_LABEL)
            break;
        end = next.part.end;
        at = end - 1;
    }
    return end;
}

uint64_t ts_body_end(const struct ts_body *body)
{
    struct ts_subject *subject = body->subject;
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, body->function->entry.address);
    uint64_t end = body->function->body.end;
    if (symbol && symbol->size)
        g_free(size_fault(subject, body, symbol, &end));
    else if (symbol && body->incomplete)
        end = end_of_cases(subject, body->function);
    return end;
}

/* An exported object whose bytes are a function that is called. */
static const struct ts_symbol *object_at(const struct ts_image *image, uint64_t address)
{
    for (size_t i = symbols_up_to(image, address); i-- && image->symbols[i].address == address;)
        if (image->symbols[i].kind == TS_SYMBOL_DATA && image->symbols[i].name[0] != '$')
            return &image->symbols[i];
    return NULL;
}

static char *describe(struct ts_subject *subject, const struct ts_body *body)
{
    uint64_t entry = body->function->entry.address, end;
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, entry);
    if (!symbol) {
        symbol = body->function->certain ? object_at(subject->image, entry) : NULL;
        return symbol ? g_strdup_printf(".type says that %s is an object, but it is called",
                                        symbol->name)
                      : NULL;
    }
    bool untyped = symbol->kind == TS_SYMBOL_LABEL;
    if (untyped && !symbol->global && !body->function->certain)
        return NULL;
    if (!symbol->size)
        return g_strdup_printf("%s has no %s; its code is %" PRIu64 " bytes", symbol->name,
                               untyped ? ".type and no .size" : ".size", ts_body_end(body) - entry);
    g_autofree char *fault = size_fault(subject, body, symbol, &end);
    if (fault)
        return g_strdup_printf("%s.size says that %s is %" PRIu64
                               " bytes, which %s; its code is %" PRIu64 " bytes",
                               untyped ? "there is no .type, and " : "", symbol->name, symbol->size,
                               fault, end - entry);
    return untyped ? g_strdup_printf("%s has no .type", symbol->name) : NULL;
}

void ts_check_symbol(const struct ts_body *body, GArray *findings)
{
    char *detail = describe(body->subject, body);
    if (detail)
        ts_findings_add(findings, body->function, TS_FINDING_SYMBOL, body->function->entry.address,
                        detail);
}
