from benchmarks.cross_check import innermost_loops
from onnx2c_edge.kernels.assembly import Processor
from onnx2c_edge.targets.helium.timing import CORTEX_M55
from onnx2c_edge.targets.helium.vectors import Helium, op


def test_only_the_innermost_loop_is_compared_and_its_end_refills_nothing():
    asm = Helium(Processor(CORTEX_M55, 1000))
    with asm.counting("r0"), asm.counting("lr", 10):
        asm(op("vmladava.s8", "r2", "q0", "q1"), op("vmladava.s8", "r4", "q0", "q2"))
    routine = asm.finish()
    (loop,) = innermost_loops(routine)
    assert [each.mnemonic for each in loop] == ["vmladava.s8", "vmladava.s8", "le"]
    assert routine.per_turn.core == 10 * 4 + 1 + CORTEX_M55.taken_branch  # SUBS and BNE issue together
