"""Builds a case through the public API, and holds the oracle's outputs on fresh samples to onnxruntime's."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzz.calibrated.cases import CalibratedCase
from fuzz.calibrated.measure import Figure, measure
from fuzz.calibrated.reference import Reference
from fuzz.judge import REFERENCE, watched
from fuzz.outcome import Outcome
from fuzz.refusals import reasons_of
from onnx2c_edge import api

COMPILING, IN_FLOAT = "compiling and running", "building in float"
FLOAT_MISSES, FLOAT_REFUSED = "a float build misses the mark too", "a float build is refused too"
WIDTHS = ("int8", "int16", "float")


class Judged(Outcome, omit_defaults=True):
    family: str = ""
    distribution: str = ""
    figures: list[Figure] = []  # noqa: RUF012
    float_figures: list[Figure] = []  # of the uncalibrated build, which is only made after a miss  # noqa: RUF012
    layers: dict[str, float] = {}  # their shares, by the type of their results  # noqa: RUF012
    cpu_seconds: dict[str, float] = {}  # by step  # noqa: RUF012

    @property
    def refused(self) -> bool:
        return bool(self.refusals) and not self.stage

    @property
    def refused_by_default(self) -> bool:
        """Though no option forbade anything, and the model itself can be compiled."""
        return self.refused and not self.options and FLOAT_REFUSED not in self.remarks


def judge(case: CalibratedCase, entering: Callable[[str], None] = lambda _: None) -> Judged:
    trial = _Trial(case, entering)
    with watched(trial.outcome) as path:
        trial.run(path)
    return trial.outcome


class _Trial:
    def __init__(self, case: CalibratedCase, entering: Callable[[str], None]) -> None:
        self.case, self._entering, about = case, entering, case.description
        options = [f"{key}={value}" for key, value in about.options.items()]
        self.outcome = Judged(family=about.family, distribution=about.distribution, options=options)
        self.outcome.operators = sorted({node.op_type for node in case.model.graph.node})

    def run(self, path: Path) -> None:
        case, outcome, about = self.case, self.outcome, self.case.description
        path.write_bytes(case.model.SerializeToString())
        with self._step(REFERENCE):
            self._fresh, self._right = Reference(case.model, about.states).run(case.fresh)
        try:
            options = api.Options(calibrate=case.calibration, states=about.states, **about.options)
            report, outcome.figures = self._measured(COMPILING, path, options)
        except (api.Refusal, api.InputError) as error:
            outcome.refusals, outcome.detail = reasons_of(error), str(error)
            self._in_float(path)
            return
        outcome.arithmetic, outcome.layers = report.arithmetic, _shares(report)
        missed = [figure for figure in outcome.figures if figure.misses]
        if missed:
            self._in_float(path)
        if missed and FLOAT_MISSES not in outcome.remarks:
            outcome.stage = "fidelity"
        shown = ", ".join(map(str, missed or outcome.figures))
        outcome.detail = "; ".join([shown, about.family, about.distribution, *outcome.options, *outcome.remarks])

    def _in_float(self, path: Path) -> None:
        """Calibration is not to blame for what goes wrong without it."""
        options = api.Options(states=self.case.description.states)
        try:
            _, self.outcome.float_figures = self._measured(IN_FLOAT, path, options)
        except (api.Refusal, api.InputError):
            self.outcome.remarks.append(FLOAT_REFUSED)
        if any(figure.misses for figure in self.outcome.float_figures):
            self.outcome.remarks.append(FLOAT_MISSES)

    def _measured(self, step: str, path: Path, options: api.Options) -> tuple[api.Report, list[Figure]]:
        with self._step(step):
            result = api.run(path, board=_board(options), data=self._fresh, on="oracle", options=options)
        with self._step("measuring"):
            figures = measure(self.case.model, result.outputs, self._right, self.case.description.thresholds)
        return result.report, figures

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        self._entering(name)
        seconds, start = self.outcome.cpu_seconds, time.process_time()
        try:
            yield
        finally:
            seconds[name] = round(seconds.get(name, 0) + time.process_time() - start, 3)


def _board(options: api.Options) -> str:
    """The host is the quickest to plan, but computes no halves."""
    return "cortex-m55" if options.precision == "float16" else "host"


def _shares(report: api.Report) -> dict[str, float]:
    """Layers that give indices or bools, or that hold a body, are of no width and don't count."""
    types = Counter("float" if "float" in str(layer.dtype) else layer.dtype for layer in report.layers)
    total = sum(types[width] for width in WIDTHS)
    return {width: round(types[width] / total, 3) for width in WIDTHS if total}
