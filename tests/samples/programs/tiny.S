/* _start > outer > middle > leaf, with labels for samples to be made up at. Never run. */
#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
        .text
#ifdef __powerpc__
FUNCTION(_start)
        bl      outer
in_start:
        trap
END(_start)
FUNCTION(outer)
        mflr    0
        stwu    1, -16(1)
        stw     0, 20(1)
        bl      leaf
in_outer:
        lwz     0, 20(1)
        mtlr    0
        addi    1, 1, 16
        blr
END(outer)
#else
#define FRAMED(name, callee) \
        FUNCTION(name) push %rbp; mov %rsp, %rbp; call callee; in_##name: pop %rbp; ret; END(name)
FUNCTION(_start)
        call    outer
in_start:
        hlt
END(_start)
FRAMED(outer, middle)
FRAMED(middle, leaf)
FRAMED(indirect, *%rax)
#define blr ret
#endif
FUNCTION(leaf)
        blr
END(leaf)
