/* The hard cases of function extents, for every architecture. With -DMARKS, each MARK becomes a
 * label mark_NAME, from which the test takes the right answers. */
#if defined(__x86_64__) || defined(__i386__)
#ifdef __x86_64__
#define ENTER push %rbx
#define LEAVE pop %rbx
#else
#define ENTER sub $12, %esp
#define LEAVE add $12, %esp
#endif
#define WORK add $1, %eax
#define RETURN ret
#define CALL(to) call to
#define JUMP(to) jmp to
#define BRANCH(to) test %eax, %eax; je to
#elif defined(__aarch64__)
#define ENTER stp x29, x30, [sp, -16]!
#define LEAVE ldp x29, x30, [sp], 16
#define WORK add x0, x0, 1
#define RETURN ret
#define CALL(to) bl to
#define JUMP(to) b to
#define BRANCH(to) cmp x0, 0; b.eq to
#define LITERAL ldr x1, =0x123456789abcdef
#elif defined(__arm__)
    .syntax unified
    .thumb
#define ENTER push {r4, lr}
#define LEAVE pop {r4, lr}
#define WORK adds r0, 1
#define RETURN bx lr
#define CALL(to) bl to
#define JUMP(to) b to
#define BRANCH(to) cmp r0, 0; beq to
#define LITERAL ldr r1, =0x12345678
#elif defined(__powerpc__)
#ifdef __powerpc64__
#define ENTER mflr 0; std 0, 16(1); stdu 1, -112(1)
#define LEAVE addi 1, 1, 112; ld 0, 16(1); mtlr 0
#else
#define ENTER mflr 0; stw 0, 4(1); stwu 1, -16(1)
#define LEAVE addi 1, 1, 16; lwz 0, 4(1); mtlr 0
#endif
#define WORK addi 3, 3, 1
#define RETURN blr
#define CALL(to) bl to
#define JUMP(to) b to
#define BRANCH(to) cmpwi 3, 0; beq to
#else
    .option norelax
#define ENTER addi sp, sp, -16; sd ra, 8(sp)
#define LEAVE ld ra, 8(sp); addi sp, sp, 16
#define WORK addi a0, a0, 1
#define RETURN ret
#define CALL(to) jal to
#define JUMP(to) j to
#define BRANCH(to) beqz a0, to
#endif

#ifdef MARKS
#define MARK(name) mark_##name:
#else
#define MARK(name)
#endif
#define START(name) .balign 16; MARK(name) name:
#define TYPED(name) .type name, %function; START(name)
#define END(name) MARK(name##_end)

    .text
    .globl root, untyped, alias, falls, fallen_into
TYPED(root)
    ENTER
    CALL(untyped)
    CALL(early_exit)
    CALL(with_cold_part)
    CALL(tail_owner)
    CALL(tail_sharer)
    CALL(jumper)
    CALL(falls)
    CALL(fallen_into)
    CALL(with_pool)
    CALL(ends_in_call)
    LEAVE
    RETURN
END(root)

    .balign 16
alias:
START(untyped)
    WORK
named_loop:
    WORK
    BRANCH(named_loop)
    RETURN
END(untyped)

    .balign 16
MARK(before_entry)
.Lnothing_to_do:
    WORK
    RETURN
END(before_entry)
    .type early_exit, %function
MARK(early_exit)
early_exit:
    BRANCH(.Lnothing_to_do)
    WORK
    RETURN
END(early_exit)

TYPED(with_cold_part)
    ENTER
    BRANCH(1f)
    JUMP(.Lcold)
1:  WORK
.Lback:
    LEAVE
    RETURN
END(with_cold_part)

    .section .text.unlikely, "ax"
    .balign 4
MARK(cold)
.Lcold:
    CALL(untyped)
    JUMP(.Lback)
END(cold)
    .text

TYPED(tail_owner)
    ENTER
    WORK
MARK(shared_tail)
.Lshared:
    WORK
    LEAVE
    RETURN
END(tail_owner)

TYPED(tail_sharer)
    ENTER
    CALL(untyped)
    JUMP(.Lshared)
END(tail_sharer)

TYPED(jumper)
    WORK
    JUMP(only_jumped_to)
END(jumper)

START(only_jumped_to)
    ENTER
    CALL(untyped)
    LEAVE
    RETURN
END(only_jumped_to)

TYPED(falls)
    WORK
END(falls)
    .type fallen_into, %function
MARK(fallen_into)
fallen_into:
    WORK
    RETURN
END(fallen_into)

TYPED(with_pool)
#ifdef LITERAL
    LITERAL
    RETURN
    .ltorg
#else
    RETURN
#endif
END(with_pool)

TYPED(never_returns)
    WORK
    JUMP(never_returns)
END(never_returns)

TYPED(ends_in_call)
    ENTER
    CALL(never_returns)
END(ends_in_call)

MARK(only_pointed_to)
only_pointed_to:
    ENTER
1:  CALL(untyped)
    JUMP(1b)
END(only_pointed_to)

    .data
    .dc.a only_pointed_to
