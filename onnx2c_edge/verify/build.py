"""What there is to verify: a compiled model, and the model as it was written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from numpy.typing import ArrayLike

from onnx2c_edge.data import Dataset, streams
from onnx2c_edge.frontend import ModelFile
from onnx2c_edge.graph import Array, Graph, Node
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize import Quantized
from onnx2c_edge.report import Report
from onnx2c_edge.verify.apart import apart
from onnx2c_edge.verify.reference import run_onnxruntime
from onnx2c_edge.verify.scaling import unscaled


@dataclass(frozen=True)
class Original:
    """The model's file, with what onnxruntime needs to run it as it was compiled."""

    file: ModelFile
    custom: Sequence[Node]  # the user's operators, as they were lowered
    constants: Mapping[str, ArrayLike]  # --const, in the inputs' shapes


@dataclass(frozen=True, kw_only=True)
class Build:
    original: Original
    calibration: Dataset | None  # the user's samples
    input_range: tuple[float, float] | None  # what stood in for them
    quantized: Quantized
    whole: Graph  # gives the results of a streamed `graph` from a whole window; otherwise it is `graph`
    board: Board
    plan: Plan
    report: Report
    files: dict[str, str]

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    def reference(self, samples: Sequence[Sequence[Array]]) -> dict[str, Array]:
        """What onnxruntime makes of samples for `whole`, cut to the part that `graph` gives."""
        original = self.original
        judge = partial(run_onnxruntime, original.file, self.whole, samples, original.custom, original.constants)
        return streams.newest(self.graph, apart(judge, "onnxruntime"))

    def windows(self, dataset: Dataset) -> Dataset:
        """As samples for `whole`, since a streamed build also takes one recording."""
        return dataset if self.whole is self.graph else streams.as_windows(self.whole, self.graph, dataset)

    def doubts(self, dataset: Dataset) -> list[str]:
        """Notices that the data looks unscaled, beyond those in the report."""
        found = unscaled(self.quantized, dataset, stated=self.input_range)
        return [doubt for doubt in found if doubt not in self.report.notices]
