# Routines with no unwind tables, no frame pointer and no .type/.size.
        .text

# uint32_t smooth(uint8_t *pixels, long width, long height)
        .global smooth
smooth:
        push    %rbp
        push    %rbx
        push    %r12
        push    %r13
        mov     %rsp, %rax
        sub     $64, %rsp
        and     $-32, %rsp              # the old sp lives in a slot
        mov     %rax, 16(%rsp)
        mov     %rdi, %rbx
        mov     %rsi, %r12
        mov     %rdx, %rbp              # the frame register is scratch
        xor     %r13d, %r13d
1:      mov     %rbx, %rdi
        mov     %r12, %rsi
        cmp     $16, %rbp
        jl      2f
        call    blur_row
2:      mov     %rbx, %rdi
        mov     %r12, %rsi
        call    sum_row
        add     %eax, %r13d
        mov     $100, %ecx
3:      ror     $7, %r13d
        mov     %r13d, 4(%rsp)
        dec     %ecx
        jnz     3b
        add     %r12, %rbx
        dec     %rbp
        jnz     1b
        mov     %r13d, %eax
        mov     16(%rsp), %rsp
        pop     %r13
        pop     %r12
        pop     %rbx
        pop     %rbp
        ret

blur_row:                               # leaf, no frame
1:      movdqa  (%rdi), %xmm0
        movdqu  1(%rdi), %xmm1
        pavgb   %xmm1, %xmm0
        movdqa  %xmm0, (%rdi)
        add     $16, %rdi
        sub     $16, %rsi
        jg      1b
        ret

sum_row:                                # leaf that moves sp
        push    %rbx
        xor     %ebx, %ebx
1:      add     (%rdi), %ebx
        add     $4, %rdi
        sub     $4, %rsi
        jg      1b
        mov     %ebx, %eax
        pop     %rbx
        ret

# uint32_t nest_outer(uint32_t seed, long count)
# The outer two keep their return addresses in registers.
        .global nest_outer
nest_outer:
        pop     %r11
        mov     %edi, %eax
1:      call    nest_middle
        mov     $40, %ecx
2:      lea     (%rax,%rax,4), %eax
        dec     %ecx
        jnz     2b
        dec     %rsi
        jnz     1b
        push    %r11
        ret

nest_middle:
        pop     %r10
        call    nest_inner
        mov     $40, %ecx
1:      shr     %eax
        add     %ecx, %eax
        dec     %ecx
        jnz     1b
        jmp     *%r10

nest_inner:
        mov     $80, %ecx
1:      ror     $5, %eax
        xor     %ecx, %eax
        dec     %ecx
        jnz     1b
        ret

        .section .note.GNU-stack, "", @progbits
