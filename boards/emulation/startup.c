/* Start-up and semihosted files, the same on every core. */
#include "board-support.h"

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { MODE_RB = 1, MODE_WB = 5, APPLICATION_EXIT = 0x20026 };

extern uint32_t board_data_load[], board_data_start[], board_data_end[], board_bss_start[], board_bss_end[];
int main(void);

static uintptr_t input, output;

static int request(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const volatile uintptr_t block[] = {first, second, third};
    return board_semihost(operation, block);
}

__attribute__((noreturn)) static void leave(int status)
{
    for (;;) request(SYS_EXIT_EXTENDED, APPLICATION_EXIT, (uintptr_t)status, 0);
}

void board_fail(const char *reason)
{
    board_semihost(SYS_WRITE0, reason);
    leave(1);
}

void board_read(void *data, size_t size)
{
    if (request(SYS_READ, input, (uintptr_t)data, size) != 0) board_fail("in.bin can't be read");
}

void board_write(const void *data, size_t size)
{
    if (request(SYS_WRITE, output, (uintptr_t)data, size) != 0) board_fail("out.bin can't be written");
}

void board_start(void)
{
    for (volatile uint32_t *to = board_data_start, *from = board_data_load; to < board_data_end;) *to++ = *from++;
    for (volatile uint32_t *to = board_bss_start; to < board_bss_end;) *to++ = 0;
    input = (uintptr_t)request(SYS_OPEN, (uintptr_t)"in.bin", MODE_RB, sizeof "in.bin" - 1);
    output = (uintptr_t)request(SYS_OPEN, (uintptr_t)"out.bin", MODE_WB, sizeof "out.bin" - 1);
    board_enable_timer();
    leave(main());
}
