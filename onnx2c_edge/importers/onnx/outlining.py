"""Lowers a branch, or one turn of a loop, to a graph of its own, and writes the node that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Branch, Graph, Loop, Node, Port, Reshape, Result, Shape, Tensor
from onnx2c_edge.importers.faults import Unsupported, check_run_time_type, check_size, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.lists import refuse_lists
from onnx2c_edge.importers.onnx.operators.sequences import Value
from onnx2c_edge.limits import MAX_FOLDED_OPERATIONS
from onnx2c_edge.oracle.effort import operations

_MOST_FOLDED = MAX_FOLDED_OPERATIONS // 2  # a longer loop of constants is left to the C


@dataclass(frozen=True)
class Outline:
    """A body that still reads the tensors around it directly."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]

    @property
    def captured(self) -> list[Tensor]:
        own = {*self.inputs, *(node.output for node in self.nodes)}
        read = (*(tensor for node in self.nodes for tensor in node.inputs), *self.outputs)
        return [tensor for tensor in dict.fromkeys(read) if tensor.value is None and tensor not in own]

    def closed(self, captured: Sequence[Tensor], states: int = 0) -> Graph:
        """Its ports are named by position. The first inputs and outputs are states, and the last inputs borrowed."""
        own = {tensor: replace(tensor, shape=tensor.shape or (1,)) for tensor in captured}
        scalars = [Node(Reshape(), (own[t],), replace(t)) for t in captured if not t.shape]
        seen = own | {
            tensor: node.output for tensor, node in zip((t for t in captured if not t.shape), scalars, strict=True)
        }

        def ports(side: str, tensors: Sequence[Tensor]) -> tuple[Port, ...]:
            return tuple(
                Port(f"{side}{index}", t.shape, t.dtype, seen.get(t, t), state=index if index < states else None)
                for index, t in enumerate(tensors)
            )

        inputs, count = ports("in", [*self.inputs, *own.values()]), len(self.inputs)
        return Graph(
            (*inputs[:count], *(replace(port, borrowed=True) for port in inputs[count:])),
            ports("out", self.outputs),
            (*scalars, *(replace(node, inputs=tuple(seen.get(t, t) for t in node.inputs)) for node in self.nodes)),
        )


def outline(
    call: Call, inputs: Sequence[tuple[Tensor, Shape]], lower: Callable[[list[Tensor]], Sequence[Tensor]]
) -> Outline:
    """Each input has the type of a tensor, and a shape. `lower` gets a stand-in for each, and gives the outputs."""
    program, first = call.program, len(call.program.nodes)
    stored = [Tensor(like.name, shape or (1,), like.dtype) for like, shape in inputs]
    for tensor, (like, _) in zip(stored, inputs, strict=True):
        program.declared[tensor] = program.declared.get(like, like.dtype)
    _check_passable(call, stored)
    outputs = lower([call.reshape(tensor, shape) for tensor, (_, shape) in zip(stored, inputs, strict=True)])
    _check_passable(call, outputs)
    nodes, program.nodes[first:] = tuple(program.nodes[first:]), []
    return Outline(tuple(stored), tuple(outputs), nodes)


def write_control(call: Call, op: Branch | Loop, inputs: Sequence[Tensor], lowered: Outline) -> list[Tensor]:
    """Its results."""
    body, words = op.bodies[0], op.words(call.name)
    check_size(words.shape)
    inputs = [call.reshape(tensor, tensor.shape or (1,)) for tensor in inputs]
    node = Node(op, tuple(inputs), words, (call.origin,))
    if operations(node) <= _MOST_FOLDED and not any(isinstance(inner.op, Loop) for inner in body.every_node):
        words = call.write(op, inputs, words)
    else:
        call.program.nodes.append(node)
    results = []
    for port, like in zip(body.outputs, lowered.outputs, strict=True):
        shape = (op.turns, *like.shape) if isinstance(op, Loop) and port.state is None else like.shape
        view = Result(port.name, op.offsets[port.name])
        result = call.write(view, [words], Tensor(like.name, shape or (1,), like.dtype))
        call.program.declared[result] = call.program.declared.get(like, like.dtype)
        results.append(call.reshape(result, shape))
    return results


def only_tensors(values: Sequence[Value]) -> list[Tensor]:
    found = [value for value in values if isinstance(value, Tensor)]
    if len(found) < len(values):
        reason = "a sequence or an optional goes into or out of a body that runs as the data says"
        raise Unsupported(reason, "Use tensors of fixed shape, such as a loop's scan outputs")
    return found


def carried_on(before: Sequence[Tensor], results: list[Tensor]) -> list[Tensor]:
    """A turn's results, of which the first must be able to replace what it was given."""
    require([t.dtype for t in before] == [t.dtype for t in results[: len(before)]], "a carried value changes its type")
    for old, new in zip(before, results, strict=False):
        if old.shape != new.shape:
            reason = f'a turn changes the shape of "{old.name}" from {list(old.shape)} to {list(new.shape)}'
            raise Unsupported(reason, "Carry a tensor of fixed shape, or collect the rows as a scan output")
    return results


def _check_passable(call: Call, tensors: Sequence[Tensor]) -> None:
    refuse_lists(call.given(*tensors))
    for tensor in tensors:
        check_run_time_type(tensor.dtype)
        if not tensor.count:
            raise Unsupported("an empty tensor goes into or out of its body", "Remove that tensor from the model")
