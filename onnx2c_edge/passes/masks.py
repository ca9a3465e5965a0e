"""Finds attention masks spelled as huge negative scores, which no quantisation could hold beside the real ones."""

from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.masks import MASKED
from onnx2c_edge.graph import (
    BOOL,
    FLOAT32,
    Array,
    Clamp,
    Elementwise,
    Expression,
    Formula,
    Graph,
    MaskedSoftmax,
    Node,
    Origin,
    Primitive,
    Reshape,
    Shape,
    Softmax,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.flags import Flags
from onnx2c_edge.passes.scalings import factor_of
from onnx2c_edge.passes.views import regrouped

_LEAST_FACTOR = 1 / 32  # a masked score that is scaled by this still has no share in a softmax
_BEYOND_SCORES = -1e8  # in float32, a sum with this has lost the score


def recognise_masks(graph: Graph) -> Graph:
    """For a graph that is about to be calibrated. What it makes needless is left for dead code removal.

    A mask is added to a softmax's scores, or chosen by Where. It is computed from flags and constants.
    Moves and a temperature may lie between it and the softmax.

    A row that flags mask throughout, as for a padded query, then gives zeros. The model gives NaN there, or shares
    among keys that it was told to ignore. Calibration holds the result to the model, and so sees if such a row counts.
    """
    finder = _Finder(graph)
    for node in graph.nodes:
        is_softmax = isinstance(node.op, MaskedSoftmax) or (isinstance(node.op, Softmax) and not node.op.logarithm)
        finder.nodes.append(finder.masked(node) if is_softmax and node.output.dtype == FLOAT32 else node)
    return replace(graph, nodes=tuple(finder.nodes))


def _is_mask(constant: Array, kept: Array) -> bool:
    """Whether what is not kept has no share in the softmax, whatever the scores."""
    if kept.all() or constant[kept].min(initial=0) < MASKED / 2:  # no gap between the two kinds
        return False
    if np.isfinite(constant[~kept.any(axis=-1)]).any():  # lowering a whole row changes nothing
        return False
    # A number for each class may be the intercept of a linear model on unscaled features, which its scores make up for.
    masked, is_one_line = constant[~kept], constant.size in constant.shape
    is_fill = not constant[kept].any() and (masked == np.rint(masked)).all()
    return bool(not is_one_line or is_fill or masked.max() <= _BEYOND_SCORES)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._flags = Flags(graph.producers, self._write)
        self.nodes: list[Node] = []
        self._origins: tuple[Origin, ...] = ()

    def masked(self, softmax: Node) -> Node:
        self._origins = softmax.origins
        scores, masks = self._unmasked(softmax.inputs[0])
        if not masks:
            return softmax
        kept, *others = (*softmax.inputs[1:], *masks)
        for mask in others:
            both = Formula(operand(0, BOOL) & operand(1, BOOL))
            kept = self._write(both, [kept, mask], np.broadcast_shapes(kept.shape, mask.shape))
        return replace(softmax, op=MaskedSoftmax(), inputs=(scores, kept))

    def _unmasked(self, tensor: Tensor, factor: float = 1) -> tuple[Tensor, list[Tensor]]:
        """The tensor without its masks, and what each of them keeps. `factor` is applied on the way to the softmax."""
        node = self._graph.maker_of(tensor)
        if node is None:
            return tensor, []
        if found := self._split(node):
            source, mask, bias = found
            scores, masks = self._unmasked(source, factor)
            scores = self._write(Elementwise("add"), [scores, bias], scores.shape) if bias else scores
            masks.append(mask)
        elif isinstance(node.op, Transpose):
            order = node.op.permutation
            scores, masks = self._unmasked(node.inputs[0], factor)
            scores, *masks = (self._write(node.op, [t], tuple(t.shape[a] for a in order)) for t in (scores, *masks))
        elif factor * factor_of(node) >= _LEAST_FACTOR:
            source = next(t for t in node.inputs if t.value is None)
            scores, masks = self._unmasked(source, factor * factor_of(node))
            scores = self._write(node.op, [scores if t is source else t for t in node.inputs], scores.shape)
        else:
            return tensor, []
        shapes = [shape for mask in masks if (shape := regrouped(scores.shape, mask.shape, tensor.shape)) is not None]
        if not masks or len(shapes) < len(masks):
            return tensor, []
        fitted = [self._write(Reshape(), [mask], shape) for mask, shape in zip(masks, shapes, strict=True)]
        return self._write(Reshape(), [scores], tensor.shape), fitted

    def _split(self, node: Node) -> tuple[Tensor, Tensor, Tensor | None] | None:
        """The scores that the node masks, what it keeps, and any bias besides."""
        if len(node.inputs) != 2:
            return None
        for index, (scores, mask) in enumerate((node.inputs, node.inputs[::-1])):
            if scores.shape != node.output.shape or scores.value is not None or len(mask.shape) != len(scores.shape):
                continue
            kept, bias = None, None
            match node.op:
                case Elementwise(function="add", clamp=clamp) if clamp == Clamp() and mask.value is not None:
                    kept, bias = self._from_constant(mask)
                case Elementwise(function="add", clamp=clamp) if clamp == Clamp():
                    kept = self._from_flags(mask)
                case Formula(result) if result.function == "where" and mask.dtype == BOOL:
                    kept = self._from_choice(result.arguments, mask, index)
            if kept:
                return scores, kept, bias
        return None

    def _from_constant(self, mask: Tensor) -> tuple[Tensor | None, Tensor | None]:
        assert mask.value is not None
        kept = ~(mask.value <= MASKED)
        if not _is_mask(mask.value, kept):
            return None, None
        bias = np.where(kept, mask.value, np.float32(0))
        return Tensor(mask.name, mask.shape, BOOL, value=kept), replace(mask, value=bias) if bias.any() else None

    def _from_flags(self, mask: Tensor) -> Tensor | None:
        known = self._flags.of(mask)
        if not (known and known.flag and known.values.max() == 0 and known.values.min() <= MASKED):
            return None
        return known.flag if known.values[1] == 0 else self._write(Formula(~operand(0, BOOL)), [known.flag], mask.shape)

    def _from_choice(self, arguments: tuple[Expression, ...], mask: Tensor, scores: int) -> Tensor | None:
        condition, *choices = arguments
        if (condition.function, condition.value) != ("operand", 1 - scores):
            return None
        for kept_if, (own, other) in ((True, choices), (False, choices[::-1])):
            if (own.function, own.value, other.function) == ("operand", scores, "number") and other.value <= MASKED:
                return mask if kept_if else self._write(Formula(~operand(0, BOOL)), [mask], mask.shape)
        return None

    def _write(self, op: Primitive, inputs: list[Tensor], shape: Shape) -> Tensor:
        dtype = op.result.dtype if isinstance(op, Formula) else inputs[0].dtype
        node = Node(op, tuple(inputs), Tensor(inputs[0].name, shape, dtype), self._origins)
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        if len(values) == len(inputs):
            return replace(node.output, value=oracle.evaluate(node, values))
        self.nodes.append(node)
        return node.output
