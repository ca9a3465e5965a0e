"""Features that stay float32 in an integer build, which reads only their bits.

Trees must see them unrounded, an imputer must see NaN, and no one scale holds features of very unlike ranges.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    Clamp,
    Conv,
    Convert,
    Formula,
    Fourier,
    Graph,
    Node,
    Pad,
    Quantization,
    Tensor,
    where,
)
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.grids import covering, covering_widely, ends, stored_type
from onnx2c_edge.quantize.rescales import Unrepresentable

_FRACTION_BITS = 8
_LARGEST_OFFSET = 2**39  # with those bits; a product that would need a left shift is far beyond it


def reads_only_bits(node: Node) -> bool:
    """Whether it does no arithmetic on whatever floats it meets."""
    if isinstance(node.op, Formula):
        reals = (step for step in node.op.steps if any(each.dtype.kind == "f" for each in (step, *step.arguments)))
        return all(step.function in ("operand", "number", "bit_cast", "where") for step in reals)
    if isinstance(node.op, Fourier):
        return node.op.is_for_integers
    return isinstance(node.op, (*MOVES, Pad)) or (isinstance(node.op, Forest) and not node.output.is_float)


def unrounded(graph: Graph) -> set[Tensor]:
    """All that leads to a node which takes NaN for a missing value."""
    return _leading_to(graph, (node.inputs[0] for node in graph.nodes if node.takes_missing))


def raw_features(graph: Graph, ranges: Mapping[Tensor, tuple[float, float]]) -> set[Tensor]:
    """What leads to a scaler whose input int16 would hold more coarsely than int8 holds its output."""
    inputs, found = {port.tensor for port in graph.given}, []
    for node in graph.nodes:
        if reads_only_bits(node) and all(t in inputs or t.value is not None for t in node.inputs):
            inputs.add(node.output)
        elif (gains := scaler_gains(node)) is not None and node.inputs[0] in inputs and node.output in ranges:
            source = node.inputs[0]
            follows_imputer = not _leading_to(graph, [source]) <= ranges.keys()
            step = covering(*ranges[node.output]).scale
            if follows_imputer or 2 * covering_widely(*ranges[source]).scale * np.abs(gains).max() > step:
                found.append(source)
    return _leading_to(graph, found)


def scaled_from_bits(graph: Graph, grids: Mapping[Tensor, Quantization], floats: Set[Tensor]) -> Graph:
    """Each scaler from a float32 tensor that has no quantisation to one that has, in integer arithmetic."""
    raw, nodes = {port.tensor for port in graph.given if port.tensor not in grids}, list[Node]()
    for node in graph.nodes:
        if node.output not in grids and reads_only_bits(node):
            raw.add(node.output)
        is_scaler = scaler_gains(node) is not None and node.inputs[0] in raw
        if is_scaler and node.output in grids and node.output not in floats:
            nodes += _from_bits(node, grids[node.output]) or [node]
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes)) if len(nodes) > len(graph.nodes) else graph


def wide_scaler(node: Node, inputs: Sequence[Tensor], output: Tensor) -> tuple[Formula, tuple[Tensor, ...]]:
    """A scaler that writes an int32 output, and its operands. Each column then keeps the precision of its own sum."""
    assert isinstance(node.op, Conv) and inputs[0].quantization and output.quantization
    source, step = inputs[0], output.quantization.scale
    gains = node.op.weights.astype(np.float64).ravel() * inputs[0].quantization.scale / step
    offsets = node.op.bias.astype(np.float64) / step - gains * source.zero_point + 0.5
    shift = min(31 - math.frexp(np.abs(gains).max() + 1)[1], 24)
    if shift < 0 or not (np.abs(offsets) < _LARGEST_OFFSET / 4).all():
        raise Unrepresentable("its columns differ too much in size")
    tables = np.rint(gains * 2**shift).astype(INT32), np.rint(offsets * 2**shift).astype(INT64)
    steps = (operand(0, source.dtype).cast(INT64) * operand(1, INT32).cast(INT64) + operand(2, INT64)) >> shift
    return Formula(steps.clamped(*ends(output.quantization)).cast(INT32)), (source, *_by_channel(node, tables))


def _by_channel(node: Node, tables: Iterable[Array]) -> list[Tensor]:
    return [Tensor(node.output.name, (1, 1, 1, t.size), t.dtype, value=t.reshape(1, 1, 1, -1)) for t in tables]


def _leading_to(graph: Graph, tensors: Iterable[Tensor]) -> set[Tensor]:
    found = set(tensors)
    for node in reversed(graph.nodes):
        if node.output in found:
            found.update(tensor for tensor in node.inputs if tensor.value is None)
    return {tensor for tensor in found if tensor.is_float}


def scaler_gains(node: Node) -> Array | None:
    """If it scales and shifts each channel."""
    op, shape = node.op, node.output.shape
    if not isinstance(op, Conv) or node.inputs[0].dtype != FLOAT32 or node.inputs[0].shape != shape:
        return None
    plain = op.clamp == Clamp() and op.window.padding == (0, 0) and op.window.stride == (1, 1)
    return op.weights.ravel() if plain and op.weights.size == op.groups == shape[-1] else None


def _from_bits(node: Node, grid: Quantization) -> list[Node]:
    """The significand times a 31-bit gain, shifted by the exponent. Subnormals count as the least normal numbers."""
    assert isinstance(node.op, Conv)
    unit = grid.scale / 2**_FRACTION_BITS
    fractions, exponents = np.frexp(node.op.weights.astype(np.float64) / unit)
    offsets = np.rint(node.op.bias / unit + (grid.zero_point + 0.5) * 2**_FRACTION_BITS)
    if not (np.isfinite(fractions).all() and (np.abs(offsets) < _LARGEST_OFFSET).all()):
        return []
    tables = (fractions * 2**30).astype(INT32), (150 + 30 - exponents).astype(INT32), offsets.astype(INT64)
    bits, gain, shift, offset = (
        operand(0, FLOAT32).bit_cast(INT32),
        operand(1, INT32),
        operand(2, INT32),
        operand(3, INT64),
    )
    significand = (bits & 0x7FFFFF) | 0x800000
    product = where(bits < 0, -significand, significand).cast(INT64) * gain.cast(INT64)
    steps = ((product >> (shift - ((bits >> 23) & 0xFF)).clamped(0, 63).cast(INT64)) + offset) >> _FRACTION_BITS
    stored = Tensor(node.output.name, node.output.shape, stored_type(grid), grid)
    formula = Formula(steps.clamped(*ends(grid)).cast(stored.dtype))
    return [
        Node(formula, (node.inputs[0], *_by_channel(node, tables)), stored, node.origins),
        Node(Convert(), (stored,), node.output, node.origins),
    ]
