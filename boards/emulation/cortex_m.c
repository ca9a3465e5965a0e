/* Reset, faults and semihosting on any Cortex-M. */
#include "board-support.h"

#define CPACR (*(volatile uint32_t *)0xE000ED88)

int board_semihost(int operation, const volatile void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const volatile void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void board_reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= 0xFu << 20; /* full access to the FPU and Helium */
    __asm__ volatile("dsb\n isb");
#endif
    board_start();
}

static void fault(void)
{
    board_fail("the core faulted");
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[7])(void);
} vectors = {board_stack_top, {board_reset, fault, fault, fault, fault, fault, fault}};
