"""State that never forgets, such as a running total. However long the recording was, the device runs longer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.fidelity import Yardstick
from onnx2c_edge.graph import FLOAT32, Array, Graph, Tensor
from onnx2c_edge.quantize.examples import Sample, Samples
from onnx2c_edge.quantize.reach import output_ends
from onnx2c_edge.quantize.trials import outputs_of

_FRAMES = (4, 16)  # the fewest and most that are watched
_NUDGES, _NUDGE = 3, 0.01  # how many, and what share of an element's own size
_LEAK = 1e-3  # of a nudge, in each frame: such an element settles only after some thousand frames
_HELD, _LATER = 2.0, 32.0  # times the recording's end: what a range holds, and what a long run may reach
_DWARFED = 4.0
_UNHARMED = 40.0  # decibels


@np.errstate(all="ignore")
def growing_tensors(graph: Graph, run: Samples, length: int) -> frozenset[Tensor]:
    """Those that grow with it, unless no output can tell when it saturates, as behind an LSTM's tanh.

    `run` is the end of a recording of so many frames.
    """
    frames = run[-_FRAMES[1] :]
    if len(frames) < _FRAMES[0] or not (totals := dict(_totals(graph, frames, length))):
        return frozenset()

    later, held = list(frames[0]), list(frames[0])
    for place, is_total in totals.items():
        limit = _HELD * max(_size(sample[place]) for sample in run)
        later[place] = np.where(is_total, later[place] * np.float32(_LATER), later[place])
        held[place] = later[place].clip(-limit, limit)
    ours, wanted = (outputs_of(graph, [[first, *frames[1:]]]) for first in (held, later))
    if Yardstick(graph, wanted, output_ends(graph))(ours).decibels >= _UNHARMED:
        return frozenset()
    before, after = (dict(oracle.every_value(graph, each)) for each in (held, later))
    return frozenset(
        tensor
        for tensor, values in after.items()
        if tensor.dtype == FLOAT32 and tensor in before and _size(values) > _HELD * _size(before[tensor])
    )


def state_limits(graph: Graph, runs: Sequence[Samples]) -> dict[Tensor, float]:
    """For a state of which a few elements dwarf the rest: a size at which they may saturate, and no output tells."""
    limits: dict[Tensor, float] = {}
    for place, port in enumerate(graph.inputs):
        if port.state is None or not port.tensor.is_float or not port.tensor.count:
            continue
        peaks = np.abs([sample[place] for run in runs for sample in run]).max(axis=0)
        limit = _DWARFED * float(np.median(peaks))
        while 0 < _DWARFED * limit < peaks.max():
            if _is_unharmed(graph, runs, {**limits, port.tensor: limit}):
                limits[port.tensor] = limit
                break
            limit *= _DWARFED
    return limits


def within_limits(graph: Graph, sample: Sample, limits: Mapping[Tensor, float]) -> Sample:
    pairs = zip((port.tensor for port in graph.inputs), sample, strict=True)
    return [x.clip(-limits[tensor], limits[tensor]) if tensor in limits else x for tensor, x in pairs]


def _is_unharmed(graph: Graph, runs: Sequence[Samples], limits: Mapping[Tensor, float]) -> bool:
    limited = []
    for run in runs:
        outputs = None
        for sample in run:
            limited.append([within_limits(graph, graph.carried(sample, outputs), limits)])
            outputs = oracle.run(graph, limited[-1][0])
    return (
        Yardstick(graph, outputs_of(graph, runs), output_ends(graph))(outputs_of(graph, limited)).decibels >= _UNHARMED
    )


def _totals(graph: Graph, frames: Samples, length: int) -> Iterator[tuple[int, Array]]:
    """By an input's place: the elements that keep a nudge, and keep changing at a pace that would leave the range."""
    random = np.random.default_rng(0)
    places = [place for place, port in enumerate(graph.inputs) if port.state is not None and port.tensor.is_float]
    plain, leaks = _states(graph, frames), {place: np.zeros(()) for place in places}
    for _ in range(_NUDGES):  # one element's may reach another, and look like its own
        nudged = list(frames[0])
        for place in places:
            size = np.abs(nudged[place]) + np.abs(frames[-1][place])
            shares = random.uniform(0.5, 1.5, size.shape) * random.choice([-_NUDGE, _NUDGE], size.shape)
            nudged[place] = (nudged[place] + size * shares).astype(nudged[place].dtype)
        moved = _states(graph, [nudged, *frames[1:]])[-1]
        for place in places:
            kept = (moved[place] - plain[-1][place]).ravel() / (nudged[place] - frames[0][place]).ravel()
            leaks[place] = np.maximum(leaks[place], np.abs(kept - 1) / len(frames))
    for place, leak in leaks.items():
        values = np.stack([each[place].ravel() for each in plain]).astype(np.float64)
        further = np.median(np.abs(np.diff(values, axis=0)), axis=0) * np.minimum(_LATER * length, 1 / leak)
        if (found := (leak < _LEAK) & (further > _HELD**3 * np.abs(values).max())).any():
            yield place, found.reshape(frames[0][place].shape)


def _states(graph: Graph, frames: Samples) -> list[Sample]:
    """What each frame leaves to the next."""
    return [graph.carried(frames[0], outputs) for outputs in oracle.run_in_turn(graph, frames)]


def _size(values: Array) -> float:
    return float(np.abs(values).max(initial=0))
