"""Folds padding with zeros into the windows of the nodes that read it."""

from dataclasses import replace

from onnx2c_edge.graph import AveragePool, Conv, Graph, Node, Pad, Reshape, Tensor, Transpose
from onnx2c_edge.passes.axes import axis_after
from onnx2c_edge.passes.editing import joined_origins, rebuild


def fold_padding(graph: Graph) -> Graph:
    """Fires on a Pad that only adds real zeros around an image, even with Reshapes and Transposes in between.

    Never for MaxPool, where a zero could win and the window's own padding can't. The Pad is left for other readers.
    """
    producers = dict(graph.producers)
    nodes: list[Node] = []
    for node in graph.nodes:
        while folded := _fold_one(node, producers):
            *moves, node = folded
            nodes += moves
            producers.update((move.output, move) for move in moves)
        nodes.append(node)
    return rebuild(graph, nodes)


def _fold_one(node: Node, producers: dict[Tensor, Node]) -> list[Node] | None:
    """The moves that follow the Pad, repeated on the tensor before it, and then the node with its new window."""
    if not isinstance(node.op, Conv | AveragePool):
        return None
    moves: list[Node] = []
    pad = producers.get(node.inputs[0])
    while pad and isinstance(pad.op, Reshape | Transpose):
        moves.append(pad)
        pad = producers.get(pad.inputs[0])
    if pad is None or (sides := _zero_padding(pad)) is None:
        return None

    source, nodes = pad.inputs[0], []
    for move in reversed(moves):
        moved = {axis_after(move, axis): widths for axis, widths in sides.items()}
        if None in moved:
            return None
        sides = {axis: widths for axis, widths in moved.items() if axis is not None}
        shape = tuple(size - sum(sides.get(axis, ())) for axis, size in enumerate(move.output.shape))
        nodes.append(replace(move, inputs=(source,), output=replace(move.output, shape=shape)))
        source = nodes[-1].output
    if not sides.keys() <= {1, 2}:
        return None
    rows, columns = (old + sides.get(axis, (0, 0))[0] for axis, old in enumerate(node.op.window.padding, 1))
    op = replace(node.op, window=replace(node.op.window, padding=(rows, columns)))
    return [*nodes, Node(op, (source,), node.output, joined_origins(node, pad))]


def _zero_padding(node: Node) -> dict[int, tuple[int, int]] | None:
    """The widths before and after each padded axis, if the node adds zeros and crops nothing."""
    op, source, output = node.op, node.inputs[0], node.output
    if not isinstance(op, Pad) or op.mode != "constant":
        return None
    if op.value != source.zero_point or source.quantization != output.quantization:
        return None
    sides = [
        (before, new - old - before) for before, old, new in zip(op.before, source.shape, output.shape, strict=True)
    ]
    return {axis: widths for axis, widths in enumerate(sides) if any(widths)} if min(map(min, sides)) >= 0 else None
