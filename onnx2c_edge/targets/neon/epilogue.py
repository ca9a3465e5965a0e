"""From vectors of sums to stored outputs, with either rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.c_text import c_literal
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.layout import Constant, plain
from onnx2c_edge.targets.neon.vectors import F32, S8, S16, S32, S64, Block, Lane, both

_HIGH_BITS = 31  # that a doubling high multiply drops
_LONGEST_NARROWING = 16  # bits
_KEPT_BITS = 2  # below a step, that may wait in 16 bits for the last narrowing
_SCALAR_OUTPUT = 9  # instructions, to finish a sum of 64 bits


@dataclass(frozen=True)
class Finish:
    """A convolution's epilogue, and the constants that it takes for each channel."""

    epilogue: Epilogue
    sum: Lane
    offset: int | None = None  # in float32: the weights are bytes that count steps from here
    is_short: bool = False  # no rescaled sum passes 16 bits, so narrowing need not saturate
    is_panel: bool = False  # packed at run time, with one multiplier for all channels and biases of 32 bits

    @classmethod
    def of(cls, epilogue: Epilogue, envelope: Envelope, source: Lane, *, spends_flash: bool) -> "Finish":
        if epilogue.shift is None:
            return cls(epilogue, F32, None if spends_flash else envelope.byte_offset)
        if envelope.largest_sum >= 1 << 31:
            return cls(epilogue, S64)
        # Weights that may be replaced are not held to that bound, which another training could easily pass.
        is_usual = not (epilogue.twice or epilogue.wide or epilogue.is_untrusted)
        may_be_short = is_usual and source == S8 and epilogue.shift >= _HIGH_BITS
        return cls(epilogue, S32, is_short=may_be_short and envelope.bound("high word", _high_word) < 1 << 15)

    @property
    def bias(self) -> Lane:
        return S32 if self.is_panel and self.sum == S64 else self.sum

    @property
    def declared(self) -> tuple[tuple[str, str], ...]:
        if self.sum == F32:
            return (("float", "bias"), ("float", "scales"))[: 1 + (self.offset is not None)]
        every = (self.bias.element, "bias"), ("int32_t", "multipliers"), ("int32_t", "shifts")
        return every[: 2 + self.epilogue.has_shifts]

    @property
    def operand(self) -> Lane:
        """What inputs and weights are widened to, for a product to add to a sum."""
        return {S32: S16, S64: S32, F32: F32}[self.sum]

    def weights(self, filters: Filters, lane: Lane) -> np.ndarray:
        weights = filters.weights if self.offset is None else filters.in_steps(self.offset)[0]
        return weights.astype(f"{lane.kind}{8 * lane.size}")

    def in_steps(self, block: Block, weights: list[str]) -> list[str]:
        """Vectors of weights as they were loaded, with any offset given back."""
        if not self.offset:
            return weights
        return [block.let(F32.vector, "w", f"vaddq_f32({each}, vdupq_n_f32({self.offset}.0f))") for each in weights]

    def constants(self, filters: Filters, channels: int) -> list[Constant]:
        """To round twice, multipliers are no longer doubled, and a shift is the whole second one, to the left."""

        def padded(values: np.ndarray) -> np.ndarray:
            return zero_padded(values, (channels,))

        if self.offset is not None:
            _, bias, scales = filters.in_steps(self.offset)
            return [plain("bias", padded(bias)), plain("multipliers", padded(scales), "scales")]
        if self.sum == F32:
            return [plain("bias", padded(filters.bias))]
        found = [
            plain("bias", padded(filters.bias).astype(f"i{self.sum.size}")),
            plain("multipliers", padded(filters.multipliers >> self.epilogue.twice).astype(np.int32)),
        ]
        if self.epilogue.has_shifts:
            found.append(plain("shifts", padded(~(filters.shifts + filters.offset)).astype(np.int32)))
        return found

    def factors(self, block: Block, channel: str, lanes: int) -> tuple[list[str], list[str]]:
        """Loads the multipliers and the shifts of so many channels."""
        if self.sum == F32 and self.offset is not None:
            return block.load("scale", F32, f"scales + {channel}", lanes), []
        if self.sum != S32:
            return [], []
        if self.is_panel:
            return [block.let(S32.vector, "m", "vld1q_dup_s32(multipliers)")] * S32.vectors(lanes), []
        multipliers = block.load("m", S32, f"multipliers + {channel}", lanes)
        return multipliers, block.load("shift", S32, f"shifts + {channel}", lanes) if self.epilogue.has_shifts else []

    def store(
        self, block: Block, sums: Sequence[str], factors: tuple[list[str], list[str]], offset: int, count: int
    ) -> None:
        """So many channels from `c` on, of the pixel that is `offset` after `to`."""
        epilogue, sums = self.epilogue, sums[: self.sum.vectors(count)]
        if self.sum == S64:
            for lane in range(count):
                zero_point = f"(int8_t)(~shifts[c + {lane}] >> 1)" if epilogue.reads_zero_point else epilogue.zero_point
                rest = f"{epilogue.shift}, {zero_point}, {epilogue.low}, {epilogue.high}"
                total = f"vgetq_lane_s64({sums[lane // 2]}, {lane % 2})"
                multiplier = "multipliers[0]" if self.is_panel else f"multipliers[c + {lane}]"
                block(f"to[{offset + lane}] = {self._rescale}({total}, {multiplier}, {rest});")
            return
        if self.sum == F32:
            scaled = [f"vmulq_f32({each}, {scale})" for each, scale in zip(sums, factors[0], strict=False)]
            results = clamped(block, epilogue, scaled or sums)
        else:
            results = requantized(block, epilogue, sums, *factors, is_short=self.is_short)
        block.store(Lane.of(epilogue.element), "to", offset, results, count)

    @property
    def _rescale(self) -> str:
        return f"o2c_{'any_' * self.epilogue.is_untrusted}rescale{'16' * self.epilogue.wide}"

    @property
    def scalar_instructions(self) -> int:
        """For each output, beside the intrinsics."""
        return _SCALAR_OUTPUT if self.sum == S64 else 0


def _high_word(filters: Filters) -> int:
    sums = np.abs(filters.bias) + 128 * np.abs(filters.weights.astype(np.int64)).sum(axis=1)
    return int((sums * filters.multipliers.astype(np.float64)).max() / 2**_HIGH_BITS) + 2


def requantized(
    block: Block,
    epilogue: Epilogue,
    sums: Sequence[str],
    multipliers: Sequence[str],
    shifts: Sequence[str] = (),
    *,
    is_short: bool = False,
) -> list[str]:
    """Vectors of the output's type, from sums of 32 bits."""
    assert epilogue.shift is not None
    rest, values = epilogue.shift - _HIGH_BITS, []
    bits = 0 if epilogue.twice else max(rest, 0)
    for index, (total, multiplier) in enumerate(zip(sums, multipliers, strict=False)):
        if rest < 0:
            low, high = both("vmull", S32, total, multiplier)
            value = f"vqrshrn_high_n_s64(vqrshrn_n_s64({low}, {epilogue.shift}), {high}, {epilogue.shift})"
        else:
            value = f"vq{'r' * (epilogue.twice or not rest)}dmulhq_s32({total}, {multiplier})"
        if epilogue.twice and rest:
            if epilogue.meets_negative_ties:  # taking one off sends them away from zero
                value = block.let(S32.vector, "h", value)
                value = f"vsraq_n_s32({value}, {value}, 31)"
            value = f"vrshlq_s32({value}, {shifts[index]})" if shifts else f"vrshrq_n_s32({value}, {rest})"
        if epilogue.reads_zero_point:
            zero_point = f"vshrq_n_s32(vmvnq_s32({shifts[index]}), {epilogue.zero_point_bit + 1})"
            value = f"vqaddq_s32({value}, {f'vshlq_n_s32({zero_point}, {bits})' if bits else zero_point})"
        values.append(block.let(S32.vector, "h", value))
    return narrowed(block, epilogue, values, bits, is_short=is_short)


def narrowed(
    block: Block, epilogue: Epilogue, values: Sequence[str], bits: int, *, is_short: bool = False
) -> list[str]:
    """Rounds off the low bits of int32 values, adds the zero point, and clamps."""
    zero_point = epilogue.zero_point
    if (early := bits - _LONGEST_NARROWING) > 0:
        values, bits = [f"vshrq_n_s32({each}, {early})" for each in values], _LONGEST_NARROWING
    if epilogue.wide:
        if zero_point:
            values = [f"vqaddq_s32({each}, vdupq_n_s32({zero_point << bits}))" for each in values]
        return clamped(block, epilogue, _halved(values, S32, "vqrshrn" if bits else "vqmovn", bits))
    if is_short:
        words = [f"vreinterpretq_s16_s32({each})" for each in values]
        halves = [f"vuzp1q_s16({low}, {high})" for low, high in zip(words[::2], words[1::2] + words[-1:], strict=False)]
    else:
        dropped = max(bits - _KEPT_BITS, 0)
        halves, bits = _halved(values, S32, "vqshrn" if dropped else "vqmovn", dropped), bits - dropped
    halves = [block.let(S16.vector, "n", each) for each in halves]
    if zero_point == -128:  # saturating to uint8 and flipping the sign takes the place of adding it
        unsigned = _halved(halves, S16, "vqrshrun" if bits else "vqmovun", bits, "u8")
        flipped = [f"vreinterpretq_s8_u8(veorq_u8({each}, vdupq_n_u8(128)))" for each in unsigned]
        return clamped(block, epilogue, flipped)
    if zero_point:
        halves = [f"vqaddq_s16({each}, vdupq_n_s16({zero_point << bits}))" for each in halves]
    return clamped(block, epilogue, _halved(halves, S16, "vqrshrn" if bits else "vqmovn", bits))


def _halved(values: Sequence[str], lane: Lane, operation: str, bits: int, result: str = "") -> list[str]:
    """Each two vectors, narrowed into one."""
    suffix, shift = (f"n_{lane}", f", {bits}") if bits else (lane, "")
    result, found = result or f"s{4 * lane.size}", []
    for first in range(0, len(values), 2):
        low = f"{operation}_{suffix}({values[first]}{shift})"
        if first + 1 < len(values):
            found.append(f"{operation}_high_{suffix}({low}, {values[first + 1]}{shift})")
        else:
            found.append(f"vcombine_{result}({low}, vdup_n_{result}(0))")
    return found


def clamped(block: Block, epilogue: Epilogue, values: Sequence[str]) -> list[str]:
    """NaN passes through."""
    lane, found = S16 if epilogue.wide else S8, []
    if epilogue.limits[1] == np.inf:  # an integer Clip has no shift either, so `element` would take it for float
        lane = F32
    for value in values:
        if epilogue.has_low:
            value = f"vmaxq_{lane}({value}, vdupq_n_{lane}({c_literal(epilogue.low, lane.element)}))"
        if epilogue.has_high:
            value = f"vminq_{lane}({value}, vdupq_n_{lane}({c_literal(epilogue.high, lane.element)}))"
        found.append(value if value.isidentifier() else block.let(lane.vector, "y", value))
    return found
