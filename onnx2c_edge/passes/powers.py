"""Finds re² + im² after a Fourier transform, however it is spelled, and makes the transform give that."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from onnx2c_edge.graph import Array, Expression, Fourier, Graph, Node, Reduce, Tensor
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.pieces import cut
from onnx2c_edge.passes.editing import joined_origins
from onnx2c_edge.passes.formulas import formula_of
from onnx2c_edge.passes.picks import Picks, constant_of, is_moderate, picks_after
from onnx2c_edge.passes.rewriting import Rewrite

_Kind: TypeAlias = Literal["part", "square", "power", "magnitude"]

_SQUARED: dict[_Kind, _Kind] = {"part": "square", "magnitude": "power"}


@dataclass(frozen=True, eq=False)
class _Traced:
    """What a tensor holds of a spectrum. Its places number the real and imaginary parts, or else the bins."""

    kind: _Kind
    picks: Picks


def with_power(graph: Graph, transform: Node, op: Fourier, *, repeats: bool = False) -> Graph:
    """A root that is squared again goes, and constant factors join the taper.

    If something else reads the bins, the power would take a second transform, which is made only with `repeats`.
    """
    if op.kind != "forward":
        return graph
    spectrum = transform.output
    traced = {spectrum: _Traced("part", Picks.of(spectrum))}
    ends = []
    for node in graph.nodes:
        if traced.keys().isdisjoint(node.inputs):
            continue
        if found := _moved(node, traced):
            traced[node.output] = found
        elif found := _computed(node, traced):
            traced[node.output] = found
            if found.kind in ("power", "magnitude"):
                ends.append(node)
    for end in reversed(ends):
        rewrite = Rewrite(end)
        if result := _fused(rewrite.builder, transform, op, traced[end.output]):
            fused = rewrite.applied(graph, result, joined_origins(transform, *ends[: ends.index(end) + 1]))
            if repeats or spectrum not in fused.producers:
                return fused
    return graph


def _moved(node: Node, traced: dict[Tensor, _Traced]) -> _Traced | None:
    inputs = {tensor: traced[tensor] for tensor in node.inputs if tensor in traced}
    kind, *others = {each.kind for each in inputs.values()}
    picks = None if others else picks_after(node, {tensor: each.picks for tensor, each in inputs.items()})
    return _Traced(kind, picks) if picks else None


def _computed(node: Node, traced: dict[Tensor, _Traced]) -> _Traced | None:
    if formula := formula_of(node):
        return _of_term(formula.result, node, traced)
    op, first = node.op, traced.get(node.inputs[0])
    if not (first and isinstance(op, Reduce) and node.inputs[0].count == 2 * node.output.count):
        return None
    if op.function not in ("sum", "squares", "l2"):
        return None
    if not (squares := first if op.function == "sum" else _product(first, first)):
        return None
    axis = next(axis for axis in op.axes if node.inputs[0].shape[axis] == 2)
    halves = zip(np.split(squares.picks.places, 2, axis), np.split(squares.picks.gains, 2, axis), strict=True)
    power = _sum(*(_Traced(squares.kind, Picks(*half)) for half in halves))
    return _root(power) if power and op.function == "l2" else power


def _of_term(term: Expression, node: Node, traced: dict[Tensor, _Traced]) -> _Traced | None:
    if term.function == "operand":
        tensor = node.inputs[int(term.value)]
        return traced.get(tensor) if tensor.shape == node.output.shape else None
    if term.function not in ("mul", "pow", "add", "sqrt") or not (first := _of_term(term.arguments[0], node, traced)):
        return None
    if term.function == "sqrt":
        return _root(first)
    if term.function == "pow":
        exponent = constant_of(term.arguments[1], node)
        if np.all(exponent == 2):
            return _product(first, first)
        return _root(first) if np.all(exponent == 0.5) else None
    second = _of_term(term.arguments[1], node, traced)
    return second and (_product if term.function == "mul" else _sum)(first, second)


def _product(a: _Traced, b: _Traced) -> _Traced | None:
    if a.kind != b.kind or a.kind not in _SQUARED or not np.array_equal(a.picks.places, b.picks.places):
        return None
    return _Traced(_SQUARED[a.kind], a.picks.times(b.picks.gains))


def _sum(a: _Traced, b: _Traced) -> _Traced | None:
    pairs = np.array_equal(a.picks.places ^ 1, b.picks.places) and np.array_equal(a.picks.gains, b.picks.gains)
    if not (pairs and a.kind == b.kind == "square"):
        return None
    return _Traced("power", Picks(a.picks.places // 2, a.picks.gains))


def _root(power: _Traced) -> _Traced | None:
    if power.kind != "power" or power.picks.gains.min() < 0:
        return None
    return _Traced("magnitude", Picks(power.picks.places, np.sqrt(power.picks.gains)))


def _fused(builder: Builder, transform: Node, op: Fourier, wanted: _Traced) -> Tensor | None:
    """If it is the same bins of a run of each signal's frames, with the axes in any order."""
    spectrum, gain = transform.output, wanted.picks.gain
    if gain < 0 or not is_moderate(gain):
        return None
    if gain != 1:
        taper = np.ones(op.window.size[0], spectrum.dtype) if op.taper is None else op.taper
        op = replace(op, taper=taper * (gain**0.5 if wanted.kind == "power" else gain))
    batch, frames, bins, _ = spectrum.shape
    power = builder.write(
        replace(op, kind="power"), transform.inputs, replace(spectrum, shape=(batch, frames, 1, bins))
    )
    signal, frame, number = np.unravel_index(wanted.picks.places.ravel(), (batch, frames, bins))
    first, count = int(frame.min()), int(np.ptp(frame)) + 1
    line = signal * count + frame - first
    chosen, by_line = number[line == line[0]], np.argsort(line, kind="stable")
    is_even = (np.bincount(line, minlength=batch * count) == len(chosen)).all()
    if not is_even or not np.array_equal(number[by_line], np.tile(chosen, batch * count)):
        return None
    kept = take(builder, cut(builder, power, {1: slice(first, first + count)}), builder.constant(chosen), 3)
    kept = builder.formula(lambda x: x.apply("sqrt"), kept) if wanted.kind == "magnitude" else kept
    return _in_order(builder, kept, np.argsort(by_line))


def _in_order(builder: Builder, source: Tensor, places: Array) -> Tensor | None:
    """The elements at these places, if some transposition gives them."""
    runs, rest = list[tuple[int, int]](), places
    while len(rest) > 1:
        steps = np.diff(rest)
        size = 1 + int(np.append(steps != steps[0], True).argmax())
        runs.insert(0, (int(steps[0]), size))
        rest = rest[::size]
    stored = sorted(runs, reverse=True)
    sizes, order = [size for _, size in stored], [stored.index(run) for run in runs]
    if np.prod(sizes) != source.count or len(set(order)) < len(order):
        return None
    if not np.array_equal(np.arange(source.count).reshape(sizes).transpose(order).ravel(), places):
        return None
    return builder.transpose(builder.reshape(source, sizes), order)
