"""The one way through the compiler. `pipeline.py` lists the passes.

`loading` and `quantizing` give a `Prepared`, which serves any number of boards. `planning`, with its `fallbacks`, then
`limits` and `rendering` give a `Compiled`.
"""

from dataclasses import replace
from os import PathLike

from onnx2c_edge.compiler import pipeline
from onnx2c_edge.compiler.as_written import if_faithful
from onnx2c_edge.compiler.fallbacks import plan_for
from onnx2c_edge.compiler.halving import halved
from onnx2c_edge.compiler.limits import target, within_limits
from onnx2c_edge.compiler.loading import check_rates, hints, load
from onnx2c_edge.compiler.quantizing import (
    calibration_notices,
    computes_floats,
    floor_of,
    has_free_types,
    holds_floats,
    quantize_as_asked,
)
from onnx2c_edge.compiler.rendering import rendered
from onnx2c_edge.compiler.replaceable.record import Basis
from onnx2c_edge.compiler.results import Compiled, Prepared
from onnx2c_edge.compiler.transforms import with_either_transforms
from onnx2c_edge.data import Dataset, read
from onnx2c_edge.data.synthetic import synthetic
from onnx2c_edge.graph import Graph
from onnx2c_edge.importers import ModelLike, read_source
from onnx2c_edge.options import Options
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize import NotAsWritten, Quantized

__all__ = ["Compiled", "compile_model", "plan_for", "prepare", "rendered", "target"]


def compile_model(
    model: ModelLike, board_name: str | PathLike[str], options: Options | None, dataset: Dataset | None = None
) -> Compiled:
    """Every stage, in order. `dataset` only serves to fix symbolic dimensions."""
    options = options or Options()
    board = target(board_name, options)
    prepared = prepare(model, board, options, dataset)
    planned = plan_for(prepared, board)
    return rendered(within_limits(planned))


def prepare(
    model: ModelLike, board: Board, options: Options, dataset: Dataset | None, basis: Basis | None = None
) -> Prepared:
    """Loads, simplifies and quantises. That needs only the board's operators and, for a search, its flash.

    The `basis` is that of code which exists already.
    """
    calibration = None if options.calibrate is None else read(options.calibrate)
    shaping = calibration if options.stream and calibration else dataset or calibration

    source = read_source(model)
    check_rates(source, options, calibration, dataset)
    loaded = pipeline.IMPORT.run(lambda: load(source, board.profile.operators, options, shaping))
    typical = synthetic(loaded.graph, *options.input_range) if options.input_range else calibration
    job = pipeline.Job(
        source.path.name,
        options,
        calibration=calibration if options.calibrates else None,
        samples=typical if options.calibrates else None,
        holds_floats=holds_floats(board.profile, options),
        computes_floats=computes_floats(board.profile, options),
        types=basis.types if basis else None,
    )
    after = pipeline.run(pipeline.BEFORE_QUANTIZING, loaded.graph, job)
    graph, fixed = after["raw-inputs"], after["integer-forests"]

    def as_asked(fixed: Graph) -> Quantized:
        if options.precision == "float16":
            return halved(job.model, fixed, typical, options, board, floor_of(options))
        return quantize_as_asked(fixed, graph, job, loaded.reference, board)

    def quantized_from(fixed: Graph) -> Prepared:
        quantized = pipeline.QUANTIZE.run(lambda: as_asked(fixed))
        return Prepared(
            source=source,
            reference=loaded.reference,
            options=options,
            calibration=calibration,
            was_calibrated=options.calibrates,
            quantized=quantized,
            barred=loaded.barred,
            basis=basis,
            notices=(
                *job.notices,
                *calibration_notices(quantized, calibration, options),
                *quantized.notices,
                *hints(source, graph, options),
            ),
        )

    try:
        return with_either_transforms(fixed, job, quantized_from)
    except NotAsWritten:
        if job.samples and has_free_types(board.profile, options):
            plain = replace(options, calibrate=None, input_range=None, min_snr=None, precision=None)
            if found := if_faithful(prepare(model, board, plain, shaping, basis), job.samples, floor_of(options)):
                return replace(found, calibration=calibration, was_calibrated=True)
        raise
