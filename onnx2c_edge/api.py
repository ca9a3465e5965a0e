"""The public Python interface, and the one way through the compiler."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec
from numpy.typing import ArrayLike

from onnx2c_edge import emit, frontend, passes, planner, profile, quantize, search
from onnx2c_edge.data import Dataset, Source, collect, read, trimmed
from onnx2c_edge.data.labels import with_strings
from onnx2c_edge.data.recordings import float_samples
from onnx2c_edge.data.streams import as_windows, feed, on_oracle
from onnx2c_edge.data.synthetic import synthetic
from onnx2c_edge.emit.folder import write_folder
from onnx2c_edge.errors import Error, InputError, Problem, Refusal, ToolError
from onnx2c_edge.frontend import advice
from onnx2c_edge.graph import Array, Custom, Graph, Node
from onnx2c_edge.graph.custom import Code, CustomOperator, Layer, Operand
from onnx2c_edge.passes.claims import hand_over_convolutions
from onnx2c_edge.passes.dead_channels import remove_dead_channels
from onnx2c_edge.passes.dead_pixels import remove_dead_pixels
from onnx2c_edge.passes.streaming import stream
from onnx2c_edge.quantize.byte_weights import with_byte_weights
from onnx2c_edge.quantize.forests import with_integer_forests
from onnx2c_edge.quantize.trials import TrialSamples
from onnx2c_edge.report import Report, describe
from onnx2c_edge.run import on_host, on_qemu
from onnx2c_edge.verify import Verification, compare
from onnx2c_edge.verify.clipping import clipping
from onnx2c_edge.verify.noise import layer_noise
from onnx2c_edge.verify.scaling import unscaled

__all__ = [
    "Code",
    "CustomOperator",
    "Error",
    "InputError",
    "Layer",
    "Operand",
    "Options",
    "Problem",
    "Refusal",
    "Report",
    "RunResult",
    "ToolError",
    "Verification",
    "boards",
    "build",
    "check",
    "run",
    "verify",
]

_Path: TypeAlias = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to compile. Each field is the command-line option of the same name."""

    name: str | None = None
    calibrate: Source | None = None
    input_range: tuple[float, float] | None = None
    precision: Literal["int8", "int16", "mixed", "float32"] | None = None
    weights: Literal["int8", "int7", "int6", "int5", "int4", "int3", "int2", "int1", "ternary", "auto"] | None = None
    prune: float = 0.0
    max_loss: float | None = None
    metric: search.Metric | None = None  # (outputs, data) to a score, higher for better; it has no option
    integer_only: bool = False
    optimize: planner.Goal = "balanced"
    ram: int | str | None = None
    flash: int | str | None = None
    push_rows: bool = False
    step_budget: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)  # --const
    states: Mapping[str, str] = field(default_factory=dict)  # --state
    stream: bool = False
    time_axis: int | None = None
    io_layout: Literal["onnx", "nhwc"] = "onnx"
    outputs: Sequence[str] = ()
    operators: Sequence[CustomOperator] = ()  # --plugin

    def __post_init__(self) -> None:
        if self.name is not None:
            emit.check_name(self.name)
        if self.precision not in (None, "int8", "int16", "mixed", "float32"):
            raise InputError(f"--precision is int8, int16, mixed or float32, not {self.precision!r}.")
        if self.weights not in (None, "auto", *quantize.BITS):
            raise InputError(f"--weights is int1 to int8, ternary or auto, not {self.weights!r}.")
        if not (isinstance(self.prune, int | float) and 0 <= self.prune < 1):
            raise InputError(f"--prune is a share of at least 0 and under 1, such as 0.5, not {self.prune!r}.")
        if self.calibrate is None and (self.prune or self.weights not in (None, "int8")):
            option = "--prune" if self.prune else f"--weights {self.weights}"
            raise InputError(f"{option} needs --calibrate DATA, to find which weights matter.")
        if self.optimize not in get_args(planner.Goal):
            raise InputError(f"--optimize is one of {', '.join(get_args(planner.Goal))}, not {self.optimize!r}.")
        if self.step_budget is not None and not (isinstance(self.step_budget, int) and self.step_budget > 0):
            raise InputError(f"--step-budget is a whole number above 0, not {self.step_budget!r}.")
        if self.io_layout not in ("onnx", "nhwc"):
            raise InputError(f"--io-layout is onnx or nhwc, not {self.io_layout!r}.")
        if isinstance(self.outputs, str) or not all(name and isinstance(name, str) for name in self.outputs):
            raise InputError(f"--outputs is a list of tensors' names, not {self.outputs!r}.")
        for operator in self.operators if isinstance(self.operators, Sequence) else [None]:
            if not isinstance(operator, CustomOperator) or not isinstance(getattr(operator, "op_type", None), str):
                raise InputError(f"List instances of CustomOperator that have an op_type, not {operator!r}.")
        if self.precision == "float32" and self.calibrate is not None:
            raise InputError("--calibrate quantises the model, and --precision float32 keeps it float. Drop one.")
        if self.time_axis is not None and not (self.stream and isinstance(self.time_axis, int)):
            raise InputError("--time-axis takes the number of an axis, and needs --stream.")
        if both := [name for name in self.states if name in self.constants]:
            raise InputError(f'The input "{both[0]}" has both --const and --state. Drop one.')
        if self.stream and (self.states or self.push_rows):
            other = "--state" if self.states else "--push-rows"
            raise InputError(f"--stream is for a model that takes a whole window, and can't go with {other}. Drop one.")
        self._check_search()
        if self.input_range is not None:
            self._check_input_range(self.input_range)
        if isinstance(self.calibrate, Iterator):  # read now, so that the options serve more than one call
            object.__setattr__(self, "calibrate", read(self.calibrate))

    def _check_search(self) -> None:
        if self.max_loss is not None and not (isinstance(self.max_loss, Real) and 0 < self.max_loss < math.inf):
            raise InputError(f"--max-loss is a number of points above 0, such as 1, not {self.max_loss!r}.")
        if self.metric is not None and not callable(self.metric):
            raise InputError(f"The metric is a function of the outputs and the data, not {self.metric!r}.")
        if not _searches(self) and (self.max_loss or self.metric):
            raise InputError(
                f"{'--max-loss' if self.max_loss else 'A metric'} needs --precision mixed or --weights auto."
            )
        if self.precision == "mixed" and (self.max_loss is None or self.calibrate is None):
            raise InputError("--precision mixed needs --max-loss POINTS, and --calibrate DATA to judge by.")
        if self.weights == "auto" and self.prune:
            raise InputError("--weights auto prunes where that pays. Drop --prune.")

    def _check_input_range(self, given: object) -> None:
        listed = given if isinstance(given, tuple | list) else ()
        ends = [float(end) if isinstance(end, Real) else math.nan for end in listed]
        if len(ends) != 2 or not -1e30 < ends[0] < ends[1] < 1e30:
            raise InputError(f"--input-range is two finite numbers, the lower first, not {given!r}.")
        if self.calibrate is not None:
            raise InputError("--input-range is for when there is no data. With --calibrate, drop it.")
        if self.precision not in (None, "int16"):
            raise InputError(f"--input-range gives an int16 build. Drop --precision {self.precision}.")


@dataclass(frozen=True)
class RunResult:
    report: Report
    outputs: dict[str, Array]  # by name, in the ONNX model's own types; axis 0 counts samples
    instructions: int | None = None  # of one run, under QEMU
    stack_bytes: int | None = None  # measured under QEMU


@dataclass(frozen=True)
class Compiled:
    board: profile.Board
    graph: Graph
    report: Report
    files: dict[str, str]
    quantized: quantize.Quantized
    custom: list[Node]  # the user's operators, as they were lowered
    whole: Graph  # the same results from a whole window, if `graph` is streamed
    constants: Mapping[str, ArrayLike]  # --const, in the inputs' shapes


def compile_model(model: Path, board_name: _Path, options: Options | None, dataset: Dataset | None = None) -> Compiled:
    """Every stage, in order. `dataset` only serves to fix symbolic dimensions."""
    options = options or Options()
    board = profile.load_board(board_name).with_budgets(
        _budget("--ram", options.ram), _budget("--flash", options.flash)
    )
    name = options.name or emit.default_name(model.stem)
    calibration = None if options.calibrate is None else read(options.calibrate)
    shaping = calibration if options.stream and calibration else dataset or calibration

    graph, constants = _load(model, board, options, shaping)
    custom = [node for node in graph.every_node if isinstance(node.op, Custom)]
    calibration = synthetic(graph, *options.input_range) if options.input_range else calibration
    graph = passes.simplify(passes.throughout(graph, passes.recognise_masks) if calibration else graph)
    if options.precision != "float32":
        graph = with_integer_forests(graph, calibrated=calibration is not None)
    quantized = _quantized(model, graph, calibration, board, options)
    _check_precision(model, quantized.graph, options)
    plan, whole, macs, remarks = _planned(model, quantized.graph, board, options)
    states = [] if options.stream else advice.likely_states(model, _settled(options))
    hints = [f"to keep state between runs inside the library, add {shlex.join(states)}"] if states else []
    notices = (*_calibration_notices(quantized, calibration, options), *quantized.notices, *remarks, *hints)
    report = describe(
        plan, board, name=name, model=model.name, model_macs=macs, notices=notices, calibrated=bool(calibration)
    )
    ram = profile.Need(report.ram_bytes, {layer.node: layer.ram_bytes for layer in plan.layers})
    flash = profile.Need(report.flash_bytes, {layer.node: layer.weight_bytes for layer in plan.layers})
    profile.check_limits(model.name, plan.graph, board, ram=ram, flash=flash)
    files = emit.render(plan, name, model.name) | {"report.json": report.to_json()}
    return Compiled(
        board, plan.graph, report, files, quantized, custom, whole if options.stream else plan.graph, constants
    )


def _quantized(
    model: Path, graph: Graph, calibration: Dataset | None, board: profile.Board, options: Options
) -> quantize.Quantized:
    weights = (
        None if options.weights == "auto" else quantize.Weights(quantize.BITS[options.weights or "int8"], options.prune)
    )
    if calibration and _searches(options):
        if options.max_loss is None and board.profile.flash is None:
            raise InputError("--weights auto needs something to aim at. Add --max-loss POINTS or --flash SIZE.")
        wishes = search.Wishes(options.precision, weights, options.max_loss, board.profile.flash, options.metric)
        return search.search(
            model.name, graph, calibration, wishes, lambda built: _planned(model, built, board, options)[0].flash_bytes
        )
    samples = float_samples(graph, calibration) if calibration else None
    int16, made_up = options.precision == "int16", bool(options.input_range)
    return quantize.quantize(graph, samples, int16=int16, weights=weights, made_up=made_up)


def _searches(options: Options) -> bool:
    return options.precision == "mixed" or options.weights == "auto"


def _planned(
    model: Path, graph: Graph, board: profile.Board, options: Options
) -> tuple[planner.Plan, Graph, int, tuple[str, ...]]:
    """With the graph of a whole window, the MACs that the model asks of a run, and notices."""
    graph = passes.simplify(graph)
    graph, spared = with_byte_weights(graph) if options.weights else (graph, ())
    if options.integer_only:
        quantize.check_integer_only(model.name, graph)
    whole = passes.throughout(graph, lambda each: remove_dead_pixels(remove_dead_channels(each)))
    each_run, streaming = stream(model.name, whole, options.time_axis) if options.stream else (whole, [])
    plan = planner.plan(
        passes.throughout(
            each_run, lambda each: hand_over_convolutions(passes.merge_elementwise(each), options.operators)
        ),
        board,
        options.optimize,
        push_rows=options.push_rows,
        step_budget=options.step_budget,
    )
    return plan, whole, (each_run if options.stream else graph).macs, (*spared, *streaming)


def _load(
    model: Path, board: profile.Board, options: Options, shaping: Dataset | None
) -> tuple[Graph, Mapping[str, ArrayLike]]:
    shapes = {key: tuple(shape) for key, shape in options.shapes.items()}
    samples = shaping.shapes if shaping else {}
    try:
        constants = frontend.spread_constants(
            model, options.constants, dims=options.dims, shapes=shapes, sample_shapes=samples, states=options.states
        )
        graph = frontend.load(
            model,
            dims=options.dims,
            shapes=shapes,
            sample_shapes=samples,
            channels_last_io=options.io_layout == "nhwc",
            allowed=board.profile.operators,
            will_calibrate=options.calibrate is not None or bool(options.input_range),
            constants=constants,
            states=options.states,
            outputs=options.outputs,
            operators=options.operators,
        )
    except Refusal as refusal:
        refusal.suggest(advice.likely_options(model, _settled(options), shaping.arrays if shaping else {}))
        raise
    return graph, constants


def _calibration_notices(quantized: quantize.Quantized, calibration: Dataset | None, options: Options) -> Iterator[str]:
    if options.input_range and quantized.limits:
        yield (
            "this build is unverified: its ranges come from made-up inputs, and real ones may be clipped."
            " Check it with verify --data, or use --calibrate DATA for a smaller, faster int8 build"
        )
    elif calibration and not options.input_range:
        yield from unscaled(quantized, calibration, calibrating=True)


def _settled(options: Options) -> set[str]:
    """The inputs, outputs and dimensions that the options name."""
    return {*options.dims, *options.shapes, *options.constants, *options.states, *options.states.values()}


def _budget(option: str, size: int | str | None) -> int | None:
    try:
        return None if size is None else profile.parse_size(size)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


def _check_precision(model: Path, graph: Graph, options: Options) -> None:
    """--precision can't overrule what the model and the data settle."""
    arithmetic = quantize.arithmetic_of(graph)
    floats = [node.output.is_float for node in graph.every_node if node.macs and not node.bodies]
    if options.precision == "int16" and options.calibrate is None and not options.input_range:
        raise InputError("--precision int16 needs a float model and --calibrate DATA, or --input-range LOW HIGH.")
    if options.precision == "int8" and options.calibrate is None and (arithmetic == "float" or any(floats)):
        raise InputError(f"--precision int8 needs --calibrate DATA, because {model.name} computes in float.")
    if options.precision == "float32" and (arithmetic == "integer" or not all(floats)):
        raise InputError(f"{model.name} is already quantised. Drop --precision float32, or give the float model.")


def build(model: _Path, *, board: _Path, output: _Path, options: Options | None = None) -> Report:
    """Writes the C library and report.json to the folder `output`."""
    compiled = compile_model(Path(model), board, options)
    write_folder(Path(output), compiled.files)
    return compiled.report


def check(model: _Path, *, board: _Path, options: Options | None = None) -> Report:
    """The verdict and figures of `build`, with nothing written."""
    return compile_model(Path(model), board, options).report


def run(
    model: _Path,
    *,
    board: _Path,
    data: Source,
    on: Literal["oracle", "host", "qemu"] = "oracle",
    options: Options | None = None,
) -> RunResult:
    """The outputs of the compiled model for each sample."""
    if on not in ("oracle", "host", "qemu"):
        raise InputError(f"--on is oracle, host or qemu, not {on!r}.")
    dataset = read(data)
    compiled = compile_model(Path(model), board, options, dataset)
    graph, report = compiled.graph, compiled.report
    fed = feed(compiled.whole, graph, dataset)
    doubts = unscaled(compiled.quantized, dataset, stated=options.input_range if options else None)
    report = msgspec.structs.replace(report, notices=tuple(dict.fromkeys((*report.notices, *doubts))))
    instructions = stack_bytes = None
    if on == "qemu":
        emulated = on_qemu(compiled.files, graph, report.name, compiled.board, fed.runs)
        results, instructions, stack_bytes = emulated.outputs, emulated.instructions, emulated.stack_bytes
    elif on == "host":
        results = on_host(compiled.files, graph, report.name, fed.runs)
    else:
        return RunResult(report, with_strings(graph, trimmed(graph, on_oracle(compiled.whole, graph, fed))))
    return RunResult(
        report, with_strings(graph, trimmed(graph, collect(graph, fed.answers(results)))), instructions, stack_bytes
    )


def verify(model: _Path, *, board: _Path, data: Source | None = None, options: Options | None = None) -> Verification:
    """Compares onnxruntime, the oracle, the host and QEMU, on `data` or on random inputs. See `.passed`."""
    dataset = None if data is None else read(data)
    compiled = compile_model(Path(model), board, options, dataset)
    verification = compare(
        Path(model),
        compiled.graph,
        compiled.files,
        compiled.board,
        compiled.report,
        dataset,
        compiled.custom,
        compiled.constants,
        compiled.whole,
    )
    return _explained(verification, compiled, dataset, options or Options())


def _explained(
    verification: Verification, compiled: Compiled, dataset: Dataset | None, options: Options
) -> Verification:
    """With where a quantised build loses. Without data, the layers are measured on the calibration samples."""
    quantized, trials = compiled.quantized, TrialSamples()
    if dataset:
        doubts = unscaled(quantized, dataset, stated=options.input_range)
        fresh = (doubt for doubt in doubts if doubt not in compiled.report.notices)
        verification = replace(verification, notices=(*verification.notices, *fresh))
        dataset = as_windows(compiled.whole, compiled.graph, dataset) if options.stream else dataset
    known = dataset or (None if options.calibrate is None else read(options.calibrate))
    if not (known and quantized.limits):
        return verification
    clipped = clipping(quantized, trials.picking(float_samples(quantized.source, known, "Measuring ranges")))
    return replace(verification, clipping=clipped if dataset else (), layers=layer_noise(quantized, trials.kept))


def boards() -> list[str]:
    """The names of the boards that ship."""
    return profile.board_names()
