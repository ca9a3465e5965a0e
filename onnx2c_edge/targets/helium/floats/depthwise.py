"""A row of a depthwise convolution, read where it lies. Taps in the padding at its sides have no code at all."""

from collections.abc import Iterator, Sequence

from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Routine, encoded, slot
from onnx2c_edge.kernels.drivers.float_lanes import VECTOR_BYTES, Product, Row, by_rows, row_of
from onnx2c_edge.kernels.kernel import Callee, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.targets.helium.floats.lanes import FEATURE, VECTORS, Floats
from onnx2c_edge.targets.helium.vectors import op

_TILES = (2, 4, 6)  # pixels


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    keeps_bytes = not machine.spends_flash and layer.envelope.byte_offset is not None
    if FEATURE not in machine.features or keeps_bytes or (row := row_of(layer)) is None:
        return
    for pixels in sorted({min(tile, row.geometry.x.outputs) for tile in _TILES}):
        if routine := encoded(_write, machine.processor, row, pixels):
            callee = Callee.assembled(f"filter_row_{row.geometry.label}", "lanes/filter_row.c.j2", row, routine)
            yield by_rows(layer, row, f"vfma {pixels}x{row.lanes}", callee)


def _write(processor: Processor, row: Row, pixels: int) -> Routine:
    """r0, r1 and r2 walk the channels. r5 and r6 go down a tile's taps; r7, r8 and lr count tiles, vectors and rows."""
    asm = Floats(processor, row.lane, "in", "out", "weights", "first", "count")
    g, x, masked = row.geometry, row.geometry.x, row.geometry.inputs < row.lanes
    pitch, sums, spare = row.lane * g.inputs, VECTORS[:pixels], VECTORS[pixels:]
    source, out = Pointer(asm, "r0"), Pointer(asm, "r1")

    def tile(first: int, count: int) -> None:
        products = row.products(first, count)
        if row.lane == 2:  # on two pipes in turn
            for at, each in enumerate(sums[:count]):
                asm(op("vmov.i32", each, 0) if at % 2 else op("veor", each, each, each))
        else:
            asm.load(sums[0], Address("r2"))
            asm(*(op("vmov", each, sums[0]) for each in sums[1:count]))
        if products:
            start = products[0].column * pitch
            if masked:
                asm.mask(g.inputs)
            asm.add("r5", source.lead + start, source="r0")
            asm(op("add", "r6", "r2", "r3"), op("dls", "lr", "r4"))
            with asm.loop(row.usual_taps) as again:
                down = Pointer(asm, "r5")
                _multiply(asm, _ordered(products, len(spare)), sums, spare, down, pitch, products[0].column, masked)
                down.advance(g.y.dilation * x.inputs * pitch)
                asm.add("r6", VECTOR_BYTES * x.taps)
                asm(op("le", "lr", again))
        if row.lane == 2:
            asm.load(spare[0], Address("r2"))
            asm(*(op("vadd.f16", each, each, spare[0]) for each in sums[:count]))
        asm.limit(row.epilogue, sums[:count], spare[0])
        if masked:
            asm.mask(g.inputs)
        for pixel in range(count):
            asm.store(sums[pixel], out.at(pixel * pitch), masked=masked)
        source.skip(count * x.stride * pitch)
        out.skip(count * pitch)

    asm.constant("r12", VECTOR_BYTES * x.taps)
    asm(op("mul", "r3", "r3", "r12"), op("add", "r3", "r3", VECTOR_BYTES), op("ldr", "r4", slot("count")))
    asm.constant("r10", row.lane * (row.ragged or row.lanes))
    with asm.repeat("r8", row.vectors):
        source.skip(-x.padding * pitch)
        for first, count, turns in row.tiles(pixels):
            leads = source.lead, out.lead
            with asm.repeat("r7", turns):
                tile(first, count)
                if turns > 1:
                    source.settle(leads[0])
                    out.settle(leads[1])
        if row.vectors > 1:
            source.advance((x.padding - x.outputs * x.stride) * pitch)
            out.advance(-x.outputs * pitch)
            asm(op("add", "r0", "r10"), op("add", "r1", "r10"), op("mov", "r10", VECTOR_BYTES))
            asm.add("r2", VECTOR_BYTES * (1 + g.taps))
    return asm.finish()


def _ordered(products: list[Product], registers: int) -> list[Product]:
    """Each input is loaded once if the weights can stay in registers. Otherwise each weight is."""
    return products if len({each.tap for each in products}) < registers else sorted(products, key=lambda each: each.tap)


def _multiply(
    asm: Floats,
    products: Sequence[Product],
    sums: Sequence[str],
    spare: Sequence[str],
    down: Pointer,
    pitch: int,
    origin: int,
    masked: bool,
) -> None:
    """A load takes the register whose value is needed again last."""
    needs = [need for each in products for need in (("tap", each.tap), ("column", each.column))]
    held: dict[tuple[str, int], str] = {}
    weights = Pointer(asm, "r6")
    for at, (kind, index) in enumerate(needs):
        if (kind, index) not in held:
            later = needs[at - at % 2 :]
            free = [register for register in spare if register not in held.values()]
            register = free[0] if free else held.pop(max(held, key=lambda need: [*later, need].index(need)))
            if kind == "tap":
                asm.load(register, weights.at(VECTOR_BYTES * index))
            else:
                asm.load(register, down.at((index - origin) * pitch), masked=masked)
            held[kind, index] = register
        if at % 2:
            asm(asm.on_lanes("vfma", sums[products[at // 2].pixel], held[needs[at - 1]], held[needs[at]]))
    weights.settle()
