"""Normalisations that an exporter has spelled out, recognised at their last node.

The nodes before it have already been lowered. Unless something else reads them, they are then dead code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx2c_edge.graph import Tensor
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.normalizing import log_softmax, normalize, softmax, unit_length
from onnx2c_edge.importers.onnx.operators.reducing import reduced_axes, spatial_axes

_NEGLIGIBLE_LENGTH = 1e-11  # as a lower limit on a vector's length, it only keeps zero from being divided by


class _Spread(NamedTuple):
    """sqrt(mean(d * d) + epsilon), where d is `source`, less its mean if `centred`."""

    source: Tensor
    axes: list[int]
    centred: bool
    epsilon: float


def spelled_norm(operator: str, call: Call) -> Tensor | None:
    if operator not in ("Add", "Div", "Mul", "Sub") or not call.input().is_float:
        return None
    reader, operands = _Reader(call), (call.input(0), call.input(1))
    if operator == "Sub":
        total = next(iter(reader.operands(operands[1], "Log")), None)
        rows = reader.softmax_rows(total, operands[0]) if total else None
        return log_softmax(rows) if rows else None
    if operator == "Div" and (powers := reader.operands(operands[0], "Exp")):
        rows = reader.softmax_rows(operands[1], powers[0])
        return softmax(rows) if rows else None
    if operator == "Add":
        return next((norm for a, b in _either_way(operands) for norm in reader.distributed(a, b)), None)
    for values, other in _either_way(operands) if operator == "Mul" else [operands]:
        for spread in reader.inverse_spreads(other) if operator == "Mul" else reader.spreads(other):
            if reader.deviation(values, spread.axes) == (spread.source, spread.centred):
                return _written(call, spread)
        if operator == "Div" and (axes := reader.length_axes(other, values)):
            return unit_length(call, values, axes)
    return None


def _written(call: Call, spread: _Spread, scale: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    source, axes, centred, epsilon = spread
    return normalize(call, source, axes, centred=centred, epsilon=epsilon, scale=scale, bias=bias)


def _either_way(operands: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(operands[0], operands[1]), (operands[1], operands[0])] if operands else []


def _number(tensor: Tensor, beside: Tensor) -> float | None:
    """Its value, if it is one constant that adds no axis to the other operand."""
    single = tensor.count == 1 and len(tensor.shape) <= len(beside.shape)
    return float(tensor.value.item()) if single and tensor.value is not None else None


class _Reader:
    """Looks back at the ONNX nodes that made a tensor."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def maker(self, tensor: Tensor, operator: str) -> Call | None:
        made_by, call = self._call.program.makers.get(tensor, (None, None))
        return call if made_by == operator else None

    def operands(self, tensor: Tensor, operator: str) -> list[Tensor]:
        call = self.maker(tensor, operator)
        return [operand for operand in call.inputs if operand] if call else []

    def mean(self, tensor: Tensor) -> tuple[Tensor, list[int]] | None:
        """Of what, and over which axes."""
        if (call := self.maker(tensor, "ReduceMean")) and call.attributes.get("keepdims", 1):
            return call.input(), reduced_axes(call)
        call = self.maker(tensor, "GlobalAveragePool")
        return (call.input(), list(spatial_axes(call))) if call else None

    def base(self, tensor: Tensor, exponent: float) -> Tensor | None:
        """What the tensor is this power of."""
        if (pair := self.operands(tensor, "Pow")) and _number(pair[1], pair[0]) == exponent:
            return pair[0]
        if exponent == 2 and (pair := self.operands(tensor, "Mul")) and pair[0] is pair[1]:
            return pair[0]
        if exponent == -1 and (pair := self.operands(tensor, "Div")) and _number(pair[0], pair[1]) == 1:
            return pair[1]
        return next(iter(self.operands(tensor, {0.5: "Sqrt", -1: "Reciprocal"}.get(exponent, ""))), None)

    def deviation(self, tensor: Tensor, axes: list[int]) -> tuple[Tensor, bool]:
        """The data, and whether the tensor is that less its mean."""
        pair = self.operands(tensor, "Sub")
        return (pair[0], True) if pair and self.mean(pair[1]) == (pair[0], axes) else (tensor, False)

    def spreads(self, tensor: Tensor, exponent: float = 0.5) -> Iterator[_Spread]:
        radicand = self.base(tensor, exponent)
        for variance, constant in _either_way(self.operands(radicand, "Add") if radicand else []):
            epsilon, mean = _number(constant, variance), self.mean(variance)
            if epsilon is not None and epsilon > 0 and mean and (deviations := self.base(mean[0], 2)):
                source, centred = self.deviation(deviations, mean[1])
                yield _Spread(source, mean[1], centred, epsilon)

    def inverse_spreads(self, tensor: Tensor) -> Iterator[_Spread]:
        yield from self.spreads(tensor, -0.5)
        if root := self.base(tensor, -1):
            yield from self.spreads(root)

    def distributed(self, product: Tensor, offset: Tensor) -> Iterator[Tensor]:
        """TensorFlow's form: x * factor + (bias - mean * factor), with factor = scale / spread."""
        bias, shift = self.operands(offset, "Sub") or (None, None)
        for source, factor in _either_way(self.operands(product, "Mul") if shift else []):
            means = [self.mean(a) for a, b in _either_way(self.operands(shift or offset, "Mul")) if b is factor]
            for inverse, scale in [(factor, None), *_either_way(self.operands(factor, "Mul"))]:
                for spread in self.inverse_spreads(inverse):
                    fits = product.shape == source.shape and self._fits(offset, source)
                    if fits and spread.centred and spread.source is source and (source, spread.axes) in means:
                        yield _written(self._call, spread, scale, bias)

    def softmax_rows(self, total: Tensor, exponents: Tensor) -> Call | None:
        """The call of a softmax, if the exponents are x - max(x), and the total sums their Exp along the same axis."""
        summing, pair = self.maker(total, "ReduceSum"), self.operands(exponents, "Sub")
        largest = self.maker(pair[1], "ReduceMax") if pair else None
        if not (
            summing and largest and largest.input() is pair[0] and self.operands(summing.input(), "Exp") == [exponents]
        ):
            return None
        axes, keeps = reduced_axes(summing), all(each.attributes.get("keepdims", 1) for each in (summing, largest))
        if not keeps or len(axes) != 1 or axes != reduced_axes(largest):
            return None
        return replace(self._call.given(pair[0], axis=axes[0]), opset=13)  # from which `axis` names one axis

    def length_axes(self, divisor: Tensor, source: Tensor) -> list[int]:
        """PyTorch's normalize(): the divisor is Expand(Clip(ReduceL2(source)))."""
        if divisor.shape == source.shape:
            divisor = next(iter(self.operands(divisor, "Expand")), divisor)
        clip = self.maker(divisor, "Clip")
        if clip is None or clip.optional(2) or "max" in clip.attributes:
            return []
        least = _number(clip.input(1), source) if clip.optional(1) else clip.attributes.get("min")
        length = self.maker(clip.input(), "ReduceL2")
        if least is None or not 0 < least <= _NEGLIGIBLE_LENGTH or length is None or length.input() is not source:
            return []
        return reduced_axes(length) if length.attributes.get("keepdims", 1) else []

    @staticmethod
    def _fits(tensor: Tensor, source: Tensor) -> bool:
        sizes = zip(tensor.shape[::-1], source.shape[::-1], strict=False)
        return len(tensor.shape) <= len(source.shape) and all(size in (1, own) for size, own in sizes)
