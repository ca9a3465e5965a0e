"""Spells out primitives that have no integer form in others that have one."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import (
    FLOAT32,
    Clamp,
    Conv,
    Elementwise,
    Formula,
    Graph,
    Node,
    Pad,
    Reduce,
    Slice,
    Softmax,
    Tensor,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import joined_origins, rebuild, spliced
from onnx2c_edge.quantize.front_end import integer_transforms, samples_of


def without_log_sums(graph: Graph) -> Graph:
    """LogSumExp(x) is max(x) - log(max(Softmax(x))), and exp(x - LogSumExp(x)) is that same Softmax."""
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not (isinstance(node.op, Reduce) and node.op.function == "log_sum_exp" and node.output.dtype == FLOAT32):
            continue
        x, largest, origins = node.inputs[0], replace(node.op, function="max"), node.origins
        if largest.axes != (len(x.shape) - 1,) or x.value is not None:
            continue
        shares = Tensor(f"{node.output.name}/shares", x.shape)
        if chain := next(_shares(graph, node), None):
            shares, origins, changed[chain[1]] = chain[1].output, joined_origins(node, *chain), []
        peak, share, logarithm = (Tensor(f"{node.output.name}/{n}", node.output.shape) for n in ("max", "share", "log"))
        changed[node] = [
            Node(Softmax(), (x,), shares, origins),
            Node(largest, (x,), peak, node.origins),
            Node(largest, (shares,), share, node.origins),
            Node(Formula(operand(0, FLOAT32).apply("log")), (share,), logarithm, node.origins),
            Node(Elementwise("sub"), (peak, logarithm), node.output, node.origins),
        ]
    if not changed:
        return graph
    return remove_dead_code(spliced(graph, changed))


def _shares(graph: Graph, log_sum: Node) -> Iterator[tuple[Node, Node]]:
    """Each Sub and Exp that make probabilities of its input."""
    for node in graph.consumers[log_sum.output]:
        subtracts = isinstance(node.op, Elementwise) and (node.op.function, node.op.clamp) == ("sub", Clamp())
        if subtracts and node.inputs == (log_sum.inputs[0], log_sum.output):
            yield from ((node, reader) for reader in graph.consumers[node.output] if _is_exp(reader, node.output))


def _is_exp(node: Node, source: Tensor) -> bool:
    is_exp = isinstance(node.op, Formula) and node.op.is_only("exp")
    return is_exp and node.inputs == (source,) and node.output.shape == source.shape


def without_divisions(graph: Graph) -> Graph:
    """A quotient is a product with a table of reciprocals. That is coarser, so it is only for a ban on float."""

    def spelled(node: Node) -> list[Node]:
        if not (isinstance(node.op, Elementwise) and node.op.function == "div") or node.inputs[1].value is not None:
            return [node]
        dividend, divisor = node.inputs
        if dividend.value is not None and dividend.count == 1:  # it is a table already
            return [node]
        reciprocal = Tensor(f"{node.output.name}/reciprocal", divisor.shape)
        return [
            Node(Formula(1 / operand(0, FLOAT32)), (divisor,), reciprocal, node.origins),
            replace(node, op=replace(node.op, function="mul"), inputs=(dividend, reciprocal)),
        ]

    return rebuild(graph, (new for node in graph.nodes for new in spelled(node)))


def without_emphasis_filters(graph: Graph) -> Graph:
    """A filter of two taps before a transform is a sum of two slices, which can give int32 as no convolution can."""
    samples = samples_of(graph, (node for node, _ in integer_transforms(graph)))

    def spelled(node: Node) -> list[Node]:
        op, source, output = node.op, node.inputs[0], node.output
        if not (output in samples and output.dtype == FLOAT32 and isinstance(op, Conv)):
            return [node]
        if op.weights.size != 2 or output.shape[3] != 1 or op.clamp != Clamp() or op.weight_scales is not None:
            return [node]
        window, nodes = op.window, list[Node]()
        shape = (output.shape[0], window.reach(0, output.shape[1]), window.reach(1, output.shape[2]), 1)
        if any(window.padding) or shape != source.shape:
            nodes.append(Node(Pad((0, *window.padding, 0)), (source,), source := Tensor(source.name, shape)))
        taps = [Tensor(f"{output.name}/{name}", output.shape) for name in ("earlier", "later")]
        for tap, start in zip(taps, ((0, 0), (window.span(0) - 1, window.span(1) - 1)), strict=True):
            nodes.append(Node(Slice((0, *start, 0), (1, *window.stride, 1)), (source,), tap))
        earlier, later = (operand(i, FLOAT32) * float(weight) for i, weight in enumerate(op.weights.flat))
        nodes.append(Node(Formula(earlier + later + float(op.bias[0])), tuple(taps), output))
        return [replace(each, origins=node.origins) for each in nodes]

    return rebuild(graph, (new for node in graph.nodes for new in spelled(node)))
