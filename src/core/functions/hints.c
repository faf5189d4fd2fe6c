#include "core/functions/hints.h"

#include "core/base/sort.h"
#include "core/flow/far_jumps.h"
#include "core/functions/linear.h"
#include "core/functions/symbol_lookup.h"
#include "core/image/exidx.h"
#include "core/image/vectors.h"
#include "core/isa/linkage.h"

enum {
    CHUNK_BITS = 17,
    SEARCH_RADIUS = 1 << 20,
    MINOR_GAP = 1024,
    NEAR_LINK = 256,
    MAX_LABELS = 32, /* That are looked into, on the way to a typed symbol. */
    MAX_MAPPING_SYMBOLS = 8,
};

/* A place that calls seem to lead to. */
struct callee {
    struct callee *next;
    uint64_t address;
    uint64_t callers[2]; /* With their modes in bit 0, where there are modes. */
    uint8_t mode, caller_count;
    /* Its confidence, plus TS_TRUST_KINDS times the callers that this rests on. Threads that share
     * a search may each work it out, and agree. */
    uint8_t verdict;
    bool is_described;
};

static bool ends_flow(uint8_t transfer)
{
    return transfer == TS_TRANSFER_JUMP || transfer == TS_TRANSFER_INDIRECT_JUMP ||
           transfer == TS_TRANSFER_RETURN || transfer == TS_TRANSFER_TRAP;
}

static bool follows_return(const struct ts_image *image, struct ts_place place)
{
    uint8_t last;
    return ts_decodes_in_step(image, place, &last) && last == TS_TRANSFER_RETURN;
}

static struct callee *callees_in_page(const struct ts_code *code, uint64_t page)
{
    return (struct callee *)ts_map_get(&code->extents->called, page);
}

static struct callee *callee_at(const struct ts_code *code, uint64_t address)
{
    struct callee *callee = callees_in_page(code, address >> TS_PAGE_BITS);
    while (callee && callee->address != address)
        callee = callee->next;
    return callee;
}

static struct callee *add_callee(struct ts_code *code, struct ts_place place)
{
    uint64_t page = place.address >> TS_PAGE_BITS;
    struct callee *callee = callee_at(code, place.address);
    if (callee || !(callee = TS_NEW(code->cache, struct callee, 1)))
        return callee;
    *callee = (struct callee){
        .next = callees_in_page(code, page), .address = place.address, .mode = (uint8_t)place.mode};
    ts_map_put(&code->extents->called, code->cache, page, (uintptr_t)callee);
    return callee;
}

static void note_entry(struct ts_code *code, struct ts_place place)
{
    struct callee *callee = add_callee(code, place);
    if (callee)
        callee->is_described = true;
}

static void note_vector(void *code, const struct ts_vector *vector)
{
    note_entry(code, vector->handler);
}

/* A kernel lists the start of nearly every function, or the place just after its `endbr64`. */
static void note_traced_entries(struct ts_code *code)
{
    enum { LANDING = 4 };
    const struct ts_image *image = code->image;
    struct ts_instruction before;
    for (uint64_t at = image->traced_entries.start, entry;
         at < image->traced_entries.end && ts_image_pointer(image, at, &entry);
         at += image->abi->word_size) {
        bool has_landing = ts_image_decode(image, (struct ts_place){entry - LANDING, 0}, &before) &&
                           before.flags & TS_LANDING;
        note_entry(code, (struct ts_place){entry - (has_landing ? LANDING : 0), 0});
    }
}

/* Where functions have descriptors, each one has. */
static void note_descriptors(struct ts_code *code)
{
    const struct ts_image *image = code->image;
    struct ts_place place;
    for (uint64_t at = image->descriptors.start;
         at < image->descriptors.end && ts_image_segment(image, at); at += image->abi->word_size) {
        if (ts_image_function_pointer(image, at, &place))
            note_entry(code, place);
    }
}

static void note_call(void *context, const struct ts_branch *call)
{
    enum { LONGEST_CALL = 5 };
    struct ts_code *code = context;
    uint64_t to = call->to.address;
    const struct ts_segment *segment = ts_image_segment(code->image, to);
    /* A call of the next instruction only reads the pc. One of itself is yet to be relocated. */
    if (!segment || !segment->executable || to - call->from.address <= LONGEST_CALL)
        return;
    if (call->only_points) {
        ts_map_put(&code->extents->pointers, code->cache, to, (uintptr_t)call->from.address);
        return;
    }
    struct callee *callee = add_callee(code, call->to);
    if (callee && !callee->is_described && callee->caller_count < TS_COUNT(callee->callers))
        callee->callers[callee->caller_count++] = call->from.address | call->from.mode;
}

uint64_t ts_pointer_to(const struct ts_code *code, uint64_t address)
{
    uint64_t from = ts_map_get(&code->extents->pointers, address);
    return from && ts_is_instruction(code->image, (struct ts_place){from, 0}) ? from : 0;
}

static void search_chunks(struct ts_code *code, uint64_t first, uint64_t last)
{
    struct ts_map *searched = &code->extents->searched;
    if (!searched->count) {
        note_descriptors(code);
        note_traced_entries(code);
        if (ts_environment_of(code->image) == &ts_bare_metal)
            ts_each_vector(code->image, note_vector, code);
    }
    for (uint64_t chunk = first >> CHUNK_BITS; chunk <= last >> CHUNK_BITS; chunk++) {
        if (ts_map_get(searched, chunk) || !ts_map_put(searched, code->cache, chunk, true))
            continue;
        struct ts_range within = {chunk << CHUNK_BITS, (chunk + 1) << CHUNK_BITS};
        ts_scan_branches(
            code->image, within,
            (struct ts_branch_search){.calls = true, .found = note_call, .context = code});
    }
}

bool ts_gap_is_minor(const struct ts_image *image, struct ts_range gap)
{
    return gap.end - gap.start < MINOR_GAP && (image->eh_frame_hdr.size || image->symbol_count) &&
           !image->exidx.size;
}

void ts_search_calls(struct ts_code *code, uint64_t address, struct ts_range gap)
{
    uint64_t radius = ts_gap_is_minor(code->image, gap) ? 0 : SEARCH_RADIUS;
    if (!code->extents->thorough)
        search_chunks(code, address < radius ? 0 : address - radius,
                      address + radius < address ? UINT64_MAX : address + radius);
}

void ts_search_all_calls(struct ts_code *code)
{
    for (unsigned i = 0; i < code->image->segment_count; i++) {
        const struct ts_segment *segment = &code->image->segments[i];
        if (segment->executable && segment->size)
            search_chunks(code, segment->address, segment->address + segment->size - 1);
    }
}

/* Two real calls make a place sure, and so does one if the code before cannot run into it. */
static enum ts_trust trust_in(const struct ts_image *image, struct callee *callee)
{
    unsigned verdict = __atomic_load_n(&callee->verdict, __ATOMIC_RELAXED);
    if (callee->is_described)
        return TS_TRUST_SURE;
    if (verdict / TS_TRUST_KINDS == callee->caller_count)
        return verdict % TS_TRUST_KINDS;
    unsigned calls = 0;
    for (unsigned i = 0; i < callee->caller_count; i++) {
        uint16_t mode = image->abi->has_modes ? callee->callers[i] & TS_MODE_POINTER_BIT : 0;
        calls += ts_is_instruction(image, (struct ts_place){callee->callers[i] - mode, mode});
    }
    uint8_t last;
    uint64_t start = callee->address - TS_LOCAL_ENTRY;
    if (!ts_local_entry_offset(image, start))
        start = callee->address;
    bool in_step =
        calls && ts_decodes_in_step(image, (struct ts_place){start, callee->mode}, &last);

    enum ts_trust trust = in_step && (calls > 1 || ends_flow(last)) ? TS_TRUST_SURE
                          : calls                                   ? TS_TRUST_LIKELY
                                                                    : TS_TRUST_NONE;
    __atomic_store_n(&callee->verdict, callee->caller_count * TS_TRUST_KINDS + trust,
                     __ATOMIC_RELAXED);
    return trust;
}

/* Where the function starts that is called at `address`. */
static uint64_t start_of_callee(const struct ts_image *image, uint64_t address)
{
    return address - ts_local_entry_offset(image, address - TS_LOCAL_ENTRY);
}

/* bl 1f; ...; 1: in a function that has a type but no size. Were it a function, it would be named.
 */
static bool is_link_within_symbol(const struct ts_image *image, const struct callee *callee)
{
    const struct ts_symbol *symbols = image->symbols;
    size_t after = ts_count_up_to(symbols, image->symbol_count, sizeof *symbols, callee->address),
           before = after;
    while (before && symbols[before - 1].kind > TS_SYMBOL_LABEL &&
           after - before < MAX_MAPPING_SYMBOLS)
        before--;
    const struct ts_symbol *symbol = before ? &symbols[before - 1] : NULL;
    if (!symbol || symbol->kind != TS_SYMBOL_FUNCTION || symbol->size || callee->is_described)
        return false;
    struct ts_range own = {symbol->address,
                           after < image->symbol_count ? symbols[after].address : UINT64_MAX};
    return callee->caller_count == 1 && ts_range_holds(own, callee->callers[0]) &&
           callee->address - callee->callers[0] + NEAR_LINK < 2 * (uint64_t)NEAR_LINK &&
           ts_names_every_function(image);
}

static struct ts_entry_hint called_at(struct ts_code *code, uint64_t address)
{
    const struct ts_image *image = code->image;
    struct ts_entry_hint hint = {.place = {address, TS_MODE_UNKNOWN}, .source = TS_FROM_CODE};
    struct callee *callee = callee_at(code, address);
    if (!callee && ts_has_global_entries(image->abi) &&
        (callee = callee_at(code, address + TS_LOCAL_ENTRY)) &&
        !ts_local_entry_offset(image, address))
        callee = NULL;
    if (callee && !is_link_within_symbol(image, callee) &&
        ts_link_use_at(code, (struct ts_place){callee->address, callee->mode}) !=
            TS_LINK_NO_FRAME &&
        (hint.trust = trust_in(image, callee))) {
        hint.place.mode = callee->mode;
        hint.first_caller = callee->is_described ? 0 : callee->callers[0];
    }
    return hint;
}

static bool exidx_starts_at(const struct ts_image *image, uint64_t address)
{
    size_t index;
    if (!image->exidx.size || !ts_exidx_find(image, address, &index))
        return false;
    struct ts_exidx_entry entry = ts_exidx_entry(image, index);
    return entry.range.start == address && entry.can_unwind;
}

static bool is_named_by_headers(const struct ts_code *code, uint64_t address, struct ts_place *out)
{
    for (unsigned i = 0; i < TS_COUNT(code->extents->roots); i++) {
        if (address && address == code->extents->roots[i].address) {
            *out = code->extents->roots[i];
            return true;
        }
    }
    return false;
}

struct ts_entry_hint ts_hint_at(struct ts_code *code, uint64_t address)
{
    const struct ts_image *image = code->image;
    struct ts_range *no_symbols = &code->extents->no_symbols;
    const struct ts_symbol *symbol = NULL;
    if (!ts_range_holds(*no_symbols, address)) {
        symbol = ts_symbol_exactly_at(image, address, &no_symbols->end);
        no_symbols->start = address + (symbol != NULL);
    }
    if (symbol && (symbol->kind <= TS_SYMBOL_COLD_PART || symbol->stub))
        return (struct ts_entry_hint){{address, symbol->mode},
                                      TS_TRUST_SURE,
                                      TS_FROM_SYMBOL,
                                      symbol->kind == TS_SYMBOL_COLD_PART,
                                      0};
    struct ts_entry_hint hint = called_at(code, address);
    if (is_named_by_headers(code, address, &hint.place)) {
        hint.first_caller = 0;
        hint.trust = TS_TRUST_SURE;
    } else if (exidx_starts_at(image, address)) {
        hint.trust = TS_TRUST_SURE;
        hint.source = TS_FROM_TABLES;
    }
    /* A label that other files can see is meant to be called. One that they cannot, such as a
     * loop's, only names what is found to start there anyway. */
    if (symbol && symbol->kind == TS_SYMBOL_LABEL) {
        hint.source = TS_FROM_SYMBOL;
        if (symbol->global && !hint.trust && ts_declared_data_end(image, address) == address)
            hint.trust =
                follows_return(image, (struct ts_place){address, ts_declared_mode(image, address) ==
                                                                     TS_MODE_POINTER_BIT})
                    ? TS_TRUST_SURE
                    : TS_TRUST_LIKELY;
    }
    return hint;
}

/* The search for the sure hint in `range` that is nearest one of its ends. Each one that is
 * found narrows the range. */
struct nearest {
    struct ts_code *code;
    struct ts_range range;
    bool backwards;
};

static bool consider(struct nearest *nearest, uint64_t address)
{
    if (!ts_range_holds(nearest->range, address) ||
        ts_hint_at(nearest->code, address).trust != TS_TRUST_SURE)
        return false;
    *(nearest->backwards ? &nearest->range.start : &nearest->range.end) = address;
    return true;
}

static void consider_symbols(struct nearest *nearest)
{
    const struct ts_image *image = nearest->code->image;
    uint64_t from = nearest->backwards ? nearest->range.end : nearest->range.start;
    size_t i =
        from ? ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, from - 1)
             : 0;
    unsigned labels = 0;
    for (i -= nearest->backwards; i < image->symbol_count; i = nearest->backwards ? i - 1 : i + 1) {
        const struct ts_symbol *symbol = &image->symbols[i];
        bool is_label = symbol->kind == TS_SYMBOL_LABEL;
        if (!ts_range_holds(nearest->range, symbol->address) ||
            ((symbol->kind < TS_SYMBOL_LABEL || (is_label && labels++ < MAX_LABELS)) &&
             consider(nearest, symbol->address)))
            return;
    }
}

static void consider_exidx(struct nearest *nearest)
{
    const struct ts_image *image = nearest->code->image;
    size_t index = 0;
    ts_exidx_find(image, nearest->backwards ? nearest->range.end - 1 : nearest->range.start,
                  &index);
    /* Of two entries in a row, one can unwind, or else the linker would have merged them. */
    for (size_t i = index ? index - 1 : 0; i <= index + 2 && i < ts_exidx_count(image); i++)
        consider(nearest, ts_exidx_entry(image, i).range.start);
}

static void consider_callees(struct nearest *nearest)
{
    const struct ts_code *code = nearest->code;
    const struct ts_range *range = &nearest->range;
    uint64_t page =
        (nearest->backwards ? range->end + TS_LOCAL_ENTRY : range->start) >> TS_PAGE_BITS;
    for (unsigned count = 0;
         count < SEARCH_RADIUS >> TS_PAGE_BITS && page >= range->start >> TS_PAGE_BITS &&
         page <= (range->end + TS_LOCAL_ENTRY) >> TS_PAGE_BITS;
         count++, page = nearest->backwards ? page - 1 : page + 1)
        for (struct callee *callee = callees_in_page(code, page); callee; callee = callee->next)
            if (callee->address >= range->start && callee->address < range->end + TS_LOCAL_ENTRY)
                consider(nearest, start_of_callee(code->image, callee->address));
}

static struct ts_range narrow(struct ts_code *code, struct ts_range range, bool backwards)
{
    struct nearest nearest = {code, range, backwards};
    if (range.start < range.end) {
        for (unsigned i = 0; i < TS_COUNT(code->extents->roots); i++)
            consider(&nearest, code->extents->roots[i].address);
        consider_symbols(&nearest);
        consider_exidx(&nearest);
        consider_callees(&nearest);
    }
    return nearest.range;
}

uint64_t ts_first_hint(struct ts_code *code, struct ts_range range)
{
    return narrow(code, range, false).end;
}

uint64_t ts_last_hint(struct ts_code *code, struct ts_range range)
{
    return narrow(code, range, true).start;
}
