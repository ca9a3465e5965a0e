"""Puts every node in integer form whose tensors have a quantisation, however that was chosen."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import (
    INT8,
    UINT8,
    Branch,
    Convert,
    Formula,
    Fourier,
    Graph,
    Lookup,
    Loop,
    MaxPool,
    Node,
    Port,
    Primitive,
    Quantization,
    Rank,
    Recurrent,
    Result,
    Suppress,
    Swish,
    Tensor,
)
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.quantize import forms, wide
from onnx2c_edge.quantize.conversions import IN_FLOAT, NOT_IN_INTEGERS, Conversions, stored_like
from onnx2c_edge.quantize.features import wide_scaler
from onnx2c_edge.quantize.grids import (
    EVERY_INT8,
    is_8_bit,
    signed_grid,
)
from onnx2c_edge.quantize.magnitudes import integer_magnitude, is_magnitude
from onnx2c_edge.quantize.piecewise import integer_formula
from onnx2c_edge.quantize.recurrent import fixed_point
from onnx2c_edge.quantize.rescales import Unrepresentable
from onnx2c_edge.quantize.swishes import Amplified, integer_swish
from onnx2c_edge.quantize.transforms import integer_transform

_Form: TypeAlias = Callable[[Node, Sequence[Tensor], Tensor], tuple[Primitive, tuple[Tensor, ...]]]


def rewrite(graph: Graph, chosen: Mapping[Tensor, Quantization], floats: Set[Tensor] = frozenset()) -> Graph:
    """Refuses, all at once, the nodes whose integer form would be wrong.

    The tensors in `floats` are made in float32, and quantised only for the readers that are not.
    """
    rewriter = _Rewriter(graph, chosen, floats)
    if rewriter.problems:
        raise Refusal(NOT_IN_INTEGERS, rewriter.problems)
    return rewriter.finished({})


class _Rewriter(Conversions):
    """Decides the form of each node."""

    def __init__(self, graph: Graph, chosen: Mapping[Tensor, Quantization], floats: Set[Tensor]) -> None:
        super().__init__(chosen)
        self.graph, self.floats = graph, floats
        self.problems: list[Problem] = []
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
        # Tables that were merged into later ones are dead.
        return remove_dead_code(Graph(self.inputs, outputs, tuple(self.nodes.values())))

    def input_port(self, port: Port) -> Port:
        tensor = port.tensor
        if tensor in self.chosen and tensor not in self.floats:
            stored = self.as_integers[tensor] = stored_like(tensor, self.chosen[tensor])
            rest = None if port.rest is None else oracle.quantize(port.rest, self.chosen[tensor], stored.dtype)
            return replace(port, tensor=stored, rest=rest)
        if tensor.dtype == UINT8:
            self.as_integers[tensor] = self.emit(
                Lookup(EVERY_INT8), (tensor,), stored_like(tensor, signed_grid(tensor))
            )
        elif tensor.dtype == INT8:
            self.as_integers[tensor] = tensor
        return port

    def output_port(self, port: Port, like: Tensor | None) -> Port:
        if like and port.tensor.is_float:
            end = Node(Convert(), (), port.tensor)
            if like.is_float:
                return replace(port, tensor=self.float_of(port.tensor, end))
            return replace(port, tensor=self.requantized(port.tensor, signed_grid(like), end))
        tensor = self.as_integers.get(port.tensor, port.tensor)
        if port.tensor.dtype == UINT8 and tensor.dtype == INT8:
            table = np.arange(256, dtype=UINT8)
            tensor = self.look_up(table, tensor, replace(port.tensor), ())
        return replace(port, tensor=tensor)

    def add(self, node: Node) -> None:
        source, output = node.inputs[0], node.output
        if isinstance(node.op, Branch | Loop):
            self._add_control(node, node.op)
        elif isinstance(node.op, Result):
            pass  # it came with its branch or loop
        elif isinstance(node.op, Convert) and output.is_float:
            self.as_integers[output] = self.integer_of(source, node)
        elif isinstance(node.op, Convert):
            self.as_integers[output] = self.requantized(source, signed_grid(output), node)
        elif is_8_bit(output) and isinstance(node.op, (*forms.SELECTIONS, Lookup) if output.quantization else MaxPool):
            self.as_integers[output] = self._shifted(node)
        elif isinstance(node.op, Suppress) and output in self.floats:
            self._add_in_float(node)
        elif isinstance(node.op, Rank | Suppress):  # they only compare, so the data serves in whichever form it has
            data, limits = node.inputs[:2], (self.float_of(tensor, node) for tensor in node.inputs[2:])
            self.emit(node.op, (*(self.as_integers.get(t, t) for t in data), *limits), output, node.origins)
        elif isinstance(node.op, Fourier) and node.op.is_for_integers:
            self._add_transform(node, node.op)
        elif output in self.floats:
            self._add_in_float(node)
        elif output in self.chosen and self.chosen[output].bits == 32 and source in self.chosen and node.macs:
            self._add_formula(node, wide_scaler)
        elif is_magnitude(node) and self._formula_runs_in_integers(node):
            self._add_formula(node, integer_magnitude)
        elif swish := self._as_swish(node):
            self.as_integers[output] = stored_like(output, self.chosen[output])
            operands = (self.integer_of(source, node), *swish[1])
            self.emit(swish[0], operands, self.as_integers[output], node.origins)
        elif isinstance(node.op, Amplified):
            self._add_in_float(node)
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
            self._add_in_float(node)

    def _add_in_float(self, node: Node) -> None:
        self.emit(node.op, tuple(self.float_of(tensor, node) for tensor in node.inputs), node.output, node.origins)

    def _add_transform(self, node: Node, op: Fourier) -> None:
        """It reads plain integers as they are, and float32 by its bits."""
        source, output = node.inputs[0], node.output
        try:
            is_quantized = source.is_float and not op.float_limit
            if output not in self.chosen or (is_quantized and source not in self.chosen):
                raise Unrepresentable("no range holds its samples or its spectrum")
            source = self.integer_of(source, node) if is_quantized else self.float_of(source, node)
            stored = self.as_integers[output] = stored_like(output, self.chosen[output])
            self.emit(integer_transform(op, source, self.chosen[output]), (source,), stored, node.origins)
        except Unrepresentable as reason:
            self.problems.append(Problem(node.where, str(reason), IN_FLOAT))

    def _add_control(self, node: Node, op: Branch | Loop) -> None:
        inner = [_Rewriter(body, self.chosen, self.floats) for body in op.bodies]
        self.problems += (problem for each in inner for problem in each.problems)
        views = {view.op.name: view for view in self.graph.consumers[node.output] if isinstance(view.op, Result)}
        likes = {}
        if isinstance(op, Branch):  # its bodies must agree on every port
            for ports in zip(*(body.outputs for body in op.bodies), strict=True):
                tensor = views.get(ports[0].name, node).output
                integer = any(port.tensor in each.as_integers for port, each in zip(ports, inner, strict=True))
                grid = self.chosen.get(tensor) if integer else None
                likes[ports[0].name] = stored_like(tensor, grid) if grid else ports[0].tensor
        op = replace(op, bodies=tuple(each.finished(likes) for each in inner))
        operands = (
            self.requantized(tensor, signed_grid(port.tensor), node)
            if tensor.is_float and not port.tensor.is_float
            else self.float_of(tensor, node)
            for tensor, port in zip(op.operands(node.inputs), op.bodies[0].inputs, strict=True)
        )
        inputs = (*node.inputs[: isinstance(op, Branch)], *operands)
        words = self.emit(op, inputs, op.words(node.output.name), node.origins)
        for port in (port for port in op.bodies[0].outputs if port.name in views):
            output = old = views[port.name].output
            if old.is_float and not port.tensor.is_float:
                output = self.as_integers[old] = stored_like(old, signed_grid(port.tensor))
            self.emit(Result(port.name, op.offsets[port.name]), (words,), output, node.origins)

    def _runs_in_integers(self, node: Node) -> bool:
        if isinstance(node.op, forms.SELECTIONS):
            run_time = [tensor for tensor in node.data_inputs if tensor.value is None]
            ready = not run_time or any(tensor in self.as_integers for tensor in run_time)
        else:
            ready = all(tensor in self.chosen for tensor in node.data_inputs if tensor.value is None)
        if not (ready and node.output in self.chosen and forms.has_integer_form(node)):
            return False
        if isinstance(node.op, forms.FIXED_PRECISION) and (source := self.chosen.get(node.inputs[0])):
            return forms.is_precise_enough(node.op, source, self.chosen[node.output])
        return True

    def _formula_runs_in_integers(self, node: Node) -> bool:
        """Its plain integers and bools need no quantisation."""
        reals = (tensor for tensor in (*node.inputs, node.output) if tensor.is_float and tensor.value is None)
        return all(tensor in self.chosen for tensor in reals) and forms.has_integer_form(node)

    def _as_swish(self, node: Node) -> tuple[Swish, tuple[Tensor, ...]] | None:
        source, output = self.chosen.get(node.inputs[0]), self.chosen.get(node.output)
        return integer_swish(node, source, output) if source and output else None

    def _is_wide_elementwise(self, node: Node) -> bool:
        grids = (self.chosen[tensor] for tensor in (*node.inputs, node.output) if tensor in self.chosen)
        return node.is_elementwise and any(grid.bits >= 16 for grid in grids) and self._formula_runs_in_integers(node)

    def _add_formula(self, node: Node, form: _Form) -> None:
        output = node.output
        inputs = [self.integer_of(t, node) if t in self.chosen else self.float_of(t, node) for t in node.inputs]
        if output.is_float:
            output = self.as_integers[node.output] = stored_like(output, self.chosen[output])
        try:
            self.emit(*form(node, inputs, output), output, node.origins)
        except Unrepresentable as reason:
            self.problems.append(Problem(node.where, str(reason), IN_FLOAT))

    def _in_integers(self, node: Node, quantization: Quantization) -> Tensor:
        output = stored_like(node.output, quantization)
        if forms.is_table(node):
            source = self.integer_of(node.variable, node)
            return self.look_up(forms.table_of(node, signed_grid(source), quantization), source, output, node.origins)
        if isinstance(node.op, forms.SELECTIONS):
            inputs = tuple(self.requantized(tensor, quantization, node) for tensor in node.data_inputs)
        else:
            inputs = tuple(self.integer_of(tensor, node) for tensor in node.data_inputs)
        try:
            op = forms.integer_form(node.op, inputs, quantization)
            return self.emit(op, node.with_indices(inputs), output, node.origins)
        except Unrepresentable as reason:
            remedy = "Check the layer's weights and scales, or build the float model without calibration"
            self.problems.append(Problem(node.where, str(reason), remedy))
            return output

    def _shifted(self, node: Node) -> Tensor:
        op, inputs = forms.shifted_form(node), tuple(self.integer_of(tensor, node) for tensor in node.data_inputs)
        output = stored_like(node.output, signed_grid(node.output))
        if isinstance(op, Lookup):
            return self.look_up(op.table, inputs[0], output, node.origins)
        return self.emit(op, node.with_indices(inputs), output, node.origins)
