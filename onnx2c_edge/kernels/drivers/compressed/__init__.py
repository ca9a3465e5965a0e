"""Weights that stay compressed in flash, and are decoded a slice of channels at a time for the usual kernels."""
