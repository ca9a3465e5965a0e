"""Depthwise convolution with eight channels across the lanes, so that the interleaved pixels need no transposing.

A slice of rows of those channels is first copied into a padded plane of eight-byte pixels, where the filter meets no
border. Helium has no multiply-accumulate of vector by vector, so taps are multiplied in int16, added there in pairs,
which can't overflow, and only then widened: the even lanes by VMOVLB and VADD, and the odd ones by one VQDMLAH, whose
scalar makes it add each word's top half.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import INT8
from onnx2c_edge.kernels.assembly import Address, Instruction, Pointer, Processor, Routine, encoded, slot, unrolled
from onnx2c_edge.kernels.drivers.depthwise_rows import FILTER_ARGUMENTS, STAGE_ARGUMENTS, filter_rows
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.filters import Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.layout import Constant, Part, records
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.helium import costs
from onnx2c_edge.targets.helium.dot_packing import UNIT, by_parity, for_vectors
from onnx2c_edge.targets.helium.vectors import Helium, has_vector_clamp, op

_PLANE_BYTES = 1600  # unless one output row needs more
_MOST_COPIES_A_TURN = 12
_MOST_TAPS_A_TURN = 36
_BIASES, _MULTIPLIERS, _SHIFTS = 0, 32, 64  # offsets in a record


@dataclass(frozen=True)
class _Staging:
    channels: int
    width: int  # of the image
    columns: int  # that some window reads
    pitch: int


@dataclass(frozen=True)
class _Filter:
    channels: int
    width: int  # of the output
    column_step: int  # like the next two, in the plane's pixels
    row_step: int
    taps: tuple[int, ...]
    columns: int  # of taps
    epilogue: Epilogue
    tap_bytes: int
    together: int  # taps whose products may be added in int16

    @property
    def first_tap(self) -> int:
        """Its offset in a record."""
        return _MULTIPLIERS + 4 * UNIT * self.epilogue.scale_words

    @property
    def record_words(self) -> int:
        return (self.first_tap + UNIT * self.tap_bytes * len(self.taps)) // 4


@dataclass(frozen=True)
class _Slices:
    plane: Plane
    rows: int  # of output, in a slice
    padding: int
    record_words: int
    element: str  # of the output


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    node, geometry, epilogue, envelope = layer.node, layer.geometry, layer.epilogue, layer.envelope
    x, channels = geometry.x, geometry.outputs
    if not layer.conv.groups == geometry.inputs == channels or x.reach <= x.padding:
        return
    if not Requantizer(epilogue).holds(envelope.largest_sum + 255 * 255 * geometry.taps):  # no partial sum saturates
        return
    if node.inputs[0].dtype != INT8 or not has_vector_clamp(epilogue):
        return
    plane, tap_bytes = Plane(geometry, Plane.least_pitch(geometry), INT8), envelope.weight_bytes
    taps, together = tuple(plane.taps(0, 0)), 2 if 128 * envelope.largest_neighbours < 1 << 15 else 1
    staging = _Staging(channels, x.inputs, plane.columns, plane.pitch)
    filtering = _Filter(channels, x.outputs, x.stride, plane.per_row, taps, x.taps, epilogue, tap_bytes, together)
    stage_routine = encoded(_stage, machine.processor, staging)
    filter_routine = encoded(_filter, machine.processor, filtering, plane)
    if stage_routine and filter_routine:
        stage = Callee.assembled(f"stage_{x.inputs}x{channels}", "helium/stage.c.j2", staging, stage_routine)
        apply = Callee.assembled(f"filter_{x.outputs}x{channels}", "helium/filter.c.j2", filtering, filter_routine)
        yield _in_slices(layer, plane, filtering, stage, apply)


def _in_slices(layer: Convolution, plane: Plane, filtering: _Filter, stage: Callee, apply: Callee) -> Kernel:
    node, geometry, y, x = layer.node, layer.geometry, layer.geometry.y, layer.geometry.x
    rows = min(max((_PLANE_BYTES // UNIT - plane.base) // plane.per_row, 1), y.outputs)
    slices = _Slices(plane, rows, node.inputs[0].zero_point, filtering.record_words, layer.epilogue.element)
    stem, calls = f"depthwise{y.taps}x{x.taps}_{geometry.label}", (stage.function, apply.function)
    function = Function(stem, "helium/slices.c.j2", slices, calls=calls)

    constants = (_records(for_vectors(layer.filters, layer.epilogue), filtering.tap_bytes),)
    units, scratch = -(-geometry.outputs // UNIT), UNIT * (plane.base + rows * plane.per_row)
    halo = y.span - y.stride if rows < y.outputs else y.read - y.outputs * y.stride
    per_unit = Work(costs.DEPTHWISE_UNIT) + stage.fixed + apply.fixed + max(halo, 0) * stage.per_turn
    per_slice = Work(costs.DEPTHWISE_SLICE) + units * per_unit
    per_row = units * (y.stride * stage.per_turn + apply.per_turn) + x.outputs * reading(constants)
    if rows < y.outputs:
        per_row += 1 / rows * per_slice
    filling = scratch / costs.FILLED_A_CYCLE if x.padded or y.padded else 0
    workload = Workload(per_slice + Work(costs.DEPTHWISE_CALL + filling), per_row)
    storage = Storage(geometry.bands(), scratch, in_place=rows == y.outputs and layer.keeps_channels_apart)
    return Kernel(node, "vmul 8", function, workload, storage, constants)


def _records(filters: Filters, tap_bytes: int) -> Constant:
    """For each eight channels: biases, multipliers and shifts, the even channels' first, then taps [tap][channel]."""
    channels, taps = filters.weights.shape
    weights = zero_padded(filters.weights, (aligned(channels, UNIT), taps)).astype(f"i{tap_bytes}")
    scales: list[Part] = [("bias", filters.bias), ("multipliers", filters.multipliers), *filters.shift_parts()]
    scales = [(role, by_parity(values)) for role, values in scales]
    return records(*scales, ("weights", weights.reshape(-1, UNIT, taps).swapaxes(1, 2)))


def _stage(processor: Processor, p: _Staging) -> Routine:
    asm, masked = Helium(processor, *STAGE_ARGUMENTS, "channels_left"), p.channels % UNIT != 0
    source, target = Pointer(asm, "r0"), Pointer(asm, "r1")
    # Where the image has no other channels, its rows are already what the plane wants.
    wide = p.channels == UNIT and p.columns % 2 == 0
    load, store, pixels = ("vldrb.8", "vstrb.8", 2) if wide else ("vldrb.s16", "vstrb.16", 1)
    rest, per_turn, turns = unrolled(p.columns // pixels, _MOST_COPIES_A_TURN)

    def copy(count: int, source_end: int, target_end: int) -> None:
        loads = source.walk([i * pixels * p.channels for i in range(count)], source_end * p.channels)
        stores = target.walk([i * pixels * UNIT for i in range(count)], target_end * UNIT)
        for first in range(0, count, 4):
            carriers = ("q0", "q1", "q2", "q3")[: count - first]
            asm.access(load, carriers, loads, masked, pixels * p.channels)
            asm.access(store, carriers, stores, masked=False)
        source.advance(source_end * p.channels)
        target.advance(target_end * UNIT)

    if masked:
        asm(op("vctp.16", "r3"))
    if not turns:
        asm(op("dls", "lr", "r2"))
    with asm.counting("r2" if turns else "lr"):
        if turns:
            with asm.repeat("lr", turns):
                copy(per_turn, per_turn * pixels, per_turn * pixels)
        copy(rest, p.width - turns * per_turn * pixels, p.pitch - turns * per_turn * pixels)
    return asm.finish()


def _filter(processor: Processor, p: _Filter, plane: Plane) -> Routine:
    """q0 and q1 are the accumulators, and q2 and q3 a pair of products."""
    asm, masked = Helium(processor, *FILTER_ARGUMENTS, "channels_left"), p.channels % UNIT != 0
    source, record, out = Pointer(asm, "r0"), Pointer(asm, "r1"), Pointer(asm, "r2")
    load_weights, tap_bytes = "vldrb.s16" if p.tap_bytes == 1 else "vldrh.16", UNIT * p.tap_bytes
    pitch = p.channels * (1 + p.epilogue.wide)
    # Large windows loop over their rows.
    before, per_turn, turns = unrolled(len(p.taps) // p.columns, max(_MOST_TAPS_A_TURN // p.columns, 1))
    straight, looped = before * p.columns, per_turn * p.columns
    # A pair's first weights pass through q3 and its second through q4, which is free too if those are all held.
    seconds = range(1, straight, 2) if p.together == 2 else range(0)
    holders = () if turns else ("q7", "q6", "q5", "q4")[: 4 if len(seconds) <= 4 else 3]
    held = dict(zip(dict.fromkeys([*seconds, *range(straight)]), holders, strict=False))

    def multiply(taps: range, plane_end: int, weights_end: int) -> None:
        inputs = source.walk([UNIT * p.taps[tap] for tap in taps], UNIT * plane_end)
        weights = record.walk([tap_bytes * tap for tap in taps if tap not in held], tap_bytes * weights_end)
        waiting = list[Instruction]()  # an addition, to go between two loads, which can't overlap each other
        for first in taps[:: p.together]:
            for tap, product, spare in zip(taps[first:][: p.together], ("q2", "q3"), ("q3", "q4"), strict=False):
                asm(op("vldrb.s16", product, next(inputs)), *waiting)
                waiting = []
                if tap not in held:
                    asm(op(load_weights, spare, next(weights)))
                asm(op("vmul.i16", product, product, held.get(tap, spare)))
                if product == "q3":
                    asm(op("vadd.i16", "q2", "q2", "q3"))
            asm(op("vqdmlah.s32", "q1", "q2", "r12"), op("vmovlb.s16", "q3", "q2"))
            waiting = [op("vadd.i32", "q0", "q0", "q3")]
        asm(*waiting)
        source.advance(UNIT * plane_end)
        record.advance(tap_bytes * weights_end)

    def load(vectors: tuple[str, str], offset: int) -> None:
        for half, vector in enumerate(vectors):
            asm(op("vldrw.32", vector, Address("r1", offset + 16 * half - p.first_tap)))

    def pixel(rows: int, columns: int) -> None:
        load(("q0", "q1"), _BIASES)
        if turns:
            multiply(range(straight), p.taps[straight], straight)
            with asm.repeat("r5", turns):
                multiply(range(looped), p.taps[looped], looped)
            source.skip(-UNIT * (p.taps[straight] + turns * p.taps[looped]))
            record.advance(-tap_bytes * len(p.taps))
        else:  # the loads can take the pointer on to the next pixel
            multiply(range(straight), step := p.row_step if p.width == 1 else p.column_step, 0)
            source.skip(-UNIT * step)
        load(("q2", "q3"), _MULTIPLIERS)
        shifts = [(each, Address("r1", _SHIFTS + 16 * half - p.first_tap)) for half, each in enumerate(("q2", "q3"))]
        asm.requantize(p.epilogue, (("q0", "q2"), ("q1", "q3")), "r4", shifts)
        asm.clamp(p.epilogue, ["q0"], "q1")
        asm.access("vstrh.16" if p.epilogue.wide else "vstrb.16", ["q0"], out.walk([0], pitch), masked)

    if masked:
        asm(op("ldr", "r12", slot("channels_left")), op("vctp.16", "r12"))
    asm(op("adds", "r1", p.first_tap), op("mov", "r12", 0x8000))
    asm.load_zero_point(p.epilogue, "r4", Address("r1", _SHIFTS - p.first_tap))
    asm(*(op(load_weights, vector, Address("r1", tap * tap_bytes)) for tap, vector in held.items()))
    if p.width == 1:
        asm(op("dls", "lr", "r3"))
    counters = "lr" if p.width == 1 else "r3", "lr"
    return filter_rows(asm, plane, (1, 1), {source: UNIT, out: pitch}, counters, pixel)
