"""Compile ONNX models to C for microcontrollers. The public interface is `onnx2c_edge.api`."""

import os

# onnxruntime reads this once, as it loads, and would otherwise report its use to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
