"""The figures that a target fits to the meter, with gcc at -O2. The defaults are instructions of Thumb-2."""

from dataclasses import dataclass

from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.kernels.assembly.instruction import COUNTED, Timing


@dataclass(frozen=True)
class Steps:
    """Of the plain C for pools, arithmetic and softmax."""

    turn: float = 2.6  # of a loop
    clipped: float = 36  # cutting a window to the image, along one axis
    summed: float = 2.1  # loading an element into a sum
    compared: float = 3.3  # or into a maximum
    scaled: float = 3.5  # requantising a sum within int32, and storing it
    long: float = 0  # what a long product adds to that
    added: float = 7  # one output, from its operands
    multiplied: float = 8.5
    normalised: float = 20  # softmax's three passes over an element, without requantising
    reciprocal: float = 0  # and the library's division for each row, where the core has none


@dataclass(frozen=True)
class SoftFloat:
    """The cost of each call, as metered on normally distributed values. One with a zero operand is cheaper."""

    add: float = 0
    multiply: float = 0
    divide: float = 0
    compare: float = 0
    convert: float = 0
    root: float = 0
    libm: float = 0  # of a function such as exp, for each instruction that it takes with an FPU

    @property
    def mac(self) -> float:
        return self.add + self.multiply

    def scalar(self, function: str) -> float:
        """Of a step of a formula."""
        match function:
            case "add" | "sub":
                return self.add
            case "mul":
                return self.multiply
            case "div":
                return self.divide
            case "sqrt":
                return self.root
            case "cast":
                return self.convert
            case "floor" | "ceil" | "round":
                return 2 * self.add
            case "neg" | "abs" | "copysign":
                return 0
        scalar = SCALARS.get(function)
        return self.libm * scalar.cost if scalar and scalar.libm else self.compare


@dataclass(frozen=True)
class Costs:
    timing: Timing = COUNTED
    unit: str | None = "instructions"  # None where we know nothing of the core: costs then only rank the variants
    compiled: float = 1  # of C that takes one instruction in Thumb-2
    steps: Steps = Steps()
    soft_float: SoftFloat | None = SoftFloat(52, 36, 147, 50, 20, 380, 17)  # None: every type has instructions
    soft_butterfly: float = 40 / 1.4  # an operation of a Fourier transform without an FPU, in instructions of C
    libm: float = 1  # times the instructions of a function such as exp, with an FPU
    float_tile: float = 1  # times the instructions of a float microkernel in C, with an FPU
    integer_tile: float = 1  # and those of an integer one
    few_pixels: tuple[float, float] = (3.3, 16)  # a depthwise tap read in place, and an output beside its taps
    live_weight: float = 2.8  # a MAC of a dense layer that skips zeros, in instructions of C
    plane_filter: tuple[float, float] = (2.7, 12)  # the same on a plane, in instructions of C
    # What 64 bits add, where the core has no instruction for them.
    long_mac: float = 0  # to a MAC
    long_sum: float = 0  # to a MAC whose product fits 32
    long_multiply: float = 0  # to a step of a normalisation, in instructions of C
    long_product: float = 5  # a whole product and its shift in a recurrent cell, in instructions of C
    # Winograd's transforms in C: a load, step or store of the input's and of the output's, and requantising.
    winograd: tuple[float, float, float] = (2.0, 1.3, 9.0)
    winograd_weights: float = 1.6  # instructions of C, for each step of the transform of the weights
