"""Compile ONNX models to C for microcontrollers. The public interface is `onnx2c_edge.api`."""
