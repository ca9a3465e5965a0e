"""What a build is held to: the model as written, in its format's own runtime."""

from collections.abc import Mapping, Sequence

from onnx2c_edge.compiler import Compiled
from onnx2c_edge.data import streams
from onnx2c_edge.fidelity import Fidelity, Yardstick
from onnx2c_edge.graph import Array
from onnx2c_edge.quantize.reach import output_ends


def reference_outputs(build: Compiled, samples: Sequence[Sequence[Array]]) -> dict[str, Array]:
    """Of samples for the whole window, cut to the part that a streamed build gives."""
    return streams.newest(build.graph, build.reference.outputs(build.whole, samples))


def fidelity(build: Compiled, ours: Mapping[str, Array], reference: Mapping[str, Array]) -> Fidelity:
    return Yardstick(build.graph, reference, output_ends(build.quantized.source))(ours)
