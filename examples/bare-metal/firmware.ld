/* QEMU's virt machine, whose memory starts at 1 GB with the device tree. */
ENTRY(reset)
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); }
SECTIONS {
    . = 0x40100000;
    .text : { code_start = .; KEEP(*(.vectors)) *(.text .text.*) code_end = .; } :code
    .rodata : { *(.rodata .rodata.*) }
    .data : { *(.data .data.* .got .got.*) } :data
    .bss : {
        *(.bss .bss.*)
        . = ALIGN(8);
        stack_start = .;
        . += 16K;
        stack_end = .;
        . += 32K;
        fault_stack_end = .;
    }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame) }
}
