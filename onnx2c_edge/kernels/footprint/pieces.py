"""The traits of the pieces of C that many kernels share, such as loops and the runtime's inline helpers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from onnx2c_edge.graph import DType
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.shapes import Geometry, Loop

Traits: TypeAlias = Mapping[str, float]  # how often each thing that takes code occurs in a function

_NEAR = 255  # a larger constant may need an instruction of its own, or a word beside the code


def together(*parts: Traits) -> Traits:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def times(count: float, part: Traits) -> Traits:
    return {name: count * each for name, each in part.items()}


def takes_words(aligned: object, family: str) -> bool:
    return bool(aligned) or family not in ("armv6m", "rv32")


def copy(size: int, aligned: object, family: str) -> Traits:
    """o2c_copy"""
    vectors = words = loops = 0
    if family == "helium":
        whole, ragged = size // 16, size > 16 and size & 15 > 2 and size & 3 > 0
        vectors, loops, size = 3 * (whole >= 3) + whole % 3 + ragged, int(whole >= 6), 0 if ragged else size & 15
    if takes_words(aligned, family):
        words, loops, size = 4 * (size >= 16) + size % 16 // 4, loops + (size >= 32), size & 3
    single = 0
    for step in (9, 3) if family == "armv6m" else (3,):
        single, loops, size = single + step * (size >= step), loops + (size >= 2 * step), size % step
    return {"vectors": vectors, "words": words, "bytes": single + size, "copy loops": loops}


def fill(size: int, aligned: object, family: str) -> Traits:
    """o2c_fill"""
    stores = loops = 0
    if family == "helium":
        stores, loops, size = 3 * (size >= 48) + size // 16 % 3, int(size >= 96), size & 15
    if takes_words(aligned, family):
        stores, loops, size = stores + min(size // 8, 2) * 2 + size % 8 // 4, loops + (size >= 24), size & 3
    return {"stores": stores + min(size, 4), "fill loops": loops + (size > 4)}


def finish(epilogue: Epilogue) -> Traits:
    """From one sum to its stored output."""
    limits = epilogue.has_low + epilogue.has_high
    if epilogue.shift is None:
        return {"float outputs": 1, "float limits": limits}
    kind = "high words" if epilogue.shift == 33 else "long shifts"
    return {"wide " * epilogue.wide + kind: 1, "limits": limits, "short cuts": epilogue.zero_point <= epilogue.low}


def walk(geometry: Geometry) -> Traits:
    """The loops over a band's pixels. gcc drops one that has a single turn."""
    y, x = geometry.y, geometry.x
    return {
        "band": 1,
        "band of one row": y.outputs == 1,
        "band borders": y.padded,
        "rows": y.outputs > 1,
        "columns": x.outputs > 1,
        "borders above": y.padded,
        "borders beside": x.padded,
        "long rows": x.inputs * geometry.inputs > 255,
    }


def of_type(dtype: DType, traits: Traits | None = None) -> Traits:
    """The traits, and each again for the kind of number, whose arithmetic may take more code."""
    kind = dtype.name if dtype.kind == "f" or dtype.itemsize == 8 else "narrow"
    return {kind: 1, **(traits or {}), **{f"{name} of {kind}": count for name, count in (traits or {}).items()}}


def of_loops(loops: Sequence[Loop], dtype: DType, name: str = "loops") -> Traits:
    reaches = [abs(stride) * loop.count * dtype.itemsize for loop in loops if loop.count > 1 for stride in loop.strides]
    return {
        name: sum(loop.count > 1 for loop in loops),
        f"strides in {name}": sum(reach > 0 for reach in reaches),
        f"long strides in {name}": sum(reach > _NEAR for reach in reaches),
    }


def of_epilogue(epilogue: Epilogue | None) -> Traits:
    if epilogue is None:
        return {}
    if epilogue.shift is None:
        return {"limits": epilogue.has_low + epilogue.has_high}
    return {"rescale to int16" if epilogue.wide else "rescale to int8": 1, "long shift": epilogue.shift != 33}
