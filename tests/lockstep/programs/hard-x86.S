/* Frames that break conventions, for x86-64 and i386. Only the cases about CFI have any. */
#ifdef __x86_64__
#define W 8
#define R(name) %r##name
#define POINTER .quad
#define FIRST %rdi
#else
#define W 4
#define R(name) %e##name
#define POINTER .long
#define FIRST (%esp)
#endif
#define SP R(sp)
#define BP R(bp)
#define AX R(ax)
#define BX R(bx)
#define CX R(cx)
#define DX R(dx)

    .text
    .globl run_cases
run_cases:
    sub $3*W, SP
    call cfi_misses_a_push
    xor %eax, %eax
    call cfi_misses_an_epilogue
    mov $1, %eax
    call cfi_misses_an_epilogue
    call frame_register_as_scratch
    call old_sp_in_a_slot
    call old_sp_in_a_register
#ifdef __x86_64__
    call old_sp_in_the_red_zone
    call old_sp_in_an_indexed_slot
#endif
    call probed_frame
    mov $2, %ecx
    mov $2, %edx
    call ackermann
    call return_address_in_a_register
    push AX
    push AX
    call pops_its_arguments
    call reads_the_pc
    call returns_by_jump
    mov $work, %eax
    call retpoline
    xor %eax, %eax
    call callee_sometimes_returns
    call backward_block
    mov $1, %eax
    call table_block
    call on_another_stack
    add $3*W, SP
    ret

    .type cfi_misses_a_push, @function
cfi_misses_a_push:
    .cfi_startproc
    push BX
    call work
    pop BX
    ret
    .cfi_endproc
    .size cfi_misses_a_push, . - cfi_misses_a_push

    .type cfi_misses_an_epilogue, @function
cfi_misses_an_epilogue:
    .cfi_startproc
    push BX
    .cfi_adjust_cfa_offset W
    test %eax, %eax
    jnz 1f
    pop BX
    nop
    ret
1:  call work
    pop BX
    .cfi_adjust_cfa_offset -W
    ret
    .cfi_endproc
    .size cfi_misses_an_epilogue, . - cfi_misses_an_epilogue

frame_register_as_scratch:
    push BP
    mov $3, %ebp
1:  call work
    dec %ebp
    jnz 1b
    pop BP
    ret

old_sp_in_a_slot:
    mov SP, AX
    sub $200, SP
    and $-64, SP
    mov AX, 32(SP)
    xor %eax, %eax
    call work
    mov 32(SP), SP
    ret

old_sp_in_a_register:
    push BX
    mov SP, BX
    and $-4096, SP
    call frame_register_as_scratch
    mov BX, SP
    pop BX
    ret

#ifdef __x86_64__
old_sp_in_the_red_zone:
    mov %rsp, %rax
    and $-256, %rsp
    mov %rax, -8(%rsp)
    mov $3, %eax
1:  dec %eax
    jnz 1b
    mov -8(%rsp), %rsp
    ret

old_sp_in_an_indexed_slot:
    rdtsc
    mov %eax, %r9d
    and $7, %r9d
    mov %rsp, %rax
    sub $256, %rsp
    and $-128, %rsp
    mov %rax, 8(%rsp,%r9,8)
    mov $3, %eax
1:  dec %eax
    jnz 1b
    mov 8(%rsp,%r9,8), %rsp
    ret
#endif

probed_frame:
    push BX
    lea -0x12000(SP), AX
1:  sub $0x1000, SP
    orl $0, (SP)
    cmp AX, SP
    jne 1b
    sub $32, SP
    call work
    add $0x12020, SP
    pop BX
    ret

/* A(ecx, edx), with no frame when ecx is 0. */
ackermann:
    test %ecx, %ecx
    jnz 1f
    lea 1(DX), %eax
    ret
1:  push CX
    mov $1, %eax
    test %edx, %edx
    jz 2f
    dec %edx
    call ackermann
2:  mov (SP), CX
    dec %ecx
    mov %eax, %edx
    call ackermann
    pop CX
    ret

return_address_in_a_register:
    pop DX
    call inner_keeps_it_too
    push DX
    ret
inner_keeps_it_too:
    pop CX
    call innermost
    jmp *CX
innermost:
    mov $3, %eax
1:  dec %eax
    jnz 1b
    ret

pops_its_arguments:
    push BX
    call work
    pop BX
    ret $2*W

reads_the_pc:
    call 1f
1:  pop AX
    call pc_thunk
    ret
pc_thunk:
    mov (SP), CX
    ret

returns_by_jump:
    pop AX
    jmp *AX

retpoline:
    call 2f
1:  pause
    jmp 1b
2:  mov AX, (SP)
    ret

callee_sometimes_returns:
    test %eax, %eax
    jz 1f
    push AX
    mov AX, FIRST
    call maybe_exit
1:  push AX
    mov AX, FIRST
    call maybe_exit
    pop AX
    ret

backward_block:
    push BX
    jmp 2f
1:  call work
    pop BX
    ret
2:  xor %ebx, %ebx
    jmp 1b

table_block:
    push BX
    cmp $1, AX
    ja 2f
    jmp *3f(, AX, W)
1:  call work
    ud2
4:  call work
2:  pop BX
    ret
    .section .rodata
3:  POINTER 1b, 4b
    .text

on_another_stack:
    push BX
    mov SP, BX
    lea -0x8000(SP), AX
    and $-16, AX
    mov AX, SP
    call work
    mov BX, SP
    pop BX
    ret

    .section .note.GNU-stack, "", @progbits
