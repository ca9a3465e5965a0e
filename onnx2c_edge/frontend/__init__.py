"""From an ONNX file to a graph of primitives with static shapes."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.frontend.call import Malformed
from onnx2c_edge.frontend.channels_last import store_images_channels_last
from onnx2c_edge.frontend.dimensions import bind_dimensions
from onnx2c_edge.frontend.integer_inputs import adopt_quantizations
from onnx2c_edge.frontend.lowering import Lowering
from onnx2c_edge.frontend.operators import OPERATORS
from onnx2c_edge.frontend.reading import read_model
from onnx2c_edge.frontend.states import pair_states
from onnx2c_edge.graph import Graph, Shape
from onnx2c_edge.graph.custom import CustomOperator

__all__ = ["OPERATORS", "load"]


def load(
    path: Path,
    *,
    dims: Mapping[str, int] = {},
    shapes: Mapping[str, Shape] = {},
    sample_shapes: Mapping[str, Shape] = {},
    channels_last_io: bool = False,
    allowed: Collection[str] | None = None,
    outputs: Sequence[str] = (),
    operators: Sequence[CustomOperator] = (),
    will_calibrate: bool = False,
    constants: Mapping[str, ArrayLike] = {},
    states: Mapping[str, str] = {},
) -> Graph:
    """The model with its arithmetic in float form, and a Convert wherever it quantises or dequantises.

    Symbolic dimensions are fixed by `dims` and `shapes`, and then by `sample_shapes`, the shapes of the user's data
    arrays. `allowed` names the operators that may remain once constants are folded. Raises InputError for a file that
    isn't a valid model, and Refusal, with every problem, for one that can't be compiled. With `will_calibrate`,
    quantisation that integer kernels can't take, such as the dynamic kind, is left out.
    """
    try:
        model = read_model(path, [*outputs, *states.values()] if outputs else (), constants)
        lowering = Lowering(model, allowed, operators, will_calibrate)
        graph = lowering.run(bind_dimensions(model.inputs, dims, shapes, sample_shapes, states))
    except Malformed as error:
        raise InputError(f"{path} is not a valid ONNX model: {error}. Export it again.") from error
    if graph is None:
        raise Refusal(f"{path.name} can't be compiled", lowering.problems)
    graph = adopt_quantizations(pair_states(graph, states))
    return store_images_channels_last(graph, model, lowering.run_time_ranks()) if channels_last_io else graph
