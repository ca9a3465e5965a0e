"""Finds the float inputs that are masks, and reads those of attention as flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import Dataset
from onnx2c_edge.data.masks import MASKED, mask_holders
from onnx2c_edge.data.paging import blocks
from onnx2c_edge.graph import (
    BOOL,
    FLOAT32,
    INT8,
    INT32,
    Array,
    Formula,
    Graph,
    MaskedSoftmax,
    MaxPool,
    Node,
    Rank,
    Reduce,
    Softmax,
    Tensor,
    where,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.graph.ports import Mask
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import is_move
from onnx2c_edge.passes.formulas import is_uniform
from onnx2c_edge.passes.masks import recognise_masks

_HALF = 0x3F000000  # the bits of 0.5
_IS_SET = Formula((operand(0, FLOAT32).bit_cast(INT32) & 0x7FFFFFFF) > _HALF)
_LOPSIDED = 100
_USUAL_FILLS = (-1e9, -np.inf)


@dataclass(frozen=True)
class _Seen:
    """Of an input's values other than 0."""

    least: float
    greatest: float

    @property
    def only_zeros(self) -> bool:
        return self.least > self.greatest

    def stand_ins(self, *, guesses_fill: bool) -> Sequence[float]:
        """The values of which one may stand for them all."""
        if self.only_zeros:
            return (1.0, *_USUAL_FILLS) if guesses_fill else (1.0,)
        is_flag = self.least == self.greatest and abs(self.least) == 1
        return (self.greatest,) if is_flag or self.greatest <= MASKED else ()


def with_mask_inputs(graph: Graph, calibration: Dataset, *, guesses_fill: bool) -> Graph:
    """Marks their ports.

    Where the data has 0 and one other kind of value, and these decide what a softmax keeps, all that reads the input
    then reads a test of its bits, which needs no float arithmetic.

    An added mask of which the data has only 0 could hold any fill, or a bias. It stays float32, unless `guesses_fill`.
    """
    live = remove_dead_code(graph)
    floats = (port for port in graph.given if port.tensor.dtype == FLOAT32)
    seen = {port.tensor: found for port in floats if (found := _seen_in(calibration.array_for(graph, port)))}
    tried = {tensor: values for tensor, found in seen.items() if (values := found.stand_ins(guesses_fill=guesses_fill))}
    flags = _flags_among(live, tried)
    masks = {tensor: Mask(value, is_flags=True) for tensor, value in flags.items()}
    for tensor, found in seen.items():
        if tensor not in flags and _is_added_mask(live, tensor, found):
            masks[tensor] = Mask(-np.inf if found.only_zeros else found.least, is_flags=False)
    graph = _as_flags(graph, flags) if flags else graph
    return replace(graph, inputs=tuple(replace(port, mask=masks.get(port.tensor)) for port in graph.inputs))


@np.errstate(over="ignore")
def _seen_in(array: Array) -> _Seen | None:
    """None if it holds no numbers, which is refused when it is read."""
    least, greatest = np.inf, -np.inf
    if array.dtype.kind not in "biuf":
        return None
    for _, block in blocks(np.atleast_1d(array)):
        others = block[block != 0].astype(FLOAT32)
        least, greatest = np.min(others, initial=least), np.max(others, initial=greatest)
    return _Seen(float(least), float(greatest))


def _is_added_mask(graph: Graph, tensor: Tensor, seen: _Seen) -> bool:
    """Its least value dwarfs its greatest. Or it is all 0, and is added to what a maximum is then taken of."""
    if seen.only_zeros:
        holders = mask_holders(graph, tensor) - {tensor}
        takers = (node for node in graph.every_node if isinstance(node.op, MaxPool | Rank | Reduce | Softmax))
        return any(node.inputs[0] in holders for node in takers)
    return seen.least <= min(MASKED, -_LOPSIDED * seen.greatest) and bool(mask_holders(graph, tensor))


def _flags_among(graph: Graph, tried: Mapping[Tensor, Sequence[float]]) -> dict[Tensor, float]:
    """Masks that are combined are only recognised together, so each turn tries a value for every one."""
    chosen, settled = dict[Tensor, float](), set[Tensor]()
    for turn in range(max(map(len, tried.values()), default=0)):
        chosen |= {t: values[turn] for t, values in tried.items() if t not in settled and turn < len(values)}
        settled = _masking(_as_flags(graph, chosen))
    return {tensor: value for tensor, value in chosen.items() if tensor in settled}


@dataclass(frozen=True, eq=False)
class _Choice:
    flag: Tensor
    values: Array  # where it is false, and where it is true


def _as_flags(graph: Graph, others: dict[Tensor, float]) -> Graph:
    """Every function of such an input alone becomes a choice between two numbers."""
    nodes, choices, stand_ins = list[Node](), dict[Tensor, _Choice](), dict[Tensor, Tensor]()
    for tensor, other in others.items():
        origins = graph.consumers[tensor][0].origins if graph.consumers[tensor] else ()
        stand_ins[tensor], flag = replace(tensor), Tensor(tensor.name, tensor.shape, BOOL)
        choices[stand_ins[tensor]] = choice = _Choice(flag, np.array([0, other], FLOAT32))
        nodes += Node(_IS_SET, (tensor,), flag, origins), Node(_choosing(choice), (flag,), stand_ins[tensor], origins)
    for old in graph.nodes:
        node = replace(old, inputs=tuple(stand_ins.get(tensor, tensor) for tensor in old.inputs))
        variables = {tensor for tensor in node.inputs if tensor.value is None}
        if len(variables) != 1 or (known := choices.get(source := variables.pop())) is None:
            nodes.append(node)
            continue
        if is_move(node):
            choice = replace(known, flag=Tensor(node.output.name, node.output.shape, BOOL))
            nodes.append(replace(node, inputs=(known.flag, *node.inputs[1:]), output=choice.flag))
        elif node.is_elementwise and source.shape == node.output.shape and _has_plain_constants(node):
            choice = replace(known, values=oracle.evaluate_each(node, {source: known.values}))
        else:
            nodes.append(node)
            continue
        choices[node.output] = choice
        nodes.append(replace(node, op=_choosing(choice), inputs=(choice.flag,)))
    return remove_dead_code(replace(graph, nodes=tuple(nodes)))


def _has_plain_constants(node: Node) -> bool:
    return all(tensor.value is None or is_uniform(tensor) for tensor in node.inputs)


def _choosing(choice: _Choice) -> Formula:
    clear, is_set = (number(value, choice.values.dtype) for value in choice.values)
    return Formula(where(operand(0, BOOL), is_set, clear))


def _masking(graph: Graph) -> set[Tensor]:
    """The inputs whose flags change what a softmax keeps."""
    graph = recognise_masks(graph)
    deciding = {node.inputs[1] for node in graph.nodes if isinstance(node.op, MaskedSoftmax)}
    found = set()
    for node in reversed(graph.nodes):
        if node.output not in deciding or _is_no_choice(node):
            continue
        if node.op is _IS_SET:
            found.add(node.inputs[0])
        deciding.update(tensor for tensor in node.inputs if tensor.dtype in (BOOL, INT8))
    return found


def _is_no_choice(node: Node) -> bool:
    if not isinstance(node.op, Formula) or node.op.result.function != "where":
        return False
    _, first, second = node.op.result.arguments
    return first.function == second.function == "number" and first.value == second.value
