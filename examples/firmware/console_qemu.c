#include "board-support.h"
#include "console.h"

enum { SYS_WRITE0 = 4 }; /* semihosting: print a string */

void console_write(const char *text)
{
    board_semihost(SYS_WRITE0, text);
}
