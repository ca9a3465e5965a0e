"""Another tool's figures, measured with the same meter."""

from pathlib import Path

import msgspec

from benchmarks.meter import cost_unit
from onnx2c_edge.profile import Board


class Figures(msgspec.Struct, frozen=True):
    instructions: int
    cycles: int | None
    flash: int = 0
    ram: int = 0  # without the stack
    stack: int = 0


class Baseline(msgspec.Struct, frozen=True):
    peer: str
    figures: dict[str, dict[str, Figures]]  # by core, then by the name of the model's folder
    chips: dict[str, dict[str, Figures]] = {}  # the same by board, with its stalls
    smallest: dict[str, dict[str, Figures]] = {}  # the same as `figures`, of builds for size

    def cycles(self, board: Board, model: str) -> int | None:
        """None unless they were counted as the meter counts on this board."""
        if cost_unit(board) == "instructions":
            return None
        models = self.chips.get(board.name, {}) if board.memory.wait_states else self.figures.get(board.core.name, {})
        return models[model].cycles if model in models else None

    def instructions(self, board: Board, model: str) -> int | None:
        models = self.figures.get(board.core.name, {})
        return models[model].instructions if model in models else None


def load(path: Path) -> Baseline:
    return msgspec.json.decode(path.read_bytes(), type=Baseline)
