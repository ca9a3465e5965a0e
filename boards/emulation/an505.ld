/* QEMU's mps2-an505, at the secure addresses: the core starts in the secure state. */
MEMORY {
    BOOT : ORIGIN = 0x10000000, LENGTH = 1K
    FLASH : ORIGIN = 0x10000400, LENGTH = 4095K
    RAM : ORIGIN = 0x38000000, LENGTH = 4M
}
INCLUDE sections.ld
