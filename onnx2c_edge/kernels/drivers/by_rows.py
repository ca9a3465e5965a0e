"""Broadcast arithmetic a row at a time, so that it can take turns with other layers, and pause."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from onnx2c_edge.graph import Node, Tensor
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work, Workload


def by_rows(node: Node, kernels_of: Callable[[Node], Iterable[Kernel]]) -> Iterator[Kernel]:
    """The node's kernels, then a loop around each kernel of a single row, if they can't work in bands themselves."""
    yield from (kernels := list(kernels_of(node)))
    shape = node.output.shape
    if any(kernel.storage.bands for kernel in kernels) or len(shape) != 4 or shape[0] > 1 or shape[1] == 1:
        return
    row = replace(node, inputs=tuple(map(_row, node.inputs)), output=_row(node.output))
    whole = tuple(position for position, tensor in enumerate(node.inputs) if tensor.shape[1] == 1)
    pointers = [  # C type, name, and elements from row to row
        (f"const {c_type(tensor.dtype)}", f"in{position}", 0 if position in whole else tensor.count)
        for position, tensor in enumerate(row.inputs)
    ]
    pointers.append((c_type(node.output.dtype), "out", row.output.count))
    for kernel in kernels_of(row):
        bands = kernel.storage.bands
        if not (kernel.constants or kernel.storage.scratch or (bands and bands.run is None)):
            parameters = Parameters(pointers=tuple(pointers), count=bands.run if bands else None)
            function = Function(f"{kernel.function.stem}_rows", "rows.c.j2", parameters, calls=(kernel.function,))
            storage = Storage(Bands(shape[1], shape[1], run=1, whole=whole), in_place=kernel.storage.in_place)
            yield Kernel(node, kernel.variant, function, Workload(Work(15), kernel.work + Work(c=10)), storage)


def _row(tensor: Tensor) -> Tensor:
    value = None if tensor.value is None else tensor.value.reshape(tensor.shape)[:, :1]
    return replace(tensor, shape=(1, 1, *tensor.shape[2:]), value=value)
