/* The layout on every emulated machine, whose own script defines BOOT, FLASH and RAM. */
ENTRY(board_reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.handlers) *(.text*) } > FLASH /* Xtensa's vectors jump only 128 KB */
    .rodata : { *(.rodata* .srodata* .ARM.exidx*) . = ALIGN(16); } > FLASH
    .data : { board_data_start = .; *(.data* .sdata*) . = ALIGN(4); board_data_end = .; } > RAM AT > FLASH
    board_data_load = LOADADDR(.data);
    .bss : { board_bss_start = .; *(.bss* .sbss* COMMON) . = ALIGN(4); board_bss_end = .; } > RAM
    .stack (NOLOAD) : ALIGN(16) { board_stack_limit = .; . += 64K; board_stack_top = .; } > RAM
    PROVIDE(end = board_stack_top);
}
