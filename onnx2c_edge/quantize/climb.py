"""Leaves int8 only as far as it takes for a build to give the model's answers.

It finds the lowest rung that would do if taken whole: int16, int16 weights, or float32. That rung's steps are ranked by
what each one's error alone does to the float model's outputs, for its cost. Bisection takes enough of them, and any
that turn out to be needless are dropped again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from onnx2c_edge.errors import Refusal
from onnx2c_edge.fidelity import FLOOR_DB
from onnx2c_edge.graph import Formula, Graph, Tensor
from onnx2c_edge.quantize.byte_weights import with_byte_weights
from onnx2c_edge.quantize.calibrated import Calibrated
from onnx2c_edge.quantize.examples import work
from onnx2c_edge.quantize.floats import float_layers
from onnx2c_edge.quantize.forms import has_integer_form
from onnx2c_edge.quantize.leeway import holds_its_scales
from onnx2c_edge.quantize.probes import Probes
from onnx2c_edge.quantize.recipe import Recipe, Types
from onnx2c_edge.quantize.steps import Step, activation_steps, float_steps, ranked, taking, weight_steps
from onnx2c_edge.quantize.trials import UNBUILT, Score, Trials
from onnx2c_edge.quantize.widening import Group, wide_results

_NEAR_THE_BEST, _FLOAT_AIM = 1.0, 2.0  # decibels; no more of an aim is worth floating point
_PROBING, _PRUNING = 3e9, 4e9  # the work that each may take
_MOST_PRUNED = 48
_TOP_UP = 1 / 8  # of the cost of the tensors that must be int16


@dataclass(frozen=True)
class Demands:
    """What a build must reach, and with what. Each ban is the option that makes it, as a message names it."""

    floor: float = FLOOR_DB
    is_given: bool = False  # by the user, so that it holds narrow weights too
    all_int16: bool = False
    bans_int16: str | None = None
    bans_wide_weights: str | None = None
    bans_float: str | None = None
    byte_weights: bool = False  # in the layers that run in float32
    is_replaceable: bool = False
    types: Types | None = None  # those of code that exists already


class Climb:
    """Over the recipes of one calibration."""

    def __init__(self, calibrated: Calibrated, trials: Trials, demands: Demands) -> None:
        self.calibrated, self._trials, self._demands = calibrated, trials, demands
        self._barred = _read_in_float(calibrated) if demands.bans_float else frozenset()
        self.plainest = self.start = Recipe(calibrated.plainest(int16=demands.all_int16).wide - self._barred)
        if not demands.bans_int16:
            wanted = wide_results(calibrated.graph, calibrated.calibration, calibrated.groups)
            self.start = Recipe((self.start.wide | wanted) - self._barred)
        if not (demands.bans_int16 or demands.bans_wide_weights):
            self.start = _with_decisive_weights(calibrated, self.start)
        if demands.is_replaceable and not demands.bans_float:
            floats = frozenset(node.output for node in calibrated.integer_nodes if holds_its_scales(node))
            self.plainest, self.start = replace(self.plainest, floats=floats), replace(self.start, floats=floats)
        self._scores: dict[frozenset[tuple[object, ...]], Score] = {}

    def judged(self, built: Graph) -> Score:
        return self._trials(with_byte_weights(built)[0] if self._demands.byte_weights else built)

    def score(self, steps: Sequence[Step]) -> Score:
        key = frozenset((step.kind, step.tensors) for step in steps)
        if key not in self._scores:
            try:
                self._scores[key] = self.judged(self.calibrated.trial(taking(self.start, steps)))
            except Refusal:
                self._scores[key] = UNBUILT
        return self._scores[key]

    @cached_property
    def wider(self) -> list[Step]:
        """Every step to int16 activations that is allowed."""
        steps = [] if self._demands.bans_int16 else activation_steps(self.calibrated, self.start)
        return [step for step in steps if step.tensors.isdisjoint(self._barred)]

    @cached_property
    def integer_steps(self) -> list[Step]:
        banned = self._demands.bans_int16 or self._demands.bans_wide_weights
        return self.wider if banned else [*self.wider, *weight_steps(self.calibrated, self.start)]

    @property
    def every_step(self) -> list[Step]:
        return [*self.integer_steps, *([] if self._demands.bans_float else float_steps(self.calibrated))]

    def reaching(self, floor: float, aim: float) -> list[Step] | None:
        """Steps of the lowest rung that holds the floor, until it has the aim or nearly all that it can give."""
        if self.score([]).sure >= (aim if self.calibrated.graph.states else floor):
            return []
        for steps in (self.wider, self.integer_steps):
            if (best := self.score(steps).sure) >= floor:
                target = max(floor, min(aim, best - _NEAR_THE_BEST))
                return self._topped_up(self._pruned(self._enough([], self._ranked(steps, []), target), target), floor)
        if self._demands.bans_float or (best := self.score(self.every_step).sure) < floor:
            return None
        target, integers = max(floor, min(aim, floor + _FLOAT_AIM, best - _NEAR_THE_BEST)), self.integer_steps
        floats = self._enough(integers, self._ranked(float_steps(self.calibrated), integers), target)
        floats = self._pruned(floats, target, kept=integers)
        # Wider integers are worth the rest of the aim.
        target = max(target, min(aim, self.score([*floats, *integers]).sure - _NEAR_THE_BEST))
        needed = self._enough(floats, self._ranked(integers, []), target)
        return self._topped_up([*floats, *self._pruned(needed, target, kept=floats)], floor)

    def most_wanted(self) -> tuple[Step, str] | None:
        """The banned step that would do the most, with the option that bans it."""
        demands, taken = self._demands, self.integer_steps
        weights = weight_steps(self.calibrated, self.start)
        if demands.bans_float and self.score([*self.wider, *weights]).fidelity.decibels < demands.floor:
            weights = []  # they would not be enough
        for ban, steps in (
            (demands.bans_int16, activation_steps(self.calibrated, self.start)),
            (demands.bans_wide_weights, weights),
            (demands.bans_float, float_steps(self.calibrated)),
        ):
            if ban and steps:
                return max(self._ranked(steps, taken), key=lambda step: step.effect), ban
        return None

    def most_needed_after(self, recipe: Recipe) -> Step | None:
        """The step beyond the recipe that would do the most."""
        steps = [*activation_steps(self.calibrated, recipe), *weight_steps(self.calibrated, recipe)]
        return max(ranked(steps, self.calibrated, recipe, self._probes), key=lambda step: step.effect, default=None)

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.calibrated.graph, self._trials.samples, _PROBING)

    def _ranked(self, steps: Sequence[Step], taken: Sequence[Step]) -> list[Step]:
        return ranked(steps, self.calibrated, taking(self.start, taken), self._probes)

    def _enough(self, kept: Sequence[Step], ladder: list[Step], target: float) -> list[Step]:
        """By bisection. With `kept`, the whole ladder is known to reach the target."""
        too_few, enough = -1, len(ladder)
        while enough - too_few > max(len(ladder) // 32, 1):
            middle = (too_few + enough + 1) // 2
            if self.score([*kept, *ladder[:middle]]).sure >= target:
                enough = middle
            else:
                too_few = middle
        return ladder[:enough]

    def _topped_up(self, steps: list[Step], floor: float) -> list[Step]:
        """With the cheapest other hidden tensors in int16 too, if they add little to what is wide already.

        A small tensor shows the samples few values, so its range in int8 is the likeliest to clip new ones.
        """
        graph, taken = self.calibrated.graph, [step for step in steps if step.kind == "int16"]
        settled = {port.tensor for port in (*graph.inputs, *graph.outputs)}.union(*(step.tensors for step in taken))
        others = sorted((step for step in self.wider if step.tensors.isdisjoint(settled)), key=lambda step: step.cost)
        totals, allowed = accumulate(step.cost for step in others), _TOP_UP * sum(step.cost for step in taken)
        more = [*steps, *(step for step, total in zip(others, totals, strict=True) if total <= allowed)]
        return more if self.score(more).sure >= floor else steps

    def _pruned(self, steps: list[Step], target: float, kept: Sequence[Step] = ()) -> list[Step]:
        """Without those that turn out not to be needed, the dearest first, for as many trials as can be afforded."""
        trials = min(math.floor(_PRUNING / work(self.calibrated.graph) / len(self._trials.samples)), _MOST_PRUNED)
        for step in sorted(steps, key=lambda step: step.effect / step.cost)[:trials]:
            others = [each for each in steps if each is not step]
            if self.score([*kept, *others]).sure >= target:
                steps = others
        return steps


def _with_decisive_weights(calibrated: Calibrated, start: Recipe) -> Recipe:
    """In int16, unless a steep layer's sums would then overflow."""
    decisive = calibrated.calibration.room.decisive
    if not decisive:
        return start
    wider = taking(start, (step for step in weight_steps(calibrated, start) if step.tensors <= decisive))
    try:
        calibrated.trial(wider)
    except Refusal:
        return start
    return wider


def _read_in_float(calibrated: Calibrated) -> Group:
    """The groups that a layer can take as int8, through a table, but as int16 only in float32."""
    suspects = [n for n in calibrated.graph.every_node if isinstance(n.op, Formula) and not has_integer_form(n)]
    if not suspects:
        return frozenset()
    try:
        narrow, wide = (calibrated.trial(calibrated.plainest(int16=each)) for each in (False, True))
    except Refusal:
        return frozenset()
    before, after = ({node.where for node in float_layers(graph, calibrated=True)} for graph in (narrow, wide))
    read = {tensor for node in suspects if node.where in after - before for tensor in node.inputs}
    return frozenset[Tensor]().union(*(group for group in calibrated.groups if group & read))
