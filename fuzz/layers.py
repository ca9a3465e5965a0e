"""Each integer layer against its float form, on the operands that the integer graph gave it.

Errors can't pile up from layer to layer, so the tolerance is about half a step, in any model and with any recipe.
Products, pools and moves get half a step, plus the rounding of the multiplier and the bias. Elementwise arithmetic gets
three quarters of a step of int8, or two of int16. The rest get one step of int8 or four of int16, but an int16 curve is
held to the line between its knots, and a recurrence to 0.05 and four steps.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from fuzz.cases import Failure
from fuzz.tolerance import Noise, distance, largest, require_close
from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    CURVE_STEP,
    INT8,
    INT16,
    Array,
    AveragePool,
    Control,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Fourier,
    Graph,
    Lookup,
    MatMul,
    Node,
    Recurrent,
    Result,
    Swish,
    Tensor,
)
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.oracle.control import turns
from onnx2c_edge.oracle.levels import levels
from onnx2c_edge.quantize import forms
from onnx2c_edge.quantize.grids import ends, offset_from_int8, stored_constant
from onnx2c_edge.quantize.rewrite import _Rewriter as Rewriter

Rewrites = dict[Graph, Rewriter]  # by the graph that each gave

_ROUNDED_ONCE = (*forms.SELECTIONS, Convert, Conv, MatMul, AveragePool)
_BIN_ERROR = 2.0**-13
_MULTIPLIER_ERROR = 2.0**-15


@contextmanager
def recording() -> Iterator[Rewrites]:
    """Keeps the quantiser's own record of which integer tensor stands for which float one."""
    found: Rewrites = {}
    finished = Rewriter.finished

    def recorded(self: Rewriter, likes: dict[str, Tensor]) -> Graph:
        found[graph := finished(self, likes)] = self
        return graph

    with mock.patch.object(Rewriter, "finished", recorded):
        yield found


def rewritten_form(built: Graph, rewrites: Rewrites) -> Graph | None:
    """What the quantiser made, before any pass led from there to `built`. None if it had nothing to do."""
    ports = [port.tensor for port in (*built.inputs, *built.outputs)]
    same = (graph for graph in reversed(rewrites) if [p.tensor for p in (*graph.inputs, *graph.outputs)] == ports)
    return max(same, key=lambda graph: len(graph.producers.keys() & built.producers.keys()), default=None)


def check_weights(source: Graph, rounded: Graph) -> None:
    """For int8 weights. Rounding may pass one weight's error to the next, so a channel is judged as a whole."""
    exact = {node.output: node.op for node in source.every_node}
    for node in rounded.every_node:
        op, before = node.op, exact.get(node.output)
        if isinstance(op, Conv) and isinstance(before, Conv) and op.weight_scales is not None:
            errors = np.sqrt(np.mean(np.square(op.weights - before.weights, dtype=float), (1, 2, 3)))
            if np.any(errors > 2 * np.abs(op.weight_scales)):
                raise Failure("weights", f"those of {node.where} moved by over two steps")


def check_layers(built: Graph, rewrites: Rewrites, inputs: Sequence[Array]) -> None:
    """`inputs` are one sample, as `built` stores it."""
    rewriter = rewrites[built]
    values = oracle.trace(Graph(built.inputs, (), tuple(rewriter.nodes.values())), inputs)
    for node in built.nodes:
        if isinstance(node.op, Control):
            operands = [values[t] if t.value is None else t.value for t in node.inputs]
            for turn in list(turns(node.op, operands, oracle.run))[:3]:
                check_layers(turn.body, rewrites, turn.inputs)
    for node in rewriter.graph.nodes:
        if not isinstance(node.op, Control | Result):
            _check_layer(node, rewriter, values)
    for old, new in zip(rewriter.graph.outputs, built.outputs, strict=True):
        if new.tensor.value is None and old.tensor.value is None:
            wanted = _meant(old.tensor, rewriter.as_integers.get(old.tensor, old.tensor), values)
            grid = new.tensor.quantization  # a state is rescaled to that of its input
            allowed = 0.51 + (np.abs(wanted) / grid.scale * _MULTIPLIER_ERROR if grid else 0)
            _compare(f"output {old.name}", old.tensor, new.tensor, values, wanted, allowed, lambda: np.zeros(()))


def _check_layer(node: Node, rewriter: Rewriter, values: dict[Tensor, Array]) -> None:
    twin = rewriter.as_integers.get(node.output, node.output)
    if twin not in values and twin.value is None:
        raise Failure("layers", f"{node.where} has no integer form")
    made = rewriter.nodes.get(twin)
    node = _with_stored_weights(node, made)
    operands, steps = _operands(node, made, twin, rewriter, values)
    if made and isinstance(node.op, Distances) and isinstance(made.op, Distances) and made.op.rescale:
        node, operands[0] = _with_stored_points(node, made, made.op, values[made.inputs[0]])
    wanted, noise = oracle.evaluate(node, operands), Noise()

    def deviate() -> Array:
        shaken = [noise.shaken(x, step) if np.any(step) else x for x, step in zip(operands, steps, strict=True)]
        return distance(noise.evaluate(node, shaken), wanted)

    where = f"{type(node.op).__name__} of {node.where}"
    allowed = _steps_of_its_kind(node, made, twin, values, operands, wanted)
    read = (*node.inputs, *(made.inputs if made else ()))
    grids = {rewriter.as_integers.get(tensor, tensor).quantization for tensor in read}
    if isinstance(node.op, forms.SELECTIONS) and twin.quantization and grids - {None, twin.quantization}:
        allowed = allowed + np.abs(wanted) / twin.quantization.scale * _MULTIPLIER_ERROR  # an operand is rescaled first
    _compare(where, node.output, twin, values, wanted, allowed, deviate)


def _operands(
    node: Node, made: Node | None, twin: Tensor, rewriter: Rewriter, values: dict[Tensor, Array]
) -> tuple[list[Array], list[Array | float]]:
    """What the integer layer was given, as the float one would take it, and how far each may have been moved since."""
    converted, twins = {}, {rewriter.as_integers.get(tensor) for tensor in node.inputs}
    for tensor in made.inputs if made else ():
        feeder = rewriter.nodes.get(tensor)
        if feeder and isinstance(feeder.op, Convert) and feeder.inputs[0].is_float and tensor not in twins:
            converted[feeder.inputs[0]] = feeder.output
    selects, operands, steps = isinstance(node.op, forms.SELECTIONS), [], list[Array | float]()
    for tensor in node.inputs:
        form = rewriter.as_integers.get(tensor, tensor)
        if not selects or (made and isinstance(made.op, Formula)):  # a Clip of int16 is one, with steps of its own
            form = converted.get(tensor, form)
        operands.append(x := _meant(tensor, form, values))
        takes_a_gain = tensor.is_float and not (form.is_float or node.output.is_float)
        if takes_a_gain and isinstance(node.op, Convert):
            steps.append(np.abs(x) * _MULTIPLIER_ERROR)
        elif takes_a_gain and isinstance(node.op, Formula):  # it is compared after that, in a unit for all operands
            steps.append(largest(x) * _MULTIPLIER_ERROR)
        else:
            steps.append(0.0 if selects or twin is node.output else _rounding_of_a_constant(tensor, x))
    return operands, steps


def _rounding_of_a_constant(tensor: Tensor, x: Array) -> float:
    if tensor.value is None or not (tensor.is_float and tensor.count and np.isfinite(x).all()):
        return 0.0
    grid = stored_constant(tensor).quantization
    return 0.0 if not grid or np.allclose(x / grid.scale, np.rint(x / grid.scale), 0, 1e-3) else grid.scale / 2


def _steps_of_its_kind(
    node: Node, made: Node | None, twin: Tensor, values: dict[Tensor, Array], operands: Sequence[Array], wanted: Array
) -> Array | float:
    if made and isinstance(made.op, Lookup) and made.inputs[0].dtype == INT16 and node.variable.is_float:
        return 1.51 + _sag(node, made.inputs[0], twin, values[made.inputs[0]])
    if made and isinstance(made.op, Swish):
        return _swish_steps(made, made.op, values[made.inputs[0]])
    if made and isinstance(node.op, Fourier) and node.op.is_for_integers:
        return _transform_steps(node, node.op, made, operands[0], wanted)
    if made and isinstance(node.op, Elementwise) and isinstance(made.op, Formula) and twin.dtype == INT8:
        return _allowed_steps(node, made, twin, wanted) + _rounding_of_gains(made, values)
    return _allowed_steps(node, made, twin, wanted)


def _rounding_of_gains(made: Node, values: dict[Tensor, Array]) -> Array:
    """In steps. A formula's gain is rounded to 14 bits below the operand's step, or the output's if that is finer."""
    steps, output = np.zeros(()), made.output.quantization
    for tensor in made.inputs:
        if tensor.value is None and tensor.quantization and output:
            size = np.abs(values[tensor].astype(np.float64) - tensor.zero_point)
            steps = steps + size * min(tensor.quantization.scale / output.scale, 1) * _MULTIPLIER_ERROR
    return steps


def _sag(node: Node, source: Tensor, result: Tensor, stored: Array) -> Array:
    """In steps: the furthest that the function lies from the line between its own values at the knots on either side.

    Where a knot is outside its domain, it is how far the function moves between the knots.
    """
    assert source.quantization and result.quantization
    grid, offsets = result.quantization, stored.astype(np.int64) % CURVE_STEP
    spans = (stored - offsets)[..., None] + np.arange(CURVE_STEP + 1)
    reals = oracle.dequantize(spans, source.quantization).astype(node.variable.dtype)
    steps = oracle.evaluate_each(node, {node.variable: reals.ravel()}).reshape(spans.shape) / np.float64(grid.scale)
    steps = (steps + grid.zero_point).clip(*ends(grid))
    line = steps[..., 0] + (steps[..., -1] - steps[..., 0]) * offsets / CURVE_STEP
    lines = np.linspace(steps[..., 0], steps[..., -1], CURVE_STEP + 1, axis=-1)
    sag = np.abs(lines - steps).max(axis=-1)  # a knot may itself move by nearly as much, to centre the error
    moves = np.fmax.reduce(steps, -1) - np.fmin.reduce(steps, -1)
    return np.asarray(np.nan_to_num(np.where(np.isnan(line), moves, sag)))


def _transform_steps(node: Node, op: Fourier, made: Node, x: Array, wanted: Array) -> Array:
    """Each bin may be off by a share of all that its frame holds, and by far less than a step of the samples."""
    source, grid, (batch, frames) = made.inputs[0], made.output.quantization, wanted.shape[:2]
    assert grid
    if op.float_limit and np.abs(x).max() > op.float_limit:
        return np.array(np.inf)
    step = (op.float_limit or 0) / 2**15 if source.is_float else source.quantization.scale if source.quantization else 1
    places = op.window.stride[0] * np.arange(frames)[:, None] + np.arange(op.window.size[0])
    peak = 1 if op.taper is None else np.abs(op.taper).max()
    sizes = np.abs(x.astype(np.float64))[:, :, 0].sum(axis=-1)[:, places] * _BIN_ERROR + step / 2**7
    error = peak * sizes.sum(axis=-1).reshape(batch, frames, 1, 1)
    if op.levels is None:
        return np.asarray(0.51 + error / grid.scale / (1 if op.kind == "forward" else op.length / 2))
    powers = replace(node.output, shape=(batch, frames, 1, op.bins(wanted.shape)))
    sizes = np.sqrt(oracle.evaluate(Node(replace(op, levels=None), node.inputs, powers), [x]).astype(np.float64))
    error = error + 4 * _BIN_ERROR * sizes
    low, high = (levels(op.levels, np.square(each)) for each in (np.maximum(sizes - error, 0), sizes + error))
    with np.errstate(invalid="ignore"):
        return np.asarray(1.51 + np.nan_to_num(np.abs(high - low), nan=np.inf) / grid.scale)


def _swish_steps(made: Node, op: Swish, stored: Array) -> Array:
    """Its gate may be off by a share of all that it lets through, and by more from int8, whose slope is coarser."""
    source, factors = made.inputs[0], made.inputs[2].value
    assert factors is not None
    x = np.abs(stored.astype(np.float64) - source.zero_point) / (2**16 if source.dtype == INT16 else 1)
    share = 2.0**-8 if source.dtype != INT16 else 2.0**-13 if op.knots is None else 2.0**-10
    return np.asarray(0.51 + (2 + x * (factors * share + 1) / 2) / 2**op.shift)


def _with_stored_weights(node: Node, made: Node | None) -> Node:
    """Each must be the nearest that its channel's scale allows."""

    def stored(exact: Conv, whole: Conv) -> Conv:
        scales = np.asarray(whole.weight_scales).reshape(-1, 1, 1, 1)
        if np.any(np.abs(exact.weights / scales - whole.weights) > 0.501):
            raise Failure("weights", f"those of {node.where} are not rounded to the nearest step")
        return replace(exact, weights=whole.weights * scales)

    if not (made and made.products and made.products[0].rescale and type(made.op) is type(node.op)):
        return node
    if node.products[0].rescale:  # it came in integers
        return node
    first, *others = map(stored, node.products, made.products)
    if isinstance(node.op, Recurrent):
        return replace(node, op=replace(node.op, entry=first, feedback=tuple(others)))
    return replace(node, op=first)


def _with_stored_points(node: Node, made: Node, op: Distances, stored: Array) -> tuple[Node, Array]:
    """And the input, which has lost the same low bits."""
    grid = made.inputs[0].quantization
    assert grid and isinstance(node.op, Distances)
    step = grid.scale * 2**op.dropped
    points, x = (step * each - grid.scale * grid.zero_point for each in (op.points, stored >> op.dropped))
    if np.any(np.abs(points - node.op.points) > step - 0.49 * grid.scale + 1e-6 * np.abs(points)):
        raise Failure("weights", f"the points of {node.where} moved by over a step")
    return replace(node, op=replace(node.op, points=points)), x


def _allowed_steps(node: Node, made: Node | None, twin: Tensor, wanted: Array) -> Array | float:
    if not twin.quantization:
        return 0
    op, scale = node.op, twin.quantization.scale
    if isinstance(op, Recurrent):  # its errors feed back
        return 4 + 0.05 / scale
    if isinstance(op, Elementwise):
        return 0.76 if twin.quantization.bits == 8 else 2
    if not isinstance(op, _ROUNDED_ONCE):
        return 1.01 if twin.quantization.bits == 8 else 4
    rescale = getattr(made.op, "rescale", None) if made else None
    if rescale is None:
        return 0.51
    multipliers = np.maximum(np.abs(rescale.multipliers), 1)
    bias = multipliers / 2**rescale.shift / 2 if isinstance(op, Conv) else 0  # which is rounded to a unit of the sums
    steps = np.abs(wanted) / scale
    short = np.minimum(steps / multipliers, np.maximum(steps / 256, 1))  # past which the quantiser must refuse
    return np.asarray(0.51 + bias + np.maximum(steps * _MULTIPLIER_ERROR, short))


def _compare(
    where: str,
    old: Tensor,
    new: Tensor,
    values: dict[Tensor, Array],
    wanted: Array,
    steps: Array | float,
    deviate: Callable[[], Array],
) -> None:
    got, slack = _meant(old, new, values), np.zeros(())
    if (grid := new.quantization) and not new.is_float and old.is_float:
        low, high = ((end - grid.zero_point) * grid.scale for end in ends(grid))
        wanted = np.where(np.isnan(wanted), got, wanted.clip(low, high)).astype(got.dtype)
        slack = np.nan_to_num(np.asarray(steps * grid.scale))
    step = f", at steps of {grid.scale:.4g}" if grid else ""
    try:
        require_close("layers", {"": got}, {"": wanted}, lambda: {"": deviate() + np.zeros(got.shape)}, slack)
    except Failure as failure:
        raise Failure("layers", f"{where} to {new.dtype}{step}: {failure.detail}") from None


def _meant(old: Tensor, new: Tensor, values: dict[Tensor, Array]) -> Array:
    """What the numbers of `new` stand for, in the type of `old`."""
    stored = values[new] if new.value is None else new.value
    if old.is_float and not new.is_float:
        assert new.quantization
        return oracle.dequantize(stored, new.quantization).astype(old.dtype)
    if old.dtype != new.dtype:
        return (stored.astype(np.int64) + offset_from_int8(old) - offset_from_int8(new)).astype(old.dtype)
    return stored
