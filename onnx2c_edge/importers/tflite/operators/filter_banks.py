"""The Signal operators from energies to features."""

import math
from typing import NamedTuple

import numpy as np

from onnx2c_edge.graph import INT16, INT32, Array, Concat, Expression, Formula, Node, Reshape, Slice, Tensor
from onnx2c_edge.graph.tflite_signal import UINT32, UINT64, Energy, FilterBank, Pcan, ScaledLog, WideRoot
from onnx2c_edge.importers.demands import FOLDED_OPERATIONS
from onnx2c_edge.importers.faults import Unsupported, check_size, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.custom_options import CONVERT_AGAIN, integer
from onnx2c_edge.importers.tflite.memories import Remembering, memory, only_input
from onnx2c_edge.importers.tflite.model import Declared, Operation

_BAND_OPERATIONS = 4096  # what reading one is worth


class _Energies(NamedTuple):
    """Bin k is the source's bin k + offset, or else 0."""

    source: Tensor
    bins: range
    offset: int = 0

    def within(self, source: Tensor, bins: range, offset: int) -> "_Energies":
        """Where those bins of the present source are another's, `offset` further on, and the rest are 0."""
        start, stop = max(self.bins.start, bins.start - self.offset), min(self.bins.stop, bins.stop - self.offset)
        return _Energies(source, range(start, stop), self.offset + offset)


def filter_bank(call: Call) -> Tensor:
    x, channels = call.line(0), math.prod(call.result.shape)
    integer(call.operation, "num_channels", max(channels, 1))
    falling, rising = _table(call, 1, "weights"), _table(call, 2, "unweights")
    roles = enumerate(("frequency starts", "weight starts", "widths"), 3)
    starts, firsts, widths = (_table(call, *each, channels + 1)[: channels + 1].astype(np.int64) for each in roles)
    check_size([taps := int(np.maximum(widths, 0).sum())])
    call.program.tally.add(FOLDED_OPERATIONS, taps + _BAND_OPERATIONS * channels)
    energies, kept = _traced(call, x), list[tuple[int, Array]]()
    for band, (start, first, width) in enumerate(np.column_stack([starts, firsts, widths]).tolist()):
        is_inside = 0 <= start <= x.count - width and 0 <= first <= min(len(falling), len(rising)) - width
        if width < 0 or (width and not is_inside):
            raise Unsupported(f"its band {band} lies outside its input or its weights", CONVERT_AGAIN)
        bins, run = np.arange(start, start + width), slice(first, first + width)
        weights = np.column_stack([falling[run] * (band > 0), rising[run] * (band < channels)]).astype(INT16)
        used = np.flatnonzero(weights.any(axis=1) & (energies.bins.start <= bins) & (bins < energies.bins.stop))
        kept.append(
            (bins[used[0]] + energies.offset, weights[used[0] : used[-1] + 1]) if len(used) else (0, weights[:0])
        )
    places, runs = zip(*kept, strict=True)
    if not any(map(len, runs)):
        return call.constant(np.zeros(channels, UINT64))
    op = FilterBank(np.array(places), np.array([len(run) for run in runs]), np.concatenate(runs))
    return call.write(op, [energies.source], Tensor(call.name, (channels,), UINT64))


def _table(call: Call, index: int, role: str, entries: int = 0) -> Array:
    values = call.value(index, role).ravel()
    if len(values) < entries:
        raise Unsupported(f"its {role} must be at least {entries:,}", CONVERT_AGAIN)
    return values


def _traced(call: Call, x: Tensor) -> _Energies:
    """Back through casts, slices and padding with zeros, by which models clear the bins that Energy doesn't write.

    If that ends in an Energy, the bank squares the bins itself and none of those tensors exists.
    """
    found = _Energies(x, range(x.count))
    while (node := call.maker_of(found.source)) and len(node.inputs[0].shape) == 1:
        source, op = node.inputs[0], node.op
        if isinstance(op, Energy) and op.bins.stop <= FilterBank.MOST_BINS:
            return found.within(source, op.bins, 0)
        if isinstance(op, Slice) and op.steps == (1,):
            found = found.within(source, range(node.output.count), op.starts[0])
        elif isinstance(op, Concat) and (padded := _padded(node)):
            source, before = padded
            found = found.within(source, range(before, before + source.count), -before)
        elif isinstance(op, Reshape) or (isinstance(op, Formula) and _keeps_bits(op.result)):
            found = found._replace(source=source)
        else:
            break
    return _Energies(x, range(x.count))


def _padded(node: Node) -> tuple[Tensor, int] | None:
    """The one part of a Concat that isn't zeros, and where it starts."""
    live = [place for place, part in enumerate(node.inputs) if part.value is None or part.value.any()]
    return (node.inputs[live[0]], sum(part.count for part in node.inputs[: live[0]])) if len(live) == 1 else None


def _keeps_bits(result: Expression) -> bool:
    if result.function != "cast" or result.arguments[0].function != "operand":
        return False
    return {result.dtype, result.arguments[0].dtype} == {INT32, UINT32}


def square_root(call: Call) -> Tensor:
    x, bits = call.line(0), call.line(1)
    require(bits.count == 1, "its scale is not a single value")
    roots = call.write(WideRoot(), [x], Tensor(call.name, x.shape, UINT32))
    return call.formula(lambda root, bits: root >> bits.cast(UINT32), roots, bits)


def _noise(operation: Operation) -> list[Declared]:
    count = math.prod(only_input(operation).shape)
    return [memory(operation, "noise", (integer(operation, "num_channels", count, count),), "UINT32")]


def _subtracted(call: Call, noise: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The noise is a running average of the signal. Odd channels have a pace of their own."""
    x, operation = call.line(0), call.operation
    raised, unit = integer(operation, "smoothing_bits", 0, 31), integer(operation, "spectral_subtraction_bits", 0, 63)
    least, clamps = integer(operation, "min_signal_remaining", 0), integer(operation, "clamping", 0, 1)

    def shares(name: str) -> Tensor:
        even, odd = integer(operation, name, 0), integer(operation, f"alternate_{name}", 0)
        return call.constant(
            np.resize([even, odd], 1 if even == odd else x.count).astype(np.min_scalar_type(even | odd))
        )

    def averaged(x: Expression, old: Expression, new_share: Expression, old_share: Expression) -> Expression:
        signal = x << raised
        total = signal.cast(UINT64) * new_share.cast(UINT64) + old.cast(UINT64) * old_share.cast(UINT64)
        average = (total >> unit).cast(UINT32)
        return average.at_most(signal) if clamps else average

    def remaining(x: Expression, noise: Expression) -> Expression:
        signal = x << raised
        return (signal - noise.at_most(signal) >> raised).at_least((x.cast(UINT64) * least >> unit).cast(UINT32))

    noise = call.formula(averaged, x, noise, shares("smoothing"), shares("one_minus_smoothing"))
    return [call.formula(remaining, x, noise), noise], [noise]


spectral_subtraction = Remembering(_noise, _subtracted)


def pcan(call: Call) -> Tensor:
    x, noise = call.line(0), call.line(1)
    op = Pcan(_table(call, 2, "gains", Pcan.ENTRIES)[: Pcan.ENTRIES], integer(call.operation, "snr_shift", 0, 63))
    return call.write(op, [x, noise], Tensor(call.name, x.shape, UINT32))


def log(call: Call) -> Tensor:
    x, operation = call.line(0), call.operation
    op = ScaledLog(integer(operation, "input_correction_bits", 0, 31), integer(operation, "output_scale", 0))
    return call.write(op, [x], Tensor(call.name, x.shape, INT16))
