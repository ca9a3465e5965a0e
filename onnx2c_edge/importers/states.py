"""--state: outputs that become the next run's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx2c_edge.errors import InputError, quoted
from onnx2c_edge.graph import Graph, Port

FIXED_CACHE = (
    "Export a growing cache at a fixed size: take the position as an input, write there with "
    "cache.index_copy(axis, position, new) and mask the later positions, or keep the last N with "
    "torch.cat([cache, new], axis)[..., -N:, :]"
)


def pair_states(graph: Graph, states: Mapping[str, str]) -> Graph:
    """Marks each pair of ports, whose output is the next run's input."""
    inputs, outputs = ({port.name: port for port in ports} for ports in (graph.inputs, graph.model_outputs))
    for number, (before, after) in enumerate(states.items()):
        option = f"--state {before}={after}"
        if before not in inputs:
            raise InputError(f"{option}: {no_such('input', list(inputs))}")
        if after not in outputs:
            raise InputError(f"{option}: {no_such('output', list(outputs))}")
        old, new = inputs[before], outputs[after]
        if new.state is not None:
            raise InputError(f'{option}: the output "{after}" already feeds another state.')
        if _grows(old, new):
            raise InputError(f"{option}: it grows from {_kind(old)} to {_kind(new)} in a run. {FIXED_CACHE}.")
        if (old.shape, old.dtype) != (new.shape, new.dtype) or new.bound or 0 in old.shape:
            raise InputError(
                f"{option}: the input is {_kind(old)} and the output {_kind(new)}. A state keeps one type and shape, "
                "and is not empty."
            )
        inputs[before], outputs[after] = replace(old, state=number), replace(new, state=number)
    if states and all(port.state is not None for port in outputs.values()):
        raise InputError("--state takes every output of the model, so nothing could be read. Leave one out.")
    paired: list[Port] = []
    for port in (outputs.get(port.name, port) for port in graph.outputs):
        if port.state is None or port not in paired:  # a model may list an output twice, and a state has one
            paired.append(port)
    return Graph(tuple(inputs.values()), tuple(paired), graph.nodes)


def _grows(old: Port, new: Port) -> bool:
    changes = [after - before for before, after in zip(old.shape, new.shape, strict=False) if after != before]
    return len(old.shape) == len(new.shape) and len(changes) == 1 and changes[0] > 0


def _kind(port: Port) -> str:
    return f"{port.dtype.name} {list(port.shape)}"


def no_such(kind: str, names: Sequence[str]) -> str:
    return f"the model has no {kind} of that name. It has {quoted(names)}."
