"""Fourier transforms in integers: a loop over frames, its steps in C, and the same steps in any scalar assembly.

The butterflies are too many to write by hand for each core, so they alone get their registers afterwards.
"""
