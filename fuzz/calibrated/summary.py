"""How the calibrated builds fared, and how wide they had to be."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from fuzz.calibrated.judge import FLOAT_MISSES, WIDTHS, Judged
from fuzz.outcome import Outcome
from fuzz.summary import counted, table

_VERDICTS = ("passed", "marginal", "apart", "refused", "failed")
_LEGEND = (
    "Marginal: misses the mark with every sample, and passes without the worst 2%. Apart: a float build misses it too."
    "\nThe last three columns are the mean shares of a build's layers."
)


def summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    judged = [each for each in outcomes if isinstance(each, Judged)]  # a crash or a hang leaves no more than its seed
    by_default = [each for each in judged if each.refused_by_default]
    otherwise = [each for each in judged if each.refused and not each.refused_by_default]
    seconds = sum((Counter(each.cpu_seconds) for each in judged), Counter[str]())
    yield from _grid("Family", judged, lambda each: each.family)
    yield from _grid("Distribution", judged, lambda each: each.distribution)
    yield from _grid("Options", judged, _options)
    yield _LEGEND
    yield f"Arithmetic: {counted(each.arithmetic for each in judged if each.arithmetic)}"
    yield "CPU seconds a case: " + ", ".join(f"{step} {total / len(judged):.3f}" for step, total in seconds.items())
    yield from table("Refused", (f"{_options(each)}: {reason}" for each in otherwise for reason in each.refusals))
    yield from table("Remarks", (remark for each in outcomes for remark in each.remarks))
    yield from table("REFUSED UNDER THE DEFAULTS", (reason for each in by_default for reason in each.refusals))
    if by_default:
        yield f"Their seeds: {', '.join(map(str, sorted(each.seed for each in by_default)))}"
    yield from table("Failures", (each.stage for each in outcomes if each.stage))
    verdicts = Counter(map(_verdict, judged))
    yield (
        f"{len(outcomes):,} cases: {verdicts['passed']:,} passed, {verdicts['marginal']:,} marginal,"
        f" {verdicts['apart']:,} apart, {verdicts['refused']:,} refused ({len(by_default):,} under the defaults),"
        f" {sum(bool(each.stage) for each in outcomes):,} failed"
    )


def _options(outcome: Judged) -> str:
    return ", ".join(outcome.options) or "defaults"


def _verdict(outcome: Judged) -> str:
    if outcome.stage:
        return "failed"
    if outcome.refused:
        return "refused"
    if FLOAT_MISSES in outcome.remarks:
        return "apart"
    return "marginal" if any(figure.plain < figure.mark for figure in outcome.figures) else "passed"


def _grid(title: str, judged: Sequence[Judged], key: Callable[[Judged], str]) -> Iterator[str]:
    yield _row(title, ["cases", *_VERDICTS, *WIDTHS])
    for name in sorted(set(map(key, judged))):
        group = [each for each in judged if key(each) == name]
        verdicts, built = Counter(map(_verdict, group)), [each.layers for each in group if each.layers]
        shares = [f"{fmean(layers[width] for layers in built):.0%}" if built else "-" for width in WIDTHS]
        yield _row(f"  {name}", [len(group), *(verdicts[verdict] for verdict in _VERDICTS), *shares])


def _row(name: str, cells: Sequence[object]) -> str:
    return f"{name:20}" + "".join(f"{cell:>9}" for cell in cells)
