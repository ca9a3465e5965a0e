"""Lowers a branch, or one turn of a loop, to a graph of its own, and writes the node that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Branch, Graph, Loop, Node, Port, Reshape, Result, Shape, Tensor
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.faults import Unsupported, check_size, require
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
        scalars = {t: Node(Reshape(), (own[t],), replace(t)) for t in captured if not t.shape}
        seen = own | {tensor: node.output for tensor, node in scalars.items()}

        def ports(side: str, tensors: Sequence[Tensor]) -> tuple[Port, ...]:
            return tuple(
                Port(f"{side}{index}", t.shape, t.dtype, seen.get(t, t), state=index if index < states else None)
                for index, t in enumerate(tensors)
            )

        inputs, count = ports("in", [*self.inputs, *own.values()]), len(self.inputs)
        return Graph(
            (*inputs[:count], *(replace(port, borrowed=True) for port in inputs[count:])),
            ports("out", self.outputs),
            (
                *scalars.values(),
                *(replace(node, inputs=tuple(seen.get(t, t) for t in node.inputs)) for node in self.nodes),
            ),
        )


def outline(
    builder: Builder, inputs: Sequence[tuple[Tensor, Shape]], lower: Callable[[list[Tensor]], Sequence[Tensor]]
) -> Outline:
    """Each input has the type of a tensor, and a shape. `lower` gets a stand-in for each, and gives the outputs."""
    program, first = builder.program, len(builder.program.nodes)
    stored = [builder.stand_in(like, shape or (1,)) for like, shape in inputs]
    builder.check_passable(stored)
    outputs = lower([builder.reshape(tensor, shape) for tensor, (_, shape) in zip(stored, inputs, strict=True)])
    builder.check_passable(outputs)
    nodes, program.nodes[first:] = tuple(program.nodes[first:]), []
    return Outline(tuple(stored), tuple(outputs), nodes)


def write_control(builder: Builder, op: Branch | Loop, inputs: Sequence[Tensor], lowered: Outline) -> list[Tensor]:
    """Its results."""
    body, words = op.bodies[0], op.words(builder.name)
    check_size(words.shape)
    inputs = [builder.reshape(tensor, tensor.shape or (1,)) for tensor in inputs]
    node = Node(op, tuple(inputs), words, (builder.origin,))
    if operations(node) <= _MOST_FOLDED and not any(isinstance(inner.op, Loop) for inner in body.every_node):
        words = builder.write(op, inputs, words)
    else:
        builder.program.nodes.append(node)
    results = []
    for port, like in zip(body.outputs, lowered.outputs, strict=True):
        shape = (op.turns, *like.shape) if isinstance(op, Loop) and port.state is None else like.shape
        view = Result(port.name, op.offsets[port.name])
        result = builder.write(view, [words], builder.stand_in(like, shape or (1,)))
        results.append(builder.reshape(result, shape))
    return results


def write_branch(builder: Builder, condition: Tensor, yes: Outline, no: Outline) -> list[Tensor]:
    """The results of one or the other. They must be alike."""
    captured = list(dict.fromkeys([*yes.captured, *no.captured]))
    return write_control(builder, Branch((yes.closed(captured), no.closed(captured))), [condition, *captured], yes)


def carried_on(before: Sequence[Tensor], results: list[Tensor]) -> list[Tensor]:
    """A turn's results, of which the first must be able to replace what it was given."""
    require([t.dtype for t in before] == [t.dtype for t in results[: len(before)]], "a carried value changes its type")
    for old, new in zip(before, results, strict=False):
        if old.shape != new.shape:
            reason = f'a turn changes the shape of "{old.name}" from {list(old.shape)} to {list(new.shape)}'
            raise Unsupported(reason, "Carry a tensor of fixed shape, or collect the rows as a scan output")
    return results
