"""The signatures of the operators. How their shapes must fit one another is left to the lowerings."""

from dataclasses import replace

from onnx2c_edge.graph import RUN_TIME_TYPES
from onnx2c_edge.importers.tflite.signature import Kinds, Operand, Signature
from onnx2c_edge.limits import MAX_RANK


def _whatever_the_scale(*names: str) -> Kinds:
    return frozenset([*names, *(f"quantised {name}" for name in names if name[-2:] != "64")])


_FLOAT, _BOOL = frozenset(["float32"]), frozenset(["bool"])
_Q8, _Q16, _Q32 = (frozenset([f"quantised int{bits}"]) for bits in (8, 16, 32))
_INT8, _INT16, _INT32, _INT64 = (_whatever_the_scale(f"int{bits}") for bits in (8, 16, 32, 64))
_UINT32, _UINT64 = _whatever_the_scale("uint32"), _whatever_the_scale("uint64")
_REAL8, _REAL = _FLOAT | _Q8, _FLOAT | _Q8 | _Q16
_PLAIN = frozenset(["int16", "int32", "int64"])
_INDEX = _INT32 | _INT64
_INTEGER = _whatever_the_scale(*(dtype.name for dtype in RUN_TIME_TYPES if dtype.kind in "iu"))
_WHOLE = _INTEGER - _Q8 - _Q16  # an index or a size, which is no step of a real number
_NUMBER = _INTEGER | _FLOAT | {"float64"}
_ANY = _NUMBER | _BOOL
_POSITIVE = range(1, 2**31)


def _filled(kinds: Kinds | None = None, rank: int | None = None, *, least_rank: int = 0) -> Operand:
    ranks = range(least_rank, MAX_RANK + 1) if rank is None else range(rank, rank + 1)
    return Operand(kinds, ranks, may_be_empty=False)


def _optional(operand: Operand) -> Operand:
    return replace(operand, is_optional=True)


_OWN, _ROWS, _IMAGE = Operand(), _filled(least_rank=1), _filled(rank=4)
_INTEGERS, _INDICES, _FLAGS = Operand(_WHOLE), Operand(_INDEX), Operand(_BOOL)
_WEIGHTS = _FLOAT | _INT8 | _INT16
_MATRIX, _FILTERS = _filled(_WEIGHTS, 2), _filled(_WEIGHTS, 4)
_BIAS = _optional(Operand(_FLOAT | _INT16 | _INDEX))
_MEMORY = Operand(_ANY)  # see memories.py

# Functions of one element of each operand.
FLOATS = Signature(_FLOAT, [_OWN])
REALS = Signature(_REAL, [_OWN])
FLOATS_OR_BYTES = Signature(_REAL8, [_OWN])
RECTIFIER = Signature(_REAL | {"int8", "int16"}, [_OWN])
ABS = Signature(_REAL | _INT8 | _INT16 | _INT32, [_OWN])
PRELU = Signature(_REAL, [_OWN, Operand(_REAL)])
ARITHMETIC = Signature(_REAL | _PLAIN, [_OWN, _OWN])
DIV = Signature(_REAL8 | _PLAIN, [_OWN, _OWN])
ADD_N = Signature(_REAL8 | {"int8", "int32"}, [_OWN], further_inputs=_OWN)
TWO_NUMBERS = Signature(_NUMBER, [_OWN, _OWN])
COMPARISON = Signature(_ANY, [_OWN, _OWN], [_FLAGS])
NOT = Signature(_BOOL, [_OWN])
LOGIC = Signature(_BOOL, [_OWN, _OWN])
SELECT = Signature(_ANY, [_FLAGS, _OWN, _OWN])
CAST = Signature(_ANY, [_OWN], [Operand(_ANY)])
QUANTIZE = Signature(_REAL | _Q32, [_OWN], [Operand(_Q8 | _Q16 | _Q32)])
DEQUANTIZE = Signature(_FLOAT | _INT8 | _INT16 | _INT32, [_OWN], [Operand(_FLOAT)])

# Windows and products.
_WINDOW = {"Padding": range(2), "StrideH": _POSITIVE, "StrideW": _POSITIVE}
CONV = Signature(_REAL, [_IMAGE, _FILTERS, _BIAS], options=_WINDOW)
TRANSPOSE_CONV = Signature(_REAL, [_INTEGERS, _FILTERS, _IMAGE, _BIAS], options=_WINDOW)
POOL = Signature(_REAL, [_IMAGE], options=_WINDOW | {"FilterHeight": _POSITIVE, "FilterWidth": _POSITIVE})
L2_POOL = replace(POOL, kinds=_FLOAT)
RESIZE_BILINEAR = Signature(_REAL8, [_IMAGE, _INTEGERS])
RESIZE_NEAREST = Signature(_ANY, [_IMAGE, _INTEGERS])
FULLY_CONNECTED = Signature(_REAL, [_filled(), _MATRIX, _BIAS])
BATCH_MATMUL = Signature(_REAL, [_filled(least_rank=2), _filled(_WEIGHTS, least_rank=2)])
_STATE, _EXTRA = _filled(_REAL), _optional(Operand(_ANY))
_GATES = [_optional(_MATRIX), _MATRIX, _MATRIX, _MATRIX]  # with no input gate, it is refused by name
LSTM = Signature(
    _REAL,
    [_filled(rank=3), *_GATES, *_GATES, *[_EXTRA] * 3, *[_BIAS] * 4, *[_EXTRA] * 2, _STATE, _STATE, *[_EXTRA] * 4],
)
SVDF = Signature(_REAL8, [_filled(rank=2), _MATRIX, _MATRIX, _BIAS, _STATE], options={"Rank": _POSITIVE})

# Along axes.
SOFTMAX = Signature(_REAL, [_ROWS], [Operand(_REAL)])
ROWS = Signature(_REAL8, [_ROWS])
TOTAL = Signature(_NUMBER, [_OWN, _INTEGERS])
CUMSUM = Signature(_REAL8 | {"int8", "int32"}, [_OWN, _INTEGERS])
POSITION = Signature(_ANY, [_ROWS, _INTEGERS], [_INDICES])

# Moves.
MOVE = Signature(_ANY, [_OWN, _INTEGERS])
RESHAPE = Signature(_ANY, [_OWN, _optional(Operand(_ANY))])
SHAPE = Signature(_ANY, [_OWN], [_INDICES])
ZEROS_LIKE = Signature(_ANY, [_OWN])
FILL = Signature(_ANY, [_INTEGERS, _OWN])
BROADCAST_ARGS = Signature(_INDEX, [_OWN, _OWN])
JOIN = Signature(_ANY, [_OWN], further_inputs=_OWN)
UNPACK = Signature(_ANY, [_OWN], further_outputs=_OWN)
SPLIT = Signature(_ANY, [_INTEGERS, _OWN], further_outputs=_OWN)
SPLIT_V = Signature(_ANY, [_OWN, _INTEGERS, _INTEGERS], further_outputs=_OWN)
SLICE = Signature(_ANY, [_OWN, Operand(_INDEX, range(1, 2)), _INTEGERS])
STRIDED_SLICE = Signature(_ANY, [_OWN, _INTEGERS, _INTEGERS, _INTEGERS])
PAD = Signature(_ANY, [_OWN, _INTEGERS, _optional(_OWN)])
MIRROR_PAD = Signature(_ANY, [_filled(), _INTEGERS], options={"Mode": range(2)})
DEPTH_BLOCKS = Signature(_ANY, [_IMAGE], options={"BlockSize": _POSITIVE})
BATCH_BLOCKS = Signature(_ANY, [_filled(least_rank=2), _INTEGERS, _INTEGERS])
GATHER_ND = Signature(_ANY, [_OWN, Operand(_WHOLE, range(1, MAX_RANK + 1))])
EMBEDDING_LOOKUP = Signature(_NUMBER, [_INTEGERS, _ROWS], [Operand(_NUMBER)])
DYNAMIC_UPDATE_SLICE = Signature(_ANY, [_ROWS, _OWN, _INDICES])

# Custom operators.
_SAMPLES, _ENERGIES, _TABLE = _filled(_INT16), _filled(_UINT32), Operand(_INT16)
DETECTION = Signature(_FLOAT, [_filled(_REAL, 3), _filled(_REAL, 3), _filled(_REAL, 2)], [_OWN] * 4)
CIRCULAR_BUFFER = Signature(_INT8, [_IMAGE], further_inputs=_MEMORY)
DELAY = Signature(_INT16, [_ROWS], further_inputs=_MEMORY)
FRAMES = Signature(_INT16, [_ROWS], [_OWN, _FLAGS], further_inputs=_MEMORY)
OVERLAP_ADD = Signature(_INT16 | _FLOAT, [_filled(least_rank=2)], further_inputs=_MEMORY)
WINDOW = Signature(_INT16, [_SAMPLES, _SAMPLES])
AUTO_SCALE = Signature(_INT16, [_SAMPLES], [_OWN, Operand(_INT32)])
TRANSFORM = Signature(_INT16 | _INT32 | _FLOAT, [_ROWS])
ENERGY = Signature(_UINT32, [_SAMPLES])
FILTER_BANK = Signature(_UINT64, [_ENERGIES, *[_TABLE] * 5])
SQUARE_ROOT = Signature(_UINT32, [_filled(_UINT64), _filled(_INT32)])
SPECTRAL_SUBTRACTION = Signature(_UINT32, [_ENERGIES], [_OWN, _OWN], further_inputs=_MEMORY)
PCAN = Signature(_UINT32, [_ENERGIES, _ENERGIES, _TABLE])
LOG = Signature(_INT16, [_ENERGIES])
