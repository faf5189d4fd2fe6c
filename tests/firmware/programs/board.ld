/* FLASH and RAM come from the command line. */
ENTRY(reset)
SECTIONS {
    .text FLASH : { KEEP(*(.vectors)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) . = ALIGN(4); }
    .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; }
    .ARM.extab : { *(.ARM.extab*) . = ALIGN(4); }
    data_image = .;
    .ram_code RAM : AT(data_image) { data_start = .; *(.ram_code) . = ALIGN(16); }
    .data : AT(data_image + SIZEOF(.ram_code)) {
        *(.data .data.*)
        __global_pointer$ = . + 0x800;
        *(.sdata .sdata.*)
        . = ALIGN(4);
        data_end = .;
    }
    .tbss : { tls_start = .; *(.tdata .tdata.* .tbss .tbss.*) }
    .bss (NOLOAD) : { . += 64; *(.sbss .sbss.* .bss .bss.* COMMON) . = ALIGN(16); bss_end = .; }
    .heap (NOLOAD) : { end = .; __heap_start = .; . += 8K; __heap_end = .; }
    .stack (NOLOAD) : { . += 4K; stack_top = .; }
    /DISCARD/ : { *(.eh_frame) }
}
