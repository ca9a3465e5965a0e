"""Integer addition and multiplication, four elements at a time, in a loop that masks its own last turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Elementwise, Node
from onnx2c_edge.kernels.assembly import Assembly, Routine
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.elementwise import Arithmetic
from onnx2c_edge.kernels.shapes import Loop, element_bands, loops_over, strides
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.helium import vectors

_LANES = 4
_LONGEST_NARROWING = 16  # bits


@dataclass(frozen=True)
class _Run:
    function: str
    steps: tuple[int, ...]  # of each operand: 1, or 0 where one element serves the whole run
    zero_points: tuple[int, ...]
    gains: tuple[int, int]
    multiplier: int
    epilogue: Epilogue
    offset: int | None  # an addition's constant terms

    @property
    def unrounded(self) -> int:
        """The offset without its half, which VQRSHRN adds. GNU as 2.40 assembles plain VQSHRN as that one too."""
        assert self.offset is not None and self.epilogue.shift is not None
        return self.offset - (1 << self.epilogue.shift - 1)


def kernels(node: Node, op: Elementwise, machine: Machine) -> Iterator[Kernel]:
    offset = Arithmetic.of(node, op).offset
    output, epilogue = node.output, Epilogue.of(node.output, op.clamp, op.rescale)
    if op.rescale is None or not (
        Requantizer(epilogue).holds(255 * 255) if op.function == "mul" else offset is not None
    ):
        return
    flat = all(operand.shape == output.shape for operand in node.inputs)
    *outer, inner = loops_over(output.shape, *(strides(operand.shape) for operand in node.inputs))
    zero_points, multiplier = tuple(t.zero_point for t in node.inputs), int(op.rescale.multipliers.item())
    run = _Run(op.function, (1, 1) if flat else inner.strides, zero_points, op.gains, multiplier, epilogue, offset)
    if offset is not None and abs(run.unrounded) + 128 * sum(map(abs, op.gains)) >= 1 << 31:
        return
    routine = _routine(Assembly(machine.instructions, vectors.CONDITION), run)
    function = Function(op.function, "helium/arithmetic.c.j2", run, routine=routine)
    if flat:
        bands = element_bands(output)
        workload = Workload(Work(5 + routine.fixed_cost), Work(routine.cost_each * output.count / bands.rows / _LANES))
    else:
        runs = output.count // inner.count
        outputs = strides((*(loop.count for loop in outer), inner.count))
        loops = tuple(replace(loop, strides=(*loop.strides, step)) for loop, step in zip(outer, outputs, strict=False))
        parameters = (*loops, Loop(inner.count, ()))
        function = Function(f"broadcast_{op.function}", "helium/runs.c.j2", parameters, calls=(function,))
        bands, workload = (
            None,
            Workload(Work(15 + runs * (9 + routine.fixed_cost + routine.cost_each * -(-inner.count // _LANES)))),
        )
    yield Kernel(node, "vector 4", function, workload, Storage(bands, in_place=True))


def _routine(asm: Assembly, run: _Run) -> Routine:
    """run(a, b, out, count)"""
    epilogue, adds = run.epilogue, run.offset is not None
    asm("push {r4, r5, r6, lr}", *thumb2.constant("r4", run.gains[0] if adds else run.multiplier), "vdup.32 q2, r4")
    first, second = (run.unrounded, run.gains[1]) if adds else run.zero_points
    asm(*thumb2.constant("r4", first), *thumb2.constant("r5", second))
    asm(*thumb2.constant("r6", epilogue.zero_point) * (not adds), "dlstp.32 lr, r3")
    with asm.loop(None) as again:
        for index, step in enumerate(run.steps):
            if step:
                asm(f"vldrb.s32 q{index}, [r{index}], #{_LANES}")
            else:
                asm(f"ldrsb r12, [r{index}]", f"vdup.32 q{index}, r12")
        if adds:
            assert epilogue.shift is not None
            asm("vmlas.s32 q0, q2, r4", "vmla.s32 q0, q1, r5")
            early = max(epilogue.shift - _LONGEST_NARROWING, 0)
            asm(*[f"vshr.s32 q0, q0, #{early}"] * bool(early), f"vqrshrnb.s32 q0, q0, #{epilogue.shift - early}")
            asm("vqmovnb.s16 q0, q0")
        else:
            asm("vsub.i32 q0, q0, r4", "vsub.i32 q1, q1, r5", "vmul.i32 q0, q0, q1")
            vectors.rescale(asm, epilogue, [("q0", "q2")], "r6")
        vectors.clamp(asm, epilogue, ["q0"], "q3")
        asm(f"vstrb.32 q0, [r2], #{_LANES}", f"letp lr, {again}")
    asm("pop {r4, r5, r6, pc}")
    return asm.finish(16)
