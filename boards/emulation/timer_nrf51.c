/* Two timers of the nRF51: one at 16 MHz, and one 512 times slower that tells how often the first has wrapped. */
#include "board-support.h"

#define FAST ((volatile uint32_t *)0x40008000)
#define SLOW ((volatile uint32_t *)0x40009000)

enum { START = 0, CLEAR = 0x00C / 4, CAPTURE0 = 0x040 / 4, BITMODE = 0x508 / 4, PRESCALER = 0x510 / 4, CC0 = 0x540 / 4 };
enum { BITS_32 = 3, SLOW_SHIFT = 9 };

static void enable(volatile uint32_t *timer, uint32_t shift)
{
    timer[BITMODE] = BITS_32;
    timer[PRESCALER] = shift;
    timer[START] = 1;
}

void board_enable_timer(void)
{
    enable(SLOW, SLOW_SHIFT);
    enable(FAST, 0);
}

void board_start_timer(void)
{
    SLOW[CLEAR] = 1;
    FAST[CLEAR] = 1;
}

void board_stop_timer(void)
{
    FAST[CAPTURE0] = 1;
    SLOW[CAPTURE0] = 1;
}

uint64_t board_nanoseconds(void)
{
    return board_unwrap(FAST[CC0], (uint64_t)SLOW[CC0] << SLOW_SHIFT) * 125 / 2;
}
