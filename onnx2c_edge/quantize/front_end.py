"""The tensors around a Fourier transform that calibration leaves in float32.

Speech spans 60 dB or more, so its power spans twelve decades, and the logarithm that follows makes the quietest of
them matter as much as the loudest. Neither int8 nor int16 holds that.
"""

from onnx2c_edge.graph import Clip, Conv, Elementwise, Formula, Fourier, Graph, Node, Reduce, Tensor
from onnx2c_edge.quantize.forms import SELECTIONS

_COMPRESSING = ("log", "log1p", "sqrt", "pow")


def front_end(graph: Graph) -> set[Tensor]:
    """Samples on their way from an input to a transform, and its bins up to the last logarithm, root or filter bank."""
    samples, bins = {port.tensor for port in graph.inputs}, set[Tensor]()
    for node in graph.every_node:
        sources = [tensor for tensor in node.data_inputs if tensor.value is None]
        if isinstance(node.op, Fourier) and node.op.kind in ("forward", "power"):
            bins.add(node.output)
        elif _is_plain(node) and samples.issuperset(sources):
            samples.add(node.output)
        elif (_is_plain(node) or _is_filter_bank(node)) and not bins.isdisjoint(sources) and not _takes_log(node):
            bins.add(node.output)
    kept: set[Tensor] = set()
    for node in reversed(list(graph.every_node)):
        if isinstance(node.op, Fourier) or node.output in kept:
            kept |= {tensor for tensor in node.inputs if tensor in samples or tensor in bins}
        elif _is_filter_bank(node) or _applies(node, _COMPRESSING):
            kept |= bins.intersection(node.inputs)
    return kept


def _is_plain(node: Node) -> bool:
    """No layer of a network: at most a filter of one channel, such as pre-emphasis."""
    if isinstance(node.op, Conv):
        return node.op.weights.shape[3] == 1 and node.op.groups == len(node.op.weights)
    return isinstance(node.op, (*SELECTIONS, Elementwise, Formula, Clip, Reduce))


def _is_filter_bank(node: Node) -> bool:
    return isinstance(node.op, Conv) and bool(node.op.weights.min() >= 0)


def _takes_log(node: Node) -> bool:
    return _applies(node, _COMPRESSING[:2])


def _applies(node: Node, functions: tuple[str, ...]) -> bool:
    return isinstance(node.op, Formula) and any(step.function in functions for step in node.op.steps)
