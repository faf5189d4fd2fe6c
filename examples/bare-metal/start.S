/* The vectors of a Cortex-A, its reset code, and the way into the fault handler. */
    .syntax unified
    .arm
    .fpu vfpv3-d16

    MODE_ABORT = 0x17
    MODE_SYSTEM = 0x1f
    STATUS_THUMB = 1 << 5

    .section .vectors, "ax"
    .balign 32
vectors:
    b reset
    b .                             @ undefined instruction
    b .                             @ supervisor call
    b .                             @ prefetch abort
    b data_abort

    .text
    .global reset
    .type reset, %function
reset:
    ldr r0, =vectors
    mcr p15, 0, r0, c12, c0, 0      @ VBAR
    mov r0, #0xf00000
    mcr p15, 0, r0, c1, c0, 2       @ CPACR: the compiler may use the floating-point registers.
    isb
    mov r0, #0x40000000
    vmsr fpexc, r0
    cps #MODE_ABORT
    ldr sp, =fault_stack_end
    cps #MODE_SYSTEM
    ldr sp, =stack_end
    bl main
    b .

/* Calls fault(r0 to r14 as they were, the pc with its Thumb bit). */
    .type data_abort, %function
data_abort:
    sub sp, sp, #16 * 4
    stm sp, {r0-r14}^
    mov r0, sp
    sub r1, lr, #8
    mrs r2, spsr
    tst r2, #STATUS_THUMB
    orrne r1, r1, #1
    bl fault
    b .

    .global power_off
    .type power_off, %function
    .arch_extension virt
power_off:
    ldr r0, =0x84000008             @ PSCI's SYSTEM_OFF
    hvc #0
    b .

    .section .note.GNU-stack, "", %progbits
