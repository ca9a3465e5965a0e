"""Kernels whose bands are shared between cores. Each core takes consecutive rows, and has scratch of its own.

To the rest of the planner such a kernel is one more variant: quicker, and with more scratch.
The schedule spells its bands out as a `Fork` of plain calls.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.kernels import Kernel, Machine, Storage, aligned
from onnx2c_edge.kernels.stalls import warming
from onnx2c_edge.limits import MAX_CORES
from onnx2c_edge.planner.bands import is_row_for_row
from onnx2c_edge.planner.dense import is_dense
from onnx2c_edge.profile import Board


def check_cores(board: Board, count: int) -> None:
    """A bare core stands for any chip, so it limits the cores no more than it does the memory."""
    present = board.chip.cores or (MAX_CORES if board.name == board.core.name else 1)
    if count > present:
        reason = f"{board.name} has {present} core{'s' * (present > 1)}"
        fewer = f"Give --cores {present}" if present > 1 else "Drop --cores"
        remedy = f"{fewer}, or set chip.cores in a board file if your chip has more"
        raise Refusal(f"the model can't run on {count} cores", [Problem(f"--cores {count}", reason, remedy)])


@dataclass(frozen=True, eq=False, kw_only=True)
class Shared(Kernel):
    single: Kernel  # what each core calls
    cores: int
    handover: float  # the cost of starting one other core, and of learning that it is done
    machine: Machine

    def band_cost(self, rows: int) -> float:
        return self._quickest(rows)[0]

    def usual_cost(self, rows: int) -> float:
        assert self.price
        return self.band_cost(rows) - self.price.spared

    def shares(self, rows: range) -> list[range]:
        """Of a band. A thin one may not repay the use of every core."""
        ends = accumulate(self._quickest(len(rows))[1], initial=rows.start)
        return [range(*pair) for pair in pairwise(ends)]

    def warmings(self, cores: int) -> int:
        """How often so many cores bring its code and weights into a cache. Parts of a dense layer have their own."""
        return 1 if self.machine.memory.shared_cache and not is_dense(self.node) else cores

    @cached_property
    def _quickest(self) -> Callable[[int], tuple[float, list[int]]]:
        return cache(lambda rows: min((self._cost(sizes), sizes) for sizes in self._divisions(rows)))

    def _divisions(self, rows: int) -> Iterator[list[int]]:
        """Rows for one core, for two, and so on. The later cores take any extra step, as the last may be short."""
        assert self.single.storage.bands
        step = self.single.storage.bands.step
        steps = -(-rows // step)
        for cores in range(1, min(self.cores, steps) + 1):
            sizes = [step * ((steps + core) // cores) for core in range(cores)]
            yield [*sizes[:-1], rows - sum(sizes[:-1])]

    def _cost(self, sizes: Sequence[int]) -> float:
        """The flash serves one core at a time, so the slowest core may have to wait out every other's reads too."""
        costs = [self.single.band_cost(rows) for rows in sizes]
        computing = [min(cost, self._without_stalls(rows)) for cost, rows in zip(costs, sizes, strict=True)]
        stalls = [cost - own for cost, own in zip(costs, computing, strict=True)]
        spared = (len(sizes) - self.warmings(len(sizes))) * min(warming(self.touched, self.machine.memory), *stalls)
        return max(computing) + sum(stalls) - spared + self.handover * (len(sizes) - 1)

    def _without_stalls(self, rows: int) -> float:
        if not self.machine.memory.wait_states:
            return self.single.band_cost(rows)
        work = self.single.workload.of(rows)
        return work.core + self.machine.costs.compiled * work.c


def on_one_core(kernel: Kernel) -> Kernel:
    return kernel.single if isinstance(kernel, Shared) else kernel


def shared(kernels: Sequence[Kernel], cores: int, board: Board, machine: Machine, alignment: int) -> Iterator[Shared]:
    """Of each kernel that gains by it. One that sums its bands needs them in order."""
    for kernel in kernels:
        bands = kernel.storage.bands
        if bands and bands.rows > bands.step and not kernel.storage.accumulates:
            used = min(cores, -(-bands.rows // bands.step))
            values = {field.name: getattr(kernel, field.name) for field in fields(Kernel)}
            values["storage"] = _storage(kernel, used, alignment)
            found = Shared(**values, single=kernel, cores=used, handover=board.chip.handover_cycles, machine=machine)
            if found.cost < kernel.cost:
                yield found


def _storage(kernel: Kernel, cores: int, alignment: int) -> Storage:
    storage, bands = kernel.storage, kernel.storage.bands
    assert bands
    padding = alignment - 1 if storage.scratch_per_row % alignment else 0  # after a share's scratch, at the most
    each = aligned(storage.scratch + padding, alignment)  # below 0 where a band's last row needs less than the others
    return replace(
        storage,
        bands=replace(bands, step=bands.step * cores),
        scratch=max(cores * each, each),
        in_place=storage.in_place and _replaces_row_for_row(kernel),
    )


def _replaces_row_for_row(kernel: Kernel) -> bool:
    """Otherwise a core that wrote over the input would meet rows that another has yet to read."""
    sizes = (tensor.nbytes for tensor in kernel.node.inputs if tensor.value is None)
    return is_row_for_row(kernel) and all(size <= kernel.node.output.nbytes for size in sizes)
