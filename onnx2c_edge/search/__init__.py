"""Chooses each layer's precision and weights. Recipes are fitted to some of the samples, and judged on the others."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from onnx2c_edge.data import Dataset
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import Graph
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize import Calibrated, Quantized, Recipe, Weights
from onnx2c_edge.quantize.widening import always_wide
from onnx2c_edge.search.judge import Judge, Metric, Verdict
from onnx2c_edge.search.ladders import narrowing, widening
from onnx2c_edge.search.losses import Loss

__all__ = ["Metric", "Wishes", "search"]

_FOR_ACTIVATIONS = 0.5  # of the loss, where the weights are to have some too


@dataclass(frozen=True)
class Wishes:
    precision: str | None  # "mixed" is searched for
    weights: Weights | None  # None is searched for
    max_loss: float | None
    flash: int | None
    metric: Metric | None


def search(model: str, graph: Graph, dataset: Dataset, wishes: Wishes, flash_of: Callable[[Graph], int]) -> Quantized:
    """The cheapest build that holds the loss or, with no limit on that, the most faithful one that fits the flash."""
    judge = Judge(graph, dataset, wishes.metric)
    calibrated = Calibrated(graph, judge.to_fit_to(), equalize=wishes.precision != "int16")
    max_loss = math.inf if wishes.max_loss is None else wishes.max_loss

    @cache
    def verdict(recipe: Recipe) -> Verdict:
        try:
            return judge(calibrated.trial(recipe))
        except Refusal:
            return Verdict(Loss(math.inf, None, "points"))

    @cache
    def fits(recipe: Recipe) -> bool:
        return wishes.flash is None or flash_of(calibrated.trial(recipe)) <= wishes.flash

    if wishes.precision == "mixed" and not verdict(calibrated.usual(wishes.weights, int16=True)).holds(max_loss):
        # Relu6 clips a channel that was made louder, and int16 can't bring that back.
        calibrated = Calibrated(graph, judge.to_fit_to(), equalize=False)
        verdict.cache_clear()
    recipe = calibrated.usual(wishes.weights, int16=wishes.precision == "int16")
    if wishes.precision == "mixed":
        recipe = replace(recipe, wide=always_wide(calibrated.graph, calibrated.calibration, calibrated.groups))
        allowed = max_loss * (1 if wishes.weights else _FOR_ACTIVATIONS)
        if not verdict(recipe).holds(allowed):
            ladder = widening(calibrated, recipe)
            if not verdict(ladder[-1]).holds(allowed):
                allowed = max_loss
            found = _first(ladder, lambda each: verdict(each).holds(allowed))
            recipe = found or min(recipe, ladder[-1], key=lambda each: verdict(each).loss.points)
    if wishes.weights is None and wishes.max_loss is not None:
        recipe = _first(narrowing(calibrated, recipe)[::-1], lambda each: verdict(each).holds(max_loss)) or recipe
    elif wishes.weights is None and not fits(recipe):
        ladder = narrowing(calibrated, recipe)
        recipe = _first(ladder, fits) or ladder[-1]  # which the check of the plan refuses, with its figures

    quantized = calibrated.apply(recipe, asked_for_int16=wishes.precision == "int16")
    judged = f"On {len(judge.samples)} samples that it was not fitted to, it loses {verdict(recipe)}"
    if verdict(recipe).loss.points > max_loss:
        problem = Problem("the most faithful build", judged[0].lower() + judged[1:], _remedy(wishes))
        raise Refusal(f"{model} can't be held to --max-loss {max_loss:g}", [problem])
    choices = "; ".join(_choices(calibrated, recipe, wishes))
    if wishes.max_loss is not None and wishes.weights is None and not fits(recipe):
        reason = (
            f"the smallest build that holds the loss needs {flash_of(quantized.graph):,} bytes, not {wishes.flash:,}"
        )
        problem = Problem("flash", reason, "Drop --max-loss to see what a build that fits would lose")
        raise Refusal(f"{model} can't both fit and be held to --max-loss {max_loss:g}", [problem])
    if not verdict(recipe).holds(max_loss):
        judged += f". That is too uncertain to promise {max_loss:g}: give more samples"
    return replace(quantized, notices=(f"the search chose {choices}. {judged}", *quantized.notices))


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
    return ("ternary" if weights.bits == "ternary" else f"int{weights.bits}") + " pruned" * bool(weights.prune)


def _remedy(wishes: Wishes) -> str:
    if wishes.weights and wishes.weights.is_narrow:
        return "Allow more, or use wider weights"
    return "Allow more, or add --precision mixed" if wishes.precision != "mixed" else "Allow more, or build in float32"
