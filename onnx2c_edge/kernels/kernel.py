"""What a kernel tells the planner and the emitter about itself."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from onnx2c_edge.graph import Gather, Node
from onnx2c_edge.kernels.assembly import Routine
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.stalls import Footprint, table_loads
from onnx2c_edge.kernels.work import Cost, Work, Workload

ALIGNMENT = 4  # of every tensor and every scratch area
_LINE_BYTES = 32  # the longest on any board


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def evenly(count: int, most: int) -> int:
    """The size of the fewest parts of at `most` so many, if they are as even as can be. The last may be smaller."""
    parts = -(-count // most)
    return -(-count // parts)


@dataclass(frozen=True)
class Function:
    """One C function. Layers whose functions are equal share one copy."""

    stem: str  # of its name
    template: str
    parameters: Hashable  # the template's `p`
    c_bytes: int = 0  # code size of the C body, which `footprint.sized` estimates
    calls: tuple["Function", ...] = ()
    routine: Routine | None = None  # an assembly body, which takes the C body's place on the right core
    c_stack_bytes: int = 0
    files: tuple[tuple[str, str], ...] = ()  # the user's own sources that it needs: name, text
    libm: bool = False  # whether the body calls a function of <math.h>
    uses_word_lanes: bool = False  # the runtime's, which are slow in a compile that lacks their instructions
    library: tuple[tuple[int, int], ...] = ()  # pieces of the toolchain's routines, each linked once: number, bytes
    library_stack_bytes: int = 0  # of the deepest of those
    static_bytes: int = 0  # of RAM that they own, such as errno's; every function shares the same
    doubt_bytes: int = 0  # by which an estimate of the code may fall short
    states_size: bool = False  # its maker gives the code size, the frame and `libm`
    is_inline: bool = False  # its callers' estimates count its code, and `c_bytes` is that of its tables

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Without the assembly, which is long."""
        return hash((self.stem, self.parameters, self.code_bytes, self.calls))

    @property
    def is_estimated(self) -> bool:
        return not (self.routine or self.states_size or self.is_inline)

    @property
    def code_bytes(self) -> int:
        return self.routine.code_bytes if self.routine else self.c_bytes

    @cached_property
    def stack_bytes(self) -> int:
        own = self.routine.stack_bytes if self.routine else self.c_stack_bytes
        return own + self.library_stack_bytes + max((callee.stack_bytes for callee in self.calls), default=0)

    @cached_property
    def run_bytes(self) -> int:
        """Of the code that a call runs through, callees included. C has paths that few calls take."""
        return sum(each.code_bytes if each.routine else 3 * each.c_bytes // 4 for each in self.with_callees())

    def with_callees(self) -> Iterator["Function"]:
        """Callees first, as C wants them."""
        return iter(self._with_callees)

    @cached_property
    def _with_callees(self) -> tuple["Function", ...]:
        """Each once: nested bodies reach the same function along exponentially many paths."""
        return (*dict.fromkeys(each for callee in self.calls for each in callee.with_callees()), self)


@dataclass(frozen=True, eq=False)
class Callee:
    """A function that a driver calls, with the work of a call and of a turn of the loop whose count is an argument."""

    function: Function
    fixed: Work
    per_turn: Work = Work()

    @classmethod
    def assembled(cls, stem: str, template: str, parameters: Hashable, routine: Routine) -> "Callee":
        return cls(Function(stem, template, parameters, routine=routine), routine.fixed, routine.per_turn)


def reading(constants: Iterable[Constant]) -> Work:
    """Each of them once."""
    arrays = [constant.values for constant in constants]
    return Work(weight_bytes=sum(each.nbytes for each in arrays), weight_loads=sum(each.size for each in arrays))


@dataclass(frozen=True)
class Bands:
    """How a kernel's work divides into bands of output rows.

    Its function gets pointers to the first input row that the band reads and to the band's first output row. The rows
    of a band follow one another in memory; no other row need exist.
    """

    rows: int
    input_rows: int
    span: int = 1  # input rows under one output row
    stride: int = 1
    padding: int = 0
    step: int = 1  # every band but the last is a multiple of this many rows
    run: int | None = None  # items a row, if the function takes a count of items in place of (first_row, rows)
    whole: tuple[int, ...] = ()  # positions of the inputs that every band reads whole
    spread: int = 1  # divides the stride and the padding, where the output has more rows than the input
    beside: tuple[int, ...] = ()  # positions of the inputs of which a band reads the rows that it writes

    def of_input(self, position: int) -> "Bands":
        return Bands(self.rows, self.rows) if position in self.beside else self

    def top(self, row: int) -> int:
        """The first input row under this output row, which may lie outside the input."""
        return (row * self.stride - self.padding) // self.spread

    def ready(self, input_rows: int) -> int:
        """How many output rows read nothing past this many input rows."""
        return ((input_rows - self.span + 1) * self.spread + self.padding - 1) // self.stride + 1

    def needs_from(self, row: int) -> int:
        """The first input row that this output row, or a later one, reads."""
        return min(max(self.top(row), 0), self.input_rows) if row < self.rows else self.input_rows

    def reads(self, rows: range) -> range:
        """The input rows that a band needs."""
        first = max(self.top(rows.start), 0)
        end = min(self.top(rows.stop - 1) + self.span, self.input_rows)
        return range(first, max(first, end))


@dataclass(frozen=True)
class Sweep:
    """An input that a kernel reads through again and again, a part at a time."""

    position: int
    times: int
    part_bytes: int


@dataclass(frozen=True)
class Storage:
    """What a kernel asks of memory. Tensors are dense rows of interleaved channels, aligned to ALIGNMENT."""

    bands: Bands | None = None  # None: the work is one piece
    scratch: int = 0
    scratch_per_row: int = 0  # further bytes for each output row of a band
    in_place: bool = False  # the output may start where an input does that is at least as large, and is no tail's
    accumulates: bool = False  # bands count input rows and sum them in the scratch; the last writes the whole output
    copies_weights: bool = False  # to the scratch, only because the flash is slow
    sweep: Sweep | None = None

    @property
    def has_scratch(self) -> bool:
        return self.scratch_bytes(1) > 0

    @property
    def band_arguments(self) -> tuple[str, ...]:
        """Names for the function's last ones, in a function that hands them on."""
        if self.bands is None:
            return ()
        return ("first_row", "rows") if self.bands.run is None else ("pixels",)

    def scratch_bytes(self, rows: int) -> int:
        return aligned(self.scratch + rows * self.scratch_per_row)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One way to compute a node: function(inputs..., output, constants..., scratch if any, band if any)."""

    node: Node
    variant: str
    function: Function
    workload: Workload
    storage: Storage = Storage()
    constants: tuple[Constant, ...] = ()
    decodes: bool = False  # the constants are compressed
    bounds: Mapping[str, int] | None = None  # on the weights, that its code may rely on; see Envelope
    usual_work: Work | None = None  # where the fixed work is that of the worst inputs
    price: Cost | None = None  # of the workload; `Machine.priced` sets it

    @cached_property
    def rows(self) -> int:
        return self.storage.bands.rows if self.storage.bands else 1

    @property
    def work(self) -> Work:
        return self.workload.of(self.rows)

    def band_cost(self, rows: int) -> float:
        assert self.price
        return self.price.of(rows)

    def usual_cost(self, rows: int) -> float:
        """What the planner chooses by. Reports and limits take the worst."""
        assert self.price
        return self.price.of(rows) - self.price.spared

    @cached_property
    def cost(self) -> float:
        return self.usual_cost(self.rows)

    @cached_property
    def weight_bytes(self) -> int:
        operands = (tensor.nbytes for tensor in self.node.inputs if tensor.value is not None)
        in_flash = (constant for constant in self.constants if constant.place != "stream")
        stored = (constant.values.nbytes + max(constant.alignment - ALIGNMENT, 0) for constant in in_flash)
        return sum(aligned(size) for size in (*operands, *stored))

    @cached_property
    def footprint(self) -> Footprint:
        """Of an operand that is constant, it reads about as much as it writes, or a cache line for each index."""
        node = self.node
        most = max(node.output.nbytes, _LINE_BYTES * node.inputs[1].count if isinstance(node.op, Gather) else 0)
        operands = (min(each.nbytes, most) for each in node.inputs if each.value is not None)
        in_flash = (constant for constant in self.constants if constant.place != "stream")
        return Footprint(self.function.run_bytes, sum(operands) + reading(in_flash).weight_bytes)

    @cached_property
    def touched(self) -> Footprint:
        """What one call reads of that, which may be little of a large table."""
        work = self.work
        read = work.weight_bytes if work.weight_loads else 8 * table_loads(work)
        return self.footprint._replace(weights=min(self.footprint.weights, read))
