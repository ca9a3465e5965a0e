"""Kernels for Armv6-M: the Cortex-M0+, with its single-cycle multiplier.

The core has only a 32-bit multiply, but that is room for two MACs. The top half of (x0 + 2^16 x1) (w1 + 2^16 w0) is
x0 w0 + x1 w1, less one where the bottom half, x0 w1, is negative. ASRS leaves that sign in the carry, and ADCS adds it
back along with the sum. We call such an operand a *pair*. It is exact while |w0| + |w1| <= 255.
"""
