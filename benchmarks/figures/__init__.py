"""Measures the manual's figures, and writes them between its markers: `python -m benchmarks.figures MODELS`."""

from collections.abc import Callable

from benchmarks.figures import compile_time, estimates, models, options, peers
from benchmarks.figures.bench import Bench
from benchmarks.pages import ROOT

PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")

# By the name in the marker.
MEASURERS: dict[str, Callable[[Bench], str]] = {
    "headline": peers.headline,
    "chips": peers.chips,
    "instructions": peers.instructions,
    "goals": peers.goals,
    "accuracy": models.accuracy,
    "families": models.families,
    "streams": models.streams,
    "options": options.costs,
    "weights": options.smaller_weights,
    "cores": options.two_cores,
    "floats": options.floats,
    "estimates": estimates.errors,
    "compile-time": compile_time.commands,
}
