"""Signal over noise in each part of an output, so that no large mean, large column or loud sample hides a loss."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array

_MOST_APART = 64  # columns that are each a part. Of more, those whose spreads are within two octaves go together
_FEWEST_VALUES = 8  # off a slice's median, for its spread to mean something
_FLOAT_NOISE = 1e-6  # of a value: what varies less is a constant
_TYPICAL_SHARE = 0.75  # the quieter samples
_TYPICAL_ALLOWANCE = 4.0  # for normally distributed values, those have about a third of the variance
_GAP, _FADED = 16.0, 1e-2  # between variances; of the mean variance, which is the least that a slice counts for
_OCTAVES = 3.2  # the 95th percentile over the median; the size of a normally distributed value has 2.9
_RELATIVE = 0.2  # of their size, which counts as the signal there: 20 dB is then an error of 2%


@dataclass(frozen=True)
class _Parts:
    """The slices along one axis, in bands."""

    axis: int
    bands: Array  # [slices, bands] of 0 and 1
    # Sets of samples, as [samples, bands] of bools, each with its signal by band: inf where it is no judge.
    sets: tuple[tuple[Array, Array], ...]


class Columns:
    """`reference` is [samples, *shape], of which only the `counted` elements are judged.

    Scores come with the `least` variance that each counts for. Most of them rest near an end, so none is typical.
    """

    def __init__(self, reference: Array, counted: Array, *, together: bool = False, least: Array | None = None) -> None:
        self._reference, self._counted, self._least = reference, counted, least
        axes = [axis for axis in range(1, reference.ndim) if reference.shape[axis] > 1 and not together]
        if least is not None:  # places that seldom hold a positive are no class of their own
            axes = [reference.ndim - 1] if reference.shape[-1] <= _MOST_APART else axes[:1]
        axes = axes or [reference.ndim]
        self._parts = [self._along(axis, is_last=axis == axes[-1]) for axis in axes] if counted.any() else []

    def worst(self, ours: Array) -> tuple[float, str]:
        """Decibels, and the part's name if it is not the whole output."""
        found = [(math.inf, "")]
        if not self._parts:
            return found[0]
        errors = np.square(np.where(self._counted, ours - self._reference, 0))
        for parts in self._parts:
            noise = _sliced(errors, parts.axis).sum(axis=2) @ parts.bands
            ratios = np.fmin.reduce(
                [signal / (noise * among).sum(axis=0) for among, signal in parts.sets], initial=math.inf
            )
            found.append((float(10 * np.log10(ratios.min())), self._name(parts, int(ratios.argmin()))))
        return min(found)

    def _name(self, parts: _Parts, band: int) -> str:
        first, *others = np.flatnonzero(parts.bands[:, band])
        if len(others) + 1 == len(parts.bands):
            return ""
        is_last = parts.axis == self._reference.ndim - 1
        place = f"column {first}" if is_last else f"index {first} on axis {parts.axis - 1}"
        return f"{place} and {len(others)} like it" if others else place

    def _along(self, axis: int, *, is_last: bool) -> _Parts:
        counted = _sliced(self._counted, axis)
        values, counts = np.where(counted, _sliced(self._reference, axis), 0), counted.sum(axis=(0, 2))
        means = _means(values, counts)
        own = _means(np.square((values - means[:, None]) * counted), counts)
        offsets = (values - _medians(values, counted)[:, None]) * counted
        offsets[np.abs(offsets) <= _FLOAT_NOISE * np.abs(values)] = 0
        moving = np.count_nonzero(offsets, axis=(0, 2))

        # A slice that all but never moves, such as a rare class after a Relu, borrows its spread.
        is_thin = moving < np.clip(counts / 2, 2, _FEWEST_VALUES)
        if is_thin.all():
            lent = values[counted].var() or np.square(values[counted]).mean() or 1.0
        else:
            lent = own[~is_thin].min()
        borrowed = np.maximum(np.maximum(lent, own), np.square(means) * (moving == 0))
        variances = np.where(is_thin, borrowed, own)
        if self._least is not None:
            variances = np.maximum(variances, _means(_sliced(self._least, axis) * counted, counts))
        if len(counts) > _MOST_APART:
            variances = _not_fading(variances)

        apart = is_last and len(counts) <= _MOST_APART
        bands = _bands(np.arange(len(counts)) if apart else np.rint(np.log2(variances / np.median(variances)) / 4))
        sets = [(np.ones((len(values), bands.shape[1]), bool), (variances * counts) @ bands)]
        if self._least is None:
            sets.append(_quieter((np.square(offsets).sum(axis=2) * (~is_thin & (variances == own))) @ bands))
            if apart:
                sets.append(_smallest(values))
        return _Parts(axis, bands, tuple(sets))


def _means(values: Array, counts: Array) -> Array:
    """For each slice, of which so many elements count. The others are 0."""
    return np.asarray(values.sum(axis=(0, 2)) / np.maximum(counts, 1))


def _bands(keys: Array) -> Array:
    """Slices with one key go together."""
    return np.asarray(keys[:, None] == np.unique(keys), np.float64)


def _sliced(values: Array, axis: int) -> Array:
    """As [samples, slices, the rest]. An axis past the last makes one slice."""
    moved = np.moveaxis(values[..., None], axis, 1)
    return moved.reshape(*moved.shape[:2], -1)


def _medians(values: Array, counted: Array) -> Array:
    """For each slice, one of its own values, so that a slice at rest is exactly there."""
    rows = np.sort(np.where(counted, values, math.inf).swapaxes(0, 1).reshape(values.shape[1], -1), axis=1)
    middle = rows[np.arange(len(rows)), counted.sum(axis=(0, 2)) // 2]
    return np.where(np.isfinite(middle), middle, 0)


def _not_fading(variances: Array) -> Array:
    """A long axis may fade away by degrees, as a spectrum does. Only a gap sets a quiet part apart."""
    order = np.argsort(variances)
    ordered = variances[order]
    runs = np.append(0, np.cumsum(ordered[1:] > _GAP * ordered[:-1]))
    means = np.bincount(runs, ordered) / np.bincount(runs)
    return np.asarray(np.maximum(variances, _FADED * means[runs][np.argsort(order)]))


def _quieter(loudness: Array) -> tuple[Array, Array]:
    """The typical samples, among those that are not at rest."""
    ordered, resting = np.sort(loudness, axis=0), np.count_nonzero(loudness == 0, axis=0)
    last = (resting + _TYPICAL_SHARE * (len(loudness) - resting)).astype(int).clip(max=len(loudness) - 1)
    among = (loudness > 0) & (loudness <= ordered[last, np.arange(loudness.shape[1])])
    signal = _TYPICAL_ALLOWANCE * (loudness * among).sum(axis=0)
    return among, np.where(len(loudness) - resting >= _FEWEST_VALUES, signal, math.inf)


def _smallest(values: Array) -> tuple[Array, Array]:
    """A positive quantity that spans octaves, such as a pitch, matters as much in its lowest ones."""
    sizes = values.mean(axis=2)
    quarter, half, most = np.quantile(sizes, [0.25, 0.5, 0.95], axis=0)
    among = sizes <= quarter
    means = (sizes * among).sum(axis=0) / among.sum(axis=0)
    spans_octaves = (values > 0).all(axis=(0, 2)) & (most > _OCTAVES * half) & (among.sum(axis=0) >= _FEWEST_VALUES)
    signal = np.square(_RELATIVE * means) * among.sum(axis=0) * values.shape[2]
    return among, np.where(spans_octaves, signal, math.inf)
