"""Joins the norms of several dense layers on one input, as a Gaussian mixture has one for each component."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import FLOAT32, Clamp, Concat, Conv, Graph, Node, Reduce, Reshape, Tensor, Window
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.passes.editing import joined_origins, sole_consumer, spliced

_POWERS = {"l1": 1, "squares": 2, "l2": 2}


def join_norms_of_products(graph: Graph) -> Graph:
    """They become one product and one reduction. Layers that differ only in their biases b share a product Wx, and
    then |Wx + b| is its distance from -b. It fires in float32, where a Concat alone reads the norms.
    """
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Concat) and node.output.dtype == FLOAT32 and len(node.inputs) > 1:
            chains = [_back_to_product(graph, tensor) for tensor in node.inputs]
            rows = math.prod(node.output.shape[: node.op.axis])
            if all(chains) and rows == node.inputs[0].count and len(set(map(_kind, chains))) == 1:
                changed |= {each: [] for chain in chains for each in chain} | {node: _joined(node, chains)}
    return spliced(graph, changed)


def _back_to_product(graph: Graph, tensor: Tensor) -> list[Node]:
    """A dense layer, the norm of its channels, and any Reshapes from there to the tensor."""
    chain: list[Node] = []
    while sole_consumer(graph, tensor) and (node := graph.producers.get(tensor)):
        chain.insert(0, node)
        tensor = node.inputs[0]
        if not isinstance(node.op, Reshape | Reduce):
            break
    match [node.op for node in chain]:
        case [Conv(groups=1, weight_scales=None) as conv, Reduce(axes=(3,)) as norm, *moves]:
            is_plain = conv.window == Window() and conv.clamp == Clamp() and norm.function in _POWERS
            return chain if is_plain and all(isinstance(move, Reshape) for move in moves) else []
    return []


def _kind(chain: Sequence[Node]) -> tuple[object, ...]:
    product, norm, *_ = chain
    assert isinstance(norm.op, Reduce)
    return product.inputs[0], product.output.shape, norm.op.function


def _joined(last: Node, chains: Sequence[Sequence[Node]]) -> list[Node]:
    products, norms = [chain[0] for chain in chains], [chain[1] for chain in chains]
    convs, like, norm = [node.products[0] for node in products], products[0].output, norms[0].op
    assert isinstance(norm, Reduce)
    rows, width, biases = like.count // like.shape[3], like.shape[3], np.stack([conv.bias for conv in convs])
    measure: Distances | Reduce
    if all(np.array_equal(conv.weights, convs[0].weights) for conv in convs):
        centre = np.mean(biases, axis=0)  # which keeps the product small, for its quantisation
        conv, table = replace(convs[0], bias=centre), replace(like, shape=(rows, width))
        measure = Distances(centre - biases, _POWERS[norm.function], root=norm.function == "l2")
        found = replace(last.output, shape=(rows, len(convs)))
    else:
        conv = replace(convs[0], weights=np.concatenate([conv.weights for conv in convs]), bias=biases.ravel())
        table, measure = replace(like, shape=(rows, len(convs), width)), replace(norm, axes=(2,))
        found = replace(last.output, shape=(rows, len(convs), 1))
    product = replace(like, shape=(*like.shape[:3], len(conv.bias)))
    return [
        Node(conv, products[0].inputs, product, joined_origins(*products)),
        Node(Reshape(), (product,), table),
        Node(measure, (table,), found, joined_origins(*norms, last)),
        Node(Reshape(), (found,), last.output, last.origins),
    ]
