"""Walks a model's nodes, folding, lowering or inlining each. It notes every problem and goes on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import onnx

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import FLOAT32, Graph, Shape, Tensor
from onnx2c_edge.graph.custom import CustomOperator
from onnx2c_edge.importers.demands import FOLDED_BYTES, NODES, endless_run
from onnx2c_edge.importers.faults import Malformed, TooLarge, Unsupported, check_rank, require
from onnx2c_edge.importers.onnx import expansion, ports, schemas
from onnx2c_edge.importers.onnx.bodies import Body, array_of, attributes, body_of, nodes_within
from onnx2c_edge.importers.onnx.call import Abandoned, Call, NotConstant, Program
from onnx2c_edge.importers.onnx.diagnosis import Diagnosis
from onnx2c_edge.importers.onnx.lists import follow_lists, with_counts
from onnx2c_edge.importers.onnx.operators import Axes, Operator, custom, find_operator, missing_operator
from onnx2c_edge.importers.onnx.operators.ml.labels import passes_labels
from onnx2c_edge.importers.onnx.operators.refused import exclusion
from onnx2c_edge.importers.onnx.operators.sequences import Structured, Value
from onnx2c_edge.importers.onnx.parameters import is_parameter
from onnx2c_edge.importers.onnx.reading import Model
from onnx2c_edge.importers.onnx.scope import Scope, Unknown, is_constant
from onnx2c_edge.importers.onnx.spelled_norms import spelled_norm
from onnx2c_edge.importers.onnx.types import computed_type, declared_float, widened
from onnx2c_edge.limits import MAX_OPERANDS

_Found = Value | Unknown


class Lowerer:
    def __init__(
        self,
        model: Model,
        allowed: Collection[str] | None,
        operators: Sequence[CustomOperator] = (),
        will_calibrate: bool = False,
    ) -> None:
        self._model, self._allowed, self._operators = model, allowed, operators
        self._program = Program(will_calibrate=will_calibrate)
        self._scope = Scope(self._program, model.opset, model.body.read_names)
        self._diagnosis = Diagnosis(self._program.nodes)
        self._tally = self._program.tally

    @property
    def problems(self) -> list[Problem]:
        return self._diagnosis.problems

    def run(self, shapes: Mapping[str, Shape | Problem]) -> Graph | None:
        """None if there are problems."""
        model, scope = self._model, self._scope
        inputs = ports.inputs(model, shapes, scope, self.problems)
        failed, where = [], "the initialisers"
        try:
            self._bind_constants(model.body, scope)
            for node in model.body.nodes:
                before, where = len(self.problems), str(scope.origin(node))
                self._visit(node, scope)
                failed.append(len(self.problems) > before)
        except TooLarge as error:
            self.problems.append(error.at(where))
            return None
        self._diagnosis.suggest_outputs(model, scope, failed)
        outputs = ports.outputs(model, scope, self.problems)
        if self.problems:
            return None
        graph = Graph(inputs, with_counts(outputs, self._program.lists), tuple(self._program.nodes))
        self.problems.extend(endless_run(graph, self._program.will_calibrate))
        return None if self.problems else graph

    def run_time_ranks(self) -> dict[str, int]:
        return {
            name: len(t.shape) for name, t in self._scope.values.items() if isinstance(t, Tensor) and t.value is None
        }

    def _bind_constants(self, body: Body, scope: Scope) -> None:
        for name, stored in body.constants.items():
            try:
                value = array_of(stored)
                if isinstance(stored, onnx.SparseTensorProto) or scope.depth:  # a body's are made on every visit
                    self._tally.add(FOLDED_BYTES, value.nbytes)
                tensor = Tensor(name, value.shape, computed_type(value.dtype), value=widened(value))
                scope.bind(name, tensor, value.dtype)
            except Unsupported as error:
                self.problems.append(error.at(f'initialiser "{name}"'))
                scope.bind(name, Unknown.CONSTANT)

    def _walk(self, body: Body, scope: Scope, given: Sequence[_Found]) -> list[_Found]:
        for index, name in enumerate(body.inputs):
            scope.bind(name, given[index] if index < len(given) else None)
        self._bind_constants(body, scope)
        for node in body.nodes:
            self._visit(node, scope)
        return [scope.read(name) for name in body.outputs]

    def _visit(self, node: onnx.NodeProto, scope: Scope) -> None:
        given = [scope.read(name) for name in node.input]
        tensors = tuple(value if isinstance(value, Tensor) else None for value in given)
        operator = find_operator(node.domain, node.op_type)
        folds = bool(operator and operator.reads_only_shapes) or all(map(is_constant, given))
        outputs: Sequence[_Found] = ()
        try:
            outputs = self._apply(node, operator, scope, given, folds)
            for name in node.output[len(outputs) :] if outputs else ():
                if name in scope.read_names:
                    raise Unsupported(f'its extra output "{name}" is not supported', "Export the model without it")
        except Abandoned:
            folds = False
        except Unsupported as error:
            self._diagnosis.refuse(node, scope, tensors, error)
            if not outputs and not folds and not any(isinstance(value, Unknown) for value in given):
                outputs = [each or Unknown.RUN_TIME for each in schemas.stand_ins(node, tensors, scope.opset)]
        except Malformed as error:
            raise error if scope.caller else Malformed(f"in {scope.origin(node)}, {error}") from error.__cause__
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError) as error:
            self._diagnosis.explain(node, scope, tensors, error)
        unknown = Unknown.CONSTANT if folds else Unknown.RUN_TIME
        for index, name in enumerate(node.output):
            scope.bind(name, outputs[index] if index < len(outputs) else unknown)

    def _apply(
        self, node: onnx.NodeProto, operator: Operator | None, scope: Scope, given: Sequence[_Found], folds: bool
    ) -> Sequence[_Found]:
        """The node's outputs; none if an earlier problem hides them."""
        known = tuple(value for value in given if not isinstance(value, Unknown))
        if len(given) > MAX_OPERANDS:
            raise Unsupported(f"it has {len(given):,} inputs, and the limit is {MAX_OPERANDS:,}", "Use several nodes")
        call = self._call(node, scope, known) if len(known) == len(given) else None
        if call and passes_labels(call) and node.op_type == "Cast":
            return [call.input()]
        if not scope.caller and (bidders := custom.bidders(node, self._operators)):
            if call is None:
                return ()
            if claimed := custom.claim(call, bidders):
                call.refuse_lists()
                return [claimed]
        if function := self._model.functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(function, node, scope, given, is_standard=False)
        if operator is None and (exclusion(node.op_type) or not expansion.has_function(node, scope.opset)):
            raise missing_operator(node.domain, node.op_type)
        if operator and not (operator.lower or operator.inline or folds):
            for index, value in enumerate(given):
                if isinstance(value, Tensor) and value.value is None and is_parameter(node, index, scope.opset):
                    raise NotConstant(value, "input")
            raise missing_operator(node.domain, node.op_type)
        schemas.check_node(node, scope.opset)
        if call and not scope.caller:
            schemas.check_types(node, call.inputs, scope.opset)
        if operator and operator.inline:
            return self._lower_structured(node, operator.inline, scope, call, known) if call else ()
        if not folds:
            self._check_allowed(node, scope)
        if call is None:
            return ()
        if any(isinstance(value, tuple) for value in known):
            require(node.op_type == "Identity", "it is given a sequence")
            return known
        if empty := schemas.empty_outputs(node, call.inputs, scope.opset):
            return self._declare(node, scope, [call.constant(value) for value in empty])
        if operator:
            return self._declare(node, scope, self._lower(node.op_type, operator, call, folds))
        types = [schemas.type_of(call.declared_type(i), t.shape) if t else None for i, t in enumerate(call.inputs)]
        return self._inline(expansion.standard_function(node, types, scope.opset), node, scope, given, is_standard=True)

    def _lower_structured(
        self,
        node: onnx.NodeProto,
        lower: Callable[[Structured], Sequence[Value]],
        scope: Scope,
        call: Call,
        given: tuple[Value, ...],
    ) -> Sequence[Value]:
        """A profile need allow it only if it leaves a branch or a loop in the C."""
        call.refuse_lists()
        first = len(self._program.nodes)
        results = lower(Structured(call, given, partial(self._run_graph, scope), self._attempt))
        if any(each.bodies and each.origins == (call.origin,) for each in self._program.nodes[first:]):
            self._check_allowed(node, scope)
        return results

    def _check_allowed(self, node: onnx.NodeProto, scope: Scope) -> None:
        if not (scope.caller or self._allowed is None or node.op_type in self._allowed):
            remedy = "Add it to the profile's operators, or export the model without it"
            self._diagnosis.refuse(node, scope, (), Unsupported("the profile does not allow this operator", remedy))

    def _attempt(self, lower: Callable[[], list[Value]]) -> list[Value] | None:
        """See `Structured.attempt`."""
        nodes, problems = len(self._program.nodes), list(self.problems)
        self.problems.clear()  # or one that repeats an earlier problem would go unnoticed
        found = None
        try:
            with suppress(Unsupported, Malformed, Abandoned):
                found = lower()
        finally:
            failed, self.problems[:] = found is None or bool(self.problems), problems
        if failed:
            del self._program.nodes[nodes:]
        return None if failed else found

    def _call(self, node: onnx.NodeProto, scope: Scope, given: Sequence[Value]) -> Call:
        names = tuple(scope.prefix + name for name in node.output)
        inputs = tuple(value if isinstance(value, Tensor) else None for value in given)
        for tensor in filter(None, inputs):
            check_rank(tensor.shape)
            if tensor.dtype.kind == "c":
                raise Unsupported("complex numbers are out of scope", "Keep their two parts along a last axis")
        declared = {index: scope.types[name] for index, name in enumerate(node.input) if inputs[index]}
        narrow = {index: dtype for index, dtype in declared.items() if computed_type(dtype) != dtype}
        return Call(self._program, scope.origin(node), names[0], inputs, names, scope.opset, attributes(node), narrow)

    def _inline(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        scope: Scope,
        given: Sequence[_Found],
        is_standard: bool,
    ) -> list[_Found]:
        self._tally.add(NODES, len(nodes_within(function.node)) + 1)
        self._tally.add(FOLDED_BYTES, function.ByteSize())
        body = expansion.instantiate(function, node)
        results = iter(self._walk(body, scope.of_function(function, body, node, is_standard), given))
        return [next(results) if name else None for name in node.output]

    def _run_graph(self, scope: Scope, graph: onnx.GraphProto, given: Sequence[Value]) -> list[Value]:
        self._tally.add(NODES, len(nodes_within(graph.node)) + 1)
        body = body_of(graph, scope.values)
        require(len(body.inputs) == len(given), f"its body has {len(body.inputs)} inputs, and is given {len(given)}")
        results = self._walk(body, scope.within(body), given)
        if len(known := [value for value in results if not isinstance(value, Unknown)]) < len(results):
            raise Abandoned
        return known

    @np.errstate(all="ignore")
    def _lower(self, name: str, operator: Operator, call: Call, folds: bool) -> Sequence[Tensor]:
        first = len(self._program.nodes)
        if operator.axes is Axes.IMAGE and name != "BatchNormalization":  # which alone takes a plain vector
            require(len(call.input().shape) > 1, "its input has no axis for channels")
        if folds and operator.fold:
            outputs = [call.constant(operator.fold(call))]
        else:
            assert operator.lower
            lowered = spelled_norm(name, call) or operator.lower(call)
            outputs = [lowered] if isinstance(lowered, Tensor) else list(lowered)
        if (source := call.optional(0)) and source in self._program.labels:
            self._program.labels[outputs[0]] = self._program.labels[source]
        follow_lists(name, call, outputs, self._program.nodes[first:])
        for tensor in outputs:
            if tensor.value is None:
                self._program.makers.setdefault(tensor, (name, call))
        self._tally.add(FOLDED_BYTES, sum(tensor.nbytes for tensor in outputs if tensor.value is not None))
        return outputs

    def _declare(self, node: onnx.NodeProto, scope: Scope, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        real = declared_float(node, map(scope.types.get, node.input))
        self._program.declared.update((tensor, real) for tensor in outputs if tensor.dtype == FLOAT32)
        return outputs
