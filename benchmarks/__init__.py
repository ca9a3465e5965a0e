"""Judges the compiler from outside, by its command line and the C that it writes: `python -m benchmarks`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any module can load onnxruntime
