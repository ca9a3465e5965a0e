"""A build's report beside what the meter counts for it."""

from benchmarks.build import Build
from onnx2c_edge import api


def metered(model, board, sample, options=None):
    """The report, and the cost of one run in the board's unit."""
    build = Build(model, board, sample, options or api.Options())
    return build.report, build.cost
