"""What the two halves of the compiler hand on."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx2c_edge.compiler.replaceable.record import Basis
from onnx2c_edge.compiler.scaling import unscaled
from onnx2c_edge.data import Dataset, streams
from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Graph
from onnx2c_edge.importers import Runtime, Source
from onnx2c_edge.options import Options
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board, Finding
from onnx2c_edge.quantize import Quantized
from onnx2c_edge.report import Report


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A model that is read and quantised, and may be planned for many boards."""

    source: Source
    reference: Runtime
    options: Options
    calibration: Dataset | None  # the user's samples
    was_calibrated: bool  # even if the model's own arithmetic did better, so that no message advises it
    quantized: Quantized
    barred: tuple[Problem, ...]  # the nodes whose operators the profile lacks
    notices: tuple[str, ...]
    # Where it has Fourier transforms in integers and need not, the same model with those in float32.
    with_float_transforms: Callable[[], "Prepared | None"] | None = None
    basis: Basis | None = None  # of the code that its weights are packed for


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """A model that is planned for one board. It has no files until it is rendered."""

    source: Source
    reference: Runtime
    options: Options
    calibration: Dataset | None
    quantized: Quantized
    whole: Graph  # gives the results of a streamed `graph` from a whole window; otherwise it is `graph`
    board: Board
    plan: Plan
    report: Report
    findings: tuple[Finding, ...]  # on every limit but accuracy
    files: dict[str, str]
    basis: Basis | None = None  # with replaceable weights
    blob: bytes | None = None  # and once it is rendered

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    def windows(self, dataset: Dataset) -> Dataset:
        """As samples for `whole`, since a streamed build also takes one recording."""
        return dataset if self.whole is self.graph else streams.as_windows(self.whole, self.graph, dataset)

    def doubts(self, dataset: Dataset) -> list[str]:
        """Notices that the data looks unscaled, beyond those in the report."""
        found = unscaled(self.quantized, dataset, stated=self.options.input_range)
        return [doubt for doubt in found if doubt not in self.report.notices]
