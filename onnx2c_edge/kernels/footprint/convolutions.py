"""The traits of each C body of the convolutions, from its template's parameters and the family of cores."""

from collections.abc import Callable
from typing import Any

from onnx2c_edge.kernels.footprint.pieces import Traits, copy, fill, finish, takes_words, times, together, walk


def _windows(p: Any, family: str) -> Traits:
    g, element = p.geometry, p.pixels.element_bytes
    runs = p.runs if g.x.inside else ()  # gcc sees that no window gets to them
    parts = [walk(g), times(len(runs), copy(p.run * element, p.aligned, family))]
    grouped = p.groups > 1 and not p.sliced
    parts.append({"runs": len(runs), "spelled out": bool(runs), "batches": p.batch > 1, "groups": grouped})
    parts.append({"arguments": len(p.pixels.constants) + (p.pixels.scratch > 0)})
    far = sum(source * element > (31 * (4 if p.aligned else 1) if family == "armv6m" else 255) for source, _ in runs)
    parts.append({"runs with loops": len(runs) * (p.run * element >= 32), "one row": len(runs) * (g.y.outputs == 1)})
    parts.append({"far runs": far, "inner loops": bool(runs) and p.batch > 1 and len(g.x.inside) > 1})
    return together(*parts, {"edges": p.edge is not None})


def _window(p: Any, family: str) -> Traits:
    tap, row = p.tap_bytes, p.x.taps * p.tap_bytes
    moves = [fill(row, p.aligned, family), fill(tap, p.aligned, family), copy(tap, p.aligned, family)]
    loops = {"whole rows": p.whole_rows, "taps": p.x.taps > 1, "lines": p.y.taps > 1, "pairs": p.x.taps == 2}
    columns = {"by columns": p.by_columns, "column": p.by_columns * p.y.taps, "one column": p.x.inputs == 1}
    return together(*moves, times(p.whole_rows, copy(row, p.aligned, family)), loops, columns)


def _pixels(p: Any, family: str) -> Traits:
    common = {"band": 1, "arguments": len(p.constants) + (p.scratch > 0), "odd tiles": p.tile & p.tile - 1 > 0}
    if not p.leftover:
        return common
    size, given = p.gemm.channels * p.out_bytes, p.gemm.in_pitch * p.element_bytes
    spare = p.spare_in is not None
    left = {
        "leftover": 1,
        "band leftover": 1,
        "leftover arguments": len(p.constants) + p.tile_scratch,
        "leftover loop": p.tile > 2,
        "spare": spare,
        "spare bytes": spare and given % 4 > 0,
        "spare words": spare and given % 16 > 0 and takes_words(given % 4 == 0, family),
        "band spare": spare,
        "band spare bytes": spare and given % 4 > 0,
        "band spare words": spare and given % 16 > 0 and takes_words(given % 4 == 0, family),
    }
    return together(common, left, copy(size, size % 4 == 0 and p.gemm.out_pitch * p.out_bytes % 4 == 0, family))


def _tiles(p: Any, family: str) -> Traits:
    gemm, sums, real = p.gemm, p.pixels * p.group, "float " * (p.element == "float")
    traits = {
        "band": 1,
        real + "sums": sums,
        real + "pixels": p.pixels,
        real + "channels": p.group,
        real + "spilled sums": max(sums - 4, 0),
        "groups": gemm.channels > p.group,
        "ragged": gemm.channels % p.group > 0,
        "byte weights": sums * (p.offset is not None),
        "far pixels": sums * (p.pixels > 1 and gemm.out_pitch > 28),
    }
    return together(traits, times(sums, finish(gemm.epilogue)))


def _direct(p: Any, family: str) -> Traits:
    g, inputs = p.geometry, p.geometry.inputs // p.groups
    loops = {"tap rows": g.y.taps > 1, "tap columns": g.x.taps > 1, "depth": inputs > 1, "groups": p.groups > 1}
    unrolled = {"tap pairs": g.x.taps == 2, "few inputs": inputs * (inputs <= 3)}
    kinds = {"long sums": p.sum == "int64_t", "byte weights": p.offset is not None}
    return together(walk(g), loops, unrolled, kinds, finish(p.epilogue))


def _planes(p: Any, family: str) -> Traits:
    g = p.plane.geometry
    padded = g.y.padded or g.x.padded
    traits = {"padding": padded, "band padding": padded, "copies": g.outputs > g.inputs}
    return together(walk(g), traits, {"byte weights": p.byte_offset is not None})


def _helium_slices(p: Any, family: str) -> Traits:
    g = p.plane.geometry
    padded = g.y.padded or g.x.padded
    traits = {"padding": padded, "band padding": padded, "slices": p.rows < g.y.outputs, "eights": g.inputs > 8}
    return together(walk(g), traits, {"padded slices": padded and p.rows < g.y.outputs})


def _filter(p: Any, family: str) -> Traits:
    g = p.plane.geometry
    return together({"taps": g.taps, "spilled taps": max(g.taps - 9, 0)}, finish(p.epilogue))


def _few_pixels(p: Any, family: str) -> Traits:
    return together(walk(p.geometry), {"taps": len(p.offsets)}, finish(p.epilogue))


def _sliced(p: Any, family: str) -> Traits:
    loops = {"slices": p.cut.slices > 1, "groups": p.cut.groups > 1, "ragged": p.cut.channels % p.cut.width > 0}
    return {"band": 1, "arguments": len(p.decoded) + p.scratch - p.by_count, "coded": p.coded, **loops}


def _unpack(bits: int, family: str) -> Traits:
    return {"bits": bits, "split values": sum(n * bits % 8 + bits > 8 for n in range(8))}


def _winograd_patch(p: Any, family: str) -> Traits:
    aligned, line = p.inputs % 4 == 0, p.points * p.inputs
    odd = {"odd bytes": not aligned, "odd words": p.inputs % 16 > 0, "odd pairs": p.inputs % 8 > 0}
    # In a narrow image no line is whole, and gcc knows how little can be inside.
    wide = p.columns >= p.points
    shape = {"columns": p.columns > 1, "wide": wide, "long lines": min(p.columns, p.points) * p.inputs >= 32}
    return together(
        times(wide, copy(line, aligned, family)), fill(line, aligned, family), times(p.columns > 1, odd), shape
    )


def _winograd_tiles(p: Any, family: str) -> Traits:
    return {"band": 1, "shapes": len(p.shapes) > 1, "more shapes": len(p.shapes) > 2}


def _winograd_block(p: Any, family: str) -> Traits:
    return {"widths": len(p.widths), "shapes": len(p.shapes), "groups": p.geometry.outputs > p.spread.block.group}


def _winograd_finish(p: Any, family: str) -> Traits:
    traits = {"operations": p.block.scheme.gather.operations, "rows": p.rows > 1}
    return together(traits, times(p.columns, finish(p.epilogue)))


TRAITS: dict[str, Callable[[Any, str], Traits]] = {
    "im2col.c.j2": _windows,
    "window.c.j2": _window,
    "pixels.c.j2": _pixels,
    "planes.c.j2": _planes,
    "stage.c.j2": lambda p, family: {"columns": p.columns > 1},
    "portable/gemm.c.j2": _tiles,
    "portable/direct.c.j2": _direct,
    "portable/filter.c.j2": _filter,
    "portable/few_pixels.c.j2": _few_pixels,
    "helium/slices.c.j2": _helium_slices,
    "compressed/slices.c.j2": _sliced,
    "compressed/unpack.c.j2": _unpack,
    "compressed/decode.c.j2": lambda p, family: {},
    "compressed/spread.c.j2": lambda p, family: {},
    "winograd/patch.c.j2": _winograd_patch,
    "winograd/tiles.c.j2": _winograd_tiles,
    "winograd/block.c.j2": _winograd_block,
    "winograd/finish.c.j2": _winograd_finish,
    "winograd/spread.c.j2": lambda p, family: {"operations": p.block.scheme.spread.operations},
    "winograd/gather.c.j2": lambda p, family: {"operations": p.scheme.gather.operations},
}


def calls_memset(template: str, p: Any, family: str) -> bool:
    """gcc turns a loop that stores one byte over and over into that call."""
    match template:
        case "window.c.j2":
            return p.x.taps * p.tap_bytes > 4 and not takes_words(p.aligned, family)
        case "planes.c.j2":
            g = p.plane.geometry
            return (g.y.padded or g.x.padded) and (p.plane.element.itemsize == 1 or p.padding in (0, -1))
        case "winograd/patch.c.j2":
            return bool(p.inputs % 4)
    return template == "compressed/decode.c.j2"
