#include "core/functions/literals.h"

#include "core/functions/hints.h"
#include "core/functions/padding.h"
#include "core/isa/operations.h"

enum {
    LITERAL = 4,       /* The unit of a pool. */
    POOL_REACH = 4096, /* How far a load can be from its literal. */
    MAX_STRAYS = 64,   /* How many literals at a pool's end may be read by unreached code only. */
};

/* The span of the data in `room` that the trial's steps before it read. */
static struct ts_range span_of_data(const struct ts_trial *trial, struct ts_range room)
{
    const struct ts_walk *walk = &trial->walk;
    struct ts_range span = {room.end, 0};
    for (uint32_t i = 0; i < walk->reference_count; i++) {
        const struct ts_reference *reference = &walk->references[i];
        /* Where code pointers are odd, an even address is of data: adr r3, 1f; ldrd r2, [r3] */
        bool is_data = reference->kind != TS_REFERENCE_ADDRESS ||
                       (trial->start.mode && reference->address % LITERAL == 0 &&
                        reference->address - room.start < POOL_REACH / 4);
        if (!is_data || !ts_range_holds(room, reference->address) ||
            reference->from < trial->start.address || reference->from >= room.start)
            continue;
        uint64_t end = reference->address + (reference->size ? reference->size : LITERAL);
        span.start = reference->address < span.start ? reference->address : span.start;
        span.end = end > span.end ? end : span.end;
    }
    span.end = span.end < room.end ? span.end : room.end;
    return span;
}

/* Marks which of the words from `end` on are loaded by the code from `place` to `stop`. */
static uint64_t mark_strays(const struct ts_trial *trial, struct ts_place place, uint64_t stop,
                            uint64_t end)
{
    struct ts_instruction instruction;
    uint64_t strays = 0;
    while (place.address < stop) {
        const struct ts_step *step = ts_walk_step_at(&trial->walk, place.address);
        if (step || !ts_image_decode(trial->code->image, place, &instruction)) {
            place.address = step ? ts_step_end(step)
                                 : place.address + trial->code->image->abi->instruction_alignment;
            place.mode = trial->start.mode;
            continue;
        }
        TS_EACH_OP (op, &instruction) {
            uint64_t word = ((uint64_t)op->immediate - end) / LITERAL;
            if (op->kind == TS_OP_LOAD && op->flags & TS_OP_PC_RELATIVE &&
                op->a == TS_NO_REGISTER && word < MAX_STRAYS - 1)
                strays |= (op->size > LITERAL ? TS_BITS(0, 1) : 1) << word;
        }
        place = ts_place_after(place, &instruction);
    }
    return strays;
}

/* A pool follows all of its function's code, so what lies before it is the function's too, such as
 * landing pads. But in assembly, several functions may share one. */
uint64_t ts_pool_end(const struct ts_trial *trial, struct ts_place place, uint64_t limit)
{
    struct ts_code *code = trial->code;
    struct ts_range pool = span_of_data(trial, (struct ts_range){place.address, limit});
    if (!pool.end)
        return place.address;
    uint32_t size;
    struct ts_place hole = {ts_skip_padding(code, place, pool.start), place.mode};
    if (pool.start - place.address > POOL_REACH ||
        (hole.address < pool.start &&
         (ts_hint_at(code, hole.address).trust ||
          (ts_shape_at(trial, hole, &size) >= TS_SHAPE_RETURNS &&
           size * code->image->abi->instruction_alignment <= pool.start - hole.address))))
        return place.address;
    uint64_t from = pool.start - trial->start.address < POOL_REACH ? trial->start.address
                                                                   : pool.start - POOL_REACH;
    uint64_t strays = mark_strays(trial, (struct ts_place){from, place.mode}, pool.start, pool.end);
    for (; strays & 1 && pool.end + LITERAL <= limit; strays >>= 1)
        pool.end += LITERAL;
    return pool.end;
}
