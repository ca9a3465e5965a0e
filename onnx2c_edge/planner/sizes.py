"""Upper bounds on the flash and the stack of a plan's library, once it is linked.

The weights and the assembly are exact. Each function in C has an estimate, and a doubt that says how far gcc exceeded
such estimates, so the bound is measured and not proven. It holds for gcc 12 at -O2, with --gc-sections and newlib-nano
or picolibc, and `python -m benchmarks.footprint` compares it with a linked library.

It aims to be within 10% or 512 bytes. Two kinds of small build miss that: those that multiply in C, as gcc sometimes
doubles such a function, and those that are counted with a routine of the toolchain that gcc turns out not to need.
"""

import math
from collections.abc import Sequence

from onnx2c_edge.graph import Graph
from onnx2c_edge.kernels import Function, Machine, aligned
from onnx2c_edge.kernels.footprint import calling, specialised
from onnx2c_edge.planner.call_code import Calls
from onnx2c_edge.planner.steps import Fork, Pausing

_RESET_BYTES = 40
_INLINE_COPY_BYTES = 64  # gcc spells out a memcpy of up to this size, on a core that has unaligned access
# A larger library can afford a wider margin, and needs it: many like layers share one error.
_SMALL_BYTES, _SPARE_BYTES = 10_000, 256
_PADDING_BYTES = 48  # where the linker aligns functions, arrays and sections
# Bytes on the core where each is largest.
_FORKING_CODE, _FORK_CODE, _SHARE_CODE = 150, 44, 16  # on_cores() and do_job(); a fork's function and call; a branch
_FORKING_FRAME, _JOB_BYTES, _JOB_FRAME = 64, 20, 32  # of on_cores(), with a job for each other core; of do_job()
_SHARE_FRAME = 32  # and a word for each argument that it passes
_PAIR_FRAME = 16  # in each function that is handed two arenas
_HANDING_FRAME = 64  # an allowance for the user's two functions


def entry_points(graph: Graph, machine: Machine, pausing: Pausing | None) -> Function:
    """Stands for the code that resets the state, with the toolchain's routines that do so and that take a row."""
    routines = {"memset" if port.rest is None else "memcpy" for port, _ in graph.states}
    if pausing and pausing.pushed_rows:
        row_bytes = graph.given[0].tensor.nbytes // pausing.pushed_rows
        if row_bytes > _INLINE_COPY_BYTES or not machine.loads_unaligned:
            routines.add("memcpy")
    code = sum(_RESET_BYTES + (0 if port.rest is None else aligned(port.rest.nbytes)) for port, _ in graph.states)
    return calling(Function("entries", "", None, code, states_size=True), routines, machine.sizes)


def stack_bytes(functions: Sequence[Function], calls: Calls, forking: int) -> int:
    """With the static RAM of the toolchain's routines, which lies in neither the arena nor the state."""
    deepest = max(forking, *(f.stack_bytes for f in functions))
    return calls.frame_bytes + aligned(deepest) + max(f.static_bytes for f in functions)


def core_stack_bytes(forks: Sequence[Fork], *, has_two_arenas: bool) -> int:
    """From the function that another core is given."""

    def of_share(fork: Fork) -> int:
        kernel = fork.layer.kernel
        arguments = len(kernel.node.inputs) + len(kernel.constants) + 4  # the output, the scratch and the band
        return _SHARE_FRAME + 4 * arguments + kernel.function.stack_bytes

    return aligned(_JOB_FRAME + 2 * _PAIR_FRAME * has_two_arenas + max(map(of_share, forks)), 16) if forks else 0


def forking_stack_bytes(forks: Sequence[Fork], cores: int, *, has_two_arenas: bool) -> int:
    """Below the run's own frame. It allows for functions of the user's that do a job at once, on the same core."""
    if not forks:
        return 0
    own = _FORKING_FRAME + _JOB_BYTES * (cores - 1) + (_PAIR_FRAME + 4 * cores) * has_two_arenas
    return own + _HANDING_FRAME + core_stack_bytes(forks, has_two_arenas=has_two_arenas)


def forking_bytes(forks: Sequence[Fork]) -> int:
    """Of code, beside the calls of the kernels."""
    return _FORKING_CODE * bool(forks) + sum(_FORK_CODE + _SHARE_CODE * len(fork.shares) for fork in forks)


def flash_bytes(functions: Sequence[Function], calls: Calls, weight_bytes: int, machine: Machine) -> int:
    linked = [specialised(f, machine.sizes, calls.known[f]) if f in calls.known else f for f in functions]
    code = calls.code_bytes + sum(function.code_bytes for function in linked)
    # Errors partly cancel, so they add up as squares.
    doubt = math.hypot(calls.doubt_bytes, *(function.doubt_bytes for function in linked))
    own = weight_bytes + code + round(doubt) + _PADDING_BYTES
    estimated = calls.code_bytes + sum(function.code_bytes for function in linked if function.doubt_bytes)
    library = sum(dict(piece for function in functions for piece in function.library).values())
    return library + own + min(max(own - _SMALL_BYTES, 0) // 32, _SPARE_BYTES + estimated // 10)
