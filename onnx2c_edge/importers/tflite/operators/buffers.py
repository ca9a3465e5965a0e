"""The custom operators that keep samples from one run to the next. An output that isn't ready stays as it was."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx2c_edge.graph import BOOL, INT16, INT32, Expression, Tensor, where
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import Unsupported, check_size, require
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.custom_options import CONVERT_AGAIN, integer
from onnx2c_edge.importers.tflite.memories import Remembering, memory, only_input
from onnx2c_edge.importers.tflite.model import Declared, Operation
from onnx2c_edge.importers.tflite.operators.spectra import check_type_option
from onnx2c_edge.limits import MAX_ELEMENTS

_Step: TypeAlias = tuple[list[Tensor], list[Tensor]]  # the outputs, and the new memories
_MOST_PIECES = 256  # each is a few layers


def _part(call: Call, old: Tensor, new: Tensor, start: int, count: int) -> Tensor:
    """Of the old samples and then the new ones, along the second axis."""
    held, stop = old.shape[1], start + count
    later = slice(max(start - held, 0), max(stop - held, 0))
    return join(call, [cut(call, old, {1: slice(start, stop)}), cut(call, new, {1: later})], 1)


def _latest(call: Call, old: Tensor, new: Tensor) -> Tensor:
    return _part(call, old, new, new.shape[1], old.shape[1])


def _filled(call: Call, x: Tensor, size: int) -> Tensor:
    """With zeros, along its last axis."""
    check_size(shape := (*x.shape[:-1], size - x.shape[-1]))
    return join(call, [x, call.constant(np.zeros(shape, x.dtype))], -1)


def _check_pieces(count: int) -> None:
    if count > _MOST_PIECES:
        reason = f"{count:,} of its frames overlap at once, and the limit is {_MOST_PIECES}"
        raise Unsupported(reason, "Use a longer frame_step, or fewer frames in a run")


def _delayed_samples(operation: Operation) -> list[Declared]:
    shape = math.prod(only_input(operation).shape[:-1]), integer(operation, "delay_length", 0, MAX_ELEMENTS)
    return [memory(operation, "samples", shape, "INT16")]


def _delayed(call: Call, old: Tensor) -> _Step:
    x = call.reshape(call.plain(0), (old.shape[0], call.input().shape[-1]))
    return [_part(call, old, x, 0, x.shape[1])], [_latest(call, old, x)]


class _Framing(NamedTuple):
    size: int
    step: int
    is_prefilled: bool

    @classmethod
    def of(cls, operation: Operation) -> "_Framing":
        size, is_prefilled = integer(operation, "frame_size", 1, MAX_ELEMENTS), integer(operation, "prefill", 0, 1)
        step = integer(operation, "frame_step", 1, size if is_prefilled else MAX_ELEMENTS)
        if (samples := only_input(operation).shape[-1]) % step:
            raise Unsupported(f"its {samples:,} samples are no whole number of steps", CONVERT_AGAIN)
        return cls(size, step, bool(is_prefilled))

    @property
    def steps(self) -> int:
        """That a frame touches."""
        return -(-self.size // self.step)

    @property
    def wait(self) -> int:
        """The steps that give no frame."""
        return 0 if self.is_prefilled else self.steps - 1


def _framed_samples(operation: Operation) -> list[Declared]:
    framing, lines = _Framing.of(operation), math.prod(only_input(operation).shape[:-1])
    held = framing.size - framing.step if framing.is_prefilled else framing.wait * framing.step
    count = (min(framing.wait, 1),)
    return [memory(operation, "samples", (lines, held), "INT16"), memory(operation, "steps", count, "INT32")]


def _framed(call: Call, old: Tensor, seen: Tensor) -> _Step:
    framing, lines = _Framing.of(call.operation), old.shape[0]
    x = call.reshape(call.plain(0), (lines, call.input().shape[-1]))
    (size, step, _), count = framing, x.shape[1] // framing.step
    check_size((lines, count, size))
    _check_pieces(min(count, framing.steps))
    if count <= framing.steps:
        frames = join(call, [_part(call, old, x, frame * step, size) for frame in range(count)], 1)
    else:  # each frame's first step, then each one's second, and so on
        blocks = count + framing.steps - 1
        rows = call.reshape(_filled(call, join(call, [old, x], 1), blocks * step), (lines, blocks, step))
        parts = ({1: slice(at, at + count), 2: slice(size - at * step)} for at in range(framing.steps))
        frames = join(call, [cut(call, rows, part) for part in parts], 2)
    if not framing.wait:
        return [frames, call.constant(np.ones(1, BOOL))], [_latest(call, old, x), seen]
    waits = call.constant(framing.wait - np.arange(count, dtype=INT32)[:, None])
    frames = call.reshape(frames, (lines, count, size))
    frames = call.formula(lambda x, seen, wait: where(seen >= wait, x, 0), frames, seen, waits)
    is_valid = call.formula(lambda seen: seen >= framing.wait, seen)
    return [frames, is_valid], [_latest(call, old, x), call.formula(lambda n: (n + count).at_most(framing.wait), seen)]


def _stacking(operation: Operation) -> tuple[int, int, int]:
    """The frames before the middle one and after it, and those from one stack to the next."""
    left, right = (integer(operation, f"stacker_{side}_context", 0, MAX_ELEMENTS) for side in ("left", "right"))
    return left, right, integer(operation, "stacker_step", 1, left + right + 1)


def _stacked_frames(operation: Operation) -> list[Declared]:
    (left, right, step), count = _stacking(operation), math.prod(only_input(operation).shape)
    shape = 1, left + right, integer(operation, "num_channels", count, count)
    return [
        memory(operation, "frames", shape, "INT16"),
        memory(operation, "stack", (1, (left + right + 1) * (step > 1), count), "INT16"),
        memory(operation, "runs", (min(left + right, 1),), "INT32"),
    ]


def _stacked(call: Call, old: Tensor, shown: Tensor, runs: Tensor) -> _Step:
    """The first frame stands for all before it. The count of runs goes round once the first stack is out."""
    (left, right, step), x = _stacking(call.operation), call.reshape(call.plain(0), (1, 1, old.shape[2]))
    is_valid = call.constant(np.ones(1, BOOL))
    if not old.count:
        return [x, is_valid], [old, shown, runs]
    if left:
        old = call.formula(lambda old, x, runs: where(runs.equals(0), x, old), old, x, runs)
    stack = join(call, [old, x], 1)
    kept, last = cut(call, stack, {1: slice(1, None)}), right + step
    if last > 1:
        is_valid = call.formula(lambda runs: runs.equals(right) | runs.equals(last), runs)
        stack = call.formula(where, is_valid, stack, shown if shown.count else call.constant(np.zeros(1, INT16)))
    runs = call.formula(lambda runs: where(runs < last, runs + 1, right + 1), runs)
    return [stack, is_valid], [kept, stack, runs]


def _overlap(operation: Operation) -> list[Declared]:
    frames = only_input(operation)
    require(len(frames.shape) >= 2, "its input has no frames")
    size = frames.shape[-1]
    shape = math.prod(frames.shape[:-2]), size - integer(operation, "frame_step", 1, size)
    return [memory(operation, "sums", shape, frames.type_name)]


def _overlapped(call: Call, total: Tensor) -> _Step:
    frames = call.plain(0)
    check_type_option(call)
    (lines, held), (count, size) = total.shape, frames.shape[-2:]
    step = size - held
    for start, piece in _in_order_of_adding(call, call.reshape(frames, (lines, count, size)), step):
        total = _filled(call, total, max(total.shape[1], start))
        shared = min(total.shape[1] - start, piece.shape[1])
        sums = _sum(call, cut(call, total, {1: slice(start, start + shared)}), cut(call, piece, {1: slice(shared)}))
        rest = cut(call, piece, {1: slice(shared, None)}), cut(call, total, {1: slice(start + shared, None)})
        total = join(call, [cut(call, total, {1: slice(start)}), sums, *rest], 1)
    end = count * step
    return [cut(call, total, {1: slice(end)})], [cut(call, total, {1: slice(end, end + held)})]


def _in_order_of_adding(call: Call, frames: Tensor, step: int) -> Iterator[tuple[int, Tensor]]:
    """Runs of samples, and where each starts. Sums saturate, so a sample of an older frame must come first."""
    lines, count, size = frames.shape
    steps = -(-size // step)
    _check_pieces(min(count, steps))
    if count <= steps:
        for frame in range(count):
            yield frame * step, call.reshape(cut(call, frames, {1: slice(frame, frame + 1)}), (lines, size))
        return
    for start in reversed(range(0, size, step)):  # each frame's last step, then the one before, and so on
        blocks = _filled(call, cut(call, frames, {2: slice(start, start + step)}), step)
        yield start, call.reshape(blocks, (lines, count * step))


def _sum(call: Call, a: Tensor, b: Tensor) -> Tensor:
    def saturated(a: Expression, b: Expression) -> Expression:
        return (a.cast(INT32) + b.cast(INT32)).clamped(-(2**15), 2**15 - 1).cast(INT16)

    if not a.count:
        return a
    return combine(call, "add", a, b) if a.is_float else call.formula(saturated, a, b)


def stride_of(operation: Operation) -> int:
    """What follows it runs once in so many runs."""
    return integer(operation, "cycles_max", 1) if operation.kind == "CIRCULAR_BUFFER" else 1


def _slots(operation: Operation) -> list[Declared]:
    """TFLite Micro keeps them in the output itself."""
    source = only_input(operation)
    require(len(operation.outputs) == 1 and len(operation.outputs[0].shape) == 4, "its output is no image")
    output = operation.outputs[0]
    require(output.shape[0] == 1 and source.shape == (1, 1, *output.shape[2:]), "its input is no row of its output")
    check_size(output.shape)
    stride_of(operation)
    return [replace(output, name=f"{output.name} slots", data=None, is_variable=True)]


def _circulated(call: Call, old: Tensor) -> _Step:
    slots = _latest(call, old, call.labelled(call.input(), old.quantization))
    return [slots], [slots]


delay = Remembering(_delayed_samples, _delayed)
framer = Remembering(_framed_samples, _framed)
stacker = Remembering(_stacked_frames, _stacked)
overlap_add = Remembering(_overlap, _overlapped)
circular_buffer = Remembering(_slots, _circulated)
