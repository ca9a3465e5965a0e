"""A convolution's constants, which packers read, and the bounds on them, which are all that code may depend on."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2c_edge.graph import Array, Conv, Shape, Tensor, sum_bounds
from onnx2c_edge.kernels.epilogue import HALVES_SHIFT, TWICE_LARGEST_SUM, shared_shift
from onnx2c_edge.kernels.layout import Part

_ROOM = 1.3


@dataclass(frozen=True, eq=False)
class Filters:
    """For kernels that multiply stored inputs and pad with the zero point.

    Multipliers that round twice are doubled, so that the first rounding is that of a product's high word. A channel's
    shift is what it adds to the epilogue's.
    """

    weights: Array  # [outputs, taps * inputs]
    bias: Array  # with the input's zero point folded in; may pass int32 where the sums wrap back
    multipliers: Array  # [outputs]; in float form, the steps of a quantised model's weights, or else empty
    largest_sum: int  # in magnitude, over every input; 0 in float form
    shifts: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # [outputs], if the epilogue has any
    offset: int = 0  # is added to each shift's word, where the epilogue reads its zero point from there

    @classmethod
    def of(cls, conv: Conv, source: Tensor) -> "Filters":
        weights = conv.weights.reshape(len(conv.weights), -1)
        if conv.rescale is None:
            steps = np.zeros(0) if conv.weight_scales is None else conv.weight_scales
            return cls(weights.astype(np.float32), conv.bias.astype(np.float32), steps, 0)
        bias = conv.bias - source.zero_point * weights.sum(axis=1, dtype=np.int64)
        multipliers = np.broadcast_to(conv.rescale.multipliers, len(weights))
        filters = cls(weights, bias, multipliers, int(np.abs(sum_bounds(conv, source)).max()))
        if conv.rescale.rounding == "usual":
            return filters
        multipliers, shifts = conv.rescale.parts
        if conv.rescale.rounding == "twice":
            if filters.largest_sum <= TWICE_LARGEST_SUM:  # the least factor gives zeros too, and has its top bit
                shifts, multipliers = np.where(multipliers, shifts, 62), np.where(multipliers, multipliers, 1 << 30)
            multipliers = 2 * multipliers
        if shared_shift(conv.rescale) is None:
            filters = replace(filters, shifts=shifts - HALVES_SHIFT)
        return replace(filters, multipliers=multipliers)

    def __getitem__(self, channels: slice | Array) -> "Filters":
        multipliers, shifts = (each[channels] if each.size else each for each in (self.multipliers, self.shifts))
        weights, bias = self.weights[channels], self.bias[channels]
        return replace(self, weights=weights, bias=bias, multipliers=multipliers, shifts=shifts)

    def shift_parts(self, channels: int = 0) -> list[Part]:
        """A word for each channel's shift if they have any, filled up to so many channels."""
        words = zero_padded(self.shifts + self.offset, (channels or len(self.shifts),))
        return [("shifts", words)] if self.shifts.size else []

    @property
    def whole_steps(self) -> Array:
        """A float layer's weights as the integers that a quantised model gave them."""
        return np.asarray(np.rint(self.weights / self.multipliers[:, None]), np.int64)

    def in_steps(self, offset: int) -> tuple[Array, Array, Array]:
        """For a float layer that stores bytes: those, the biases counted in steps, and the steps' sizes."""
        sizes = self.multipliers.astype(np.float32)
        return (self.whole_steps - offset).astype(np.int8), self.bias / sizes, sizes


def with_room(measured: int) -> int:
    """For another training of the same layer."""
    return math.ceil(measured * _ROOM)


def up_to(*ceilings: int) -> Callable[[int], int]:
    """Widens a bound to the first of these that holds it, where code changes only past them."""
    return lambda measured: next((each for each in ceilings if measured <= each), measured)


_IN_A_TYPE = up_to(127, 128, 255, 2**15 - 1)


@dataclass(frozen=True, eq=False)
class Envelope:
    """Upper bounds on filters, by name. Each is as tight as they allow, unless a wider one is `declared`.

    Code that is chosen from an envelope serves any filters that keep within the `bounds` that it was asked for.
    One that `is_open` leaves room in the bounds that are not declared. Its code trusts no stored index.
    """

    _filters: Filters
    declared: Mapping[str, int] = field(default_factory=dict)
    bounds: dict[str, int] = field(default_factory=dict)
    is_open: bool = False

    def bound(
        self, name: str, measure: Callable[[Filters], int | np.integer], widen: Callable[[int], int] = with_room
    ) -> int:
        """A larger figure must only ever rule code out. The name includes all else that the measure depends on."""
        if name not in self.bounds:
            measured = int(measure(self._filters))
            own = int(widen(measured)) if self.is_open else measured
            self.bounds[name] = max(measured, self.declared.get(name, own))
        return self.bounds[name]

    def may(self, name: str, test: Callable[[Filters], bool | np.bool_]) -> bool:
        """A bound that is yes or no."""
        return bool(self.bound(name, lambda filters: bool(test(filters)), int))

    def __getitem__(self, channels: Array) -> "Envelope":
        """For all the filters in another order."""
        return replace(self, _filters=self._filters[channels])

    @property
    def largest_sum(self) -> int:
        return self.bound("sum", lambda filters: filters.largest_sum)

    @property
    def weights(self) -> tuple[int, int]:
        """The least and the greatest."""
        least = -self.bound("-weight", lambda filters: -int(filters.weights.min()), _IN_A_TYPE)
        return least, self.bound("weight", lambda filters: filters.weights.max(), _IN_A_TYPE)

    @property
    def largest_weight(self) -> int:
        return max(map(abs, self.weights))

    @property
    def weight_bytes(self) -> int:
        """Of the narrowest type that holds every integer weight."""
        return 1 if self.weights[0] >= -128 and self.weights[1] <= 127 else 2

    @property
    def fits_int8_with_offsets(self) -> bool:
        """Once `centring_offsets` are taken off."""
        return (
            self.bound("channel's range", lambda f: np.ptp(f.weights.astype(np.int64), axis=1).max(), up_to(255)) <= 255
        )

    @property
    def largest_neighbours(self) -> int:
        """Two weights side by side, in magnitude."""
        return self.bound(
            "neighbours", lambda f: (abs(f.weights[:, 1:]) + abs(f.weights[:, :-1])).max(initial=0), up_to(255, 510)
        )

    @property
    def largest_multiplier(self) -> int:
        return self.bound("multiplier", lambda f: f.multipliers.max(), lambda own: max(own, min(4 * own, 2**31 - 1)))

    @property
    def shares_multiplier(self) -> bool:
        """Never where the channels have shifts."""
        return not self.may(
            "multipliers differ", lambda f: f.shifts.size > 0 or (f.multipliers != f.multipliers[:1]).any()
        )

    @property
    def shares_factor(self) -> bool:
        """The multiplier, and any shift too."""
        return not self.may(
            "factors differ", lambda f: (f.multipliers != f.multipliers[:1]).any() or (f.shifts != f.shifts[:1]).any()
        )

    @property
    def rounds_twice_simply(self) -> bool:
        """Whether every factor is below a half and has its top bit, and the sums have two bits to spare."""
        odd = self.may("odd factors", lambda f: f.shifts.min(initial=0) < 0 or f.multipliers.min() < 1 << 31)
        return not odd and self.largest_sum <= TWICE_LARGEST_SUM

    @property
    def steps(self) -> tuple[int, int] | None:
        """The least and the greatest of a float layer's `whole_steps`, if those give its weights."""
        if self.may("off the steps", _off_the_steps):
            return None
        least = -self.bound("-step", lambda filters: -filters.whole_steps.min(), up_to(127))
        return least, self.bound("step", lambda filters: filters.whole_steps.max(), up_to(127))

    @property
    def byte_offset(self) -> int | None:
        """What to take off a float layer's steps to leave signed bytes, if its weights can be stored that way."""
        if (steps := self.steps) is None or steps[1] - steps[0] > 255:
            return None
        return min(max(steps[1] - 127, 0), steps[0] + 128)


def _off_the_steps(filters: Filters) -> bool:
    sizes = filters.multipliers
    if not len(sizes) or (np.abs(filters.bias) > 2.0**100 * sizes.astype(np.float64)).any():
        return True
    return not np.allclose(filters.whole_steps * sizes[:, None], filters.weights, rtol=1e-5, atol=0)


def zero_padded(values: Array, shape: Shape) -> Array:
    padded = np.zeros(shape, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def centring_offsets(weights: Array) -> Array:
    """What to take off each channel's weights to centre them in a byte."""
    return np.asarray((weights.max(axis=1).astype(np.int64) + weights.min(axis=1) + 1) // 2)


def in_pairs(weights: Array, words: int) -> Array:
    """[channels, pairs, 2], in int64. The first inputs are staged a word at a time, in the order 0, 2, 1, 3."""
    channels, depth = weights.shape
    paired = zero_padded(weights.astype(np.int64), (channels, depth + depth % 2))
    paired[:, : 4 * words] = paired[:, : 4 * words].reshape(channels, -1, 2, 2).swapaxes(2, 3).reshape(channels, -1)
    return paired.reshape(channels, -1, 2)
