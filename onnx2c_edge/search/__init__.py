"""Chooses each layer's precision and weights. Recipes are fitted to some of the samples, and judged on the others.

1. Each layer's weights are rounded to 4 bits, or each tensor to int8, alone, and the rest of the float model shows what
   that does to the outputs. A layer's other widths are judged in proportion to the error at its own output.
2. The choices are put in order: by harm for each byte saved, or by harm avoided for the work that int16 slows.
3. Bisection along that order runs about eight whole builds on the held-back samples, or plans them for a flash limit.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from onnx2c_edge.data import Dataset
from onnx2c_edge.data.recordings import stored_samples
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import Graph
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize import (
    Calibrated,
    Demands,
    Examples,
    Faithful,
    Quantized,
    Recipe,
    Reference,
    Weights,
    with_joined_nodes,
)
from onnx2c_edge.quantize.steps import taking
from onnx2c_edge.search.judge import Judge, Metric, Verdict
from onnx2c_edge.search.ladders import Change, narrowing, rungs, widening
from onnx2c_edge.search.losses import Loss

__all__ = ["Metric", "Needs", "Wishes", "search"]

_MOST_SPARED = 12  # layers, each of which costs some plans to find
_FOR_ACTIVATIONS = 0.5  # of the loss, where the weights are to have some too


@dataclass(frozen=True)
class Wishes:
    precision: str | None  # "mixed" is searched for
    weights: Weights | None  # None is searched for
    max_loss: float | None
    flash: int | None
    metric: Metric | None


@dataclass(frozen=True)
class Needs:
    """Of a candidate, on the board."""

    flash: int
    runs: bool  # within the limits on RAM and on a step


def search(
    model: str,
    graph: Graph,
    dataset: Dataset,
    wishes: Wishes,
    demands: Demands,
    reference: Reference,
    needs_of: Callable[[Graph], Needs],
) -> Quantized:
    """The cheapest build that holds the loss or, with no limit on that, the most faithful one that fits the flash."""
    judge = Judge(graph, dataset, wishes.metric)
    samples, held_back = stored_samples(graph, dataset), judge.held_out.tolist()
    examples = Examples(graph, samples, is_recording=judge.is_recording, held_back=held_back)
    examples.check_count()
    searching = _Search(Faithful(with_joined_nodes(graph), examples, demands, reference), judge, wishes, needs_of)
    recipe = searching.mixed() if wishes.precision == "mixed" else searching.as_wide_as_needed()
    if wishes.weights is None:
        recipe = searching.with_narrow_weights(recipe)
    return searching.finished(model, recipe)


class _Search:
    def __init__(self, faithful: Faithful, judge: Judge, wishes: Wishes, needs_of: Callable[[Graph], Needs]) -> None:
        self._faithful, self._judge, self._wishes, self._needs_of = faithful, judge, wishes, needs_of
        self._max_loss = math.inf if wishes.max_loss is None else wishes.max_loss
        self._verdicts: dict[Recipe, Verdict] = {}
        self._planned: dict[Recipe, Needs] = {}

    def mixed(self) -> Recipe:
        """With int16 for as little of the work as holds the activations' share of the loss, or else all of it."""
        faithful = self._faithful
        faithful.settle_scales()
        if not self._holds(self._as_wished(taking(faithful.climb.start, faithful.climb.wider))):
            faithful.stop_equalizing()
        plainest, share = self._as_wished(faithful.climb.start), 1 if self._wishes.weights else _FOR_ACTIVATIONS
        if self._holds(plainest, share):
            return plainest
        ladder = widening(self._calibrated, plainest)
        if not self._holds(ladder[-1], share):
            share = 1
        found = _first(ladder, lambda each: self._holds(each, share))
        return found or min(plainest, ladder[-1], key=lambda each: self._verdict(each).loss.points)

    def as_wide_as_needed(self) -> Recipe:
        """int8 if that leaves the weights their share of the loss, and otherwise what holds the floor."""
        has_limit, plainest = self._wishes.max_loss is not None, self._as_wished(self._faithful.climb.start)
        if has_limit and self._holds(plainest, _FOR_ACTIVATIONS):
            return plainest
        return self._as_wished(self._faithful.recipe(or_nearest=has_limit))

    def with_narrow_weights(self, recipe: Recipe) -> Recipe:
        start = self._calibrated.narrowed(recipe, Weights())
        if self._wishes.max_loss is None and self._fits(start):
            return start
        return _runnable(start, narrowing(self._calibrated, start), self._chosen, lambda each: self._needs(each).runs)

    def finished(self, model: str, recipe: Recipe) -> Quantized:
        """Refuses a build that loses too much, or can't both hold the loss and fit."""
        wishes, max_loss, verdict = self._wishes, self._max_loss, self._verdict(recipe)
        quantized = self._faithful.as_chosen(self._calibrated, recipe)
        judged = f"{len(self._judge.samples)} samples that it was not fitted to, it loses {verdict}"
        if verdict.loss.points > max_loss:
            problem = Problem("the most faithful build", f"on {judged}", _remedy(wishes))
            raise Refusal(f"{model} can't be held to --max-loss {max_loss:g}", [problem])
        if wishes.max_loss is not None and wishes.weights is None and not self._fits(recipe):
            flash = self._needs(recipe).flash
            reason = f"the smallest build that holds the loss needs {flash:,} bytes, not {wishes.flash:,}"
            problem = Problem("flash", reason, "Drop --max-loss to see what a build that fits would lose")
            raise Refusal(f"{model} can't both fit and be held to --max-loss {max_loss:g}", [problem])
        notice = f"the search chose {'; '.join(_choices(self._calibrated, recipe, wishes))}. On {judged}"
        if not verdict.holds(max_loss):
            notice += f". That is too uncertain to promise {max_loss:g}: give more samples"
        return replace(quantized, notices=(notice, *quantized.notices))

    @property
    def _calibrated(self) -> Calibrated:
        return self._faithful.climb.calibrated

    def _as_wished(self, recipe: Recipe) -> Recipe:
        return self._calibrated.narrowed(recipe, self._wishes.weights) if self._wishes.weights else recipe

    def _chosen(self, ladder: Sequence[Recipe]) -> Recipe:
        if self._wishes.max_loss is not None:
            return _first(ladder[::-1], self._holds) or ladder[0]
        return _first(ladder, self._fits) or ladder[-1]  # which the check of the plan refuses, with its figures

    def _holds(self, recipe: Recipe, share: float = 1) -> bool:
        return self._verdict(recipe).holds(share * self._max_loss)

    def _fits(self, recipe: Recipe) -> bool:
        return self._wishes.flash is None or self._needs(recipe).flash <= self._wishes.flash

    def _verdict(self, recipe: Recipe) -> Verdict:
        if recipe not in self._verdicts:
            try:
                self._verdicts[recipe] = self._judge(self._calibrated.trial(recipe))
            except Refusal:
                self._verdicts[recipe] = Verdict(Loss(math.inf, None, "points"))
        return self._verdicts[recipe]

    def _needs(self, recipe: Recipe) -> Needs:
        if recipe not in self._planned:
            self._planned[recipe] = self._needs_of(self._calibrated.trial(recipe))
        return self._planned[recipe]


def _runnable(
    start: Recipe, changes: list[Change], chosen: Callable[[Sequence[Recipe]], Recipe], runs: Callable[[Recipe], bool]
) -> Recipe:
    """Decoding takes RAM, and lengthens a layer's least step. A layer whose change breaks a limit goes no further."""
    for _ in range(_MOST_SPARED):
        ladder = rungs(start, changes)
        recipe = chosen(ladder)
        if runs(recipe) or not runs(start):
            return recipe
        breaking = ladder.index(_first(ladder[: ladder.index(recipe)], lambda each: not runs(each)) or recipe)
        spared = changes[breaking - 1][0]
        changes = [*changes[: breaking - 1], *(change for change in changes[breaking:] if change[0] is not spared)]
    return ladder[breaking - 1]


def _first(ladder: Sequence[Recipe], will_do: Callable[[Recipe], bool]) -> Recipe | None:
    """By bisection. Noise may make that miss the very first, but what it returns has passed."""
    checks = tracked(range(len(ladder).bit_length()), "Checking builds")

    def check(recipe: Recipe) -> bool:
        next(checks)
        return will_do(recipe)

    index = bisect_left(ladder, True, key=check)
    list(checks)
    return ladder[index] if index < len(ladder) else None


def _choices(calibrated: Calibrated, recipe: Recipe, wishes: Wishes) -> Iterator[str]:
    if wishes.precision == "mixed":
        yield f"int16 for {len(recipe.wide)} of {len(calibrated.calibration.ranges)} tensors"
    if wishes.weights is None:
        widest_first = sorted(recipe.weights.values(), key=lambda weights: (weights.ends[0], weights.prune))
        layers = Counter(map(_named, widest_first))
        listed = ", ".join(f"{name} in {count}" for name, count in layers.items())
        yield f"{listed} of the layers with weights" if layers else "no weights, as no layer's can be narrowed"


def _named(weights: Weights) -> str:
    kind = "ternary" if weights.bits == "ternary" else f"int{weights.bits}"
    return f"{kind} pruned" if weights.prune else kind


def _remedy(wishes: Wishes) -> str:
    if wishes.weights and wishes.weights.is_narrow:
        return "Allow more, or use wider weights"
    return "Allow more, or add --precision mixed" if wishes.precision != "mixed" else "Allow more, or build in float32"
