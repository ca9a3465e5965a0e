"""A layer that computes only a few of its frames, from only the frames that those read."""

from dataclasses import replace

from onnx2c_edge.graph import (
    AveragePool,
    Concat,
    Conv,
    Fourier,
    MaxPool,
    Node,
    Pad,
    Reshape,
    Shape,
    Slice,
    Tensor,
    Transpose,
    Window,
)
from onnx2c_edge.passes.axes import resized
from onnx2c_edge.passes.time_axis import FrameWindow


def frames_read(taps: FrameWindow, frames: range) -> Shape:
    """One stretch of the input, or else the taps of each output frame in turn."""
    if _tap_by_tap(taps, frames):
        return tuple(tap for frame in frames for tap in taps.under(frame))
    return tuple(taps.reach(frames))


def narrowed(node: Node, taps: FrameWindow, sources: tuple[Tensor, ...], frames: range) -> Node:
    """`sources` hold `frames_read`, none of which is padding."""
    axis, op = taps.axis, node.op
    shape = resized(node.output.shape, axis, len(frames))
    match op:
        case Conv() | MaxPool() | AveragePool() | Fourier() if axis:
            op = replace(op, window=_window(op.window, taps, frames))
            if isinstance(op, AveragePool):
                alike = [frames[-1]] * len(frames)
                rescale = op.rescale and replace(op.rescale, multipliers=op.rescale.multipliers.take(alike, axis - 1))
                op = replace(op, divisors=op.divisors.take(alike, axis - 1), rescale=rescale)
        case Pad():
            op = replace(op, before=resized(op.before, axis, 0))
            op = Reshape() if shape == sources[0].shape and not any(op.before) else op
        case Slice():
            op = Slice(resized(op.starts, axis, 0), resized(op.steps, axis, 1))
        case Concat() if op.axis == axis:
            op, sources = Reshape(), tuple(tensor for tensor in sources if tensor.value is None)
        case Transpose():
            moved = [index for index in op.permutation if sources[0].shape[index] > 1]
            op = Reshape() if moved == sorted(moved) else op
    output = replace(node.output, shape=shape) if node.output.shape[axis] > 1 else node.output
    return Node(op, sources, output, node.origins)


def _tap_by_tap(taps: FrameWindow, frames: range) -> bool:
    return len(frames) * taps.size <= len(taps.reach(frames))


def _window(window: Window, taps: FrameWindow, frames: range) -> Window:
    def along_time(pair: tuple[int, int], value: int) -> tuple[int, int]:
        return (value, pair[1]) if taps.axis == 1 else (pair[0], value)

    stride, dilation = (taps.size, 1) if _tap_by_tap(taps, frames) else (taps.stride, taps.dilation)
    stride = stride if len(frames) > 1 else 1
    return Window(
        window.size,
        along_time(window.stride, stride),
        along_time(window.dilation, dilation),
        along_time(window.padding, 0),
    )
