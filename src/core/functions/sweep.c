#include "core/functions/sweep.h"

#include "core/flow/callees.h"
#include "core/functions/hints.h"
#include "core/functions/jump_search.h"
#include "core/functions/linear.h"
#include "core/functions/outline.h"
#include "core/functions/padding.h"
#include "core/functions/stubs.h"
#include "core/functions/symbol_lookup.h"
#include "core/isa/linkage.h"

enum {
    MAX_SWEEP = 1 << 16, /* From further off than this, get in step with the code afresh. */
    MAX_STUB = 16,       /* Instructions. */
    FUNCTION_ALIGNMENT = 16,
    WORD = 4,
    SMALL_POOL = 64,
    FEWEST_AFTER_TABLE = 24,
    STEPS_PER_BYTE = 16,        /* The most that may be spent on looking for code among data. */
    MAX_UNREACHED_PARTS = 2048, /* Bytes of those that jump among themselves. */
    FEWEST_AFTER_DATA = 4,      /* Instructions that it takes to tell a function from more data. */
};

/* Unclaimed code, looked at. */
struct candidate {
    struct ts_place place;
    struct ts_entry_hint hint;
    struct ts_function_bounds outline;
    uint64_t data_end; /* If it is known to be data, where the code resumes. */
};

struct sweep {
    struct ts_code *code;
    struct ts_range gap;
    uint64_t at;    /* Where the pieces so far end. */
    uint64_t limit; /* The next place that is known to start a piece. */
    uint16_t mode;  /* Of the latest code. */
    bool after_data, among_data;
    uint64_t data_start; /* Of data that nothing but doubtful code has followed. Or 0. */
    /* If its place is `at`, past any padding, it need not be walked again. */
    struct candidate next;
};

static void go_past(struct sweep *sweep, const struct ts_piece *piece)
{
    sweep->data_start = piece->since_data ? piece->range.end - piece->since_data : 0;
    sweep->at = piece->range.end;
    sweep->mode = piece->mode;
    sweep->after_data = piece->kind == TS_PIECE_DATA;
    sweep->among_data = sweep->after_data || piece->among_data;
}

static struct ts_piece *add_piece(struct sweep *sweep, struct ts_piece made)
{
    if (made.kind == TS_PIECE_DATA && !sweep->data_start)
        sweep->data_start = made.range.start;
    made.since_data = sweep->data_start ? (uint32_t)(made.range.end - sweep->data_start) : 0;
    struct ts_piece *piece = ts_swept_add(sweep->code, made);
    if (piece)
        go_past(sweep, piece);
    return piece;
}

/* Tries the likelier mode, and the other if that does not make a function. */
static void choose_mode(const struct sweep *sweep, struct ts_range before, struct candidate *found)
{
    struct ts_code *code = sweep->code;
    struct ts_place *place = &found->place;
    place->mode = !ts_looks_wide(code->image, (struct ts_range){place->address, sweep->limit});
    found->outline = ts_outline(code, *place, sweep->limit, before);
    bool is_good = place->mode ? found->outline.shape == TS_SHAPE_FRAMED
                               : found->outline.confirmed && found->outline.returns;
    if (is_good || found->outline.rejoins || place->address % WORD)
        return;
    struct ts_place other = {place->address, place->mode ^ TS_MODE_POINTER_BIT};
    struct ts_function_bounds outline = ts_outline(code, other, sweep->limit, before);
    if (outline.shape > found->outline.shape && outline.shape >= TS_SHAPE_RETURNS) {
        *place = other;
        found->outline = outline;
    }
}

/* Nearly any bytes decode in the narrow mode, so a table that comes before a wide function may seem
 * to be code that runs on through it. Returns where that function is, or 0. */
static uint64_t find_wide_function(const struct sweep *sweep, const struct candidate *found)
{
    enum { MAX_TRIES = 4 };
    struct ts_code *code = sweep->code;
    uint64_t at = found->place.address - found->place.address % WORD + WORD;
    if (!found->place.mode ||
        (found->outline.shape == TS_SHAPE_FRAMED && found->outline.confirmed) ||
        found->outline.changes_mode)
        return 0;
    for (unsigned tries = 0; at < found->outline.end && tries < MAX_TRIES; at += WORD) {
        if (!ts_looks_wide(code->image, (struct ts_range){at, sweep->limit}))
            continue;
        struct ts_function_bounds outline =
            ts_outline(code, (struct ts_place){at, 0}, sweep->limit, (struct ts_range){0});
        if (outline.shape >= TS_SHAPE_RETURNS && outline.confirmed &&
            outline.instructions >= FEWEST_AFTER_DATA)
            return at;
        tries++;
    }
    return 0;
}

static struct candidate examine(struct sweep *sweep, uint64_t address, struct ts_range before)
{
    struct ts_code *code = sweep->code;
    const struct candidate *latest = &sweep->next;
    if (latest->place.address == address && latest->outline.end > address &&
        latest->outline.end <= sweep->limit && !latest->outline.rejoins)
        return *latest;
    struct candidate found = {.hint = ts_hint_at(code, address)};
    found.place = (struct ts_place){address, found.hint.place.mode};
    if (found.place.mode == TS_MODE_UNKNOWN)
        found.place.mode = ts_declared_mode(code->image, address);
    if (found.place.mode != TS_MODE_UNKNOWN) {
        found.outline = ts_outline(code, found.place, sweep->limit, before);
    } else {
        choose_mode(sweep, before, &found);
        if (!found.hint.trust && (found.data_end = find_wide_function(sweep, &found)))
            found.outline.shape = TS_SHAPE_JUNK;
    }
    return sweep->next = found;
}

/* Compilers and macros leave a return that nothing reaches after some functions. */
static bool is_dead_return(const struct candidate *function, const struct candidate *next)
{
    const struct ts_function_bounds *outline = &function->outline;
    uint64_t address = next->place.address;
    return next->outline.instructions == 1 && next->outline.last_kind == TS_STEP_RETURN &&
           address == outline->end &&
           (next->outline.end - address == 1
                ? address % FUNCTION_ALIGNMENT && function->place.address % FUNCTION_ALIGNMENT == 0
                : outline->last_kind != TS_STEP_RETURN && outline->last_kind != TS_STEP_CALL &&
                      outline->is_system_call_stub);
}

/* Zeroes are a trap in RISC-V. */
static bool ends_like_constants(const struct sweep *sweep, const struct ts_function_bounds *outline)
{
    return ts_environment_of(sweep->code->image)->constants_among_code &&
           (outline->shape == TS_SHAPE_JUNK ||
            (outline->shape < TS_SHAPE_RETURNS && !outline->rejoins && outline->instructions > 1 &&
             outline->last_kind == TS_STEP_STOP));
}

/* Whether code that follows a function, and that its walk did not reach, is part of it: a landing
 * pad, a case of a table that was not understood, or what follows a call that never returns. */
static bool is_unreached_part(struct sweep *sweep, const struct candidate *next,
                              struct ts_range body, const struct ts_function_bounds *so_far)
{
    const struct ts_function_bounds *outline = &next->outline;
    uint64_t address = next->place.address, pointer = ts_pointer_to(sweep->code, address);
    if (outline->shape == TS_SHAPE_JUNK || outline->shape == TS_SHAPE_FRAMED ||
        outline->has_leading_nop || ends_like_constants(sweep, outline) ||
        (pointer && !ts_range_holds((struct ts_range){body.start, outline->end}, pointer)))
        return false;
    bool is_less_aligned = address % FUNCTION_ALIGNMENT && body.start % FUNCTION_ALIGNMENT == 0 &&
                           sweep->code->image->abi->instruction_alignment == 1;
    if (outline->rejoins || (so_far->loses_track && outline->shape != TS_SHAPE_RETURNS) ||
        (so_far->jumps_indirectly && (pointer || is_less_aligned)))
        return true;
    if (outline->shape == TS_SHAPE_RETURNS ||
        (outline->shape == TS_SHAPE_UNCLEAR && so_far->ends_in_pool && !so_far->jumps_indirectly) ||
        next->hint.source == TS_FROM_SYMBOL ||
        (address != body.end && address % FUNCTION_ALIGNMENT == 0 &&
         outline->shape == TS_SHAPE_UNCLEAR))
        return false;
    /* It is a cold part if another function jumps to it. More such parts may follow, and do so. */
    uint64_t horizon = sweep->limit - outline->end < MAX_UNREACHED_PARTS
                           ? sweep->limit
                           : outline->end + MAX_UNREACHED_PARTS;
    struct ts_jump_query query = {.into = {address, outline->end}, .except = {body.start, horizon}};
    return !ts_jump_from_anywhere(sweep->code, &query);
}

static bool is_nameless_after_symbol(const struct sweep *sweep, const struct candidate *function,
                                     uint64_t end, const struct candidate *next)
{
    return function->hint.source == TS_FROM_SYMBOL &&
           (next->place.address == end ||
            (next->place.address - end <= WORD && next->place.address % FUNCTION_ALIGNMENT)) &&
           next->hint.source != TS_FROM_SYMBOL && next->outline.shape != TS_SHAPE_JUNK &&
           next->outline.shape != TS_SHAPE_FRAMED && ts_names_every_function(sweep->code->image);
}

static uint64_t take_unreached_parts(struct sweep *sweep, const struct candidate *function)
{
    struct ts_range body = {function->place.address, function->outline.end};
    struct ts_function_bounds so_far = function->outline;
    /* Cold parts of many functions lie together, and what one does says nothing of the next. */
    bool may_be_cold = so_far.shape <= TS_SHAPE_UNCLEAR && !function->hint.trust;
    so_far.loses_track &= !may_be_cold;
    so_far.jumps_indirectly &= !may_be_cold;
    sweep->mode = function->place.mode;
    while (true) {
        uint64_t at =
            ts_skip_padding(sweep->code, (struct ts_place){body.end, sweep->mode}, sweep->limit);
        if (at == sweep->limit || ts_hint_at(sweep->code, at).trust)
            return body.end;
        struct candidate next = examine(sweep, at, body);
        if (!is_dead_return(function, &next) &&
            !is_nameless_after_symbol(sweep, function, body.end, &next) &&
            !is_unreached_part(sweep, &next, body, &so_far))
            return body.end;
        body.end = next.outline.end;
        so_far.loses_track |= next.outline.loses_track && !may_be_cold;
    }
}

static struct ts_piece piece_of(struct sweep *sweep, const struct candidate *found)
{
    const struct ts_entry_hint *hint = &found->hint;
    enum ts_shape shape = found->outline.shape;
    struct ts_piece piece = {.range = {found->place.address, found->outline.end},
                             .mode = found->place.mode,
                             .kind = TS_PIECE_FRAGMENT,
                             .source = hint->source,
                             .local_entry =
                                 ts_local_entry_offset(sweep->code->image, found->place.address),
                             .returns = found->outline.returns,
                             .among_data = sweep->among_data && hint->trust != TS_TRUST_SURE,
                             .jumps_inside = found->outline.jumps_inside};
    if (hint->trust && !hint->is_cold_part) {
        piece.kind = TS_PIECE_FUNCTION;
        piece.certain = hint->trust == TS_TRUST_SURE || shape >= TS_SHAPE_UNCLEAR;
    } else if (!hint->is_cold_part && shape >= TS_SHAPE_UNCLEAR) {
        bool is_whole = found->outline.has_leading_nop ||
                        (shape == TS_SHAPE_FRAMED && found->outline.returns) ||
                        ts_pointer_to(sweep->code, found->place.address);
        piece.kind = is_whole ? TS_PIECE_FUNCTION : TS_PIECE_INFERRED;
        piece.certain =
            shape == TS_SHAPE_FRAMED || (shape == TS_SHAPE_RETURNS && !sweep->after_data &&
                                         (found->outline.confirmed || is_whole));
    }
    piece.range.end = take_unreached_parts(sweep, found);
    return piece;
}

/* Any bytes may decode to a few instructions and a return, and the more so the more there are. */
static bool is_convincing(const struct candidate *found, uint64_t data_size)
{
    const struct ts_function_bounds *outline = &found->outline;
    unsigned fewest = data_size > SMALL_POOL ? FEWEST_AFTER_TABLE : FEWEST_AFTER_DATA;
    if (outline->shape == TS_SHAPE_FRAMED && outline->confirmed)
        fewest = FEWEST_AFTER_DATA;
    /* A function that never returns has only its frame and its length to show. */
    bool builds_frame = outline->shape == TS_SHAPE_FRAMED && data_size <= SMALL_POOL &&
                        outline->instructions >= FEWEST_AFTER_TABLE;
    return builds_frame || (outline->shape >= TS_SHAPE_RETURNS && outline->confirmed &&
                            outline->instructions >= fewest);
}

/* Where constants follow the code, they hold what look like calls and short functions, above all if
 * a call can be two bytes long. So only a call from before them counts. */
static bool is_constants(struct sweep *sweep, const struct candidate *found)
{
    const struct ts_entry_hint *hint = &found->hint;
    const struct ts_function_bounds *outline = &found->outline;
    uint64_t start = sweep->data_start ? sweep->data_start : sweep->at;
    if (!ts_environment_of(sweep->code->image)->constants_among_code ||
        (hint->trust && (hint->source != TS_FROM_CODE || hint->first_caller < start)) ||
        (outline->shape == TS_SHAPE_FRAMED && is_convincing(found, 0) &&
         (outline->last_kind == TS_STEP_RETURN || outline->instructions >= FEWEST_AFTER_TABLE))) {
        sweep->data_start = 0;
        return false;
    }
    return ends_like_constants(sweep, outline) ||
           ts_is_in_string(sweep->code->image, found->place.address + TS_STRING_RADIUS) ||
           (sweep->at - start > SMALL_POOL &&
            (outline->last_kind != TS_STEP_RETURN || !is_convincing(found, sweep->at - start)));
}

/* Where the next function starts after something that is not code, or else the limit. */
static uint64_t skip_junk(struct sweep *sweep, uint64_t at)
{
    unsigned step = sweep->code->image->abi->instruction_alignment;
    step = step == 1 ? FUNCTION_ALIGNMENT : step;
    while ((at = ts_skip_padding(sweep->code, (struct ts_place){at - at % step + step, sweep->mode},
                                 sweep->limit)) < sweep->limit) {
        struct candidate found = examine(sweep, at, (struct ts_range){0});
        if (found.data_end)
            return found.data_end;
        if (found.hint.trust || is_convincing(&found, at - sweep->at) ||
            sweep->code->cache->exhausted)
            break;
        at += found.outline.instructions / STEPS_PER_BYTE;
        /* A walk that gives up has cost the most of all. */
        if (found.outline.gave_up)
            at += at - sweep->at;
    }
    return at;
}

/* A lazy stub's slot leads back to its second half: jmp *SLOT; push $N; jmp PLT0
 * In a static program it leads to the same place, but only padding is there. */
static bool continues_stub(struct sweep *sweep, struct ts_place start, struct ts_place place)
{
    uint64_t slot, first_value;
    const struct ts_image *image = sweep->code->image;
    return ts_stub_slot(sweep->code, start, &slot) &&
           ts_image_read(image, slot, image->abi->word_size, &first_value) &&
           first_value == place.address &&
           ts_skip_padding(sweep->code, place, sweep->limit) == place.address;
}

static struct ts_piece stub_at(struct sweep *sweep, uint64_t address)
{
    struct ts_code *code = sweep->code;
    struct ts_entry_hint hint = ts_hint_at(code, address);
    struct ts_place start = {address, 0}, other = {address, TS_MODE_POINTER_BIT};
    bool is_bound = ts_is_bound_stub(code, start);
    if (!is_bound && code->image->abi->has_modes && (is_bound = ts_is_bound_stub(code, other)))
        start = other;
    struct ts_place place = start;
    struct ts_instruction instruction;
    for (unsigned count = 0; count < MAX_STUB && place.address < sweep->limit; count++) {
        if (!ts_image_decode(code->image, place, &instruction)) {
            place.address += code->image->abi->instruction_alignment;
            break;
        }
        place = ts_place_after(place, &instruction);
        if (instruction.transfer && !ts_is_call(&instruction) &&
            !continues_stub(sweep, start, place))
            break;
    }
    return (struct ts_piece){.range = {address, ts_skip_padding(code, place, sweep->limit)},
                             .mode = start.mode,
                             .kind = TS_PIECE_STUB,
                             .source = TS_FROM_CODE,
                             .certain = hint.trust || is_bound};
}

static void find_limit(struct sweep *sweep, uint64_t start)
{
    uint64_t hint = ts_first_hint(sweep->code, (struct ts_range){start + 1, sweep->gap.end});
    const struct ts_piece *piece =
        ts_swept_outermost(sweep->code, (struct ts_range){start, hint}, false);
    struct ts_range room = {start, piece ? piece->range.start : hint};
    /* A function takes the addresses only of its own labels, so one taken from afar is an entry. */
    uint64_t at = start - start % FUNCTION_ALIGNMENT + FUNCTION_ALIGNMENT, pointer;
    for (; at < room.end && at - start < MAX_SWEEP && sweep->code->extents->pointers.count;
         at += FUNCTION_ALIGNMENT)
        if ((pointer = ts_pointer_to(sweep->code, at)) && !ts_range_holds(room, pointer))
            room.end = at;
    sweep->limit = room.end;
    ts_spend(sweep->code, (room.end - start) >> (TS_PAGE_BITS + 3));
}

/* NULL at the end of the gap. */
static struct ts_piece *next_piece(struct sweep *sweep)
{
    struct ts_code *code = sweep->code;
    struct ts_code_range section;
    struct ts_piece *known = ts_swept_at(code, sweep->at);
    uint64_t start = sweep->at;
    if (!known) {
        start = ts_skip_padding(code, (struct ts_place){start, sweep->mode}, sweep->gap.end);
        known = ts_swept_outermost(
            code, (struct ts_range){sweep->at, start + (start < sweep->gap.end)}, false);
    }
    if (known) {
        go_past(sweep, known);
        return known;
    }
    if (start == sweep->gap.end || code->cache->exhausted)
        return NULL;
    if (start >= sweep->limit)
        find_limit(sweep, start);
    if (ts_image_code_range(code->image, start, &section) && section.stubs)
        return add_piece(sweep, stub_at(sweep, start));

    struct ts_range vectors = code->extents->vector_table;
    if (ts_range_holds(vectors, start)) {
        struct ts_piece *table = ts_swept_add(code, (struct ts_piece){.range = {start, vectors.end},
                                                                      .mode = sweep->mode,
                                                                      .kind = TS_PIECE_DATA});
        sweep->at = vectors.end;
        return table;
    }

    struct candidate found = examine(sweep, start, (struct ts_range){0});
    if (is_constants(sweep, &found))
        found = (struct candidate){.outline.end = start};
    bool is_shown = found.hint.trust;
    if (found.outline.end == start && is_shown)
        found.outline.end = sweep->limit; /* It is too much for a walk, or is not understood. */
    if (found.outline.end > start && (found.outline.shape != TS_SHAPE_JUNK || is_shown))
        return add_piece(sweep, piece_of(sweep, &found));
    return add_piece(sweep,
                     (struct ts_piece){.range = {start, found.data_end ? found.data_end
                                                                       : skip_junk(sweep, start)},
                                       .mode = sweep->mode,
                                       .kind = TS_PIECE_DATA});
}

/* Far from any hint, starts instead at a function that builds a frame, if one comes soon. */
static void skip_ahead(struct sweep *sweep, uint64_t goal)
{
    uint64_t at = goal - MAX_SWEEP / 2;
    at -= at % FUNCTION_ALIGNMENT;
    find_limit(sweep, at);
    for (struct ts_instruction instruction; at < goal && at < sweep->limit;) {
        if (!ts_image_decode(sweep->code->image, (struct ts_place){at, sweep->mode},
                             &instruction)) {
            at += sweep->code->image->abi->instruction_alignment;
            continue;
        }
        at += instruction.length;
        if (instruction.transfer != TS_TRANSFER_RETURN || instruction.condition != TS_ALWAYS)
            continue;
        at = ts_skip_padding(sweep->code, (struct ts_place){at, sweep->mode}, sweep->limit);
        if (at <= goal && at < sweep->limit && at % FUNCTION_ALIGNMENT == 0 &&
            examine(sweep, at, (struct ts_range){0}).outline.shape == TS_SHAPE_FRAMED) {
            sweep->at = at;
            break;
        }
    }
    sweep->limit = 0;
}

/* In a long PLT, starts instead at a stub just before the goal. Where instructions can start at any
 * byte, stubs are aligned. Elsewhere their sizes vary, but the middle of one is no stub. */
static void skip_stubs(struct sweep *sweep, uint64_t goal)
{
    enum { RUN_UP = 64 };
    uint64_t at = goal - RUN_UP;
    if (goal - sweep->at <= RUN_UP + FUNCTION_ALIGNMENT)
        return;
    if (sweep->code->image->abi->instruction_alignment == 1) {
        sweep->at = at - (at - sweep->gap.start) % FUNCTION_ALIGNMENT;
        return;
    }
    for (at -= at % WORD; at <= goal; at += WORD) {
        if (ts_is_bound_stub(sweep->code, (struct ts_place){at, 0}) &&
            !ts_is_bound_stub(sweep->code, (struct ts_place){at - WORD, 0})) {
            sweep->at = at;
            return;
        }
    }
}

struct ts_piece *ts_sweep_to(struct ts_code *code, uint64_t address, struct ts_range gap)
{
    struct ts_piece *piece = ts_swept_at(code, address);
    if (piece || !code->image->abi->decode)
        return piece;
    struct ts_code_range section;
    if (!ts_image_code_range(code->image, address, &section) || !section.stubs)
        ts_search_calls(code, address, gap);
    struct sweep sweep = {.code = code, .gap = gap, .mode = code->image->abi->has_modes};
    /* Going through a gap in order, the piece before is at hand. */
    if (address == gap.start || !(piece = ts_swept_at(code, address - 1))) {
        sweep.at = ts_last_hint(code, (struct ts_range){gap.start, address + 1});
        piece = ts_swept_outermost(code, (struct ts_range){sweep.at, address}, true);
    }
    if (piece)
        go_past(&sweep, piece);
    if (section.stubs)
        skip_stubs(&sweep, address);
    else if (address - sweep.at > MAX_SWEEP)
        skip_ahead(&sweep, address);
    while ((piece = next_piece(&sweep)) && piece->range.end <= address) {}
    return piece;
}
