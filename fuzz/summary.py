"""What a campaign reached, and what it didn't."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fuzz.judge import Outcome
from onnx2c_edge.importers.onnx.operators import DOMAINS

SUPPORTED = frozenset(f"{domain}.{name}".lstrip(".") for domain, names in DOMAINS.items() for name in names)


def summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    compiled = [each for each in outcomes if each.arithmetic]
    failed = [each for each in outcomes if each.stage]
    refused = [each for each in outcomes if each.refusals and not each.arithmetic and not each.stage]
    reached = {name for each in compiled for name in each.operators}
    reached |= {f"com.microsoft.{name}" for name in reached - SUPPORTED}  # which onnxruntime has in ONNX's domain
    missed = ", ".join(sorted(SUPPORTED - reached)) or "none"
    cores = [each.core for each in outcomes if each.core]
    kernels = [kernel for each in compiled for kernel in each.kernels]
    seconds = sum((Counter(each.seconds) for each in outcomes), Counter[str]())
    yield f"Arithmetic: {counted(each.arithmetic for each in compiled)}"
    yield f"Emulated: {counted(cores)}"
    yield f"Opsets: {counted(each.opset for each in compiled)}"
    yield f"Options: {counted(option for each in compiled for option in each.options)}"
    yield f"Kernel variants ({len(set(kernels))}): {counted(kernels)}"
    yield f"Operators: {len(reached & SUPPORTED)} of {len(SUPPORTED)}. Not reached: {missed}"
    yield "Seconds a graph: " + ", ".join(f"{step} {total / len(outcomes):.3f}" for step, total in seconds.items())
    yield from table("Models refused", (reason for each in refused for reason in each.refusals))
    yield from table("Options refused", (reason for each in compiled for reason in each.refusals))
    yield from table("Remarks", (remark for each in outcomes for remark in each.remarks))
    yield from table("Failures", (str(each.stage) for each in failed))
    yield (
        f"{len(outcomes):,} graphs: {len(compiled):,} compiled, {len(cores):,} emulated,"
        f" {len(refused):,} refused, {len(failed):,} failed"
    )


def counted(items: Iterable[object]) -> str:
    counts = sorted(Counter(items).items(), key=lambda item: str(item[0]).zfill(3))
    return ", ".join(f"{item} {count:,}" for item, count in counts) or "none"


def table(title: str, items: Iterable[str]) -> Iterator[str]:
    if counts := Counter(items).most_common():
        yield f"{title}:"
        yield from (f"{count:7,}  {item}" for item, count in counts)
