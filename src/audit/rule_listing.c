#include "audit/rule_listing.h"

#include "audit/rule_text.h"
#include "audit/subject.h"
#include "symbols/object.h"

#include <inttypes.h>

struct listing {
    struct ts_subject *subject;
    FILE *out;
    size_t count;
    uint64_t asked; /* The address whose range is marked, or UINT64_MAX. */

    /* The range that is not yet printed. */
    struct ts_range range;
    const struct ts_rule *rule;
    char *text;
};

static void flush(struct listing *listing)
{
    if (!listing->text)
        return;
    uint64_t start = ts_binary_shown_address(listing->subject->binary, listing->range.start, NULL);
    fprintf(listing->out, "%c 0x%" PRIx64 "-0x%" PRIx64 "  %s\n",
            ts_range_holds(listing->range, listing->asked) ? '>' : ' ', start,
            start + listing->range.end - listing->range.start, listing->text);
    g_clear_pointer(&listing->text, g_free);
}

static char *site_text(const struct ts_abi *abi, const struct ts_site *site)
{
    if (!site || !site->rule)
        return g_strdup_printf("none     %s", !site            ? "the function is too large"
                                              : site->disputed ? "the sources disagree"
                                                               : "no source gives a rule");
    g_autofree char *rule = ts_rule_text(abi, site->rule);
    return g_strdup_printf("%-7s  %s", ts_rule_source_name(site->rule->source), rule);
}

static void add_instruction(struct listing *listing, struct ts_place place, unsigned length)
{
    struct ts_subject *subject = listing->subject;
    const struct ts_site *site =
        ts_site_at(&subject->code, (struct ts_pc){.address = place.address}, place.mode);
    bool adjoins = listing->text && listing->range.end == place.address;
    if (!adjoins || !site || !site->rule || site->rule != listing->rule) {
        g_autofree char *text = site_text(subject->abi, site);
        if (!adjoins || strcmp(text, listing->text) != 0) {
            flush(listing);
            listing->range.start = place.address;
            listing->text = g_steal_pointer(&text);
        }
    }
    listing->rule = site ? site->rule : NULL;
    listing->range.end = place.address + length;
}

/* Padding joins the ranges on its two sides. */
static void skip_padding(struct listing *listing, struct ts_place next)
{
    struct ts_place place = {listing->range.end, next.mode & TS_MODE_POINTER_BIT};
    struct ts_instruction instruction;
    while (listing->text && place.address < next.address &&
           ts_image_decode(listing->subject->image, place, &instruction) &&
           instruction.flags & TS_PADDING)
        place.address += instruction.length;
    if (place.address == next.address)
        listing->range.end = next.address;
}

static void list_function(struct listing *listing, const struct ts_function *function)
{
    struct ts_subject *subject = listing->subject;
    g_autofree char *name = ts_subject_name(subject, function);
    g_autofree char *printable = ts_printable(name), *path = ts_printable(subject->binary->path);
    fprintf(listing->out, "%s%s%s%s:\n", listing->count++ ? "\n" : "", printable,
            subject->binary->relocatable ? " in " : "", subject->binary->relocatable ? path : "");

    g_auto(ts_body) body;
    ts_body_init(&body, subject, function);
    if (body.incomplete || !body.proved ||
        (listing->asked != UINT64_MAX && ts_body_find(&body, listing->asked) == SIZE_MAX))
        ts_body_add_unreached(&body, subject);
    for (unsigned i = 0; i < body.steps->len && !subject->arenas.cache.exhausted; i++) {
        const struct ts_step *step = ts_body_step(&body, i);
        struct ts_place place = {step->address, step->mode};
        skip_padding(listing, place);
        add_instruction(listing, place, step->length);
    }
    flush(listing);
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

/* With `wanted`, finds the names that no symbol has: _start and NAME@plt. */
static void list_by_name(struct listing *listing, const char *wanted)
{
    struct ts_subject *subject = listing->subject;
    size_t count;
    const struct ts_function *functions = ts_subject_functions(subject, &count);
    for (size_t i = 0; i < count && !ferror(listing->out) && !subject->arenas.cache.exhausted;
         i++) {
        g_autofree char *name = wanted ? ts_subject_name(subject, &functions[i]) : NULL;
        if (!wanted || !strcmp(name, wanted))
            list_function(listing, &functions[i]);
    }
}

bool ts_list_rules(const struct ts_binary *binary, const char *wanted, FILE *out, size_t *count,
                   GError **error)
{
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    struct listing listing = {.subject = subject, .out = out, .asked = UINT64_MAX};
    if (wanted)
        list_by_symbol(&listing, wanted);
    if (wanted && !listing.count)
        list_by_address(&listing, wanted);
    if (!wanted ||
        (!listing.count && (!strcmp(wanted, "_start") || g_str_has_suffix(wanted, "@plt"))))
        list_by_name(&listing, wanted);
    *count += listing.count;
    return ts_subject_check_whole(subject, error);
}
