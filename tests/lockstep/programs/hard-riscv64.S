/* Frames that break conventions. Only the case about CFI has any. */
    .macro enter
    addi sp, sp, -16
    sd ra, 8(sp)
    .endm

    .macro leave
    ld ra, 8(sp)
    addi sp, sp, 16
    ret
    .endm

    .text
    .globl run_cases
run_cases:
    enter
    call cfi_misses_the_frame
    call frame_register_as_scratch
    call old_sp_in_a_slot
    call frame_in_two_steps
    li a0, 2
    li a1, 2
    call ackermann
    call nest_outer
    call uses_save_routines
    call link_on_a_jump
    call link_on_a_return
    call far_calls
    li a0, 0
    call callee_sometimes_returns
    leave

    .type cfi_misses_the_frame, @function
cfi_misses_the_frame:
    .cfi_startproc
    enter
    call work
    leave
    .cfi_endproc
    .size cfi_misses_the_frame, . - cfi_misses_the_frame

frame_register_as_scratch:
    enter
    sd s0, 0(sp)
    li s0, 3
1:  call work
    addi s0, s0, -1
    bnez s0, 1b
    ld s0, 0(sp)
    leave

old_sp_in_a_slot:
    mv t1, sp
    addi sp, sp, -200
    andi sp, sp, -64
    sd t1, 32(sp)
    sd ra, 40(sp)
    call work
    ld ra, 40(sp)
    ld sp, 32(sp)
    ret

frame_in_two_steps:
    li t0, -0x12340
    enter
    add sp, sp, t0
    call work
    li t0, 0x12340
    add sp, sp, t0
    leave

/* A(a0, a1), with no frame when a0 is 0. */
ackermann:
    bnez a0, 1f
    addi a0, a1, 1
    ret
1:  enter
    sd a0, 0(sp)
    addi a1, a1, -1
    bgez a1, 2f
    li a0, 1
    j 3f
2:  call ackermann
3:  mv a1, a0
    ld a0, 0(sp)
    addi a0, a0, -1
    call ackermann
    leave

nest_outer:
    mv t6, ra
    call nest_middle
    jr t6
nest_middle:
    mv t5, ra
    call nest_inner
    mv ra, t5
    ret
nest_inner:
    li a0, 3
1:  addi a0, a0, -1
    bnez a0, 1b
    ret

uses_save_routines:
    call t0, __riscv_save_4
    li s0, 0
    li s3, 0
    call work
    tail __riscv_restore_4

link_on_a_jump:
    enter
    jal jump_ahead
    unimp
jump_ahead:
    call work
    leave

link_on_a_return:
    mv t1, ra
    jalr t1

    .option push
    .option norelax
far_calls:
    enter
    call work
    ld ra, 8(sp)
    addi sp, sp, 16
    tail work
    .option pop

callee_sometimes_returns:
    beqz a0, 1f
    enter
    call maybe_exit
1:  enter
    call maybe_exit
    leave

    .section .note.GNU-stack, "", @progbits
