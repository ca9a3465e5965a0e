"""Another tool's figures, measured with the same meter."""

from pathlib import Path

import msgspec


class Figures(msgspec.Struct, frozen=True):
    instructions: int
    cycles: int | None

    @property
    def cost(self) -> int:
        return self.cycles or self.instructions


class Baseline(msgspec.Struct, frozen=True):
    peer: str
    figures: dict[str, dict[str, Figures]]  # by board, then by the name of the model's folder

    def cost(self, board: str, model: str) -> int | None:
        figures = self.figures.get(board, {}).get(model)
        return figures.cost if figures else None


def load(path: Path) -> Baseline:
    return msgspec.json.decode(path.read_bytes(), type=Baseline)
