"""What there is to verify: a compiled model, and the model as it was written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from onnx2c_edge.data import Dataset, streams
from onnx2c_edge.data.ports import declared_inputs
from onnx2c_edge.errors import ToolError
from onnx2c_edge.fidelity import Fidelity, Yardstick
from onnx2c_edge.graph import Array, Graph, Node
from onnx2c_edge.importers.onnx import ModelFile
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize import Quantized
from onnx2c_edge.quantize.examples import Samples
from onnx2c_edge.quantize.reach import output_ends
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

    def outputs_if_known(self, graph: Graph, runs: Sequence[Samples]) -> dict[str, Array] | None:
        """On runs of samples as a graph in float form stores them. None for a model that onnxruntime can't run."""
        given = [[declared_inputs(graph, sample) for sample in run] for run in runs]
        if not graph.states:
            given = [[sample for run in given for sample in run]]

        def judge() -> dict[str, Array]:
            found = [run_onnxruntime(self.file, graph, run, self.custom, self.constants) for run in given]
            return {name: np.concatenate([each[name] for each in found]) for name in found[0]}

        try:
            return apart(judge, "onnxruntime")
        except ToolError:
            return None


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

    def fidelity(self, ours: Mapping[str, Array], reference: Mapping[str, Array]) -> Fidelity:
        return Yardstick(self.graph, reference, output_ends(self.quantized.source))(ours)

    def windows(self, dataset: Dataset) -> Dataset:
        """As samples for `whole`, since a streamed build also takes one recording."""
        return dataset if self.whole is self.graph else streams.as_windows(self.whole, self.graph, dataset)

    def doubts(self, dataset: Dataset) -> list[str]:
        """Notices that the data looks unscaled, beyond those in the report."""
        found = unscaled(self.quantized, dataset, stated=self.input_range)
        return [doubt for doubt in found if doubt not in self.report.notices]
