"""Measures what the compiler writes. `python -m benchmarks` takes any model, and `benchmarks.figures` the manual's."""

import os

# Before any module can load onnxruntime or numpy, whose idle threads would count as CPU time.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
