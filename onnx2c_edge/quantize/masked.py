"""Tensors that hold the huge numbers with which a model or an input masks elements. They stay float32."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from onnx2c_edge.data.masks import mask_holders
from onnx2c_edge.graph import Formula, Graph, Node, Pad, Result, Tensor
from onnx2c_edge.quantize.notices import some

_AS_GOOD_AS_INFINITE = 1e30  # exporters also mask with float32's lowest number


class MaskedTensors:
    """Tells the model's own infinities from those of a bad sample, as the values of each run pass by."""

    def __init__(self, graph: Graph) -> None:
        masks = [port for port in graph.inputs if port.mask]
        self.found = {tensor for port in masks for tensor in (port.tensor, *mask_holders(graph, port.tensor))}
        self._added = [f'input "{port.name}"' for port in masks if port.mask and not port.mask.is_flags]
        self._makers = {node.output: node for node in graph.every_node}
        self._inputs = {port.tensor for port in graph.inputs}

    def notes(self, tensor: Tensor, low: float, high: float) -> bool:
        """Whether it is one, now that it has had this range."""
        if _is_endless([low, high]) and tensor not in self._inputs:
            maker = self._makers.get(tensor)  # none for a body's input, which like a result only passes values on
            if not maker or isinstance(maker.op, Result) or _masks(maker) or not self.found.isdisjoint(maker.inputs):
                self.found.add(tensor)
        return tensor in self.found

    def notices(self) -> Iterator[str]:
        if places := [node.where for tensor, node in self._makers.items() if tensor in self.found and _masks(node)]:
            yield (
                f"no scale holds the infinite or huge constant of {some(places)}, so what it reaches stays float32."
                " Mask with a number near the data's own range, and it can be integer"
            )
        if self._added:
            yield (
                f"no scale holds the infinite or huge values with which {some(self._added)} masks, so what they reach"
                " stays float32. It can be integer if a softmax takes the mask, and the samples show it to hold only 0"
                " and such a value"
            )


def _masks(node: Node) -> bool:
    constants = [tensor.value for tensor in node.inputs if tensor.value is not None and tensor.is_float]
    steps = node.op.steps if isinstance(node.op, Formula) else ()
    numbers = [step.value for step in steps if step.function == "number"]
    return any(map(_is_endless, [*constants, numbers, node.op.value if isinstance(node.op, Pad) else 0]))


def _is_endless(values: ArrayLike) -> bool:
    return not (np.abs(values) < _AS_GOOD_AS_INFINITE).all()
