"""Cuts the timeline into stages: the cheapest way within a budget for the arena, by dynamic programming."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from onnx2c_edge.kernels import Kernel
from onnx2c_edge.kernels.drivers.compressed.offers import is_compressed
from onnx2c_edge.kernels.drivers.in_ram import SLICE_BYTES
from onnx2c_edge.planner.bands import quota
from onnx2c_edge.planner.choice import Prices
from onnx2c_edge.planner.cores import Shared
from onnx2c_edge.planner.stage import Stage
from onnx2c_edge.planner.steps import step_load
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.planner.traffic import Enclosing, SlowPlaces, waiting

_BAND_ROWS = (32, 16, 12, 8, 6, 5, 4, 3, 2, 1)  # to try, for a stage's tallest layer
_MOST_ROUNDS = 4096  # each is worked out in turn, and a taller layer gains little from thinner bands

# A large graph tries fewer stages, so that it plans in seconds.
LARGE_GRAPH = 300
_FEWER_BAND_ROWS = (8, 2, 1)


class ScratchLimits(NamedTuple):
    """Which variants with less scratch may stand in for the best."""

    sizes: tuple[float, ...]
    most_price: float  # times the best variant's
    copies_weights: bool = True


MILD = ScratchLimits((math.inf, 2048, 0), 1.6)
# Further limits, where kernels may bring their weights into scratch: a slice, and room for the rest of a kernel's.
_SLICES = tuple(size + max(size // 6, 1024) for size in reversed(SLICE_BYTES[1:-1]))
_DECODED = (9216, 6144, 4096, 3072, 1536, 1024)  # and where they have to decode them
AT_ANY_PRICE = ScratchLimits((math.inf, 2048, 1024, 512, 256, 0), math.inf)

# As the class itself. One with a cache spares the work on a stage that is met again, at other prices or limits.
StageMaker: TypeAlias = Callable[[Timeline, range, tuple[Kernel, ...], int], Stage]


@dataclass(frozen=True, eq=False)
class Option:
    stage: Stage
    arena_bytes: int
    cost: float
    price: float  # the cost, and what the flash is worth


class _Offer(NamedTuple):
    kernel: Kernel
    price: float
    scratch: int  # of each core


class Partitioner:
    def __init__(self, timeline: Timeline, prices: Prices, limits: ScratchLimits, stage_of: StageMaker) -> None:
        self.timeline, self._prices, self._limits, self._stage_of = timeline, prices, limits, stage_of
        self._step_cost = timeline.request.step_cost
        self._slow_budget = math.inf
        self.hurried = len(timeline.nodes) >= LARGE_GRAPH
        self._decodes = any(map(is_compressed, timeline.nodes))
        self._band_rows = _FEWER_BAND_ROWS if self.hurried else _BAND_ROWS
        self._options = cache(self._find_options)
        self._kernels = cache(self._choose_kernels)
        self._round_counts = cache(self._find_round_counts)

    def without_copies(self) -> "Partitioner":
        """One that leaves all weights in flash."""
        limits = self._limits._replace(copies_weights=False)
        return Partitioner(self.timeline, self._prices, limits, self._stage_of)

    def within_slow_ram(self, budget: int) -> "Partitioner":
        """One whose stages also keep within this much of the slow arena. It shares what this one has worked out."""
        other = copy.copy(self)
        other._slow_budget = budget
        return other

    def cheapest(self, budget: float, most_price: float = math.inf) -> list[Option] | None:
        """Stages that each keep within the budget."""
        # For each time: the least price of all the layers before it, and the last stage on that way.
        best: dict[int, tuple[float, Option | None]] = {0: (0, None)}
        plain_from = 0  # every layer from here on is at its best alone
        for span in self.timeline.spans:
            if len(span) == 1 and not self._is_best_alone(span, budget):
                plain_from = span.stop
            needed = len(span) == 1 or span.start < plain_from or (self.timeline.pushed and span.start == 0)
            if needed and span.start in best and (option := self._cheapest_stage(span, budget)):
                price = best[span.start][0] + option.price
                if price <= most_price and (span.stop not in best or price < best[span.stop][0]):
                    best[span.stop] = price, option
        end, chosen = len(self.timeline.nodes), []
        if end not in best:
            return None
        while option := best[end][1]:
            chosen.append(option)
            end = option.stage.span.start
        return chosen[::-1]

    def _is_best_alone(self, span: range, budget: float) -> bool:
        fits = any(option.arena_bytes <= budget for option in self._options(span, 1)[:1])
        return fits and not any(self.timeline.slow_places(span.start, span))

    def _cheapest_stage(self, span: range, budget: float) -> Option | None:
        """More rounds cost more, so it stops at the first number at which the best variants fit, in RAM and cache."""
        carried = self.timeline.carried
        if max(carried[span.start], carried[span.stop]) > budget:
            return None
        found: list[Option] = []
        for rounds in self._round_counts(span):
            options = self._options(span, rounds)
            found += (option for option in options if self._fits(option, budget))
            is_final = found and options and not options[0].stage.overflows_cache
            if is_final and options[0].price >= min(option.price for option in found):
                break
        return min(found, key=lambda option: option.price, default=None)

    def _fits(self, option: Option, budget: float) -> bool:
        if option.arena_bytes > budget:
            return False
        return self._slow_budget == math.inf or option.stage.slow_arena_bytes <= self._slow_budget

    def _find_round_counts(self, span: range) -> list[int]:
        tallest = max(kernel.rows for time in span for kernel in self.timeline.variants[time])
        counts = {-(-tallest // rows) for rows in self._band_rows} | {1}
        if self._step_cost is None and self.timeline.pushed is None:
            counts = {min(count, _MOST_ROUNDS) for count in counts}
        return sorted(count for count in counts if count > 1 or len(span) == 1)

    def _find_options(self, span: range, rounds: int) -> list[Option]:
        """With the best variants first, then with those that need less scratch."""
        timeline = self.timeline
        by_layer = (self._kernels(time, rounds, len(span) > 1, timeline.slow_places(time, span)) for time in span)
        choices = dict.fromkeys(zip(*by_layer, strict=False))  # none, if some layer has no variant that will do
        stages = [self._stage_of(timeline, span, kernels, rounds) for kernels in choices]
        if timeline.request.slow_ram and len(span) == 1:
            stages += self._with_slow_workspaces(span)
        return [self._priced(stage) for stage in stages if stage.possible]

    def _with_slow_workspaces(self, span: range) -> list[Stage]:
        """A body's arena may be too large for the fast one."""
        enclosing = (kernel for kernel in self.timeline.variants[span.start] if isinstance(kernel, Enclosing))
        stages = (Stage(self.timeline, span, (kernel,), 1, has_slow_workspace=True) for kernel in enclosing)
        most = self._step_cost or math.inf
        return [stage for stage in stages if step_load(stage.kernels[0], 1) + stage.waiting(0, 1) <= most]

    def _offers(self, time: int, rounds: int, fused: bool, slow: SlowPlaces) -> list[_Offer]:
        """The variants of a layer that fit in a step and keep to the limits, the best first."""
        offers = []
        for kernel in self.timeline.variants[time]:
            rows = quota(kernel, rounds)
            waits = waiting(kernel, rows, slow, self.timeline.request.slow_ram)
            if self._step_cost is None or step_load(kernel, rows) + waits <= self._step_cost:
                price = (kernel.usual_cost(rows) + waits) * kernel.rows / rows + self._prices.of_flash(kernel)
                cores = kernel.cores if isinstance(kernel, Shared) else 1
                offers.append(_Offer(kernel, price, kernel.storage.scratch_bytes(rows) // cores))
        if fused:  # a layer that takes its input in one piece would end the chain
            offers = [offer for offer in offers if offer.kernel.rows > 1] or offers
        if not self._limits.copies_weights:
            offers = [offer for offer in offers if not offer.kernel.storage.copies_weights] or offers
        offers.sort(key=lambda offer: offer.price)
        return offers[:1] + [offer for offer in offers[1:] if offer.price <= self._limits.most_price * offers[0].price]

    def _choose_kernels(self, time: int, rounds: int, fused: bool, slow: SlowPlaces) -> list[Kernel]:
        """The best variant under each limit on scratch; none if no band fits in a step.

        Every layer of a stage gives as many, and each option takes the same place in all their lists.
        """
        if not (offers := self._offers(time, rounds, fused, slow)):
            return []
        limits, _, copies_weights = self._limits
        chosen = [_best_within(offers, limit) for limit in limits]
        if fused:  # a variant that takes several rows at once widens the windows around it
            chosen.append(min(offers, key=lambda offer: quota(offer.kernel, rounds)).kernel)
        if self.timeline.machine.memory.wait_states and copies_weights:
            # Several slices can't overwrite their input, which may take more RAM than one wide slice.
            in_place = [offer for offer in offers if offer.kernel.storage.in_place] or offers
            chosen[1:1] = [_best_within(offers, limit) for limit in _SLICES]
            chosen += [_best_within(in_place, limit) for limit in _SLICES[:2]]
        if self._decodes:
            chosen += [_best_within(offers, limit) for limit in _DECODED]
        if self.timeline.request.cores > 1:
            # One core needs less scratch and thinner bands, and may write over its input.
            single = [offer for offer in offers if not isinstance(offer.kernel, Shared)] or offers
            chosen += [_best_within(single, limit) for limit in limits]
        return chosen

    def _priced(self, stage: Stage) -> Option:
        prices = self._prices
        price = stage.cost + prices.cost_of_a_byte * stage.code_bytes + sum(map(prices.of_flash, stage.kernels))
        return Option(stage, stage.arena_bytes, stage.cost, price)


def _best_within(offers: list[_Offer], scratch: float) -> Kernel:
    """The first that keeps within it, or else the one that comes closest."""
    for offer in offers:
        if offer.scratch <= scratch:
            return offer.kernel
    return min(offers, key=lambda offer: offer.scratch).kernel
