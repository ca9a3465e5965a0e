"""How a planned model stands against each limit of a profile."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Custom, Graph, Node, Tensor
from onnx2c_edge.profile.board import Board, TypeName
from onnx2c_edge.quantize import float_layers, float_problems

_CALIBRATE = "Quantise it to int8 with --calibrate DATA"
_MOST_NAMED = 3


@dataclass(frozen=True)
class Need:
    """Of one kind of memory, by the plan that needs least if it exceeds the limit."""

    total: int
    by_layer: Mapping[Node, int]
    hopeless: int | None = None  # what the weights alone need at the least, if no smaller plan was looked for
    besides: Mapping[str, int] = field(default_factory=dict)  # what no layer holds, by its name in a sentence

    def holders(self) -> str:
        parts = [*((node.where, size) for node, size in self.by_layer.items()), *self.besides.items()]
        sizes: dict[str, int] = {}
        for where, size in sorted(parts, key=lambda part: -part[1]):
            sizes.setdefault(where, size)
        largest = list(sizes.items())[:_MOST_NAMED]
        return ", ".join(f"{where} with {size:,}" for where, size in largest if 2 * size >= largest[0][1] > 0)


@dataclass(frozen=True)
class Finding:
    """One limit and its figure. The problems say why it fails or, if there is no figure, how to get one."""

    name: str
    limit: float
    figure: float | None
    unit: str
    problems: tuple[Problem, ...]

    @property
    def passed(self) -> bool | None:
        return None if self.figure is None else not self.problems


def held(name: str, limit: float | None, figure: float | None, unit: str, problem: Problem) -> Iterator[Finding]:
    """Nothing if no limit is set. `problem` counts if the figure is unknown or beyond the limit."""
    if limit is not None:
        passed = figure is not None and (figure >= limit if name.startswith("min_") else figure <= limit)
        yield Finding(name, limit, figure, unit, () if passed else (problem,))


def judge(
    graph: Graph,
    board: Board,
    *,
    ram: Need,
    flash: Need,
    slow_ram: Need | None = None,
    latency_ms: float | None = None,
    energy_uj: float | None = None,
    barred: Sequence[Problem] = (),
    calibrated: bool = False,
    halved: bool = False,
) -> Iterator[Finding]:
    """Every limit but those on accuracy. `barred` has the operators outside the profile, found as the model is read."""
    limits = board.profile
    calibrate = "" if calibrated else _CALIBRATE
    if halved:
        calibrate += ", in place of --precision float16"
    to_shrink = calibrate if _has_float_work(graph) else ""
    if limits.operators is not None:
        yield Finding("operators", 0, len(barred), "nodes outside the list", tuple(barred))
    if limits.types is not None:
        problems = tuple(_type_problems(graph, limits.types, calibrate))
        yield Finding("types", 0, len(problems), "types outside the list", problems)
    if limits.integer_only:
        yield _floats(graph, calibrated)
    yield from _size("RAM", ram, limits.ram, to_shrink, _more_ram(board, ram, slow_ram))
    if slow_ram:
        more = "Or give --slow-ram SIZE, if your board has more"
        yield from _size("slow RAM", slow_ram, board.slow_ram_limit, to_shrink, more)
    yield from _size("flash", flash, limits.flash, to_shrink)
    reason = f"a run takes {graph.macs:,} multiply-accumulates, and the limit is {limits.max_macs or 0:,}"
    yield from held("max_macs", limits.max_macs, graph.macs, "MACs", Problem("work", reason, "Use a smaller model"))
    yield from _estimate(board, "latency", "ms", latency_ms, limits.max_latency_ms, to_shrink)
    yield from _estimate(board, "energy", "uJ", energy_uj, limits.max_energy_uj, to_shrink)
    yield from _locality(graph, board, flash, slow_ram)


def _type_problems(graph: Graph, types: frozenset[TypeName], calibrate: str) -> Iterator[Problem]:
    """One problem for each type that the profile lacks, at the first place where it appears."""
    places: list[tuple[str, Tensor]] = [(f'input "{port.name}"', port.tensor) for port in graph.inputs]
    places += [(node.where, node.output) for node in graph.every_node if not node.bodies]
    places += [(f'output "{port.name}"', port.tensor) for port in graph.outputs]
    seen: set[str] = set(types)
    for where, tensor in places:
        if (kind := tensor.dtype.name) not in seen:
            seen.add(kind)
            allowed = ", ".join(sorted(types)) or "no type"
            remedy = f"{calibrate}, or add" if tensor.is_float and calibrate else "Add"
            yield Problem(where, f"it is {kind}, and the profile allows {allowed}", f"{remedy} {kind} to the profile")


def _floats(graph: Graph, calibrated: bool) -> Finding:
    problems = float_problems(graph, "use a profile that is not integer-only", calibrated=calibrated)
    count = max(len(float_layers(graph, calibrated=calibrated)), 1) if problems else 0
    return Finding("integer_only", 0, count, "layers in float", tuple(problems))


def _has_float_work(graph: Graph) -> bool:
    return any(node.macs and node.output.is_float for node in graph.every_node)


def _more_ram(board: Board, ram: Need, slow_ram: Need | None) -> str:
    if slow_ram:
        return (
            "Or, if your board has more fast RAM, say so with both --ram SIZE and --slow-ram SIZE. It has to hold "
            "the state, the scratch, and any tensors that a step of --step-budget can't wait for"
        )
    region, fast = board.slow_ram, board.for_two_arenas().profile.ram
    if region is None or board.slow_ram_limit or fast is None or sum(ram.besides.values()) >= fast:
        return ""
    # One arena may lie in the very RAM that is the slow one of two, so its limit won't do for the fast one.
    budgets = f"--slow-ram {region.size}" if fast == board.profile.ram else f"--ram {fast} --slow-ram {region.size}"
    assumed = f". That assumes that {region.assumed}" if region.assumed else ""
    return f"Or give {budgets}, for a second arena in {region.kind}{assumed}"


def _size(memory: str, need: Need, limit: int | None, to_shrink: str, otherwise: str = "") -> Iterator[Finding]:
    remedy = to_shrink or f"Use a smaller model, or a board with more {memory}"
    reason = f"the smallest plan needs {need.total:,} bytes, and the limit is {limit or 0:,}"
    if need.hopeless:
        reason = (
            f"even compressed, the weights alone need over {need.hopeless:,} bytes, and the limit is {limit or 0:,}"
        )
        remedy = f"Try narrower --weights or --prune with a float model, or a board with more {memory}"
    holders = f". The most is taken by {names}" if (names := need.holders()) else ""
    problem = Problem(memory, reason + holders, f"{remedy}. {otherwise}" if otherwise else remedy)
    yield from held(memory.lower().replace(" ", "_"), limit, need.total, "bytes", problem)


def _estimate(
    board: Board, what: str, unit: str, figure: float | None, limit: float | None, to_shrink: str
) -> Iterator[Finding]:
    name = f"max_{what}_{unit.lower()}"
    keys = ["clock_mhz", "active_ma", "supply_volts"] if what == "energy" else ["clock_mhz"]
    lacking = ", ".join(key for key in keys if getattr(board.chip, key) is None)
    if figure is not None:
        reason = f"a run takes about {figure:,g} {unit}, and the limit is {limit or 0:,g}"
        remedy = to_shrink or "Use a smaller model, or another board"
    elif board.core.kernels == "portable" or not lacking:
        reason, remedy = f"{name} can't be checked, as {board.name} has no cost model", "Name the real board"
    else:
        reason = f"{name} can't be checked, as {board.name} lacks {lacking}"
        remedy = "Add what it lacks under [chip] in a board file that extends it, or name another board"
    yield from held(name, limit, figure, unit, Problem(what, reason, remedy))


def is_slow(finding: Finding) -> bool:
    """Whether it fails in a way that a faster plan could mend."""
    return finding.passed is False and finding.name in ("max_latency_ms", "max_energy_uj")


def with_faster(finding: Finding, faster: Finding) -> Finding:
    """A slow finding, which also says how the plan of --optimize speed stands against the same limit."""
    (problem,), figure = finding.problems, f"about {faster.figure:,g} {faster.unit}"
    if faster.passed:
        return replace(finding, problems=(replace(problem, remedy=f"With --optimize speed it takes {figure}"),))
    reason = f"{problem.reason}. Even with --optimize speed it takes {figure}"
    return replace(finding, problems=(replace(problem, reason=reason),))


def _locality(graph: Graph, board: Board, flash: Need, slow_ram: Need | None) -> Iterator[Finding]:
    """Generated code does no I/O, so the caller's data can leave only through code that a plugin brings."""
    handed = {node: sum(t.nbytes for t in node.inputs if t.value is None) for node in _custom(graph)}
    offloaded, limits = Need(sum(handed.values()), handed), board.profile
    reason = (
        f"{offloaded.total:,} bytes of tensors are handed to a plugin's code, which could send them anywhere, and the "
        f"limit is {limits.max_offloaded_bytes or 0:,}. The most go to {offloaded.holders()}"
    )
    problem = Problem("data locality", reason, "Drop the --plugin, or review its code and raise max_offloaded_bytes")
    yield from held("max_offloaded_bytes", limits.max_offloaded_bytes, offloaded.total, "bytes", problem)
    outside = flash.total if board.chip.external_flash else 0
    reason = (
        f"the flash of {board.name} is a chip of its own, so {outside:,} bytes of weights and code cross a bus that "
        f"can be read, and the limit is {limits.max_off_chip_bytes or 0:,}"
    )
    problem = Problem("data locality", reason, "Use a board with flash on the chip")
    if slow_ram and board.slow_ram and board.slow_ram.is_external:
        outside += slow_ram.total
        reason = (
            f"{outside:,} bytes cross a bus that can be read, {slow_ram.total:,} of them tensors in "
            f"{board.slow_ram.kind}, and the limit is {limits.max_off_chip_bytes or 0:,}"
        )
        problem = Problem("data locality", reason, "Use a board with more memory on the chip")
    yield from held("max_off_chip_bytes", limits.max_off_chip_bytes, outside, "bytes", problem)


def _custom(graph: Graph) -> list[Node]:
    return [node for node in graph.every_node if isinstance(node.op, Custom)]
