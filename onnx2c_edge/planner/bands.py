"""The bands that a kernel may be called on. One that works in one piece counts as having a single row."""

from onnx2c_edge.kernels import Bands, Kernel, aligned

_ONE_PIECE = Bands(1, 1)


def bands_of(kernel: Kernel) -> Bands:
    return kernel.storage.bands or _ONE_PIECE


def quota(kernel: Kernel, rounds: int) -> int:
    """Rows in each band, to finish in about this many rounds."""
    bands = bands_of(kernel)
    return min(aligned(-(-bands.rows // rounds), bands.step), bands.rows)


def fewest_rows(kernel: Kernel) -> int:
    return min(bands_of(kernel).step, kernel.rows)


def is_row_for_row(kernel: Kernel) -> bool:
    """Whether each output row reads only the input row of the same number."""
    bands = bands_of(kernel)
    return (bands.span, bands.stride, bands.padding, bands.spread, bands.input_rows) == (1, 1, 0, 1, bands.rows)
