/* Frames that break conventions, for the three PowerPC ABIs. Only the case about CFI has any. */
#ifdef __powerpc64__
#define LOAD ld
#define STORE std
#define PUSH stdu
#define PUSH_BY stdux
#define LINK 16
#define W 8
#else
#define LOAD lwz
#define STORE stw
#define PUSH stwu
#define PUSH_BY stwux
#define LINK 4
#define W 4
#endif
#define FRAME 144

    .macro enter
    mflr 0
    STORE 0, LINK(1)
    PUSH 1, -FRAME(1)
    .endm

    .macro leave
    addi 1, 1, FRAME
    LOAD 0, LINK(1)
    mtlr 0
    blr
    .endm

    .macro call name
    bl \name
    nop
    .endm

    .globl run_cases
    .type run_cases, @function
#if _CALL_ELF == 1
    .section .opd, "aw"
run_cases:
    .quad 1f, .TOC.@tocbase, 0
    .text
1:
#else
#if _CALL_ELF == 2
    .abiversion 2
#endif
    .text
run_cases:
#endif
    enter
    bl cfi_misses_the_frame
    bl frame_register_as_scratch
    bl realigned_frame
    bl huge_frame
    li 3, 2
    li 4, 2
    bl ackermann
    bl nest_outer
    bl uses_save_routines
    bl reads_the_pc
    bl link_on_a_jump
    bl link_on_a_return
    bl returns_by_counter
    li 3, 0
    bl conditional_call
    li 3, 1
    bl conditional_call
    li 3, 0
    bl callee_sometimes_returns
    leave

cfi_misses_the_frame:
    .cfi_startproc
    enter
    call work
    leave
    .cfi_endproc

frame_register_as_scratch:
    enter
    STORE 31, FRAME-W(1)
    li 31, 3
1:  call work
    addic. 31, 31, -1
    bne 1b
    LOAD 31, FRAME-W(1)
    leave

realigned_frame:
    mflr 0
    STORE 0, LINK(1)
    clrlwi 11, 1, 24
    subfic 11, 11, -512
    PUSH_BY 1, 1, 11
    call work
    LOAD 1, 0(1)
    LOAD 0, LINK(1)
    mtlr 0
    blr

huge_frame:
    mflr 0
    STORE 0, LINK(1)
    lis 0, -2
    ori 0, 0, 0x8000
    PUSH_BY 1, 1, 0
    call work
    addis 11, 1, 2
    addi 1, 11, -0x8000
    LOAD 0, LINK(1)
    mtlr 0
    blr

/* A(r3, r4), with no frame when r3 is 0. */
ackermann:
    cmpwi 3, 0
    mr 5, 3
    addi 3, 4, 1
    beqlr
    enter
    stw 5, FRAME-16(1)
    addic. 4, 4, -1
    blt 1f
    mr 3, 5
    bl ackermann
1:  mr 4, 3
    lwz 3, FRAME-16(1)
    addi 3, 3, -1
    bl ackermann
    leave

nest_outer:
    mflr 10
    bl nest_middle
    mtlr 10
    blr
nest_middle:
    mflr 9
    bl nest_inner
    mtlr 9
    blr
nest_inner:
    li 0, 3
    mtctr 0
1:  bdnz 1b
    blr

uses_save_routines:
    mflr 0
    mr 11, 1
    PUSH 1, -FRAME(1)
    bl save_30
    li 30, 0
    li 31, 0
    call work
    addi 11, 1, FRAME
    b restore_30
save_30:
    STORE 30, -2*W(11)
    STORE 31, -W(11)
    STORE 0, LINK(11)
    blr
restore_30:
    LOAD 0, LINK(11)
    LOAD 30, -2*W(11)
    LOAD 31, -W(11)
    mtlr 0
    mr 1, 11
    blr

reads_the_pc:
    mflr 0
    bcl 20, 31, 1f
1:  mflr 3
    mtlr 0
    blr

link_on_a_jump:
    enter
    bl jump_ahead
    trap
jump_ahead:
    call work
    leave

link_on_a_return:
    li 3, 0
    blrl

returns_by_counter:
    mflr 0
    mtctr 0
    bctr

conditional_call:
    enter
    cmpwi 3, 0
    bnel nest_inner
    leave

callee_sometimes_returns:
    cmpwi 3, 0
    beq 1f
    enter
    call maybe_exit
1:  enter
    call maybe_exit
    leave

    .section .note.GNU-stack, "", @progbits
