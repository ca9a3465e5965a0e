"""What an operator takes. The format has no rules to check a file by, so a lowering may count on these and no more."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.model import Declared
from onnx2c_edge.limits import MAX_RANK

Kinds: TypeAlias = frozenset[str]  # as `kind_of` names them


@dataclass(frozen=True)
class Operand:
    kinds: Kinds | None = None  # None for the operator's own
    ranks: range = range(MAX_RANK + 1)
    is_optional: bool = False
    may_be_empty: bool = True


@dataclass(frozen=True)
class Signature:
    """The operands of the operator's own kinds all have one type."""

    kinds: Kinds
    inputs: Sequence[Operand]
    outputs: Sequence[Operand] = (Operand(),)  # only their kinds count, as a file may give them no shape
    further_inputs: Operand | None = None  # any number of these
    further_outputs: Operand | None = None
    options: Mapping[str, range] = field(default_factory=dict)

    def check(self, call: Call) -> None:
        """Raises Unsupported for a type or an empty tensor, which a valid file may have. The rest is Malformed."""
        inputs = _each_of("inputs", len(call.inputs), self.inputs, self.further_inputs)
        outputs = _each_of("outputs", len(call.operation.outputs), self.outputs, self.further_outputs)
        operands = []
        for index, operand in enumerate(inputs):
            if call.optional(index) or not operand.is_optional:
                _check_shape(call, index, operand)
                operands.append((f"input {index}", call.declared(index), operand))
        for index, (declared, operand) in enumerate(zip(call.operation.outputs, outputs, strict=True)):
            operands.append((f"output {index}", declared, operand))
        self._check_kinds(operands)
        self._check_options(call)

    def _check_kinds(self, operands: Sequence[tuple[str, Declared, Operand]]) -> None:
        own = [declared for _, declared, operand in operands if operand.kinds is None]
        for role, declared, operand in operands:
            if (kind := kind_of(declared)) not in (kinds := operand.kinds or self.kinds):
                reason = f"its {role} is {kind}, for which TFLite Micro has no kernel"
                raise Unsupported(reason, f"Convert the model so that it is {_in_words(kinds)}")
            if operand.kinds is None and declared.dtype != own[0].dtype:
                reason = f"its {role} is {declared.type_name}, beside an operand that is {own[0].type_name}"
                raise Unsupported(reason, "Convert the model to int8 or float32")

    def _check_options(self, call: Call) -> None:
        for name, allowed in self.options.items():
            require(call.option(name) in allowed, f"its option {name} is {call.option(name)}")
        for name, value in call.operation.options.items():
            require(not isinstance(value, float) or math.isfinite(value), f"its option {name} is {value}")


def kind_of(declared: Declared) -> str:
    """Such as "int8", or "quantised int8" if it has one scale."""
    return f"quantised {declared.dtype.name}" if declared.grid else declared.dtype.name


def _in_words(kinds: Kinds) -> str:
    with_any_scale = {f"quantised {kind}" for kind in kinds}
    return " or ".join(sorted(kinds - with_any_scale))


def _each_of(side: str, count: int, listed: Sequence[Operand], further: Operand | None) -> list[Operand]:
    least = max((index + 1 for index, operand in enumerate(listed) if not operand.is_optional), default=0)
    require(count >= least, f"it has {count} {side}, and needs {least}")
    if further:
        return [*listed, *[further] * (count - len(listed))]
    require(count <= len(listed), f"it has {count} {side}, and takes no more than {len(listed)}")
    return list(listed[:count])


def _check_shape(call: Call, index: int, operand: Operand) -> None:
    shape = call.input(index).shape
    require(len(shape) in operand.ranks, f"its input {index} can't have the shape {list(shape)}")
    if 0 in shape and not operand.may_be_empty:
        raise Unsupported(f"its input {index} is empty", "Remove it from the model")
