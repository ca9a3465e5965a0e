"""Notices about what exporters write by default, where it costs the user time or memory."""

from collections.abc import Iterator

from onnx2c_edge.data.dataset import ONE_AT_A_TIME
from onnx2c_edge.graph import FLOAT64, Conv, Graph, MatMul, Transpose

_TO_CHANNELS_LAST = (0, 2, 3, 1)


def costly_habits(graph: Graph) -> Iterator[str]:
    """For a simplified graph, so that the transposes in it are those that are computed."""
    doubles = [port.name for port in graph.given if port.dtype == FLOAT64]
    products = (node for node in graph.nodes if isinstance(node.op, MatMul))
    if doubles and any(node.output.dtype == FLOAT64 for node in products):
        yield (
            f'input "{doubles[0]}" is float64, which is slow on a microcontroller. Export the model for float32:'
            " with skl2onnx, give to_onnx a sample.astype(numpy.float32)"
        )
    for port in graph.given:
        if len(port.shape) != 4 or port.channels_last:
            continue
        readers = [node for node in graph.nodes if port.tensor in node.inputs]
        transposed = [
            node.output
            for node in readers
            if isinstance(node.op, Transpose) and node.op.permutation == _TO_CHANNELS_LAST
        ]
        images = {port.tensor, *transposed}
        if not any(isinstance(node.op, Conv) and node.inputs[0] in images for node in graph.nodes):
            continue
        if (batch := port.shape[0]) > 1:
            yield f'the model takes a batch of {batch} images in "{port.name}". For one image a run, {ONE_AT_A_TIME}'
        elif transposed:
            yield (
                f'input "{port.name}" is channels-first, so each run starts by transposing it.'
                " If your pixels are interleaved, --io-layout nhwc takes them as they are"
            )
