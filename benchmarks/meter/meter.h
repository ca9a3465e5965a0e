/* What a program under the meter may call: board_read, board_write, and meter_begin and meter_end around the work.
   meter_end writes the stack bytes that the work used, as a uint32_t. Include this in one file only. */
#ifndef METER_H
#define METER_H
#include <stdint.h>

#include "board-support.h"

/* The plugin switches counting when execution reaches these two addresses. */
__attribute__((noipa, used)) void meter_on(void) { __asm__ volatile("" ::: "memory"); }
__attribute__((noipa, used)) void meter_off(void) { __asm__ volatile("" ::: "memory"); }

BOARD_INLINE void meter_begin(void)
{
    board_paint_stack();
    meter_on();
}

BOARD_INLINE void meter_end(void)
{
    meter_off();
    const uint32_t stack_bytes = board_stack_used();
    board_write(&stack_bytes, sizeof stack_bytes);
}

#endif
