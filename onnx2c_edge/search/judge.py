"""Keeps some of the samples back from calibration, and says on those what a build loses."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import Dataset, collect, stored_inputs, trimmed
from onnx2c_edge.data.paging import Lazy
from onnx2c_edge.errors import InputError
from onnx2c_edge.fidelity import Yardstick
from onnx2c_edge.graph import Array, Graph, Port
from onnx2c_edge.quantize.examples import work
from onnx2c_edge.quantize.jumps import output_amounts
from onnx2c_edge.quantize.probes import ends_in_a_choice, logits_of, stateless
from onnx2c_edge.quantize.reach import output_ends
from onnx2c_edge.quantize.trials import real_values
from onnx2c_edge.search import losses
from onnx2c_edge.search.losses import Loss

Metric: TypeAlias = Callable[[Mapping[str, Array], Mapping[str, Array]], float]

_FEWEST_SAMPLES = 16
_HELD_OUT = (32, 1000)  # the fewest and most, where that leaves half to fit to
_WORK_OF_A_CHECK = 8e9
_LIKE_LOGITS = 0.7  # the mean probability that they would give the leading class


@dataclass(frozen=True)
class Verdict:
    loss: Loss
    second_opinion: Loss | None = None  # where the labels are too few to settle it

    def holds(self, max_loss: float) -> bool:
        """With its uncertainty to spare, or else as measured and with the second opinion's to spare."""
        doubtful = self.second_opinion or self.loss
        return self.loss.points <= max_loss and min(self.loss.at_worst, doubtful.at_worst) <= max_loss

    def __str__(self) -> str:
        return f"{self.loss}, and {self.second_opinion}" if self.second_opinion else str(self.loss)


@dataclass(frozen=True, eq=False)
class _Results:
    outputs: dict[str, Array]  # as `api.run` gives them
    logits: Array | None
    judged: dict[str, Array]  # with the states, where each sample stands alone and no later output shows their errors


class Judge:
    """Of builds of one graph in float form."""

    def __init__(self, graph: Graph, dataset: Dataset, metric: Metric | None) -> None:
        self.graph, self.dataset, self.metric = graph, dataset, metric
        samples = dataset.samples(graph)
        if (count := len(samples)) < _FEWEST_SAMPLES:
            raise InputError(
                f"{dataset.source} has too few samples for a search, which fits to half of them and judges on the"
                f" rest: {count}. Give at least {_FEWEST_SAMPLES}; a few hundred are better."
            )
        self.is_recording = dataset.is_recording(graph)
        order = np.arange(count) if self.is_recording else np.random.default_rng(0).permutation(count)
        self.held_out = np.sort(order[-min(int(np.clip(_WORK_OF_A_CHECK / work(graph), *_HELD_OUT)), count // 2) :])
        self.samples = Lazy(samples.__getitem__, self.held_out.tolist())
        self.exact = self._results(graph, self.samples)
        if not all(np.isfinite(values).all() for values in self.exact.outputs.values()):
            raise InputError(f"the float model gives NaN or infinity on {dataset.source}. Check how it was prepared.")
        judged, exact = self._judged(graph), self.exact.judged
        self.yardstick = Yardstick(judged, exact, output_ends(judged), output_amounts(judged, exact))
        self.labels, self.margins = None, self.exact.logits
        if metric:
            self.data = {key: x[self.held_out] for key, x in dataset.by_sample(graph, count).items()}
            self.score = self._score(metric, self.exact)
        elif self.exact.logits is not None:
            labels, classes = dataset.labels(graph, count), np.arange(self.exact.logits.shape[1])
            self.labels = labels[self.held_out] if labels is not None and np.isin(labels, classes).all() else None
            # The float model is fitted to nothing here, so the other samples' margins serve as well.
            others = Lazy(samples.__getitem__, sorted(order[: len(self.held_out)].tolist()))
            self.margins = np.concatenate([self.exact.logits, self._results(graph, others).logits])

    def __call__(self, built: Graph) -> Verdict:
        ours = self._results(built, self.samples)
        if self.metric:
            return Verdict(Loss(self.score - self._score(self.metric, ours), None, "points of your metric"))
        diverged = losses.unexplained(self.yardstick, ours.judged, self.exact.judged)
        if ours.logits is None or self.exact.logits is None or self.margins is None:
            return Verdict(diverged)
        estimate = losses.expected(self.margins, ours.logits - self.exact.logits)
        if self.labels is not None:
            return Verdict(losses.counted(self._classes(ours), self._classes(self.exact), self.labels), estimate)
        is_classifier = ends_in_a_choice(self.graph)  # a bare row may as well be a regression's
        if is_classifier and (self.is_recording or not self.graph.states):
            return Verdict(estimate)
        could_be_logits = is_classifier or losses.confidence(self.margins) >= _LIKE_LOGITS
        return Verdict(max(estimate, diverged, key=lambda loss: loss.at_worst) if could_be_logits else diverged)

    def _results(self, graph: Graph, samples: Sequence[Sequence[Array]]) -> _Results:
        logits = logits_of(graph)
        extra = [Port("logits", logits.shape, logits.dtype, logits)] if logits else []
        watched = replace(graph, outputs=(*graph.outputs, *extra))
        inputs = (stored_inputs(graph, sample) for sample in samples)
        runs = list(
            oracle.run_in_turn(watched, inputs) if self.is_recording else (oracle.run(watched, x) for x in inputs)
        )
        own = [run[: len(graph.outputs)] for run in runs]
        scores = real_values(logits, np.stack([run[-1].ravel() for run in runs])) if logits else None
        return _Results(trimmed(graph, collect(graph, own)), scores, collect(self._judged(graph), own))

    def _judged(self, graph: Graph) -> Graph:
        return graph if self.is_recording else stateless(graph)

    def _classes(self, results: _Results) -> Array:
        """From the output itself, in which scores may tie that the logits keep apart."""
        port = self.graph.results[0]
        rows = results.outputs[port.name].reshape(len(self.samples), -1)
        return rows[:, 0] if port.dtype == np.int64 else np.asarray(rows.argmax(axis=1))

    def _score(self, metric: Metric, results: _Results) -> float:
        score = metric(*({key: x.copy() for key, x in each.items()} for each in (results.outputs, self.data)))
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise InputError(f"the metric must return a finite number, higher for better outputs, and gave {score!r}.")
        return float(score)
