"""A stage: one layer, or several fused, with a variant and a band size for each, and the memory that this takes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from onnx2c_edge.kernels import Bands, Kernel, aligned
from onnx2c_edge.kernels.stalls import Footprint, kept_warm
from onnx2c_edge.planner.bands import bands_of, is_row_for_row, quota
from onnx2c_edge.planner.buffers import Buffer, Buffers
from onnx2c_edge.planner.cores import Shared
from onnx2c_edge.planner.steps import CALL_BYTES
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.planner.traffic import SlowPlaces, overflows_cache, touched, waiting
from onnx2c_edge.planner.weave import Strand, Weave, weave

_ROUNDS_SPELLED_OUT = 4  # the first and last rounds differ, and the others share a loop


@dataclass(frozen=True)
class Overlap:
    """An output that starts `lead` bytes below an input, and grows into the rows that have been consumed."""

    source: Buffer
    target: Buffer
    lead: int

    @property
    def saving(self) -> int:
        return min(self.target.size - self.lead, self.source.size)


def _reads(kernel: Kernel, buffers: Buffers) -> Iterator[tuple[Buffer, Bands | None]]:
    bands = bands_of(kernel)
    for position, tensor in enumerate(kernel.node.inputs):
        if tensor.value is None:
            yield buffers.of(tensor), None if position in bands.whole else bands.of_input(position)


def _later_calls(kernel: Kernel, band_sizes: Counter[int]) -> int:
    """After those of the first band. Cores that share a cache count as one."""
    if not isinstance(kernel, Shared):
        return band_sizes.total() - 1
    shares = {rows: kernel.warmings(len(kernel.shares(range(rows)))) for rows in band_sizes}
    return sum(count * shares[rows] for rows, count in band_sizes.items()) - next(iter(shares.values()))


@dataclass(frozen=True, eq=False)
class Stage:
    timeline: Timeline
    span: range
    kernels: tuple[Kernel, ...]
    rounds: int
    has_slow_workspace: bool = False  # only for the arena of a loop or a branch

    @cached_property
    def makers(self) -> dict[Buffer, int]:
        """Which kernel writes each buffer."""
        return {self.timeline.buffers.of(kernel.node.output): index for index, kernel in enumerate(self.kernels)}

    @cached_property
    def windowed(self) -> set[Buffer]:
        """The buffers that never exist whole."""
        return {buffer for buffer in self.makers if self.timeline.is_windowed(buffer, self.span)}

    @cached_property
    def slow_places(self) -> list[SlowPlaces]:
        """Of each kernel."""
        return [self.timeline.slow_places(t, self.span)._replace(scratch=self.has_slow_workspace) for t in self.span]

    def waiting(self, index: int, rows: int) -> float:
        """For slow RAM, in one kernel's call on so many rows."""
        return waiting(self.kernels[index], rows, self.slow_places[index], self.timeline.request.slow_ram)

    @cached_property
    def overflows_cache(self) -> bool:
        """Whether thinner bands might wait less for slow RAM."""
        ram = self.timeline.request.slow_ram
        places = zip(self.kernels, self.slow_places, strict=True)
        return ram is not None and any(overflows_cache(k, quota(k, self.rounds), slow, ram) for k, slow in places)

    @cached_property
    def reads(self) -> list[list[tuple[Buffer, Bands | None]]]:
        """For each kernel, the buffers that it reads, and how, where it does so row by row."""
        return [list(_reads(kernel, self.timeline.buffers)) for kernel in self.kernels]

    @cached_property
    def possible(self) -> bool:
        """Fused layers must agree on what a row is."""
        if len(self.kernels) == 1:
            return True
        for buffer, by_rows in chain.from_iterable(self.reads):
            if buffer in self.makers:
                maker = self.kernels[self.makers[buffer]]
                alike = by_rows and bands_of(maker).rows == by_rows.input_rows > 1
                if not (alike and buffer.whole) or maker.storage.accumulates:
                    return False
        return self.timeline.pushed not in self.makers or self.timeline.pushed in self.windowed

    @cached_property
    def weave(self) -> Weave:
        strands, alignment = [], self.timeline.buffers.alignment
        for index, kernel in enumerate(self.kernels):
            rows, output = quota(kernel, self.rounds), kernel.node.output
            sources = tuple(
                (self.makers[b], how) for b, how in self.reads[index] if how and self.makers.get(b, index) < index
            )
            row_bytes = output.nbytes // kernel.rows if self.timeline.buffers.of(output) in self.windowed else 0
            storage = kernel.storage
            scratch = aligned(storage.scratch_bytes(rows), alignment)
            strands.append(Strand(bands_of(kernel), rows, sources, row_bytes, scratch, storage.accumulates))
        return weave(tuple(strands), alignment)

    @cached_property
    def cost(self) -> float:
        """Of its calls and its moves, on usual inputs."""
        woven, mover = self.weave, self.timeline.word_mover
        bands = [(index, rows, count) for index, sizes in enumerate(woven.band_sizes) for rows, count in sizes.items()]
        cost = sum(count * self.kernels[index].usual_cost(rows) for index, rows, count in bands)
        if self.timeline.request.slow_ram:
            cost += sum(count * self.waiting(index, rows) for index, rows, count in bands)
        cost -= sum(self.kept_warm)
        cost += sum(count * mover.cost(size) for size, count in woven.moves.items())
        if self.overlap and self.may_raise:
            cost += mover.cost(self.overlap.source.size)  # in case the input has to move up first
        return cost

    @cached_property
    def code_bytes(self) -> float:
        """About, of its calls."""
        calls = sum(sizes.total() for sizes in (*self.weave.band_sizes, self.weave.moves))
        return CALL_BYTES * calls * min(_ROUNDS_SPELLED_OUT / len(self.weave.rounds), 1)

    @cached_property
    def kept_warm(self) -> list[float]:
        """For each kernel, what its calls after the first save by finding its code and weights in the caches."""
        memory = self.timeline.machine.memory
        if not memory.wait_states or self.rounds == 1:
            return [0.0] * len(self.kernels)
        within = Footprint(*map(sum, zip(*(kernel.touched for kernel in self.kernels), strict=True)))
        if self.timeline.slow:  # rows from slow RAM pass through the same cache
            places = zip(self.kernels, self.slow_places, strict=True)
            passing = sum(touched(kernel, quota(kernel, self.rounds), slow) for kernel, slow in places)
            within = within._replace(weights=within.weights + passing)
        calls = map(_later_calls, self.kernels, self.weave.band_sizes)
        return [n * kept_warm(k.touched, within, memory) for k, n in zip(self.kernels, calls, strict=True)]

    @cached_property
    def overlap(self) -> Overlap | None:
        """Of the largest output onto the largest input that dies here, in the fast arena or else in the slow."""
        return self._overlap(is_slow=False) or (self._overlap(is_slow=True) if self.timeline.slow else None)

    @property
    def may_raise(self) -> bool:
        """Whether the input could move up, so that the output starts where that did. In slow RAM that is too dear."""
        overlap, timeline = self.overlap, self.timeline
        if overlap is None or overlap.source in timeline.slow:
            return False
        return overlap.lead > 0 and timeline.lives[overlap.source].start >= 0

    def _overlap(self, *, is_slow: bool) -> Overlap | None:
        lives, span = self.timeline.lives, self.span
        read = dict.fromkeys(buffer for buffer, _ in chain.from_iterable(self.reads))

        def may_overlap(buffer: Buffer) -> bool:
            return buffer.whole and (buffer in self.timeline.slow) == is_slow

        dying = [b for b in read if may_overlap(b) and lives[b].start < span.start and lives[b].stop <= span.stop]
        born = [b for b in self.makers if may_overlap(b) and lives[b].stop > span.stop]
        if not (dying and born):
            return None
        source, target = (max(buffers, key=lambda buffer: buffer.size) for buffers in (dying, born))
        lead = aligned(self._lead(source, self.makers[target]), self.timeline.buffers.alignment)
        found = Overlap(source, target, lead)
        return found if found.saving > 0 else None

    def _lead(self, source: Buffer, writer: int) -> int:
        """The furthest that the writing ever gets ahead of the first byte that is still to be read."""
        homes, kernel = self.timeline.buffers.homes, self.kernels[writer]
        size = next(t.nbytes for k in self.kernels for t in k.node.inputs if t in homes and homes[t].buffer is source)
        written, bands = kernel.node.output.nbytes, bands_of(kernel)
        read_later = kernel.node.tail and any(buffer is source for buffer, _ in self.reads[writer][1:])
        if len(self.kernels) == 1 and kernel.storage.in_place and not read_later:
            row_for_row = is_row_for_row(kernel) and size == written
            if row_for_row or (len(self.weave.rounds) == 1 and size >= written):
                return 0
        readers = [(i, by_rows) for i, reads in enumerate(self.reads) for b, by_rows in reads if b is source]
        lead = 0
        for turns in self.weave.rounds:
            if rows := turns[writer].rows:
                end = written if kernel.storage.accumulates else rows.stop * written // bands.rows
                for index, by_rows in readers:
                    row = turns[index].rows.stop if index < writer else turns[index].rows.start
                    if row < self.kernels[index].rows:
                        consumed = by_rows.needs_from(row) * size // by_rows.input_rows if by_rows else 0
                        lead = max(lead, end - consumed)
        return lead

    @cached_property
    def arena_bytes(self) -> int:
        """In use while it runs, by anyone."""
        return self.timeline.carried[self.span.start] + self._added_bytes(is_slow=False)

    @cached_property
    def slow_arena_bytes(self) -> int:
        return self.timeline.carried_slow[self.span.start] + self._added_bytes(is_slow=True)

    def _added_bytes(self, *, is_slow: bool) -> int:
        lives, slow, overlap = self.timeline.lives, self.timeline.slow, self.overlap
        born = (b for b in self.makers if b not in self.windowed and lives[b].start >= self.span.start)
        saving = overlap.saving if overlap and (overlap.source in slow) == is_slow else 0
        workspace = self.weave.size if self.has_slow_workspace == is_slow else 0
        return sum(buffer.size for buffer in born if (buffer in slow) == is_slow) - saving + workspace
