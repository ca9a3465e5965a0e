"""An SMLAD tile of one pixel that reads its shape from the weights, so that unlike layers share one copy of the code.

In a network of fully connected layers, that is nearly all the code there is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.filters import Filters, words
from onnx2c_edge.kernels.kernel import Constant, Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.gemm_loops import IN, OUT, OUT_END, SPARE, STAGED, STAGED_END, WEIGHTS
from onnx2c_edge.targets.dsp import smlad

_GROUP = 4
_UNROLLS = (16, 8)  # only the first that suits a layer is offered, lest like layers choose unlike copies
_, _CHANNELS, _ROUNDING = SPARE


@dataclass(frozen=True)
class _Kind:
    """What layers must have in common to share the function."""

    blended: bool
    shared_multiplier: bool
    epilogue: Epilogue  # but for the zero point
    rounding_shift: int


@dataclass(frozen=True)
class _Packing:
    """The depth, the channels and the rounding, before the usual groups."""

    groups: smlad.Packing

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        gemm = self.groups.gemm
        shape = np.array([gemm.depth, gemm.channels, Requantizer(gemm.epilogue).rounding], np.int64)
        return (Constant("weights", words(shape, self.groups(filters)[0].values)),)


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    dense = (gemm.in_pitch, gemm.out_pitch) == (gemm.depth, gemm.channels)
    if machine.spends_flash or not dense or gemm.channels % _GROUP:
        return
    packing = smlad.packing_for(gemm, filters)
    if packing is None or packing.offsets:
        return
    packing = replace(packing, pixels=1, group=_GROUP)
    epilogue = replace(gemm.epilogue, zero_point=0)
    kind = _Kind(packing.blended, packing.shared_multiplier, epilogue, Requantizer(epilogue).right)
    for unroll in _UNROLLS:
        if gemm.depth % (2 * unroll) == 0 and packing.steps > unroll:
            routine = _routine(packing, unroll, machine.instructions)
            code = replace(routine, fixed_cost=0, cost_each=0)  # only these depend on the shape
            function = Function("tiles_any", "dsp/any_shape.c.j2", kind, routine=code)
            costs = routine.fixed_cost, routine.cost_each
            yield Microkernel(
                "smlad any shape", function, 1, _Packing(packing), *costs, 2 * gemm.depth, reads_first=True
            )
            return


@cache
def _routine(packing: smlad.Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return _Loops(Assembly(instructions, "O2C_DSP"), packing, unroll).routine()


class _Loops(smlad.Loops):
    def load_rounding(self) -> None:
        self.asm(f"ldr r0, {_ROUNDING}")

    def routine(self) -> Routine:
        asm = self.asm
        self.enter()
        asm("ldm r2!, {r4, r5, r6}", "add r4, r3, r4, lsl #1", f"str r2, {WEIGHTS}")
        asm(f"str r4, {STAGED_END}", f"str r5, {_CHANNELS}", f"str r6, {_ROUNDING}")
        self.prepare()
        with asm.loop(None) as next_tile:
            asm.note("Widen the pixel to pairs of int16")
            asm(f"ldr r1, {STAGED}", f"ldr r6, {STAGED_END}")
            with asm.loop(self.gemm.depth // 8) as again:
                asm("ldr r2, [r0]", "ldr r4, [r0, #4]", "adds r0, #8")
                asm("sxtb16 r3, r2, ror #8", "sxtb16 r2, r2", "sxtb16 r5, r4, ror #8", "sxtb16 r4, r4")
                asm(f"stm r1!, {thumb2.listed(thumb2.REGISTERS[2:6])}", "cmp r1, r6", f"bne {again}")
            asm(f"str r0, {IN}", f"ldr r0, {STAGED}", f"ldr r1, {WEIGHTS}", f"ldr r2, {OUT}", f"ldr r3, {_CHANNELS}")
            asm("add r3, r2", f"str r3, {OUT_END}")
            self.whole_groups(self.gemm.channels // _GROUP)
            self.count_down(next_tile)
        return self.leave()
