"""--dump-after PASS."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from onnx2c_edge.graph import Graph


def known_pass(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from onnx2c_edge.compiler.pipeline import PASSES

    steps = {each.name: [f"{each.name}/{step}" for step in each.steps] for each in PASSES}
    outer = name.partition("/")[0]
    if name in steps or name in steps.get(outer, ()):
        return name
    if steps.get(outer):
        raise click.BadParameter(f"{name!r} is not a step. Those of {outer} are {', '.join(steps[outer])}.")
    raise click.BadParameter(f"{name!r} is not a pass. In order, they are {', '.join(steps)}.")


def dumping(command: Callable[..., None]) -> Callable[..., None]:
    """A pass may run many times, so its last result is printed as the command ends, however that is."""

    @wraps(command)
    def with_dump(dump_after: str | None, **given: Any) -> None:
        if dump_after is None:
            command(**given)
            return
        from onnx2c_edge.graph.text import graph_text
        from onnx2c_edge.passes.watch import watching

        last: Graph | None = None

        def keep(graph: "Graph", name: str) -> None:
            nonlocal last
            if name == dump_after:
                last = graph

        try:
            with watching(keep):
                command(**given)
        finally:
            if last is None:
                click.echo(f"There is no graph to print: this build did not get through {dump_after}.", err=True)
            else:
                click.echo(f"The graph after {dump_after}:\n{graph_text(last)}", err=True)

    return with_dump
