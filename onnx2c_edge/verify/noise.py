"""How far each layer of a calibrated build is from the float model, and how much of that is its own doing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Array, Clip, Convert, Graph, MaxPool, Node, Tensor
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize import Quantized
from onnx2c_edge.quantize.examples import spread
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.grids import held_range
from onnx2c_edge.quantize.trials import real_values, stored_values
from onnx2c_edge.report.measurements import LayerNoise

_Pair: TypeAlias = tuple[Tensor, Tensor]  # of the float model, and of the build

_WORK, _FEWEST_SAMPLES = 200_000_000, 8  # MACs


@np.errstate(all="ignore")
def layer_noise(quantized: Quantized, samples: Sequence[Sequence[Array]]) -> tuple[LayerNoise, ...]:
    """In the model's order. The samples are the float model's. A branch or loop counts as one layer."""
    source, built = quantized.source, quantized.graph
    pairs = _candidates(source, built)
    samples = spread(samples, max(_WORK // max(source.macs, 1), _FEWEST_SAMPLES))
    noise = _energies(quantized, pairs, samples, {})
    twins: dict[Tensor, Tensor] = {}
    for exact, ours in sorted(pairs, key=lambda pair: -_decibels(noise[pair])):  # the values settle any doubt
        twins.setdefault(exact, ours)
    own = _energies(quantized, twins.items(), samples, {ours: exact for exact, ours in twins.items()})
    layers = []
    for node in filter(_computes, source.nodes):
        if node.output in twins and noise[pair := (node.output, twins[node.output])][0]:
            name, operator = node.name, node.origins[0].operator if node.origins else ""
            layers.append(LayerNoise(name, operator, pair[1].dtype.name, _decibels(noise[pair]), _decibels(own[pair])))
    return tuple(layers)


def _computes(node: Node) -> bool:
    return not isinstance(node.op, (*MOVES, Convert))


def _candidates(source: Graph, built: Graph) -> list[_Pair]:
    """A tensor keeps its name, shape and origin in integer form, but several may share all three."""
    alike = defaultdict(list)
    for node in built.nodes:
        if not node.bodies and (node.output.is_float or node.output.quantization):
            alike[node.output.name, node.output.shape].append(node)
    pairs = []
    for node in (node for node in source.nodes if node.output.is_float and not node.bodies):
        found = alike[node.output.name, node.output.shape]
        found = [other for other in found if other.origins[:1] == node.origins[:1]] or found
        found = [other for other in found if not isinstance(other.op, Convert)] or found
        pairs += [(node.output, other.output) for other in found]
    return pairs


def _energies(
    quantized: Quantized, pairs: Iterable[_Pair], samples: Sequence[Sequence[Array]], reset: Mapping[Tensor, Tensor]
) -> dict[_Pair, Array]:
    """Signal, less its mean, and noise. Once measured, the tensors in `reset` take the float model's values."""
    source, built = quantized.source, quantized.graph
    energies, compared = {pair: np.zeros(4) for pair in pairs}, defaultdict(list)
    for exact, ours in energies:
        compared[ours].append((exact, _useful_range(quantized, exact, ours)))
    for sample in tracked(samples, "Measuring layers"):
        wanted = oracle.trace(source, sample)
        values = {
            b.tensor: _stored(b.tensor, wanted[a.tensor]) for a, b in zip(source.inputs, built.inputs, strict=True)
        }
        for node in built.nodes:
            ours = node.output
            found = oracle.evaluate_in(node, values)
            for exact, limits in compared[ours]:
                right = wanted[exact].astype(np.float64).clip(*limits)
                real = real_values(ours, found)
                terms = np.square(right), np.square(real - right), right, np.ones_like(right)
                energies[exact, ours] += [each.sum(where=np.isfinite(right)) for each in terms]
            values[ours] = _stored(ours, wanted[reset[ours]]) if ours in reset else found
    return {pair: np.array([_centred(power, total, n), noise]) for pair, (power, noise, total, n) in energies.items()}


def _centred(power: float, total: float, count: float) -> float:
    """A constant has only its mean to be measured by."""
    varying = power - total**2 / max(count, 1)
    return varying if varying > 1e-12 * power else power


def _useful_range(quantized: Quantized, exact: Tensor, ours: Tensor) -> tuple[float, float]:
    """What a tensor clips on purpose, because its readers have no use for it, is no loss."""
    readers = quantized.source.consumers[exact]
    only_selected = readers and all(isinstance(reader.op, Clip | MaxPool) for reader in readers)
    on_purpose = exact not in quantized.limits or only_selected
    return (
        held_range(ours.quantization) if ours.quantization and not ours.is_float and on_purpose else (-np.inf, np.inf)
    )


def _stored(tensor: Tensor, values: Array) -> Array:
    return stored_values(tensor, values).reshape(tensor.shape)


def _decibels(energies: Array) -> float:
    signal, noise = energies
    return float(np.fmax(10 * np.log10(signal / noise), -np.inf)) if noise else np.inf
