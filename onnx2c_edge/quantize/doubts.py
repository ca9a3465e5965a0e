"""Where the data itself shows that no integer range can be trusted, though every trial would pass."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Graph, MaskedSoftmax, Node, Softmax, Tensor
from onnx2c_edge.passes.editing import is_move
from onnx2c_edge.quantize.examples import Examples, Samples
from onnx2c_edge.quantize.outliers import FAR
from onnx2c_edge.quantize.room import BLIND_HEADROOM, MOST_ROOM, has_ended
from onnx2c_edge.quantize.trials import Outputs, outputs_of

_EVENT_ROOM = MOST_ROOM * BLIND_HEADROOM
_TAIL = 0.05
_RESAMPLES = 32
_FEW_STEPS = 2.0**-11  # of a range in int16
_AT_AN_END = 3  # outliers that get the same score


@dataclass(frozen=True)
class Doubt:
    inputs: tuple[Tensor, ...]  # which stay float32 if they may, with all that is made of them
    reason: str
    remedy: str
    defeats: Node | None = None  # where integers would fail at what the model is for. It is refused without float32

    def notice(self, *, allows_float: bool) -> str:
        outcome = "float32 is kept" if allows_float else "integers may give wrong answers"
        return f"{self.reason}, so {outcome}. {self.remedy}"


def silent_inputs(graph: Graph, examples: Examples) -> Iterator[Doubt]:
    for port, ends in zip(graph.given, examples.ends.swapaxes(0, 1), strict=True):
        tensor = port.tensor
        if tensor.dtype == FLOAT32 and tensor.count and graph.consumers[tensor] and not (port.mask or ends.any()):
            yield Doubt(
                (tensor,),
                f'input "{port.name}" is 0 on every calibration sample. Nothing shows its range',
                "Calibrate with the values that it will have, fix it with --const, or carry it with --state",
            )


def idle_masks(graph: Graph, examples: Examples) -> Iterator[Doubt]:
    """Of flags that never change, and that reach a softmax's scores in a way that was not recognised as a mask."""
    for port, ends in zip(graph.given, examples.ends.swapaxes(0, 1), strict=True):
        if port.is_real or port.tensor.quantization or ends.min() != ends.max():
            continue
        if softmax := _softmax_after(graph, port.tensor):
            yield Doubt(
                (port.tensor,),
                f'input "{port.name}" is the same on every calibration sample. Nothing shows how far it lowers the'
                f" scores of {softmax.where}",
                "Add samples in which it masks something, or fix it with --const",
            )


def _softmax_after(graph: Graph, flags: Tensor) -> Node | None:
    reached = {flags}
    for node in graph.nodes:
        is_recognised = isinstance(node.op, MaskedSoftmax) and node.inputs[1] in reached
        if isinstance(node.op, Softmax | MaskedSoftmax) and node.inputs[0] in reached and not is_recognised:
            return node
        if (node.is_elementwise or is_move(node)) and not reached.isdisjoint(node.inputs):
            reached.add(node.output)
    return None


def boundless_events(graph: Graph, examples: Examples, limited: Set[Tensor]) -> Iterator[Doubt]:
    """Of a detector that never fires on the samples. Its ranges get room for an event that is `FAR` times as far out.

    A skewed feature, such as a power, goes out by factors: each deviation takes it further than the one before, as
    its upper half is wider than its lower. Then that room may be far too little.
    """
    for place, port in enumerate(graph.inputs):
        if port.tensor.dtype != FLOAT32 or not port.tensor.count or port.tensor in limited or port.mask:
            continue
        growth = _tail_growth(np.stack([sample[place].ravel() for sample in examples.kept]))
        if growth > _EVENT_ROOM or sum(growth**stretch for stretch in range(round(FAR))) > _EVENT_ROOM:
            yield Doubt(
                (port.tensor,),
                f'input "{port.name}" spans octaves, and no calibration sample shows how loud an event is',
                "Add samples of what the model detects",
                defeats=next(iter(graph.consumers[port.tensor]), None),
            )


def _tail_growth(rows: Array) -> float:
    """If the most skewed feature goes on as a log-normal one does: from the samples' reach to that of as much again."""
    skews = _skews(rows)
    if not (is_known := np.isfinite(skews)).any():
        return 1
    # The largest of many estimates is too high by so many of their errors, which resampling shows. The median isn't.
    rows, random = rows[:, is_known], np.random.default_rng(0)
    errors = np.ma.masked_invalid([_skews(random.choice(rows, len(rows))) for _ in range(_RESAMPLES)]).std(axis=0)
    by_chance = np.median(errors.filled(0)) * math.sqrt(2 * math.log(rows.shape[1]))
    # A second mode, as of a machine that is sometimes on, makes a skew too, but leads no further.
    own = np.where(has_ended(np.abs(rows - np.median(rows, axis=0))), 0, skews[is_known])
    deviations = NormalDist().inv_cdf
    reach = deviations(1 / (2 * len(rows))) / deviations(_TAIL)
    shared = abs(np.median(own))  # chance skews as many one way as the other
    alone = np.abs(own).max() - by_chance if len(rows) * _TAIL >= 2 else 0  # fewer samples don't show a percentile
    return math.exp(max(shared, alone) * reach)


@np.errstate(all="ignore")
def _skews(rows: Array) -> Array:
    """For each column, the logarithm of its upper half's width over its lower half's."""
    low, middle, high = np.quantile(rows.astype(np.float64), [_TAIL, 0.5, 1 - _TAIL], axis=0)
    return np.asarray(np.log((high - middle) / (middle - low)))


def faded_scores(graph: Graph, usual: Outputs, outliers: Samples) -> Iterator[Doubt]:
    """Of lone scores that come to an end, as a density does. A threshold lies beyond nearly all the samples."""
    outlying = outputs_of(graph, [[each] for each in outliers]) if outliers else {}
    for port in graph.results:
        if not (outlying and port.is_real and port.tensor.count == 1):
            continue
        scores, theirs = usual[port.name], outlying[port.name]
        end = theirs.min() if np.median(theirs) < np.median(scores) else theirs.max()
        near = _FEW_STEPS * np.abs(scores).max()
        is_an_end = np.count_nonzero(np.abs(theirs - end) < near) >= _AT_AN_END
        if is_an_end and 0 < np.mean(np.abs(scores - end) < near) < 1 / 2:
            yield Doubt(
                tuple(each.tensor for each in graph.inputs),
                f'int16 can\'t tell output "{port.name}" of some calibration samples from that of any outlier',
                "If those samples are outliers, leave them out",
                defeats=graph.producers.get(port.tensor),
            )
