"""Calibrates a model, and finds the cheapest build that gives its answers on samples that set no range."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.graph import Graph, Tensor
from onnx2c_edge.quantize import room
from onnx2c_edge.quantize.balancing import balanced
from onnx2c_edge.quantize.calibrated import Calibrated, Quantized
from onnx2c_edge.quantize.climb import Climb, Demands
from onnx2c_edge.quantize.examples import SMALL, Examples, Sample
from onnx2c_edge.quantize.growth import growing_tensors, state_limits
from onnx2c_edge.quantize.outliers import FAR, NEAR, before_jumps, blends, borderline, finds_outliers, outliers
from onnx2c_edge.quantize.recipe import Recipe, Weights
from onnx2c_edge.quantize.scalers import expected_samples, stray_samples
from onnx2c_edge.quantize.steps import Step, taking
from onnx2c_edge.quantize.trials import Reference, Score, Trials, outputs_of

_UNSEEN_HEADROOM = 8.0  # real inputs have been seen to reach over three times as far as made-up ones
# Decibels more, once anything is widened: the steps are chosen on the very samples that judge them, and a state's
# errors build up for longer than any trial.
_AIM, _STATE_AIM = 2.0, 10.0
_POSSIBLE_EVENTS = 100
_SPARE = 0.1  # of the samples
_OVERSHOOT = 1.5  # by held-back samples, from which the ranges rather than the types may be at fault
_WORTH_BALANCING = 3.0  # decibels


class NotAsWritten(Refusal):
    """No type is at fault, but the form in which the model is calibrated."""


class Faithful:
    """Of a graph whose nodes are joined. Samples that are `made_up` only resemble real ones."""

    def __init__(
        self, graph: Graph, examples: Examples, demands: Demands, reference: Reference | None, *, made_up: bool = False
    ) -> None:
        self._graph, self._examples, self._demands, self._reference = graph, examples, demands, reference
        self._own, self._made_up = outputs_of(graph, examples.tried), made_up
        self._expected, notices = expected_samples(graph, examples, made_up=made_up)
        self._strays = tuple(stray_samples(graph, examples))
        self.notices = (*notices, *self._strays)
        self._start(FAR)

    def _start(self, far: float) -> None:
        graph, examples, further = self._graph, self._examples, list[Sample]()
        self._room, self._holds_back = room.Room(headroom=_UNSEEN_HEADROOM), True
        if not self._made_up:
            limited = room.limited_inputs(graph, examples)
            if finds_outliers(graph, examples.kept, self._own, limited):
                further += outliers(graph, examples.kept, limited, far)
            untried, blind = (frozenset(), frozenset()) if further else room.untried(graph, self._own)
            self._room = room.Room(
                factor=1 if further else room.factor_for(graph, examples),
                untried=untried,
                delicate=before_jumps(graph) | blind,
                limited=limited,
                outliers=[*further, *self._expected],
                is_stretched=bool(further or self._strays),
            )
            further += blends(graph, examples.kept) if examples.count < room.SCARCE else ()
            further += borderline(graph, examples.kept)
            if blind and graph.macs < SMALL and not graph.states:  # some may be the event that the data lacks
                further += outliers(graph, examples.kept, limited, far, _POSSIBLE_EVENTS)
        if graph.states:
            growing = growing_tensors(graph, examples.tried[-1], examples.count)
            limits = {} if growing else state_limits(graph, examples.tried)
            self._room = replace(self._room, growing=growing, state_limits=limits)
        # Equalising would trade headroom for steps that int16 has anyway.
        calibrated = Calibrated(graph, examples, self._room, equalize=not self._demands.all_int16)
        self.trials = Trials(graph, examples, self._own, further, self._expected, self._reference)
        self.climb = Climb(calibrated, self.trials, self._demands)

    def build(self) -> Quantized:
        """Refuses a model that no build which is allowed holds to the floor."""
        steps = self.steps()
        found = self._finished(taking(self.climb.start, steps), self.climb.score(steps))
        needs = [step.where for step in sorted(steps, key=lambda step: -step.effect)]
        widened = self.climb.start.wide - self.climb.plainest.wide
        needs += [node.where for node in self.climb.calibrated.graph.every_node if node.output in widened]
        return replace(found, widest=needs[0], plainer=self._plainer) if needs else found

    def with_weights(self, weights: Weights) -> Quantized:
        """The activations are those that would hold the floor with wider weights."""
        recipe = self.recipe()
        calibrated = self._on_every_sample
        found, _ = self._applied(calibrated, calibrated.narrowed(recipe, weights), refine=not self._demands.all_int16)
        assert found.fidelity
        notices = [*found.notices, *calibrated.not_narrowed(recipe)]
        if found.fidelity.decibels < self._demands.floor:
            notices.append(
                f"with these weights the build reaches only {found.fidelity}. Check its accuracy with verify"
            )
        return replace(found, notices=tuple(notices), floor=None)

    def recipe(self) -> Recipe:
        """For `climb.calibrated`, where the user chooses the loss: if the floor is out of reach, the nearest to it."""
        try:
            steps = self.steps()
        except NotAsWritten:
            raise
        except Refusal:
            steps = self.climb.every_step
        return taking(self.climb.start, steps)

    def steps(self) -> list[Step]:
        floor = self._demands.floor
        self.settle_scales()
        if self._room.outliers and self._demands.bans_float and self.climb.score(self.climb.every_step).sure < floor:
            self._start(NEAR)
            self.settle_scales()
        for least in (floor, floor - self.trials.margin):
            steps = self.climb.reaching(least, floor + (_STATE_AIM if self._graph.states else _AIM))
            if steps is not None and self.climb.score(steps).fidelity.decibels >= floor:
                return steps
        if self.climb.score(self.climb.every_step).fidelity.decibels >= floor:
            return self.climb.every_step
        raise self._refusal()

    def settle_scales(self) -> None:
        """Before any type is widened: more room where new samples need it, and scales by channel where those help."""
        floor, calibration = self._demands.floor, self.climb.calibrated.calibration
        if self.climb.score([]).sure >= floor:
            return
        if calibration.overshoot > _OVERSHOOT and self.climb.score(self.climb.wider).sure < floor:
            self._room, self._holds_back = replace(self._room, factor=max(self._room.factor, 2)), False
            self.climb = self._climb(self._graph, equalize=not self._demands.all_int16)
        samples = [*self._examples.kept, *self._room.outliers]
        graph, wide_outputs = balanced(self._graph, samples, may_widen=not self._demands.bans_int16)
        if graph is self._graph and not (calibration.gains and self._best(self.climb) < floor):
            return
        other = self._climb(graph, equalize=False, wide_outputs=wide_outputs)
        if self._is_better(other):
            self.climb = other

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
        is_near = other.score([]).sure > max(own.score([]).sure, floor - 3 * _WORTH_BALANCING) + _WORTH_BALANCING
        return is_near and self._best(other) >= floor

    @cached_property
    def _on_every_sample(self) -> Calibrated:
        """Once they have judged the recipe, the held-back samples are too large a share of the data to be left out."""
        examples, calibrated = self._examples, self.climb.calibrated
        return calibrated.on_every_sample() if len(examples.held_back) > _SPARE * examples.count else calibrated

    def _finished(self, recipe: Recipe, judged: Score) -> Quantized:
        """With all the samples' ranges and corrected biases, unless that makes it worse than the trial."""
        with suppress(Refusal):
            found, score = self._applied(self._on_every_sample, recipe, refine=True)
            if score.sure >= min(judged.sure, self._demands.floor) and score.fidelity.decibels >= min(
                judged.fidelity.decibels, self._demands.floor
            ):
                return replace(found, fidelity=min(judged.held_back, score.others))
        return self._applied(self.climb.calibrated, recipe, refine=False)[0]

    def _applied(self, calibrated: Calibrated, recipe: Recipe, *, refine: bool) -> tuple[Quantized, Score]:
        found = calibrated.apply(recipe, asked_for_int16=self._demands.all_int16, refine=refine)
        score, notices = self.climb.judged(found.graph), (*self.notices, *found.notices)
        return replace(found, notices=notices, fidelity=score.fidelity, floor=self._demands.floor), score

    def _plainer(self) -> Iterator[Quantized]:
        floor, climb = self._demands.floor, self.climb
        if (steps := climb.reaching(floor - self.trials.margin, floor)) is not None:
            yield self._applied(climb.calibrated, taking(climb.start, steps), refine=False)[0]
        with suppress(Refusal):
            yield self._applied(climb.calibrated, climb.plainest, refine=True)[0]

    def _refusal(self) -> Refusal:
        climb = self.climb
        best = max(climb.score(steps).fidelity for steps in ([], climb.wider, climb.every_step))
        if best.decibels == -math.inf:  # a layer that has no integer form says so itself
            climb.calibrated.trial(taking(climb.start, climb.every_step))
        self.check_form()
        if (wanted := climb.most_wanted()) is None:
            return self._not_as_written(best)
        step, ban = wanted
        reason = f"it needs {step.kind}, which {ban} forbids. Without that the build reaches {best}"
        remedy = way_out("Use another profile" if ban == "the profile" else f"Drop {ban}", best)
        return Refusal(self._headline, [Problem(step.where, ". Note that ".join([reason, *self.notices]), remedy)])

    def check_form(self) -> None:
        """Refuses a model that lost its result before any of it was quantised."""
        if (best := self.trials.score(self.trials.own).fidelity).decibels < self._demands.floor:
            raise self._not_as_written(best)

    def _not_as_written(self, best: Fidelity) -> Refusal:
        reason = f"even with its layers in float32, a calibrated build is only {best} from onnxruntime"
        return NotAsWritten(
            self._headline, [Problem("the model", reason, way_out("Check a float build with verify", best))]
        )

    @property
    def _headline(self) -> str:
        return f"the model can't be held to {self._demands.floor:g} dB"


def way_out(first: str, reached: Fidelity) -> str:
    if not math.isfinite(reached.decibels):
        return first
    return f"{first}, or accept the loss with --min-snr {math.floor(reached.decibels)}"
