"""ONNX-ML: the operators that scikit-learn and the gradient-boosting libraries are exported with."""
