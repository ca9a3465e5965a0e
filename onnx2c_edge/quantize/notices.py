"""What a user should know about a quantised graph."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from onnx2c_edge.graph import Concat, Elementwise, Graph, Node, Quantization, Tensor
from onnx2c_edge.quantize.recipe import Weights

_FEWEST_STEPS = 4  # an operand that moves the result by less than this is as good as erased
_MOST_NAMED = 3


def erased_operands(graph: Graph) -> Iterator[str]:
    for node in graph.every_node:
        if not (isinstance(node.op, Elementwise) and node.op.function == "add" and node.op.rescale):
            continue
        gain, operand = min(zip(map(abs, node.op.gains), node.inputs, strict=True), key=lambda pair: pair[0])
        steps = 255 * gain / 2**node.op.rescale.shift
        if steps < _FEWEST_STEPS and operand.value is None:  # a small constant is only a small bias
            yield _erasure(node, operand, steps)


def erased_parts(graph: Graph, chosen: Mapping[Tensor, Quantization]) -> Iterator[str]:
    """For a graph in float form, where a Concat's inputs still show their own ranges."""
    for node in graph.nodes:
        if isinstance(node.op, Concat) and node.output in chosen and chosen[node.output].bits == 8:
            for part in (part for part in node.inputs if part in chosen):
                if (steps := 255 * chosen[part].scale / chosen[node.output].scale) < _FEWEST_STEPS:
                    yield _erasure(node, part, steps)


def _erasure(node: Node, operand: Tensor, steps: float) -> str:
    return (
        f'{node.where} all but erases its operand "{operand.name}", whose whole range is {steps:.2g} of the'
        " result's 255 steps. If it matters, bring the operands to like ranges, or build in float32"
    )


def widened(graph: Graph, tensors: Collection[Tensor], weights: Mapping[Tensor, Weights]) -> Iterator[str]:
    inputs = [f'input "{port.name}"' for port in graph.given if port.tensor in tensors]
    if places := inputs + [node.where for node in graph.every_node if node.output in tensors]:
        yield f"to keep what int8 would lose, int16 holds the values of {some(places)}"
    if places := [node.where for node in graph.every_node if weights.get(node.output, Weights()).bits == 16]:
        yield f"to keep what int8 would lose, int16 holds the weights of {some(places)}"


def some(places: Iterable[str]) -> str:
    names = list(dict.fromkeys(places))
    listed = ", ".join(names[:_MOST_NAMED])
    return f"{listed} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else listed
