"""The flash and stack of the functions in C, so that no build needs a cross compiler to know them.

A function's size is a weighted sum of the traits of its text, adjusted for its template. `python -m benchmarks.sizes`
measures each target's table. Assembly needs none of this, as it counts its own bytes.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from onnx2c_edge.kernels.footprint.table import MOST_MEASURED_ARGUMENTS, Fit, Sizes, weighed
from onnx2c_edge.kernels.footprint.traits import Known, Traits
from onnx2c_edge.kernels.footprint.traits import traits as traits_of
from onnx2c_edge.kernels.kernel import Function, aligned

__all__ = ["Known", "Sizes", "Traits", "c_text", "calling", "sized", "specialised"]

_UNMEASURED = Fit(scale=1.5, offset=0, doubt=0.5, frame=64, frame_share=0.25)
_ANY_CALLEE = Function("", "", None)  # a driver's text is the same around every microkernel
_CURVES, _CURVES_DOUBT = ("exponentials", "series"), 0.1  # traits that are much the same code wherever they stand
_STACKED_BYTES = 14  # of code, to fetch a parameter from the stack and keep it there


def c_text(function: Function, sizes: Sizes, known: Known, name: str = "f") -> str:
    """Its definition, after those of its inline callees, which are g0, g1 and so on."""
    calls = {f"g{index}": callee for index, callee in enumerate(function.calls)}
    inline = (c_text(callee, sizes, Known(), own) for own, callee in calls.items() if callee.is_inline)
    values = {"name": name, "p": function.parameters, "routine": None, "calls": [*calls]}
    text = sizes.templates.get_template(function.template).render(values, may_leave=known.may_leave, reachable=bool)
    return "\n".join([*inline, text])


@lru_cache(maxsize=1 << 14)
def sized(function: Function, sizes: Sizes) -> Function:
    """With its callees, and for any arguments."""
    if function.doubt_bytes or function.states_size:  # it has its size already
        return function
    if function.calls:
        function = replace(function, calls=tuple(sized(callee, sizes) for callee in function.calls))
    return specialised(function, sizes, Known()) if function.is_estimated else function


@lru_cache(maxsize=1 << 14)
def _traits(function: Function, sizes: Sizes, known: Known) -> tuple[Traits, frozenset[str]]:
    return traits_of(c_text(function, sizes, known), sizes.abilities, known)


def specialised(function: Function, sizes: Sizes, known: Known) -> Function:
    """With the size that it has where its calls have this much in common."""
    calls = tuple(callee if callee.is_inline else _ANY_CALLEE for callee in function.calls)
    found, operations = _traits(Function("", function.template, function.parameters, calls=calls), sizes, known)
    fit = sizes.table.templates.get(function.template, _UNMEASURED)
    code = fit.code_bytes(weighed(found, sizes.table.weights))
    code += _STACKED_BYTES * int(max(found["parameters"] - MOST_MEASURED_ARGUMENTS, 0))
    curves = fit.scale * weighed({name: found.get(name, 0) for name in _CURVES}, sizes.table.weights)
    doubt = fit.doubt * (code + Fit.SLACK_BYTES) - max(fit.doubt - _CURVES_DOUBT, 0) * curves
    estimated = replace(
        function,
        c_bytes=code,
        doubt_bytes=math.ceil(doubt),
        c_stack_bytes=aligned(math.ceil(fit.frame + fit.frame_share * code + Fit.spilled_bytes(found))),
        uses_word_lanes=found.get("word lanes", 0) > 0,
        libm=any(name.isalnum() and not name.startswith("mem") for name in operations),
    )
    return calling(estimated, operations, sizes)


def calling(function: Function, operations: Iterable[str], sizes: Sizes) -> Function:
    """With the toolchain's routines for those of the operations that the core has no instructions for."""
    library = sizes.library
    called = [library.operations[name] for name in operations if name in library.operations]
    if not called:
        return function
    pieces = sorted({piece for operation in called for piece in operation.pieces})
    return replace(
        function,
        library=tuple((piece, library.piece_bytes[piece]) for piece in pieces),
        library_stack_bytes=max(operation.stack_bytes for operation in called),
        static_bytes=library.static_bytes if any(operation.has_statics for operation in called) else 0,
    )
