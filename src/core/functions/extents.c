#include "core/functions/extents.h"

#include "core/base/sort.h"
#include "core/flow/entry_flow.h"
#include "core/functions/declared.h"
#include "core/functions/hints.h"
#include "core/functions/jump_search.h"
#include "core/functions/named_parts.h"
#include "core/functions/stubs.h"
#include "core/functions/sweep.h"
#include "core/functions/symbol_lookup.h"
#include "core/image/tables.h"

enum {
    MAX_HOPS = 3, /* From a part to the part that jumps to it, and so on. */
    MAX_VENEER_DISTANCE = 1 << 14,
    MAX_PADDING = 64,      /* Between neighbours. */
    MAX_BLOCK_BEFORE = 512 /* The size of a block that is placed before its function's entry. */
};

static struct ts_piece *piece_at(struct ts_code *code, uint64_t address)
{
    struct ts_range gap;
    struct ts_piece *piece = ts_declared_at(code, address, &gap);
    if (!piece && gap.end)
        piece = ts_sweep_to(code, address, gap);
    return piece && piece->kind != TS_PIECE_DATA && piece->range.start <= address ? piece : NULL;
}

/* Whether `function` jumps into `part` in a way that no tail call would. */
static bool branches_into(struct ts_code *code, const struct ts_piece *function,
                          const struct ts_piece *part)
{
    size_t mark = code->scratch->used;
    struct ts_walk walk;
    struct ts_walk_request request = ts_request_for(
        code, (struct ts_place){function->range.start, function->mode}, function->range);
    bool branches = false, walked = ts_walk(code, &request, &walk);
    for (uint32_t i = 0; walked && i < walk.step_count && !branches; i++) {
        const struct ts_step *step = &walk.steps[i];
        branches = step->kind != TS_STEP_CALL && ts_range_holds(function->range, step->address) &&
                   ts_range_holds(part->range, step->destination) &&
                   (step->flags & TS_STEP_CONDITIONAL || !(step->flags & TS_STEP_FRAMELESS) ||
                    part->kind == TS_PIECE_FRAGMENT);
    }
    code->scratch->used = mark;
    return branches;
}

static struct ts_piece *neighbour(struct ts_code *code, const struct ts_piece *piece, bool after)
{
    unsigned step = code->image->abi->instruction_alignment;
    for (unsigned distance = 0; distance < MAX_PADDING; distance += step) {
        struct ts_piece *found =
            piece_at(code, after ? piece->range.end + distance : piece->range.start - 1 - distance);
        if (found)
            return found;
    }
    return NULL;
}

/* Short jumps are too like other bytes to be searched for, but can only come from nearby. */
static struct ts_piece *neighbour_that_jumps(struct ts_code *code, const struct ts_piece *piece)
{
    struct ts_piece *other = piece->range.end - piece->range.start <= MAX_BLOCK_BEFORE
                                 ? neighbour(code, piece, true)
                                 : NULL;
    if (other && other->kind <= TS_PIECE_INFERRED && branches_into(code, other, piece))
        return other;
    for (unsigned hop = 0; hop < MAX_HOPS && (piece->kind == TS_PIECE_FRAGMENT || !piece->certain);
         hop++) {
        if (!(other = neighbour(code, hop ? other : piece, false)))
            break;
        if (other->kind <= TS_PIECE_INFERRED && branches_into(code, other, piece))
            return other;
    }
    return NULL;
}

/* Compilers call what never returns, and jump only to their own `push %rax; call abort`. */
static bool only_aborts(const struct ts_piece *piece)
{
    enum { LONGEST = 8 };
    return !piece->returns && piece->range.end - piece->range.start < LONGEST;
}

/* A piece that jumps to `piece`, and so is of the same function. */
static struct ts_piece *find_jumper(struct ts_code *code, const struct ts_piece *piece)
{
    struct ts_jump_query query = {.into = piece->range,
                                  .except = piece->range,
                                  .conditional =
                                      piece->kind == TS_PIECE_INFERRED && !only_aborts(piece)};
    struct ts_table_entry before;
    uint64_t from = 0;
    if (ts_tables_entry_written_before(code->tables, piece->range.start, &before) &&
        (from = ts_jump_from(code, &query, before.range)))
        return piece_at(code, from);
    /* A signal's trampoline and a thread's root have FDEs of their own, and no parent. */
    struct ts_piece *jumper =
        piece->source == TS_FROM_CODE ? neighbour_that_jumps(code, piece) : NULL;
    bool worth_search = piece->kind == TS_PIECE_FRAGMENT ? piece->source != TS_FROM_TABLES
                                                         : piece->jumps_inside || !piece->certain;
    if (!jumper && (worth_search || code->extents->thorough) &&
        (from = ts_jump_from_anywhere(code, &query)))
        jumper = piece_at(code, from);
    const struct ts_routine *routine =
        from && jumper ? ts_routine_at(code, (struct ts_place){piece->range.start, piece->mode})
                       : NULL;
    if (!routine || (!query.conditional && routine->kind != TS_ROUTINE_NO_CALL))
        return jumper;
    /* What several functions share is one of its own: __syscall_error, _restgpr_31_x. */

    query.except_too = jumper->range;
    return ts_jump_from_anywhere(code, &query) ? NULL : jumper;
}

static const struct ts_piece *body_of(struct ts_code *code, struct ts_piece *piece, unsigned hops)
{
    bool may_be_part = piece->kind == TS_PIECE_FRAGMENT ||
                       (piece->kind == TS_PIECE_INFERRED && piece->source == TS_FROM_CODE);
    if (may_be_part && !piece->placed && hops < MAX_HOPS && code->image->abi->decode) {
        piece->placed = true;
        const struct ts_symbol *owner = ts_owner_by_name(code, piece->range.start);
        struct ts_piece *jumper = owner ? piece_at(code, owner->address) : find_jumper(code, piece);
        const struct ts_piece *body = jumper ? body_of(code, jumper, hops + 1) : NULL;
        if (body && body != piece && body->kind <= TS_PIECE_INFERRED)
            piece->parent = body;
        code->extents->no_entries = (struct ts_range){0};
    }
    return piece->parent ? piece->parent : piece;
}

static bool is_stub(struct ts_code *code, const struct ts_piece *body)
{
    uint64_t next;
    if (body->kind == TS_PIECE_STUB)
        return true;
    if (body->source == TS_FROM_SYMBOL)
        return ts_symbol_exactly_at(code->image, body->range.start, &next)->stub;
    struct ts_place start = {body->range.start, body->mode};
    struct ts_instruction jump;
    return ts_is_stub_among_code(code, start) ||
           (ts_is_register_jump(code->image, start, &jump) &&
            start.address - ts_hint_at(code, start.address).first_caller < MAX_VENEER_DISTANCE);
}

static void describe(struct ts_code *code, struct ts_piece *piece, struct ts_function *out)
{
    const struct ts_piece *body = body_of(code, piece, 0);
    *out = (struct ts_function){.entry = {body->range.start, body->mode},
                                .body = body->range,
                                .part = piece->range,
                                .source = body->source,
                                .certain = body->certain,
                                .among_data = body->among_data,
                                .stub = is_stub(code, body)};
}

bool ts_function_at(struct ts_code *code, uint64_t address, struct ts_function *out)
{
    struct ts_piece *piece = ts_extents_open(code) ? piece_at(code, address) : NULL;
    if (piece)
        describe(code, piece, out);
    return piece;
}

/* The first address of code from `address` on, or UINT64_MAX. */
static uint64_t next_code(const struct ts_image *image, uint64_t address)
{
    struct ts_code_range section;
    uint64_t next = UINT64_MAX;
    if (ts_image_code_range(image, address, &section))
        return address;
    size_t index = ts_count_up_to(image->code_ranges, image->code_range_count,
                                  sizeof *image->code_ranges, address);
    if (index < image->code_range_count)
        next = image->code_ranges[index].start;
    for (unsigned i = 0; i < image->segment_count; i++)
        if (image->segments[i].address > address && image->segments[i].address < next)
            next = image->segments[i].address;
    return next;
}

/* Where to go on after a declared piece: at its end, or at one that is nested in it. */
static uint64_t after_declared(struct ts_code *code, const struct ts_piece *piece, uint64_t address)
{
    struct ts_range gap;
    do
        ts_symbol_exactly_at(code->image, address, &address);
    while (address < piece->range.end && ts_declared_at(code, address, &gap) == piece);
    return address < piece->range.end ? address : piece->range.end;
}

bool ts_search_whole_image(struct ts_code *code)
{
    if (!ts_extents_open(code))
        return false;
    if (!code->extents->thorough)
        ts_search_all_calls(code);
    return code->extents->thorough = true;
}

bool ts_prepare_shared_search(struct ts_code *code)
{
    if (!ts_search_whole_image(code))
        return false;
    ts_index_far_jumps(code, (struct ts_range){0, UINT64_MAX});
    return !code->cache->exhausted;
}

bool ts_share_search(struct ts_code *code, const struct ts_code *prepared)
{
    code->tables = prepared->tables;
    if (!(code->extents = TS_NEW(code->cache, struct ts_extents, 1)))
        return false;
    *code->extents = *prepared->extents;
    code->extents->declared = code->extents->swept = code->extents->by_name = (struct ts_map){0};
    return true;
}

bool ts_function_next(struct ts_code *code, uint64_t *cursor, struct ts_function *out)
{
    if (!ts_search_whole_image(code))
        return false;
    while (*cursor != UINT64_MAX && !code->cache->exhausted) {
        struct ts_range gap;
        uint64_t address = *cursor;
        struct ts_piece *piece = ts_declared_at(code, address, &gap);
        if (piece)
            *cursor = after_declared(code, piece, address);
        else if (!gap.end)
            *cursor = next_code(code->image, address + 1);
        else
            *cursor = (piece = ts_sweep_to(code, address, gap)) ? piece->range.end : gap.end;
        if (*cursor <= address) /* Sections overlap in a damaged file. */
            *cursor = address + 1;
        if (piece && piece->kind != TS_PIECE_DATA && piece->range.start >= address) {
            describe(code, piece, out);
            return true;
        }
    }
    return false;
}
