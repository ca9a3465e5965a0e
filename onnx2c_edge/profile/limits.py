"""The check of a planned model against a profile. Operators are checked earlier, as the model is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import Graph, Node, Tensor
from onnx2c_edge.profile.board import Board

_CALIBRATE = "Quantise it to int8 with --calibrate DATA"
_MOST_NAMED = 3


@dataclass(frozen=True)
class Need:
    """Of one kind of memory, by the plan that needs least if it exceeds the limit."""

    total: int
    by_layer: Mapping[Node, int]

    def holders(self) -> str:
        sizes: dict[str, int] = {}
        for node, size in sorted(self.by_layer.items(), key=lambda item: -item[1]):
            sizes.setdefault(node.where, size)
        largest = list(sizes.items())[:_MOST_NAMED]
        return ", ".join(f"{where} with {size:,}" for where, size in largest if 2 * size >= largest[0][1] > 0)


def check_limits(model_name: str, graph: Graph, board: Board, *, ram: Need, flash: Need) -> None:
    """Raises a Refusal that lists every limit that the model exceeds."""
    problems = list(_type_problems(graph, board))
    has_float_work = any(node.macs and node.output.is_float for node in graph.every_node)
    for memory, need, limit in (("RAM", ram, board.profile.ram), ("flash", flash, board.profile.flash)):
        if limit is not None and need.total > limit:
            remedy = _CALIBRATE if has_float_work else f"Use a smaller model, or a board with more {memory}"
            reason = f"the smallest plan needs {need.total:,} bytes, and the limit is {limit:,}"
            holders = f". The most is taken by {names}" if (names := need.holders()) else ""
            problems.append(Problem(memory, reason + holders, remedy))
    if problems:
        raise Refusal(f"{model_name} does not fit the profile of {board.name}", problems)


def _type_problems(graph: Graph, board: Board) -> Iterator[Problem]:
    """One problem for each type that the profile lacks, at the first place where it appears."""
    if board.profile.types is None:
        return
    places: list[tuple[str, Tensor]] = [(f'input "{port.name}"', port.tensor) for port in graph.inputs]
    places += [(node.where, node.output) for node in graph.every_node if not node.bodies]
    places += [(f'output "{port.name}"', port.tensor) for port in graph.outputs]
    seen: set[str] = set(board.profile.types)
    for where, tensor in places:
        if (kind := tensor.dtype.name) not in seen:
            seen.add(kind)
            allowed = ", ".join(sorted(board.profile.types)) or "no type"
            remedy = f"{_CALIBRATE}, or add" if tensor.is_float else "Add"
            yield Problem(where, f"it is {kind}, and the profile allows {allowed}", f"{remedy} {kind} to the profile")
