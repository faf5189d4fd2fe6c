/* The forms of an x86-64 kernel's code, each with the table that describes it. */
#define FUNCTION(name) .balign 16; .type name, @function; name: call __fentry__; \
    .pushsection .init.data, "a"; .quad name; .popsection
#define END(name) .size name, . - name
#define RETURN jmp __x86_return_thunk

    .section __ksymtab_strings, "a"
    .byte 0
    .text
    .globl _start
_start:
    jmp _start

FUNCTION(tail_call)
    push %rbx
    mov %rdi, %r11
    call __x86_indirect_thunk_r11
    mov %rax, %r11
    pop %rbx
tail_jump:
    jmp __x86_indirect_thunk_r11
END(tail_call)

FUNCTION(warns)
    sub $40, %rsp
1:  ud2
    .pushsection __bug_table, "aw"
    .long 1b - ., 0
    .short 0, 1 /* The line, and BUGFLAG_WARNING. */
    .popsection
after_warning:
    call __SCT__hook
    add $40, %rsp
    RETURN
END(warns)

FUNCTION(faults)
    push %rbx
1:  mov (%rdi), %eax
    pop %rbx
    RETURN
fixup:
    sub $64, %rsp
    call __SCT__hook
    ud2
    .pushsection __ex_table, "a"
    .long 1b - ., fixup - ., 0
    .popsection
END(faults)

FUNCTION(static_key)
1:  .nops 5
    RETURN
enabled:
    sub $200, %rsp
    ud2
    .pushsection __jump_table, "aw"
    .long 1b - ., enabled - .
    .quad 0
    .popsection
END(static_key)

/* Only ftrace's list shows that these are more than one function. */
    .irp name, a, b, c, d, e
FUNCTION(runs_on_\name)
    inc %eax
END(runs_on_\name)
    .endr
    RETURN

    .balign 32
__SCT__hook:
    .byte 0xe9
    .long static_key - . - 4
    ud1 %esp, %ecx
    .balign 32
__fentry__:
    RETURN
    .balign 32
__x86_indirect_thunk_r11:
    call 2f
1:  pause
    lfence
    jmp 1b
2:  mov %r11, (%rsp)
    RETURN
    .balign 32
__x86_return_thunk:
    ret
    .fill 31, 1, 0xcc
