"""What a campaign reached, and what it didn't."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fuzz.outcome import Outcome
from onnx2c_edge.importers.onnx.operators import DOMAINS
from onnx2c_edge.resources import TEMPLATES

SUPPORTED = frozenset(f"{domain}.{name}".lstrip(".") for domain, names in DOMAINS.items() for name in names)
_NO_KERNELS = ("harness/", "library/", "packages/", "xtensa/routine", "xtensa/conditions")


def summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    compiled = [each for each in outcomes if each.arithmetic]
    failed = [each for each in outcomes if each.stage]
    refused = [each for each in outcomes if each.refusals and not each.arithmetic and not each.stage]
    reached = {name for each in compiled for name in each.operators}
    reached |= {f"com.microsoft.{name}" for name in reached - SUPPORTED}  # which onnxruntime has in ONNX's domain
    missed = ", ".join(sorted(SUPPORTED - reached)) or "none"
    emulated = [each for each in compiled if each.emulated]
    seconds = sum((Counter(each.seconds) for each in outcomes), Counter[str]())
    yield f"Arithmetic: {counted(each.arithmetic for each in compiled)}"
    yield f"Boards: {counted(each.board for each in compiled)}"
    yield f"Emulated: {counted(each.target for each in emulated)}"
    yield f"Opsets: {counted(each.opset or 'TFLite' for each in compiled)}"
    yield f"Options: {counted(option for each in compiled for option in each.options)}"
    yield from _families(compiled, emulated)
    yield f"Operators: {len(reached & SUPPORTED)} of {len(SUPPORTED)}. Not reached: {missed}"
    yield "CPU seconds a graph: " + ", ".join(f"{step} {total / len(outcomes):.3f}" for step, total in seconds.items())
    yield from table("Models refused", (reason for each in refused for reason in each.refusals))
    yield from table("Options refused", (reason for each in compiled for reason in each.refusals))
    yield from table("Remarks", (remark for each in outcomes for remark in each.remarks))
    yield from table("Failures", (str(each.stage) for each in failed))
    yield (
        f"{len(outcomes):,} graphs: {len(compiled):,} compiled, {len(emulated):,} emulated,"
        f" {len(refused):,} refused, {len(failed):,} failed"
    )


def _families(compiled: Sequence[Outcome], emulated: Sequence[Outcome]) -> Iterator[str]:
    chosen = [template for each in compiled for template in each.templates]
    run = [family for each in emulated for family in _for_its_core(each)]
    only_built = {family for each in compiled for family in _for_its_core(each)} - set(run)
    yield f"Kernel variants: {len({kernel for each in compiled for kernel in each.kernels})}"
    yield f"Templates: {counted(map(_short, chosen))}"
    yield f"Templates never chosen: {', '.join(sorted(map(_short, kernel_templates() - set(chosen)))) or 'none'}"
    yield f"Assembly and intrinsics emulated: {counted(run)}"
    yield f"Assembly and intrinsics chosen, but never emulated: {', '.join(sorted(only_built)) or 'none'}"


def _for_its_core(outcome: Outcome) -> list[str]:
    """What the host runs only a twin of."""
    prefix = f"{outcome.target}/"
    own = (name for name in outcome.templates if name.startswith(prefix) and prefix != "portable/")
    twins = (name if name.startswith(prefix) else f"{outcome.target}:{name}" for name in outcome.assembly)
    return sorted(map(_short, {*own, *twins}))


def kernel_templates() -> set[str]:
    """Those of whole functions, and not the parts that they include."""
    folders = TEMPLATES, TEMPLATES.parent / "targets"
    paths = {path.relative_to(folder).as_posix(): path for folder in folders for path in folder.rglob("*.c.j2")}
    parts = {name for path in paths.values() for name in re.findall(r'"([\w/]+\.c\.j2)"', path.read_text("utf-8"))}
    return {name for name in paths.keys() - parts if not name.startswith(_NO_KERNELS)}


def _short(template: str) -> str:
    return template.removesuffix(".c.j2")


def counted(items: Iterable[object]) -> str:
    counts = sorted(Counter(items).items(), key=lambda item: str(item[0]).zfill(3))
    return ", ".join(f"{item} {count:,}" for item, count in counts) or "none"


def table(title: str, items: Iterable[str]) -> Iterator[str]:
    if counts := Counter(items).most_common():
        yield f"{title}:"
        yield from (f"{count:7,}  {item}" for item, count in counts)
