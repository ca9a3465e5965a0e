import os

import pytest

from onnx2c_edge.graph.check import check_graph
from onnx2c_edge.passes.watch import watching

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test can load onnxruntime


@pytest.fixture(autouse=True, scope="session")
def checked_graphs():
    """After every pass, whichever test runs it."""
    with watching(check_graph):
        yield
