/* The counters in the FPGA I/O block of Arm's MPS2 and MPS3. The board file defines TIMER_BASE and TIMER_HZ. */
#include "board-support.h"

#define CLK100HZ (*(volatile uint32_t *)(TIMER_BASE + 0x14))
#define COUNTER (*(volatile uint32_t *)(TIMER_BASE + 0x18))

static struct { uint32_t ticks, hundredths; } stopped;

void board_enable_timer(void)
{
    /* The counters run from reset. */
}

void board_start_timer(void)
{
    CLK100HZ = 0;
    COUNTER = 0;
}

void board_stop_timer(void)
{
    stopped.ticks = COUNTER;
    stopped.hundredths = CLK100HZ;
}

uint64_t board_nanoseconds(void)
{
    return board_unwrap(stopped.ticks, (uint64_t)stopped.hundredths * (TIMER_HZ / 100)) * (1000000000 / TIMER_HZ);
}
