"""Every pass of a build, in order, by the name that --dump-after takes. A pass that isn't asked for changes nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from onnx2c_edge import passes, quantize
from onnx2c_edge.data import Dataset
from onnx2c_edge.data.recordings import stored_samples
from onnx2c_edge.graph import Graph
from onnx2c_edge.importers.raw import raw_inputs
from onnx2c_edge.options import Options
from onnx2c_edge.passes import throughout
from onnx2c_edge.passes.claims import hand_over_convolutions
from onnx2c_edge.passes.dead_channels import remove_dead_channels
from onnx2c_edge.passes.dead_pixels import remove_dead_pixels
from onnx2c_edge.passes.ordering import in_depth_first_order
from onnx2c_edge.passes.raw_inputs import take_raw_inputs
from onnx2c_edge.passes.streaming import stream
from onnx2c_edge.passes.watch import after_pass, within
from onnx2c_edge.quantize.byte_weights import with_byte_weights
from onnx2c_edge.quantize.forests import with_integer_forests
from onnx2c_edge.quantize.recipe import Types
from onnx2c_edge.quantize.sample_formats import with_sample_formats
from onnx2c_edge.quantize.spelling import without_emphasis_filters


@dataclass(frozen=True)
class Job:
    """What passes know besides the graph."""

    model: str  # its file's name
    options: Options
    calibration: Dataset | None = None  # the user's samples
    samples: Dataset | None = None  # those, or the ones that were made up for --input-range
    holds_floats: bool = True  # whether a tensor may be float32
    computes_floats: bool = True  # and whether a layer may do arithmetic in it
    notices: list[str] = field(default_factory=list)  # which passes add to
    types: Types | None = None  # of the code that the weights are packed for


@dataclass(frozen=True)
class Pass:
    """From graph to graph."""

    name: str
    apply: Callable[[Graph, Job], Graph]
    steps: tuple[str, ...] = ()


class _HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


_Result = TypeVar("_Result", bound=_HasGraph)


@dataclass(frozen=True)
class Phase:
    """A pass that gives more than a graph, so the module that needs the rest supplies the work."""

    name: str
    steps: tuple[str, ...] = ()

    def run(self, work: Callable[[], _Result]) -> _Result:
        with within(self.name):
            result = work()
        after_pass(self.name, result.graph)
        return result

    def run_each(self, results: Iterator[_Result]) -> Iterator[_Result]:
        """For work that gives one result after another, as they are asked for."""
        while True:
            with within(self.name):
                result = next(results, None)
            if result is None:
                return
            after_pass(self.name, result.graph)
            yield result


def run(sequence: Iterable[Pass], graph: Graph, job: Job) -> dict[str, Graph]:
    """The graph after each pass, by its name."""
    found = {}
    for each in sequence:
        with within(each.name):
            graph = each.apply(graph, job)
        found[each.name] = after_pass(each.name, graph)
    return found


def examples_of(graph: Graph, samples: Dataset) -> quantize.Examples:
    return quantize.Examples(graph, stored_samples(graph, samples), is_recording=samples.is_recording(graph))


def _mask_inputs(graph: Graph, job: Job) -> Graph:
    if not job.calibration:
        return graph
    return passes.with_mask_inputs(job.calibration.naming(graph), job.calibration, guesses_fill=not job.computes_floats)


def _masks(graph: Graph, job: Job) -> Graph:
    return throughout(graph, passes.recognise_masks) if job.samples else graph


def _order(graph: Graph, job: Job) -> Graph:
    """The next export may list its branches otherwise. Other builds keep the model's order, which may take less RAM."""
    return in_depth_first_order(graph) if job.options.replaceable else graph


def _simplify(graph: Graph, job: Job) -> Graph:
    simplified = passes.simplify(graph)
    if job.samples and not job.computes_floats and quantize.needs_float_transforms(simplified):
        return passes.simplify(graph, without="fourier-bases")  # a convolution always has an integer form
    return simplified


def _raw_inputs(graph: Graph, job: Job) -> Graph:
    raw = raw_inputs(graph, job.options.raw_input, job.options.input_mean, job.options.input_scale)
    return take_raw_inputs(graph, raw, job.samples)


def _integer_forests(graph: Graph, job: Job) -> Graph:
    if job.options.precision in ("float16", "float32"):
        return graph
    return with_integer_forests(graph, calibrated=job.samples is not None)


def _integer_transforms(graph: Graph, job: Job) -> Graph:
    if job.samples is None or job.options.replaceable:  # their code holds their scales
        return graph
    if (joined := quantize.with_integer_transforms(graph)) is graph:
        return graph
    if job.holds_floats and not job.computes_floats:
        joined = without_emphasis_filters(joined)
    examples = examples_of(joined, job.samples)
    return with_sample_formats(joined, examples, reads_floats=job.holds_floats, computes_floats=job.computes_floats)


def _byte_weights(graph: Graph, job: Job) -> Graph:
    if job.options.weights:
        graph, notices = with_byte_weights(graph)
        job.notices.extend(notices)
    return graph


def _integer_only(graph: Graph, job: Job) -> Graph:
    if job.options.integer_only:
        quantize.check_integer_only(job.model, graph, calibrated=job.options.calibrates)
    return graph


def _dead_channels(graph: Graph, job: Job) -> Graph:
    """The next training's will be others."""
    return graph if job.options.replaceable else throughout(graph, remove_dead_channels)


def _stream(graph: Graph, job: Job) -> Graph:
    if job.options.stream:
        graph, notices = stream(job.model, graph, job.options.time_axis)
        job.notices.extend(notices)
    return graph


def _unless_halved(apply: Callable[[Graph], Graph]) -> Callable[[Graph, Job], Graph]:
    """A float16 build has had this pass already. Now it would fold casts into their neighbours."""
    return lambda graph, job: graph if job.options.precision == "float16" else apply(graph)


def _custom_convolutions(graph: Graph, job: Job) -> Graph:
    return throughout(graph, lambda each: hand_over_convolutions(each, job.options.operators))


IMPORT = Phase("import")
BEFORE_QUANTIZING = (
    Pass("mask-inputs", _mask_inputs),
    Pass("masks", _masks),
    Pass("order", _order),
    Pass("simplify", _simplify, tuple(passes.SIMPLIFICATIONS)),
    Pass("raw-inputs", _raw_inputs),
    Pass("integer-forests", _integer_forests),
)
# A build may do without this one, where that is faster.
INTEGER_TRANSFORMS = Pass("integer-transforms", _integer_transforms)
# Every trial of a calibration runs the last three steps again.
QUANTIZE = Phase("quantize", ("join", "scale-features", "rewrite", "tabulate"))
AFTER_QUANTIZING = (
    Pass("simplify-again", _unless_halved(passes.simplify), tuple(passes.SIMPLIFICATIONS)),
    Pass("byte-weights", _byte_weights),
    Pass("integer-only", _integer_only),
    Pass("dead-channels", _dead_channels),
    Pass("dead-pixels", lambda graph, _: throughout(graph, remove_dead_pixels)),
    Pass("stream", _stream),
    Pass("merge-elementwise", _unless_halved(lambda graph: throughout(graph, passes.merge_elementwise))),
    Pass("custom-convolutions", _custom_convolutions),
)
# The planner adds copies of the outputs that are constants or views of state, and cuts dense layers to fit a step.
PLAN = Phase("plan")

PASSES: tuple[Pass | Phase, ...] = (IMPORT, *BEFORE_QUANTIZING, INTEGER_TRANSFORMS, QUANTIZE, *AFTER_QUANTIZING, PLAN)
