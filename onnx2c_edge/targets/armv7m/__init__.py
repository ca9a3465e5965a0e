"""Kernels for Thumb-2 without the DSP instructions: the Cortex-M3."""
