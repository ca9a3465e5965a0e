"""Charges a kernel with the flash, stack and static RAM of the routines that the toolchain links for it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge import graph
from onnx2c_edge.graph import Node, classical
from onnx2c_edge.kernels.footprint import calling
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable import formula_costs

_REDUCTIONS = {
    "max": "order",
    "min": "order",
    "product": "mul",
    "mean": "add div mul",
    "squares": "add mul",
    "l2": "add mul sqrt order",
    "log_sum": "add log",
    "log_sum_exp": "add sub exp log order",
}
_COMBINATIONS = {"replace": "", "add": "add", "mul": "mul", "max": "order", "min": "order"}
_POSITIONS = {"float32 to int32", "int32 to float32", "div int32"}


def with_libraries(kernel: Kernel, machine: Machine) -> Kernel:
    function = calling(kernel.function, operations(kernel), machine)
    return kernel if function is kernel.function else replace(kernel, function=function)


def operations(kernel: Kernel) -> set[str]:
    """All that some core may have to call a routine for. A custom operator's code_bytes count its own."""
    node = kernel.node
    if isinstance(node.op, graph.Formula):
        return formula_costs.operations(node.op)
    reals = {tensor.dtype.name for tensor in (*node.inputs, node.output) if tensor.is_float}
    found = {f"{name} {kind}" for kind in reals for name in _in_floats(node).split()}
    bands = kernel.storage.bands
    if bands and bands.run is None and bands.spread.bit_count() > 1:  # to find the band's first input row
        found.add("div int32")
    is_direct = kernel.variant == "c direct"
    if is_direct and isinstance(op := node.op, graph.Conv) and op.groups > 1:  # to find an output's group
        found.update(["div int32"] * ((len(op.weights) // op.groups).bit_count() > 1))
    return found | set(_others(node))


def _in_floats(node: Node) -> str:
    match op := node.op:
        case graph.Conv() | graph.MatMul():
            return "add mul" + " order" * (op.clamp != graph.Clamp())
        case graph.Elementwise():
            return op.function + " order" * (op.clamp != graph.Clamp())
        case graph.AveragePool():
            return "add mul div order"
        case graph.MaxPool() | graph.Rank():
            return "order equal"
        case graph.Clip():
            return "order"
        case graph.Convert():
            return "mul" if node.output.is_float else "div sub mul order"
        case graph.Softmax(logarithm=True):
            return "add sub order exp log1p"
        case graph.Softmax() | graph.MaskedSoftmax():
            return "add sub mul div order equal exp"
        case graph.Fourier():
            return "add sub mul"
        case graph.Recurrent():
            return "add sub mul order"
        case graph.Cumulate(function="log_sum_exp"):
            return "add sub order equal exp log1p"
        case graph.Reduce() | graph.Cumulate():
            return _REDUCTIONS.get(op.function, "add")
        case graph.Normalize():
            return "add sub mul div order equal sqrt"
        case graph.Scatter() | graph.Accumulate():
            return _COMBINATIONS[op.function]
        case graph.Interpolate():
            return "add mul"
        case graph.Determinant():
            return "sub mul div order equal"
        case graph.Sample():
            return "add sub mul order"
        case graph.Suppress() | graph.PoolRegions() | classical.Couple():
            return "add sub mul div order"
        case classical.Forest():
            return "" if not node.output.is_float else "add" if op.combine == "sum" else "add order equal is_nan"
    return ""


def _others(node: Node) -> Iterator[str]:
    """Conversions, integer arithmetic, and loops that the compiler turns into calls."""
    source = node.inputs[0]
    is_long = not source.is_float and source.dtype.itemsize in (2, 8)  # sums of int16 products take 64 bits
    match op := node.op:
        case graph.Convert():
            yield from ("int32 to float32", *["float32 to int32"] * source.is_float)
        case graph.Recurrent():
            yield from ("memset", *["div int32"] * (op.entry is None))
            for activation in () if op.fixed else op.cell.activations:
                yield from formula_costs.operations(activation)
        case graph.Sample() | graph.PoolRegions():
            yield from ("memset", *_POSITIONS)
        case graph.Softmax(logarithm=False) | graph.MaskedSoftmax() if op.rescale:
            yield "div uint32"
        case graph.Normalize() if op.fixed:
            length = math.prod(source.shape[axis] for axis in op.axes)
            yield from ("mul int64", "shift int64", *["div int32"] * (op.centred and length.bit_count() > 1))
        case graph.Pad(mode="wrap" | "reflect"):
            yield "div int32"
        case graph.Reduce(function="mean") if not (op.rescale or source.is_float):
            yield "div int64" if source.dtype.kind == "i" else "div uint64"
        case graph.Conv() if source.is_float and (op.keeps_bytes or op.storage != "bytes"):
            yield "int32 to float32"
        case graph.Conv() | graph.MatMul() if is_long:
            yield "mul int64"
        case graph.Reduce() | graph.Cumulate() | graph.Scatter() | graph.Accumulate() if is_long:
            yield from ["mul int64"] * (op.function in ("product", "squares", "mul"))
        case graph.Suppress():
            yield from ("memset", *["mul int64"] * (not source.is_float))
        case classical.Forest() | classical.Couple():
            yield "memset"
    if isinstance(op, graph.Rank | graph.Cumulate) and source.shape[op.axis] == 1:  # every result may be 0
        yield from ("memset", "memmove")
