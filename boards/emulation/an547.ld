/* QEMU's mps3-an547. Its DDR stands in for flash. */
MEMORY {
    BOOT : ORIGIN = 0x00000000, LENGTH = 1K
    FLASH : ORIGIN = 0x60000000, LENGTH = 16M
    RAM : ORIGIN = 0x21000000, LENGTH = 4M
}
INCLUDE sections.ld
