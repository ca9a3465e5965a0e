/* Reset, register windows, traps, the simulator's calls and the timer, on QEMU's de233_fpu. See xtensa.s. */
#include "board-support.h"

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, MODE_RB = 1 };
enum { SIM_EXIT = 1, SIM_READ = 3, SIM_WRITE = 4, SIM_OPEN = 5 };
enum { STANDARD_ERROR = 2, CREATE_TO_WRITE = 01101 };

static int simulator(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    register int a2 __asm__("a2") = operation;
    register uintptr_t a3 __asm__("a3") = first, a4 __asm__("a4") = second, a5 __asm__("a5") = third;
    __asm__ volatile("rrr 0, 0, 5, 1, 0" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory"); /* simcall */
    return a2;
}

/* Arm's semihosting, in terms of those. */
int board_semihost(int operation, const volatile void *argument)
{
    const volatile uintptr_t *const block = argument;
    size_t length = 0;
    switch (operation) {
    case SYS_OPEN:
        return simulator(SIM_OPEN, block[0], block[1] == MODE_RB ? 0 : CREATE_TO_WRITE, 0644);
    case SYS_READ:
    case SYS_WRITE:
        return (int)block[2] - simulator(operation == SYS_READ ? SIM_READ : SIM_WRITE, block[0], block[1], block[2]);
    case SYS_WRITE0:
        while (((const volatile char *)argument)[length]) length++;
        return simulator(SIM_WRITE, STANDARD_ERROR, (uintptr_t)argument, length);
    default:
        return simulator(SIM_EXIT, block[1], 0, 0);
    }
}

/* ICOUNT counts instructions outside the handlers, so neither the model's nor those that spill windows.
 * It would raise a debug exception as it wraps, and so fails a run of over 2^32. */
static uint32_t counted;

void board_enable_timer(void)
{
    __asm__ volatile("write_special %0, 237" : : "r"(1)); /* ICOUNTLEVEL */
}

void board_start_timer(void)
{
    __asm__ volatile("write_special %0, 236" : : "r"(0));
}

void board_stop_timer(void)
{
    __asm__ volatile("read_special %0, 236" : "=r"(counted));
}

uint64_t board_nanoseconds(void)
{
    return (uint64_t)counted * BOARD_INSTRUCTION_NANOSECONDS;
}

/* Only call8 is used, so only its windows spill: four registers below the callee's frame, and four atop their own. */
__asm__(".pushsection .vectors, \"ax\"\n .begin no-transform\n"
        ".macro spills op2\n"
        "    .irp n, 0, 1, 2, 3\n rrr \\op2, 9, 12+\\n, 9, \\n\n .endr\n"
        "    rrr 0, 9, 13, 1, 7-7*(\\op2/4)\n" /* the caller's sp, in a0 if that is saved and otherwise in a7 */
        "    .irp n, 4, 5, 6, 7\n rrr \\op2, 9, 4+\\n, 7-7*(\\op2/4), \\n\n .endr\n"
        ".endm\n"
        "vectors:\n"
        ".org 0x80\n spills 4\n rrr 0, 0, 3, 4, 0\n" /* s32e, rfwo */
        ".org 0xC0\n spills 0\n rrr 0, 0, 3, 5, 0\n" /* l32e, rfwu */
        ".org 0x280\n j fault\n"                     /* debug */
        ".org 0x340\n j trap\n"
        ".org 0x3C0\n j fault\n" /* within a handler */
        ".end no-transform\n .popsection\n"

        ".pushsection .reset, \"ax\"\n j 1f\n .literal_position\n 1: movi a0, board_reset\n jx a0\n .popsection\n"
        ".pushsection .handlers, \"ax\"\n .literal_position\n .align 4\n"
        ".global board_reset\n"
        "board_reset:\n"
        "    movi a0, vectors\n wsr a0, vecbase\n"
        "    movi a0, 1\n write_special a0, 73\n" /* WINDOWSTART */
        "    write_special a0, 224\n"            /* CPENABLE, for the FPU */
        "    movi sp, board_stack_top - 64\n"
        "    addi a0, sp, 48\n addi a2, sp, -12\n s32i a0, a2, 0\n" /* as if a caller had been spilled */
        "    movi a0, 0x40020\n wsr a0, ps\n rsync\n"               /* windows on, and the user's vector */
        "    movi a8, board_start\n callx8 a8\n"

        /* The model is a leaf, which is entered past its `entry`: a handler can't turn the window. */
        "trap:\n"
        "    wsr a0, excsave1\n movi a0, board_registers\n"
        "    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n s32i a\\n, a0, 4*\\n\n .endr\n"
        "    rsr a2, sar\n s32i a2, a0, 0\n" /* in a0's place, as no trap names that */
        "    movi sp, board_model_frame\n movi a0, board_model + 3\n jx a0\n"
        ".global board_resume\n"
        "board_resume:\n"
        "    movi a0, board_registers\n l32i a2, a0, 0\n wsr a2, sar\n"
        "    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n l32i a\\n, a0, 4*\\n\n .endr\n"
        "    rsr a0, excsave1\n rfe\n"
        "fault:\n"
        "    movi a2, 4\n movi a3, 2\n movi a4, 1f\n movi a5, 16\n rrr 0, 0, 5, 1, 0\n" /* write, and exit */
        "    movi a2, 1\n movi a3, 1\n rrr 0, 0, 5, 1, 0\n"
        "1:  .ascii \"the core faulted\"\n"
        ".popsection");
