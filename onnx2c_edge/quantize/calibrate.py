"""Quantisations from the values that tensors take on sample data."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2c_edge.graph import (
    Array,
    Clamp,
    Conv,
    Gather,
    Graph,
    MaskedSoftmax,
    Node,
    Quantization,
    Slice,
    Softmax,
    Tensor,
)
from onnx2c_edge.quantize.examples import Sample
from onnx2c_edge.quantize.features import raw_features
from onnx2c_edge.quantize.forms import MOVES, SELECTIONS, clamp_of
from onnx2c_edge.quantize.front_end import front_end
from onnx2c_edge.quantize.grids import covering, covering_widely
from onnx2c_edge.quantize.interpolation import is_blend
from onnx2c_edge.quantize.masked import MaskedTensors
from onnx2c_edge.quantize.moments import Moments
from onnx2c_edge.quantize.observer import Observer, span, where
from onnx2c_edge.quantize.reach import PROBABILITIES, Range, gives_probabilities, reaches, score_ranges
from onnx2c_edge.quantize.room import DRIFT, MOST_ROOM, Room
from onnx2c_edge.quantize.sample_formats import int32_samples, pcm_grids
from onnx2c_edge.quantize.saturation import Saturation, moving_part, saturation
from onnx2c_edge.quantize.splicing import spliced
from onnx2c_edge.quantize.unseen import after_unrun_bodies, unrun_bodies, woken_ranges

_WIDEST_ACTIVATION = 8.0  # Relu6 and the hard sigmoids are within it; a wider clamp is only a guard
_FURTHEST_REACH = 8.0  # times what the samples showed. The worst case of a deep sum is far beyond any real one
# Times their span, which is what int8 can afford. Of a large output the samples showed many values.
_NARROW_REACH, _LARGE_REACH = 3.0, 1.25
_SMALL_OUTPUT = 64  # elements
_LOGITS = (-3.5, 3.5)  # a lead of 7 takes a probability to within a step of 1


@dataclass(frozen=True, eq=False)
class Calibration:
    graph: Graph  # the same tensors and results, with channels equalised
    ranges: dict[Tensor, Range]  # of every float tensor that is to be quantised
    seen: Mapping[Tensor, Range]  # on the samples
    own: Mapping[Tensor, Range]  # before a move took the range of its input
    reaches: Mapping[Tensor, Range]  # further, for what shows in an output
    bounded: set[Tensor]  # those that can't leave their range
    saturating: set[Tensor]  # those whose readers can't tell when they do
    notices: tuple[str, ...]  # warnings about the data
    moments: Mapping[Tensor, Moments]  # by each convolution's output
    as_seen: set[Tensor]  # those whose range no rule has set
    gains: Mapping[Tensor, Array]  # by which equalising multiplied each channel
    room: Room
    overshoot: float  # how far the held-back samples go, in spans of the others
    cut_short: frozenset[Tensor]  # they saturate on purpose too, but need fine steps
    in_int32: frozenset[Tensor]
    woken: frozenset[Tensor] = frozenset()  # still on every sample, so they span all that they can reach
    pcm: Mapping[Tensor, Quantization] = field(default_factory=dict)  # in which int16 holds them exactly
    trimmed: Mapping[Tensor, Range] = field(default_factory=dict)  # narrower ranges, for int8 only

    def grid(self, tensor: Tensor, *, wide: bool) -> Quantization:
        if wide and tensor in self.pcm:
            return self.pcm[tensor]
        if wide or tensor in self.in_int32:
            low, high = own = self.ranges[tensor]
            least, greatest = self.reaches.get(tensor, own)
            headroom = 1 if tensor in self.bounded else self.room.headroom_of(tensor)
            ends = headroom * low, headroom * high
            ends = min(ends[0], 2 * least - low), max(ends[1], 2 * greatest - high)
            return covering_widely(*ends, 32 if tensor in self.in_int32 else 16)
        low, high = self._narrow_range(tensor)
        maker = self.graph.producers.get(tensor)
        is_a_layers = maker is not None and isinstance(maker.op, Conv)
        if self.room.is_replaceable and low < 0 and is_a_layers:  # a zero point is an immediate
            return replace(covering(-max(-low, high) * 128 / 127, max(-low, high)), zero_point=0)
        return covering(low, high)

    def _narrow_range(self, tensor: Tensor) -> Range:
        low, high = own = self.ranges[tensor]
        least, greatest = reach = self.reaches.get(tensor, own)
        if tensor not in self.reaches:
            return self.trimmed.get(tensor, own)
        allowed = (_NARROW_REACH if tensor.count <= _SMALL_OUTPUT else _LARGE_REACH) * span(self.seen[tensor])
        share = np.clip((allowed - span(own)) / (span(reach) - span(own) or 1), 0, 1).item()
        return low + share * (least - low), high + share * (greatest - high)

    def is_capped(self, tensor: Tensor) -> bool:
        """Whether int8 can't afford all that it may reach."""
        return span(self.reaches.get(tensor, ())) > _NARROW_REACH * span(self.seen[tensor])

    def after_floats(self, floats: Set[Tensor]) -> "Calibration":
        """A part that is cut from a float32 tensor needs only its own range."""
        ranges = dict(self.ranges)
        for node in spliced(self.graph).nodes if floats else ():
            if node.output in floats and node.output in ranges and _moves(node):
                whole = [ranges[tensor] for tensor in node.data_inputs if tensor in ranges]
                ends = self.own[node.output] if isinstance(node.op, Slice) else sum(whole, self.own[node.output])
                ranges[node.output] = min(ends), max(ends)
        return replace(self, ranges=ranges)


def calibrate(
    graph: Graph,
    samples: Iterable[Sample],
    held_back: Container[int] = (),
    room: Room | None = None,
    *,
    equalize: bool = True,
) -> Calibration:
    """The samples whose numbers are `held_back` set no range, but for a tensor that only they reach."""
    room = room or Room()
    observer = Observer(graph, room, equalize=equalize)
    observer.run(samples, held_back)
    ranges, overshoot = observer.ranges(), observer.overshoot()
    nested = observer.equalizer.equalized(ranges, observer.watcher.moments)
    graph, seen = spliced(nested), dict(ranges)

    ranges = {tensor: room.around(tensor, ends, _clamp(graph, tensor)) for tensor, ends in ranges.items()}
    woken = woken_ranges(nested, ranges)
    ranges |= woken
    cut_short = observer.far.narrow(nested, ranges, has_outliers=bool(room.outliers))
    own, curves = dict(ranges), {node: curve for node in graph.nodes if (curve := saturation(node))}
    _keep_score_ranges(nested, ranges)
    bounded = _keep_whole_ranges(graph, curves, ranges)
    saturating = _keep_useful_ranges(graph, curves, ranges, bounded)
    saturating |= _drop_flat_ends(graph, ranges, seen, bounded)
    _share_state_ranges(graph, ranges, bounded)
    if room.outliers:  # what follows has room for the inputs' range, and must not saturate before they do
        bounded.update(port.tensor for port in graph.given)
    further = {} if room.is_stretched else _reaches(nested, ranges, bounded | saturating | cut_short)

    floats = {*front_end(graph), *raw_features(graph, ranges), *room.growing, *room.floats}
    floats |= after_unrun_bodies(nested, seen)
    ranges = {tensor: ends for tensor, ends in ranges.items() if tensor not in floats}
    guessed = [tensor for tensor, ends in ranges.items() if ends == (0, 0) and _is_guessed(graph, tensor)]
    as_seen = set[Tensor]()
    if not (room.outliers or room.other_levels or room.delicate):
        as_seen = {t for t, (low, high) in ranges.items() if seen.get(t) == (low, high) and low < high}
    return Calibration(
        graph=nested,
        ranges=ranges,
        seen=seen,
        own=own,
        reaches={tensor: ends for tensor, ends in further.items() if tensor in ranges},
        bounded=bounded,
        saturating=saturating,
        notices=tuple(_notices(nested, seen, observer.masked, guessed)),
        moments=observer.watcher.moments,
        as_seen=as_seen - bounded - further.keys(),
        gains=observer.equalizer.gains,
        room=room,
        overshoot=overshoot,
        cut_short=cut_short,
        in_int32=int32_samples(graph),
        woken=frozenset(woken),
        pcm=pcm_grids(graph),
    )


def _clamp(graph: Graph, tensor: Tensor) -> Clamp:
    return clamp_of(graph.producers[tensor]) if tensor in graph.producers else Clamp()


def _notices(graph: Graph, seen: Iterable[Tensor], masked: MaskedTensors, guessed: Sequence[Tensor]) -> Iterator[str]:
    for node, _ in unrun_bodies(graph, {*seen, *masked.found}):
        yield (
            f"no calibration sample runs a body of {node.where}, so that body and what follows it stay in float32."
            " Add samples that run it"
        )
    yield from masked.notices()
    if guessed:
        yield (
            f"{where(spliced(graph), guessed[0])} is 0 on every calibration sample, so its range is a guess (0 to 1)."
            " Calibrate with data like that which the device will see"
        )


def _keep_score_ranges(graph: Graph, ranges: dict[Tensor, Range]) -> None:
    """A product or maximum of scores is a score too, which data with no positive case must not clip."""
    for tensor, (low, high) in score_ranges(graph).items():
        if (seen := ranges.get(tensor)) and high - low <= max(_WIDEST_ACTIVATION, MOST_ROOM * (seen[1] - seen[0])):
            ranges[tensor] = min(low, seen[0]), max(high, seen[1])


def _keep_whole_ranges(graph: Graph, curves: Mapping[Node, Saturation], ranges: dict[Tensor, Range]) -> set[Tensor]:
    """Of bounded activations and of what is moved. Returns the tensors that can't leave their range."""
    bounded, results = set[Tensor](), _results(graph)
    for node in graph.nodes:
        if (_moves(node) or is_blend(node)) and node.output in ranges:
            ranges[node.output] = _moved_range(node, ranges)
            bounded |= {node.output} if bounded.issuperset(node.data_inputs) else set()
        elif node.output in ranges:
            whole = curves[node].outputs if node in curves else _whole_range(node, ranges[node.output], results)
            ranges[node.output] = whole or ranges[node.output]
            bounded |= {node.output} if whole else set()
    return bounded


def _drop_flat_ends(
    graph: Graph, ranges: dict[Tensor, Range], seen: Mapping[Tensor, Range], bounded: Set[Tensor]
) -> set[Tensor]:
    """A curve such as a Gaussian kernel's may stand still over most of its input's range. Returns those inputs."""
    found = set()
    for tensor, readers in list(graph.consumers.items()):
        is_free = tensor in ranges and tensor not in bounded and tensor not in graph.output_tensors
        if is_free and len(readers) == 1 and (moving := moving_part(readers[0], *ranges[tensor])):
            low, high = seen.get(tensor, moving)
            if low <= moving[1] and moving[0] <= high:  # or it is a pole that no sample nears, and dwarfs the rest
                ranges[tensor] = moving
                found.add(tensor)
    return found


def _share_state_ranges(graph: Graph, ranges: dict[Tensor, Range], bounded: set[Tensor]) -> None:
    for pair in ((before.tensor, after.tensor) for before, after in graph.states if before.tensor in ranges):
        ends = [DRIFT * end for tensor in pair for end in ranges.get(tensor, ())]
        if pair[1] in bounded:  # only the start can lie outside its range
            ends = [*ranges[pair[0]], *ranges[pair[1]]]
        shared = min(ends), max(ends)
        ranges |= {tensor: shared for tensor in pair if tensor in ranges}
        bounded.update(pair)  # they have their headroom, and must get the same grid


def _reaches(graph: Graph, ranges: Mapping[Tensor, Range], bounded: Set[Tensor]) -> dict[Tensor, Range]:
    found = {}
    for tensor, (least, greatest) in reaches(graph, ranges).items():
        if tensor in ranges and tensor not in bounded:
            (low, high), furthest = ranges[tensor], _FURTHEST_REACH * max(map(abs, ranges[tensor]))
            if furthest:
                least, greatest = max(least, -furthest), min(greatest, furthest)
            if math.isfinite(greatest - least):
                found[tensor] = min(low, least), max(high, greatest)
    return found


def _keep_useful_ranges(
    graph: Graph, curves: Mapping[Node, Saturation], ranges: dict[Tensor, Range], bounded: set[Tensor]
) -> set[Tensor]:
    """What feeds a Sigmoid, Tanh or Softmax must be able to drive it to either end, whatever the samples did.

    Returns the tensors that only feed curves, and so need no more than that.
    """
    useful: dict[Tensor, Range] = {}
    saturating: set[Tensor] = set()

    def wanted(reader: Node) -> Range | None:
        if isinstance(reader.op, Softmax | MaskedSoftmax):
            return _LOGITS
        return curves[reader].inputs if reader in curves else useful.get(reader.output) if _moves(reader) else None

    for tensor in reversed(ranges):
        readers = graph.consumers[tensor]
        if tensor in bounded or not (wishes := [wish for reader in readers if (wish := wanted(reader))]):
            continue
        useful[tensor] = min(low for low, _ in wishes), max(high for _, high in wishes)
        only_curves = all(reader in curves or (_moves(reader) and reader.output in saturating) for reader in readers)
        if only_curves and tensor not in graph.output_tensors:
            saturating.add(tensor)
        ends = (*useful[tensor], *(() if tensor in saturating else ranges[tensor]))
        clamp = _clamp(graph, tensor)
        ranges[tensor] = max(min(ends), clamp.low), min(max(ends), clamp.high)
    return saturating


def _moves(node: Node) -> bool:
    return isinstance(node.op, MOVES)


def _moved_range(node: Node, ranges: dict[Tensor, Range]) -> Range:
    """All that the inputs hold, and so every row of an embedding, whichever the samples have read."""
    ends = [*ranges[node.output], *(end for t in node.data_inputs for end in ranges.get(t, ()))]
    if isinstance(node.op, Gather) and (table := node.inputs[0].value) is not None:
        ends += filter(math.isfinite, (table.min(), table.max()))
    return float(min(ends)), float(max(ends))


def _whole_range(node: Node, seen: Range, results: set[Tensor]) -> Range | None:
    """A bounded activation keeps its whole range, so that data with no positive case can't clip a score for ever."""
    if gives_probabilities(node):
        return PROBABILITIES
    clamp = clamp_of(node)
    width = clamp.high - clamp.low
    if width <= MOST_ROOM * (seen[1] - seen[0]) or (
        width <= _WIDEST_ACTIVATION and (node.output in results or seen == (0, 0))
    ):
        return clamp.low, clamp.high
    return None


def _results(graph: Graph) -> set[Tensor]:
    """The tensors whose values reach an output with no more arithmetic."""
    results = set(graph.output_tensors)
    for node in reversed(graph.nodes):
        if node.output in results and isinstance(node.op, SELECTIONS):
            results.update(node.inputs)
    return results


def _is_guessed(graph: Graph, tensor: Tensor) -> bool:
    """Of one that is always 0. An input has a doubt of its own, and a product with 0 is no fault of the data."""
    if tensor not in graph.producers:
        return False
    if any(t.value is not None and t.is_float and not t.value.any() for t in graph.producers[tensor].inputs):
        return False
    return bool(graph.consumers[tensor]) or tensor in graph.output_tensors
