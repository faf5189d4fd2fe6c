#include "shadow.h"

#include "core/base/sort.h"

const struct ts_symbol *true_function(const struct true_stack *stack, uint32_t address)
{
    const struct ts_image *image = stack->symbols->code.image;
    size_t count =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
    while (count && image->symbols[count - 1].kind != TS_SYMBOL_FUNCTION)
        count--;
    return count ? &image->symbols[count - 1] : NULL;
}

static void push(struct true_stack *stack, struct true_frame frame)
{
    frame.parent = stack->top;
    stack->top = g_memdup2(&frame, sizeof frame);
}

/* __gnu_thumb1_case_uqi returns to a case, and __riscv_save_0 with a lower sp. */
static bool returns_from(const struct true_stack *stack, const struct true_frame *frame,
                         const struct moment *now)
{
    const struct ts_symbol *callee = true_function(stack, frame->callee);
    if (callee && g_str_has_prefix(callee->name, "__gnu_thumb1_case"))
        return true_function(stack, now->pc) != callee;
    return now->pc == frame->pc &&
           (now->sp == frame->sp || (callee && g_str_has_prefix(callee->name, "__riscv_save")));
}

/* The effect of the previous instruction, which has led to `now`. */
static void follow(struct true_stack *stack, const struct moment *now)
{
    const struct moment *before = &stack->previous;
    uint32_t next = before->pc + before->length;
    if (now->pc == before->pc || (now->pc == next && !(stack->top && stack->top->pc == next)))
        return;
    for (struct true_frame *frame = stack->top; frame && !frame->exception; frame = frame->parent) {
        if (returns_from(stack, frame, now)) {
            stack->top = frame->parent;
            return;
        }
        if (!frame->is_optional)
            break;
    }
    const struct ts_symbol *callee = true_function(stack, now->pc);
    if (now->pc == next || ((now->link & ~1U) != next && now->second_link != next)) {
        /* FreeRTOS on RISC-V starts its first task by a return, on the task's stack. */
        if (callee && callee->address == now->pc && now->link == now->pc && stack->top &&
            stack->top->sp != now->sp)
            stack->top = NULL;
        return;
    }
    bool is_inside = stack->symbols->abi->has_modes && (!callee || callee->address != now->pc);
    if (!is_inside || !stack->has_far_jumps)
        push(stack, (struct true_frame){
                        .pc = next, .sp = before->sp, .callee = now->pc, .is_optional = is_inside});
}

/* `sp` need only be near the interrupted one. An ecall's handler returns to just after it. */
static bool is_resumed(const struct true_frame *frame, uint32_t pc, uint32_t sp)
{
    enum { NEAR = 128 };
    return pc - frame->pc <= 4 && sp - frame->sp + NEAR <= 2 * NEAR;
}

static void return_from_exception(struct true_stack *stack, uint32_t pc, uint32_t sp)
{
    struct true_frame *frame = stack->top;
    while (frame && !frame->exception)
        frame = frame->parent;
    if (frame)
        g_ptr_array_add(stack->suspended, frame);
    stack->top = NULL; /* A new task. */
    for (guint i = stack->suspended->len; i--;) {
        if (is_resumed(frame = stack->suspended->pdata[i], pc, sp)) {
            stack->top = frame->parent;
            g_ptr_array_remove_index(stack->suspended, i);
            break;
        }
    }
    stack->has_resumed = true;
    stack->resumed = (struct true_frame){.parent = stack->top, .pc = pc, .exception = 1};
}

static bool is_active(const struct true_stack *stack, uint32_t exception)
{
    for (const struct true_frame *frame = stack->top; frame; frame = frame->parent)
        if (frame->exception == exception)
            return true;
    return !exception;
}

static void advance_cortex_m(struct true_stack *stack, const struct moment *now)
{
    enum { ON_PSP = 0xc, STACKED_LR = 20, STACKED_PC = 24, STACKED_XPSR = 28 };
    const struct moment *before = &stack->previous;
    uint32_t vectors = (uint32_t)stack->symbols->code.image->code_ranges[0].start;
    bool enters = now->exception && now->pc + 1 == guest_word(vectors + 4 * now->exception) &&
                  (now->exception == before->exception ? now->pc != before->pc
                                                       : !is_active(stack, now->exception));
    if (!enters) {
        if (now->exception == before->exception)
            follow(stack, now);
        else
            return_from_exception(stack, now->pc, now->sp);
        return;
    }
    uint32_t frame = (now->link & ON_PSP) == ON_PSP ? now->psp : now->sp;
    uint32_t xpsr = guest_word(frame + STACKED_XPSR);
    struct moment interrupted = {.pc = guest_word(frame + STACKED_PC),
                                 .sp = frame + (now->link & 0x10 ? 32 : 104) + (xpsr >> 9 & 1) * 4,
                                 .link = guest_word(frame + STACKED_LR)};
    if ((xpsr & 0x1ff) == before->exception)
        follow(stack, &interrupted);
    else /* One handler follows straight on another. */
        return_from_exception(stack, interrupted.pc, interrupted.sp);
    push(stack, (struct true_frame){
                    .pc = interrupted.pc, .sp = interrupted.sp, .exception = now->exception});
}

static void advance_rv32(struct true_stack *stack, const struct moment *now, uint32_t mtvec)
{
    enum { MRET = 0x30200073, VECTORED = 1, VECTORS_SIZE = 32 };
    bool enters = now->pc - (mtvec & ~3U) < (mtvec & VECTORED ? VECTORS_SIZE : 1U) &&
                  now->pc != stack->previous.pc;
    struct moment reached = *now;
    reached.pc = enters ? now->mepc : now->pc;
    if ((guest_halfword(stack->previous.pc) | (uint32_t)guest_halfword(stack->previous.pc + 2)
                                                  << 16) == MRET)
        return_from_exception(stack, reached.pc, reached.sp);
    else
        follow(stack, &reached);
    if (enters)
        push(stack, (struct true_frame){.pc = reached.pc, .sp = reached.sp, .exception = 1});
}

void true_stack_advance(struct true_stack *stack, const struct moment *now, uint32_t mtvec)
{
    stack->has_resumed = false;
    if (stack->previous.pc && stack->symbols->abi->has_modes)
        advance_cortex_m(stack, now);
    else if (stack->previous.pc)
        advance_rv32(stack, now, mtvec);
    stack->previous = *now;
}
