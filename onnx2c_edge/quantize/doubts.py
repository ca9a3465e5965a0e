"""Where the data itself shows that no integer range can be trusted, though every trial would pass."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import FLOAT32, Graph, Tensor
from onnx2c_edge.quantize.examples import Examples, Samples
from onnx2c_edge.quantize.trials import Outputs, outputs_of

_OCTAVE = 2.0  # from a feature's median to its 5th percentile, and to its 95th
_FEW_STEPS = 2.0**-11  # of a range in int16
_AT_AN_END = 3  # outliers that get the same score


@dataclass(frozen=True)
class Doubt:
    inputs: tuple[Tensor, ...]  # which stay float32 if they may, with all that is made of them
    reason: str
    remedy: str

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


def boundless_events(graph: Graph, examples: Examples, limited: Set[Tensor]) -> Iterator[Doubt]:
    """Of a detector that never fires on the samples. An input that spans octaves, as a power does, goes further by
    factors, and an event a few deviations out is thousands of times as loud as any sample.
    """
    for place, port in enumerate(graph.inputs):
        if port.tensor.dtype != FLOAT32 or not port.tensor.count or port.tensor in limited:
            continue
        values = np.stack([sample[place] for sample in examples.kept])
        if values.min() < 0:
            continue
        lowest, middle, highest = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        if np.mean((highest > _OCTAVE * middle) & (middle > _OCTAVE * lowest)) >= 1 / 2:
            yield Doubt(
                (port.tensor,),
                f'input "{port.name}" spans octaves, and no calibration sample shows how loud an event is',
                "Add samples of what the model detects",
            )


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
            )
