"""Differential testing on random graphs, and bad input. See docs/testing.md."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any module can load onnxruntime
