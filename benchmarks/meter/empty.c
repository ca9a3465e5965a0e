/* Start-up and the meter alone. Its size is taken off that of the program under test. */
#include "meter.h"

int main(void)
{
    char byte;
    board_read(&byte, 1);
    meter_begin();
    meter_end();
    board_write(&byte, 1);
    return 0;
}
