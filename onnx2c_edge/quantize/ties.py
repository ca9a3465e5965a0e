"""A layer rounds a tie up, and a model's quantiser rounds it to the even step. With few steps, that shows.

Where ties are common, as with scales that are powers of two, the layer keeps some bits after the point, and a second
step drops them.
"""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    INT8,
    INT32,
    Array,
    AveragePool,
    Clamp,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Graph,
    MatMul,
    Node,
    Pad,
    Quantization,
    Reduce,
    Tensor,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes import throughout
from onnx2c_edge.passes.editing import rebuild
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.conversions import stored_like
from onnx2c_edge.quantize.forms import SELECTIONS, is_table
from onnx2c_edge.quantize.grains import grain_of, values_in
from onnx2c_edge.quantize.grids import is_8_bit, signed_grid
from onnx2c_edge.quantize.thresholds import few_steps, steps_within

_RAREST = 2**10  # one sum in so many is a tie
_WHOLE = 1e-9


def with_exact_ties(graph: Graph) -> tuple[Graph, dict[Tensor, float]]:
    """And the real tensors that lead to a tie, each with the scale that holds it exactly, or 0 if none does."""
    chosen, exact = choose_quantizations(graph, {}), dict[Tensor, float]()

    def rounding(each: Graph) -> Graph:
        each, own = _at_quantizers(_in_layers(each, chosen))
        exact.update(own)
        return each

    return throughout(graph, rounding), exact


def _in_layers(graph: Graph, chosen: Mapping[Tensor, Quantization]) -> Graph:
    """Those that have the model's own scales on all sides, which need be no powers of two."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if steps := few_steps(graph, node, chosen):
            node = _with_constants_rounded(node, chosen[node.output])
        if steps and (bits := _bits_for_ties(node, chosen, steps)):
            nodes += _in_two_steps(node, chosen[node.output], steps, bits)
        else:
            nodes.append(node)
    return _of_nodes(graph, nodes)


def _at_quantizers(graph: Graph) -> tuple[Graph, dict[Tensor, float]]:
    """Those that still meet ties, whatever leads to them."""
    if not any(isinstance(node.op, Convert) for node in graph.nodes):
        return graph, {}
    values = values_in(graph)
    nodes: list[Node] = []
    exact: dict[Tensor, float] = {}
    for node in graph.nodes:
        source, bits = node.inputs[0], 0
        if isinstance(node.op, Convert) and source in values and is_8_bit(node.output):
            found, grid = values[source], signed_grid(node.output)
            if (steps := steps_within(grid, found.low, found.high)) and not _is_looked_up(graph, source):
                bits = _bits_for_grains(found.grains, grid, steps)
        if bits and steps:
            nodes += _rounding(node, steps, bits)
            exact |= {tensor: min(values[tensor].grains) for tensor in _leading_to(graph, source) if tensor in values}
        else:
            nodes.append(node)
    return _of_nodes(graph, nodes), exact


def _of_nodes(graph: Graph, nodes: list[Node]) -> Graph:
    return graph if nodes == list(graph.nodes) else rebuild(graph, nodes)


def _with_constants_rounded(node: Node, grid: Quantization) -> Node:
    """A channel without weights is its bias, which can be rounded now as the model would."""
    if not isinstance(node.op, Conv) or (live := node.op.weights.any(axis=(1, 2, 3))).all():
        return node
    rounded = oracle.dequantize(oracle.quantize(node.op.bias, grid, INT8), grid)
    return replace(node, op=replace(node.op, bias=np.where(live, node.op.bias, rounded)))


def _leading_to(graph: Graph, tensor: Tensor) -> set[Tensor]:
    """It and the run-time real tensors before it, back to the model's quantisers."""
    found, pending = set(), [tensor]
    while pending:
        if (tensor := pending.pop()).is_float and tensor.value is None and tensor not in found:
            found.add(tensor)
            pending += graph.producers[tensor].inputs if tensor in graph.producers else ()
    return found


def _is_looked_up(graph: Graph, tensor: Tensor) -> bool:
    """Whether only tables of 8-bit numbers make it. They are filled with the model's own rounding."""

    def is_stored(node: Node | None) -> bool:
        if node and isinstance(node.op, SELECTIONS) and len(node.data_inputs) == 1 and not isinstance(node.op, Pad):
            return not hasattr(node.op, "clamp") and is_stored(graph.producers.get(node.inputs[0]))
        return node is not None and isinstance(node.op, Convert) and is_8_bit(node.inputs[0])

    return all(
        isinstance(node.op, SELECTIONS) or is_stored(graph.producers.get(node.variable) if is_table(node) else node)
        for each in _leading_to(graph, tensor)
        if (node := graph.producers.get(each))
    )


def _bits_for_grains(grains: Set[float], grid: Quantization, steps: tuple[int, int]) -> int:
    """As `_bits_for_ties`, for numbers of these grains."""
    half = grain_of(grid.scale) / 2
    if (grid.ties_away and steps[0] >= 0) or not any(grid.scale / _RAREST <= grain <= half for grain in grains):
        return 0
    return math.ceil(math.log2(grid.scale / max(min(grains), grid.scale / 2 ** _most_bits(steps))))


def _most_bits(steps: tuple[int, int]) -> int:
    return 15 - max(-steps[0], steps[1]).bit_length()


def _bits_for_ties(node: Node, chosen: Mapping[Tensor, Quantization], steps: tuple[int, int]) -> int:
    """After the point, to tell a tie from its neighbours. 0 if ties are rare."""
    grid = chosen[node.output]
    if is_table(node) or not chosen.keys() >= set(node.inputs) or (grid.ties_away and steps[0] >= 0):
        return 0
    if (terms := _terms(node, [chosen[tensor].scale for tensor in node.inputs])) is None:
        return 0
    units, offsets = (each / grid.scale for each in terms)
    periods = _denominators(units)
    if not ((periods > 0) & _is_whole((offsets + 0.5) * periods)).any():
        return 0
    most = _most_bits(steps)
    denominators = _denominators(np.append(units, offsets))
    return min((math.lcm(*denominators.tolist()) - 1).bit_length(), most) if denominators.all() else most


def _terms(node: Node, scales: list[float]) -> tuple[Array, Array] | None:
    """The real numbers of which its results are whole multiples, and what is added to each."""
    op, product = node.op, math.prod(scales)
    match op:
        case Conv() if op.weight_scales is not None:
            live = op.weights.any(axis=(1, 2, 3))
            return op.weight_scales[live].astype(np.float64) * product, op.bias[live].astype(np.float64)
        case AveragePool():
            units = product / np.unique(op.divisors).astype(np.float64)
        case Reduce(function="mean"):
            units = np.array([product * node.output.count / node.inputs[0].count])
        case Reduce(function="sum") | Elementwise(function="mul"):
            units = np.array([product])
        case Elementwise(function="add" | "sub"):  # one operand is often 0, so the other's ties count alone
            units = np.array(scales)
        case MatMul():
            units = np.array([product * op.factor])
        case _:
            return None
    return units, np.zeros(len(units))


def _denominators(numbers: Array) -> Array:
    """0 for a number that has none that is small enough to matter."""
    whole = _is_whole(numbers[:, None] * np.arange(1, _RAREST + 1))
    return np.where(whole.any(axis=1), whole.argmax(axis=1) + 1, 0)


def _is_whole(numbers: Array) -> Array:
    return np.asarray(np.abs(numbers - np.rint(numbers)) < _WHOLE)


def _in_two_steps(node: Node, grid: Quantization, steps: tuple[int, int], bits: int) -> Iterator[Node]:
    real, rounded = replace(node.output), stored_like(node.output, grid)
    is_clamped = False
    if isinstance(node.op, Conv | AveragePool | Elementwise | MatMul):
        node, is_clamped = replace(node, op=replace(node.op, clamp=Clamp(*(end * grid.scale for end in steps)))), True
    yield replace(node, output=real)
    yield from _rounding(Node(Convert(), (real,), rounded, node.origins), steps, bits, is_clamped=is_clamped)
    yield Node(Convert(), (rounded,), node.output, node.origins)


def _rounding(quantizer: Node, steps: tuple[int, int], bits: int, *, is_clamped: bool = False) -> Iterator[Node]:
    """In int8 where the bits fit, since the second step is then a table that runs in place."""
    grid, low, high = signed_grid(quantizer.output), min(steps[0], 0), max(steps[1], 0)
    if (high - low) << bits < 2**8:
        fine = Quantization(grid.scale / 2**bits, -128 - (low << bits))
    else:
        fine = Quantization(grid.scale / 2**bits, 0, 16)
    rounded, stored = quantizer.output, stored_like(quantizer.output, fine)
    q, half = operand(0, stored.dtype).cast(INT32), 1 << bits - 1
    q = q - fine.zero_point if fine.zero_point else q
    goes_up = (q >= 0).cast(INT32) if grid.ties_away else (q >> bits) & 1
    whole = (q + (half - 1) + goes_up) >> bits
    whole = whole if is_clamped else whole.clamped(*steps)
    whole = whole + rounded.zero_point if rounded.zero_point else whole
    yield replace(quantizer, output=stored)
    yield Node(Formula(whole.cast(rounded.dtype)), (stored,), rounded, quantizer.origins)
