"""The loops over rows and columns that every depthwise routine has, whatever its instruction set."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from onnx2c_edge.kernels.assembly import Assembly, Place, Pointer, Routine, in_groups, unrolling
from onnx2c_edge.kernels.kernel import Callee
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry

FILTER_ARGUMENTS = ("plane", "record", "out", "rows")
STAGE_ARGUMENTS = ("in", "plane", "rows")


def block_shapes(geometry: Geometry, counts: Iterable[int]) -> list[tuple[int, int]]:
    """Rows and columns of about so many outputs. A block takes several rows only if they are whole."""
    width, height = geometry.x.outputs, geometry.y.outputs
    return sorted({(min(max(count // width, 1), height), min(count, width)) for count in counts})


def from_routines(
    variant: str,
    filtering: Filtering,
    rows: int,
    filters: Iterable[Routine | None],
    stages: Iterable[Routine | None],
    template: str = "filter.c.j2",
) -> Iterator[DepthwiseMicrokernel]:
    """The fastest of the filters, with each of the stages. None is a routine that could not be encoded."""
    plane, geometry = filtering.plane, filtering.plane.geometry
    if fastest := min(filter(None, filters), key=lambda routine: routine.per_turn.core, default=None):
        apply = Callee.assembled(f"filter_{geometry.label}", template, filtering, fastest)
        for routine in filter(None, stages):
            stage = Callee.assembled(f"stage_{geometry.x.inputs}x{geometry.inputs}", "stage.c.j2", plane, routine)
            yield DepthwiseMicrokernel(variant, plane, stage, apply, rows, filtering.pack)


def filter_rows(
    asm: Assembly,
    plane: Plane,
    shape: tuple[int, int],
    pointers: dict[Pointer, int],
    counters: tuple[Place, Place],
    block: Callable[[int, int], None],
) -> Routine:
    """block(rows, columns) computes outputs of that shape or less, where the pointers are.

    Those are the plane's, with the bytes of an element, and the output's, with those of a pixel. The counters are for
    rows, which starts as the argument, and for the blocks in a row.
    """
    (source, element), (out, pixel) = pointers.items()
    x, columns, last_rows = plane.geometry.x, shape[1], plane.geometry.y.outputs % shape[0]
    blocks, rest = divmod(x.outputs, columns)
    strides = {source: columns * x.stride * element, out: columns * pixel}

    def compute(rows: int, columns: int) -> None:
        asm.note(f"{rows} x {columns} outputs")
        block(rows, columns)

    def across(rows: int) -> None:
        for _ in unrolling(asm, counters[1], blocks, 1, strides):
            compute(rows, columns)
        if rest:
            compute(rows, rest)
        source.advance(rows * plane.per_row * element - blocks * strides[source])
        out.advance(rows * x.outputs * pixel - blocks * strides[out])

    def last() -> None:
        with asm.sometimes(0):  # they are already counted, at the pace of whole blocks
            across(last_rows)

    in_groups(asm, counters[0], shape[0], across, last if last_rows else None)
    return asm.finish()


def stage_rows(
    asm: Assembly,
    plane: Plane,
    most: tuple[int, int],
    pointers: dict[Pointer, int],
    counters: tuple[Place, Place],
    copy: Callable[[int, int], None],
) -> Routine:
    """copy(rows, columns) takes at `most` so many from the image to the plane. Several rows are whole.

    The pointers are the image's and the plane's, and they and the counters are as above. A turn is one row.
    """
    (source, pixel), (target, element) = pointers.items()
    together, geometry = max(most[0], 1), plane.geometry

    def across(rows: int) -> None:
        for columns in unrolling(asm, counters[1], plane.columns, most[1], {target: element, source: pixel}):
            copy(rows, columns)
        source.advance((rows * geometry.x.inputs - plane.columns) * pixel)
        target.advance((rows * plane.pitch - plane.columns) * element)

    def singly() -> None:
        with asm.counting(counters[0], geometry.y.inputs % together / 2):
            across(1)

    in_groups(asm, counters[0], together, across, singly if together > 1 else None)
    routine = asm.finish()
    return replace(routine, per_turn=1 / together * routine.per_turn)
