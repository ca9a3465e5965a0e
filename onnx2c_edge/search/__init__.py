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
from functools import cache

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
    faithful = Faithful(with_joined_nodes(graph), examples, demands, reference)
    max_loss = math.inf if wishes.max_loss is None else wishes.max_loss

    @cache
    def verdict(recipe: Recipe) -> Verdict:
        try:
            return judge(faithful.climb.calibrated.trial(recipe))
        except Refusal:
            return Verdict(Loss(math.inf, None, "points"))

    @cache
    def needs(recipe: Recipe) -> Needs:
        return needs_of(faithful.climb.calibrated.trial(recipe))

    def fits(recipe: Recipe) -> bool:
        return wishes.flash is None or needs(recipe).flash <= wishes.flash

    def as_wished(recipe: Recipe) -> Recipe:
        return faithful.climb.calibrated.narrowed(recipe, wishes.weights) if wishes.weights else recipe

    if wishes.precision == "mixed":
        faithful.settle_scales()
        if not verdict(as_wished(taking(faithful.climb.start, faithful.climb.wider))).holds(max_loss):
            faithful.stop_equalizing()
        recipe, allowed = as_wished(faithful.climb.start), max_loss * (1 if wishes.weights else _FOR_ACTIVATIONS)
        if not verdict(recipe).holds(allowed):
            ladder = widening(faithful.climb.calibrated, recipe)
            if not verdict(ladder[-1]).holds(allowed):
                allowed = max_loss
            found = _first(ladder, lambda each: verdict(each).holds(allowed))
            recipe = found or min(recipe, ladder[-1], key=lambda each: verdict(each).loss.points)
    elif wishes.max_loss is not None and verdict(as_wished(faithful.climb.start)).holds(max_loss * _FOR_ACTIVATIONS):
        recipe = as_wished(faithful.climb.start)
    else:
        recipe = as_wished(faithful.recipe(or_nearest=wishes.max_loss is not None))
    calibrated = faithful.climb.calibrated

    def chosen(ladder: Sequence[Recipe]) -> Recipe:
        if wishes.max_loss is not None:
            return _first(ladder[::-1], lambda each: verdict(each).holds(max_loss)) or ladder[0]
        return _first(ladder, fits) or ladder[-1]  # which the check of the plan refuses, with its figures

    if wishes.weights is None:
        recipe = calibrated.narrowed(recipe, Weights())
        if wishes.max_loss is not None or not fits(recipe):
            recipe = _runnable(recipe, narrowing(calibrated, recipe), chosen, lambda each: needs(each).runs)

    quantized = faithful.as_chosen(calibrated, recipe)
    judged = f"On {len(judge.samples)} samples that it was not fitted to, it loses {verdict(recipe)}"
    if verdict(recipe).loss.points > max_loss:
        problem = Problem("the most faithful build", judged[0].lower() + judged[1:], _remedy(wishes))
        raise Refusal(f"{model} can't be held to --max-loss {max_loss:g}", [problem])
    choices = "; ".join(_choices(calibrated, recipe, wishes))
    if wishes.max_loss is not None and wishes.weights is None and not fits(recipe):
        reason = f"the smallest build that holds the loss needs {needs(recipe).flash:,} bytes, not {wishes.flash:,}"
        problem = Problem("flash", reason, "Drop --max-loss to see what a build that fits would lose")
        raise Refusal(f"{model} can't both fit and be held to --max-loss {max_loss:g}", [problem])
    if not verdict(recipe).holds(max_loss):
        judged += f". That is too uncertain to promise {max_loss:g}: give more samples"
    return replace(quantized, notices=(f"the search chose {choices}. {judged}", *quantized.notices))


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
