"""Kernels that hold numbers in half precision, in plain C and on the shared drivers.

They round each step of a sum as the oracle and the vector units do. Real inputs can't be bounded, so overflow is caught
at run time: each kernel hands infinity on, as NaN through any clamp, and whatever widens a half checks it.
"""
