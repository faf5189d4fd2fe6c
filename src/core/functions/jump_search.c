#include "core/functions/jump_search.h"

#include "core/base/sort.h"
#include "core/functions/linear.h"

enum {
    NEAR = 1 << 12, /* Jumps shorter than this are looked for only when they are asked about. */
    MAX_JUMP_SEARCH = 1 << 26,
};

struct ts_far_jump {
    uint64_t to, from;
    uint8_t mode;
    bool conditional;
};

struct jump_search {
    const struct ts_image *image;
    const struct ts_jump_query *query;
    uint64_t found;
};

static void try_jump(void *context, const struct ts_branch *jump)
{
    struct jump_search *search = context;
    const struct ts_jump_query *query = search->query;
    if (!search->found && ts_range_holds(query->into, jump->to.address) &&
        !ts_range_holds(query->except, jump->from.address) &&
        !ts_range_holds(query->except_too, jump->from.address) &&
        (jump->conditional || !query->conditional) && ts_is_instruction(search->image, jump->from))
        search->found = jump->from.address;
}

uint64_t ts_jump_from(struct ts_code *code, const struct ts_jump_query *query,
                      struct ts_range within)
{
    enum { BYTES_FOR_A_UNIT = 256 };
    struct jump_search search = {code->image, query, 0};
    if (ts_spend(code, (within.end - within.start) / BYTES_FOR_A_UNIT))
        ts_scan_branches(code->image, within,
                         (struct ts_branch_search){.found = try_jump, .context = &search});
    return search.found;
}

static void note_far_jump(void *context, const struct ts_branch *jump)
{
    struct ts_code *code = context;
    const struct ts_segment *segment = ts_image_segment(code->image, jump->to.address);
    if (jump->to.address - jump->from.address + NEAR < 2 * (uint64_t)NEAR || !segment ||
        !segment->executable)
        return;
    struct ts_far_jump *added = TS_APPEND(code->cache, code->extents->far_jumps);
    if (added)
        *added = (struct ts_far_jump){jump->to.address, jump->from.address,
                                      (uint8_t)jump->from.mode, jump->conditional};
}

static struct ts_range around(struct ts_range range, uint64_t radius)
{
    return (struct ts_range){range.start < radius ? 0 : range.start - radius,
                             range.end + radius < radius ? UINT64_MAX : range.end + radius};
}

void ts_index_far_jumps(struct ts_code *code, struct ts_range within)
{
    struct ts_extents *extents = code->extents;
    if (extents->has_far_jumps)
        return;
    extents->has_far_jumps = true;
    ts_scan_branches(code->image, within,
                     (struct ts_branch_search){.found = note_far_jump, .context = code});
    if (!ts_sort(extents->far_jumps.items, extents->far_jumps.count, sizeof(struct ts_far_jump),
                 code->scratch))
        extents->far_jumps.count = 0;
}

uint64_t ts_jump_from_anywhere(struct ts_code *code, const struct ts_jump_query *query)
{
    struct ts_extents *extents = code->extents;
    ts_index_far_jumps(code, around(query->into, extents->thorough ? UINT64_MAX : MAX_JUMP_SEARCH));
    struct jump_search search = {code->image, query, 0};
    const struct ts_far_jump *jumps = extents->far_jumps.items;
    for (size_t i =
             ts_count_up_to(jumps, extents->far_jumps.count, sizeof *jumps, query->into.start - 1);
         i < extents->far_jumps.count && jumps[i].to < query->into.end; i++)
        try_jump(&search, &(struct ts_branch){.from = {jumps[i].from, jumps[i].mode},
                                              .to = {jumps[i].to, 0},
                                              .conditional = jumps[i].conditional});
    return search.found ? search.found : ts_jump_from(code, query, around(query->into, NEAR));
}
