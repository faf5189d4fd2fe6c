/* The runtime's bytes, which start with its struct ts_routines. */
        .section .rodata
        .balign 16
        .globl  ts_runtime_image
        .hidden ts_runtime_image
ts_runtime_image:
        .incbin TS_RUNTIME_IMAGE

        .section .note.GNU-stack, "", @progbits
