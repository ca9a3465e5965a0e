"""Input past a limit is refused. `python -m fuzz extremes` measures how soon."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from fuzz.confined import ending_of
from fuzz.extremes import EXTREMES
from onnx2c_edge import api, data, limits
from onnx2c_edge.cli import main
from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.importers import builder
from onnx2c_edge.importers import onnx as importer
from tests.models import load, normal, parse, save

ELEMENTS, FOLDING = "elements, and the limit is", "the constants computed up to here pass the limit"
REFUSALS = {
    "depends on its own output": ["cycle", "cycle through a body"],
    ELEMENTS: [
        *(f"huge {what}" for what in ("input", "broadcast", "expand", "repeats", "pad", "resize", "window")),
        *(f"huge {what}" for what in ("dilation", "transform", "constant", "range")),
        *("long pad", "long resize", "wide window", "wide average", "long stride", "tall image", "large batch"),
        *("doubling constants", "made-up weights", "many large tensors", "wide window, calibrated"),
        "wide average, calibrated",
    ],
    "axes, and the limit is": ["many axes", "many axes made"],
    "inputs, and the limit is": ["many operands", "many pieces"],
    "the limit for any board is": ["long transform", "long prime transform", "made-up table"],
    "the weights and tables up to here pass": ["many copies of weights"],
    "the run-time tensors up to here pass": ["many lesser tensors"],
    FOLDING: [
        *("many large constants", "many lesser constants", "many reductions"),
        *(f"folded {what}" for what in ("product", "convolution", "pool", "recurrence")),
    ],
    "nothing bounds it": ["endless loop"],
    "a run up to here may pass": ["long loops in loops", "long loop, calibrated", "long loops in loops, calibrated"],
    "call themselves": ["recursive function"],
    "the inlined functions and loops": [
        "deep loops that grow",
        "doubling functions",
        "doubling functions of dead nodes",
    ],
    "nodes, and the limit is": ["very many nodes"],
    "characters, and the limit is": ["long name"],
    "its output shape depends on the data": ["many refused nodes"],
}
REASONS = {name: reason for reason, names in REFUSALS.items() for name in names}
SLOW_TO_BUILD = {"long padding", "folded loop"}


@pytest.mark.parametrize("name", [name for name in EXTREMES if name not in SLOW_TO_BUILD])
def test_an_extreme_model_compiles_or_is_told_its_limit(name, monkeypatch):
    if "constants" in name or name in ("many reductions", "doubling functions", "deep loops that grow"):  # sooner
        for module, demand in ((importer.lowering, "NODES"), (builder, "FOLDED_OPERATIONS")):
            monkeypatch.setattr(module, demand, replace(full := getattr(module, demand), most=full.most // 6))
    ending = ending_of(EXTREMES[name]())
    assert ending.kind == ("refused" if name in REASONS else "compiled"), ending.message
    assert REASONS.get(name, "") in ending.message


def test_a_long_loop_of_constants_is_left_to_the_c():
    graph = load(onnx.load_from_string(EXTREMES["folded loop"]().model))
    assert any(node.bodies for node in graph.nodes)


def test_a_detector_of_several_billion_macs_may_be_calibrated():
    def layers(count):
        nodes = " ".join(f"t{n + 1} = Conv<pads=[1,1,1,1]>(t{n}, w)" for n in range(count))
        return parse(f"(float[1,64,240,320] t0) => (t{count}) {{ {nodes} }}", w=normal(64, 64, 3, 3))

    assert load(layers(4), will_calibrate=True).macs > 10**10
    with pytest.raises(Refusal, match="operations for calibrating"):
        load(layers(30), will_calibrate=True)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    stated = {int(figure.replace(",", "")) for figure in re.findall(r"\b\d[\d,]*\b", manual)}
    stated |= {2 ** int(power) for power in re.findall(r"2\^(\d+)", manual)}
    assert {name for name, value in vars(limits).items() if name.isupper() and value not in stated} == set()


def test_bodies_deeper_than_protobuf_reads(tmp_path):
    model = parse("(float[1] x) => (y) { y = Relu(x) }")
    graph = model.graph
    for _ in range(200):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    with pytest.raises(InputError, match="not an ONNX model"):
        load(save(model, tmp_path))


def test_a_file_that_is_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(importer.file, "MAX_MODEL_BYTES", 100)
    with pytest.raises(Refusal, match="longer than the limit"):
        api.check(save(parse("(float[64] x) => (y) { y = Add(x, w) }", w=normal(64)), tmp_path), board="host")


def with_external_data(tmp_path, sparse=False, **entries):
    """Both the model's folder and the one around it hold a w.bin."""
    (folder := tmp_path / "model").mkdir()
    for each in (folder, tmp_path):
        np.arange(4, dtype=np.float32).tofile(each / "w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)
    model = parse("(float[4] x) => (y) { y = Add(x, w) }")
    tensor = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in ({"location": "w.bin"} | entries).items():
        tensor.external_data.add(key=key, value=str(value).format(tmp_path))
    if sparse:
        model.graph.sparse_initializer.add(values=tensor, indices=onnx.numpy_helper.from_array(np.arange(4)), dims=[4])
    else:
        model.graph.initializer.append(tensor)
    return save(model, folder)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "entries",
    [
        *({"location": name} for name in ("../w.bin", "{}/w.bin", "link.bin", "up/w.bin", "", ".", "a\0b")),
        *({key: value} for key in ("offset", "length") for value in (17, 2**62, -1, "four")),
        {"offset": 4, "length": 16},
    ],
    ids=repr,
)
def test_external_data_stays_in_the_folder_and_in_its_file(tmp_path, entries, sparse):
    with pytest.raises(InputError, match="Can't read the external data"):
        load(with_external_data(tmp_path, sparse, **entries))


def test_a_sparse_tensors_external_data_is_not_sought_in_the_working_folder(tmp_path):
    [node] = load(with_external_data(tmp_path, sparse=True)).nodes
    assert node.inputs[1].value.tolist() == [0, 1, 2, 3]


def test_external_data_counts_towards_the_files_length(tmp_path, monkeypatch):
    monkeypatch.setattr(importer.external, "MAX_MODEL_BYTES", 15)
    with pytest.raises(Refusal, match="longer than the limit"):
        load(with_external_data(tmp_path))


def archive(path, members, method=zipfile.ZIP_DEFLATED):
    """Each member is an array's declared shape, and the zeros that follow it."""
    with zipfile.ZipFile(path, "w", method, compresslevel=3) as file:
        for index, (shape, size) in enumerate(members):
            with file.open(f"x{index}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
                member.write(bytes(size))
    return path


@pytest.mark.parametrize(
    ("members", "method", "message"),
    [
        ([((2**22,), 2**24)], zipfile.ZIP_DEFLATED, "unpacks to"),
        ([((2**18,), 2**20)] * 8, zipfile.ZIP_DEFLATED, "unpacks to"),
        ([((1,), 4)] * (limits.MAX_ARRAYS + 1), zipfile.ZIP_STORED, "arrays, and the limit"),
        ([((1,), 4)], zipfile.ZIP_BZIP2, "a method that numpy does not use"),
        ([((2**50, 4), 16)], zipfile.ZIP_STORED, "not a complete"),
        ([((2**70, 4), 16)], zipfile.ZIP_STORED, "not a complete"),
    ],
    ids=["one bomb", "many small bombs", "many arrays", "bzip2", "huge shape", "shape past 64 bits"],
)
def test_archives_that_promise_too_much(tmp_path, monkeypatch, members, method, message):
    monkeypatch.setattr(data.files, "MAX_UNPACKED_BYTES", 2**21)
    with pytest.raises(InputError, match=message):
        data.read(archive(tmp_path / "data.npz", members, method))


def test_countless_empty_samples(tmp_path):
    model = save(parse("(float[1,4] x) => (y) { y = Relu(x) }"), tmp_path)
    with pytest.raises(InputError):
        api.run(model, board="host", data=archive(tmp_path / "data.npz", [((2**50, 0), 0)]))


def test_running_out_of_memory_is_a_message(tmp_path, monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr(importer.OnnxSource, "lower", exhaust)
    model = save(parse("(float[4] x) => (y) { y = Relu(x) }"), tmp_path)
    result = CliRunner().invoke(main, ["check", str(model), "--board", "host"])
    assert (result.exit_code, "ran out of memory" in result.stderr) == (2, True)
