"""A build's report beside what the meter counts for it."""

from dataclasses import replace

from benchmarks import library
from benchmarks.process import Usage
from onnx2c_edge import api
from onnx2c_edge.profile import load_board


def metered(model, board, sample, folder, options=None):
    """The report, and the cost of one run in the board's unit."""
    options = replace(options or api.Options(), name="net")
    report = api.build(model, board=board, output=folder / "out", options=options)
    run = library.with_main(folder, Usage(0, 0)).on_core(load_board(board), [sample], [])
    return report, run.figures.cost_by_function.total()
