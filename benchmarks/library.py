"""A compiled library on the meter, with a main() that feeds it through the C interface."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.meter import Measurement, measure
from benchmarks.process import Failure
from onnx2c_edge import oracle
from onnx2c_edge.compiler import Compiled
from onnx2c_edge.data import collect
from onnx2c_edge.graph import Array, Graph, Port
from onnx2c_edge.run.harness import Samples, stored_bytes
from onnx2c_edge.verify.measures import snr

# Compilers may fuse a multiply and an add, so floats differ in their last bits, and those can tip a rounding.
_AGREEMENT_DB = {"integer": np.inf, "float": 60, "float16": 30, "hybrid": 30}
_STACK_FIELD_BYTES = 4  # which meter_end() writes

_MAIN = """#include "meter.h"
#include "net.h"

static NET_ALIGNED uint8_t arena[NET_ARENA_SIZE];
{state}
#ifdef NET_MAY_OVERFLOW
void net_overflow(void) {{ __builtin_trap(); }}
#endif

int main(void)
{{
    {reset}
    for (int earlier = 0; earlier < {earlier}; earlier++) {{
        {reads}
        {run}
    }}
    {reads}
    meter_begin();
    {run}
    meter_end();
    {writes}
    return 0;
}}
"""


def last_run(compiled: Compiled, runs: Samples, flags: Sequence[str] = ()) -> tuple[Measurement, int]:
    """The figures and the stack bytes of the last of `runs`, which must give the oracle's answer.

    They start from a reset. The library is named "net" and has one arena. `flags` follow -O2.
    """
    graph = compiled.graph
    given = b"".join(
        stored_bytes(port, values)
        for run in runs
        for port, values in zip(graph.inputs, run, strict=True)
        if port.state is None
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in (compiled.files | {"main.c": _main(compiled, len(runs))}).items():
            (folder / name).write_text(text, encoding="utf-8")
        figures = measure(compiled.board, sorted(folder.glob("*.c")), given, flags)
    stack, written = figures.output[:_STACK_FIELD_BYTES], figures.output[_STACK_FIELD_BYTES:]
    require_agreement(compiled, runs, _results(graph, written))
    return figures, int.from_bytes(stack, "little")


def require_agreement(compiled: Compiled, runs: Samples, found: Mapping[Port, Array]) -> None:
    """`found` is what the core gave for the last of `runs`. It may lack the states, which stay on the core."""
    graph = compiled.graph
    *_, outputs = oracle.run_in_turn(graph, runs)
    wanted = dict(zip(graph.outputs, outputs, strict=True))
    ours = collect(graph, [[found.get(port, wanted[port]) for port in graph.recorded]])
    reference = collect(graph, [[wanted[port] for port in graph.recorded]])
    if snr(graph, ours, reference) < _AGREEMENT_DB[compiled.report.arithmetic]:
        raise Failure("the core and the oracle disagree")


def _main(compiled: Compiled, runs: int) -> str:
    graph = compiled.graph
    reads = [f"board_read(net_input{n}(arena), {port.tensor.nbytes});" for n, port in enumerate(graph.given)]
    writes = [f"board_write(net_output{n}(arena), {port.tensor.nbytes});" for n, port in enumerate(graph.results)]
    blob = ", net_blob" if compiled.blob else ""
    calls = {"state": "", "reset": "", "run": f"net_run(arena{blob});"}
    if graph.states:
        calls = {
            "state": "static net_state state;\n",
            "reset": f"net_reset(&state{blob});",
            "run": f"net_run(arena, &state{blob});",
        }
    return _MAIN.format(earlier=runs - 1, reads=" ".join(reads), writes=" ".join(writes), **calls)


def _results(graph: Graph, written: bytes) -> dict[Port, Array]:
    found, start = {}, 0
    for port in graph.results:
        found[port] = np.frombuffer(written, port.tensor.dtype, port.tensor.count, start).reshape(port.stored_shape)
        start += port.tensor.nbytes
    return found
