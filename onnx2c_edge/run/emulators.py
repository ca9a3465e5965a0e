"""Which of QEMU's machines can run a board's code."""

from functools import cache

from onnx2c_edge.errors import InputError
from onnx2c_edge.profile import Board, Emulator, core_names, load_board
from onnx2c_edge.targets import machine_of, target_named


def emulator_for(board: Board) -> Emulator:
    """The board's own, unless that came with a bare core that lacks instructions which the board's flags select."""
    if board.emulator is None:
        raise InputError(f"the board {board.name} has no emulator. Use --on host, or a board such as cortex-m4.")
    architecture, needed = target_named(board.core.kernels).architecture, machine_of(board).isa.extensions
    machines = {
        core.emulator: machine_of(core).isa.extensions
        for core in _bare_cores()
        if core.emulator and target_named(core.core.kernels).architecture is architecture
    }
    if needed <= machines.get(board.emulator, needed):
        return board.emulator
    if able := [emulator for emulator, extensions in machines.items() if needed <= extensions]:
        return min(able, key=lambda emulator: len(machines[emulator]))
    raise InputError(f"none of QEMU's machines has all that the flags of {board.name} select. Use --on host.")


@cache
def _bare_cores() -> list[Board]:
    return [load_board(name) for name in core_names()]
