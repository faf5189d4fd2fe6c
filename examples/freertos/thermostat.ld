/* QEMU's mps2-an385. */
MEMORY {
    flash (rx) : ORIGIN = 0, LENGTH = 256K
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(Reset_Handler)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) } >flash
    .rodata : { *(.rodata .rodata.*) } >flash
    .ARM.exidx : { *(.ARM.exidx*) } >flash
    .data : ALIGN(4) { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } >ram AT >flash
    data_image = LOADADDR(.data);
    .bss : { *(.bss .bss.*) . = ALIGN(4); bss_end = .; end = .; } >ram
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
