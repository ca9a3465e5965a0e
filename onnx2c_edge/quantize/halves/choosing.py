"""As much in half precision as holds the floor, with the margin of a calibrated build."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from onnx2c_edge.errors import Overflow
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.graph import Conv, Graph, Node, Tensor
from onnx2c_edge.quantize.calibrated import Quantized
from onnx2c_edge.quantize.examples import Examples, Sample, spread
from onnx2c_edge.quantize.halves import hazards
from onnx2c_edge.quantize.halves.copies import Copies
from onnx2c_edge.quantize.halves.rewriting import MOVES, has_half_form, with_halves
from onnx2c_edge.quantize.notices import some
from onnx2c_edge.quantize.trials import Trials, outputs_of

_MOST_TRIALS = 24  # for the weights, and again for the arithmetic
_FEW_SAMPLES, _DOUBT = 8, 2.0  # a search first goes by so many, and then asks for so many more decibels

_Trial: TypeAlias = Callable[[frozenset[Tensor], frozenset[Tensor]], Fidelity | None]  # as `with_halves` takes them


class _Judge:
    def __init__(self, graph: Graph, examples: Examples, floor: float, *, made_up: bool) -> None:
        self._floor = floor
        self._trials = Trials(graph, examples, outputs_of(graph, examples.tried), (), (), None)
        loud = max(examples.kept, key=_variety)
        self._copies = Copies(graph, loud, floor, made_up=made_up)

    def __call__(self, built: Graph) -> Fidelity | None:
        """None unless it holds."""
        if not self._copies.hold(built):
            return None
        try:
            score = self._trials(built)
        except Overflow:
            return None
        return score.fidelity if score.sure >= self._floor else None


def _variety(sample: Sample) -> int:
    return sum(len(np.unique(values)) for values in sample)


def in_half_precision(graph: Graph, examples: Examples, floor: float, *, made_up: bool, computes: bool) -> Quantized:
    """Unless the core `computes` in halves, only weights are stored so."""
    kept_whole = dict(hazards.unknown_inputs(graph) if made_up else ())
    kept_whole |= [*hazards.feedback(graph), *hazards.unfit_weights(graph)]
    kept = dict(hazards.out_of_range(graph, examples.alone("Measuring ranges"))) if computes else {}
    kept |= kept_whole
    with_weights = [node.output for node in graph.every_node if _saves_flash(node) and node not in kept_whole]
    able = [node for node in graph.nodes if computes and has_half_form(node)]
    layers = [node.output for node in able if node not in kept and not isinstance(node.op, MOVES)]
    moves = {node.output for node in able if node not in kept} - set(layers)

    def trials(examples: Examples, floor: float) -> _Trial:
        judge = _Judge(graph, examples, floor, made_up=made_up)

        @cache
        def trial(computing: frozenset[Tensor], storing: frozenset[Tensor]) -> Fidelity | None:
            return judge(with_halves(graph, computing | moves, storing)) if computing or storing else Fidelity(math.inf)

        return trial

    trial = trials(examples, floor)
    computing, storing = frozenset(layers), frozenset(with_weights)
    if not trial(computing, storing) and len(examples.kept) > 2 * _FEW_SAMPLES and not graph.states:
        few = Examples(graph, spread(examples.kept, _FEW_SAMPLES), held_back=())
        computing, storing = _search(layers, with_weights, trials(few, floor + _DOUBT))
    if not trial(computing, storing):
        computing, storing = _search(layers, with_weights, trial)
    built = with_halves(graph, computing | moves, storing)
    lost = {*layers, *with_weights} - computing - (storing - set(layers))
    kept = {node: why for node, why in kept.items() if node.products and (node in able or node in kept_whole)}
    kept |= {node: _why_lost(made_up) for node in graph.every_node if node.output in lost and node.products}
    notices = (*_kept_notices(kept), *_general_notices(made_up=made_up, computes=computes))
    return Quantized(built, graph, notices, samples=examples.kept, fidelity=trial(computing, storing), floor=floor)


def _saves_flash(node: Node) -> bool:
    """A depthwise filter has few weights, and would be several times as slow on halves that it had to widen."""
    is_depthwise = isinstance(node.op, Conv) and 1 < node.op.groups == len(node.op.weights)
    return bool(node.products) and not is_depthwise


def _search(
    layers: Sequence[Tensor], with_weights: Sequence[Tensor], trial: _Trial
) -> tuple[frozenset[Tensor], frozenset[Tensor]]:
    """Weights first, and then the arithmetic of the layers whose weights can be halves."""
    storing = _most(with_weights, lambda chosen: trial(frozenset(), chosen) is not None)
    rounded = [tensor for tensor in layers if tensor in storing or tensor not in with_weights]
    return _most(rounded, lambda chosen: trial(chosen, storing) is not None), storing


def _most(candidates: Sequence[Tensor], holds: Callable[[frozenset[Tensor]], bool]) -> frozenset[Tensor]:
    """Takes stretches of them while that holds, and halves any stretch that doesn't."""
    chosen, stretches = frozenset[Tensor](), deque([candidates])
    for _ in range(_MOST_TRIALS):
        if not stretches:
            break
        stretch = stretches.popleft()
        if holds(more := chosen.union(stretch)):
            chosen = more
        elif middle := len(stretch) // 2:
            stretches += stretch[:middle], stretch[middle:]
    return chosen


def _why_lost(made_up: bool) -> str:
    inputs = "made-up inputs" if made_up else "the samples"
    return f"float16 would lose too much of {inputs}, or of fainter ones"


def _kept_notices(kept: Mapping[Node, str]) -> list[str]:
    places = defaultdict(list)
    for node, why in kept.items():
        places[why].append(node.where)
    return [f"{some(at)} will keep float32, because {why}" for why, at in places.items()]


def _general_notices(*, made_up: bool, computes: bool) -> list[str]:
    found = []
    if not computes:
        found.append("this core has no vector arithmetic in float16, so only weights are halves, and sums are float32")
    if made_up:
        found.append(
            "this build is unverified: float16 was judged on made-up inputs, and real ones may fare worse."
            " Check it with verify --data, or give --calibrate DATA to judge by"
        )
    return found
