"""--precision float16. Samples only judge such a build, so no pass before it sees them."""

from onnx2c_edge import passes, quantize
from onnx2c_edge.data import Dataset
from onnx2c_edge.data.recordings import stored_samples
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Graph
from onnx2c_edge.options import Options
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize.halves import in_half_precision
from onnx2c_edge.targets import machine_of


def has_half_arithmetic(board: Board) -> bool:
    """All that such a build takes from its board before it is planned."""
    return machine_of(board).halves is not None


def halved(
    model: str, graph: Graph, typical: Dataset | None, options: Options, board: Board, floor: float
) -> quantize.Quantized:
    """The `typical` samples are the user's, or were made up for --input-range."""
    graph = quantize.quantize(graph, None).graph
    if quantize.arithmetic_of(graph) != "float":
        raise InputError(f"{model} computes in integers, in whole or in part. Drop --precision float16.")
    graph = passes.throughout(passes.simplify(graph), passes.merge_elementwise)
    assert typical is not None  # the options require one or the other
    examples = quantize.Examples(
        graph, stored_samples(graph, typical), is_recording=typical.is_recording(graph), held_back=()
    )
    made_up, computes = options.calibrate is None, has_half_arithmetic(board)
    return in_half_precision(graph, examples, floor, made_up=made_up, computes=computes)
