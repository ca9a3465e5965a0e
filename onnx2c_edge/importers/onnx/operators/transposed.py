"""Transposed convolution, with no multiplications by inserted zeros.

Outputs whose positions are equal modulo the stride form a *phase*, which only some of the taps reach. Each phase is a
plain convolution of the input. Phases with like windows share one, and a Remap then interleaves them all.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array, Tensor, Window
from onnx2c_edge.graph.resampling import Remap
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import convolution, pieces
from onnx2c_edge.importers.onnx.operators.images import Slide, each_axis, image_slides, padding_of

_MOST_SEPARATE_PHASES = 16


def conv_transpose(call: Call) -> Tensor:
    source, kernel, groups = call.real(0), call.real(1), call.attributes.get("group", 1)
    require(len(kernel.shape) == len(source.shape) > 2, "its weights and its input differ in rank")
    inputs, outputs, *size = kernel.shape
    require(groups >= 1 and inputs % groups == 0, f"{inputs} channels do not divide into {groups} group(s)")
    swapped = call.move_axis(call.reshape(kernel, (groups, inputs // groups, outputs, *size)), 1, 2)
    kernel = call.reshape(swapped, (groups * outputs, inputs // groups, *size))
    convolution.check_weights(call, source, kernel)
    return convolution.convolve(call, source, kernel, call.optional(2), _slides(call, size), _by_phases)


def _slides(call: Call, kernel: Sequence[int]) -> list[Slide]:
    sizes = call.input().shape[2:]
    strides, dilations = each_axis(call, "strides", 1), each_axis(call, "dilations", 1)
    extra, (auto_pad, pads) = each_axis(call, "output_padding", 0), padding_of(call)
    wanted = call.attributes.get("output_shape", [])[-len(sizes) :]  # some exporters give all the axes
    require(len(wanted) in (0, len(sizes)) and min(kernel) >= 1, f"its window is not {len(sizes)}-D")
    slides = []
    for axis, size in enumerate(sizes):
        full = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        before, outputs = pads[axis][0], full - sum(pads[axis])
        if wanted or auto_pad.startswith("SAME"):
            outputs = wanted[axis] if wanted else size * strides[axis]
            before = (max(full - outputs, 0) + (auto_pad != "SAME_UPPER")) // 2
        require(outputs >= 1, f"its padding leaves nothing of axis {axis + 2}")
        check_size([max(full, outputs, strides[axis], dilations[axis])])
        slides.append(Slide(size, outputs, kernel[axis], strides[axis], dilations[axis], before, transposed=True))
    return slides


@dataclass(frozen=True, eq=False)
class _Phases:
    """Along one axis, phases that one window serves."""

    taps: Array  # [phases, window]: which of the kernel's, in the order of the inputs; one past the last for none
    padding: int


@dataclass(frozen=True, eq=False)
class _Axis:
    sets: list[_Phases]
    dilation: int
    phases: Array  # of each output, counted through the sets
    steps: Array  # of each output: how far its window has moved


def _divide(slide: Slide, *, share: bool) -> _Axis:
    positions, offsets = np.arange(slide.outputs) + slide.before, np.arange(slide.taps) * slide.dilation
    # The outputs that no tap reaches are all one phase.
    residues = np.where(np.isin(positions % slide.stride, offsets % slide.stride), positions % slide.stride, -1)
    alike: dict[int, list[tuple[Array, Array]]] = {}
    starts = np.zeros(slide.outputs, np.int64)
    for residue in np.unique(residues):
        taps, members = np.flatnonzero(offsets % slide.stride == residue)[::-1], np.flatnonzero(residues == residue)
        if len(taps):
            starts[members] = (positions[members] - offsets[taps[0]]) // slide.stride
        else:
            taps, starts[members] = np.array([slide.taps]), np.minimum(members // slide.stride, slide.size - 1)
        alike.setdefault(len(taps) if share else residue, []).append((taps, members))

    sets, phases, number = [], np.zeros_like(starts), itertools.count()
    for group in alike.values():
        padding = max(0, *(-int(starts[members].min()) for _, members in group))
        sets.append(_Phases(np.array([taps for taps, _ in group]), padding))
        for _, members in group:
            phases[members], starts[members] = next(number), starts[members] + padding
    return _Axis(sets, slide.dilation // math.gcd(slide.dilation, slide.stride), phases, starts)


def _by_phases(call: Call, image: Tensor, kernel: Tensor, bias: Array, slides: Sequence[Slide]) -> Tensor:
    groups, outputs = call.attributes.get("group", 1), kernel.shape[0]
    # A depthwise layer is fastest if it stays one.
    share = groups == 1 or math.prod(slide.stride for slide in slides) > _MOST_SEPARATE_PHASES
    y, x = (_divide(slide, share=share) for slide in image_slides(slides))
    pixels = (image.shape[0], int(y.steps.max()) + 1, int(x.steps.max()) + 1)

    def phases(rows: _Phases, columns: _Phases) -> Tensor:
        """With channels in the order (row phase, column phase, output)."""
        count = len(rows.taps) * len(columns.taps)
        weights = _phase_weights(call, kernel, rows.taps, columns.taps, groups)
        size = rows.taps.shape[1], columns.taps.shape[1]
        window = Window(size, (1, 1), (y.dilation, x.dilation), (rows.padding, columns.padding))
        op = convolution.make_conv(call, weights, np.tile(bias.reshape(groups, -1), count).ravel(), window, groups)
        result = call.compute(op, [image], (*pixels, count * outputs))
        if 1 in (groups, count):
            return result
        by_group = call.reshape(result, (*pixels, groups, count, outputs // groups))
        return call.reshape(call.move_axis(by_group, 3, 4), result.shape)

    # Row phases share a convolution only if all the column phases do, so that each row's parts lie side by side.
    row_sets = y.sets if len(x.sets) == 1 else [replace(rows, taps=taps[None]) for rows in y.sets for taps in rows.taps]
    joined = pieces.concat(call.given(*(phases(rows, columns) for rows in row_sets for columns in x.sets), axis=3))
    if joined.shape[3] == outputs and all((axis.steps == np.arange(len(axis.steps))).all() for axis in (y, x)):
        return joined
    op = Remap(y.steps, x.steps, y.phases * (x.phases.max() + 1), x.phases)
    return call.move(op, joined, (pixels[0], len(y.steps), len(x.steps), outputs))


def _phase_weights(call: Call, kernel: Tensor, rows: Array, columns: Array, groups: int) -> Tensor:
    def arranged(values: Array) -> Array:
        taken = values.reshape(groups, -1, *values.shape[1:])[:, :, rows][:, :, :, :, columns]
        return taken.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, rows.shape[1], columns.shape[1], values.shape[3])

    assert kernel.value is not None
    no_tap = ((0, 0), (0, 1), (0, 1), (0, 0))
    weights = call.constant(arranged(np.pad(kernel.value, no_tap)))
    if kernel in call.program.steps:
        call.program.steps[weights] = arranged(np.pad(call.program.steps[kernel], no_tap, "edge"))
    return weights
