import gc
import os

import pytest

from fuzz.alignment import strict
from onnx2c_edge.graph.check import check_graph
from onnx2c_edge.passes.watch import watching
from onnx2c_edge.run import emulators, qemu

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test can load onnxruntime
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test starts compiles the package again
for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # for the workers, of which each core has one
    os.environ.setdefault(threads, "1")
gc.set_threshold(50_000)  # as the command line does


def pytest_addoption(parser):
    parser.addoption("--first-cases", action="store_true", help="Run only the first case of each parametrised test.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--first-cases"):
        firsts = {}
        for item in items:
            firsts.setdefault((item.path, item.originalname), item)
        items[:] = firsts.values()


@pytest.fixture(autouse=True, scope="session")
def checked_graphs():
    """After every pass, whichever test runs it."""
    with watching(check_graph):
        yield


@pytest.fixture(autouse=True, scope="session")
def checked_alignment():
    """Of Helium's loads and stores, whichever test runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qemu, "emulator_for", lambda board: strict(emulators.emulator_for(board)))
        yield
