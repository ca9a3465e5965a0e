/* QEMU's microbit, with the memory sizes that cortex-m0plus.toml gives it. */
MEMORY {
    BOOT : ORIGIN = 0x00000000, LENGTH = 1K
    FLASH : ORIGIN = 0x00000400, LENGTH = 4095K
    RAM : ORIGIN = 0x20000000, LENGTH = 4M
}
INCLUDE sections.ld
