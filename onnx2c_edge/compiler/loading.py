"""From the file to a graph, as the options ask, with advice on the options that are missing."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx2c_edge.data import Dataset
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import Custom, Graph
from onnx2c_edge.importers import onnx as importer
from onnx2c_edge.importers.onnx import advice
from onnx2c_edge.importers.onnx.habits import costly_habits
from onnx2c_edge.options import Options
from onnx2c_edge.verify import Original


@dataclass(frozen=True)
class Loaded:
    graph: Graph
    original: Original
    barred: tuple[Problem, ...] = ()  # the nodes whose operators the profile lacks


def load(file: importer.ModelFile, allowed: frozenset[str] | None, options: Options, shaping: Dataset | None) -> Loaded:
    """Where only the profile bars its operators, the model is read anyway, so that the other limits get figures."""
    try:
        return _load(file, allowed, options, shaping)
    except Refusal as refusal:
        if allowed is not None:
            with suppress(Refusal):
                return replace(_load(file, None, options, shaping), barred=refusal.problems)
        raise


def hints(file: importer.ModelFile, graph: Graph, options: Options) -> Iterator[str]:
    """Notices of options, or of another export, that would serve better. `graph` is simplified."""
    if not options.stream and (states := advice.likely_states(file, _settled(options))):
        yield f"to keep state between runs inside the library, add {shlex.join(states)}"
    yield from costly_habits(graph)


def _load(
    file: importer.ModelFile, allowed: frozenset[str] | None, options: Options, shaping: Dataset | None
) -> Loaded:
    shapes = {key: tuple(shape) for key, shape in options.shapes.items()}
    samples = shaping.shapes if shaping else {}
    try:
        constants = importer.spread_constants(
            file, options.constants, dims=options.dims, shapes=shapes, sample_shapes=samples, states=options.states
        )
        graph = importer.load(
            file,
            dims=options.dims,
            shapes=shapes,
            sample_shapes=samples,
            channels_last_io=options.io_layout == "nhwc",
            allowed=allowed,
            will_calibrate=options.calibrates,
            constants=constants,
            states=options.states,
            outputs=options.outputs,
            operators=options.operators,
        )
    except Refusal as refusal:
        refusal.suggest(advice.likely_options(file, _settled(options), shaping.arrays if shaping else {}))
        raise
    custom = [node for node in graph.every_node if isinstance(node.op, Custom)]
    return Loaded(graph, Original(file, custom, constants))


def _settled(options: Options) -> set[str]:
    """The inputs, outputs and dimensions that the options name."""
    return {*options.dims, *options.shapes, *options.constants, *options.states, *options.states.values()}
