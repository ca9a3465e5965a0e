"""Runs the node tests of the onnx package through generated C."""
