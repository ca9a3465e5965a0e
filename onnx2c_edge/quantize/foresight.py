"""Works out what the calibration data lacks: the room that the ranges need, and further samples to judge by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Graph
from onnx2c_edge.quantize import outliers, room
from onnx2c_edge.quantize.doubts import Doubt, boundless_events, faded_scores, idle_masks, silent_inputs
from onnx2c_edge.quantize.examples import SMALL, Examples, Sample, Samples
from onnx2c_edge.quantize.growth import growth, state_limits
from onnx2c_edge.quantize.jumps import find_jumps
from onnx2c_edge.quantize.room import Room
from onnx2c_edge.quantize.scalers import expected_samples, stray_samples
from onnx2c_edge.quantize.still_features import still_features
from onnx2c_edge.quantize.trials import Outputs

_UNSEEN_HEADROOM = 8.0  # real inputs have been seen to reach over three times as far as made-up ones
_STRETCHED_HEADROOM = 1.25  # the outliers include corners of the inputs' range, which little else exceeds
_MOST_STRETCH = 32.0  # with that headroom, it leaves the samples seven bits
_POSSIBLE_EVENTS = 100


@dataclass(frozen=True, eq=False)
class Foresight:
    room: Room
    further: Samples = ()  # made up, to be judged with the real ones
    apart: Samples = ()  # and by themselves
    notices: tuple[str, ...] = ()  # of data that may be at fault
    doubts: Sequence[Doubt] = ()


def foresee(graph: Graph, examples: Examples, outputs: Outputs, far: float, *, made_up: bool) -> Foresight:
    """`outputs` are the float model's on the samples of a trial. Outliers go `far` times as far as the samples do."""
    expected, notices = expected_samples(graph, examples, made_up=made_up)
    strays = tuple(stray_samples(graph, examples))
    if made_up:
        found = Foresight(Room(headroom=_UNSEEN_HEADROOM))
    else:
        found = _from_data(graph, examples, outputs, far)
        stretched = found.room.is_stretched or bool(strays)
        found = replace(
            found, room=replace(found.room, outliers=[*found.room.outliers, *expected], is_stretched=stretched)
        )
    if graph.states:
        found = replace(found, room=_with_state(graph, examples, found.room))
    stirred, unknown = still_features(graph, examples, found.room.limited)
    return Foresight(
        replace(found.room, stirred=stirred),
        further=[*found.further, *stirred],
        apart=expected,
        notices=(*notices, *strays),
        doubts=(*silent_inputs(graph, examples), *idle_masks(graph, examples), *unknown, *found.doubts),
    )


def _with_state(graph: Graph, examples: Examples, usual: Room) -> Room:
    grown = growth(graph, examples.tried[-1], examples.count)
    # What is added to a total brings its rounding error along, in every frame.
    added = {tensor for node in graph.nodes if node.output in grown for tensor in node.inputs}
    return replace(
        usual,
        stretch={**usual.stretch, **dict.fromkeys(room.drifting(graph), room.DRIFT), **grown},
        delicate=usual.delicate | added | grown.keys(),
        state_limits={} if grown else state_limits(graph, examples.tried),
    )


def _from_data(graph: Graph, examples: Examples, outputs: Outputs, far: float) -> Foresight:
    kept, limited, is_small = examples.kept, room.limited_inputs(graph, examples), graph.macs < SMALL
    jumps = find_jumps(graph, outputs, kept)
    further: list[Sample] = [*outliers.borderline(graph, kept)] if jumps.before else []
    doubts: list[Doubt] = []
    if examples.count < room.SCARCE:
        further += outliers.blends(graph, kept)

    if outliers.finds_outliers(graph, kept, outputs, limited):
        made = outliers.outliers(graph, kept, limited, far)
        found = Room(1, _STRETCHED_HEADROOM, limited=limited, outliers=made, is_stretched=True, decisive=jumps.decisive)
        # The user's threshold lies far out in a tail, where a density may be a thousandth of its usual size.
        if is_small:
            found = replace(found, delicate=frozenset(graph.producers))
            doubts += faded_scores(graph, outputs, made)
        return Foresight(found, [*further, *made], doubts=doubts)

    untried, blind = room.untried(graph, outputs)
    if blind and is_small and not graph.states:  # some may be the event that the data lacks
        further += outliers.outliers(graph, kept, limited, far, _POSSIBLE_EVENTS)
        doubts += boundless_events(graph, examples, limited)
    stretch = room.peaks(graph)
    for tensor, factor in outliers.loudest_events(graph, kept, limited).items() if blind else ():
        if tensor in blind:  # int16's headroom holds the rest, twice over
            stretch[tensor] = min(2 * factor / room.BLIND_HEADROOM, _MOST_STRETCH)
    delicate = blind | jumps.before if is_small else blind
    found = replace(room.usual_room(graph, examples), untried=untried, delicate=delicate, decisive=jumps.decisive)
    return Foresight(replace(found, stretch=stretch, limited=limited), further, doubts=doubts)
