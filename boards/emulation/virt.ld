/* QEMU's RISC-V virt machine. The start of its RAM stands in for flash. */
MEMORY {
    BOOT : ORIGIN = 0x80000000, LENGTH = 1K
    FLASH : ORIGIN = 0x80000400, LENGTH = 16383K
    RAM : ORIGIN = 0x81000000, LENGTH = 16M
}
INCLUDE sections.ld
