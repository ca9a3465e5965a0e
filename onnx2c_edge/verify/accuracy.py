"""What a build loses against the model in onnxruntime, and the limits on that. It needs no C compiler."""

from collections.abc import Iterator, Mapping

from onnx2c_edge.data import Dataset, streams
from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Array, Graph
from onnx2c_edge.profile import Finding, Profile, held
from onnx2c_edge.report.record import AccuracyReport, stated
from onnx2c_edge.verify.build import Build
from onnx2c_edge.verify.measures import top1


def measure(build: Build, dataset: Dataset) -> AccuracyReport:
    """By the oracle."""
    whole, graph = build.whole, build.graph
    fed = streams.feed(whole, graph, dataset)
    labels = dataset.labels(graph, len(fed.samples))
    reference = build.reference(fed.samples)
    ours = streams.on_oracle(whole, graph, fed)
    score, best = top1(graph, ours, labels), top1(graph, reference, labels)
    loss = _changed(graph, ours, reference) if score is None or best is None else best - score
    decibels = stated(build.fidelity(ours, reference).decibels)
    return AccuracyReport(len(fed.samples), _rounded(score), _rounded(best), _rounded(loss), decibels)


def _changed(graph: Graph, ours: Mapping[str, Array], reference: Mapping[str, Array]) -> float | None:
    """Percent of the answers that changed, which is the most that any labels could show as lost."""
    port = graph.results[0]
    rows = reference[port.name].reshape(-1, port.tensor.count)
    if port.tensor.count > 1 and any(source.shape == port.shape for source in graph.given):
        return None  # a filter or an autoencoder
    same = top1(graph, ours, rows[:, 0] if port.tensor.count == 1 else rows.argmax(axis=1))
    return None if same is None else 100 - same


def _rounded(percent: float | None) -> float | None:
    """So that a figure that reaches its limit exactly is not put over it by binary fractions."""
    return None if percent is None else round(percent, 6)


def judge_accuracy(limits: Profile, found: AccuracyReport | None) -> Iterator[Finding]:
    loss, score, decibels = (found.top1_loss, found.top1, found.snr_db) if found else (None, None, None)
    for name, limit, figure, unit, what in (
        ("max_top1_loss", limits.max_top1_loss, loss, "points", "top-1 drops by"),
        ("min_top1", limits.min_top1, score, "%", "top-1 is"),
        ("min_snr_db", limits.min_snr_db, decibels, "dB", "signal over error against onnxruntime is"),
    ):
        if limit is None:
            continue
        if found is None:
            reason, remedy = f"{name} can't be checked without samples", "Run check with --data X.npz"
        elif figure is None and loss is None:
            reason = f"{name} can't be checked, as the first output is not a class or a row of class scores"
            remedy = "Limit min_snr_db in its place"
        elif figure is None:
            reason = f"{name} can't be checked, as the data has no labels that number the first output's classes"
            remedy = 'Add an array "labels" to it'
        else:
            reason = f"on {found.samples:,} samples, {what} {figure:.4g} {unit}, and {name} is {limit:g}"
            remedy = "Calibrate on more typical samples, or raise --min-snr"
            if name == "min_top1" and (best := found.reference_top1 or 0) < limit:
                remedy = f"The model itself scores {best:.4g} %: check the data's scaling, or retrain"
        yield from held(name, limit, figure, unit, Problem("accuracy", reason, remedy))
