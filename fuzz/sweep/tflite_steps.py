"""The operators of the random .tflite models, each as a model of its own, and the changes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from fuzz.sweep.changes import INTEGERS, REALS, other_shapes, other_values
from fuzz.tflite.campaign import network
from fuzz.tflite.network import integers
from fuzz.tflite.recipes import RECIPES
from fuzz.tflite.signals import signal_network
from fuzz.tflite.writer import Step, Subgraph, Value, serialized
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT32, Array

_MODELS_OF_A_RECIPE = 4
_SIGNAL_MODELS = 60
_BYTES = ("FusedActivationFunction", "Padding", "Mode", "OutputType")  # the options that are stored in one
_TYPES = ("BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64", "UINT32", "FLOAT16", "FLOAT32", "FLOAT64", "STRING")


@dataclass(frozen=True)
class Lone:
    step: Step
    bodies: Sequence[Subgraph] = ()

    @property
    def content(self) -> bytes:
        given = [each for each in self.step.inputs if each and each.data is None and not each.is_variable]
        main = Subgraph(list(dict.fromkeys(given)), list(self.step.outputs), [self.step])
        return serialized([main, *self.bodies])

    def edited(self, **fields: Any) -> "Lone":
        return replace(self, step=replace(self.step, **fields))


def lone_steps(seed: int) -> Iterator[Lone]:
    """One of each operator, for each type of its result."""
    seeds = range(seed * _MODELS_OF_A_RECIPE, (seed + 1) * _MODELS_OF_A_RECIPE)
    nets = [network(own, [name], dtype) for name, (_, types) in RECIPES.items() for dtype in types for own in seeds]
    nets += map(signal_network, range(seed * _SIGNAL_MODELS, (seed + 1) * _SIGNAL_MODELS))
    found = {}
    for net in nets:
        for step in net.main.steps:
            bodies = net.subgraphs[1:] if step.kind in ("IF", "WHILE", "CALL_ONCE") else []
            found[step.kind, *(each.dtype for each in step.outputs[:1])] = Lone(step, bodies)
    yield from found.values()
    yield from map(Lone, _without_recipes())


def _without_recipes() -> Iterator[Step]:
    def real(*shape: int) -> Value:
        return Value(shape, FLOAT32)

    x = Value((2, 3), INT8, 0.1)
    yield Step("BROADCAST_ARGS", [integers([2, 1]), integers([3])], [Value((2,), INT32)])
    yield Step("FILL", [integers([2, 3]), replace(x, shape=())], [replace(x)])
    yield Step("REDUCE_ALL", [Value((2, 3), BOOL), integers([1])], [Value((2,), BOOL)])
    yield Step("SHAPE", [x], [Value((2,), INT32)])
    yield Step("TILE", [x, integers([1, 2])], [replace(x, shape=(2, 6))])
    yield Step("ZEROS_LIKE", [x], [replace(x)])
    yield Step("FULLY_CONNECTED", [x, replace(x), integers([1, 2])], [replace(x, shape=(2, 2))])
    yield Step("GATHER", [x, Value((2, 1), INT32)], [replace(x, shape=(2, 1))], "Gather", {"Axis": 1, "BatchDims": 1})
    options = {"num_classes": 2, "max_detections": 3, "max_classes_per_detection": 1, "detections_per_class": 2}
    reals = {"nms_iou_threshold": 0.5, "nms_score_threshold": 0.1, **{f"{axis}_scale": 5.0 for axis in "xyhw"}}
    for is_regular in (False, True):
        inputs = [real(1, 5, 4), real(1, 5, 3), replace(real(5, 4), data=np.ones((5, 4), FLOAT32))]
        custom = bytes(flexbuffers.Dumps(options | reals | {"use_regular_nms": is_regular}))
        outputs = [real(1, 3, 4), real(1, 3), real(1, 3), real(1)]
        yield Step("TFLite_Detection_PostProcess", inputs, outputs, custom=custom)


def changed(lone: Lone) -> Iterator[tuple[str, Lone]]:
    """With words for each change."""
    step = lone.step
    for side in ("inputs", "outputs"):
        values: list[Value | None] = list(getattr(step, side))
        yield f"more {side}", lone.edited(**{side: [*values, integers([1])]})
        for index, value in enumerate(values):
            yield f"only {index} {side}", lone.edited(**{side: values[:index]})
            for words, other in [("is left out", None), *(_others(value) if value else ())]:
                if other or side == "inputs":
                    edited = lone.edited(**{side: [*values[:index], other, *values[index + 1 :]]})
                    yield f"{side[:-1]} {index} {words}", edited
    yield from _of_all_operands(lone)
    yield "no options", lone.edited(options="", custom=b"")
    options = flexbuffers.Loads(step.custom) if step.custom else dict(step.fields)
    for name, option in options.items():
        for number in (*INTEGERS, *REALS) if step.custom else _like(name, option):
            fields = options | {name: number}
            edited = lone.edited(custom=bytes(flexbuffers.Dumps(fields))) if step.custom else lone.edited(fields=fields)
            yield f"{name} is {number}", edited


def _of_all_operands(lone: Lone) -> Iterator[tuple[str, Lone]]:
    """Those that are like the first result change together, so that they still agree."""
    step = lone.step
    for result in step.outputs[:1]:
        for words, other in _others(result):
            if other.data is not None:
                continue
            fields = {name: new for name, new in vars(other).items() if new is not getattr(result, name)}
            inputs, outputs = (
                [_refilled(replace(x, **fields)) if x and x.dtype == result.dtype else x for x in side]
                for side in (step.inputs, step.outputs)
            )
            yield f"each operand {words}", lone.edited(inputs=inputs, outputs=outputs)
    constants = [x and _refilled(x if x.data is not None else replace(x, data=np.ones(1))) for x in step.inputs]
    yield "all constant", lone.edited(inputs=constants)


def _like(name: str, option: object) -> Sequence[object]:
    if isinstance(option, bool):
        return [not option]
    if isinstance(option, float):
        return REALS
    most = 2**7 if name in _BYTES else 2**31
    return [each for each in INTEGERS if -most <= each < most] if isinstance(option, int) else []


def _others(value: Value) -> Iterator[tuple[str, Value]]:
    for shape in other_shapes(value.shape):
        yield f"is {list(shape)}", _refilled(replace(value, shape=shape))
    for name in _TYPES:
        dtype = INT8 if name == "STRING" else np.dtype(name.lower())
        yield f"is {name}", _refilled(replace(value, dtype=dtype, type_name=name))
    count = np.size(value.scales)
    for scales in ([], [0.5] * (count + 1), *([x] * count for x in REALS if count)):
        yield f"has scales {scales[:2]}", replace(value, scales=scales)
    for zero_point in (1, -128, 200, 2**31 - 1) if count else ():
        yield f"has zero point {zero_point}", replace(value, zero_point=zero_point)
    yield "has another axis of scales", replace(value, axis=value.axis + 1)
    yield "has an open axis", replace(value, open_axes=(0,))
    yield "has open axes", replace(value, open_axes=(0, 1))
    yield "changes role", _refilled(replace(value, data=np.ones(1) if value.data is None else None))
    yield "is a variable, or no longer", replace(value, is_variable=not value.is_variable)
    for words, data in other_values(value.data) if value.data is not None else ():
        yield words, replace(value, data=data)


def _refilled(value: Value) -> Value:
    """With any data in its shape and type."""
    if value.data is None:
        return value
    data: Array = np.resize(value.data, value.shape)
    return replace(value, data=data.astype(value.dtype))
