"""A format that isn't ONNX goes through the whole compiler, by way of a Source alone."""

from pathlib import Path

import numpy as np

from onnx2c_edge import api, compiler
from onnx2c_edge.graph import FLOAT32, Conv, Graph, Origin, Port, Tensor
from onnx2c_edge.importers import Listed, Lowered, Runtime, Source
from onnx2c_edge.importers.builder import Builder, Draft
from tests.models import normal

WEIGHTS = normal(3, 8)
ORIGIN = Origin("only layer", "DENSE")


class Numpy(Runtime):
    name = "numpy"

    def run(self, graph, samples):
        return ({"y": (x @ WEIGHTS.T)[None]} for [x] in samples)


class Matrix(Source):
    path = Path("weights.matrix")

    def lower(self, request):
        builder, x = Builder(Draft(), ORIGIN, "y"), Tensor("x", (1, 8))
        dense = Conv(WEIGHTS[:, None, None], np.zeros(3, FLOAT32))
        y = builder.compute(dense, [builder.reshape(x, (1, 1, 1, 8))], (1, 1, 1, 3))
        ports = (Port("x", (1, 8), FLOAT32, x),), (Port("y", (1, 3), FLOAT32, y),)
        return Lowered(Graph(*ports, tuple(builder.program.nodes)), Numpy())

    def digest(self):
        return WEIGHTS.tobytes()

    def inventory(self, request):
        return [Listed(ORIGIN, 0, True, False, ("x",), ("y",))]


def test_it_is_calibrated_verified_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "read_source", lambda _: Matrix())
    options, page = api.Options(calibrate=normal(100, 8)), tmp_path / "page.html"
    found = api.verify(Matrix.path, board="host", data=normal(20, 8), html=page, options=options)
    assert (found.passed, found.report.model, found.report.arithmetic) == (True, "weights.matrix", "integer")
    assert [(each.backend, each.against) for each in found.comparisons[:2]] == [("numpy", None), ("oracle", "numpy")]
    assert "only layer" in page.read_text("utf-8")
