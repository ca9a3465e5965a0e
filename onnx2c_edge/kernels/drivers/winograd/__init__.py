"""Exact integer Winograd convolution: fewer multiplications, from several times the flash.

A 4x4 tile at stride 1 takes a quarter of the multiplications, and eight bytes a weight; at stride 2, 56% and eighteen.
Weights are stored so where the machine spends flash, and transformed a slice at a time where its flash is slow.
"""
