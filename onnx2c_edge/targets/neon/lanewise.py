"""A formula's steps on vectors. Integers of up to 32 bits take lanes of 32, and a truth value is a mask."""

import math
from collections.abc import Mapping, Sequence

from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT16, INT32, INT64, DType, Expression, Formula
from onnx2c_edge.kernels.c_text import c_literal
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.portable.idioms import with_idioms
from onnx2c_edge.kernels.portable.spans import limited
from onnx2c_edge.targets.neon.epilogue import narrowed
from onnx2c_edge.targets.neon.vectors import F32, S8, S16, S32, S64, Block, Lane, both

STORED: Mapping[DType, Lane] = {INT8: S8, INT16: S16, INT32: S32, FLOAT32: F32}
_HELD: Mapping[DType, Lane] = {INT8: S32, INT16: S32, INT32: S32, INT64: S64, FLOAT32: F32}
_TESTS = {"less": "vclt", "less_equal": "vcle", "greater": "vcgt", "greater_equal": "vcge", "equal": "vceq"}
_BITWISE = {"and": "vand", "or": "vorr", "xor": "veor"}
_ARITHMETIC = {"add": "vadd", "sub": "vsub", "neg": "vneg", "abs": "vabs"}
_FLOATS = {"mul": "vmul", "div": "vdiv", "sqrt": "vsqrt", "floor": "vrndm", "ceil": "vrndp", "round": "vrndn"}
_INTRINSICS = {F32: _ARITHMETIC | _FLOATS, S32: _ARITHMETIC | _BITWISE | {"mul": "vmul"}, S64: _ARITHMETIC | _BITWISE}
CURVE_NAMES = ("exp", "logistic", "tanh")  # that curves.c.j2 has


class NoVectorForm(Exception):
    pass


def results(block: Block, formula: Formula, operands: Sequence[list[str]], lanes: int) -> list[str]:
    """Vectors of the output's type, from those of each operand as they are held. Raises NoVectorForm."""
    result, values = with_idioms(formula).result, _Values(block, operands, lanes)
    if result.function in ("narrow8", "narrow16"):
        value, low, high = result.arguments
        limit = 1 << 8 * result.dtype.itemsize - 1
        return narrowed(block, Epilogue(0, 0, int(low.value), int(high.value), (-limit, limit - 1)), values[value], 0)
    if result.dtype not in STORED:
        raise NoVectorForm
    if STORED[result.dtype].size == 4:
        return values[result]
    limit = 1 << 8 * result.dtype.itemsize - 1
    return narrowed(block, Epilogue(0, 0, -limit, limit - 1, (-limit, limit - 1)), values[result], 0)


def held(dtype: DType) -> Lane:
    if dtype not in _HELD:
        raise NoVectorForm
    return _HELD[dtype]


def _number(step: Expression) -> int | None:
    return int(step.value) if step.function == "number" else None


def _is_widened_word(step: Expression) -> bool:
    return step.function == "cast" and step.arguments[0].dtype == INT32


class _Values(dict[Expression, list[str]]):
    """Each step's vectors. It writes their statements when they are first asked for."""

    def __init__(self, block: Block, operands: Sequence[list[str]], lanes: int) -> None:
        self.block, self.operands, self.lanes = block, operands, lanes

    def __missing__(self, step: Expression) -> list[str]:
        type_ = "uint32x4_t" if step.dtype == BOOL else held(step.dtype).vector
        texts = self._texts(step)
        is_plain = step.function in ("operand", "number")
        self[step] = [text if is_plain or text.isidentifier() else self.block.let(type_, "t", text) for text in texts]
        return self[step]

    def _each(self, form: str, *arguments: Expression) -> list[str]:
        return [form.format(*vectors) for vectors in zip(*(self[each] for each in arguments), strict=True)]

    def _call(self, intrinsic: str, suffix: object, *arguments: Expression) -> list[str]:
        return self._each(f"{intrinsic}q_{suffix}({', '.join('{}' for _ in arguments)})", *arguments)

    def _texts(self, step: Expression) -> list[str]:
        function, arguments = step.function.removeprefix("proven_"), step.arguments
        if step.dtype == BOOL:
            return self._mask(step)
        lane = held(step.dtype)
        match function:
            case "operand":
                return self.operands[int(step.value)]
            case "number":
                return [f"vdupq_n_{lane}({c_literal(step.value, lane.element)})"] * lane.vectors(self.lanes)
            case "cast":
                return self._cast(step)
            case "where":
                return self._choice(step, lane)
            case "narrow8" | "narrow16":
                return self._each("vminq_s32(vmaxq_s32({}, {}), {})", *arguments)
            case "long_product":
                return self._long_product(*arguments)
            case "masked_shift":
                return self._each(f"vshlq_{lane}({{}}, vnegq_{lane}(vandq_{lane}({{}}, {{}})))", *arguments)
        if step.dtype.itemsize < 4:  # it would have to wrap
            raise NoVectorForm
        if function in _INTRINSICS[lane]:
            return self._call(_INTRINSICS[lane][function], lane, *arguments)
        if lane == F32 and function in CURVE_NAMES:
            return self._call(f"o2c_{function}", lane, *arguments)
        if lane != F32 and (amount := _number(arguments[-1])) is not None:
            return self._by_a_number(function, lane, arguments, amount)
        if function == "shift_right":
            return self._shifted(lane, *arguments)
        if function == "mul" and all(map(_is_widened_word, arguments)):
            return self._long_product(*(each.arguments[0] for each in arguments))
        raise NoVectorForm

    def _long_product(self, a: Expression, b: Expression) -> list[str]:
        return [half for pair in zip(self[a], self[b], strict=True) for half in both("vmull", S32, *pair)]

    def _shifted(self, lane: Lane, value: Expression, distance: Expression) -> list[str]:
        """To the right. A distance that is negative, or the width or more, leaves the sign."""
        bits = 8 * lane.size
        beyond = f"vcgtq_u{bits}(vreinterpretq_u{bits}_{lane}({{1}}), vdupq_n_u{bits}({bits - 1}))"
        leftwards = f"vbslq_{lane}({beyond}, vdupq_n_{lane}({1 - bits}), vnegq_{lane}({{1}}))"
        return self._each(f"vshlq_{lane}({{0}}, {leftwards})", value, distance)

    def _by_a_number(self, function: str, lane: Lane, arguments: Sequence[Expression], amount: int) -> list[str]:
        value, is_a_shift = arguments[0], 0 < amount < 8 * lane.size
        if function in ("shift_left", "shift_right") and is_a_shift:
            return self._each(f"vsh{function[6]}q_n_{lane}({{}}, {amount})", value)
        if function == "high_product" and amount >= 0:
            return self._each(f"vqrdmulhq_n_s32({{}}, {amount})", value)
        if function.startswith("shift") and amount == 0:
            return self[value]
        if function == "small_twice":
            values = self._call("vqrdmulh", S32, *arguments[:2])
            values = [self.block.let(S32.vector, "t", each) for each in values]
        elif function == "shift_away" and is_a_shift:
            values = self[value]
        else:
            raise NoVectorForm
        return [f"vrshrq_n_s32(vqaddq_s32({each}, vshrq_n_s32({each}, 31)), {amount})" for each in values]

    def _mask(self, step: Expression) -> list[str]:
        arguments = step.arguments
        if step.function in _TESTS and arguments[0].dtype != INT64:
            return self._call(_TESTS[step.function], held(arguments[0].dtype), *arguments)
        if step.function in _BITWISE:
            return self._call(_BITWISE[step.function], "u32", *arguments)
        if step.function == "not":
            return self._call("vmvn", "u32", *arguments)
        raise NoVectorForm

    def _choice(self, step: Expression, lane: Lane) -> list[str]:
        if lane == S64:
            raise NoVectorForm
        for test, extreme in ("less", "vmax"), ("greater", "vmin"):
            if (found := limited(step, test)) and not math.isnan(found[1].value):
                return self._call(extreme, lane, *found)
        return self._call("vbsl", lane, *step.arguments)

    def _cast(self, step: Expression) -> list[str]:
        (source,), target = step.arguments, step.dtype
        before, after = held(source.dtype), held(target)
        if (before, after) == (S32, F32):
            return self._call("vcvt", "f32_s32", source)
        if (before, after) == (S32, S64):
            return [half for each in self[source] for half in both("vmovl", S32, each)]
        if (source.dtype, target) == (FLOAT32, INT32):
            return self._call("vcvt", "s32_f32", source)
        if (source.dtype, target) == (INT64, INT32):
            return self._low_words(source)
        if not before == after == S32:
            raise NoVectorForm
        if target.itemsize >= source.dtype.itemsize:
            return self[source]
        spare = 32 - 8 * target.itemsize
        return self._each(f"vshrq_n_s32(vshlq_n_s32({{}}, {spare}), {spare})", source)

    def _low_words(self, source: Expression) -> list[str]:
        """The top of a long product takes one multiplication."""
        if source.function == "shift_right" and source.arguments[0].function == "long_product":
            bits = _number(source.arguments[1])
            if bits is not None and 31 < bits < 63:
                return self._each(f"vshrq_n_s32(vqdmulhq_s32({{}}, {{}}), {bits - 31})", *source.arguments[0].arguments)
        longs = self[source]
        return [f"vmovn_high_s64(vmovn_s64({low}), {high})" for low, high in zip(longs[::2], longs[1::2], strict=True)]
