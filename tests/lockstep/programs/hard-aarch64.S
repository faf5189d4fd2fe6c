/* Frames that break conventions. Only the case about CFI has any. */
    .arch armv8.5-a+sve
    .text
    .globl run_cases
run_cases:
    stp x19, x30, [sp, #-16]!
    bl cfi_misses_a_push
    bl frame_register_as_scratch
    bl old_sp_in_a_slot
    bl frame_in_two_steps
    bl probed_frame
    mov x0, #2
    mov x1, #2
    bl ackermann
    bl stale_link
    bl nest_outer
    bl signed_return
    bl vector_frame
    bl link_on_a_jump
    bl link_on_a_return
    mov x0, #0
    bl callee_sometimes_returns
    mov x0, #1
    bl table_block
    bl veneer
    ldp x19, x30, [sp], #16
    ret

    .type cfi_misses_a_push, %function
cfi_misses_a_push:
    .cfi_startproc
    str x30, [sp, #-16]!
    bl work
    ldr x30, [sp], #16
    ret
    .cfi_endproc
    .size cfi_misses_a_push, . - cfi_misses_a_push

frame_register_as_scratch:
    stp x30, x29, [sp, #-16]!
    mov x29, #3
1:  bl work
    subs x29, x29, #1
    b.ne 1b
    ldp x30, x29, [sp], #16
    ret

old_sp_in_a_slot:
    mov x9, sp
    sub x10, sp, #200
    and sp, x10, #-64
    stp x9, x30, [sp, #32]
    bl work
    ldp x9, x30, [sp, #32]
    mov sp, x9
    ret

frame_in_two_steps:
    mov x12, #0x2340
    movk x12, #1, lsl #16
    sub sp, sp, x12
    sub sp, sp, #1, lsl #12
    str x30, [sp, #8]
    bl work
    ldr x30, [sp, #8]
    add sp, sp, #0x13, lsl #12
    add sp, sp, #0x340
    ret

probed_frame:
    sub x12, sp, #0x40, lsl #12
1:  sub sp, sp, #0x10, lsl #12
    str xzr, [sp, #1024]
    cmp sp, x12
    b.ne 1b
    str x30, [sp, #-16]!
    bl work
    ldr x30, [sp], #16
    add sp, sp, #0x40, lsl #12
    ret

/* A(x0, x1), with no frame when x0 is 0. */
ackermann:
    cbnz x0, 1f
    add x0, x1, #1
    ret
1:  stp x19, x30, [sp, #-16]!
    sub x19, x0, #1
    subs x1, x1, #1
    csinc x0, x0, xzr, pl
    b.mi 2f
    bl ackermann
2:  mov x1, x0
    mov x0, x19
    bl ackermann
    ldp x19, x30, [sp], #16
    ret

stale_link:
    str x30, [sp, #-16]!
    bl work
    ldr x9, [sp], #16
    mov x0, #3
1:  subs x0, x0, #1
    b.ne 1b
    ret x9

nest_outer:
    mov x15, x30
    bl nest_saving
    bl nest_middle
    ret x15
nest_saving:
    str x30, [sp, #-16]!
    bl nest_middle
    ldr x30, [sp], #16
    ret
nest_middle:
    mov x14, x30
    bl nest_inner
    br x14
nest_inner:
    mov x0, #3
1:  subs x0, x0, #1
    b.ne 1b
    ret

signed_return:
    paciasp
    stp x29, x30, [sp, #-16]!
    bl work
    ldp x29, x30, [sp], #16
    retaa

vector_frame:
    stp x29, x30, [sp, #-16]!
    mov x29, sp
    addvl sp, sp, #-2
    bl work
    addvl sp, sp, #2
    ldp x29, x30, [sp], #16
    ret

link_on_a_jump:
    str x30, [sp, #-16]!
    bl jump_ahead
    brk #0
jump_ahead:
    bl work
    ldr x30, [sp], #16
    ret

link_on_a_return:
    mov x9, x30
    blr x9

callee_sometimes_returns:
    cbz x0, 1f
    str x30, [sp, #-32]!
    bl maybe_exit
1:  str x30, [sp, #-16]!
    bl maybe_exit
    ldr x30, [sp], #16
    ret

table_block:
    str x30, [sp, #-16]!
    cmp w0, #1
    b.hi 2f
    adr x1, 3f
    ldrb w1, [x1, w0, uxtw]
    adr x2, 1f
    add x1, x2, w1, sxtb #2
    br x1
3:  .byte 0, (4f - 1f) / 4, 0, 0
1:  brk #0
4:  bl work
2:  ldr x30, [sp], #16
    ret

veneer:
    ldr x16, =work
    br x16
    .ltorg

    .section .note.GNU-stack, "", %progbits
