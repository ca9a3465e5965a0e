"""What the report's page shows of a build's accuracy, and of a verification."""

from onnx2c_edge.graph.halves import holds_halves
from onnx2c_edge.quantize import Quantized, arithmetic_of
from onnx2c_edge.quantize.examples import Samples
from onnx2c_edge.report.measurements import Noise, Verified
from onnx2c_edge.verify.comparison import Verification
from onnx2c_edge.verify.noise import layer_noise
from onnx2c_edge.verify.terminal import clipping_row, comparison_row

# Work is counted in MACs. To the oracle an element and a node each cost as much as many of those.
_ELEMENT_WORK, _NODE_WORK = 100, 100_000
_USUAL_WORK, _MOST_WORK = 1e8, 2e9
_MOST_SAMPLES = 8
_VERIFY = "verify --data X.npz --html FILE"


def sampled_noise(quantized: Quantized, *, made_up: bool) -> Noise:
    """On as few of the calibration samples as keep a build quick."""
    if not ((quantized.limits or holds_halves(quantized.graph)) and quantized.samples):
        return _unmeasured(quantized)
    work = quantized.source.macs + sum(_NODE_WORK + _ELEMENT_WORK * n.output.count for n in quantized.source.every_node)
    if work > _MOST_WORK:
        return Noise(f"A model of this size takes too long to measure in every build. Run {_VERIFY}.")
    count = min(max(int(_USUAL_WORK // work), 1), _MOST_SAMPLES, len(quantized.samples))
    samples = [quantized.samples[(2 * index + 1) * len(quantized.samples) // (2 * count)] for index in range(count)]
    kind = "made-up inputs, so real ones may fare worse" if made_up else "calibration samples"
    basis = f"Measured against the float model on {count} of the {kind}. For other data, and accuracy, run {_VERIFY}."
    return Noise(basis, layers) if (layers := layer_noise(quantized, samples)) else _unmeasured(quantized)


def verified_noise(verification: Verification, *, on_data: bool) -> Noise:
    samples = "the data given to verify" if on_data else "the calibration data"
    return Noise(f"Measured against the float model, on samples spread over {samples}.", verification.layers)


def came_quantized(quantized: Quantized) -> bool:
    return not quantized.limits and any(node.output.quantization for node in quantized.graph.every_node)


def rounding_noise(quantized: Quantized, samples: Samples) -> Noise:
    """Of a model that came quantised. Its float form rounds between layers too, so no error builds up against that."""
    basis = (
        "The model came quantised, so this is only what each layer loses in rounding its output, on the data given to "
        "verify. What its weights lost is unknown without the float model: build that with --calibrate DATA."
    )
    layers = layer_noise(quantized, samples)
    return Noise(basis, layers, accumulates=False) if layers else _unmeasured(quantized)


def _unmeasured(quantized: Quantized) -> Noise:
    if quantized.limits or holds_halves(quantized.graph):
        return Noise("No layer's result could be compared with the float model's. For the outputs, run verify.")
    if arithmetic_of(quantized.graph) == "float":
        return Noise(
            "There is none: this build computes in float32. With --calibrate DATA it is quantised and measured."
        )
    if not came_quantized(quantized):
        return Noise("There is none to measure by layer: no layer's result is quantised. For the outputs, run verify.")
    return Noise(
        "The model came quantised, so there is no float model to compare with. For what each layer loses in rounding, "
        f"run {_VERIFY}. For the whole error, build the float model with --calibrate DATA."
    )


def verified(verification: Verification) -> Verified:
    return Verified(
        passed=verification.passed,
        judge_crashed=verification.judge_crashed,
        ran_c=any(each.against == "oracle" for each in verification.comparisons),
        comparisons=[(comparison_row(each), each.passed) for each in verification.comparisons],
        clipping=list(map(clipping_row, verification.clipping)),
        notices=verification.notices,
        instructions=verification.instructions,
        stack_bytes=verification.stack_bytes,
        layer_instructions=verification.layer_instructions,
        cycles=verification.cycles,
    )
