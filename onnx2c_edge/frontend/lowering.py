"""Walks a model's nodes, folding or lowering each. It notes every problem and goes on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import onnx

from onnx2c_edge.errors import Problem
from onnx2c_edge.frontend.call import Call, Malformed, NotConstant, Program, Unsupported, check_run_time_shape
from onnx2c_edge.frontend.operators import Operator, find_operator, missing_operator
from onnx2c_edge.frontend.parameters import UnboundParameter, is_parameter, sources
from onnx2c_edge.frontend.reading import Declaration, Model, attributes, origin
from onnx2c_edge.frontend.schemas import check_node, inferred_outputs
from onnx2c_edge.frontend.types import computed_type, declared_float, widened
from onnx2c_edge.graph import FLOAT32, RUN_TIME_TYPES, DType, Graph, Node, Port, Reshape, Shape, Tensor

MAX_FOLDED_BYTES = 2**30


class Unknown(Enum):
    """Stands for a tensor that an earlier problem has left without a shape."""

    CONSTANT = auto()
    RUN_TIME = auto()


class Lowering:
    def __init__(self, model: Model, allowed: Collection[str] | None) -> None:
        self.problems: list[Problem] = []
        self._model, self._allowed = model, allowed
        self._program = Program()
        self._folded_bytes = 0
        self._tensors: dict[str, Tensor | Unknown] = {
            name: Tensor(name, value.shape, computed_type(value.dtype), value=widened(value))
            for name, value in model.constants.items()
        }
        self._declared = {name: value.dtype for name, value in model.constants.items()}  # ONNX's types

    def run(self, shapes: Mapping[str, Shape | Problem]) -> Graph | None:
        """None if there are problems."""
        inputs = [port for declared in self._model.inputs if (port := self._input(declared, shapes[declared.name]))]
        for node in self._model.nodes:
            try:
                self._visit(node)
            except Malformed as error:
                raise Malformed(f"in {origin(node)}, {error}") from error
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                # Operands that contradict each other in ways that only numpy notices.
                raise Malformed(f"the inputs and attributes of {origin(node)} don't agree ({error})") from error
        outputs = [port for name in self._model.outputs if (port := self._output(name))]
        return None if self.problems else Graph(tuple(inputs), tuple(outputs), tuple(self._program.nodes))

    def run_time_ranks(self) -> dict[str, int]:
        return {name: len(t.shape) for name, t in self._tensors.items() if isinstance(t, Tensor) and t.value is None}

    def _input(self, declared: Declaration, shape: Shape | Problem) -> Port | None:
        name, dtype = declared.name, declared.dtype
        self._tensors[name] = Unknown.RUN_TIME
        if isinstance(shape, Problem):
            self.problems.append(shape)
        elif self._check_port(f'input "{name}"', dtype, shape) and dtype is not None:
            stored = self._tensors[name] = Tensor(name, shape or (1,), computed_type(dtype))
            self._declared[name] = dtype
            if not shape:  # no later stage has to think about rank 0
                scalar = self._tensors[name] = Tensor(name, (), stored.dtype)
                self._program.nodes.append(Node(Reshape(), (stored,), scalar))
            return Port(name, shape, dtype, stored)
        return None

    def _output(self, name: str) -> Port | None:
        tensor = self._tensors[name]
        if isinstance(tensor, Tensor) and self._check_port(f'output "{name}"', tensor.dtype, tensor.shape):
            return Port(name, tensor.shape, self._declared.get(name, tensor.dtype), tensor)
        return None

    def _check_port(self, where: str, dtype: DType | None, shape: Shape) -> bool:
        try:
            if dtype is None or computed_type(dtype) not in RUN_TIME_TYPES:
                reason = "it is not a tensor" if dtype is None else f"its type is {dtype.name}"
                raise Unsupported(reason, "Use bool, integers of 8 to 64 bits, or floats of 16 to 64")
            check_run_time_shape(shape)
        except Unsupported as error:
            self.problems.append(Problem(where, error.reason, error.remedy))
            return False
        return True

    def _visit(self, node: onnx.NodeProto) -> None:
        inputs = [self._tensors[name] if name else None for name in node.input]
        known = tuple(tensor for tensor in inputs if not isinstance(tensor, Unknown))
        operator = find_operator(node.domain, node.op_type)
        is_constant = bool(operator and operator.reads_only_shapes) or all(map(_is_constant, inputs))
        outputs: Sequence[Tensor] = ()
        try:
            if operator is None:
                raise missing_operator(node.domain, node.op_type)
            if not (operator.lower or is_constant):
                for index, tensor in enumerate(inputs):
                    if (
                        isinstance(tensor, Tensor)
                        and tensor.value is None
                        and is_parameter(node, index, self._model.opset)
                    ):
                        raise NotConstant(tensor, "input")
                raise missing_operator(node.domain, node.op_type)
            check_node(node, self._model.opset)
            if len(known) == len(inputs) and self._folded_bytes <= MAX_FOLDED_BYTES:
                names = tuple(node.output)
                call = Call(self._program, origin(node), names[0], names, self._model.opset, known, attributes(node))
                outputs = self._lower(operator, replace(call, narrow_types=self._narrow_types(node)), is_constant)
                real = declared_float(node, map(self._declared.get, node.input))
                self._declared.update(
                    (n, real) for n, t in zip(node.output, outputs, strict=False) if t.dtype == FLOAT32
                )
                self._check_extra_outputs(node, len(outputs))
            if not is_constant and self._allowed is not None and node.op_type not in self._allowed:
                remedy = "Add it to the board's operators, or export the model without it"
                raise Unsupported("the board's profile does not allow this operator", remedy)
        except Unsupported as error:
            self.problems.append(self._problem(node, known, error))
            if not outputs and not is_constant and len(known) == len(inputs):
                self._tensors.update(dict.fromkeys(node.output, Unknown.RUN_TIME))
                self._tensors.update(inferred_outputs(node, known, self._model.opset))
                return
        self._tensors.update(dict.fromkeys(node.output, Unknown.CONSTANT if is_constant else Unknown.RUN_TIME))
        self._tensors.update(zip(node.output, outputs, strict=False))

    def _problem(self, node: onnx.NodeProto, inputs: Sequence[Tensor | None], error: Unsupported) -> Problem:
        if isinstance(error, NotConstant):
            roots = sources(error.tensor, self._program.nodes)
            steering = [t for i, t in enumerate(inputs) if t and is_parameter(node, i, self._model.opset)]
            given = {root for tensor in steering for root in sources(tensor, self._program.nodes)}
            is_input = any(tensor is self._tensors.get(root.name) for tensor in steering for root in roots)
            if roots <= given and (is_input or not any(root.is_float for root in roots)):
                return UnboundParameter(str(origin(node)), error.reason, error.remedy, tuple(t.name for t in roots))
        return Problem(str(origin(node)), error.reason, error.remedy)

    def _narrow_types(self, node: onnx.NodeProto) -> dict[int, DType]:
        declared = {index: self._declared[name] for index, name in enumerate(node.input) if name in self._declared}
        return {index: dtype for index, dtype in declared.items() if computed_type(dtype) != dtype}

    @np.errstate(all="ignore")
    def _lower(self, operator: Operator, call: Call, is_constant: bool) -> Sequence[Tensor]:
        if is_constant and operator.fold:
            outputs = [call.constant(operator.fold(call))]
        else:
            assert operator.lower
            lowered = operator.lower(call)
            outputs = [lowered] if isinstance(lowered, Tensor) else list(lowered)
        self._folded_bytes += sum(tensor.nbytes for tensor in outputs if tensor.value is not None)
        if self._folded_bytes > MAX_FOLDED_BYTES:
            reason = f"the constants computed up to here pass the limit of {MAX_FOLDED_BYTES:,} bytes"
            raise Unsupported(reason, "Use smaller constants")
        return outputs

    def _check_extra_outputs(self, node: onnx.NodeProto, lowered: int) -> None:
        for name in node.output[lowered:]:
            if name in self._model.read_names:
                raise Unsupported(f'its extra output "{name}" is not supported', "Export the model without that output")


def _is_constant(tensor: Tensor | Unknown | None) -> bool:
    return tensor.value is not None if isinstance(tensor, Tensor) else tensor is not Unknown.RUN_TIME
