"""Puts every node in integer form whose tensors have a quantisation, however that was chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import (
    INT8,
    INT16,
    UINT8,
    Array,
    Branch,
    Convert,
    Formula,
    Graph,
    Lookup,
    Loop,
    MaxPool,
    Node,
    Origin,
    Port,
    Primitive,
    Quantization,
    Rank,
    Recurrent,
    Result,
    Suppress,
    Tensor,
)
from onnx2c_edge.quantize import forms, wide
from onnx2c_edge.quantize.grids import (
    EVERY_INT8,
    as_int8,
    is_8_bit,
    offset_from_int8,
    stored_constant,
    stored_type,
)
from onnx2c_edge.quantize.magnitudes import integer_magnitude, is_magnitude
from onnx2c_edge.quantize.piecewise import integer_formula
from onnx2c_edge.quantize.recurrent import fixed_point
from onnx2c_edge.quantize.rescales import Unrepresentable

_Form: TypeAlias = Callable[[Node, Sequence[Tensor], Tensor], tuple[Primitive, tuple[Tensor, ...]]]


def rewrite(graph: Graph, chosen: Mapping[Tensor, Quantization]) -> Graph:
    """Refuses, all at once, the nodes whose integer form would be wrong."""
    rewriter = _Rewriter(graph, chosen)
    if rewriter.problems:
        raise Refusal("the model can't be computed in integers", rewriter.problems)
    return rewriter.finished({})


class _Rewriter:
    """Each old tensor is computed in one form, int8 or as it was. A Convert makes the other when it is first read."""

    def __init__(self, graph: Graph, chosen: Mapping[Tensor, Quantization]) -> None:
        self.graph, self.chosen = graph, chosen
        self.nodes: dict[Tensor, Node] = {}  # by output, in order
        self.problems: list[Problem] = []
        self.as_integers: dict[Tensor, Tensor] = {}  # old tensors that are computed as int8
        self.converted: dict[Tensor, Tensor] = {}
        self.inputs = tuple(map(self.input_port, graph.inputs))
        for node in graph.nodes:
            self.add(node)

    def finished(self, likes: Mapping[str, Tensor]) -> Graph:
        """An output takes the type and quantisation of what `likes` has for its name, or else of its state's input."""
        states = {port.state: port.tensor for port in self.inputs if port.state is not None}
        outputs = tuple(
            self.output_port(port, likes.get(port.name) if port.state is None else states[port.state])
            for port in self.graph.outputs
        )
        return Graph(self.inputs, outputs, _needed(list(self.nodes.values()), outputs))

    def input_port(self, port: Port) -> Port:
        tensor = port.tensor
        if tensor in self.chosen:
            self.as_integers[tensor] = _stored_like(tensor, self.chosen[tensor])
            return replace(port, tensor=self.as_integers[tensor])
        if tensor.dtype == UINT8:
            self.as_integers[tensor] = self._emit(Lookup(EVERY_INT8), (tensor,), _stored_like(tensor, as_int8(tensor)))
        elif tensor.dtype == INT8:
            self.as_integers[tensor] = tensor
        return port

    def output_port(self, port: Port, like: Tensor | None) -> Port:
        if like and port.tensor.is_float:
            end = Node(Convert(), (), port.tensor)
            if like.is_float:
                return replace(port, tensor=self._float(port.tensor, end))
            return replace(port, tensor=self._requantized(port.tensor, as_int8(like), end))
        tensor = self.as_integers.get(port.tensor, port.tensor)
        if port.tensor.dtype == UINT8 and tensor.dtype == INT8:
            table = np.arange(256, dtype=UINT8)
            tensor = self._look_up(table, tensor, replace(port.tensor), ())
        return replace(port, tensor=tensor)

    def add(self, node: Node) -> None:
        source, output = node.inputs[0], node.output
        if isinstance(node.op, Branch | Loop):
            self._add_control(node, node.op)
        elif isinstance(node.op, Result):
            pass  # it came with its branch or loop
        elif isinstance(node.op, Convert) and output.is_float:
            self.as_integers[output] = self._integer(source, node)
        elif isinstance(node.op, Convert):
            self.as_integers[output] = self._requantized(source, as_int8(output), node)
        elif is_8_bit(output) and isinstance(node.op, (*forms.SELECTIONS, Lookup) if output.quantization else MaxPool):
            self.as_integers[output] = self._shifted(node)
        elif isinstance(node.op, Rank | Suppress):  # they only compare, so the data serves in whichever form it has
            data, limits = node.inputs[:2], (self._float(tensor, node) for tensor in node.inputs[2:])
            self._emit(node.op, (*(self.as_integers.get(t, t) for t in data), *limits), output, node.origins)
        elif is_magnitude(node) and self._formula_runs_in_integers(node):
            self._add_formula(node, integer_magnitude)
        elif self._is_wide_elementwise(node):
            self._add_formula(node, wide.wide_form)
        elif isinstance(node.op, Formula) and forms.is_table(node) and self._formula_runs_in_integers(node):
            self.as_integers[output] = self._in_integers(node, self.chosen[output])
        elif isinstance(node.op, Formula) and self._formula_runs_in_integers(node):
            self._add_formula(node, integer_formula)
        elif isinstance(node.op, Recurrent) and self._formula_runs_in_integers(node):
            self._add_formula(node, fixed_point)
        elif self._runs_in_integers(node):
            self.as_integers[output] = self._in_integers(node, self.chosen[output])
        else:
            self._emit(node.op, tuple(self._float(tensor, node) for tensor in node.inputs), output, node.origins)

    def _add_control(self, node: Node, op: Branch | Loop) -> None:
        inner = [_Rewriter(body, self.chosen) for body in op.bodies]
        self.problems += (problem for each in inner for problem in each.problems)
        views = {view.op.name: view for view in self.graph.consumers[node.output] if isinstance(view.op, Result)}
        likes = {}
        if isinstance(op, Branch):  # its bodies must agree on every port
            for ports in zip(*(body.outputs for body in op.bodies), strict=True):
                tensor = views.get(ports[0].name, node).output
                integer = any(port.tensor in each.as_integers for port, each in zip(ports, inner, strict=True))
                grid = self.chosen.get(tensor) if integer else None
                likes[ports[0].name] = _stored_like(tensor, grid) if grid else ports[0].tensor
        op = replace(op, bodies=tuple(each.finished(likes) for each in inner))
        operands = (
            self._requantized(tensor, as_int8(port.tensor), node)
            if tensor.is_float and not port.tensor.is_float
            else self._float(tensor, node)
            for tensor, port in zip(op.operands(node.inputs), op.bodies[0].inputs, strict=True)
        )
        inputs = (*node.inputs[: isinstance(op, Branch)], *operands)
        words = self._emit(op, inputs, op.words(node.output.name), node.origins)
        for port in (port for port in op.bodies[0].outputs if port.name in views):
            output = old = views[port.name].output
            if old.is_float and not port.tensor.is_float:
                output = self.as_integers[old] = _stored_like(old, as_int8(port.tensor))
            self._emit(Result(port.name, op.offsets[port.name]), (words,), output, node.origins)

    def _runs_in_integers(self, node: Node) -> bool:
        if isinstance(node.op, forms.SELECTIONS):
            run_time = [tensor for tensor in node.data_inputs if tensor.value is None]
            ready = not run_time or any(tensor in self.as_integers for tensor in run_time)
        else:
            ready = all(tensor in self.chosen for tensor in node.data_inputs if tensor.value is None)
        return ready and node.output in self.chosen and forms.has_integer_form(node)

    def _formula_runs_in_integers(self, node: Node) -> bool:
        """Its plain integers and bools need no quantisation."""
        reals = (tensor for tensor in (*node.inputs, node.output) if tensor.is_float and tensor.value is None)
        return all(tensor in self.chosen for tensor in reals) and forms.has_integer_form(node)

    def _is_wide_elementwise(self, node: Node) -> bool:
        grids = (self.chosen[tensor] for tensor in (*node.inputs, node.output) if tensor in self.chosen)
        return (
            wide.is_elementwise(node)
            and any(grid.bits == 16 for grid in grids)
            and self._formula_runs_in_integers(node)
        )

    def _add_formula(self, node: Node, form: _Form) -> None:
        output = node.output
        inputs = [self._integer(t, node) if t in self.chosen else self._float(t, node) for t in node.inputs]
        if output.is_float:
            output = self.as_integers[node.output] = _stored_like(output, self.chosen[output])
        try:
            self._emit(*form(node, inputs, output), output, node.origins)
        except Unrepresentable as reason:
            self.problems.append(Problem(node.where, str(reason), "Build the float model without calibration"))

    def _in_integers(self, node: Node, quantization: Quantization) -> Tensor:
        output = _stored_like(node.output, quantization)
        if forms.is_table(node):
            source = self._integer(next(tensor for tensor in node.inputs if tensor.value is None), node)
            return self._look_up(forms.table_of(node, as_int8(source), quantization), source, output, node.origins)
        if isinstance(node.op, forms.SELECTIONS):
            inputs = tuple(self._requantized(tensor, quantization, node) for tensor in node.data_inputs)
        else:
            inputs = tuple(self._integer(tensor, node) for tensor in node.data_inputs)
        try:
            op = forms.integer_form(node.op, inputs, quantization)
            return self._emit(op, node.with_indices(inputs), output, node.origins)
        except Unrepresentable as reason:
            remedy = "Check the layer's weights and scales, or build the float model without calibration"
            self.problems.append(Problem(node.where, str(reason), remedy))
            return output

    def _shifted(self, node: Node) -> Tensor:
        op, inputs = forms.shifted_form(node), tuple(self._integer(tensor, node) for tensor in node.data_inputs)
        output = _stored_like(node.output, as_int8(node.output))
        if isinstance(op, Lookup):
            return self._look_up(op.table, inputs[0], output, node.origins)
        return self._emit(op, node.with_indices(inputs), output, node.origins)

    def _integer(self, tensor: Tensor, reader: Node) -> Tensor:
        if tensor in self.as_integers:
            return self.as_integers[tensor]
        if tensor.dtype == INT16 and tensor.quantization and tensor.quantization.bits == 16:
            return tensor
        if tensor.value is not None and tensor.is_float:
            return stored_constant(tensor)
        if tensor.value is None and is_8_bit(tensor):
            self.as_integers[tensor] = self._look_up(EVERY_INT8, tensor, _stored_like(tensor, as_int8(tensor)), ())
            return self.as_integers[tensor]
        if tensor.value is not None:
            value = (tensor.value.astype(np.int64) - offset_from_int8(tensor)).astype(INT8)
            return replace(_stored_like(tensor, as_int8(tensor)), value=value)
        return self._convert(tensor, _stored_like(tensor, self.chosen[tensor]), reader)

    def _float(self, tensor: Tensor, reader: Node) -> Tensor:
        if tensor not in self.as_integers:
            return tensor
        if tensor.dtype == UINT8:
            return self._look_up(np.arange(256, dtype=UINT8), self.as_integers[tensor], replace(tensor), ())
        if tensor.dtype == INT8:
            return self.as_integers[tensor]
        return self._convert(self.as_integers[tensor], Tensor(tensor.name, tensor.shape), reader)

    def _convert(self, source: Tensor, output: Tensor, reader: Node) -> Tensor:
        if source not in self.converted:
            self.converted[source] = self._emit(Convert(), (source,), output, reader.origins)
        return self.converted[source]

    def _requantized(self, tensor: Tensor, quantization: Quantization, reader: Node) -> Tensor:
        output = _stored_like(tensor, quantization)
        if tensor.value is not None:
            return replace(output, value=oracle.quantize(tensor.value, quantization, output.dtype))
        if tensor not in self.as_integers:
            return self._emit(Convert(), (tensor,), output, reader.origins)
        source = self.as_integers[tensor]
        if INT16 in (source.dtype, output.dtype):
            same = source.quantization == quantization
            return source if same else self._emit(wide.requantizing(source, output), (source,), output, reader.origins)
        return self._look_up(forms.requantizing_table(as_int8(source), quantization), source, output, reader.origins)

    def _look_up(self, table: Array, source: Tensor, output: Tensor, origins: tuple[Origin, ...]) -> Tensor:
        """A chain of tables becomes one, and a table that changes neither numbers nor meaning goes."""
        if _changes_nothing(table, source, output):
            return source
        if (first := self.nodes.get(source)) and isinstance(first.op, Lookup) and first.inputs[0].dtype != INT16:
            table = table[first.op.table.astype(np.int64) - np.iinfo(source.dtype).min]
            return self._look_up(table, first.inputs[0], output, first.origins + origins)
        return self._emit(Lookup(table), (source,), output, origins)

    def _emit(
        self, op: Primitive, inputs: tuple[Tensor, ...], output: Tensor, origins: tuple[Origin, ...] = ()
    ) -> Tensor:
        self.nodes[output] = Node(op, inputs, output, origins)
        return output


def _stored_like(tensor: Tensor, quantization: Quantization) -> Tensor:
    return Tensor(tensor.name, tensor.shape, stored_type(quantization), quantization)


def _changes_nothing(table: Array, source: Tensor, output: Tensor) -> bool:
    same_meaning = (source.dtype, source.quantization) == (output.dtype, output.quantization)
    return same_meaning and np.array_equal(table, np.arange(256) + np.iinfo(source.dtype).min)


def _needed(nodes: list[Node], outputs: tuple[Port, ...]) -> tuple[Node, ...]:
    """Without the tables that were merged into later ones."""
    read = {port.tensor for port in outputs}
    for node in reversed(nodes):
        if node.output in read:
            read.update(node.inputs)
    return tuple(node for node in nodes if node.output in read)
