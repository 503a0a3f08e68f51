/* The linker refuses an image of over 32,000 bytes. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 32000
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) . = ALIGN(4); bss_end = .; } > RAM
    stored_data = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
