/* Hand-written code that bends the calling convention, with the same call graph on every target.
 * Each target defines these steps:
 *   keep N, back N     save the return address in a general register, and return through it
 *   linked_return      a return that also leaves a link
 *   linked_skip        a jump to the next label 1 that also leaves a link
 *   call_if, leave_if  call or return if the first argument is not 0
 *   swap_link          resume the other coroutine, by swapping the link with the pc
 * and `switch_stacks(void **save, void *to)`, which pushes FRAME_WORDS with the return address. */
#if defined(__x86_64__) || defined(__i386__)
#ifdef __x86_64__
#define R(name) %r##name
#define ARGUMENT %edi
#else
#define R(name) %e##name
#define ARGUMENT 4(%esp)
#endif
        .macro keep n; .endm
        .macro back n; pop R(cx); jmp *R(cx); .endm
        .macro invoke f; call \f; .endm
        .macro jump f; jmp \f; .endm
        .macro finish; ret; .endm
        .macro linked_return; pop R(cx); push R(cx); ret; .endm
        .macro linked_skip; call 9f; 9: pop R(cx); .endm
        .macro call_if f; cmpl $0, ARGUMENT; je 9f; call \f; 9: ; .endm
        .macro leave_if; cmpl $0, ARGUMENT; je 9f; ret; 9: ; .endm
        .macro switch_body
#ifdef __x86_64__
        .irp r, rbx, rbp, r12, r13, r14, r15; push %\r; .endr
        mov %rsp, (%rdi); mov %rsi, %rsp
        .irp r, r15, r14, r13, r12, rbp, rbx; pop %\r; .endr
#else
        mov 4(%esp), %eax; mov 8(%esp), %edx
        .irp r, ebx, ebp, esi, edi; push %\r; .endr
        mov %esp, (%eax); mov %edx, %esp
        .irp r, edi, esi, ebp, ebx; pop %\r; .endr
#endif
        ret
        .endm
#elif defined(__arm__)
        .syntax unified
        .arm
        .macro keep n; mov r\n, lr; .endm
        .macro back n; bx r\n; .endm
        .macro invoke f; bl \f; .endm
        .macro jump f; b \f; .endm
        .macro finish; mov pc, lr; .endm
        .macro linked_return; blx lr; .endm
        .macro linked_skip; bl 9f; nop; 9: ; .endm
        .macro call_if f; cmp r0, #0; blne \f; .endm
        .macro leave_if; cmp r0, #0; bxne lr; .endm
        .macro swap_link; blx lr; .endm
        .macro switch_body
        push {r3-r11, lr}; str sp, [r0]; mov sp, r1; pop {r3-r11, pc}
        .endm
#elif defined(__aarch64__)
        .macro keep n; mov x1\n, x30; .endm
        .macro back n; br x1\n; .endm
        .macro invoke f; bl \f; .endm
        .macro jump f; b \f; .endm
        .macro finish; ret; .endm
        .macro linked_return; blr x30; .endm
        .macro linked_skip; bl 9f; nop; 9: ; .endm
        .macro call_if f; cbz w0, 9f; bl \f; 9: ; .endm
        .macro leave_if; cbz w0, 9f; ret; 9: ; .endm
        .macro swap_link; blr x30; .endm
        .macro switch_body
        sub sp, sp, #96
        .irp n, 19,20,21,22,23,24,25,26,27,28,29,30; str x\n, [sp, #(\n-19)*8]; .endr
        mov x2, sp; str x2, [x0]; mov sp, x1
        .irp n, 19,20,21,22,23,24,25,26,27,28,29,30; ldr x\n, [sp, #(\n-19)*8]; .endr
        add sp, sp, #96; ret
        .endm
#elif defined(__powerpc__)
#ifdef __powerpc64__
#define LOAD ld
#define STORE std
#else
#define LOAD lwz
#define STORE stw
#endif
#define W __SIZEOF_POINTER__
        .macro keep n; mflr 7+\n; .endm
        .macro back n; mtctr 7+\n; bctr; .endm
        .macro invoke f; bl \f; .endm
        .macro jump f; b \f; .endm
        .macro finish; blr; .endm
        .macro linked_return; blrl; .endm
        .macro linked_skip; bcl 20, 31, 9f; 9: ; .endm
        .macro call_if f; cmpwi 3, 0; bnel \f; .endm
        .macro leave_if; cmpwi 3, 0; bnelr; .endm
        .macro swap_link; blrl; .endm
        .macro switch_body
        addi 1, 1, -20*W; mflr 0; STORE 0, 19*W(1)
        .irp n, 14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; STORE \n, (\n-14)*W(1); .endr
        STORE 1, 0(3); mr 1, 4
        .irp n, 14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; LOAD \n, (\n-14)*W(1); .endr
        LOAD 12, 19*W(1); mtlr 12; addi 1, 1, 20*W; blr
        .endm
#elif defined(__riscv)
        .macro keep n; mv a\n, ra; .endm
        .macro back n; jr a\n; .endm
        .macro invoke f; jal \f; .endm
        .macro jump f; j \f; .endm
        .macro finish; ret; .endm
        .macro linked_return; jalr ra; .endm
        .macro linked_skip; jal 9f; nop; 9: ; .endm
        .macro call_if f; beqz a0, 9f; jal \f; 9: ; .endm
        .macro leave_if; beqz a0, 9f; ret; 9: ; .endm
        .macro swap_link; jalr ra; .endm
        .macro switch_body
        addi sp, sp, -112; sd ra, 104(sp)
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11; sd s\n, \n*8(sp); .endr
        sd sp, (a0); mv sp, a1
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11; ld s\n, \n*8(sp); .endr
        ld ra, 104(sp); addi sp, sp, 112; ret
        .endm
#endif

        .macro function name
        .globl \name; .hidden \name; .type \name, %function
#if _CALL_ELF == 1
        .section .opd, "aw"; .balign 8
\name:  .quad .L\name, .TOC.@tocbase, 0
        .text
.L\name:
#else
        .text
\name:
#endif
        .endm
#if _CALL_ELF == 2
        .abiversion 2
#endif
        .text
        .balign 4

function outer;        keep 3; invoke middle; invoke middle; back 3
function middle;       keep 2; invoke inner; back 2
function inner;        finish
function links;        keep 3; linked_skip; invoke links_back; invoke inner; back 3
function links_back;   linked_return
function calls_if;     keep 3; call_if chosen; back 3
function chosen;       finish
function leaves_if;    leave_if; jump stayed
function falls;        nop
function fallen_into;  finish
function stayed;       finish
function switch_stacks; switch_body

/* Where there is a link register, each resumption of pong counts as a call, and each of ping as its
 * return. Elsewhere, plain calls make the same graph. */
#if defined(__x86_64__) || defined(__i386__)
function ping;         invoke pong; invoke pong; invoke pong; finish
function pong;         finish
#else
function ping;         keep 3; invoke pong; swap_link; swap_link; back 3
function pong;         1: swap_link; nop; swap_link; jump 1b
#endif

#ifdef __arm__
/* Every way to call and return, in both modes. Each way_N is called once. */
function arm_ways
        push {r4, lr}
        .irp n, 1,2,3,4,5,6,7,8,9,10; bl way_\n; .endr
        adr r3, way_11; mov lr, pc; bx r3
        adr lr, 1f; b way_12
        .word 0
1:      bl inner
        pop {r4, pc}
function way_1;  push {lr}; ldr pc, [sp], #4
function way_2;  mov ip, sp; push {fp, ip, lr, pc}; sub fp, ip, #4; ldmdb fp, {fp, sp, pc}
function way_3;  push {r4, lr}; cmp r0, r0; popne {r4, pc}; popeq {r4, pc}; udf #0
function way_4;  push {r4, lr}; sub sp, #8; cmp r0, r0; addeq sp, #8; popeq {r4, pc}; udf #0
function way_5;  sub r1, lr, #4; add pc, r1, #4
function way_11; bx lr
function way_12; bx lr
function way_13; bx lr
        .thumb
        .thumb_func
function way_6;  push {r4, lr}; cmp r0, r0; it eq; popeq {r4, pc}; udf #0
        .thumb_func
function way_7;  push {lr}; pop {r1}; bx r1
        .thumb_func
function way_8;  str lr, [sp, #-8]!; ldr pc, [sp], #8
        .thumb_func
function way_9;  mov ip, lr; bx ip
        .thumb_func
function way_10; b.w way_13 /* Through the linker's veneer. */
#endif

        .section .note.GNU-stack, "", %progbits
