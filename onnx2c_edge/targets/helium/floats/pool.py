"""One window of a pool, a vector of channels at a time. An average of halves is summed in float32."""

from collections.abc import Iterator

from onnx2c_edge.graph import FLOAT16, FLOAT32, AveragePool, MaxPool, Node
from onnx2c_edge.graph.halves import LARGEST, has_whole_windows
from onnx2c_edge.kernels.assembly import Address, Processor, Routine, encoded, slot
from onnx2c_edge.kernels.halves.pool import TEMPLATE, Window, by_windows
from onnx2c_edge.kernels.kernel import Callee, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.helium.floats.lanes import FEATURE, Floats, convert
from onnx2c_edge.targets.helium.vectors import VECTOR_BYTES, op


def kernels(node: Node, pool: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    if FEATURE in machine.features and node.output.dtype in (FLOAT16, FLOAT32) and has_whole_windows(node, pool.window):
        window = Window.of(node, pool)
        if routine := encoded(_write, machine.processor, window, *pool.window.size):
            yield by_windows(node, pool, "vector", Callee.assembled(window.stem, TEMPLATE, window, routine))


def _write(processor: Processor, window: Window, rows: int, columns: int) -> Routine:
    """The rows and columns serve only the estimate. r4 walks down and r5 across; r8 holds the factor, or else 0."""
    asm = Floats(processor, window.size, "in", "out", "rows", "columns", "factor")
    is_half = window.size == 2

    def take() -> None:
        if window.average and is_half:
            asm(convert("vcvtb.f32.f16", "q3", "q2"), convert("vcvtt.f32.f16", "q2", "q2"))
            asm(op("vadd.f32", "q0", "q0", "q3"), op("vadd.f32", "q1", "q1", "q2"))
        else:
            asm(asm.on_lanes("vadd" if window.average else "vmaxnm", "q0", "q0", "q2"))
            if is_half:  # q1 turns NaN if any tap isn't finite
                asm(op("vfma.f16", "q1", "q2", "r8"))
            elif not window.average:  # or only if one is NaN, which VMAXNM skips: a sum of squares makes none
                asm(op("vfma.f32", "q1", "q2", "q2"))

    def vector(channels: int) -> None:
        masked = channels < asm.lanes
        asm.splat("q0", 0 if window.average else -LARGEST if is_half else window.epilogue.low)
        asm(op("veor", "q1", "q1", "q1"), op("mov", "r4", "r0"), op("mov", "r6", "r2"))
        if masked:
            asm.mask(channels)
        with asm.counting("r6", rows):
            asm(op("mov", "r5", "r4"), op("dls", "lr", "r3"))
            with asm.counting("lr", columns):
                asm.load("q2", Address("r5"), masked=masked)
                asm.add("r5", window.size * window.across)
                take()
            asm.add("r4", window.size * window.down)
        if window.average:
            asm(op("vmul.f32", "q0", "q0", "r8"))
        if window.average and is_half:
            asm(
                op("vmul.f32", "q1", "q1", "r8"),
                convert("vcvtb.f16.f32", "q0", "q0"),
                convert("vcvtt.f16.f32", "q0", "q1"),
            )
        elif is_half:
            asm(op("vadd.f16", "q0", "q0", "q1"))
        elif not window.average:
            asm(op("vcmp.f32", "eq", "q1", "q1"), op("vpsel", "q0", "q0", "q1"))
        asm.limit(window.epilogue, ["q0"], "q2")
        if masked:
            asm.mask(channels)
        asm.store("q0", past("r1", VECTOR_BYTES), masked=masked)
        asm.add("r0", VECTOR_BYTES)

    asm(
        *([op("ldr", "r8", slot("factor")), op("ldr", "r8", Address("r8"))] if window.average else [op("mov", "r8", 0)])
    )
    whole, rest = divmod(window.channels, asm.lanes)
    if whole:
        with asm.repeat("r7", whole):
            vector(asm.lanes)
    if rest:
        vector(rest)
    return asm.finish()
