/* Frames that break conventions, in ARM and Thumb code. Only the case about tables has any. */
    .syntax unified
    .fpu neon
    .text

    .macro function name, mode
    .balign 4
    .\mode
    .type \name, %function
\name:
    .endm

    .globl run_cases
    function run_cases, thumb
    push {r4, lr}
    bl table_misses_a_push
    bl frame_registers_as_scratch
    bl old_sp_in_a_slot
    bl frame_from_a_literal
    bl apcs_frame
    movs r0, #2
    movs r1, #2
    bl ackermann
    movs r0, #2
    movs r1, #2
    bl thumb_ackermann
    bl nest_outer
    bl link_on_a_jump
    bl old_style_call
    movs r0, #0
    bl conditional_call
    movs r0, #1
    bl conditional_call
    movs r0, #0
    bl callee_sometimes_returns
    movs r0, #1
    bl byte_table
    movs r0, #1
    bl branch_table
    bl changes_mode
    pop {r4, pc}

    function table_misses_a_push, thumb
    .fnstart
    push {r4, lr}
    .save {r4, lr}
    vpush {d8}
    bl work
    vpop {d8}
    pop {r4, pc}
    .fnend

    function frame_registers_as_scratch, arm
    push {r4, r7, r11, lr}
    mov r7, #3
    mov r11, #0
1:  bl work
    subs r7, r7, #1
    bne 1b
    pop {r4, r7, r11, lr}
    mov pc, lr

    function old_sp_in_a_slot, arm
    push {lr}
    mov r12, sp
    sub sp, sp, #100
    bic sp, sp, #31
    str r12, [sp, #8]
    bl work
    ldr sp, [sp, #8]
    ldr pc, [sp], #4

    function frame_from_a_literal, thumb
    push {r4, lr}
    ldr r4, =-0x12348
    add sp, r4
    bl work
    movw r3, #0x2348
    movt r3, #1
    add sp, r3
    pop {r4, pc}
    .ltorg

    function apcs_frame, arm
    mov ip, sp
    push {r4, r5, fp, ip, lr, pc}
    sub fp, ip, #4
    sub sp, sp, #24
    bl work
    sub sp, fp, #20
    ldm sp, {r4, r5, fp, sp, pc}

/* A(r0, r1), with no frame when r0 is 0. */
    .macro ackermann_body name
    cmp r0, #0
    itt eq
    addeq r0, r1, #1
    bxeq lr
    push {r4, lr}
    sub r4, r0, #1
    subs r1, r1, #1
    ite mi
    movmi r0, #1
    blpl \name
    mov r1, r0
    mov r0, r4
    bl \name
    cmp r0, #3
    it hi
    pophi {r4, pc}
    pop {r4, pc}
    .endm

    function ackermann, arm
    ackermann_body ackermann
    function thumb_ackermann, thumb
    ackermann_body thumb_ackermann

    function nest_outer, arm
    mov r12, lr
    bl nest_middle
    bx r12
nest_middle:
    mov r3, lr
    bl nest_inner
    mov pc, r3
nest_inner:
    mov r2, #3
1:  subs r2, r2, #1
    bne 1b
    mov pc, lr

    function link_on_a_jump, thumb
    push {r4, lr}
    bl jump_ahead
    udf #0
jump_ahead:
    bl work
    pop {r4, pc}

    function old_style_call, arm
    push {r4, lr}
    ldr r3, =work
    mov lr, pc
    bx r3
    pop {r4, pc}
    .ltorg

    function conditional_call, arm
    push {r4, lr}
    cmp r0, #0
    blne nest_inner
    pop {r4, pc}

    function callee_sometimes_returns, thumb
    cbz r0, 1f
    push {r3, r4, r5, lr}
    bl maybe_exit
1:  push {r4, lr}
    bl maybe_exit
    pop {r4, pc}

    function byte_table, thumb
    push {r4, lr}
    cmp r0, #1
    bhi 2f
    tbb [pc, r0]
3:  .byte (1f - 3b) / 2, (4f - 3b) / 2
1:  udf #0
4:  bl work
2:  pop {r4, pc}

    function branch_table, arm
    push {r4, lr}
    cmp r0, #1
    addls pc, pc, r0, lsl #2
    b 2f
    b 2f
    b 1f
1:  bl work
2:  pop {r4, pc}

    function changes_mode, thumb
    bx pc
    nop
    .arm
    push {r4, lr}
    bl work
    pop {r4, pc}

    .section .note.GNU-stack, "", %progbits
