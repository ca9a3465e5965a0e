"""The independent judge: the model as written, in onnxruntime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Array, Graph


def run_onnxruntime(model: Path, graph: Graph, samples: Sequence[Sequence[Array]]) -> dict[str, Array]:
    """Each output by name, with the samples in front. Samples are in ONNX's own shapes and types."""
    import onnxruntime  # here, so that a build does not pay for loading it

    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels can saturate on x86.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    inputs, outputs = [port.name for port in graph.inputs], [port.name for port in graph.outputs]
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        results = [session.run(outputs, dict(zip(inputs, sample, strict=True))) for sample in samples]
    except Exception as error:  # its exceptions share no narrower base class
        raise ToolError(f"onnxruntime can't run {model.name}: {str(error).strip()}") from None
    return {name: np.stack(column) for name, column in zip(outputs, zip(*results, strict=True), strict=True)}
