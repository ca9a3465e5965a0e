"""Joins each transform with what makes levels of its powers: roots, filter banks, logarithms, and scales of those.

The tensors between them would span more than any integer type. One layer can give each band an exponent of its own.
"""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    Array,
    AveragePool,
    Clamp,
    Conv,
    Expression,
    Fourier,
    Gather,
    Graph,
    Node,
    Reduce,
    Reshape,
    Slice,
    Tensor,
    Transpose,
    Window,
)
from onnx2c_edge.graph.fourier import Levels
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import joined_origins, rebuild
from onnx2c_edge.passes.formulas import formula_of
from onnx2c_edge.passes.powers import with_power
from onnx2c_edge.quantize import level_algebra as algebra
from onnx2c_edge.quantize.front_end import front_end

_LARGEST_BANK = 2**24  # weights
_LONGEST = 2**15  # of a transform: its tables count in 16 bits


def with_integer_transforms(graph: Graph) -> Graph:
    """Marks those that can run in integers. The same graph if there are none."""
    apart = graph
    for node in graph.nodes:
        if isinstance(node.op, Fourier) and _may_be_integer(node, node.op):
            # A denoiser masks its bins, and takes their levels too. Those get a transform of their own.
            while (repeated := with_power(apart, node, node.op, repeats=True)) is not apart:
                apart = repeated
    transforms = {node for node in apart.nodes if isinstance(node.op, Fourier) and _may_be_integer(node, node.op)}
    while transforms:
        joined = _joined(apart, transforms)
        wide = front_end(joined)
        failed = {node.inputs[0] for node in joined.nodes if isinstance(node.op, Fourier) and node.output in wide}
        if not (left := {node for node in transforms if node.inputs[0] in failed}):
            return joined
        transforms -= left
    return graph


def needs_float_transforms(graph: Graph) -> bool:
    transforms = (node.op for node in with_integer_transforms(graph).every_node if isinstance(node.op, Fourier))
    return not all(op.is_for_integers for op in transforms)


def _may_be_integer(node: Node, op: Fourier) -> bool:
    source = node.inputs[0]
    is_narrow = source.dtype == FLOAT32 or (source.dtype.kind in "iu" and source.dtype.itemsize <= 2)
    is_finite = op.taper is None or bool(np.isfinite(op.taper).all())
    return is_narrow and is_finite and node.output.dtype == FLOAT32 and op.length <= _LONGEST


@dataclass(frozen=True, eq=False)
class _Traced:
    """A tensor, as some levels of a transform's frames that have then been moved."""

    transform: Node
    levels: Levels
    numbers: Array  # of each element, counting through the bands and then the frames
    moves: tuple[Node, ...] = ()
    absorbed: tuple[Node, ...] = ()

    @property
    def bands(self) -> int:
        return len(self.levels.gains)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.transform.output.shape[:3], self.bands)


def _joined(graph: Graph, transforms: Set[Node]) -> Graph:
    """Where several read a tensor that is too wide to store, each gets a transform of its own."""
    wide, traced, nodes = front_end(graph), dict[Tensor, _Traced](), list[Node]()
    for node in graph.nodes:
        sources = {tensor for tensor in node.inputs if tensor.value is None}
        source = sources.pop() if len(sources) == 1 else None
        if node in transforms and isinstance(node.op, Fourier):
            node = replace(node, op=(op := replace(node.op, is_for_integers=True)))
            if op.kind == "power":
                numbers = np.arange(node.output.count).reshape(node.output.shape)
                traced[node.output] = _Traced(node, algebra.powers(node.output.shape[3]), numbers)
        elif source in traced and node.output.dtype == FLOAT32:
            is_shared = len(set(graph.consumers[source])) > 1 or source in graph.output_tensors
            if (source in wide or not is_shared) and (found := _after(node, traced[source])):
                traced[node.output] = found
        nodes += _nodes(traced[node.output], node.output) if node.output in traced else [node]
    return remove_dead_code(rebuild(graph, nodes))


def _nodes(traced: _Traced, output: Tensor) -> Iterator[Node]:
    transform = traced.transform
    assert isinstance(transform.op, Fourier)
    op, origins = replace(transform.op, levels=traced.levels), joined_origins(transform, *traced.absorbed)
    nodes = [Node(op, transform.inputs, Tensor(output.name, traced.shape), origins)]
    for move in traced.moves:
        nodes.append(replace(move, inputs=(nodes[-1].output, *move.inputs[1:]), output=replace(move.output)))
    yield from nodes[:-1]
    yield replace(nodes[-1], output=output)


def _after(node: Node, source: _Traced) -> _Traced | None:
    op = node.op
    if isinstance(op, Reshape | Transpose | Slice | Gather) and node.inputs[0].value is None:
        numbers = oracle.evaluate(node, [source.numbers, *(t.value for t in node.inputs[1:] if t.value is not None)])
        return replace(source, numbers=numbers, moves=(*source.moves, node))
    source = replace(source, absorbed=(*source.absorbed, node))
    if isinstance(op, Conv):
        return _filtered(node, op, source)
    if isinstance(op, AveragePool):
        return _pooled(node, op, source)
    if isinstance(op, Reduce):
        return _summed(node, op, source)
    if (formula := formula_of(node)) and node.output.shape == source.numbers.shape:
        known = dict[Expression, Levels | Array | None]()
        for term in formula.steps:
            known[term] = _value(term, known, node, source)
        levels = known[formula.result]
        return replace(source, levels=levels) if isinstance(levels, Levels) else None
    return None


def _value(
    term: Expression, known: Mapping[Expression, Levels | Array | None], node: Node, source: _Traced
) -> Levels | Array | None:
    """Some levels, or a constant for each band."""
    if term.function == "number":
        return np.full(source.bands, float(term.value))
    if term.function == "operand":
        constant = node.inputs[int(term.value)].value
        return source.levels if constant is None else _by_band(constant, source)
    function, arguments = term.function, term.arguments
    if function == "where" and arguments[0].arguments == (arguments[2], arguments[1]):  # a clamp's end
        function, arguments = {"less": "max", "greater": "min"}.get(arguments[0].function, ""), arguments[1:]
    if function == "mul" and (arguments[0] is arguments[1] or _is_same_operand(node, *arguments)):
        function, arguments = "square", arguments[:1]
    return algebra.applied(function, [known[argument] for argument in arguments])


def _is_same_operand(node: Node, a: Expression, b: Expression) -> bool:
    return a.function == b.function == "operand" and node.inputs[int(a.value)] is node.inputs[int(b.value)]


def _by_band(constant: Array, source: _Traced) -> Array | None:
    spread, bands = np.broadcast_to(constant, source.numbers.shape), source.numbers % source.bands
    values = np.full(source.bands, float(spread.flat[0]))
    values[bands] = spread
    return values if np.array_equal(values[bands], spread) else None


def _filtered(node: Node, conv: Conv, source: _Traced) -> _Traced | None:
    is_pointwise = conv.window == Window() and node.output.shape[:3] == source.numbers.shape[:3]
    if not is_pointwise or conv.groups > 1 or conv.rescale or conv.weight_scales is not None:
        return None
    return _through_bank(node, source, source.numbers, conv.weights[:, 0, 0], conv.bias, conv.clamp)


def _summed(node: Node, op: Reduce, source: _Traced) -> _Traced | None:
    """The energy in some bands."""
    if op.function not in ("sum", "mean"):
        return None
    count = source.numbers.size // node.output.count
    rows = np.moveaxis(source.numbers, op.axes, range(-len(op.axes), 0)).reshape(-1, count)
    return _added_up(node, source, rows, 1 / count if op.function == "mean" else 1, Clamp())


def _pooled(node: Node, op: AveragePool, source: _Traced) -> _Traced | None:
    window, (_, height, width, _) = op.window, node.output.shape
    if (
        window.meets_padding(source.numbers.shape, node.output.shape)
        or window.dilation != (1, 1)
        or np.ptp(op.divisors)
    ):
        return None
    under = sliding_window_view(source.numbers, window.size, (1, 2))[:, :: window.stride[0], :: window.stride[1]]
    rows = under[:, :height, :width].reshape(node.output.count, -1)
    return _added_up(node, source, rows, 1 / op.divisors.max(), op.clamp)


def _added_up(node: Node, source: _Traced, rows: Array, weight: float, clamp: Clamp) -> _Traced | None:
    """Each row has the numbers of one sum. It may take the same bands from a run of frames, as Welch's method does."""
    rows = np.sort(rows)
    frames = len(np.unique(rows[0] // source.bands))
    if frames > 1:
        if not (found := _averaged(source, rows, frames)):
            return None
        source, rows = found
    return _through_bank(node, source, rows, np.full((1, rows.shape[1]), weight * frames), np.zeros(1), clamp)


def _averaged(source: _Traced, rows: Array, frames: int) -> tuple[_Traced, Array] | None:
    """A transform that takes the mean of so many frames' powers, and the numbers that each sum then has."""
    transform, levels, (batch, count, _, bands) = source.transform, source.levels, source.shape
    op = transform.op
    assert isinstance(op, Fourier)
    is_linear = levels.exponent == 1 and not levels.first and (levels.floors <= levels.epsilons).all()
    if not is_linear or op.averaged > 1 or rows.shape[1] % frames:
        return None
    runs = rows.reshape(len(rows), frames, -1)
    signals, within = np.divmod(runs[:, 0], count * bands)
    starts = np.unique(within // bands)
    step = int(starts[1]) if len(starts) > 1 else frames
    is_regular = np.array_equal(starts, step * np.arange(len(starts))) and starts[-1] + frames <= count
    if not is_regular or (np.diff(runs, axis=1) != bands).any():
        return None
    hop = op.window.stride[0]
    window = Window((op.frame + (frames - 1) * hop, 1), (step * hop, 1))
    output = replace(transform.output, shape=(batch, len(starts), *transform.output.shape[2:]))
    transform = replace(transform, op=replace(op, window=window, averaged=frames, spacing=hop), output=output)
    numbers = (signals * len(starts) + within // bands // step) * bands + within % bands
    return replace(source, transform=transform), numbers


def _through_bank(
    node: Node, source: _Traced, inputs: Array, weights: Array, bias: Array, clamp: Clamp
) -> _Traced | None:
    """Along its last axis, `inputs` has the numbers that each row of weights multiplies. They must be one frame's."""
    frames, bands = np.divmod(inputs.reshape(-1, inputs.shape[-1]), source.bands)
    if (frames != frames[:, :1]).any() or clamp.high < math.inf:
        return None
    patterns, which = np.unique(bands, axis=0, return_inverse=True)
    if len(patterns) * len(weights) * source.bands > _LARGEST_BANK:
        return None
    matrix = np.zeros((len(patterns) * len(weights), source.bands))
    for rows, pattern in zip(np.split(matrix, len(patterns)), patterns, strict=True):
        np.add.at(rows.T, pattern, weights.T)
    if not (levels := algebra.filtered(source.levels, matrix, np.tile(bias, len(patterns)), clamp.low)):
        return None
    numbers = frames[:, :1] * len(matrix) + which.reshape(-1, 1) * len(weights) + np.arange(len(weights))
    return _arranged(replace(source, levels=levels, numbers=numbers.reshape(node.output.shape)), node)


def _arranged(traced: _Traced, last: Node) -> _Traced | None:
    """With moves that give its numbers, if they are of a run of each signal's frames, with the axes in any order."""
    (batch, count, _, bands), name = traced.shape, last.output.name
    first, kept = int(traced.numbers.min()) // bands, traced.numbers.size // bands // batch
    numbers = np.arange(batch * count * bands).reshape(traced.shape)[:, first : first + kept]
    for a, b, c in permutations((0, 1, 3)):
        if np.array_equal((moved := numbers.transpose(a, b, 2, c)).ravel(), traced.numbers.ravel()):
            tensors = [Tensor(name, shape) for shape in (traced.shape, numbers.shape, moved.shape, last.output.shape)]
            ops = Slice((0, first, 0, 0), (1, 1, 1, 1)), Transpose((a, b, 2, c)), Reshape()
            needed = kept < count, (a, b, c) != (0, 1, 3), moved.shape != last.output.shape
            moves = (Node(ops[i], (tensors[i],), tensors[i + 1], last.origins) for i in range(3) if needed[i])
            return replace(traced, moves=tuple(moves))
    return None
