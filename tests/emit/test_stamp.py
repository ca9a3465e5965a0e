"""The fingerprint."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from onnx2c_edge.emit import header, stamp
from tests import small_models as models
from tests.emit.programs import write


def built(model, board="cortex-m4", **options):
    return api.compile_model(model, board, api.Options(**{"name": "net", "calibrate": models.images()} | options))


def test_it_depends_on_no_path_and_on_no_process(tmp_path):
    model = models.classifier(tmp_path)
    (other := tmp_path / "elsewhere").mkdir()
    onnx.save(onnx.load(model), other / "renamed.onnx", save_as_external_data=True, location="w", size_threshold=0)
    np.save(other / "samples.npy", models.images())
    words = ["renamed.onnx", "--name", "net", "--calibrate", "samples.npy", "--board", "cortex-m4", "--ram", "32K"]
    command = [sys.executable, "-m", "onnx2c_edge", "build", *words, "-o", "out"]
    subprocess.run(command, cwd=other, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True, capture_output=True)
    report, text = json.loads((other / "out/report.json").read_text()), (other / "out/net.h").read_text()
    assert report["fingerprint"] == built(model, ram=32768, prune=0).report.fingerprint
    assert f"#define NET_FINGERPRINT UINT64_C(0x{report['fingerprint']})" in text
    assert report["compiler_version"] == version("onnx2c-edge")
    assert f'#define NET_COMPILER_VERSION "{version("onnx2c-edge")}"' in text


def test_it_changes_with_everything_that_makes_a_build(tmp_path, monkeypatch):
    model, external = models.classifier(tmp_path), tmp_path / "external.onnx"
    onnx.save(onnx.load(model), external, save_as_external_data=True, location="w", size_threshold=0)
    weights = (tmp_path / "w").read_bytes()
    (tmp_path / "w").write_bytes(bytes([weights[0] ^ 1]) + weights[1:])  # too little to survive quantising
    found = [built(model), built(external), built(model, "cortex-m7"), built(model, optimize="size")]
    found += [built(model, calibrate=2 * models.images()), built(model, ram="1M")]
    monkeypatch.setattr(sys.modules[header.__module__], "compiler_version", lambda: "99")
    found.append(built(model))
    assert len({each.report.fingerprint for each in found}) == len(found)


def test_it_changes_with_the_code_alone():
    files = {"net.h": "a\nb", "net.c": "a\nb", "net_weights.h": "a\nb", "net_assembly.h": "a\nb", "plugin.c": "a"}
    changed = [files, *(files | {name: text + "c"} for name, text in files.items())]
    assert len({stamp.stamp(each, "net", b"")[1] for each in changed}) == len(changed)


@pytest.mark.parametrize("stale", ["net.h", "net.c", "net_weights.h", "net_assembly.h"])
def test_files_of_different_builds_do_not_compile_together(tmp_path, stale):
    model = models.classifier(tmp_path)
    write(built(model).files | {stale: built(model, calibrate=2 * models.images()).files[stale]}, tmp_path)
    done = subprocess.run(["gcc", "-E", "net.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "come from different builds" in done.stderr
