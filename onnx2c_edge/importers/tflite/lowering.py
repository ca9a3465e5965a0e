"""Walks a model's operators, lowering each. One that can't be compiled counts only if an output depends on it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnx2c_edge.graph import Tensor
from onnx2c_edge.importers.builder import Draft
from onnx2c_edge.importers.demands import FOLDED_BYTES, NODES, Tally
from onnx2c_edge.importers.faults import Malformed, Unsupported, check_rank, require
from onnx2c_edge.importers.tflite import control
from onnx2c_edge.importers.tflite.call import Call, Updated
from onnx2c_edge.importers.tflite.dilations import with_dilations
from onnx2c_edge.importers.tflite.model import Declared, Operation, Subgraph
from onnx2c_edge.importers.tflite.operators import find_operator, is_foreign, with_memories
from onnx2c_edge.importers.tflite.operators.buffers import stride_of
from onnx2c_edge.importers.tflite.variables import Handle, Unknown, Value, Variable, Variables, assigned_in
from onnx2c_edge.limits import MAX_DEPTH, MAX_OPERANDS

_MOST_STRIDES = 16  # each is a branch within the last
# Those that this module lowers itself, each with its `like`.
_OWN = {
    "VAR_HANDLE": None,
    "READ_VARIABLE": None,
    "ASSIGN_VARIABLE": None,
    "CALL_ONCE": None,
    "IF": "If",
    "WHILE": "Loop",
}


class Lowerer:
    def __init__(
        self, subgraphs: Sequence[Subgraph], allowed: Collection[str] | None, ends: Sequence[Declared]
    ) -> None:
        """`ends` are the tensors of the first subgraph that are wanted."""
        self._ends = set(ends)
        self.subgraphs: Sequence[Subgraph] = [with_memories(with_dilations(each, self._ends)) for each in subgraphs]
        self.program, self._allowed = Draft(), allowed
        self.variables = Variables(assigned_in(self.subgraphs, 0, (), Tally()))
        self._depth, self._initialized = 0, set[int]()
        self._strides, self._lasting = 0, dict[Declared, Declared]()
        main = subgraphs[0]
        reads = Counter([*(each for operation in main.operations for each in operation.inputs), *ends])
        self._ports = {each for each in (*main.inputs, *ends) if reads[each] == 1}

    def run(self, number: int, given: Sequence[Value], wanted: Sequence[Declared] | None = None) -> list[Value]:
        """A subgraph's outputs, or else the tensors that are wanted."""
        subgraph = self.subgraphs[number]
        require(len(given) == len(subgraph.inputs), f"its subgraph has {len(subgraph.inputs)} inputs, not {len(given)}")
        require(self._depth <= MAX_DEPTH, "a subgraph runs itself")
        self.program.tally.add(NODES, len(subgraph.operations))
        values = dict(zip(subgraph.inputs, given, strict=True))
        self._depth += 1
        try:
            self._walk(subgraph.operations, values, {})
        finally:
            self._depth -= 1
        ends = subgraph.outputs if wanted is None else wanted
        return [self._read(self._lasting.get(each, each), values) for each in ends]

    def _walk(self, operations: Sequence[Operation], values: dict[Declared, Value], kept: Collection[Declared]) -> None:
        """A circular buffer with a stride ends most runs. The outputs that come after it are `kept` in variables."""
        for place, operation in enumerate(operations):
            results = dict(zip(operation.outputs, self._visit(operation, values), strict=True))
            values |= results
            for declared, result in results.items():
                if declared in kept and not isinstance(result, Handle):
                    self._keep(self.call(operation), declared, result)
            if any(isinstance(each, Tensor) for each in results.values()) and (stride := stride_of(operation)) > 1:
                self._strides += 1
                rest = partial(self._walk, operations[place + 1 :], values, self._ends)
                control.now_and_then(self, self.call(operation), stride, rest)
                return

    def _keep(self, call: Call, declared: Declared, value: Tensor | Unknown) -> None:
        shape = value.shape if isinstance(value, Tensor) else declared.shape
        variable = replace(declared, name=f"last {declared.name}", shape=shape, data=None, is_variable=True)
        self._lasting[declared] = self.variables.written[variable] = variable
        self.variables.now[variable] = call.with_rank(value, 1) if isinstance(value, Tensor) else value

    def call(self, operation: Operation, inputs: Iterable[object] = ()) -> Call:
        tensors = tuple(each if isinstance(each, Tensor) else None for each in inputs)
        ends = operation.inputs if operation.kind == "QUANTIZE" else operation.outputs
        at_port = not self._ports.isdisjoint(ends) and not self._strides
        return Call(self.program, operation.origin, operation.origin.name, tensors, operation, at_port)

    def _read(self, declared: Declared, values: dict[Declared, Value]) -> Value:
        if declared in values:
            return values[declared]
        try:
            if declared.is_variable:
                return self.variables.read(declared, declared)
            require((value := declared.value) is not None, f'nothing writes "{declared.name}" before it is read')
            values[declared] = Tensor(declared.name, declared.shape, declared.dtype, declared.grid, value)
        except Unsupported as error:
            values[declared] = Unknown((error.at(f'tensor "{declared.name}"'),))
        return values[declared]

    def _visit(self, operation: Operation, values: dict[Declared, Value]) -> list[Value]:
        inputs = operation.inputs
        if is_foreign(operation):  # it may take scratch that nothing writes, as Vela's does
            inputs = tuple(each for each in inputs if each in values)
        given = [self._read(declared, values) if declared else None for declared in inputs]
        problems = [problem for each in given if isinstance(each, Unknown) for problem in each.problems]
        try:
            self._check(operation, given)
            if not problems:
                return self._apply(operation, given)
        except control.Abandoned as abandoned:
            problems += abandoned.problems
        except Unsupported as error:
            problems.append(error.at(str(operation.origin)))
        except Malformed as error:
            raise error if self._depth > 1 else Malformed(f"in {operation.origin}, {error}") from error.__cause__
        unknown = Unknown(tuple(dict.fromkeys(problems)))
        self.variables.now |= dict.fromkeys(self.written_by(operation, given), unknown)
        return [unknown] * len(operation.outputs)

    def _check(self, operation: Operation, given: Sequence[Value | None]) -> None:
        """What can be told without its inputs."""
        like = _OWN[operation.kind] if operation.kind in _OWN else find_operator(operation).like
        folds = all(each is None or (isinstance(each, Tensor) and each.value is not None) for each in given)
        if like and not folds and self._allowed is not None and {like, operation.kind}.isdisjoint(self._allowed):
            remedy = f"Add {like} to the profile's operators, or convert the model without it"
            raise Unsupported("the profile does not allow this operator", remedy)
        if (count := max(len(given), len(operation.outputs))) > MAX_OPERANDS:
            raise Unsupported(f"it has {count:,} operands, and the limit is {MAX_OPERANDS:,}", "Use several nodes")
        if stride_of(operation) > 1 and (self._depth > 1 or self._strides >= _MOST_STRIDES):
            reason = f"it ends runs early, which only {_MOST_STRIDES} operators may, and none within IF or WHILE"
            raise Unsupported(reason, "Set its cycles_max to 1")
        for declared in filter(None, (*operation.inputs, *operation.outputs)):
            check_rank(declared.shape)

    def written_by(self, operation: Operation, given: Sequence[Value | None]) -> list[Variable]:
        found: dict[Variable, Declared] = {each: each for each in operation.inputs if each and each.is_variable}
        for body in operation.bodies:
            found |= assigned_in(self.subgraphs, body, operation.body_operands(given), self.program.tally)
        assigned = [each for each in given[:1] if isinstance(each, Handle) and operation.kind == "ASSIGN_VARIABLE"]
        return [*found, *assigned]

    @np.errstate(all="ignore")
    def _apply(self, operation: Operation, given: Sequence[Value | None]) -> list[Value]:
        call = self.call(operation, given)
        results = self._results(call, given)
        require(len(results) == len(operation.outputs), f"it has {len(operation.outputs)} outputs")
        folded = (each.nbytes for each in results if isinstance(each, Tensor) and each.value is not None)
        self.program.tally.add(FOLDED_BYTES, sum(folded))
        return [
            call.as_declared(x, like) if isinstance(x, Tensor) else x
            for x, like in zip(results, operation.outputs, strict=True)
        ]

    def _results(self, call: Call, given: Sequence[Value | None]) -> Sequence[Value]:
        operation, handle = call.operation, given[0] if given else None
        match operation.kind:
            case "VAR_HANDLE":
                return [Handle.of(operation)]
            case "READ_VARIABLE" if isinstance(handle, Handle):
                return [self.variables.read(handle, call.result)]
            case "ASSIGN_VARIABLE" if isinstance(handle, Handle):
                self._assign(call, handle, call.input(1))
                return []
            case "READ_VARIABLE" | "ASSIGN_VARIABLE":
                raise Malformed("its first input is no variable")
            case "CALL_ONCE":
                self._initialize(*operation.bodies)
                return []
            case "IF" | "WHILE":
                return (control.branch if operation.kind == "IF" else control.loop)(self, call, given)
        require(not any(isinstance(each, Handle) for each in given), "an input is a variable's handle")
        operator = find_operator(operation)
        operator.signature.check(call)
        lowered = operator.lower(call)
        if isinstance(lowered, Updated):
            for index, state in lowered.states.items():
                require(call.declared(index).is_variable, f"input {index} is no variable")
                self._assign(call, call.declared(index), state)
            lowered = lowered.outputs
        return [lowered] if isinstance(lowered, Tensor) else lowered

    def _assign(self, call: Call, variable: Variable, value: Tensor) -> None:
        if like := self.variables.written.get(variable):
            value = call.as_declared(value, like)
        self.variables.now[variable] = call.with_rank(value, 1)

    def _initialize(self, number: int) -> None:
        if number in self._initialized:
            return
        self._initialized.add(number)
        variables, self.variables = self.variables, Variables({})
        try:
            self.run(number, [])
        finally:
            found, self.variables = self.variables.now, variables
        for variable, value in found.items():
            if isinstance(value, Unknown):
                variables.now[variable] = value
            elif value.value is None or variable in variables.before:
                raise Malformed("a variable is read before this sets it")
            else:
                variables.first[variable] = value.value
