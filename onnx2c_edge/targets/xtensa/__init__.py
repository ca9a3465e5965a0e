"""The Xtensa cores of the ESP32 and the ESP32-S3, with their 16-bit multiply-accumulate unit, MAC16.

Debian has no compiler or emulator for these chips, so the tests use stand-ins. The compiler is the ESP8266's, with the
windowed ABI and assembler macros for the instructions that it lacks. Its C has no zero-overhead loops, sext, min or
max, so layers in C count high, float32 most of all, and small libraries measure up to a third too large. The core is
QEMU's de233_fpu, which has the windows, the loops and MAC16. What that lacks traps to boards/emulation/xtensa_model.c.
Its count leaves out the spilling of windows, and has one instruction too many for each call of assembly.

The macros' encodings and the tests' routines were checked once against GNU as 2.40 with Espressif's tables for the S3,
from espressif/xtensa-overlays. The meter can't time these cores.
"""
