PHDRS { code PT_LOAD FLAGS(5); }
SECTIONS {
    . = 0;
    .text : {
        *(.text.routines) *(.text.brief) end_of_brief = .;
        *(.text .text.*) *(.rodata .rodata.*) end_of_runtime = .;
    } :code
    .data : { *(.data .data.* .bss .bss.* .got) }
    .rela.dyn : { *(.rela.*) }
    /DISCARD/ : { *(.note.*) *(.eh_frame) *(.comment) }
}
ASSERT(SIZEOF(.data) == 0 && SIZEOF(.rela.dyn) == 0,
       "the runtime can have no variables and no pointers in its constants")
