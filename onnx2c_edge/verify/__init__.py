"""Compare the model's own runtime, the oracle, and the C on the host and under QEMU."""

from onnx2c_edge.verify.comparison import Comparison, Verification, compare
from onnx2c_edge.verify.explanation import explained
from onnx2c_edge.verify.terminal import summary

__all__ = ["Comparison", "Verification", "compare", "explained", "summary"]
