"""Depthwise convolution with eight channels across the lanes, so that the interleaved pixels need no transposing.

A slice of rows of those channels is first copied into a padded plane of eight-byte pixels, where the filter meets no
border. Helium has no multiply-accumulate of vector by vector, so taps are multiplied in int16, added there in pairs,
which can't overflow, and only then widened: the even lanes by VMOVLB and VADD, and the odd ones by one VQDMLAH, whose
scalar makes it add each word's top half.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from onnx2c_edge.graph import INT8, Array, Conv, Node
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable, unrolled
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.filters import Filters, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.helium import vectors
from onnx2c_edge.targets.helium.dot_packing import UNIT, by_parity
from onnx2c_edge.targets.helium.vectors import Cursor, counted

_PLANE_BYTES = 1600  # unless one output row needs more
_MOST_COPIES_A_TURN = 12
_MOST_TAPS_A_TURN = 36
_BIASES, _MULTIPLIERS, _TAPS = 0, 32, 64  # offsets in a record


@dataclass(frozen=True)
class _Stage:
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
    def record_words(self) -> int:
        return (_TAPS + UNIT * self.tap_bytes * len(self.taps)) // 4


@dataclass(frozen=True)
class _Slices:
    plane: Plane
    rows: int  # of output, in a slice
    padding: int
    record_words: int


def kernels(node: Node, conv: Conv, machine: Machine) -> Iterator[Kernel]:
    geometry = Geometry.of(node, conv.window)
    y, x, channels = geometry.y, geometry.x, geometry.outputs
    if not conv.groups == geometry.inputs == channels or x.reach <= x.padding:
        return
    epilogue, filters = Epilogue.of(node.output, conv.clamp, conv.rescale), Filters.of(conv, node.inputs[0])
    if not Requantizer(epilogue).holds(
        filters.largest_sum + 255 * 255 * geometry.taps
    ):  # partial sums must not saturate
        return
    plane = Plane(geometry, Plane.least_pitch(geometry), INT8)
    sizes = np.abs(filters.weights)
    together = 2 if 128 * int((sizes[:, 1:] + sizes[:, :-1]).max(initial=0)) < 1 << 15 else 1
    taps, tap_bytes = tuple(plane.taps(0, 0)), filters.weight_bytes
    staging = _Stage(channels, x.inputs, plane.columns, plane.pitch)
    filtering = _Filter(channels, x.outputs, x.stride, plane.per_row, taps, x.taps, epilogue, tap_bytes, together)
    with suppress(Unencodable):
        stage, apply = _stage(staging, machine.instructions), _filter(filtering, machine.instructions)
        rows = min(max((_PLANE_BYTES // UNIT - plane.base) // plane.per_row, 1), y.outputs)
        calls = (
            Function(f"stage_{x.inputs}x{channels}", "helium/stage.c.j2", staging, routine=stage),
            Function(f"filter_{x.outputs}x{channels}", "helium/filter.c.j2", filtering, routine=apply),
        )
        slices = _Slices(plane, rows, node.inputs[0].zero_point, filtering.record_words)
        function = Function(f"depthwise{y.taps}x{x.taps}_{geometry.label}", "helium/slices.c.j2", slices, calls=calls)

        units, scratch = -(-channels // UNIT), UNIT * (plane.base + rows * plane.per_row)
        halo = y.span - y.stride if rows < y.outputs else min(y.reach - y.padding, y.inputs) - y.outputs * y.stride
        per_slice = 20 + units * (16 + stage.fixed_cost + apply.fixed_cost + max(halo, 0) * stage.cost_each)
        per_row = units * (y.stride * stage.cost_each + apply.cost_each) + per_slice / rows * (rows < y.outputs)
        workload = Workload(Work(20 + per_slice + scratch / 8 * (x.padded or y.padded)), Work(per_row), Fraction(1))
        in_place = rows == y.outputs and node.output.count <= node.inputs[0].count
        storage = Storage(geometry.bands(), scratch, in_place=in_place)
        yield Kernel(node, "vmul 8", function, workload, storage, (Constant("weights", _records(filters, tap_bytes)),))


def _records(filters: Filters, tap_bytes: int) -> Array:
    """For each eight channels: biases and multipliers, the even channels' first, then weights [tap][channel]."""
    channels, taps = filters.weights.shape
    weights = zero_padded(filters.weights, (aligned(channels, UNIT), taps)).astype(f"<i{tap_bytes}")
    parts = by_parity(filters.bias), by_parity(filters.multipliers), weights.reshape(-1, UNIT, taps).swapaxes(1, 2)
    return np.column_stack([words(part).reshape(len(part), -1) for part in parts])


@cache
def _stage(p: _Stage, instructions: InstructionSet) -> Routine:
    """stage(in, plane, rows, channels left)"""
    asm, masked = Assembly(instructions, vectors.CONDITION), p.channels % UNIT != 0
    # Where the image has no other channels, its rows are already what the plane wants.
    wide = p.channels == UNIT and p.columns % 2 == 0
    load, store, pixels = ("vldrb.8", "vstrb.8", 2) if wide else ("vldrb.s16", "vstrb.16", 1)
    before, per_turn, turns = unrolled(p.columns // pixels, _MOST_COPIES_A_TURN)

    def copy(count: int, source_end: int, target_end: int) -> None:
        source = Cursor(asm, "r0", [i * pixels * p.channels for i in range(count)], source_end * p.channels)
        target = Cursor(asm, "r1", [i * pixels * UNIT for i in range(count)], target_end * UNIT)
        for first in range(0, count, 4):
            carriers = ("q0", "q1", "q2", "q3")[: count - first]
            source.access(load, *carriers, masked=masked)
            target.access(store, *carriers)
        source.close()
        target.close()

    asm("push {lr}", *["vctp.16 r3"] * masked)
    if turns:
        with asm.loop(None) as next_row:
            with counted(asm, turns):
                copy(per_turn, per_turn * pixels, per_turn * pixels)
            copy(before, p.width - turns * per_turn * pixels, p.pitch - turns * per_turn * pixels)
            asm("subs r2, #1", f"bne {next_row}")
    else:
        with counted(asm, None, "r2"):
            copy(before, p.width, p.pitch)
    asm("pop {pc}")
    return asm.finish(4)


@cache
def _filter(p: _Filter, instructions: InstructionSet) -> Routine:
    """filter(plane, record, out, rows, channels left). q0 and q1 are the sums, q2 and q3 a pair of products."""
    asm, masked = Assembly(instructions, vectors.CONDITION), p.channels % UNIT != 0
    load_weights, tap_bytes = "vldrb.s16" if p.tap_bytes == 1 else "vldrh.16", UNIT * p.tap_bytes
    # Large windows loop over their rows.
    before, per_turn, turns = unrolled(len(p.taps) // p.columns, max(_MOST_TAPS_A_TURN // p.columns, 1))
    straight, looped = before * p.columns, per_turn * p.columns
    # A pair's first weights pass through q3 and its second through q4, which is free too if those are all held.
    seconds = range(1, straight, 2) if p.together == 2 else range(0)
    holders = ("q7", "q6", "q5", "q4")[: 0 if turns else 4 if len(seconds) <= 4 else 3]
    held = dict(zip(dict.fromkeys([*seconds, *range(straight)]), holders, strict=False))

    def multiply(taps: range, plane_end: int, weights_end: int) -> None:
        plane = Cursor(asm, "r0", [UNIT * p.taps[tap] for tap in taps], UNIT * plane_end)
        weights = Cursor(asm, "r1", [tap_bytes * tap for tap in taps if tap not in held], tap_bytes * weights_end)
        for first in taps[:: p.together]:
            for tap, product, spare in zip(taps[first:][: p.together], ("q2", "q3"), ("q3", "q4"), strict=False):
                plane.access("vldrb.s16", product)
                if tap not in held:
                    weights.access(load_weights, spare)
                asm(
                    f"vmul.i16 {product}, {product}, {held.get(tap, spare)}",
                    *["vadd.i16 q2, q2, q3"] * (product == "q3"),
                )
            asm("vmovlb.s16 q3, q2", "vqdmlah.s32 q1, q2, r12", "vadd.i32 q0, q0, q3")
        plane.close()
        weights.close()

    def pixel(step: int) -> None:
        asm(f"vldrw.32 q0, [r1, #{_BIASES - _TAPS}]", f"vldrw.32 q1, [r1, #{_BIASES + 16 - _TAPS}]")
        if turns:
            multiply(range(straight), p.taps[straight], straight)
            asm(f"mov r5, #{turns}")
            with asm.loop(turns) as again:
                multiply(range(looped), p.taps[looped], looped)
                asm("subs r5, #1", f"bne {again}")
            thumb2.add(asm, "r0", UNIT * (step - p.taps[straight] - turns * p.taps[looped]))
            thumb2.add(asm, "r1", -tap_bytes * len(p.taps))
        else:
            multiply(range(straight), step, 0)
        asm(f"vldrw.32 q2, [r1, #{_MULTIPLIERS - _TAPS}]", f"vldrw.32 q3, [r1, #{_MULTIPLIERS + 16 - _TAPS}]")
        vectors.rescale(asm, p.epilogue, (("q0", "q2"), ("q1", "q3")), "r4")
        vectors.clamp(asm, p.epilogue, ["q0"], "q1")
        out = Cursor(asm, "r2", [0], p.channels)
        out.access("vstrb.16", "q0", masked=masked)
        out.close()

    asm(*["ldr r12, [sp]", "vctp.16 r12"] * masked, "push {r4, r5, r6, lr}", f"vpush {vectors.SAVED_VECTORS}")
    asm(f"adds r1, #{_TAPS}", "mov r12, #0x8000", *thumb2.constant("r4", p.epilogue.zero_point))
    asm(*(f"{load_weights} {vector}, [r1, #{tap * tap_bytes}]" for tap, vector in held.items()))
    if p.width == 1:
        with counted(asm, None, "r3"):
            pixel(p.row_step)
    else:
        with asm.loop(None) as next_row:
            with counted(asm, p.width):
                pixel(p.column_step)
            thumb2.add(asm, "r0", UNIT * (p.row_step - p.width * p.column_step))
            asm("subs r3, #1", f"bne {next_row}")
    asm(f"vpop {vectors.SAVED_VECTORS}", "pop {r4, r5, r6, pc}")
    return asm.finish(16 + vectors.SAVED_VECTOR_BYTES)
