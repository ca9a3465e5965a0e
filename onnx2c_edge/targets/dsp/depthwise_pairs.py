"""Depthwise convolution with SMLAD, four channels at a time, on staged pairs of rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.assembly import encoded
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.shapes import Axis, Geometry
from onnx2c_edge.kernels.work import Work, Workload, turn_of
from onnx2c_edge.targets.dsp import filter_3x3, filter_any
from onnx2c_edge.targets.dsp.row_pairs import GROUP, PairFilter, RowPairs, stage

_UNROLLS = (2, 6, 12)  # columns in a turn of the staging
_LOOP_BYTES = 60  # of the C between the calls
_SHORT_IMAGE = 12  # rows, which are seldom cut into bands


@dataclass(frozen=True)
class _Groups:
    geometry: Geometry
    pairs: RowPairs
    element: str  # of the output
    record_words: int
    pads: bool


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    geometry, source, processor = layer.geometry, layer.node.inputs[0], machine.processor
    if not layer.conv.groups == geometry.inputs == geometry.outputs >= GROUP:
        return
    if not Requantizer(layer.epilogue).holds(layer.envelope.largest_sum):
        return
    if source.dtype == INT16 and source.zero_point:  # an element less that would not fit its half of a word
        return
    pairs = RowPairs(geometry.x.inputs, geometry.x.read, geometry.inputs, source.zero_point, source.dtype == INT16)
    offered = list(filter_3x3.filters(layer, processor)) or filter_any.filters(layer, processor)
    unrolls = sorted({min(unroll, pairs.columns) for unroll in _UNROLLS[: None if machine.spends_flash else -1]})
    for found, unroll in itertools.product(offered, unrolls):
        edges = _edges(geometry.y, found)
        if routine := encoded(stage, processor, pairs, unroll, edges):
            stem = f"stage_pairs_{pairs.columns}x{geometry.inputs}"
            stager = Callee.assembled(stem, "dsp/row_pairs.c.j2", pairs, routine)
            yield _kernel(layer, pairs, stager, found, machine)


def _edges(y: Axis, found: PairFilter) -> tuple[float, float]:
    """How often a band starts with padding, and how often it ends with a row alone."""
    if y.outputs > _SHORT_IMAGE:
        return 0, (y.span - y.stride) % 2
    above = y.padding * found.pads
    return above, (y.read + above) % 2


def _kernel(layer: Convolution, pairs: RowPairs, stager: Callee, found: PairFilter, machine: Machine) -> Kernel:
    node, geometry, y, apply = layer.node, layer.geometry, layer.geometry.y, found.callee
    parameters = _Groups(geometry, pairs, layer.epilogue.element, found.records.values.shape[1], found.pads)
    stem, calls = f"depthwise{y.taps}x{geometry.x.taps}_{geometry.label}", (stager.function, apply.function)
    function = Function(stem, "dsp/depthwise_pairs.c.j2", parameters, calls=calls)

    groups, whole = -(-geometry.inputs // GROUP), geometry.inputs / GROUP
    halo, a_row = y.staged
    fixed = groups * (stager.fixed + (halo - sum(_edges(y, found))) / 2 * stager.per_turn + Work(c=20))
    fixed += (groups - 1) * turn_of(_LOOP_BYTES + machine.loop_bytes(*calls))
    fixed += whole * apply.fixed + Work(c=30, weight_bytes=found.records.values.nbytes)
    per_row = groups * a_row / 2 * stager.per_turn + whole / found.step * apply.per_turn
    per_row += Work(c=0 if found.pads else 20)

    listed = 0 if found.pads else filter_any.ENTRY_BYTES
    scratch = (y.span - y.stride + 1) * pairs.pitch // 2 + listed, y.stride * pairs.pitch // 2 + listed
    storage = Storage(geometry.bands(found.step), *scratch, layer.keeps_channels_apart)
    return Kernel(node, found.variant, function, Workload(fixed, per_row), storage, (found.records,))
