/* The one thing that differs between targets. On a real board, send the text to a UART. */
#ifndef CONSOLE_H
#define CONSOLE_H

void console_write(const char *text);

#endif
