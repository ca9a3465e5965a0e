"""Crops a convolution's last rows and columns where no window reads them, as before a pool that rounds down."""

from dataclasses import replace

from onnx2c_edge.graph import AveragePool, Conv, Graph, MaxPool, Shape, Tensor
from onnx2c_edge.passes.editing import rebuild

_LEAST_SAVING = 0.08  # less isn't worth trading a size for one that may fill the kernels' tiles worse


def remove_dead_pixels(graph: Graph) -> Graph:
    """Outputs keep every bit. A 1x1 convolution stays whole, because its kernels run on from row to row."""
    cropped: dict[Tensor, Tensor] = {}
    for node in reversed(graph.nodes):
        output = node.output
        if isinstance(node.op, Conv) and node.op.window.size != (1, 1) and output not in graph.output_tensors:
            smaller = replace(output, shape=_shape_read(graph, output, cropped))
            if smaller.count <= (1 - _LEAST_SAVING) * output.count:
                cropped[output] = smaller
    return rebuild(graph, graph.nodes, cropped)


def _shape_read(graph: Graph, image: Tensor, cropped: dict[Tensor, Tensor]) -> Shape:
    ends = [1, 1]
    for reader in graph.consumers[image]:
        if not isinstance(reader.op, Conv | MaxPool | AveragePool):
            return image.shape
        window, outputs = reader.op.window, cropped.get(reader.output, reader.output).shape[1:3]
        ends = [max(ends[axis], window.reach(axis, outputs[axis]) - window.padding[axis]) for axis in (0, 1)]
    batch, rows, columns, channels = image.shape
    return batch, min(rows, ends[0]), min(columns, ends[1]), channels
