"""Calibrates a model, and finds the cheapest build that gives its answers on samples that set no range.

1. A quarter of the samples are held back. A trial runs 32 to 96 samples, or with state up to 384 consecutive frames,
   and holds them to the source's runtime. Where that can't run the model, the float form stands in.
2. Most models pass their first trial, in int8. That takes a margin, since so few samples only estimate the figure. The
   margin is given up before a model is refused.
3. One that falls just short is tried again with the corrected biases of a finished build. Otherwise, if held-back
   samples far outside the ranges defeat even int16, all the samples set the ranges, with more room. Then balancing is
   tried, and then the climb to wider types.
4. The recipe is built on all the samples, and kept if that passes too. The figure that is reported is the lower of that
   build's and the held-back samples'.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Graph, Tensor
from onnx2c_edge.quantize.balancing import balanced
from onnx2c_edge.quantize.calibrated import Calibrated, Quantized
from onnx2c_edge.quantize.climb import Climb, Demands
from onnx2c_edge.quantize.examples import Examples
from onnx2c_edge.quantize.foresight import Foresight, foresee
from onnx2c_edge.quantize.front_end import signals
from onnx2c_edge.quantize.growth import MOST_GROWTH
from onnx2c_edge.quantize.loudness import at_other_levels
from onnx2c_edge.quantize.outliers import FAR, NEAR
from onnx2c_edge.quantize.recipe import Recipe, Types, Weights
from onnx2c_edge.quantize.room import Room
from onnx2c_edge.quantize.shortfall import NotAsWritten, beyond_the_code, doubted, endless, shortfall, too_narrow
from onnx2c_edge.quantize.steps import Step, taking
from onnx2c_edge.quantize.swishes import Amplified
from onnx2c_edge.quantize.trials import Reference, Score, Trials, outputs_of
from onnx2c_edge.quantize.unseen import following

# Decibels more, once anything is widened: the steps are chosen on the very samples that judge them, and a state's
# errors build up for longer than any trial.
_AIM, _STATE_AIM = 2.0, 10.0
_ENOUGH_TO_CHOOSE = 64  # samples; fewer are fitted the more by that choice, so the aim doubles
_SPARE = 0.1  # of the samples
_OVERSHOOT = 1.5  # by held-back samples, from which the ranges rather than the types may be at fault
_WORTH_BALANCING, _WITHIN_REACH = 3.0, 6.0  # decibels gained, and then left to the floor
_NO_REFERENCE = "the model's own runtime is not installed or can't run it, so the build was held to its float form"
_ONE_LEVEL = (
    "the types that are allowed leave no room for sound that is much louder or quieter than the calibration's."
    " Calibrate at every level that the device will hear"
)


class Faithful:
    """Of a graph whose nodes are joined. Samples that are `made_up` only resemble real ones.

    `climb` is that of the best calibration so far. Whatever tries another may replace it, so read it afterwards.
    """

    def __init__(
        self, graph: Graph, examples: Examples, demands: Demands, reference: Reference | None, *, made_up: bool = False
    ) -> None:
        self._graph, self._examples, self._demands, self._reference = graph, examples, demands, reference
        self._own, self._made_up = outputs_of(graph, examples.tried), made_up
        self._other_levels = at_other_levels(graph, examples)
        self._start(FAR)
        if (best := self.trials.score(self.trials.own).fidelity).decibels < demands.floor:
            raise NotAsWritten(demands.floor, best)

    def _start(self, far: float) -> None:
        graph, examples, allows_float = self._graph, self._examples, not self._demands.bans_float
        foresight = foresee(graph, examples, self._own, far, made_up=self._made_up)
        self._room, self._holds_back = self._room_for(foresight), True
        self.notices = (*foresight.notices, *(each.notice(allows_float=allows_float) for each in foresight.doubts))
        # Equalising would trade headroom for steps that int16 has anyway.
        calibrated = Calibrated(graph, examples, self._room, equalize=not self._demands.all_int16)
        self.trials = Trials(graph, examples, self._own, foresight.further, foresight.apart, self._reference)
        self.climb = Climb(calibrated, self.trials, self._demands)
        if self._reference and not self.trials.is_as_written:
            self.notices += (_NO_REFERENCE,)

    def _room_for(self, foresight: Foresight) -> Room:
        """As far as the types that are allowed can give it."""
        graph, demands = self._graph, self._demands
        room = replace(
            foresight.room,
            other_levels=self._other_levels,
            # The loudest samples show all the room that a signal needs, and more would cost its quiet bits.
            limited=foresight.room.limited | signals(graph),
            is_replaceable=demands.is_replaceable,
            amplified=demands.types.amplified if demands.types else None,
        )
        if not demands.bans_float:
            doubtful = (tensor for doubt in foresight.doubts for tensor in doubt.inputs)
            return replace(room, floats=frozenset(following(graph, doubtful)))
        if room.growing and demands.floor > 0:
            raise endless(graph, room.growing, demands.floor, demands.bans_float)
        if any(doubt.defeats for doubt in foresight.doubts) and demands.floor > 0:
            raise doubted(foresight.doubts, demands.floor, demands.bans_float)
        return replace(room, stretch={**room.stretch, **dict.fromkeys(room.growing, MOST_GROWTH)})

    def build(self) -> Quantized:
        """Refuses a model that no build which is allowed holds to the floor."""
        if self._demands.types and (found := self._with_types(self._demands.types)):
            return found
        refined = self._refined_if_enough()
        if (steps := [] if refined else self._steps()) is None:
            raise shortfall(self.climb, self._demands, self.notices)
        recipe = taking(self.climb.start, steps)
        found = self._finished(recipe, refined or self.climb.score(steps), is_refined=bool(refined))
        needs = [step.where for step in sorted(steps, key=lambda step: -step.effect)]
        widened = (self.climb.start.wide - self.climb.plainest.wide).union(self.climb.start.weights)
        needs += [node.where for node in self.climb.calibrated.graph.every_node if node.output in widened]
        return replace(found, widest=needs[0], plainer=self._plainer) if needs else found

    def _with_types(self, types: Types) -> Quantized | None:
        """The first way to scale that holds the floor. None if the graph is not the one that the types are for."""
        floor, tried = self._demands.floor, []
        for climb in self._every_climb():
            self.climb = climb
            if not (recipe := types.recipe(self.climb.calibrated.graph)):
                continue
            for refine in (False, True):
                judged = self._applied(self.climb.calibrated, recipe, refine=refine)[1]
                found = self._finished(recipe, judged, is_refined=refine)
                assert found.fidelity
                if found.fidelity.decibels >= floor:
                    return found
                tried.append((found.fidelity, self.climb, recipe))
        if not tried:
            return None
        best, climb, recipe = max(tried, key=lambda each: each[0])
        raise beyond_the_code(floor, best, climb.most_needed_after(recipe))

    def _every_climb(self) -> Iterator[Climb]:
        """All that `settle_scales` and `_steps` may come to."""
        yield self.climb
        if self.climb.calibrated.calibration.overshoot > _OVERSHOOT:
            yield self._with_more_room()
        graph, wide_outputs = self._balanced()
        yield self._climb(graph, equalize=False, wide_outputs=wide_outputs)
        if self._room.outliers or self._other_levels:
            self._other_levels = []
            self._start(NEAR)
            yield self.climb

    def with_weights(self, weights: Weights) -> Quantized:
        """The activations are those that would hold the floor with wider weights."""
        recipe = self.recipe()
        calibrated = self._on_every_sample
        found = self.as_chosen(calibrated, calibrated.narrowed(recipe, weights), refine=not self._demands.all_int16)
        assert found.fidelity
        notices = [*found.notices, *calibrated.not_narrowed(recipe)]
        if found.fidelity.decibels < self._demands.floor:
            notices.append(f"with these weights the build reaches only {found.fidelity}. Check it with verify")
        return replace(found, notices=tuple(notices))

    def as_chosen(self, calibrated: Calibrated, recipe: Recipe, *, refine: bool = False) -> Quantized:
        """A build whose loss the user chose. Only a floor that the user gave too holds it."""
        found, score = self._applied(calibrated, recipe, refine=refine)
        if not self._demands.is_given:
            return replace(found, floor=None)
        if score.fidelity.decibels < self._demands.floor:
            raise too_narrow(self._demands.floor, score.fidelity)
        return found

    def recipe(self, *, or_nearest: bool = False) -> Recipe:
        """One that holds the floor. It is for `climb.calibrated` as that is afterwards."""
        steps = self._steps()
        if steps is None and not or_nearest:
            raise shortfall(self.climb, self._demands, self.notices)
        return taking(self.climb.start, self.climb.every_step if steps is None else steps)

    def _refined_if_enough(self) -> Score | None:
        """A trial lacks the corrected biases of a finished build. Where it just falls short, those may be enough."""
        floor, climb = self._demands.floor, self.climb
        if self._graph.states or not floor - _WITHIN_REACH <= climb.score([]).sure < floor:
            return None
        with suppress(Refusal):
            if (score := self._applied(climb.calibrated, climb.start, refine=True)[1]).sure >= floor + _AIM:
                return score
        return None

    def _steps(self) -> list[Step] | None:
        """With the margin if that can be had, and otherwise without."""
        floor = self._demands.floor
        self.settle_scales()
        if self._room.outliers and self._is_out_of_reach():
            self._start(NEAR)
            self.settle_scales()
        if self._other_levels and self._is_out_of_reach():
            self._other_levels = []
            self._start(NEAR if self._room.outliers else FAR)
            self.settle_scales()
            self.notices += () if self._is_out_of_reach() else (_ONE_LEVEL,)
        aim = _AIM if len(self.trials.samples) >= _ENOUGH_TO_CHOOSE else 2 * _AIM
        for least in (floor, floor - self.trials.margin):
            steps = self.climb.reaching(least, floor + (_STATE_AIM if self._graph.states else aim))
            if steps is not None and self.climb.score(steps).fidelity.decibels >= floor:
                return steps
        steps = self.climb.every_step
        return steps if self.climb.score(steps).fidelity.decibels >= floor else None

    def _is_out_of_reach(self) -> bool:
        return bool(self._demands.bans_float) and self.climb.score(self.climb.every_step).sure < self._demands.floor

    def settle_scales(self) -> None:
        """Before any type is widened: more room where new samples need it, and scales by channel where those help."""
        floor, calibration = self._demands.floor, self.climb.calibrated.calibration
        if self.climb.score([]).sure >= floor:
            return
        if calibration.overshoot > _OVERSHOOT and self._best(self.climb) < floor:
            self.climb = self._with_more_room()
        if self._amplifies_swishes() and self._best(self.climb) >= floor:  # which balancing would undo
            return
        graph, wide_outputs = self._balanced()
        if graph is self._graph and not (calibration.gains and self._best(self.climb) < floor):
            return
        other = self._climb(graph, equalize=False, wide_outputs=wide_outputs)
        if self._is_better(other):
            self.climb = other

    def _with_more_room(self) -> Climb:
        """From now on all the samples set the ranges, with twice their span."""
        self._room, self._holds_back = replace(self._room, factor=max(self._room.factor, 2)), False
        return self._climb(self._graph, equalize=not self._demands.all_int16)

    def _balanced(self) -> tuple[Graph, frozenset[Tensor]]:
        samples = [*self._examples.kept, *self._room.outliers, *self._room.stirred]
        return balanced(self._graph, samples, may_widen=not self._demands.bans_int16)

    def _amplifies_swishes(self) -> bool:
        return any(isinstance(node.op, Amplified) for node in self.climb.calibrated.graph.every_node)

    def stop_equalizing(self) -> None:
        """Relu6 clips a channel that was made louder, and no wider type can bring that back."""
        if self.climb.calibrated.calibration.gains:
            self.climb = self._climb(self._graph, equalize=False)

    def _climb(self, graph: Graph, *, equalize: bool, wide_outputs: frozenset[Tensor] = frozenset()) -> Climb:
        calibrated = Calibrated(
            graph,
            self._examples,
            self._room.with_scalers(self._graph, graph),
            equalize=equalize,
            holds_back=self._holds_back,
            wide_outputs=wide_outputs,
        )
        return Climb(calibrated, self.trials, self._demands)

    def _best(self, climb: Climb) -> float:
        """With the tuned kernels."""
        return climb.score(climb.wider).sure

    def _is_better(self, other: Climb) -> bool:
        """It may cost a pass, or change a port's type, so it has to spare some widening."""
        floor, own = self._demands.floor, self.climb
        if other.score([]).sure >= floor:
            return True
        if self._best(own) < floor:  # where neither will do, the one that is not equalised is exact in float32
            allowance = _WORTH_BALANCING if own.calibrated.calibration.gains else 0
            return self._best(other) > self._best(own) - allowance
        is_near = other.score([]).sure > max(own.score([]).sure + _WORTH_BALANCING, floor - _WITHIN_REACH)
        return is_near and self._best(other) >= floor

    @property
    def _on_every_sample(self) -> Calibrated:
        """Once they have judged the recipe, the held-back samples are too large a share of the data to be left out."""
        examples, calibrated = self._examples, self.climb.calibrated
        return calibrated.on_every_sample if len(examples.held_back) > _SPARE * examples.count else calibrated

    def _finished(self, recipe: Recipe, judged: Score, *, is_refined: bool) -> Quantized:
        """With all the samples' ranges and corrected biases, unless that makes it worse than the trial."""
        with suppress(Refusal):
            found, score = self._applied(self._on_every_sample, recipe, refine=True)
            floor = self._demands.floor
            if score.sure >= min(judged.sure, floor) and score.fidelity.decibels >= floor:
                return replace(found, fidelity=min(judged.held_back, score.others))
        return self._applied(self.climb.calibrated, recipe, refine=is_refined)[0]

    def _applied(self, calibrated: Calibrated, recipe: Recipe, *, refine: bool) -> tuple[Quantized, Score]:
        found = calibrated.apply(recipe, asked_for_int16=self._demands.all_int16, refine=refine)
        score, notices = self.climb.judged(found.graph), (*self.notices, *found.notices)
        found = replace(found, types=Types.of(recipe, calibrated.graph))
        return replace(found, notices=notices, fidelity=score.fidelity, floor=self._demands.floor), score

    def _plainer(self) -> Iterator[Quantized]:
        floor, climb = self._demands.floor, self.climb
        if (steps := climb.reaching(floor - self.trials.margin, floor)) is not None:
            yield self._applied(climb.calibrated, taking(climb.start, steps), refine=False)[0]
        with suppress(Refusal):
            yield self._applied(climb.calibrated, climb.plainest, refine=True)[0]
