/* The ways from translated code into the runtime and back, and the return that all code shares. */
#include "trace/x86/runtime/offsets.h"

#include <asm/unistd.h>

#define CONTEXT_SIZE 80 /* It lies just below the thread. */
#define DIRECTION_BIT 10
#define OVERFLOW_BIT 11

        .section .rodata.relocations, "a"
        .balign 4
relocations:

        .section .text.routines, "ax", @progbits
routines:
        .irp    label, end_of_runtime, relocations, relocations_end, leave_site, missed_target, \
                unlinked_call, grow_stack, find_context, run_command, quick_return, \
                return_with_contexts, wide_return, wide_return_with_contexts, slow_return, \
                ts_runtime_fetch, ts_runtime_access, ts_runtime_branch, stopped, \
                ts_runtime_resumed, brief_start, end_of_brief
        .long   \label - routines
        .endr

/* A field of the bank, addressed as gs() in assembler.h does, and for the same reason. */
        .macro  relocated
9:      .pushsection .rodata.relocations, "a"
        .long   9b - 4 - routines
        .popsection
        .endm

        .macro  get field, register
        mov     %gs:routines + \field(%eip), \register
        relocated
        .endm

        .macro  put register, field
        mov     \register, %gs:routines + \field(%eip)
        relocated
        .endm

/* Calls `handler(thread, context)` on the runtime's stack, and goes where it says. Each use has its
 * own copy of the entry code, so that nothing needs to be told apart at run time. */
        .macro  enter handler
        put     %r11, TS_GS_CLOCK
        mov     %rsp, %r11
        get     TS_GS_THREAD, %rsp
        push    %r11
        pushfq
        push    %rax
        push    %rcx
        push    %rdx
        push    %rsi
        push    %rdi
        push    %r8
        push    %r9
        push    %r10
        cld
        lea     CONTEXT_SIZE(%rsp), %rdi
        mov     %rsp, %rsi
        call    \handler
        jmp     leave
        .endm

        .macro  restore_after_return
        add     $0x7f, %al
        sahf
        get     TS_GS_RAX, %rax
        get     TS_GS_RCX, %rcx
        get     TS_GS_RDX, %rdx
        get     TS_GS_R10, %r10
        .endm

/* The operand is the site's key. */
leave_site:
        put     %r10, TS_GS_R10
        get     TS_GS_OPERAND, %r10d
        jmp     1f

/* From a direct call, with r10 spilled. */
unlinked_call:
        mov     (%rsp), %r10
1:      put     %r10, TS_GS_KEY
        movq    $0, %gs:TS_GS_TARGET
        jmp     2f

/* From a jump table, with r10 and rcx spilled. r10 is the target, and rcx the slot over 8. The site
 * added the target's low 16 bits to its key to get that. */
missed_target:
        put     %r10, TS_GS_TARGET
        not     %r10
        lea     1(%rcx, %r10), %cx
        put     %rcx, TS_GS_KEY
        get     TS_GS_RCX, %rcx
2:      get     TS_GS_R10, %r10
        enter   ts_runtime_follow

/* From a function's entry, which is tried again at the address in rcx. */
grow_stack:
        enter   ts_runtime_grow

/* Likewise, when the context whose key is in the bank is not among the recent ones. */
find_context:
        enter   ts_runtime_find_context

/* From the supervisor, which has left a command. */
run_command:
        enter   ts_runtime_run_command

mismatched_return:
        put     %rdx, TS_GS_TARGET
        restore_after_return
        enter   ts_runtime_return

/* _Noreturn void ts_runtime_sigreturn(uint64_t sp) */
        .globl  ts_runtime_sigreturn
ts_runtime_sigreturn:
        mov     %rdi, %rsp
        mov     $__NR_rt_sigreturn, %eax
        syscall

        .globl  memcpy
memcpy:
        mov     %rdi, %rax
        mov     %rdx, %rcx
        rep movsb
        ret

        .globl  memset
memset:
        mov     %rdi, %r8
        mov     %esi, %eax
        mov     %rdx, %rcx
        rep stosb
        mov     %r8, %rax
        ret

/* popfq is slow, and only the arithmetic flags and the direction can have changed. */
        .macro  restore_context
        mov     64(%rsp), %ecx
        bt      $DIRECTION_BIT, %ecx
        jnc     1f
        std
1:      bt      $OVERFLOW_BIT, %ecx
        setc    %al
        mov     %cl, %ah
        add     $0x7f, %al
        sahf
        pop     %r10
        pop     %r9
        pop     %r8
        pop     %rdi
        pop     %rsi
        pop     %rdx
        pop     %rcx
        pop     %rax
        mov     8(%rsp), %rsp
        get     TS_GS_CLOCK, %r11
        .endm

stop:
        restore_context
        int3
stopped:
        ud2

leave:
        put     %rax, TS_GS_NEXT
        cmpl    $0, CONTEXT_SIZE + TS_THREAD_STOP_WANTED(%rsp)
brief_start:
        jne     stop
        restore_context
        jmp     *%gs:TS_GS_NEXT

/* Where a signal frame leads, with all registers the program's. */
        .globl  ts_runtime_resumed
ts_runtime_resumed:
        put     %r11, TS_GS_R11
        get     TS_GS_CLOCK, %r11
        jmp     *%gs:TS_GS_NEXT

/* r10 is spilled. Its low half is the site's key, and its high half the cell of the site's function.
 * This counts the site's block. */
        .macro  begin_return
        put     %rax, TS_GS_RAX
        put     %rcx, TS_GS_RCX
        put     %rdx, TS_GS_RDX
        lahf
        seto    %al
        mov     %r10d, %ecx
        put     %ecx, TS_GS_OPERAND
        incq    %gs:TS_GS_COUNTERS - TS_RETURN_KEY(%rcx)
        .endm

/* The site has stored the target, and popped it if it was on the stack. */
slow_return:
        begin_return
        get     TS_GS_TARGET, %rdx
        jmp     mismatched_return

/* After tail calls: closes activations from the one in edx back to the one in ecx. */
close_several:
        mov     %edx, %r10d
1:      mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_START(%r10), %rdx
        sub     %r11, %rdx
        put     %rdx, TS_GS_TARGET
        mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%r10), %edx
        movl    $0, %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%r10)
        mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_OLDER(%r10), %r10d
        put     %r10d, TS_GS_NEWEST
        get     TS_GS_TARGET, %r10
        sub     %r10, %gs:TS_GS_COUNTERS + TS_ARC_COSTS(%rdx)
        get     TS_GS_NEWEST, %r10d
        cmp     %ecx, %r10d
        jne     1b
        restore_after_return
        ret

/* Closes the newest frame, and leaves it in rcx, if this is its return. */
        .macro  close_frame
        get     TS_GS_TOP, %rcx
        pop     %rdx
        cmp     TS_FRAME_RETURN_ADDRESS(%rcx), %rdx
        jne     mismatched_return
        cmp     TS_FRAME_SP(%rcx), %rsp
        jne     mismatched_return
        push    TS_FRAME_RESUME(%rcx)
        lea     -TS_FRAME_SIZE(%rcx), %rdx
        put     %rdx, TS_GS_TOP
        .endm

/* ts_calls_return. It ends in a real ret, which the processor pairs with the call. */
        .balign 64
quick_return:
        begin_return
        shr     $32, %r10
        close_frame
        mov     TS_FRAME_NEWEST(%rcx), %ecx
        get     TS_GS_NEWEST, %edx
        cmp     %ecx, %edx
        je      1f
        cmp     %edx, %r10d
        jne     close_several
        cmp     %gs:TS_GS_COUNTERS + TS_ACTIVATION_OLDER(%r10), %ecx
        jne     close_several
        put     %ecx, TS_GS_NEWEST
        mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%r10), %edx
        mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_START(%r10), %rcx
        movl    $0, %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%r10)
        sub     %r11, %rcx
        sub     %rcx, %gs:TS_GS_COUNTERS + TS_ARC_COSTS(%rdx)
1:      restore_after_return
        ret

        .macro  read_clock kind, register
        .if     \kind == 0
        mov     %r11, \register
        .else
        get     (TS_GS_CLOCK+8*\kind), \register
        .endif
        .endm

/* The same, for `width` kinds of cost, and perhaps with contexts. */
        .macro  general_return width, contexts
        begin_return
        close_frame
        .if     \contexts
        get     TS_GS_CONTEXT, %edx
        .set    kind, 0
        .rept   \width
        read_clock kind, %r10
        sub     %gs:routines + TS_GS_CONTEXT_START + 8 * kind(%eip), %r10
        relocated
        add     %r10, %gs:TS_GS_COUNTERS + TS_ARC_COSTS + 8 * kind(%rdx)
        read_clock kind, %r10
        put     %r10, (TS_GS_CONTEXT_START+8*kind)
        .set    kind, kind + 1
        .endr
        mov     TS_FRAME_CONTEXT(%rcx), %edx
        put     %edx, TS_GS_CONTEXT
        .endif
        get     TS_GS_NEWEST, %edx
        cmp     TS_FRAME_NEWEST(%rcx), %edx
        je      2f
        put     %rsi, TS_GS_BORROWED
1:      mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%rdx), %r10d
        movl    $0, %gs:TS_GS_COUNTERS + TS_ACTIVATION_ARC(%rdx)
        .set    kind, 0
        .rept   \width
        read_clock kind, %rsi
        sub     %gs:TS_GS_COUNTERS + TS_ACTIVATION_START + 8 * kind(%rdx), %rsi
        add     %rsi, %gs:TS_GS_COUNTERS + TS_ARC_COSTS + 8 * kind(%r10)
        .set    kind, kind + 1
        .endr
        mov     %gs:TS_GS_COUNTERS + TS_ACTIVATION_OLDER(%rdx), %edx
        cmp     TS_FRAME_NEWEST(%rcx), %edx
        jne     1b
        put     %edx, TS_GS_NEWEST
        get     TS_GS_BORROWED, %rsi
2:      restore_after_return
        ret
        .endm

        .balign 64
return_with_contexts:
        general_return 1, 1
        .balign 64
wide_return:
        general_return TS_WIDEST, 0
        .balign 64
wide_return_with_contexts:
        general_return TS_WIDEST, 1

        .section .rodata.relocations, "a"
relocations_end:

        .section .note.GNU-stack, "", @progbits
