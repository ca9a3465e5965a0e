"""A depthwise filter of any size on pairs of rows. It multiplies no padding, which is most of a small image's window.

A block of outputs meets the pairs under its window one by one. The taps lie as [two columns][row][2] between rows of
zeros, so the word at any row has the taps of a pair, whichever row the window starts on.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.assembly import (
    LOADED,
    Address,
    Operation,
    Pointer,
    Processor,
    Routine,
    encoded,
    schedule,
    slot,
)
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.kernel import Callee, evenly
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.shapes import Axis, Geometry
from onnx2c_edge.targets.armv7m.thumb2 import load_many, sized
from onnx2c_edge.targets.dsp.instructions import Dsp, odd_bytes, op, requantized
from onnx2c_edge.targets.dsp.row_pairs import COLUMN_BYTES, GROUP, PairFilter, record_of

ENTRY_BYTES = 12  # for each output row: how many pairs it meets, where they start, and where their taps do

_BLOCKS = (3, 4, 5, 6)  # outputs computed together
_MOST_COLUMNS = 16  # of taps
_STAGED, _RECORDS, _OUT, _LIST, _CHANNELS = map(slot, ("staged", "records", "out", "list", "channels"))
_BIAS, _MULTIPLIER, _NEXT, _TO, _PAIRS, _FROM, _TAPS = map(
    slot, ("bias", "multiplier", "next", "to", "pairs", "from", "taps")
)

_Block = tuple[tuple[int, ...], ...]  # for each output, the columns of taps that meet the image


@dataclass(frozen=True)
class _Filter:
    geometry: Geometry
    epilogue: Epilogue

    @property
    def pitch(self) -> int:
        """Bytes from two columns of taps to the next two."""
        return 2 * (self.geometry.y.taps + 1)

    @property
    def record_words(self) -> int:
        return 1 + self.epilogue.scale_words + ((self.geometry.x.taps + 1) // 2 * self.pitch + 5) // 4


def filters(layer: Convolution, processor: Processor) -> Iterator[PairFilter]:
    geometry, x = layer.geometry, layer.geometry.x
    if not (_suits(geometry.y) and _suits(x) and x.taps <= _MOST_COLUMNS and layer.envelope.weight_bytes == 1):
        return
    p = _Filter(geometry, layer.epilogue)
    widths = dict.fromkeys(evenly(x.outputs, most) for most in _BLOCKS)
    if routines := list(filter(None, (encoded(_write, processor, p, width) for width in widths))):
        fastest = min(routines, key=lambda routine: routine.per_turn.core)
        callee = Callee.assembled(f"filter_{geometry.label}", "dsp/filter_any.c.j2", p, fastest)
        yield PairFilter("smlad pairs", callee, 1, _packed(layer), pads=False)


def _suits(axis: Axis) -> bool:
    """Every window meets the image, and every row is in some window."""
    after = axis.reach - axis.padding - axis.inputs
    return axis.dilation == 1 and max(axis.padding, after, axis.stride - 1, 1) < axis.taps


def _packed(layer: Convolution) -> Constant:
    channels, rows, columns, _ = layer.conv.weights.shape
    padded = np.pad(layer.conv.weights[..., 0], ((0, 0), (1, 0), (0, columns % 2))).astype(np.int8)
    taps = np.pad(padded.reshape(channels, rows + 1, -1, 2).swapaxes(1, 2).reshape(channels, -1), ((0, 0), (0, 2)))
    return record_of(layer, taps)


def _write(processor: Processor, p: _Filter, width: int) -> Routine:
    asm, x = Dsp(processor, "staged", "records", "out", "list", "channels", spare="r3", flash="r1"), p.geometry.x
    meeting = [
        tuple(j for j in range(x.taps) if 0 <= at * x.stride + j - x.padding < x.inputs) for at in range(x.outputs)
    ]
    blocks = [tuple(meeting[first : first + width]) for first in range(0, x.outputs, width)]
    with asm.loop(GROUP) as channel:
        asm(op("ldr", "r1", _RECORDS), op("ldr", "r3", _LIST), op("ldr", "r2", _OUT))
        asm(op("ldr", "r4", Address("r1")), op("ldr", "r5", Address("r1", 4)), op("str", "r4", _BIAS))
        asm(op("str", "r5", _MULTIPLIER), op("str", "r2", _TO), load_many("r3", ["r2"]))
        with asm.loop(None) as row:
            asm(
                op("ldr", "r4", _STAGED),
                op("ldr", "r5", _RECORDS),
                load_many("r3", ["r0", "r1"]),
                op("str", "r3", _NEXT),
            )
            asm(op("add", "r0", "r4"), op("add", "r1", "r5"))
            if blocks[1:]:
                asm(op("str", "r0", _FROM), op("str", "r1", _TAPS), op("str", "r2", _PAIRS))
            for block, alike in itertools.groupby(blocks):
                with asm.repeat(slot("blocks"), len(list(alike))):
                    _block(asm, p, block, alone=not blocks[1:])
            asm(op("ldr", "r3", _NEXT), load_many("r3", ["r2"]), op("cmp", "r2", 0))
            asm.branch("ne", row, "r2")
        asm(op("ldr", "r0", _STAGED), op("ldr", "r1", _RECORDS), op("ldr", "r2", _OUT), op("ldr", "r3", _CHANNELS))
        asm.add("r1", 4 * p.record_words)
        asm(op("adds", "r0", 4), op("adds", "r2", 1 + p.epilogue.wide), op("subs", "r3", 1))
        asm(op("str", "r0", _STAGED), op("str", "r1", _RECORDS), op("str", "r2", _OUT), op("str", "r3", _CHANNELS))
        asm.branch("ne", channel, "r3")
    return asm.finish()


def _block(asm: Dsp, p: _Filter, block: _Block, *, alone: bool) -> None:
    """r0 walks down the staged pairs and r1 the taps, and r2 counts."""
    x, size, requantizer = p.geometry.x, 1 + p.epilogue.wide, Requantizer(p.epilogue)
    *free, even, odd = asm.registers[3 : -len(block)]
    sums = asm.registers[-len(block) :]
    operations = []
    for first in range(0, x.taps, 2):
        terms = sorted(
            (at * x.stride + j, j, at) for at, taps in enumerate(block) for j in taps if j // 2 == first // 2
        )
        extracting = {first: op("sxtb16", even, LOADED[0]), first + 1: odd_bytes(odd, LOADED[0])}
        if used := sorted({j for _, j, _ in terms}):
            operations.append(Operation([("ldr", Address("r1", first // 2 * p.pitch))], [extracting[j] for j in used]))
        for column, j, at in terms:
            product = op("smlad", sums[at], LOADED[0], odd if j % 2 else even, sums[at])
            operations.append(Operation([("ldr", Address("r0", COLUMN_BYTES * (column - x.padding)))], [product]))

    asm.note(f"{len(block)} outputs")
    asm(op("ldr", sums[0], _BIAS), *(op("mov", total, sums[0]) for total in sums[1:]))
    with asm.counting("r2", _mean_pairs(p.geometry.y)):
        schedule(asm, operations, free)
        asm.add("r0", COLUMN_BYTES * x.read)
        asm.add("r1", 4)
    asm(op("ldr", "r3", _TO), op("ldr", "r4", _MULTIPLIER))
    if not alone:
        asm(op("ldr", "r0", _FROM), op("ldr", "r1", _TAPS), op("ldr", "r2", _PAIRS))
        asm.add("r0", COLUMN_BYTES * x.stride * len(block))
        asm.keep("r0", _FROM)
    if p.epilogue.has_shifts:
        asm(op("ldr", "r5", _RECORDS), op("ldr", "r5", Address("r5", 4 * (p.record_words - 1))))
    else:
        asm.constant("r5", requantizer.rounding)
    out, pixel = Pointer(asm, "r3"), p.geometry.outputs * size
    for at, total in enumerate(sums):
        asm(*requantized(requantizer, total, "r4", "r5"))
        asm(op(sized("str", size), total, out.at(at * pixel)))
    out.advance(len(block) * pixel)
    asm.keep("r3", _TO)


def _mean_pairs(y: Axis) -> float:
    """Under a row of outputs."""
    tops = np.arange(y.outputs) * y.stride - y.padding
    return float(np.mean((np.minimum(tops + y.taps, y.inputs) + 1) // 2 - np.maximum(tops, 0) // 2))
