"""What the campaigns' commands share: options, and the files that they write."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from fuzz.outcome import Outcome
from fuzz.workers import Trials

SEED = click.option("--seed", type=click.IntRange(0), default=0, help="The first seed.")
JOBS = click.option("--jobs", type=click.IntRange(1), default=os.cpu_count() or 1, help="Worker processes.")
ORACLE_ONLY = click.option("--oracle-only", is_flag=True, help="Build no C, which is several times quicker.")
_RESULTS = "results.jsonl"


def output_option(default: str = "build/fuzz") -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--output", "-o", type=click.Path(file_okay=False, path_type=Path), default=default)


def read_results(folder: Path) -> list[Outcome]:
    """Of a campaign of graphs, if there was one."""
    path = folder / _RESULTS
    return msgspec.json.Decoder(Outcome).decode_lines(path.read_bytes()) if path.exists() else []


def conduct(
    campaign: Trials,
    seeds: range,
    jobs: int,
    summary: Callable[[Sequence[Outcome]], Iterable[str]],
    earlier: Sequence[Outcome] = (),
) -> None:
    """Writes results.jsonl and summary.txt. Exits with 1 after a failure or an interruption.

    Seeds that have an `earlier` outcome, from the same file, are not run again.
    """
    output, outcomes = campaign.folder, [outcome for outcome in earlier if outcome.seed in seeds]
    left = sorted(set(seeds) - {outcome.seed for outcome in outcomes})
    output.mkdir(parents=True, exist_ok=True)
    with (output / _RESULTS).open("ab" if earlier else "wb", buffering=0) as results, suppress(KeyboardInterrupt):
        for outcome in campaign.run(left, min(jobs, len(left))):
            outcomes.append(outcome)
            results.write(msgspec.json.encode(outcome) + b"\n")
            if outcome.stage:
                click.echo(f"FAILED {outcome.saved or outcome.seed}: {outcome.headline}")
    text = "\n".join(summary(outcomes))
    (output / "summary.txt").write_text(text + "\n", encoding="utf-8")
    click.echo(text)
    sys.exit(len(outcomes) < len(seeds) or any(outcome.stage for outcome in outcomes))
