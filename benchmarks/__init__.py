"""Judges the compiler from outside, by its command line and the C that it writes: `python -m benchmarks`."""
