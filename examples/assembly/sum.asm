; long apply(long (*callback)(long), long count): the sum of callback(i), for i from count down to 1.
; NASM writes no unwind tables, and this gives the function no type or size.
        global  apply
        section .text
apply:  push    rbx
        push    rbp
        push    r12
        mov     rbx, rdi
        mov     rbp, rsi
        xor     r12d, r12d
.next:  mov     rdi, rbp
        call    rbx
        add     r12, rax
        dec     rbp
        jnz     .next
        mov     rax, r12
        pop     r12
        pop     rbp
        pop     rbx
        ret

        section .note.GNU-stack noalloc noexec nowrite progbits
