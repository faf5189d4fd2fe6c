#include "core/flow/far_jumps.h"

#include "core/flow/instructions.h"

enum { MAX_SEARCHED = 600, MAX_PENDING = 64, NARROW = 2 };

struct link_search {
    struct ts_code *code;
    struct ts_map seen;
    struct link_path {
        struct ts_place place;
        bool link_lost;
    } pending[MAX_PENDING];
    unsigned pending_count;
    enum ts_link_use found;
    bool is_function;
    struct ts_instruction instruction;
};

static void add_path(struct link_search *search, struct ts_place place, bool link_lost)
{
    if (search->pending_count < MAX_PENDING)
        search->pending[search->pending_count++] = (struct link_path){place, link_lost};
}

/* Compilers push only in a prologue, and have a wide jump wherever they have wide instructions. */
static bool starts_like_function(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    return ts_pushed_by(abi, instruction) > 0 ||
           ts_registers_read(instruction) & TS_BIT(abi->link) ||
           (instruction->length > NARROW && !ts_is_call(instruction));
}

static void follow(struct link_search *search, struct link_path path)
{
    struct ts_code *code = search->code;
    const struct ts_abi *abi = code->image->abi;
    struct ts_instruction *instruction = &search->instruction;
    while (search->seen.count < MAX_SEARCHED && !ts_map_get(&search->seen, path.place.address) &&
           ts_map_put(&search->seen, code->scratch, path.place.address, true) &&
           ts_image_decode(code->image, path.place, instruction)) {
        if (starts_like_function(abi, instruction)) {
            search->is_function |= !path.link_lost;
            return;
        }
        /* A leaf reads its arguments from the stack too, but then returns through the link. */
        if (ts_pushed_by(abi, instruction) < 0 ||
            (path.link_lost && ts_registers_read(instruction) & TS_BIT(abi->sp))) {
            search->found = TS_LINK_NO_FRAME;
            return;
        }
        if (ts_registers_written(instruction) & TS_BIT(abi->link)) {
            path.link_lost = true;
            search->found = TS_LINK_IGNORED;
        }
        if (instruction->transfer == TS_TRANSFER_JUMP || instruction->transfer == TS_TRANSFER_CALL)
            add_path(search, ts_destination(instruction), path.link_lost);
        if (instruction->transfer && instruction->condition == TS_ALWAYS &&
            !ts_is_call(instruction))
            return;
        path.place = ts_place_after(path.place, instruction);
    }
}

enum ts_link_use ts_link_use_at(struct ts_code *code, struct ts_place place)
{
    if (!code->image->abi->linkage.jumps_far_by_call || place.mode != TS_MODE_POINTER_BIT)
        return TS_LINK_USED;
    uintptr_t known = ts_map_get(&code->link_uses, place.address);
    size_t mark = code->scratch->used;
    struct link_search *search = known ? NULL : TS_NEW(code->scratch, struct link_search, 1);
    if (!search)
        return known ? (enum ts_link_use)(known - 1) : TS_LINK_USED;
    search->code = code;
    add_path(search, place, false);
    while (search->pending_count && !search->is_function && search->found != TS_LINK_NO_FRAME)
        follow(search, search->pending[--search->pending_count]);
    enum ts_link_use use = search->is_function ? TS_LINK_USED : search->found;
    code->scratch->used = mark;
    ts_map_put(&code->link_uses, code->cache, place.address, use + 1);
    return use;
}
