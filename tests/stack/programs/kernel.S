/* A kernel in miniature, with no unwind tables. test_kernel.py builds a stack from its labels:
 * ret_from_fork > worker > a module's driver > an interrupt > handler. */
        .macro function name
        .globl \name
        .type \name, %function
\name:
        .endm
        .macro end name
        .size \name, . - \name
        .endm

#ifdef __x86_64__
#define PROLOGUE push %rbx
#define EPILOGUE pop %rbx; ret
#define CALL call
#define CALL_POINTER call *%rax
#define JUMP jmp
#define PASS_REGISTERS mov %rsp, %rdi
#define SAVE_REGISTERS sub $128, %rsp
#define RESUME add $128, %rsp; iretq
#else
#define PROLOGUE stp x19, x30, [sp, -16]!
#define EPILOGUE ldp x19, x30, [sp], 16; ret
#define CALL bl
#define CALL_POINTER blr x0
#define JUMP b
#define PASS_REGISTERS mov x0, sp
#define SAVE_REGISTERS sub sp, sp, 336
#define RESUME add sp, sp, 336; eret
#endif

        .text
function _stext
        JUMP _stext
end _stext

function ret_from_fork
        CALL worker
in_root: JUMP ret_from_fork
end ret_from_fork

function worker
        PROLOGUE
        CALL_POINTER
in_worker: EPILOGUE
end worker

function handler
        PROLOGUE
in_handler: EPILOGUE
end handler

        .balign 16
__entry_text_start:
function interrupt_entry
        SAVE_REGISTERS
        PASS_REGISTERS
        CALL handler
in_entry: RESUME
end interrupt_entry
__entry_text_end:
        nop

        .section .driver, "ax"
function driver
        PROLOGUE
in_driver: EPILOGUE
end driver

        .section __ksymtab_strings, "a"
        .byte 0

        .data
        .type modules, %object
modules: .quad 0, 0
        .type panic_cpu, %object
panic_cpu: .quad 0
        .type linux_banner, %object
linux_banner: .asciz BANNER
