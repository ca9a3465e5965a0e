"""Picks the way to quantise that the options ask for: none, calibration or a search."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from onnx2c_edge import profile, quantize, search
from onnx2c_edge.compiler.pipeline import Job, examples_of
from onnx2c_edge.compiler.planning import needs_of
from onnx2c_edge.compiler.scaling import unscaled
from onnx2c_edge.data import Dataset
from onnx2c_edge.errors import InputError
from onnx2c_edge.fidelity import FLOOR_DB
from onnx2c_edge.graph import Graph
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.importers import Runtime
from onnx2c_edge.options import Options
from onnx2c_edge.quantize.shortfall import NotAsWritten, coarse_leaves


def quantize_as_asked(
    fixed: Graph, graph: Graph, job: Job, runtime: Runtime, board: profile.Board
) -> quantize.Quantized:
    """`fixed` has integer leaves in its forests. `graph` is the same with float ones, for when those are too coarse."""
    try:
        quantized = _quantized(fixed, job, runtime, board)
    except NotAsWritten as short:
        if not (forests := [node for node in graph.nodes if isinstance(node.op, Forest) and node not in fixed.nodes]):
            raise
        if ban := _demands(board.profile, job.options).bans_float:
            raise coarse_leaves(forests, short, ban) from None
        quantized = _quantized(graph, job, runtime, board)
    _check_precision(job.model, quantized.graph, job.options)
    return quantized


def calibration_notices(quantized: quantize.Quantized, calibration: Dataset | None, options: Options) -> Iterator[str]:
    if options.input_range and quantized.limits:
        yield (
            "this build is unverified: its ranges come from made-up inputs, and real ones may be clipped."
            " Check it with verify --data, or use --calibrate DATA for a smaller, faster int8 build"
        )
    elif calibration:
        yield from unscaled(quantized, calibration, calibrating=True)


def has_free_types(limits: profile.Profile, options: Options) -> bool:
    return not (options.searches or options.weights or options.prune or _demands(limits, options).bans_float)


def holds_floats(limits: profile.Profile, options: Options) -> bool:
    return not _ban_on("float32", limits, options)


def computes_floats(limits: profile.Profile, options: Options) -> bool:
    return not _demands(limits, options).bans_float


def floor_of(options: Options) -> float:
    return FLOOR_DB if options.min_snr is None else options.min_snr


def _quantized(graph: Graph, job: Job, runtime: Runtime, board: profile.Board) -> quantize.Quantized:
    model, options, calibration = job.model, job.options, job.samples
    if calibration is None:
        return quantize.quantize(graph, None)
    weights = None
    if options.weights != "auto":
        weights = quantize.Weights(quantize.BITS[options.weights or "int8"], options.prune)
    demands = replace(_demands(board.profile, options), is_replaceable=options.replaceable, types=job.types)
    reference = partial(runtime.outputs_if_known, graph)
    if options.searches:
        if options.max_loss is None and board.profile.flash is None:
            raise InputError("--weights auto needs something to aim at. Add --max-loss POINTS or --flash SIZE.")
        wishes = search.Wishes(options.precision, weights, options.max_loss, board.profile.flash, options.metric)
        needs = partial(needs_of, model, board, options)
        return search.search(model, graph, calibration, wishes, demands, reference, needs)
    examples = examples_of(graph, calibration)
    return quantize.quantize(
        graph, examples, demands, weights=weights, made_up=bool(options.input_range), reference=reference
    )


def _demands(limits: profile.Profile, options: Options) -> quantize.Demands:
    integer_only = "--integer-only" if options.integer_only else "the profile" if limits.integer_only else None
    return quantize.Demands(
        floor=floor_of(options),
        is_given=options.min_snr is not None,
        all_int16=options.precision == "int16" or bool(options.input_range),
        bans_int16=_ban_on("int16", limits, options),
        bans_wide_weights="--weights int8" if options.weights == "int8" else None,
        bans_float=integer_only or _ban_on("float32", limits, options),
        byte_weights=options.weights is not None,
    )


def _ban_on(type_name: str, limits: profile.Profile, options: Options) -> str | None:
    """What forbids tensors of a type wider than int8, as a message names it."""
    if options.precision == "int8":
        return "--precision int8"
    return "the profile" if limits.types and type_name not in limits.types else None


def _check_precision(model: str, graph: Graph, options: Options) -> None:
    """--precision can't overrule what the model and the data settle."""
    arithmetic = quantize.arithmetic_of(graph)
    products = [node.output for node in graph.every_node if node.macs and not node.bodies]
    if options.precision == "int16" and options.calibrate is None and not options.input_range:
        raise InputError("--precision int16 needs a float model and --calibrate DATA, or --input-range LOW HIGH.")
    has_floats = arithmetic == "float" or any(tensor.is_float for tensor in products)
    if options.precision == "int8" and options.calibrate is None and has_floats:
        raise InputError(f"--precision int8 needs --calibrate DATA, because {model} computes in float.")
    results = products if arithmetic != "integer" else [node.output for node in graph.every_node]
    if options.precision == "float32" and any(tensor.quantization and not tensor.is_float for tensor in results):
        raise InputError(f"{model} is already quantised. Drop --precision float32, or give the float model.")
