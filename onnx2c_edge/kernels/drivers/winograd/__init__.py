"""Exact integer Winograd convolution: fewer multiplications, from several times the flash."""
