"""What a target supplies, and what kernels may know of the board that they are written for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from onnx2c_edge.graph import Formula, Node
from onnx2c_edge.kernels.architecture import Architecture, Isa
from onnx2c_edge.kernels.assembly import Processor, Routine
from onnx2c_edge.kernels.costs import Costs
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.footprint import Sizes, sized
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.microkernel import Convolution, Depthwise, DepthwiseMicrokernel, Gemm, Microkernel
from onnx2c_edge.kernels.stalls import Footprint, lookups, stalls, table_loads, warming
from onnx2c_edge.kernels.work import Cost, Work
from onnx2c_edge.profile import Memory

COPIED_A_TURN = 128  # bytes, by a target's `copying`
_CACHE_MARGIN = 24  # bytes, for a loop that starts within a line

Offer: TypeAlias = Callable[[Node, Any, "Machine"], Iterable[Kernel]]  # the second argument is the node's primitive
Variants: TypeAlias = Callable[[Node, "Machine"], Sequence[Kernel]]
GemmSource: TypeAlias = Callable[[Gemm, Envelope, "Machine"], Iterable[Microkernel]]
DepthwiseSource: TypeAlias = Callable[[Depthwise, Envelope, "Machine"], Iterable[DepthwiseMicrokernel]]
ConvolutionSource: TypeAlias = Callable[[Convolution, "Machine"], Iterable[Kernel]]
# The constants' elements are the formula's further operands, after the node's.
FormulaSource: TypeAlias = Callable[[Node, Formula, "Machine", tuple[Constant, ...]], Iterable[Kernel]]


@dataclass(frozen=True)
class Convolutions:
    """A target's tuned code for one type of number."""

    gemm: tuple[GemmSource, ...] = ()
    depthwise: tuple[DepthwiseSource, ...] = ()
    whole: tuple[ConvolutionSource, ...] = ()  # kernels that use neither of those drivers
    decoded_gemm: tuple[GemmSource, ...] = ()  # in place of `gemm` for compressed weights, if others suit them better
    widening_gemm: tuple[GemmSource, ...] = ()  # in float32, from weights that are halves


@dataclass(frozen=True)
class Halves:
    """A target's arithmetic in half precision. Its pools and formulas are among the target's offers."""

    needs: str  # the feature
    convolutions: Convolutions
    cast: Callable[[bool, "Machine"], Callee]  # as halves/cast.c.j2, given whether it widens. A turn is a number


@dataclass(frozen=True, eq=False)
class Target:
    """A family of cores. All that it doesn't supply is portable C."""

    name: str  # of its folder, and in a board's core.kernels
    costs: Costs
    cores: Mapping[str, Costs] = field(default_factory=dict)  # those that have figures of their own
    basic_cores: frozenset[str] = frozenset()  # those of them whose own figures a board's cycles_per_cost is over
    int8: Convolutions = Convolutions()
    int16: Convolutions = Convolutions()  # where the input or the output is
    int16_weights: Convolutions = Convolutions()  # where some pass 255, whatever the input and the output are
    float32: Convolutions = Convolutions()  # on a core with an FPU
    float16: Halves | None = None
    offers: Mapping[type, tuple[Offer, ...]] = field(default_factory=dict)  # for other primitives
    replaceable: Mapping[type, tuple[Offer, ...]] = field(default_factory=dict)  # those that read all their numbers
    formulas: tuple[FormulaSource, ...] = ()  # for those whose numbers are replaceable
    vector_bytes: int = 0  # that the runtime's copies move at once
    copying: Callable[[Processor], Routine] | None = None  # of weights to RAM, where it beats the runtime's
    has_word_lanes: bool = False  # C may work on the bytes or halves of a word at once, through the runtime
    clamps_words: bool = False  # of int8 in a pass of its own, quicker than an epilogue clamps each to any limits
    has_few_registers: bool = False  # so few that compiled C spills a handful of accumulators
    architecture: Architecture = field(default_factory=Architecture)
    needs: frozenset[str] = frozenset()  # features
    fallback: "Target | None" = None  # for a core that lacks one of those. Portable C comes after the last
    condition: str | None = None  # the runtime's macro that says whether a compile has them
    uses_fpu_registers: bool = False  # even for integers
    in_c: "Target | None" = None  # has its kernels for a board without assembly, if the core has intrinsics for them
    has_assembly: bool = True
    is_for_microcontrollers: bool = True

    @property
    def lineage(self) -> list["Target"]:
        """Itself, and then its fallbacks."""
        return [self, *self.fallback.lineage] if self.fallback else [self]


@dataclass(frozen=True)
class Machine:
    """A target on one board, and what the planner wants of it."""

    target: Target
    costs: Costs
    features: frozenset[str]
    memory: Memory
    sizes: Sizes
    spends_flash: bool  # whether to offer variants that multiply the weights' size
    reserved: frozenset[str] = frozenset()  # registers that no code may change
    compresses: bool = False  # whether to offer every convolution with compressed weights too
    skips_zeros: bool = False  # whether to offer a dense layer that is usually quicker, and slower at worst
    expects_zeros: bool = False  # whether to price float products for inputs of which many are 0
    is_replaceable: bool = False  # whether all that retraining changes must come from a blob
    slice_bytes: int = 0  # if that blob is read a slice at a time, the size to keep them within
    isa: Isa = field(default_factory=Isa)

    @property
    def processor(self) -> Processor:
        # Below a kilobyte, the turns of so short a loop would cost more than the cache saves.
        room = self.memory.cache_bytes * (3 if self.memory.unified_cache else 4) // 4  # weights pass through it too
        return Processor(self.costs.timing, max(room, 1024) - _CACHE_MARGIN, self.reserved, self.features)

    @property
    def has_fpu(self) -> bool:
        return "fpu" in self.features

    @property
    def has_double_fpu(self) -> bool:
        return "fp64" in self.features

    @property
    def halves(self) -> Halves | None:
        """If it computes in them."""
        return own if (own := self.target.float16) and own.needs in self.features else None

    @property
    def loads_unaligned(self) -> bool:
        return "unaligned" in self.features

    def offers(self, node: Node) -> Iterator[Kernel]:
        for offer in self.target.offers.get(type(node.op), ()):
            yield from offer(node, node.op, self)

    def price(self, work: Work, within: Footprint = Footprint()) -> float:
        """In a loop with that footprint, once the caches are warm."""
        return work.core + self.costs.compiled * work.c + stalls(work, within, self.memory)

    def priced(self, kernel: Kernel) -> Kernel:
        """With its code's size, and its cost."""
        kernel = replace(kernel, function=sized(kernel.function, self.sizes))
        workload, own, touched = kernel.workload, kernel.footprint, kernel.touched
        worst = self.price(workload.fixed, own)
        fixed = worst + warming(touched, self.memory)
        per_piece = self.price(workload.per_piece, own)
        if not kernel.work.weight_loads:  # its constants are tables
            fixed += lookups(table_loads(workload.fixed), own, self.memory)
            per_piece += lookups(table_loads(workload.per_piece), own, self.memory)
        spared = worst - self.price(kernel.usual_work, own) if kernel.usual_work else 0
        return replace(kernel, price=Cost(fixed, per_piece, workload.pieces_per_row, spared))

    def loop_bytes(self, *functions: Function) -> int:
        """The code that a call of each runs through. It counts as none where fetching it costs nothing."""
        if not self.memory.wait_states:
            return 0
        return sum(sized(function, self.sizes).run_bytes for function in functions)
