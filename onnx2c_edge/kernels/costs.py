"""The figures that a target fits to the meter, with gcc at -O2. The defaults are instructions of Thumb-2.

Counts that are the same on every core, in instructions of C, stand beside the kernel that they describe.
"""

from dataclasses import dataclass

from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.kernels.assembly.instruction import COUNTED, Timing


@dataclass(frozen=True)
class Steps:
    """Of the plain C for pools, and for arithmetic in integers."""

    turn: float = 2.6  # of a loop
    clipped: float = 36  # cutting a window to the image, along one axis
    summed: float = 2.1  # loading an element into a sum
    compared: float = 3.3  # or into a maximum
    scaled: float = 3.5  # requantising a sum within int32, and storing it
    long: float = 0  # what a long product adds to that
    added: float = 7  # one output, from its operands
    multiplied: float = 8.5
    looked_up: float = 2.7  # an element in a table of 256
    moved: float = 1.7  # an element of a transposition
    twice: float = 10  # what TFLite's second rounding adds to `scaled`


@dataclass(frozen=True)
class Rows:
    """Of the integer C for softmax and normalisation."""

    reciprocal: float = 0  # the library's division for each row of a softmax, where the core has none
    shared: float = 10.2  # an element's three passes, unrolled
    compared: float = 2.6  # what they add if the largest isn't found a word at a time
    two_tables: float = 8  # each time that an int16 input is looked up
    masked: float = 8.7  # by a mask
    rolled: float = 0  # if they aren't unrolled, beside the turns
    shortened: float = 6.4  # if the table's zeros are left out
    logarithm: float = 140  # a row of a log-softmax
    logged: float = 32  # and an element
    root: float = 62  # a line of a normalisation
    normalised: float = 9.5  # an element's two passes, unrolled
    squared: float = 1.1  # what they add if the sums aren't taken a word at a time
    long_square: float = 0  # if the input is int16
    long_slope: float = 1.7


@dataclass(frozen=True)
class Floats:
    """Of the plain C in floating point, without the library's calls where there is no FPU."""

    combined: float = 4.1  # one output, from two operands
    divided: float = 0  # what a division adds to that
    limited: float = 3.1  # and each end of a clamp
    exponential: float = 32  # the runtime's o2c_expf
    logistic: float = 38  # its o2c_logisticf
    tanh: float = 41  # and its o2c_tanhf
    shared: float = 22  # softmax's three passes over an element, beside the exponential
    normalised: float = 19  # a normalisation's three
    root: float = 28  # and its work for each line


@dataclass(frozen=True)
class Complex:
    """Of each number in a butterfly of an integer transform."""

    moved: float  # loaded, divided by the radix, and stored
    summed: float
    rotated: float  # by a twiddle


@dataclass(frozen=True)
class Signal:
    """Of the C for TFLite Micro's audio front end."""

    complex16: Complex = Complex(16, 0, 15)
    complex32: Complex = Complex(27, 0, 17)
    sized: float = 3.7  # a sample, for the peak
    squared: float = 4  # a bin's two parts
    weighed: float = 10  # its energy, into two channels of a filter bank
    band: float = 20  # of that bank
    root: float = 55
    gain: float = 34
    log: float = 26


@dataclass(frozen=True)
class Spectra:
    """Of the C around an integer FFT."""

    loaded: float = 7  # a sample, tapered and put in its place, where the first pass doesn't do that
    converted: float = 12  # what a float32 one adds
    stored: float = 7  # a part of a bin, rescaled
    logarithm: float = 18  # of a band, scaled and stored
    raised: float = 17  # what a power of 2 adds to that
    added: float = 14  # and a term with an exponent of its own
    lone_power: float = 18  # of a bin that is a band
    segment: float = 30  # of a filter bank, beside its bins
    power: float = 19  # such a bin
    magnitude: float = 10  # or one that is a level already
    carried: float = 4  # what a second weight adds to either
    summed: float = 22  # a bin's power, where those of several frames are averaged
    root: float = 140  # of such a sum


@dataclass(frozen=True)
class Tile:
    """A GEMM microkernel in C that suits the core's registers."""

    pixels: int
    channels: int
    unroll: int
    mac: float  # with its share of the loads and the loop


@dataclass(frozen=True)
class Unrolled:
    """Of the convolutions for a board without assembly."""

    tiles: tuple[Tile, ...] = (Tile(1, 4, 4, 3.6),)
    twin_tiles: tuple[Tile, ...] = ()  # with both pixels in each multiplication, where a MAC is dear
    load: float = 1  # of an operand, in a run of loads
    step: float = 0  # what starting such a run adds
    turn: float = 4  # of a loop
    output: float = 7  # starting a sum, requantising it and storing it
    staged: float = 2.2  # an input that is copied to scratch
    tap: float = 1.7  # a depthwise MAC, or a dual one, with its weight, which has seldom a register of its own


@dataclass(frozen=True)
class Spills:
    """What plain C takes besides, on a core with so few registers that its values move to the stack."""

    pixel: float = 0  # a MAC of an integer tile, for each of the tile's pixels
    weight_byte: float = 0  # and for each byte of its weight
    output: float = 0  # of such a tile
    swish: float = 0  # an element of int8, in instructions of C
    wide_swish: float = 0  # of int16
    replaceable_swish: float = 0  # of either, with its numbers from a blob


@dataclass(frozen=True)
class Vectors:
    """Of plain C on a target that has `vector_bytes`, in instructions of C."""

    spared_copying: float = 0.52  # for each byte of a window that goes in a vector
    distance: float = 2.6  # a term of one, where gcc takes a tile at once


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
    rows: Rows = Rows()
    floats: Floats = Floats()
    signal: Signal = Signal()
    spectra: Spectra = Spectra()
    unrolled: Unrolled = Unrolled()
    spills: Spills = Spills()
    vectors: Vectors = Vectors()
    short_product: float = 1.2  # o2c_multiply16, in instructions of C
    soft_float: SoftFloat | None = SoftFloat(52, 36, 147, 50, 20, 380, 17)  # None: every type has instructions
    soft_butterfly: float = 40 / 1.4  # an operation of a Fourier transform without an FPU, in instructions of C
    soft_sampling: float = 12  # times the instructions that sampling an image takes with one
    libm: float = 1  # times the instructions of a function such as exp, with an FPU
    float_tile: float = 1  # times the instructions of a float microkernel in C, with an FPU
    integer_tile: float = 1  # and those of an integer one
    few_pixels: tuple[float, float] = (3.3, 16)  # a depthwise tap read in place, and an output beside its taps
    # A MAC of a row by a tensor that is read where it lies, in instructions of C: into 32 bits, 64 bits and a float.
    unpacked_mac: tuple[float, float, float] = (3.3, 3.4, 3.3)
    live_weight: float = 2.8  # a MAC of a dense layer that skips zeros, in instructions of C
    plane_filter: tuple[float, float] = (2.7, 12)  # the same on a plane, in instructions of C
    narrowing: float = 1  # clamping an int32 to a shorter type
    high_product: float = 2  # the high word of an int32 times a multiplier of 16 significant bits
    second_rounding: tuple[float, float] = (4, 18)  # what TFLite's adds to an output in C: if simple, and if not
    curve: float = 10  # an element of int16 on a table's lines, in instructions of C
    # What 64 bits add, where the core has no instruction for them.
    long_mac: float = 0  # to a MAC
    long_sum: float = 0  # to a MAC whose product fits 32
    long_multiply: float = 0  # to a long product in a formula, in instructions of C
    long_product: float = 5  # a whole product and its shift in a recurrent cell, in instructions of C
    # Winograd's transforms in C: a load, step or store of the input's and of the output's, and requantising.
    winograd: tuple[float, float, float] = (2.0, 1.3, 9.0)
    winograd_weights: float = 1.6  # instructions of C, for each step of the transform of the weights
