"""The custom operator that ends an SSD detector: it decodes boxes from anchors, and suppresses overlapping ones."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT32, INT64, UNUSED_ROW, Expression, Rank, Suppress, Tensor, where
from onnx2c_edge.importers.arithmetic import reduce
from onnx2c_edge.importers.faults import Unsupported, check_size, require
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.custom_options import number
from onnx2c_edge.importers.tflite.operators.quantizing import real_input

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": 0}


def _setting(call: Call, name: str) -> float:
    return number(call.operation, name, _DEFAULTS.get(name))


def _count(call: Call, name: str) -> int:
    require(1 <= (count := _setting(call, name)) < 2**31, f"its option {name} is {count}")
    return int(count)


def detection_postprocess(call: Call) -> list[Tensor]:
    """Boxes, classes, scores, and how many of them count. The rest are zeros."""
    encodings, scores = real_input(call, 0), real_input(call, 1)
    (batch, count, columns), classes = scores.shape, _count(call, "num_classes")
    require(batch == 1 and encodings.shape[:2] == (1, count) and 0 <= columns - classes <= 1, "its inputs don't fit")
    most = _count(call, "max_detections")
    check_size([most, 4])
    boxes = _decoded(call, call.reshape(encodings, encodings.shape[1:]), real_input(call, 2))
    scores = cut(call, call.reshape(scores, (count, columns)), {1: slice(columns - classes, None)})
    choose = _within_each_class if _setting(call, "use_regular_nms") else _by_best_class
    places, kinds, best = choose(call, boxes, scores, most)

    def shown(values: Tensor) -> Tensor:
        used = call.reshape(places, (most, *(1,) * (len(values.shape) - 1)))
        kept = call.formula(lambda x, place: where(place.equals(UNUSED_ROW), 0, x.cast(FLOAT32)), values, used)
        return call.reshape(kept, (1, *kept.shape))

    used = reduce(call, "sum", call.formula(lambda place: place.differs(UNUSED_ROW).cast(INT32), places), [0])
    return [shown(take(call, boxes, places, 0)), shown(kinds), shown(best), call.cast(used, FLOAT32)]


def _decoded(call: Call, encodings: Tensor, anchors: Tensor) -> Tensor:
    """From (y, x, height, width), relative to each anchor's, to two corners."""
    require(anchors.shape == (encodings.shape[0], 4) and encodings.shape[1] >= 4, "its anchors don't fit its boxes")
    shifts, stretches, centres, sizes = (
        cut(call, x, {1: slice(at, at + 2)}) for x in (encodings, anchors) for at in (0, 2)
    )
    units = [
        call.constant(np.array([_setting(call, f"{axis}_scale") for axis in pair], FLOAT32)) for pair in ("yx", "hw")
    ]
    centres = call.formula(
        lambda shift, unit, size, centre: shift / unit * size + centre, shifts, units[0], sizes, centres
    )
    halves = call.formula(
        lambda stretch, unit, size: 0.5 * (stretch / unit).apply("exp") * size, stretches, units[1], sizes
    )
    return join(call, [call.formula(side, centres, halves) for side in (Expression.__sub__, Expression.__add__)], 1)


def _suppressed(call: Call, boxes: Tensor, scores: Tensor, each: int, rows: int) -> list[Tensor]:
    """The class and the box of each choice. `scores` has a row for each class."""
    overlap, least = _setting(call, "nms_iou_threshold"), np.float32(_setting(call, "nms_score_threshold"))
    require(0 < overlap <= 1 and not np.isnan(least), "its thresholds are out of range")
    op = Suppress(False, min(each, boxes.shape[0]), overlap, float(np.nextafter(least, -math.inf, dtype=FLOAT32)))
    chosen = call.write(op, [call.with_rank(boxes, 3), call.with_rank(scores, 3)], Tensor(call.name, (rows, 3), INT64))
    return [call.reshape(cut(call, chosen, {1: slice(column, column + 1)}), (rows,)) for column in (1, 2)]


def _by_best_class(call: Call, boxes: Tensor, scores: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    if min(_setting(call, "max_classes_per_detection"), scores.shape[1]) != 1:
        raise Unsupported("it gives several classes for a box", "Export the detector with max_classes_per_detection=1")
    count = boxes.shape[0]
    best = call.reshape(reduce(call, "max", scores, [1]), (count,))
    _, places = _suppressed(call, boxes, best, most, most)
    kinds = call.write(Rank(1), [take(call, scores, places, 0)], Tensor(call.name, (most, 1), INT64))
    return places, call.reshape(kinds, (most,)), take(call, best, places, 0)


def _within_each_class(call: Call, boxes: Tensor, scores: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    (count, classes), each = scores.shape, min(_count(call, "detections_per_class"), most)
    rows = max(classes * min(each, count), most)
    kinds, places = _suppressed(call, boxes, call.transpose(scores, (1, 0)), each, rows)
    found = take(
        call, call.reshape(scores, (scores.count,)), call.formula(lambda k, at: at * classes + k, kinds, places), 0
    )
    found = call.formula(lambda score, place: where(place.equals(UNUSED_ROW), -math.inf, score), found, places)
    order = call.write(Rank(0), [found], Tensor(call.name, (most,), INT64))
    return take(call, places, order, 0), take(call, kinds, order, 0), take(call, found, order, 0)
