"""Data whose range suggests that it was not prepared as the model expects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx2c_edge.data import Dataset
from onnx2c_edge.data.masks import MASKED
from onnx2c_edge.data.paging import blocks
from onnx2c_edge.graph import UINT8, Array, Clip, Graph, MaxPool, Port, Quantization
from onnx2c_edge.quantize import Quantized
from onnx2c_edge.quantize.choose import choose_quantizations

_FAR = 0.1  # of the range: a value further out than this is no mere tail
_MOST_FAR = 0.1  # of the values other than 0
_LEAST_SPAN = 1 / 16  # of the range: four bits go unused
_PIXEL = 255


class _Expected(NamedTuple):
    """The range that an input's data should fill."""

    basis: str  # as a message names it
    low: float
    high: float
    is_tight: bool  # or else it is symmetric, with headroom
    is_symmetric: bool = False  # though tight
    # The reach of the samples. Calibration may leave far more, so data is small only if it is also small beside this.
    usual: float = np.inf


def unscaled(
    quantized: Quantized, dataset: Dataset, *, calibrating: bool = False, stated: tuple[float, float] | None = None
) -> Iterator[str]:
    """Notices, against the model's own quantisation, or else against the calibrated or `stated` range."""
    source = quantized.source
    own = choose_quantizations(source, {}) if quantized.graph is not source else {}
    for place, (port, built) in enumerate(zip(source.inputs, quantized.graph.inputs, strict=True)):
        grid = built.tensor.quantization
        if port.mask and port.mask.is_flags and (stray := _stray(dataset.array_for(source, port), port.mask.value)):
            yield (
                f'{dataset.source} has {stray:.3g} in input "{port.name}", which the calibration data showed to be a'
                f" mask of 0 and {port.mask.value:.3g}. It is only tested against 0: calibrate with its real values"
            )
        if port.state is not None or port.raw or grid is None or built.tensor.is_float:
            continue
        array = dataset.array_for(source, port)
        if not array.size or not (port.is_real or array.dtype.kind == "f"):
            continue  # they are the stored numbers themselves
        if port.tensor in own or not port.is_real:
            low, high = _clamped(source, port, _spanned(built, grid))
            expected = _Expected("the model's own quantisation", low, high, grid.bits == 8, _is_symmetric(built, grid))
        elif calibrating or not _keeps_its_range(quantized, port):
            continue
        elif stated:
            expected = _Expected("--input-range", *stated, is_tight=True)
        else:
            peak = max((float(np.abs(sample[place]).max(initial=0)) for sample in quantized.samples), default=0)
            expected = _Expected("its calibrated range", *_spanned(built, grid), grid.bits == 8, usual=peak or np.inf)
        if fault := _fault(array, expected):
            yield f'{dataset.source} looks unscaled: for input "{port.name}" {fault}'


def _stray(mask: Array, value: float) -> float | None:
    """Its first value that is neither 0 nor of the kind of `value`."""
    for _, block in blocks(np.atleast_1d(mask)):
        alike = block <= MASKED if value <= MASKED else block == value
        if (strays := block[(block != 0) & ~alike]).size:
            return float(strays[0])
    return None


def _spanned(port: Port, grid: Quantization) -> tuple[float, float]:
    ends = np.iinfo(port.tensor.dtype)
    return (ends.min - grid.zero_point) * grid.scale, (ends.max - grid.zero_point) * grid.scale


def _clamped(source: Graph, port: Port, span: tuple[float, float]) -> tuple[float, float]:
    """A quantiser of fewer bits than its type has is a Clip."""
    for reader in source.consumers[port.tensor]:
        if isinstance(reader.op, Clip) and len(source.consumers[port.tensor]) == 1:
            return max(span[0], reader.op.clamp.low), min(span[1], reader.op.clamp.high)
    return span


def _is_symmetric(port: Port, grid: Quantization) -> bool:
    """Symmetric quantisation gives data of 0 to 1 the same range as data of -1 to 1, so the range tells neither."""
    return grid.zero_point == (128 if port.tensor.dtype == UINT8 else 0)


def _keeps_its_range(quantized: Quantized, port: Port) -> bool:
    """An input that only feeds a Clip or a Sigmoid has the range that they need, whatever the data's."""
    readers = quantized.source.consumers[port.tensor]
    return port.tensor in quantized.limits and not all(isinstance(reader.op, Clip | MaxPool) for reader in readers)


def _fault(array: Array, expected: _Expected) -> str | None:
    low, high = expected.low, expected.high
    margin = _FAR * (high - low)
    below, above = np.float64(low - margin), np.float64(high + margin)  # they may not fit the data's type
    least, most, far, nonzero = np.inf, -np.inf, 0, 0
    for _, block in blocks(np.atleast_1d(array)):
        least, most = min(least, float(block.min())), max(most, float(block.max()))
        far += int(np.count_nonzero((block < below) | (block > above)))
        nonzero += int(np.count_nonzero(block))
    needs_both_signs = expected.is_tight and not expected.is_symmetric
    reach, held = max(-least, most), max(-low, high)
    if far > _MOST_FAR * nonzero:
        effect = "much of it is clipped"
    elif 0 < reach < _LEAST_SPAN * min(held / (1 if expected.is_tight else 2), expected.usual):
        effect = "it uses few of the steps"
    elif needs_both_signs and least >= 0 and low < -0.9 * high < 0 and most > 0.9 * high:
        effect = "it is never negative"
    else:
        return None
    remedy = "Scale it as the model was trained"
    if 0.5 < reach / held / _PIXEL < 1.1:
        remedy += f"; it may need dividing by {_PIXEL}"
    elif 0.5 < reach / held * _PIXEL < 1.1:
        remedy += f"; it may need multiplying by {_PIXEL}"
    spans = f"it spans {least:.3g} to {most:.3g}, and {expected.basis} spans {low:.3g} to {high:.3g}"
    return f"{spans}, so {effect}. {remedy}"
