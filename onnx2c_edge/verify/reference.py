"""What a build is held to: the model as written, in its format's own runtime."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onnx2c_edge.compiler import Compiled
from onnx2c_edge.data import streams
from onnx2c_edge.data.paging import fetched
from onnx2c_edge.fidelity import Fidelity, Yardstick
from onnx2c_edge.graph import Array
from onnx2c_edge.quantize.jumps import output_amounts
from onnx2c_edge.quantize.reach import output_ends

# The measure holds many copies of what it judges, so more values than this are judged in groups of samples.
_GROUP_VALUES, _FEWEST_SAMPLES = 1 << 21, 32


def reference_outputs(build: Compiled, samples: Sequence[Sequence[Array]]) -> dict[str, Array]:
    """Of samples for the whole window, cut to the part that a streamed build gives."""
    return streams.newest(build.graph, build.reference.outputs(build.whole, samples))


def fidelity(build: Compiled, ours: Mapping[str, Array], reference: Mapping[str, Array]) -> Fidelity:
    """Of several groups, it is their mean noise, named for the worst. Each is drawn from all over the data."""
    ends, amounts = output_ends(build.quantized.source), output_amounts(build.quantized.source, reference)
    count = len(ours[build.graph.results[0].name])
    groups = max(min(sum(each.size for each in ours.values()) // _GROUP_VALUES, count // _FEWEST_SAMPLES), 1)
    if groups == 1:
        return Yardstick(build.graph, reference, ends, amounts)(ours)
    shuffled = np.random.default_rng(0).permutation(count)
    found, signals = [], []
    for rows in np.array_split(shuffled, groups):
        wanted = _chosen(reference, rows)
        found.append(Yardstick(build.graph, wanted, ends, amounts)(_chosen(ours, rows)))
        signals.append([_signal(values) for values in wanted.values()])
    if math.isinf((worst := min(found)).decibels):
        return worst
    # Among all the samples, a loud one that is lost would count for as much as it is loud.
    noises = [each.noise for each in found]
    means = (np.average(noises, weights=weights) for weights in (np.ones(groups), *np.array(signals).T))
    return Fidelity(-10 * math.log10(max(means)), worst.part)


def _signal(values: Array) -> float:
    """Never 0, as it serves as a weight."""
    return float(np.where(np.isfinite(values), values, 0).var(dtype=np.float64)) + 1e-100


def _chosen(outputs: Mapping[str, Array], rows: Array) -> dict[str, Array]:
    """Row by row, as the system maps the pages around each one too."""
    return {name: np.stack([fetched(values, row) for row in rows]) for name, values in outputs.items()}
