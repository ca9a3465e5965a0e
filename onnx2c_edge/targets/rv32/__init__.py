"""Kernels for 32-bit RISC-V cores with the M extension."""
