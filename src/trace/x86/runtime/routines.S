/* The ways from translated code into the runtime and back, and the return that all code shares. */
#include "trace/x86/runtime/offsets.h"

#include <asm/unistd.h>

#define DIRECTION_BIT 10
#define OVERFLOW_BIT 11

        .section .text.routines, "ax", @progbits
        .globl  routines
routines:
        .irp    label, end_of_runtime, leave_site, missed_target, unlinked_call, grow_stack, obey, \
                quick_return, slow_return, stopped, brief_start, brief_end
        .long   \label - routines
        .endr

/* Calls `handler(bank, context)` on the runtime's stack, and goes where it says. Each use has its
 * own copy of the way in, so that nothing needs to be told apart at run time. */
        .macro  enter handler
        mov     %r11, %gs:TS_GS_CLOCK
        mov     %rsp, %r11
        mov     %gs:TS_GS_THREAD, %rsp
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
        mov     %gs:TS_GS_THREAD, %rdi
        mov     %rsp, %rsi
        call    \handler
        jmp     leave
        .endm

/* Both need rcx to be free. The moves cost nothing, where a spill would delay a result in rax. */
        .macro  save_flags
        mov     %rax, %rcx
        lahf
        seto    %al
        mov     %eax, %gs:TS_GS_FLAGS
        mov     %rcx, %rax
        .endm

        .macro  restore_flags
        mov     %rax, %rcx
        mov     %gs:TS_GS_FLAGS, %eax
        add     $0x7f, %al
        sahf
        mov     %rcx, %rax
        .endm

/* The operand is the site's key. */
leave_site:
        mov     %r10, %gs:TS_GS_R10
        mov     %gs:TS_GS_OPERAND, %r10d
        jmp     1f

/* From a direct call, with r10 spilled. */
unlinked_call:
        mov     (%rsp), %r10
1:      mov     %r10, %gs:TS_GS_KEY
        movq    $0, %gs:TS_GS_TARGET
        jmp     2f

/* From a jump table, with r10 and rcx spilled. r10 is the target, and rcx the slot over 8. The site
 * added the target's low 16 bits to its key to get that. */
missed_target:
        mov     %r10, %gs:TS_GS_TARGET
        not     %r10
        lea     1(%rcx, %r10), %cx
        mov     %rcx, %gs:TS_GS_KEY
        mov     %gs:TS_GS_RCX, %rcx
2:      mov     %gs:TS_GS_R10, %r10
        enter   ts_runtime_follow

/* From a function's entry, which is tried again at the address in rcx. */
grow_stack:
        enter   ts_runtime_grow

/* From the supervisor, which has left a command. */
obey:
        enter   ts_runtime_obey

mismatched_return:
        mov     %r10, %gs:TS_GS_TARGET
        restore_flags
        mov     %gs:TS_GS_RCX, %rcx
        mov     %gs:TS_GS_R10, %r10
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
        mov     %gs:TS_GS_CLOCK, %r11
        .endm

stop:
        restore_context
        int3
stopped:
        ud2

leave:
        mov     %rax, %gs:TS_GS_NEXT
        mov     %gs:TS_GS_THREAD, %rax
        cmpl    $0, TS_THREAD_STOP_WANTED(%rax)
brief_start:
        jne     stop
        restore_context
        jmp     *%gs:TS_GS_NEXT

/* Where a signal frame leads, with all registers the program's. */
        .globl  ts_runtime_resumed
ts_runtime_resumed:
        mov     %r11, %gs:TS_GS_R11
        mov     %gs:TS_GS_CLOCK, %r11
        jmp     *%gs:TS_GS_NEXT

/* With r10 spilled, and holding the return address that is on top of the stack. The operand is the
 * site's key. It counts the site's block. */
        .macro  begin_return
        mov     %rcx, %gs:TS_GS_RCX
        save_flags
        mov     %gs:TS_GS_OPERAND, %ecx
        incq    %gs:-TS_RETURN_KEY(%rcx)
        add     $8, %rsp
        .endm

slow_return:
        begin_return
        jmp     mismatched_return

/* ts_calls_return. It ends in a real ret, which the processor pairs with the call. */
        .balign 64
quick_return:
        begin_return
        mov     %gs:TS_GS_TOP, %rcx
        cmp     TS_FRAME_RETURN_ADDRESS(%rcx), %r10
        jne     mismatched_return
        cmp     TS_FRAME_SP(%rcx), %rsp
        jne     mismatched_return
        push    TS_FRAME_RESUME(%rcx)
        mov     %gs:TS_GS_NEWEST, %r10d
        cmp     TS_FRAME_NEWEST(%rcx), %r10d
        je      2f
1:      mov     %gs:TS_ACTIVATION_OLDER(%r10), %ecx
        mov     %ecx, %gs:TS_GS_NEWEST
        mov     %gs:TS_ACTIVATION_ARC(%r10), %ecx
        movl    $0, %gs:TS_ACTIVATION_ARC(%r10)
        mov     %gs:TS_ACTIVATION_START(%r10), %r10
        sub     %r11, %r10
        sub     %r10, %gs:TS_ARC_INCLUSIVE(%rcx)
        mov     %gs:TS_GS_TOP, %rcx
        mov     %gs:TS_GS_NEWEST, %r10d
        cmp     TS_FRAME_NEWEST(%rcx), %r10d
        jne     1b
2:      sub     $TS_FRAME_SIZE, %rcx
        mov     %rcx, %gs:TS_GS_TOP
        restore_flags
        mov     %gs:TS_GS_RCX, %rcx
        mov     %gs:TS_GS_R10, %r10
        ret
brief_end:

        .section .note.GNU-stack, "", @progbits
