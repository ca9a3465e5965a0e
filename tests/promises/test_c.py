"""The C files and the CMake project in stored/ build and run against today's output."""

import re
import shutil
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from tests import small_models as models
from tests.emit.devices import call
from tests.emit.packages.builds import ROOT
from tests.kernels.bench import STRICT

STORED = Path(__file__).parent / "stored"
WITH_STATE = """(float[1, 2, 6, 5] image, float[1, 3] before) => (float[1, 3] scores, float[1, 3] after) {
    convolved = Conv <pads = [1, 1, 1, 1]> (image, filters)  flat = Flatten(convolved)  now = MatMul(flat, dense)
    scores = Add(now, before)  after = Tanh(scores)
}"""
LABELS = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
labels (float[1, 1] x) => (string[1] label) {
    label, scores = ai.onnx.ml.LinearClassifier
        <classlabels_strings = ["low", "high"], coefficients = [-1.0, 1.0], intercepts = [0.0, 0.0]> (x)
}"""
OPTIONS = {
    "STATE": {"states": {"before": "after"}, "precision": "int8"},  # the changelog's step, as this state is widened
    "STEPS=6000": {"step_budget": 6000},
    "ROWS": {"push_rows": True},
    "SELF_TEST": {"self_test": True},
    "NET_LAYER_HOOKS": {},
}
SYSTEMS = {
    "ARENAS": {"ram": 260, "slow_ram": 4096},
    "CORES": {"cores": 2},
    "BLOB": {"replaceable": True},
    "READER": {"replaceable": True, "slice_size": 256, "step_budget": 60000},
}
IMAGE = ((np.arange(60, dtype=np.float32) % 7 - 3) / 2).reshape(1, 6, 5, 2).transpose(0, 3, 1, 2)


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    onnx.save(onnx.parser.parse_model(LABELS), folder / "labels.onnx")
    api.build(folder / "labels.onnx", board="host", output=folder / "out")
    return folder / "out"


def assert_prints_the_outputs(program, model, options):
    identity, numbers = call(program, cwd=program.parent).splitlines()
    wanted = api.run(model, board="cortex-m4", data={"image": np.concatenate([IMAGE] * 2)}, options=options)
    assert identity == f"{wanted.report.fingerprint} {wanted.report.compiler_version}"
    np.testing.assert_allclose(np.array(numbers.split(), float), wanted.outputs["scores"].ravel(), rtol=1e-6)


@pytest.mark.parametrize("macros", ["", *OPTIONS, " ".join(OPTIONS)])
def test_the_stored_firmware(tmp_path, labels, macros):
    model = models.classifier(tmp_path)
    if "STATE" in macros:
        models.save(model, WITH_STATE, filters=models.normal(4, 2, 3, 3), dense=models.normal(120, 3) / 40)
    given = {key: value for macro in macros.split() for key, value in OPTIONS[macro].items()}
    options = api.Options(name="net", calibrate={"image": models.images(100)}, io_layout="nhwc", **given)
    api.build(model, board="cortex-m4", output=tmp_path, options=options)
    flags = [*STRICT, "-I.", f"-I{labels}", *(f"-D{macro}" for macro in macros.split())]
    call("gcc", *flags, STORED / "firmware.c", "net.c", labels / "labels.c", "-lm", "-o", "firmware", cwd=tmp_path)
    assert_prints_the_outputs(tmp_path / "firmware", model, options)


@pytest.mark.parametrize("macro", SYSTEMS)
def test_the_stored_firmware_for_other_memories_and_cores(tmp_path, macro):
    model = models.classifier(tmp_path)
    options = api.Options(name="net", calibrate={"image": models.images(100)}, io_layout="nhwc", **SYSTEMS[macro])
    api.build(model, board="cortex-m4", output=tmp_path, options=options)
    flags, sources = [*STRICT, "-I.", f"-D{macro}", "-DNET_OWN_CORES"], sorted(tmp_path.glob("net*.c"))
    call("gcc", *flags, STORED / "systems.c", *sources, "-lm", "-o", "firmware", cwd=tmp_path)
    assert_prints_the_outputs(tmp_path / "firmware", model, options)


def test_the_stored_cmake_project(tmp_path, labels):
    for name in ("CMakeLists.txt", "firmware.c"):
        shutil.copy(STORED / name, tmp_path)
    shutil.copytree(labels, tmp_path / "labels")
    model = models.classifier(tmp_path)
    np.savez(tmp_path / "samples.npz", image=models.images())
    scripts = Path(sysconfig.get_path("scripts"))
    where = [f"-Donnx2c-edge_DIR={ROOT / 'cmake'}", f"-DONNX2C_EDGE_EXECUTABLE={scripts / 'onnx2c-edge'}"]
    call("cmake", "-B", "build", *where, cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    options = api.Options(name="net", calibrate=tmp_path / "samples.npz", io_layout="nhwc")
    assert_prints_the_outputs(tmp_path / "build/firmware", model, options)


def test_the_macros_that_users_define_are_still_read(tmp_path):
    api.build(models.quantized(tmp_path), board="cortex-m4", output=tmp_path, options=api.Options(name="net"))
    compiler = ["arm-none-eabi-gcc", "-mthumb", "-mcpu=cortex-m4", "-S", "-o-", "net.c"]
    placed = call(*compiler, '-DNET_WEIGHTS_SECTION=".slow"', '-DNET_CODE_SECTION=".fast"', cwd=tmp_path)
    assert {".slow", ".fast"} <= set(re.findall(r"\.section\s+([.\w]+)", placed))
    assert "Naked" in placed and "Naked" not in call(*compiler, "-DO2C_PLAIN_C", cwd=tmp_path)
