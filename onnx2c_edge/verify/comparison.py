"""Runs one model on every back end, and judges the differences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx2c_edge import data, oracle, run
from onnx2c_edge.compiler import Compiled
from onnx2c_edge.data import streams
from onnx2c_edge.data.ports import declared_inputs
from onnx2c_edge.emit.blob import blob_of
from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.verifying import Mailbox
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.graph import Array
from onnx2c_edge.importers import Crash, NoJudge
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize.examples import spread
from onnx2c_edge.report import Report
from onnx2c_edge.report.measurements import DeviceCycles, LayerNoise
from onnx2c_edge.run.device import Device, Measured, on_device
from onnx2c_edge.run.harness import Samples
from onnx2c_edge.verify.clipping import Clipping
from onnx2c_edge.verify.cycles import device_cycles
from onnx2c_edge.verify.measures import snr, top1
from onnx2c_edge.verify.random_inputs import random_samples
from onnx2c_edge.verify.reference import fidelity, reference_outputs

# Decibels that the C must keep to the oracle. Float sums may be added in another order; in a hybrid build that can
# tip a conversion to the next step.
_REQUIRED_SNR = {"integer": math.inf, "float": 60.0, "float16": 30.0, "hybrid": 30.0}
# The floor of a model that came quantised. A loss that the user chose is not judged, and gets a note under this.
_WORRYING_SNR = 15.0
# The measure makes much of one close decision among few samples, so plain signal over error has to be that low too.
# On random inputs, it has to be under this.
_LOST_SNR = 6.0
_RANDOM_SAMPLES = 8
# Emulation is slow: QEMU takes the first samples, as many as make this many MACs.
_EMULATED_MACS = 200_000_000
# So does a device, up to this many runs, as each takes a probe some round trips.
_DEVICE_RUNS = 64


@dataclass(frozen=True)
class Comparison:
    backend: str
    samples: int
    against: str | None  # None for the reference
    snr_db: float | None  # of the worst output; inf where all are equal
    required_snr_db: float | None  # inf for bit for bit; None where the difference is only reported
    top1: float | None  # in percent
    part: str = ""  # of the outputs, where a quantised build is furthest from the reference
    is_telling: bool = True  # not on random inputs, for a build whose loss depends on the data

    @property
    def passed(self) -> bool:
        return self.snr_db is None or self.required_snr_db is None or self.snr_db >= self.required_snr_db


@dataclass(frozen=True)
class Verification:
    report: Report
    comparisons: tuple[Comparison, ...]
    instructions: int | None  # of one run under QEMU
    stack_bytes: int | None  # measured under QEMU
    notices: tuple[str, ...]
    clipping: tuple[Clipping, ...] = ()  # by tensor, the worst first
    layers: tuple[LayerNoise, ...] = ()  # of a calibrated build, in the model's order
    layer_instructions: tuple[int, ...] = ()  # measured with on="qemu", for each of report.layers
    move_instructions: int | None = None  # likewise, of the copies between layers
    cycles: DeviceCycles | None = None  # measured with on="device", if its counter works
    judge_crashed: bool = False  # so the oracle was not held to the model as written

    @property
    def passed(self) -> bool:
        return not self.judge_crashed and all(comparison.passed for comparison in self.comparisons)


@dataclass(frozen=True)
class _Ran:
    outputs: Mapping[str, Samples]  # of the C, by back end
    emulated: run.Emulated | None = None
    by_layer: Sequence[int] = ()  # instructions, of the moves first
    measured: Measured | None = None


def compare(
    build: Compiled, dataset: data.Dataset | None, on: str | None = None, device: Device | None = None
) -> Verification:
    """The C of a streamed build is held to what the others make of each whole window.

    `on` is the last back end to be run. By default that is the last that the board has, and layers are not timed.
    A `device` takes the place of the host and QEMU.
    """
    graph, whole, fed = build.graph, build.whole, _fed(build, dataset)
    labels = dataset.labels(graph, len(fed.samples)) if dataset else None
    ran = _run_c(build, fed, on, device)  # first, as a tool may be missing
    stored = (data.stored_inputs(whole, sample) for sample in tracked(fed.samples, "Oracle"))
    expected = streams.newest(graph, data.collect(whole, oracle.run_in_turn(whole, stored)))
    notices, judge_crashed = [], False
    try:
        comparisons = _with_reference(build, fed.samples, expected, labels, on_data=dataset is not None)
    except NoJudge as reason:
        judge_crashed = isinstance(reason, Crash)
        comparisons = [Comparison("oracle", len(fed.samples), None, None, None, top1(graph, expected, labels))]
        notices.append(f"the oracle was not compared with the model as written. {str(reason).removesuffix('.')}")
    for backend, runs in ran.outputs.items():
        results = fed.answers(runs)
        outputs = data.collect(graph, results)
        # A score on fewer samples would read as a difference.
        score = top1(graph, outputs, labels) if len(results) == len(fed.samples) else None
        found = snr(graph, outputs, expected)
        comparisons.append(Comparison(backend, len(results), "oracle", found, _required_snr(build), score))

    if dataset:
        notices += _doubts(comparisons)
        if labels is None and (why := dataset.why_unlabelled(graph)):
            notices.append(f"{why}, so accuracy was not measured")
    else:
        tested = "the C" if ran.outputs else "the compiler"
        notices.append(f"random inputs test {tested}, and say little about accuracy. For that, give --data X.npz")
    if ran.measured and ran.measured.why_untimed:
        notices.append(f"no cycles were measured, as {ran.measured.why_untimed}")
    return Verification(
        build.report,
        tuple(comparisons),
        instructions=ran.emulated.instructions if ran.emulated else None,
        stack_bytes=ran.emulated.stack_bytes if ran.emulated else None,
        notices=tuple(notices),
        layer_instructions=tuple(ran.by_layer[1:]),
        move_instructions=ran.by_layer[0] if ran.by_layer else None,
        cycles=device_cycles(ran.measured, build.report, build.board) if ran.measured else None,
        judge_crashed=judge_crashed,
    )


def _fed(build: Compiled, dataset: data.Dataset | None) -> streams.Feed:
    if dataset:
        return streams.feed(build.whole, build.graph, dataset)
    if build.report.arithmetic == "float16":  # random inputs may be far out of its range
        tried = spread(build.quantized.samples, _RANDOM_SAMPLES)
        return streams.from_samples(build.graph, [declared_inputs(build.quantized.source, each) for each in tried])
    return streams.from_samples(build.graph, random_samples(build.whole, _RANDOM_SAMPLES))


def _required_snr(build: Compiled) -> float:
    required = _REQUIRED_SNR[build.report.arithmetic]
    if build.report.arithmetic == "float16" and build.quantized.floor is not None:  # its roundings may cost that much
        return min(required, build.quantized.floor)
    return required


def _run_c(build: Compiled, fed: streams.Feed, on: str | None, device: Device | None) -> _Ran:
    graph, files, board, name = build.graph, build.files, build.board, build.report.name
    most = max(_EMULATED_MACS // max(graph.macs * fed.runs_per_sample, 1), _RANDOM_SAMPLES)
    if device:
        measured = _on_device(build, device, fed, most)
        return _Ran({"device": measured.outputs}, measured=measured)
    if on == "oracle":
        return _Ran({})
    if on == "host" or (on is None and not board.emulator):
        return _Ran({"host": run.on_host(files, graph, name, fed.runs)})
    emulated = run.on_qemu(files, graph, name, board, fed.runs[: most * fed.runs_per_sample])
    by_layer: Sequence[int] = ()
    if on == "qemu":
        to_slowest = fed.runs[0 if graph.states else emulated.slowest : emulated.slowest + 1]
        by_layer = run.layer_instructions(files, graph, name, board, to_slowest, len(build.report.layers))
    return _Ran({"host": run.on_host(files, graph, name, fed.runs), "qemu": emulated.outputs}, emulated, by_layer)


def _on_device(build: Compiled, device: Device, fed: streams.Feed, most: int) -> Measured:
    count = min(most, max(_DEVICE_RUNS // fed.runs_per_sample, 2))
    interface = Interface(build.report.name, build.plan, blob_of(build.plan))
    mailbox = Mailbox(interface, build.options.self_test, build.blob)
    runs = fed.runs[: count * fed.runs_per_sample]
    assert build.report.fingerprint
    return on_device(device, build.board.core, mailbox, build.report.fingerprint, runs)


def _with_reference(
    build: Compiled,
    samples: Sequence[Sequence[Array]],
    ours: Mapping[str, Array],
    labels: Array | None,
    *,
    on_data: bool,
) -> list[Comparison]:
    """The rows of the format's own runtime, and of the oracle against it."""
    graph, runtime, arithmetic = build.graph, build.reference, build.report.arithmetic
    reference = reference_outputs(build, samples)
    is_as_written = build.quantized.fidelity is None
    is_exact = runtime.is_exact and arithmetic == "integer" and not any(port.raw for port in graph.inputs)
    floor: float | None
    is_telling = True
    if is_as_written and (arithmetic == "float" or is_exact):
        distance, floor = Fidelity(snr(graph, ours, reference), ""), _REQUIRED_SNR[arithmetic]
    else:  # random inputs are unlike those that set the ranges
        distance, floor = fidelity(build, ours, reference), build.quantized.floor if on_data else None
        options = build.options
        is_users_loss = options.weights or options.prune or options.searches or options.input_range
        is_telling = on_data or (is_as_written and not is_users_loss)
        least = _WORRYING_SNR if on_data else _LOST_SNR
        if is_as_written and not is_users_loss and snr(graph, ours, reference) < least:
            floor = _WORRYING_SNR
    count, score = len(samples), top1(graph, ours, labels)
    return [
        Comparison(runtime.name, count, None, None, None, top1(graph, reference, labels)),
        Comparison("oracle", count, runtime.name, distance.decibels, floor, score, distance.part, is_telling),
    ]


def _doubts(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for each in comparisons:
        floor = _WORRYING_SNR if each.required_snr_db is None else each.required_snr_db
        if each.part and each.snr_db is not None and each.snr_db < floor:
            yield (
                f"against {each.against} the build has only {Fidelity(each.snr_db, each.part)}. "
                "Check that the data is scaled as the model was trained, and that any calibration data is like it"
            )
