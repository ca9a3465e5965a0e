"""Generated C, built with gcc and run on this computer."""

from collections.abc import Mapping, Sequence

from onnx2c_edge.graph import Graph
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import harness, tools

_PROGRAM = "program.exe"  # as Windows requires, and other systems allow


def on_host(
    files: Mapping[str, str], graph: Graph, name: str, samples: harness.Samples, *, flags: Sequence[str] = ()
) -> harness.Samples:
    """Each sample's outputs, as `oracle.run` gives them. `flags` follow -O2."""
    core = load_board("host").core
    tools.require({core.compiler: core.packages})
    with harness.workspace(files, graph, name, samples, "host.c.j2") as folder:
        sources = ["main.c", *sorted(f"library/{path.name}" for path in folder.glob("library/*.c"))]
        command = [core.compiler, "-O2", *flags, "-Ilibrary", *sources, "-lm", "-o", _PROGRAM]
        if harness.core_count(files, name) > 1:
            command.append("-pthread")
        tools.call(f"building with {core.compiler}", command, folder, tools.BUILD_SECONDS)
        tools.call("the run on the host", [folder / _PROGRAM], folder, harness.patience(graph, samples))
        return harness.read_results(folder, graph, samples)[0]
