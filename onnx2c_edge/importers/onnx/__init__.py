"""From an ONNX file to a graph of primitives with static shapes."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.graph import Graph, Shape
from onnx2c_edge.graph.custom import CustomOperator
from onnx2c_edge.importers.onnx.channels_last import store_images_channels_last
from onnx2c_edge.importers.onnx.dimensions import bind_dimensions
from onnx2c_edge.importers.onnx.file import ModelFile, ModelSource, blaming, path_of, read_file
from onnx2c_edge.importers.onnx.integer_inputs import adopt_quantizations
from onnx2c_edge.importers.onnx.lowering import Lowerer
from onnx2c_edge.importers.onnx.operators import OPERATORS
from onnx2c_edge.importers.onnx.reading import Model, read_model
from onnx2c_edge.importers.onnx.states import pair_states
from onnx2c_edge.limits import MAX_ELEMENTS

__all__ = ["OPERATORS", "ModelFile", "ModelSource", "load", "path_of", "read_file", "spread_constants"]


def load(
    source: Path | ModelFile,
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
    file = source if isinstance(source, ModelFile) else read_file(source)
    with blaming(file.path):
        model = read_model(file, [*outputs, *states.values()] if outputs else (), constants, states)
        lowering = Lowerer(model, allowed, operators, will_calibrate)
        graph = lowering.run(_bound(model, dims, shapes, sample_shapes, states))
    if graph is None:
        raise Refusal(f"{file.path.name} can't be compiled", lowering.problems)
    graph = adopt_quantizations(pair_states(graph, states))
    return store_images_channels_last(graph, model, lowering.run_time_ranks()) if channels_last_io else graph


def spread_constants(
    file: ModelFile,
    constants: Mapping[str, ArrayLike],
    *,
    dims: Mapping[str, int],
    shapes: Mapping[str, Shape],
    sample_shapes: Mapping[str, Shape],
    states: Collection[str],
) -> dict[str, ArrayLike]:
    """Repeats each lone value along its input's symbolic dimensions, which are bound as `load` binds them."""
    spread = dict(constants)
    if not constants:
        return spread
    with blaming(file.path):
        model = read_model(file, (), constants, states)
    for declared in model.fixed:
        name = declared.name
        is_open = name in shapes or any(isinstance(size, str) or not size for size in declared.dimensions or ())
        if is_open and np.size(constants[name]) == 1:
            shape = _bound(model, dims, shapes, sample_shapes, states)[name]
            if isinstance(shape, Problem):
                raise Refusal(f"{file.path.name} can't be compiled", [shape])
            if math.prod(shape) > MAX_ELEMENTS:
                raise InputError(f"--const {name}: {list(shape)} is past the limit of {MAX_ELEMENTS:,} elements.")
            spread[name] = np.broadcast_to(np.ravel(constants[name])[0], shape)
    return spread


def _bound(
    model: Model,
    dims: Mapping[str, int],
    shapes: Mapping[str, Shape],
    sample_shapes: Mapping[str, Shape],
    states: Collection[str],
) -> dict[str, Shape | Problem]:
    fixed = {declared.name for declared in model.fixed}
    samples = {name: shape for name, shape in sample_shapes.items() if name not in fixed}
    return bind_dimensions((*model.inputs, *model.fixed), dims, shapes, samples, {*states, *fixed})
