#include "core/rules/interrupt_frame.h"

#include "core/flow/instructions.h"
#include "core/isa/operations.h"
#include "core/rules/entry_frames.h"

/* No C function saves this many registers in the order of struct pt_regs. */
enum { TELLING_RUN = 8, MAX_SEARCHED = 400, MAX_PENDING = 32 };

struct frame_path {
    uint64_t address;
    int64_t pushed; /* Since the search began. */
    bool in_callee;
};

struct interrupt_search {
    struct ts_code *code;
    const struct ts_abi *abi;
    bool returns_over_frame;
    struct ts_map seen;
    struct frame_path pending[MAX_PENDING];
    unsigned pending_count;
    struct ts_instruction instruction, other;
};

static int64_t offset_of(const struct ts_abi *abi, unsigned slot)
{
    unsigned index = 0;
    while (index < abi->core.count && abi->core.slots[index] != slot)
        index++;
    return (int64_t)index * abi->word_size;
}

/* Whether the first registers of struct pt_regs are pushed, or popped, from `address` on. */
static bool moves_registers(struct interrupt_search *search, uint64_t address, bool pushes)
{
    const struct ts_abi *abi = search->abi;
    struct ts_instruction *next = &search->other;
    for (unsigned i = 0; i < TELLING_RUN; i++, address += next->length) {
        unsigned reg = abi->core.slots[pushes ? TELLING_RUN - 1 - i : i];
        if (!ts_image_decode(search->code->image, (struct ts_place){address, 0}, next) ||
            next->transfer ||
            ts_pushed_by(abi, next) != (pushes ? abi->word_size : -abi->word_size) ||
            !((pushes ? ts_registers_read(next) : ts_registers_written(next)) & TS_BIT(reg)))
            return false;
    }
    return true;
}

/* If the instruction at `path` shows it, how far above its sp the interrupted pc is. */
static bool shows_frame(struct interrupt_search *search, struct frame_path path, int64_t *offset)
{
    const struct ts_abi *abi = search->abi;
    const struct ts_instruction *instruction = &search->instruction;
    int64_t pc = offset_of(abi, TS_SLOT_PC), pushed = ts_pushed_by(abi, instruction);
    if (instruction->flags & TS_ENDS_INTERRUPT)
        *offset = 0;
    else if (instruction->transfer == TS_TRANSFER_RETURN && search->returns_over_frame &&
             !path.in_callee)
        *offset = pc + abi->word_size;
    else if (pushed && moves_registers(search, path.address, pushed > 0))
        *offset = pushed > 0 ? pc - TELLING_RUN * abi->word_size : pc;
    else
        return false;
    return true;
}

/* `mov %rax, %rsp` goes on in the struct pt_regs that was just returned, or in its copy. */
static bool loses_sp(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    TS_EACH_OP (op, instruction)
        if (ts_op_written(op) == abi->sp &&
            (op->kind != TS_OP_ADD || op->b != TS_NO_REGISTER ||
             (op->a != abi->sp && op->a != abi->system_calls.result_register)))
            return true;
    return false;
}

static void add_path(struct interrupt_search *search, struct frame_path path)
{
    if (search->pending_count < MAX_PENDING)
        search->pending[search->pending_count++] = path;
}

static bool follow(struct interrupt_search *search, struct frame_path path, int64_t *offset)
{
    struct ts_code *code = search->code;
    struct ts_instruction *instruction = &search->instruction;
    while (search->seen.count < MAX_SEARCHED && !ts_map_get(&search->seen, path.address) &&
           ts_map_put(&search->seen, code->scratch, path.address, true) &&
           ts_image_decode(code->image, (struct ts_place){path.address, 0}, instruction)) {
        if (shows_frame(search, path, offset)) {
            *offset -= path.pushed;
            return true;
        }
        struct frame_path taken = {instruction->destination,
                                   path.pushed + ts_pushed_by(search->abi, instruction),
                                   path.in_callee};
        if (loses_sp(search->abi, instruction))
            return false;
        path.address += instruction->length;
        if (instruction->transfer == TS_TRANSFER_CALL &&
            ts_is_entry_code(code->image, taken.address)) {
            add_path(search, path);
            path = (struct frame_path){taken.address, taken.pushed, true};
        } else if (!ts_is_call(instruction)) {
            path.pushed = taken.pushed;
            if (instruction->transfer == TS_TRANSFER_JUMP)
                add_path(search, taken);
            if (instruction->transfer && instruction->condition == TS_ALWAYS)
                return false;
        }
    }
    return false;
}

bool ts_interrupt_frame_rule(struct ts_code *code, uint64_t address, bool returns_over_frame,
                             struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = code->image->abi;
    size_t mark = code->scratch->used;
    struct interrupt_search *search =
        ts_call_pushes_return(abi) ? TS_NEW(code->scratch, struct interrupt_search, 1) : NULL;
    if (!search)
        return false;
    search->code = code;
    search->abi = abi;
    search->returns_over_frame = returns_over_frame;
    int64_t offset = -1;
    add_path(search, (struct frame_path){address, 0, false});
    while (search->pending_count &&
           !follow(search, search->pending[--search->pending_count], &offset)) {}
    code->scratch->used = mark;
    /* Below 0, a system call's entry is still building the frame. */
    if (offset < 0 || offset > INT16_MAX)
        return false;
    ts_rule_begin(out, TS_RULE_INTERRUPTED, TS_FROM_RETURNS);
    out->rule.return_address = ts_expression_load(abi->sp, (int32_t)offset);
    out->rule.cfa = ts_expression_load(
        abi->sp, (int32_t)(offset + offset_of(abi, abi->sp) - offset_of(abi, TS_SLOT_PC)));
    return true;
}
