/* x86-64 code that stops, by a fault, above a made-up return address. Its argument says which. */
        .macro function name
        .globl \name
        .type \name, @function
\name:
        .endm

        .text
/* As GHC compiles: sp stays put, and frames are on a stack of their own at rbp. */
function jumps_only
        sub $8, %rbp
        mov 0, %eax
        add $8, %rbp
        jmp *(%rbp)
        .size jumps_only, . - jumps_only

function body
        push %rbx
        mov 0, %eax
        pop %rbx
        ret
        .size body, . - body

function _start
        mov 16(%rsp), %rax
        movzbl (%rax), %eax
        lea stack_top(%rip), %rsp
        lea -64(%rsp), %rbp
        lea body(%rip), %rcx
        xor %edx, %edx
        cmp $'h', %al
        jne 1f
        lea jumps_only(%rip), %rcx
1:      cmp $'m', %al
        jne 1f
        movabs $0xdeaddeaddeaddead, %rdx
1:      cmp $'s', %al
        jne 1f
        movabs $0x4141414141414141, %rdx
1:      cmp $'p', %al
        jne 1f
        lea .Lfinish(%rip), %rdx
1:      cmp $'r', %al
        je .Lreturn_from_signal
        push %rdx
        jmp *%rcx
.Lfinish: mov $60, %eax
        syscall
        hlt

/* The pc is where the kernel has it while it runs rt_sigreturn. The frame resumes in `body`. */
.Lreturn_from_signal:
        sub $256, %rsp
        movq $0, 248(%rsp)
        lea 248(%rsp), %rax
        mov %rax, 160(%rsp)
        mov %rcx, 168(%rsp)
        lea .Lin_the_kernel(%rip), %rax
        jmp *%rax
        .size _start, . - _start

function restorer
        mov $15, %eax
        syscall
        .size restorer, . - restorer
.Lin_the_kernel:
        ud2

        .bss
        .skip 4096
stack_top:
