"""One file of each format, as a release wrote or read it. Every key is opened; later ones may be added."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from onnx2c_edge import api
from onnx2c_edge.cli import main
from onnx2c_edge.compiler.replaceable.record import read_record
from onnx2c_edge.emit import blob
from onnx2c_edge.emit.folder import write_folder
from onnx2c_edge.emit.stamp import code_fingerprint
from onnx2c_edge.profile import load_board, load_profile
from tests import small_models as models

STORED = Path(__file__).parent / "stored"
COMPILING = "classifier.onnx --calibrate samples.npz --raw-input int16 --input-scale 1/1000"
BUILD = f"build {COMPILING} --board nrf52840 --profile microcontroller -o out"
CHECK = f"check {COMPILING} --board board.toml --data samples.npz --json"
REPLACEABLE = f"build {COMPILING} --board nrf52840 --replaceable --self-test -o out"


def furnish(folder):
    models.classifier(folder)
    np.savez(folder / "samples.npz", image=models.images(), labels=np.arange(12) % 3)
    for name in ("board.toml", "profile.toml"):
        shutil.copy(STORED / name, folder)


@pytest.fixture
def call(tmp_path, monkeypatch):
    def call(words, status=0):
        result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    return call


def stored(name):
    return (json.loads if name.endswith(".json") else tomllib.loads)((STORED / name).read_text("utf-8"))


def leaves(value, path=()):
    if isinstance(value, dict | list | tuple) and value:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, each in pairs for leaf in leaves(each, (*path, key))}
    return {(path, () if isinstance(value, list | dict) else value)}


def keys_and_types(document):
    return {(".".join(key for key in path if isinstance(key, str)), type(value)) for path, value in leaves(document)}


def test_a_profile():
    wanted = stored("profile.toml") | {"ram": 32768}
    del wanted["format"], wanted["extends"]
    profile = load_profile(STORED / "profile.toml")
    for key, value in wanted.items():
        assert getattr(profile, key) == (frozenset(value) if isinstance(value, list) else value), key


def test_a_board():
    wanted, board = stored("board.toml"), load_board(STORED / "board.toml")
    del wanted["format"], wanted["extends"], wanted["profile"]
    assert leaves(wanted) - leaves(msgspec.to_builtins(board)) == set()
    assert board.profile == msgspec.structs.replace(load_profile(STORED / "profile.toml"), ram=16000, flash=1 << 20)


def test_a_board_with_memories():
    wanted, board = stored("board_with_memories.toml"), load_board(STORED / "board_with_memories.toml")
    del wanted["format"], wanted["extends"]
    assert leaves(wanted) - leaves(msgspec.to_builtins(board)) == set()


def test_a_report_is_read_whole_and_serves_as_a_baseline(call):
    report = msgspec.json.decode((STORED / "report.json").read_bytes(), type=api.Report)
    assert leaves(stored("report.json")) - leaves(json.loads(report.to_json())) == set()
    shutil.copy(STORED / "report.json", "baseline.json")
    call(f"check {COMPILING} --board nrf52840 --against baseline.json --tolerance 100")


def test_a_report_is_written_with_every_key(call):
    call(BUILD)
    written = json.loads(Path("out/report.json").read_text())
    assert keys_and_types(stored("report.json")) - keys_and_types(written) == set()
    assert written["format"] == 1


def test_the_outcome_of_a_check(call):
    wanted, written = stored("check.json"), json.loads(call(CHECK, 1))
    assert keys_and_types(wanted) - keys_and_types(written) == set()
    assert (written["format"], written["passed"]) == (1, False)
    limits = [{(each["name"], each["unit"], each["passed"]) for each in one["limits"]} for one in (wanted, written)]
    assert limits[0] <= limits[1]


def test_the_outcome_on_every_board(call):
    written = json.loads(call(f"check {models.quantized(Path())} --board all --json"))
    fitting = {"format": 1, "passed": True, "error": None, "problems": []}
    assert written.items() >= fitting.items()
    assert {each["board"]: each for each in written["boards"]}["nrf52840"].items() >= fitting.items()


def test_a_problem_has_only_its_three_keys(call):
    models.save("m.onnx", "(float[4] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }")
    (problem,) = json.loads(call("check m.onnx --board host --json", 1))["problems"]
    assert list(problem) == ["where", "reason", "remedy"]


def test_a_replaceable_builds_record_is_read_whole_and_written_with_every_key(call):
    wanted = stored("replaceable.json")
    del wanted["checksum"]
    assert leaves(wanted) - leaves(json.loads(read_record(STORED).to_json())) == set()
    call(REPLACEABLE)
    written = json.loads(Path("out/replaceable.json").read_text())
    # Which bounds and numbers a layer has is up to its kernel.
    lost = {key for key, _ in keys_and_types(wanted)} - {key for key, _ in keys_and_types(written)}
    assert {key for key in lost if not key.startswith("basis.kernels.numbers")} == set()
    assert written["format"] == 1


def test_a_blob(call):
    record, old = read_record(STORED), (STORED / "blob.bin").read_bytes()
    assert blob.fault_of(old, record.fingerprint, record.blob_bytes) is None
    assert blob.sealed(old[24:], record.fingerprint) == old
    ports = (*record.ports.given, *record.ports.results)

    def output_grid(content):
        (output,) = blob.with_scales(ports, content).values()
        return output.tensor.quantization.scale, output.tensor.zero_point

    assert output_grid(old) == (pytest.approx(1.26768, 1e-5), 0)
    call(REPLACEABLE)
    (report,) = json.loads(Path("out/report.json").read_text())["outputs"]
    assert output_grid(Path("out/classifier_blob.bin").read_bytes()) == (report["scale"], report["zero_point"])


def test_a_released_folders_code_keeps_its_fingerprint():
    files = {"net.h": "#define NET_FINGERPRINT 1\nint  a; /* b */\n", "net.c": "int c;\n", "onnx2c_edge.h": "int d;\n"}
    assert code_fingerprint(files, "net") == "2e3ea27666fc5be0"


def test_a_manifest(tmp_path):
    files, manifest = {"net.h": "int a;\n", "src/net.c": "int b;\n"}, tmp_path / ".onnx2c-edge-files.json"
    write_folder(tmp_path, files)
    assert leaves(stored("manifest.json")) <= leaves(json.loads(manifest.read_text()))
    shutil.copy(STORED / "manifest.json", manifest)
    write_folder(tmp_path, {"other.h": ""})
    assert {path.name for path in tmp_path.iterdir()} == {manifest.name, "other.h"}
