"""The input of a self-test: noise that a few lines of C can make, at the level that best exercises the network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.indices import index_limits
from onnx2c_edge.emit.self_test import Noise
from onnx2c_edge.errors import Overflow
from onnx2c_edge.graph import Array, Graph, Port, Tensor
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.quantize.splicing import spliced

_FEWEST_RUNS, _MOST_RUNS = 3, 32  # with state
_MANY_VALUES = 64
_COUNTS = 256  # how far an integer goes that stands for no real number
_REAL_BITS = 12
# The share of an integer's range; the power of two that bounds a real, and whether it takes both signs; the hold.
_TRIALS = (
    (1, 0, True, 0),
    (1 / 2, 0, False, 0),
    (1 / 8, 3, True, 0),
    (1 / 32, -3, True, 0),
    (1, 8, False, 0),
    (1, 1, True, 3),
    (1 / 4, 0, False, 5),
)


def run_count(graph: Graph) -> int:
    """Enough for the state to matter, and to fill a stream's window if that is short."""
    hops = [port.runs_per_window for port in graph.given if port.frames]
    return min(max([_FEWEST_RUNS, *hops]), _MOST_RUNS) if graph.states else 1


def candidates(graph: Graph) -> list[tuple[Noise, ...]]:
    """The liveliest first, each with a noise for every input that the caller gives."""
    limits = index_limits(spliced(graph))
    found = [
        tuple(
            replace(_noise(port.tensor, limits.get(port.tensor), share, power, signed), hold=hold, seed=1 + (n << 20))
            for n, port in enumerate(graph.given)
        )
        for share, power, signed, hold in _TRIALS
    ]
    if computes_halves(graph):
        found = [noises for noises in found if not _overflows(graph, samples(graph, noises))]
    return sorted(found, key=lambda noises: -_liveliness(graph, samples(graph, noises)))


def _overflows(graph: Graph, runs: Sequence[Sequence[Array]]) -> bool:
    try:
        list(oracle.run_in_turn(graph, runs))
    except Overflow:
        return True
    return False


def samples(graph: Graph, noises: Sequence[Noise]) -> list[list[Array]]:
    """The stored inputs of each run, with every state as after a reset."""
    given = dict(zip(graph.given, noises, strict=True))
    return [
        [_made(port.tensor, given[port], run) if port in given else _reset(port) for port in graph.inputs]
        for run in range(run_count(graph))
    ]


def _noise(tensor: Tensor, index_limit: int | None, share: float, power: int, signed: bool) -> Noise:
    if tensor.is_float:
        low, high = -(1 << _REAL_BITS) if signed else 0, 1 << _REAL_BITS
        return Noise(low, high - low, power - _REAL_BITS)
    if tensor.dtype.kind == "b":
        return Noise(0, 2)
    low, high = int(np.iinfo(tensor.dtype).min), int(np.iinfo(tensor.dtype).max)
    if index_limit:
        return Noise(0, min(index_limit, 1 << 16))
    if tensor.dtype.itemsize > 2:
        low, high = 0, _COUNTS - 1
    rest = tensor.zero_point
    low, high = (rest + round((end - rest) * share) for end in (low, high))
    return Noise(low, high - low + 1)


def _made(tensor: Tensor, noise: Noise, run: int) -> Array:
    """As o2c_noise."""
    index = (np.arange(tensor.count, dtype=np.uint32) + run * tensor.count >> noise.hold) + noise.seed
    index *= 0x9E3779B1
    index = (index ^ index >> 15) * 0x85EBCA77
    index = (index ^ index >> 13) * 0xC2B2AE3D
    whole = noise.low + ((index >> 16).astype(np.int64) * noise.span >> 16)
    return np.asarray(whole * 2.0**noise.exponent).astype(tensor.dtype).reshape(tensor.shape)


def _reset(port: Port) -> Array:
    tensor = port.tensor
    return np.resize(tensor.zero_point if port.rest is None else port.rest, tensor.shape).astype(tensor.dtype)


def _liveliness(graph: Graph, runs: Sequence[Sequence[Array]]) -> float:
    """The outputs count as much as all other tensors together, since a fault shows only there."""
    before = list(oracle.run_in_turn(graph, runs[:-1]))
    values = oracle.trace(graph, graph.carried(runs[-1], before[-1] if before else None))
    variety = {node.output: _variety(values[node.output]) for node in graph.nodes}
    results = [variety.get(port.tensor, 0) for port in graph.results]
    return sum(variety.values()) / max(len(variety), 1) + sum(results) / max(len(results), 1)


def _variety(values: Array) -> float:
    """From 0 to 1: the share that is not saturated, times how many different values it takes."""
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)].astype(np.float64)
        levels = np.rint(finite / (np.abs(finite).max(initial=0) or 1) * _COUNTS)
        free = levels[levels != 0]
    elif values.dtype.kind == "b":
        free = values
    else:
        free = values[(values > np.iinfo(values.dtype).min) & (values < np.iinfo(values.dtype).max)]
    count = max(values.size, 1)
    return len(free.ravel()) / count * min(len(np.unique(free)) / min(count, _MANY_VALUES), 1)
