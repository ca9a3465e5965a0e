"""The arena as a picture: offsets upwards, and time to the right."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from onnx2c_edge.graph import Port
from onnx2c_edge.planner import SLOW, Layer, Plan, is_slow
from onnx2c_edge.report.occupancy import MARGIN, Owner, tenancies
from onnx2c_edge.report.rows import Row

_WIDTH, _HEIGHT = 1000, 600  # of the grid that shapes are rounded to, which bounds the page's size
_LAYER_WIDTH = 4  # pixels at the least; a map of many layers has a wider grid, and scrolls
_HUES = 4
_LABEL_GAP = 5.0  # percent of the usual width


@dataclass(frozen=True)
class Area:
    style: str
    path: str
    title: str


@dataclass(frozen=True)
class Stretch:
    """One layer, or several that take turns. Places are percent of the width."""

    label: str
    left: float
    width: float
    is_interleaved: bool


@dataclass(frozen=True)
class ArenaMap:
    size: int
    areas: list[Area]
    stretches: list[Stretch]
    least_pixels: int
    width: int
    height: int = _HEIGHT

    @property
    def labelled(self) -> Iterator[Stretch]:
        """As many as there is room for."""
        free = 0.0
        for each in self.stretches:
            middle, half = each.left + each.width / 2, _LABEL_GAP * _WIDTH / self.width * max(len(each.label), 2) / 4
            if middle - half >= free or not free:
                free = middle + half
                yield each


def arena_map(plan: Plan, rows: Mapping[Layer, Row], *, slow: bool = False) -> ArenaMap:
    start, size = (SLOW, plan.slow_arena_bytes) if slow else (0, plan.arena_bytes)
    duration = len(plan.layers) + 2 * MARGIN
    width = max(_WIDTH, least_pixels := round(_LAYER_WIDTH * duration))
    boxes: dict[Owner, set[tuple[int, int, int, int]]] = defaultdict(set)
    for each in tenancies(plan):
        if each.owner is None or is_slow(each.start) != slow:
            continue
        left, right = _cells(each.since + MARGIN, each.until + MARGIN, duration, width)
        bottom, top = _cells(each.start - start, each.end - start, size, _HEIGHT)
        boxes[each.owner].add((left, right, bottom, top))
    hues = {layer: index % _HUES for index, layer in enumerate(plan.layers)}
    areas = []
    for owner, own in boxes.items():
        style = f"hue{hues[owner.of]}" if owner.kind == "result" and isinstance(owner.of, Layer) else owner.kind
        areas.append(Area(style, _path(own), _title(owner, rows)))
    return ArenaMap(size, areas, list(_stretches(plan, rows, duration)), least_pixels, width)


def _cells(low: float, high: float, whole: float, cells: int) -> tuple[int, int]:
    """At least one, so that nothing is too small to see."""
    first = min(round(low / whole * cells), cells - 1)
    return first, max(round(high / whole * cells), first + 1)


def _path(boxes: Iterable[tuple[int, int, int, int]]) -> str:
    joined: list[list[int]] = []
    for left, right, bottom, top in sorted(boxes):
        if joined and joined[-1][:2] == [left, right] and joined[-1][3] >= bottom:
            joined[-1][3] = max(joined[-1][3], top)
        else:
            joined.append([left, right, bottom, top])
    return "".join(f"M{left} {_HEIGHT - top}H{right}v{top - bottom}H{left}z" for left, right, bottom, top in joined)


def _title(owner: Owner, rows: Mapping[Layer, Row]) -> str:
    if isinstance(owner.of, Port):
        return f"{owner.kind.capitalize()} {owner.of.name}: {owner.of.tensor.nbytes:,} bytes"
    if owner.of is None:
        return "The cursor of a paused run"
    row = rows[owner.of]
    whole = f": {row.layer.node.output.nbytes:,} bytes in all" if owner.kind == "result" else ""
    return f"{owner.kind.capitalize()} of layer {row.number}, {row.name}{whole}"


def _stretches(plan: Plan, rows: Mapping[Layer, Row], duration: float) -> Iterator[Stretch]:
    first, begun, unfinished = 0, set(), set()
    for step in plan.steps():
        begun.add(step.layer)
        unfinished.add(step.layer)
        if step.rows.stop == step.layer.kernel.rows:
            unfinished.remove(step.layer)
        if not unfinished:
            ends = dict.fromkeys(rows[plan.layers[index]].number for index in (first, len(begun) - 1))
            left, width = (round(100 * time / duration, 3) for time in (first + MARGIN, len(begun) - first))
            yield Stretch("\N{EN DASH}".join(ends), left, width, len(ends) > 1)
            first = len(begun)
