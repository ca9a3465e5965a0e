/* The 64-bit machine timer of QEMU's RISC-V virt machine, at 10 MHz. */
#include "board-support.h"

#define MTIME_LOW (*(volatile uint32_t *)0x0200BFF8)
#define MTIME_HIGH (*(volatile uint32_t *)0x0200BFFC)

static struct { uint32_t high_before, low, high_after; } readings[2];

/* The halves can't be read at once, and trying again would change the instruction count. */
BOARD_INLINE void take(int index)
{
    readings[index].high_before = MTIME_HIGH;
    readings[index].low = MTIME_LOW;
    readings[index].high_after = MTIME_HIGH;
}

static uint64_t ticks(int index)
{
    const uint32_t low = readings[index].low;
    return (uint64_t)(low >> 31 ? readings[index].high_before : readings[index].high_after) << 32 | low;
}

void board_enable_timer(void)
{
    /* It runs from reset. */
}

void board_start_timer(void)
{
    take(0);
}

void board_stop_timer(void)
{
    take(1);
}

uint64_t board_nanoseconds(void)
{
    return (ticks(1) - ticks(0)) * 100;
}
