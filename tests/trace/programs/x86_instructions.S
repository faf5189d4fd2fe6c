/* Code that a translator can get wrong. It exits with the line number of the first check that
 * fails, less 256 if need be, and otherwise with 0. Build it with -nostdlib. */
#include <asm/prctl.h>
#include <asm/unistd.h>

#define CHECK(condition) j##condition 99f; mov $(__LINE__ % 255 + 1), %edi; jmp finish; 99:
#define FUNCTION(name) .type name, @function; name:
#define END(name) .size name, . - name

        .text
        .globl  _start
FUNCTION(_start)
        mov     $3, %r15d               /* The first time round links each site, and later ones use it. */
again:
        /* Flags go into and come out of calls, tail calls and indirect jumps. */
        stc
        call    invert_carry
        CHECK(nc)
        lea     invert_carry(%rip), %rax
        call    *%rax
        CHECK(c)
        call    jump_to_invert_carry
        CHECK(nc)
        call    jump_through_rax
        CHECK(c)
        mov     $0x7fffffff, %ecx
        add     $1, %ecx
        call    nothing
        CHECK(o)
        CHECK(s)
        CHECK(p)
        lea     1f(%rip), %rdx
        xor     %ecx, %ecx
        jmp     *%rdx
1:      CHECK(z)
        mov     $0, %cl
        shl     %cl, %rdx               /* A shift by 0 leaves the flags. */
        CHECK(z)
        std
        call    *%rax
        pushf
        cld
        pop     %rax
        test    $0x400, %eax
        CHECK(nz)

        /* The registers that the translator uses are the program's everywhere. */
        mov     $10, %r10d
        mov     $11, %r11d
        mov     $1, %ecx
        mov     $2, %eax
        call    add_them_up
        cmp     $24, %rax
        CHECK(e)
        lea     add_them_up(%rip), %r11
        call    *%r11
        lea     pointer(%rip), %r11
        mov     %r11, %r10
        call    *(%r11)
        call    *(%r10)
        call    *pointer(%rip)
        cmp     %r10, %r11
        CHECK(e)
        mov     $0x1234, %r11d
        mov     %r11b, %al
        xchg    %r11, %rbx
        cmp     $0x1234, %rbx
        CHECK(e)
        mov     $__NR_getpid, %eax
        syscall
2:      lea     2b(%rip), %rax
        cmp     %rax, %rcx
        CHECK(e)

        /* Operands relative to rip, with and without an immediate after them. */
        movq    $5, word(%rip)
        addq    $7, word(%rip)
        imul    $3, word(%rip), %rsi
        mov     word(%rip), %rdi
        add     word(%rip), %rsi
        cmp     $48, %rsi
        CHECK(e)
        mov     $12, %eax
        lock cmpxchg %rsi, word(%rip)
        CHECK(e)
        pshufd  $0, word(%rip), %xmm1
        movd    %xmm1, %eax
        cmp     $48, %eax
        CHECK(e)
        mov     word(%rip), %r11
        push    word(%rip)
        pop     %rax
        cmp     %r11, %rax
        CHECK(e)
        mov     word(%rip), %bh

        /* The red zone and the vector registers are left alone. */
        movq    $77, -128(%rsp)
        movq    $78, -8(%rsp)
        movq    %r15, %xmm0
        lea     3f(%rip), %rax
        jmp     *%rax
3:      cmpq    $77, -128(%rsp)
        CHECK(e)
        cmpq    $78, -8(%rsp)
        CHECK(e)
        movq    %xmm0, %rax
        cmp     %rax, %r15
        CHECK(e)

        /* Branches that have only a short form, and an instruction that repeats. */
        mov     $5, %ecx
        xor     %eax, %eax
4:      inc     %eax
        loop    4b
        jrcxz   5f
        ud2
5:      cmp     $5, %eax
        CHECK(e)
        lea     buffer(%rip), %rdi
        mov     $100, %ecx
        rep stosb
        cmpb    $5, buffer+99(%rip)
        CHECK(e)
        test    %eax, %eax
        jnz     6f + 1                  /* Into the middle of an instruction. */
6:      lock incq word(%rip)

        /* The stack holds the program's own addresses. */
        call    7f
7:      pop     %rax
        lea     7b(%rip), %rdx
        cmp     %rax, %rdx
        CHECK(e)
        call    return_address
8:      lea     8b(%rip), %rdx
        cmp     %rax, %rdx
        CHECK(e)

        /* Every way to return. */
        mov     %rsp, %rbx
        push    $0
        push    $0
        call    return_popping
        call    return_by_jump
        call    return_past_data
        .long   0xffffffff
        call    return_twice_over
        call    jump_by_return
        lea     nothing(%rip), %rax
        call    retpoline
        call    call_by_hand
        call    fall_into_next
        cmp     %rsp, %rbx
        CHECK(e)

        /* gs is the program's too. */
        mov     $__NR_arch_prctl, %eax
        mov     $ARCH_SET_GS, %edi
        lea     buffer(%rip), %rsi
        syscall
        movb    $9, %gs:1
        cmpb    $9, buffer+1(%rip)
        CHECK(e)

        .rept   300                     /* More than fits in one block. */
        nop
        inc     %rax
        .endr
        dec     %r15d
        jnz     again
        xor     %edi, %edi
finish: mov     $__NR_exit, %eax
        syscall
END(_start)

FUNCTION(invert_carry)
        cmc
        ret
END(invert_carry)

FUNCTION(jump_to_invert_carry)
        jmp     invert_carry
END(jump_to_invert_carry)

FUNCTION(jump_through_rax)
        jmp     *%rax
END(jump_through_rax)

FUNCTION(nothing)
        ret
END(nothing)

FUNCTION(add_them_up)
        add     %rcx, %rax
        add     %r10, %rax
        add     %r11, %rax
        ret
END(add_them_up)

FUNCTION(return_address)
        mov     (%rsp), %rax
        ret
END(return_address)

FUNCTION(return_popping)
        ret     $16
END(return_popping)

FUNCTION(return_by_jump)
        pop     %rdx
        jmp     *%rdx
END(return_by_jump)

FUNCTION(return_past_data)
        addq    $4, (%rsp)
        ret
END(return_past_data)

FUNCTION(return_twice_over)
        call    drop_a_frame
        ud2
END(return_twice_over)

FUNCTION(drop_a_frame)
        add     $8, %rsp
        ret
END(drop_a_frame)

FUNCTION(jump_by_return)
        lea     nothing(%rip), %rax
        push    %rax
        ret
END(jump_by_return)

FUNCTION(retpoline)
        call    2f
1:      pause
        jmp     1b
2:      mov     %rax, (%rsp)
        ret
END(retpoline)

FUNCTION(call_by_hand)
        lea     1f(%rip), %rax
        push    %rax
        jmp     nothing
1:      nop
        ret
END(call_by_hand)

FUNCTION(fall_into_next)
        nop
END(fall_into_next)
FUNCTION(fallen_into)
        nop
        ret
END(fallen_into)

        .data
        .balign 16
word:   .quad   0, 0
pointer:
        .quad   nothing
buffer: .zero   100

        .section .note.GNU-stack, "", @progbits
