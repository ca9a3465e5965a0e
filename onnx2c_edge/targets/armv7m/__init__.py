"""Kernels for Thumb-2 without the DSP instructions, as on the Cortex-M3, and for the FPU of the larger cores."""
