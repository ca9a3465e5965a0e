"""The traits of each C body of the pools, of arithmetic on two operands, and of the movers."""

from collections.abc import Callable
from typing import Any

from onnx2c_edge.kernels.footprint.pieces import Traits, finish, times, together, walk


def _pool(p: Any, family: str) -> Traits:
    pool, way = p
    g, real = pool.geometry, "float " * (pool.element == "float")
    rows = 1 if way.loops_down else g.y.taps
    taps = way.lanes * rows * (1 if way.loops_across else g.x.taps)
    traits = {
        real + ("sums" if pool.average else "maxima"): taps,
        real + "lanes": way.lanes,
        "spilled taps": max(taps - 12, 0),
        "tested taps": 0 if way.loops_across else way.lanes * (g.x.taps - way.least_width),
        "loops down": way.loops_down,
        "loops across": way.loops_across,
        "ragged": g.inputs % way.lanes > 0,
        "factors": pool.factor_per_pixel,
        "dilated": (g.y.dilation > 1) + (g.x.dilation > 1),
    }
    if way.scaling.is_long or real:
        return together(walk(g), traits, times(way.lanes * pool.average, finish(way.scaling.epilogue)))
    return together(walk(g), traits, {"short products": way.lanes * pool.average})


def _dsp_pool(p: Any, family: str) -> Traits:
    pool, way = p
    traits = {
        "sums" if pool.average else "maxima": len(way.offsets),
        "tap by tap": way.borders,
        "both ways": way.borders and way.rows > 0,
        "loops down": 0 < way.rows < pool.geometry.y.taps,
        "ragged": pool.geometry.inputs % 4 > 0,
        "words": pool.geometry.inputs > 4,
    }
    return together(walk(pool.geometry), traits, times(4 * pool.average, finish(way.epilogue)))


def _plain_pool(geometry: Any, average: bool, epilogue: Any) -> Traits:
    loops = {"tap rows": geometry.y.taps > 2, "tap columns": geometry.x.taps > 2}
    return together(walk(geometry), loops, times(average, finish(epilogue)))


def _elementwise(p: Any, family: str) -> Traits:
    layer, at_once = p
    count = layer.loops[-1].count if layer.loops else 0
    spelled = at_once * (count >= at_once) + count % at_once if layer.loops else at_once + (at_once > 1)
    each: Traits
    if layer.epilogue.shift is None:
        each = {"float elements" if layer.element == "float" else "whole elements": 1, **finish(layer.epilogue)}
    elif layer.offset is not None:
        each = {"short sums": 1, "limits": layer.epilogue.has_low + layer.epilogue.has_high}
    elif layer.function == "add":
        each = {"long sums": 1, **finish(layer.epilogue)}
    elif layer.scaling.is_long:
        each = {"long products": 1, **finish(layer.scaling.epilogue)}
    else:
        each = {"short products": 1, "limits": layer.epilogue.has_low + layer.epilogue.has_high}
    counted = not layer.loops
    rest = times(counted and at_once > 1, {f"rest {name}": value for name, value in each.items()})
    loops = {
        "loops": len(layer.loops),
        "band": counted,
        "unrolled": at_once > 1,
        "integers": bool(layer.epilogue.shift),
    }
    return together(loops, times(spelled - (counted and at_once > 1), each), rest)


TRAITS: dict[str, Callable[[Any, str], Traits]] = {
    "portable/pool.c.j2": _pool,
    "dsp/pool.c.j2": _dsp_pool,
    "helium/pool.c.j2": lambda p, family: _plain_pool(p[0].geometry, p[0].average, p[0].epilogue),
    "portable/wide_pool.c.j2": lambda p, family: _plain_pool(p.geometry, p.multipliers > 0, p.epilogue),
    "portable/running_pool.c.j2": lambda p, family: _plain_pool(p.geometry, p.average, p.epilogue),
    "portable/elementwise.c.j2": _elementwise,
    "portable/move.c.j2": lambda p, family: {"words" if p else "bytes": 1, "band": 1, "rest": 1},
    "runs.c.j2": lambda p, family: {"loops": len(p.loops)},
}
