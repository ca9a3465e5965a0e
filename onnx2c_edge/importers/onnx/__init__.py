"""From an ONNX file to a graph of primitives with static shapes, with onnxruntime as the reference."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.graph import Array, Custom, Shape
from onnx2c_edge.importers.dimensions import bind_dimensions
from onnx2c_edge.importers.faults import refusal
from onnx2c_edge.importers.onnx import advice
from onnx2c_edge.importers.onnx.channels_last import store_images_channels_last
from onnx2c_edge.importers.onnx.file import ModelFile, blaming, read_file
from onnx2c_edge.importers.onnx.integer_inputs import adopt_quantizations
from onnx2c_edge.importers.onnx.inventory import inventory
from onnx2c_edge.importers.onnx.lowering import Lowerer
from onnx2c_edge.importers.onnx.reading import Model, read_model
from onnx2c_edge.importers.onnx.reference import OnnxRuntime
from onnx2c_edge.importers.onnx.sample_rate import sample_rate
from onnx2c_edge.importers.source import Listed, Lowered, Request, Source
from onnx2c_edge.importers.states import pair_states
from onnx2c_edge.limits import MAX_ELEMENTS

__all__ = ["InMemory", "OnnxSource"]

InMemory: TypeAlias = onnx.ModelProto


class OnnxSource(Source):
    def __init__(self, path: Path, model: InMemory | None) -> None:
        self._file = read_file(path, model)

    @property
    def path(self) -> Path:
        return self._file.path

    def lower(self, request: Request) -> Lowered:
        constants = _spread_constants(self._file, request)
        with blaming(self.path):
            model = read_model(self._file, request.ends, constants, request.states)
            lowering = Lowerer(model, request.allowed, request.operators, request.will_calibrate)
            graph = lowering.run(_bound(model, request))
        if graph is None:
            raise refusal(self.path, *lowering.problems)
        graph = adopt_quantizations(pair_states(graph, request.states))
        if request.channels_last_io:
            graph = store_images_channels_last(graph, model, lowering.run_time_ranks())
        custom = [node for node in graph.every_node if isinstance(node.op, Custom)]
        return Lowered(graph, OnnxRuntime(self._file, custom, constants))

    @property
    def external_files(self) -> tuple[str, ...]:
        return self._file.external_files

    def digest(self) -> bytes:
        return self._file.digest()

    def inventory(self, request: Request) -> list[Listed]:
        return inventory(self._file, request.ends, request.constants)

    def sample_rate(self, request: Request) -> int | None:
        return sample_rate(self._file.proto, request.constants)

    def likely_options(self, request: Request, arrays: Mapping[str, Array]) -> list[str]:
        return advice.likely_options(self._file.proto.graph, request.settled, arrays)

    def likely_states(self, request: Request) -> list[str]:
        return advice.likely_states(self._file.proto.graph, request.settled)


def _spread_constants(file: ModelFile, request: Request) -> dict[str, ArrayLike]:
    """Repeats each lone value along its input's symbolic dimensions."""
    spread = dict(request.constants)
    if not spread:
        return spread
    with blaming(file.path):
        model = read_model(file, (), request.constants, request.states)
    for declared in model.fixed:
        name, given = declared.name, request.constants[declared.name]
        is_open = name in request.shapes or any(isinstance(size, str) or not size for size in declared.dimensions or ())
        if is_open and np.size(given) == 1:
            shape = _bound(model, request)[name]
            if isinstance(shape, Problem):
                raise refusal(file.path, shape)
            if math.prod(shape) > MAX_ELEMENTS:
                raise InputError(f"--const {name}: {list(shape)} is past the limit of {MAX_ELEMENTS:,} elements.")
            spread[name] = np.broadcast_to(np.ravel(given)[0], shape)
    return spread


def _bound(model: Model, request: Request) -> dict[str, Shape | Problem]:
    fixed = {declared.name for declared in model.fixed}
    samples = {name: shape for name, shape in request.sample_shapes.items() if name not in fixed}
    inputs = (*model.inputs, *model.fixed)
    return bind_dimensions(inputs, request.dims, request.shapes, samples, {*request.states, *fixed})
