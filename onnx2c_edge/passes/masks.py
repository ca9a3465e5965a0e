"""Finds attention masks spelled as huge negative scores, which no quantisation could hold beside the real ones."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.masks import MASKED
from onnx2c_edge.graph import (
    BOOL,
    FLOAT32,
    INT8,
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
    Reduce,
    Reshape,
    Shape,
    Softmax,
    Tensor,
    Transpose,
    where,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.passes.flags import Flags, masked_as_one, split_after
from onnx2c_edge.passes.scalings import factor_of
from onnx2c_edge.passes.views import regrouped

_LEAST_FACTOR = 1 / 32  # a masked score that is scaled by this still has no share in a softmax
_BEYOND_SCORES = -1e8  # in float32, a sum with this has lost the score
_MOST_RANKED = 4  # masks of one softmax, whose every combination gets a rank


@dataclass(frozen=True, eq=False)
class _Mask:
    kept: Tensor
    fill: float  # as the softmax meets it
    replaces: bool = False  # what came before, rather than being added to it
    erases: bool = False  # so that masked scores are all alike


def recognise_masks(graph: Graph) -> Graph:
    """For a graph that is about to be calibrated. What it makes needless is left for dead code removal.

    A mask is added to a softmax's scores, or chosen by Where. It is computed from flags and constants.
    Moves and a temperature may lie between it and the softmax.

    Masks may cover a whole row, as for a padded query. With a finite fill the model then shares that row among the keys
    that are masked least, and so does the result. With -inf the model gives NaN, and the result zeros.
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


@np.errstate(over="ignore")
def _offset(masks: Sequence[_Mask], keeps: Sequence[bool]) -> float:
    """What becomes of a score of 0."""
    score = np.float32(0)
    for mask, is_kept in zip(masks, keeps, strict=True):
        if not is_kept:
            score = np.float32(mask.fill) if mask.replaces else score + np.float32(mask.fill)
    return float(score)


def _ranking(masks: Sequence[_Mask]) -> Expression | None:
    """From what each mask keeps to the rank of the score's offset, which is 0 for -inf.

    None unless each offset is so far below the next that it has no share beside it.
    """
    if len(masks) > _MOST_RANKED:
        return None
    offsets = [_offset(masks, keeps) for keeps in itertools.product((False, True), repeat=len(masks))]
    heights = sorted({-math.inf, *offsets})
    if np.diff(heights).min() < -MASKED * _LEAST_FACTOR:
        return None
    ranks = [number(heights.index(offset), INT8) for offset in offsets]
    for place in reversed(range(len(masks))):
        pairs = zip(ranks[::2], ranks[1::2], strict=True)
        ranks = [where(operand(place, BOOL), kept, masked) for masked, kept in pairs]
    return ranks[0]


def _leave_some_of_each_row(masks: Sequence[_Mask]) -> bool:
    """As far as that is known before the run."""
    known = [mask.kept.value for mask in masks if mask.kept.value is not None]
    return len(known) == len(masks) and bool(functools.reduce(np.logical_and, known).any(axis=-1).all())


def _added(kept: Tensor, fill: float) -> _Mask:
    return _Mask(kept, fill, erases=fill <= _BEYOND_SCORES)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._flags = Flags(graph.producers, self._write, masked_as_one)
        self._lower = [Flags(graph.producers, self._write, functools.partial(split_after, count)) for count in (2, 1)]
        self.nodes: list[Node] = []
        self._origins: tuple[Origin, ...] = ()

    def masked(self, softmax: Node) -> Node:
        self._origins = softmax.origins
        scores, masks = self._unmasked(softmax.inputs[0])
        if not masks:
            return softmax
        masks += (_Mask(kept, -math.inf) for kept in softmax.inputs[1:])
        if _leave_some_of_each_row(masks) or all(mask.fill == -math.inf for mask in masks):
            return replace(softmax, op=MaskedSoftmax(), inputs=(scores, self._kept_by_all(masks)))
        if (ranking := _ranking(masks)) is None:
            return softmax
        if erasing := [mask for mask in masks if mask.erases and mask.fill > -math.inf]:
            alike = Formula(where(operand(0, BOOL), operand(1, FLOAT32), 0))
            scores = self._write(alike, [self._kept_by_all(erasing), scores], scores.shape)
        return replace(softmax, op=MaskedSoftmax(), inputs=(scores, self._best_ranked(masks, ranking)))

    def _kept_by_all(self, masks: Sequence[_Mask]) -> Tensor:
        if len(masks) == 1:
            return masks[0].kept
        every = functools.reduce(operator.and_, (operand(place, BOOL) for place in range(len(masks))))
        return self._of_masks(every, masks)

    def _best_ranked(self, masks: Sequence[_Mask], ranking: Expression) -> Tensor:
        ranks = self._of_masks(ranking, masks)
        best = self._write(Reduce("max", (len(ranks.shape) - 1,)), [ranks], (*ranks.shape[:-1], 1))
        rank = operand(0, INT8)
        return self._write(Formula(rank.equals(operand(1, INT8)) & (rank > 0)), [ranks, best], ranks.shape)

    def _of_masks(self, result: Expression, masks: Sequence[_Mask]) -> Tensor:
        flags = [mask.kept for mask in masks]
        return self._write(Formula(result), flags, np.broadcast_shapes(*(flag.shape for flag in flags)))

    def _unmasked(self, tensor: Tensor, factor: float = 1) -> tuple[Tensor, list[_Mask]]:
        """The tensor without its masks, and those in their order. `factor` is applied on the way to the softmax."""
        node = self._graph.maker_of(tensor)
        if node is None:
            return tensor, []
        if found := self._split(node):
            source, own, bias = found
            scores, masks = self._unmasked(source, factor)
            scores = self._write(Elementwise("add"), [scores, bias], scores.shape) if bias else scores
            masks += (replace(mask, fill=mask.fill * factor) for mask in own)
        elif isinstance(node.op, Transpose):
            scores, masks = self._unmasked(node.inputs[0], factor)
            scores = self._transposed(scores, node.op)
            masks = [replace(mask, kept=self._transposed(mask.kept, node.op)) for mask in masks]
        elif factor * factor_of(node) >= _LEAST_FACTOR:
            source = next(t for t in node.inputs if t.value is None)
            scores, masks = self._unmasked(source, factor * factor_of(node))
            scores = self._write(node.op, [scores if t is source else t for t in node.inputs], scores.shape)
        else:
            return tensor, []
        fitted = [
            replace(mask, kept=self._write(Reshape(), [mask.kept], shape))
            for mask in masks
            if (shape := regrouped(scores.shape, mask.kept.shape, tensor.shape)) is not None
        ]
        if not masks or len(fitted) < len(masks):
            return tensor, []
        return self._write(Reshape(), [scores], tensor.shape), fitted

    def _split(self, node: Node) -> tuple[Tensor, list[_Mask], Tensor | None] | None:
        """The scores that the node masks, its masks, and any bias besides."""
        if len(node.inputs) != 2:
            return None
        for index, (scores, mask) in enumerate((node.inputs, node.inputs[::-1])):
            if scores.shape != node.output.shape or scores.value is not None or len(mask.shape) != len(scores.shape):
                continue
            masks, bias = list[_Mask](), None
            match node.op:
                case Elementwise(function="add", clamp=clamp) if clamp == Clamp() and mask.value is not None:
                    masks, bias = self._from_constant(mask)
                case Elementwise(function="add", clamp=clamp) if clamp == Clamp():
                    masks = self._from_flags(mask)
                case Formula(result) if result.function == "where" and mask.dtype == BOOL:
                    masks = self._from_choice(result.arguments, mask, index)
            if masks:
                return scores, masks, bias
        return None

    def _from_constant(self, mask: Tensor) -> tuple[list[_Mask], Tensor | None]:
        assert mask.value is not None
        kept = ~(mask.value <= MASKED)
        if not _is_mask(mask.value, kept):
            return [], None
        bias = np.where(kept, mask.value, np.float32(0))
        found = _added(Tensor(mask.name, mask.shape, BOOL, value=kept), float(mask.value[~kept].max()))
        return [found], replace(mask, value=bias) if bias.any() else None

    def _from_flags(self, mask: Tensor) -> list[_Mask]:
        """A sum of two masks gives up to two more: for where the stronger one masks, and for where both do."""
        known = self._flags.of(mask)
        if not (known and known.flag and known.values.max() == 0 and known.values.min() <= MASKED):
            return []
        found = [_added(self._keeping(known.flag, known.values[1] == 0), float(known.values.min()))]
        for lower in (flags.of(mask) for flags in self._lower):
            if lower and lower.flag and (fill := float(lower.values.min())) < found[-1].fill:
                found.append(replace(_added(self._keeping(lower.flag, lower.values[1] > fill), fill), replaces=True))
        return found

    def _from_choice(self, arguments: tuple[Expression, ...], mask: Tensor, scores: int) -> list[_Mask]:
        condition, *choices = arguments
        if (condition.function, condition.value) != ("operand", 1 - scores):
            return []
        for kept_if, (own, other) in ((True, choices), (False, choices[::-1])):
            if (own.function, own.value, other.function) == ("operand", scores, "number") and other.value <= MASKED:
                return [_Mask(self._keeping(mask, kept_if), other.value, replaces=True, erases=True)]
        return []

    def _keeping(self, flag: Tensor, kept_if: bool) -> Tensor:
        return flag if kept_if else self._write(Formula(~operand(0, BOOL)), [flag], flag.shape)

    def _transposed(self, tensor: Tensor, op: Transpose) -> Tensor:
        return self._write(op, [tensor], tuple(tensor.shape[axis] for axis in op.permutation))

    def _write(self, op: Primitive, inputs: list[Tensor], shape: Shape) -> Tensor:
        dtype = op.result.dtype if isinstance(op, Formula) else inputs[0].dtype
        node = Node(op, tuple(inputs), Tensor(inputs[0].name, shape, dtype), self._origins)
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        if len(values) == len(inputs):
            return replace(node.output, value=oracle.evaluate(node, values))
        self.nodes.append(node)
        return node.output
