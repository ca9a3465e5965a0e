"""What gcc makes of a plan's calls. Their traits are weighed as a kernel's are; see kernels.footprint."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx2c_edge.kernels import Function, Machine, aligned
from onnx2c_edge.kernels.footprint import Known, Traits
from onnx2c_edge.kernels.footprint.table import MOST_MEASURED_ARGUMENTS, Fit, weighed
from onnx2c_edge.planner.steps import SLOW, Action, Fork, Move, Pausing, Push, Repeat, Step

# A frame holds only what is live at one time, so it doesn't grow with the number of calls.
FRAME_TRAITS = ("run", "kept values", "counters at once", "widest call", "any loop", "pauses")

# Instruction sets differ in the offsets that one instruction adds, and in the arguments that go in registers.
# There is a trait for each usual limit, and a target's weights tell which holds.
_OFFSETS, _REGISTERS = (256, 2048, 4096), (4, 8)
_PAIR_CODE, _PAIR_CALL_CODE, _PAIR_FRAME = 48, 4, 32  # allowances for a second arena's pointer
_ARGUMENT_CODE, _ARGUMENT_FRAME = 6, 12  # and for each argument past the most that were measured


@dataclass(frozen=True)
class Site:
    """A call as it stands in the code. A number comes with what each turn of its loop adds to it."""

    function: Function | None  # None: it takes a pushed row
    places: tuple[tuple[int, int], ...]
    band: tuple[tuple[int, int], ...] = ()
    constants: tuple[object, ...] = ()  # the arrays in flash that it passes
    loop: int | None = None


@dataclass(frozen=True, eq=False)
class Calls:
    """The code that calls the layers."""

    traits: Traits
    code_bytes: int
    doubt_bytes: int
    frame_bytes: int
    known: Mapping[Function, Known]


def calls_of(
    program: Sequence[Action | Repeat], machine: Machine, pausing: Pausing | None, *, has_two_arenas: bool
) -> Calls:
    written = list(_written(program))
    sites = [site for _, site in written]
    traits, table = _traits(sites, _pieces(written, pausing) if pausing else 0), machine.sizes.table
    code, frame = (math.ceil(weighed(traits, weights)) for weights in (table.call_weights, table.call_frame_weights))
    unmeasured = [max(len((*site.places, *site.band, *site.constants)) - MOST_MEASURED_ARGUMENTS, 0) for site in sites]
    code += _ARGUMENT_CODE * sum(unmeasured)
    frame += _ARGUMENT_FRAME * max(unmeasured, default=0)
    if has_two_arenas:
        code, frame = code + _PAIR_CODE + _PAIR_CALL_CODE * len(sites), frame + _PAIR_FRAME
    return Calls(traits, code, math.ceil(table.call_doubt * (code + Fit.SLACK_BYTES)), aligned(frame), _known(sites))


def _written(program: Sequence[Action | Repeat]) -> Iterator[tuple[Action, Site]]:
    for index, item in enumerate(program):
        if isinstance(item, Repeat):
            for action, strides in zip(item.body, item.strides, strict=True):
                yield from _sites(action, strides, index)
        else:
            yield from _sites(item, [0] * len(item.numbers), None)


def _sites(action: Action, strides: Sequence[int], loop: int | None) -> list[tuple[Action, Site]]:
    if isinstance(action, Fork):
        return [(share, _site(share, own, loop)) for share, own in action.by_share(strides)]
    return [(action, _site(action, strides, loop))]


def _site(action: Step | Move | Push, strides: Sequence[int], loop: int | None) -> Site:
    numbers = tuple(zip(action.numbers, strides, strict=True))
    if isinstance(action, Push):
        return Site(None, ((action.target, 0),), loop=loop)
    if isinstance(action, Move):
        return Site(action.mover.function, numbers, ((action.size, 0),), loop=loop)
    kernel, (first_row, output, *inputs) = action.layer.kernel, numbers
    places = [output, *(place for place, offset in zip(inputs, action.inputs, strict=True) if offset is not None)]
    if action.scratch is not None:
        places.append((action.scratch, 0))
    places = [(place % SLOW, stride) for place, stride in places]
    band: tuple[tuple[int, int], ...] = ()
    if bands := kernel.storage.bands:
        rows = len(action.rows)
        band = ((rows * bands.run, 0),) if bands.run else (first_row, (rows, 0))
    arrays = (*kernel.constants, *((kernel, at) for at, offset in enumerate(action.inputs) if offset is None))
    return Site(kernel.function, tuple(places), band, arrays, loop)


def _pieces(written: Iterable[tuple[Action, Site]], pausing: Pausing) -> int:
    """About how many the run is cut into."""
    count, load, before = 0, math.inf, None
    for action, site in written:
        load += action.load
        if not count or site.loop != before or site.function is None or load > (pausing.step_cost or math.inf):
            count, load, before = count + 1, action.load, site.loop
    return count


def _known(sites: Iterable[Site]) -> dict[Function, Known]:
    """For each function that only the plan calls."""
    bands = defaultdict(set)
    for site in sites:
        if site.function:
            bands[site.function].add(site.band)
    inner = {each for function in bands for callee in function.calls for each in callee.with_callees()}
    return {
        function: Known(
            same=len(given) == 1 and not any(by for band in given for _, by in band),
            divisor=math.gcd(*(band[-1][0] for band in given if band)),
        )
        for function, given in bands.items()
        if function.is_estimated and function not in inner
    }


def _traits(sites: Sequence[Site], pieces: int) -> Counter[str]:
    """`pieces`: between which a run can pause, or 0."""
    constants, bands = defaultdict(set), defaultdict(set)
    for site in sites:
        constants[site.function].add(site.constants)
        for position, number in enumerate(site.band):
            bands[site.function, position].add(number)
    loops = len({site.loop for site in sites} - {None})
    found = Counter({"run": 1, "pieces": pieces, "pauses": min(pieces, 1), "loops": loops, "any loop": min(loops, 1)})
    moving: defaultdict[int | None, set[tuple[int, int]]] = defaultdict(set)
    for site in sites:
        # gcc moves an argument that every call shares into the function.
        band = [number for at, number in enumerate(site.band) if number[1] or len(bands[site.function, at]) > 1]
        arrays = len(site.constants) if len(constants[site.function]) > 1 else 0
        arguments = len(site.places) + len(band) + arrays
        found["calls" if site.function else "pushes"] += 1
        found.update(places=len(site.places), numbers=len(band), arrays=arrays)
        found.update({f"arguments past {limit}": max(arguments - limit, 0) for limit in _REGISTERS})
        found["widest call"] = max(found["widest call"], min(arguments, 12))
        found["moving"] += sum(by != 0 for _, by in (*site.places, *band))
        moving[site.loop].update(number for number in (*site.places, *band) if number[1])
    places = {place for site in sites for place, _ in site.places}
    found.update({f"places past {limit}": sum(place >= limit for place in places) for limit in _OFFSETS})
    if not pieces:
        found["counters at once"] = max(map(len, moving.values()), default=0)
        found["kept values"] = _repeated(place for site in sites for place, by in site.places if not by)
        found["kept values"] += _repeated(array for site in sites for array in site.constants)
    return found


def _repeated(values: Iterable[object]) -> int:
    """gcc may keep these from one call to another."""
    return sum(count > 1 for count in Counter(values).values())
