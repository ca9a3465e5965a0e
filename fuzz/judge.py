"""Follows a case through the compiler, and compares each form of it with the one before."""

import functools
import resource
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto

from fuzz import blobs, building, layers, programs
from fuzz.builder import DISCONTINUOUS
from fuzz.cases import AnyCase, Case, Failure
from fuzz.draft import within
from fuzz.outcome import Outcome
from fuzz.tolerance import FLOAT32_NOISE, Noise, Outputs, deviator, named, require_close
from onnx2c_edge import data, oracle, passes, quantize
from onnx2c_edge.compiler import Compiled
from onnx2c_edge.data import streams
from onnx2c_edge.data.paging import joined
from onnx2c_edge.data.raw import model_values
from onnx2c_edge.errors import Overflow, ToolError
from onnx2c_edge.graph import INT8, INT16, Array, Conv, Graph, Rescale
from onnx2c_edge.graph.check import check_graph
from onnx2c_edge.importers import Request, read_source
from onnx2c_edge.options import Options
from onnx2c_edge.passes.watch import watching
from onnx2c_edge.quantize.byte_weights import with_byte_weights
from onnx2c_edge.quantize.leeway import with_leeway
from onnx2c_edge.run.harness import Samples

REFERENCE, ON_THE_HOST, UNDER_QEMU = "running the reference", "on the host", "under QEMU"
_HOSTILE_BLOBS = 60
_APPROXIMATED = ("DFT", "STFT")  # to five digits in onnxruntime, unless the length is a power of two
# onnxruntime rounds each result to these types, and the compiler need not.
_NARROW_FLOAT_NOISE: dict[int, float] = {TensorProto.BFLOAT16: 1e-2, TensorProto.FLOAT16: 2e-3}


def judge(case: AnyCase, *, run_c: bool = True, entering: Callable[[str], None] = lambda _: None) -> Outcome:
    """`entering` hears of each step, so that a crash can be blamed on it."""
    trial = _Trial(case, entering)
    with watched(trial.outcome) as path:
        trial.run(path, run_c)
    trial.enter("")
    return trial.outcome


@contextmanager
def watched(outcome: Outcome) -> Iterator[Path]:
    """Gives a temporary path for the model. A broken graph, an exception or a numpy warning fails the outcome."""
    with tempfile.TemporaryDirectory(prefix="fuzz-") as folder, warnings.catch_warnings(), watching(check_graph):
        warnings.simplefilter("error", RuntimeWarning)  # a user would see it
        try:
            yield Path(folder) / "model.onnx"
        except Failure as failure:
            outcome.stage, outcome.detail = failure.stage, failure.detail
        except Exception as error:
            outcome.stage = f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"
            outcome.detail = "".join(traceback.format_exception(error, limit=-6))


def cpu_seconds() -> float:
    """Of this process, and of the programs that it has run."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


class _Trial:
    def __init__(self, case: AnyCase, entering: Callable[[str], None]) -> None:
        self.case, self._entering, self._step, self._since = case, entering, "", 0.0
        self.outcome = Outcome(board=case.settings.board)
        if isinstance(case, Case):
            names = {f"{node.domain}.{node.op_type}".lstrip(".") for node in within(case.model.graph.node)}
            self.outcome.opset, self.outcome.operators = case.model.opset_import[0].version, sorted(names)

    def enter(self, step: str) -> None:
        if self._step:
            self.outcome.seconds[self._step] = round(cpu_seconds() - self._since, 3)
        self._step, self._since = step, cpu_seconds()
        self._entering(step)

    def run(self, path: Path, run_c: bool) -> None:
        self.enter("compiling")
        (path := path.with_suffix(self.case.suffix)).write_bytes(self.case.content)
        with layers.recording() as rewrites:
            compiled = building.build(self.case, path.with_stem("disguised"), self.outcome.refusals)
        if compiled is None:
            return
        self.describe(compiled)
        options, source = compiled.options, compiled.quantized.source
        dataset = data.read({key: x for key, x in self.case.samples.items() if key not in options.states})
        samples = list(dataset.samples(source))
        self.against_the_reference(path, source, samples, options)

        self.enter("checking layers")
        built = layers.rewritten_form(compiled.quantized.graph, rewrites)
        if options.precision == "float16":
            self.in_halves(compiled, dataset, samples, run_c)
            return
        if built is None and compiled.quantized.graph is not source:
            raise Failure("layers", "the quantiser's record of this graph was not found")
        if built:
            if not options.prune and options.weights in (None, "int8"):
                layers.check_weights(source, rewrites[built].graph)
            for sample in samples[:2]:
                layers.check_layers(built, rewrites, data.stored_inputs(built, sample))

        self.after_quantizing(built or source, compiled, dataset, samples, run_c)

    def describe(self, compiled: Compiled) -> None:
        outcome, plan, plain = self.outcome, compiled.plan, vars(Options(name=programs.NAME))
        outcome.arithmetic, outcome.target = compiled.report.arithmetic, compiled.board.core.kernels
        outcome.kernels = sorted({layer.kernel for layer in compiled.report.layers})
        outcome.templates = sorted({function.template for function in plan.functions})
        outcome.assembly = sorted({function.template for function in plan.functions if function.routine})
        outcome.options = [key for key, value in vars(compiled.options).items() if value != plain[key]]
        settings = self.case.settings
        others = {"two arenas": plan.slow_arena_bytes, "forks": plan.forks, "reserved registers": settings.reserved}
        outcome.options += [name for name, is_there in others.items() if is_there]

    def in_halves(self, compiled: Compiled, dataset: data.Dataset, samples: Samples, run_c: bool) -> None:
        """Where the oracle overflows, the C must say so."""
        try:
            self.after_quantizing(compiled.quantized.graph, compiled, dataset, samples, run_c)
        except Overflow:
            if compiled.options.calibrate is not None and not compiled.graph.states:
                raise
            self.outcome.remarks.append("float16 overflowed")
            if run_c:
                self.overflowing(compiled, dataset)

    def overflowing(self, compiled: Compiled, dataset: data.Dataset) -> None:
        graph, runs = compiled.graph, streams.feed(compiled.whole, compiled.graph, dataset).runs
        runs = [*runs, runs[0]]
        try:
            got = self.results_of_c(compiled, runs)
        except Failure as failure:
            if "_overflow() was called" in failure.detail:
                return
            raise
        # Or else it lay in what a slice dropped, and the oracle's NaN reaches no result.
        wanted = named(graph, Noise().run_in_turn(graph, runs))
        got, wanted = ({name: np.isnan(x) for name, x in each.items()} for each in (got, wanted))
        self.compare("unreported overflow", got, wanted, None)

    def after_quantizing(
        self, built: Graph, compiled: Compiled, dataset: data.Dataset, samples: Samples, run_c: bool
    ) -> None:
        self.enter("checking passes")
        fed = streams.feed(compiled.whole, compiled.graph, dataset)
        runs = [*fed.runs, *fed.runs[: fed.runs_per_sample == 1]]  # the first sample has a second run
        if compiled.report.arithmetic == "integer":
            runs.append(_loud(compiled.graph, runs[0]))
        expected = list(oracle.run_in_turn(compiled.graph, runs))
        self.across_passes(built, compiled, samples, fed.answers(expected[: len(fed.runs)]))
        if run_c:
            self.in_c(compiled, runs, expected)

    def against_the_reference(self, path: Path, source: Graph, samples: Samples, options: Options) -> None:
        """The imported graph, before anything is rounded that the model doesn't round itself."""
        self.enter(REFERENCE)
        runtime = read_source(path).lower(Request(states=options.states, will_calibrate=options.calibrates)).reference
        try:
            reference = joined(runtime.run(source, samples))
        except ToolError:
            self.outcome.remarks.append(f"not compared with {runtime.name}, which can't run it")
            return
        self.enter("checking the import")
        stored = [data.stored_inputs(source, sample) for sample in samples]
        got = data.collect(source, list(oracle.run_in_turn(source, stored)))
        nodes = within(self.case.model.graph.node if isinstance(self.case, Case) else ())
        loose = {node.name for node in nodes if node.doc_string == DISCONTINUOUS or node.op_type in _APPROXIMATED}

        @functools.cache
        def deviators() -> list[Callable[[], Outputs]]:
            """The model as it is written may cancel or tie where the simplified graph no longer does."""
            noise = Noise(_noise_of(self.case), loose, one_pass=True)
            lowered = read_source(path).lower(Request(states=options.states)).graph
            given = [list(map(model_values, source.inputs, sample)) for sample in samples]
            as_written = [data.stored_inputs(lowered, sample) for sample in given]
            return [deviator(source, stored, noise), deviator(lowered, as_written, noise)]

        def deviate() -> Outputs:
            first, second = (each() for each in deviators())
            return {name: np.maximum(first[name], second[name].reshape(first[name].shape)) for name in got}

        if options.calibrates and _replaces_quantization(path):
            self.outcome.remarks.append(f"not compared with {runtime.name}, as calibration replaced its quantisation")
        else:
            carried = {after.name for _, after in source.states} - got.keys()  # they show in the next sample's results
            wanted = {name: values for name, values in reference.items() if name not in carried}
            is_exact = runtime.is_exact and quantize.arithmetic_of(source) == "integer"
            self.compare(runtime.name, got, wanted, None if is_exact else deviate)

    def across_passes(self, built: Graph, compiled: Compiled, samples: Samples, results: Samples) -> None:
        """The passes after the quantiser, streaming among them, keep every bit of an integer graph."""
        is_exact = quantize.arithmetic_of(built) == "integer"
        if compiled.options.weights and not is_exact:  # it rounds the weights of float layers too
            layers.check_weights(simple := passes.simplify(built), built := with_byte_weights(simple)[0])
        if compiled.options.replaceable and compiled.options.calibrates:
            built = _with_replaceable_multipliers(built)
        graph, stored = compiled.graph, [data.stored_inputs(built, sample) for sample in samples]
        wanted = streams.newest(graph, data.collect(built, list(oracle.run_in_turn(built, stored))))
        got = data.collect(graph, [outputs[: len(graph.recorded)] for outputs in results])
        noisy = deviator(built, stored, Noise())
        self.compare("passes", got, wanted, None if is_exact else lambda: streams.newest(graph, noisy()))

    def in_c(self, compiled: Compiled, runs: Samples, expected: Samples) -> None:
        graph, got = compiled.graph, self.results_of_c(compiled, runs)
        deviate = None if compiled.report.arithmetic == "integer" else deviator(graph, runs, Noise())
        self.compare("emulated" if self.outcome.emulated else "host", got, named(graph, expected), deviate)
        if self.case.settings.hostile_blobs and compiled.blob:
            self.enter("on hostile blobs")
            self.outcome.options.append("hostile blobs")
            blobs.with_any_blobs(compiled, len(compiled.blob), _HOSTILE_BLOBS, emulated=self.outcome.emulated)

    def results_of_c(self, compiled: Compiled, runs: Samples) -> Outputs:
        graph, flag = compiled.graph, self.case.settings.emulate
        if not flag:
            self.enter(ON_THE_HOST)
            return named(graph, programs.on_host(compiled.files, graph, runs))
        self.enter(UNDER_QEMU)
        self.outcome.emulated = True
        return named(graph, programs.on_qemu(programs.requiring_assembly(compiled), graph, runs, compiled.board, flag))

    def compare(self, stage: str, got: Outputs, wanted: Outputs, deviate: Callable[[], Outputs] | None) -> None:
        if require_close(stage, got, wanted, deviate):
            self.outcome.remarks.append(f"needed a measured tolerance: {stage}")


def _loud(graph: Graph, run: Sequence[Array]) -> list[Array]:
    """Quantised inputs over all their range. The samples that calibrated a build make nothing in it saturate."""
    rng, loud = np.random.default_rng(0), list(run)
    for place, port in enumerate(graph.inputs):
        if port.state is None and port.tensor.quantization and port.tensor.dtype in (INT8, INT16):
            limits = np.iinfo(port.tensor.dtype.name)
            noise = rng.normal(0, limits.max, run[place].shape)
            loud[place] = noise.clip(limits.min, limits.max).astype(port.tensor.dtype)
    return loud


def _with_replaceable_multipliers(graph: Graph) -> Graph:
    """A calibrated layer's are rounded to a shift that leaves room for other weights, which may tip a result."""
    convs, rounded = [node for node in graph.nodes if isinstance(node.op, Conv)], {}
    for node, terms in zip(convs, with_leeway(graph, None, calibrated=True)[1], strict=True):
        if (rescale := node.products[0].rescale) and terms.shift:
            multipliers = np.rint(np.ldexp(rescale.multipliers, terms.shift - rescale.shift)).astype(np.int64)
            rounded[node] = replace(node, op=replace(node.products[0], rescale=Rescale(multipliers, terms.shift)))
    return replace(graph, nodes=tuple(rounded.get(node, node) for node in graph.nodes))


def _noise_of(case: AnyCase) -> float:
    if not isinstance(case, Case):
        return FLOAT32_NOISE
    graph = case.model.graph
    types = {each.type.tensor_type.elem_type for each in graph.input} | {each.data_type for each in graph.initializer}
    types |= {each.i for node in within(graph.node) for each in node.attribute if each.name == "to"}
    return max(_NARROW_FLOAT_NOISE.get(each, FLOAT32_NOISE) for each in types)


def _replaces_quantization(path: Path) -> bool:
    graphs = (passes.simplify(read_source(path).lower(Request(will_calibrate=will)).graph) for will in (False, True))
    plain, calibrating = ([node.output.dtype for node in graph.every_node] for graph in graphs)
    return plain != calibrating
