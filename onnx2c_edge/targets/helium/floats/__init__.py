"""Helium's floating point. Each kernel serves float32 in four lanes and float16 in eight.

Halves may overflow at run time, so each kernel hands infinity on as NaN through any clamp, for whatever widens them
to find. They are rounded step by step as the oracle has it.
"""
