"""One model, compiled for one board, and all that can be measured of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from benchmarks import library
from benchmarks.meter import Measurement, cost_unit
from benchmarks.process import Failure
from onnx2c_edge.compiler import Compiled, compile_model
from onnx2c_edge.data import Dataset, Source, read, streams
from onnx2c_edge.options import Options
from onnx2c_edge.report import AccuracyReport, Report
from onnx2c_edge.run import on_qemu
from onnx2c_edge.run.harness import Samples
from onnx2c_edge.verify import accuracy


@dataclass(frozen=True)
class Build:
    """Each figure is measured when it is first asked for. Costs are those of the first sample."""

    model: Path
    board: str | Path
    data: Source
    options: Options = field(default_factory=Options)
    flags: Sequence[str] = ()  # for the cross-compiler, after -O2
    most_samples: int | None = None  # to judge accuracy on

    @cached_property
    def compiled(self) -> Compiled:
        return compile_model(self.model, self.board, replace(self.options, name="net", slow_ram=0), self._dataset)

    @property
    def report(self) -> Report:
        return self.compiled.report

    @cached_property
    def accuracy(self) -> AccuracyReport:
        """As `check --data` gives it."""
        return accuracy.measure(self.compiled, self._dataset)

    @property
    def figures(self) -> Measurement:
        return self._metered[0]

    @property
    def cost(self) -> int:
        """In the board's unit, with any stalls."""
        return self.figures.cost_by_function.total()

    @property
    def ram_bytes(self) -> int:
        figures, stack_bytes = self._metered
        return figures.ram_bytes + stack_bytes

    @property
    def estimate_error(self) -> float | None:
        """Of the compiler's own estimate of the cost, as a share of it."""
        estimate = self.report.estimated_cost
        if estimate is None or self.report.cost_unit != cost_unit(self.compiled.board):
            return None
        return estimate / self.cost - 1

    @cached_property
    def instructions(self) -> int:
        """As `verify` counts them, which also serves where the meter can't: on Xtensa, and on several cores."""
        compiled, graph, runs = self.compiled, self.compiled.graph, self._runs
        emulated = on_qemu(compiled.files, graph, "net", compiled.board, runs, flags=self.flags)
        library.require_agreement(compiled, runs, dict(zip(graph.outputs, emulated.outputs[-1], strict=True)))
        return emulated.instructions

    @cached_property
    def _dataset(self) -> Dataset:
        """Without any recorded states, so that the samples are one recording and the build carries its own."""
        dataset, states = read(self.data), self.options.states
        arrays = {key: array[: self.most_samples] for key, array in dataset.arrays.items() if key not in states}
        return replace(dataset, arrays=arrays)

    @property
    def _runs(self) -> Samples:
        """Those that answer the first sample. A streamed build takes one for each hop of a window."""
        fed = streams.feed(self.compiled.whole, self.compiled.graph, self._dataset)
        return [fed.runs[index] for index in range(fed.runs_per_sample)]

    @cached_property
    def _metered(self) -> tuple[Measurement, int]:
        options = self.options
        if options.cores > 1 or options.push_rows or options.slice_bytes or options.slow_ram:
            raise Failure("the meter can't run --cores, --push-rows, --slice-size or --slow-ram. Use verify --on qemu")
        return library.last_run(self.compiled, self._runs, self.flags)
