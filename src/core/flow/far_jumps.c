#include "core/flow/far_jumps.h"

#include "core/flow/instructions.h"

enum { MAX_SEARCHED = 600, MAX_PENDING = 64, NARROW = 2 };

struct link_search {
    struct ts_code *code;
    struct ts_map seen;
    struct link_path {
        struct ts_place place;
        bool link_lost;
        bool has_wide_jumps; /* So that a compiler would not have used a call. */
    } pending[MAX_PENDING];
    unsigned pending_count;
    enum ts_link_use found;
    bool is_function, returns;
    struct ts_instruction instruction;
};

static void add_path(struct link_search *search, struct link_path path)
{
    if (search->pending_count < MAX_PENDING)
        search->pending[search->pending_count++] = path;
}

/* Takes in one instruction. False if the path has no more to tell. */
static bool take_step(struct link_search *search, struct link_path *path)
{
    const struct ts_abi *abi = search->code->image->abi;
    const struct ts_instruction *instruction = &search->instruction;
    uint64_t read = ts_registers_read(instruction), written = ts_registers_written(instruction);
    int64_t pushed = ts_pushed_by(abi, instruction);
    bool reads_link = read & TS_BIT(abi->link);
    /* Compilers push only in a prologue. */
    if (pushed > 0 || (written & ~read & TS_BIT(abi->sp)) ||
        (reads_link && !instruction->transfer)) {
        search->is_function |= !path->link_lost;
        return false;
    }
    /* A leaf reads its arguments from the stack too, but keeps the link. */
    if (pushed < 0 || (path->link_lost && read & TS_BIT(abi->sp))) {
        search->found = TS_LINK_NO_FRAME;
        return false;
    }
    search->returns |= reads_link && !path->link_lost;
    path->has_wide_jumps |= instruction->length > NARROW && !ts_is_call(instruction);
    path->link_lost |= written & TS_BIT(abi->link);
    if (path->link_lost && !path->has_wide_jumps)
        search->found = TS_LINK_IGNORED;
    return !path->link_lost || !path->has_wide_jumps;
}

static void follow(struct link_search *search, struct link_path path)
{
    struct ts_code *code = search->code;
    struct ts_instruction *instruction = &search->instruction;
    while (search->seen.count < MAX_SEARCHED && !ts_map_get(&search->seen, path.place.address) &&
           ts_map_put(&search->seen, code->scratch, path.place.address, true) &&
           ts_image_decode(code->image, path.place, instruction) && take_step(search, &path)) {
        if (instruction->transfer == TS_TRANSFER_JUMP || instruction->transfer == TS_TRANSFER_CALL)
            add_path(search, (struct link_path){ts_destination(instruction), path.link_lost,
                                                path.has_wide_jumps});
        if (instruction->transfer && instruction->condition == TS_ALWAYS &&
            !ts_is_call(instruction))
            return;
        path.place = ts_place_after(path.place, instruction);
    }
}

enum ts_link_use ts_link_use_at(struct ts_code *code, struct ts_place place)
{
    if (!code->image->abi->linkage.jumps_far_by_call || place.mode == TS_MODE_UNKNOWN)
        return TS_LINK_USED;
    uintptr_t known = ts_map_get(&code->link_uses, ts_place_key(place));
    size_t mark = code->scratch->used;
    struct link_search *search = known ? NULL : TS_NEW(code->scratch, struct link_search, 1);
    if (!search)
        return known ? (enum ts_link_use)(known - 1) : TS_LINK_USED;
    search->code = code;
    add_path(search, (struct link_path){place, false, !place.mode});
    while (search->pending_count && !search->is_function && search->found != TS_LINK_NO_FRAME)
        follow(search, search->pending[--search->pending_count]);
    bool is_used = search->is_function || (search->returns && search->found != TS_LINK_NO_FRAME);
    enum ts_link_use use = is_used ? TS_LINK_USED : search->found;
    code->scratch->used = mark;
    ts_map_put(&code->link_uses, code->cache, ts_place_key(place), use + 1);
    return use;
}
