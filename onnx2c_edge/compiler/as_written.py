"""The last resort of a calibrated build: the model's own arithmetic, where the form that calibration takes loses it."""

from dataclasses import replace

from onnx2c_edge.compiler.results import Prepared
from onnx2c_edge.data import Dataset
from onnx2c_edge.data.recordings import stored_samples
from onnx2c_edge.quantize import Examples
from onnx2c_edge.quantize.trials import Trials, outputs_of


def if_faithful(uncalibrated: Prepared, samples: Dataset, floor: float) -> Prepared | None:
    graph, built = uncalibrated.quantized.source, uncalibrated.quantized.graph
    examples = Examples(graph, stored_samples(graph, samples), is_recording=samples.is_recording(graph), held_back=())
    own = outputs_of(graph, examples.tried)
    trials = Trials(graph, examples, own, (), (), lambda runs: uncalibrated.reference.outputs_if_known(graph, runs))
    if (fidelity := trials(built).fidelity).decibels < floor:
        return None
    notice = (
        f"no calibrated build is {floor:g} dB from the model as written, whose own rounding or masks matter"
        " that much, so this one keeps the model's arithmetic. To calibrate it anyway, lower --min-snr"
    )
    quantized = replace(uncalibrated.quantized, fidelity=fidelity, floor=floor)
    return replace(uncalibrated, quantized=quantized, notices=(notice, *uncalibrated.notices))
