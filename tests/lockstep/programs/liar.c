/* Code that proves nothing about itself, with a table that falsely calls it a root. */
void liar(void);
__asm__(".text; .type liar, @function\n"
        "liar: .cfi_startproc; .cfi_undefined rip\n"
        "  nop; ret\n"
        "  .cfi_endproc; .size liar, . - liar");

int main(void)
{
    liar();
    return 0;
}
