"""New weights for old code: what fits, what is refused, and that the folder's C gives the new model's answers."""

import json
import math
import re
import shlex
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from fuzz.tflite.writer import Step, Subgraph, Value, serialized
from onnx2c_edge import api
from onnx2c_edge.cli import main
from onnx2c_edge.compiler.replaceable.record import sealed
from onnx2c_edge.emit.stamp import code_fingerprint
from onnx2c_edge.graph import INT8, INT32
from tests.models import integers, normal, parse, save
from tests.recurrent_models import layer
from tests.replaceable.trainings import built, gated, packed, saved, trained

REPLACEABLE = api.Options(name="net", replaceable=True)


@pytest.mark.parametrize(
    ("family", "form", "board", "options"),
    [
        ("inverted", "tflite", "cortex-m4", {"self_test": True, "push_rows": True, "step_budget": 9000}),
        ("residual", "qdq-uint8", "rp2040", {"cores": 2}),
        ("dense", "qdq-int8", "rv32imc", {"slice_size": 1024, "step_budget": 6000, "self_test": True}),
        ("separable", "calibrated", "cortex-m3", {"package": "cmake"}),
        ("separable", "float32", "cortex-m4", {"ram": 3000, "slow_ram": "16K", "slice_size": 300, "self_test": True}),
    ],
)
def test_the_old_code_gives_a_new_trainings_answers(tmp_path, family, form, board, options):
    report = built(tmp_path, family, form, board, **options)
    shipped, samples = packed(tmp_path, family, form), trained(family, 2).samples[:8]
    assert shipped["blob"].read_bytes() != (tmp_path / "out/net_blob.bin").read_bytes()
    assert bool(report.slow_arena_bytes) == ("slow_ram" in options)
    if form == "tflite":
        samples = np.rint(40 * samples).clip(-128, 127).astype(INT8).swapaxes(1, 2)[:, :, None]
    verified = api.verify(**shipped, data=samples, on="host")
    assert verified.passed and verified.report.fingerprint == report.fingerprint
    if form == "tflite":
        assert [each.snr_db for each in verified.comparisons[1:]] == [math.inf] * 2
    if form.startswith("qdq"):  # it keeps its own bits
        (ours,) = api.run(folder=shipped["folder"], blob=shipped["blob"], data=samples).outputs.values()
        (usual,) = api.run(shipped["model"], board="host", data=samples).outputs.values()
        np.testing.assert_array_equal(ours, usual)


def test_the_blob_is_as_documented(tmp_path):
    report = built(tmp_path, "dense")
    blob, new = (shipped := packed(tmp_path, "dense"))["blob"].read_bytes(), api.check(**shipped)
    header = b"O2CW", 1, int(report.fingerprint, 16), report.blob_bytes, zlib.crc32(blob[24:])
    assert struct.unpack_from("<4sIQII", blob) == header and len(blob) == report.blob_bytes
    scale, zero_point = struct.unpack_from("<fi", blob, 24)
    low, high = trained("dense", 1).samples.min(), trained("dense", 1).samples.max()
    assert (scale, zero_point) == (pytest.approx((high - low) / 255), round(-128 - low / (high - low) * 255))
    assert struct.unpack_from("<fi", blob, 32) == (1 / 256, -128)
    assert new.flash_bytes == report.flash_bytes


def test_a_stream_rests_at_the_new_zero_point(tmp_path):
    def model(seed):
        text = "(float[1,3,12] x) => (y) { a = Conv(x, taps)  b = Relu(a)  y = Conv(b, more) }"
        path = save(
            parse(text, taps=normal(4, 3, 3, seed=seed), more=normal(4, 4, 10, seed=seed)), tmp_path, f"{seed}.onnx"
        )
        return path, api.Options(calibrate=normal(24, 3, 12, seed=seed) + seed)

    (old, first), (new, second) = model(0), model(1)
    options = replace(first, replaceable=True, stream=True, self_test=True, slice_size=64, precision="int8", min_snr=10)
    before = api.build(old, board="cortex-m0plus", output=tmp_path / "out", options=options)
    after = api.pack(new, folder=tmp_path / "out", output=tmp_path / "new.bin", options=second)
    assert before.inputs[0].zero_point != after.inputs[0].zero_point and after.fidelity.min_snr_db == 10
    shipped = {"folder": tmp_path / "out", "blob": tmp_path / "new.bin", "options": second}
    assert api.verify(new, data=second.calibrate, on="host", **shipped).passed
    for samples in (second.calibrate, normal(20, 3, 1) + 1):  # windows, and a recording
        alone = api.run(folder=tmp_path / "out", blob=tmp_path / "new.bin", data=samples)
        np.testing.assert_array_equal(alone.outputs["y"], api.run(new, data=samples, **shipped).outputs["y"])
    assert (alone.report.inputs, alone.report.outputs) == (after.inputs, after.outputs)


def test_a_swish_keeps_its_gains_whatever_the_new_channels_need(tmp_path):
    def packing(seed, loudness):
        model = gated(loudness, seed)
        return save(model, tmp_path, f"{seed}.onnx"), api.Options(calibrate=normal(32, 3, 6, 6, seed=seed))

    (old, first), (new, second) = packing(0, 0.01), packing(1, 0.7)
    report = api.build(old, board="cortex-m4", output=tmp_path / "out", options=replace(first, replaceable=True))
    assert any("by channel" in each.summary for each in report.layers)
    api.pack(new, folder=tmp_path / "out", output=tmp_path / "new.bin", options=second)
    shipped = {"folder": tmp_path / "out", "blob": tmp_path / "new.bin", "options": second}
    assert api.verify(new, data=second.calibrate, on="host", **shipped).passed


def test_weights_that_need_balancing_are_calibrated_as_their_own_build_would_be(tmp_path):
    def model(gains, seed):
        text = "(float[1,8] x) => (y) { h = MatMul(x, v)  r = Relu(h)  y = MatMul(r, w) }"
        v, w = normal(8, 12, seed=seed) * gains, normal(12, 3, seed=seed + 5) / gains[:, None]
        return save(parse(text, v=v, w=w), tmp_path, f"{seed}.onnx")

    old, new = model(np.ones(12, np.float32), 0), model(np.logspace(0, 2.5, 12, dtype=np.float32), 1)
    options = api.Options(calibrate=normal(100, 8, seed=2))
    api.build(old, board="host", output=tmp_path / "out", options=replace(options, replaceable=True))
    report = api.pack(new, folder=tmp_path / "out", output=tmp_path / "new.bin", options=options)
    own = api.check(new, board="host", options=replace(options, replaceable=True))
    assert report.outputs[0].scale == own.outputs[0].scale


def test_a_calibrated_recurrence_runs_in_float32(tmp_path):
    model, samples = save(layer("GRU", 3, 1), tmp_path), normal(16, 3, 1, 3)
    report = api.build(model, board="host", output=tmp_path / "out", options=replace(REPLACEABLE, calibrate=samples))
    assert "float32" in {each.dtype for each in report.layers}
    options = replace(REPLACEABLE, calibrate=samples, integer_only=True)
    with pytest.raises(api.Refusal, match=r"\(GRU\): in integers, its code holds its scales. Allow float32"):
        api.build(model, board="host", output=tmp_path / "out", options=options)


def dense(path, *, bias=1000, zero_point=-128, outputs=8, name="scores", relu=True):
    x, y = Value((1, 40), INT8, 0.1, 3, name=f"before_{name}"), Value((1, outputs), INT8, 0.5, zero_point, name=name)
    weights = Value((outputs, 40), INT8, 0.01, data=np.rint(30 * normal(outputs, 40)).clip(-127, 127).astype(INT8))
    biases = Value((outputs,), INT32, 0.001, data=np.full(outputs, bias, INT32))
    step = Step("FULLY_CONNECTED", [x, weights, biases], [y], "FullyConnected", {"FusedActivationFunction": int(relu)})
    path.write_bytes(serialized([Subgraph([x], [y], [step])]))
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = replace(REPLACEABLE, optimize="speed")
    api.build(dense(tmp_path / "old.tflite"), board="cortex-m4", output="out", options=options)
    return tmp_path


def command(words):
    result = CliRunner().invoke(main, shlex.split(words), catch_exceptions=False)
    return result.exit_code, result.output


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"zero_point": -100}, "its output's zero point is -100, where the code has -128"),
        ({"bias": 2**28}, r"pass the bounds .*sum 268,"),
        ({"outputs": 9}, "it is Conv 9x1x1x40 with TFLite's rounding .* where the code has Conv 8x1x1x40"),
    ],
)
def test_what_does_not_fit_is_refused_by_layer(folder, changes, reason):
    with pytest.raises(api.Refusal, match=rf'node "scores" \(FULLY_CONNECTED\): .*{reason}.*--replaceable'):
        api.pack(dense(folder / "new.tflite", **changes), folder="out", output="new.bin")
    assert not (folder / "new.bin").exists()


@pytest.mark.parametrize("zero_point", [-128, 90])
def test_a_relu_that_clamped_may_clamp_elsewhere_or_nothing(tmp_path, zero_point):
    old, new = dense(tmp_path / "old.tflite", zero_point=-100), dense(tmp_path / "new.tflite", zero_point=zero_point)
    api.build(old, board="cortex-m4", output=tmp_path / "out", options=REPLACEABLE)
    api.pack(new, folder=tmp_path / "out", output=tmp_path / "new.bin")
    found = api.run(folder=tmp_path / "out", blob=tmp_path / "new.bin", data=(samples := integers(8, 40)))
    np.testing.assert_array_equal(found.outputs["scores"], api.run(new, board="host", data=samples).outputs["scores"])
    assert found.outputs["scores"].min() == zero_point


def test_a_new_clamp_is_refused_by_its_range(tmp_path):
    old, new = dense(tmp_path / "old.tflite", zero_point=5, relu=False), dense(tmp_path / "new.tflite", zero_point=-9)
    api.build(old, board="cortex-m4", output=tmp_path / "out", options=REPLACEABLE)
    with pytest.raises(api.Refusal, match="its output's range is -9 to 127, where the code has -128 to 127"):
        api.pack(new, folder=tmp_path / "out", output=tmp_path / "new.bin")


def test_the_commands(folder):
    dense(folder / "new.tflite", bias=-700, name="renamed")
    np.save("x.npy", np.ones((2, 40), INT8))
    assert command("pack new.tflite --for out -o new.bin")[0] == 0
    assert command("check new.tflite --for out --blob new.bin")[0] == 0
    assert command("run new.tflite --for out --blob new.bin --input x.npy -o y.npz")[0] == 0
    blob = (folder / "new.bin").read_bytes()
    for name, content in {
        "cut": blob[:-1],
        "flipped": blob[:-1] + b"\1",
        "other": blob[:8] + bytes(8) + blob[16:],
    }.items():
        (folder / f"{name}.bin").write_bytes(content)
    for words, status, text in [
        ("check new.tflite --for out --blob out/net_blob.bin", 1, "has other weights than new.tflite"),
        ("verify new.tflite --for out --blob cut.bin", 1, "it has only"),
        ("check new.tflite --for out --blob flipped.bin", 1, "checksum"),
        ("check new.tflite --for out --blob other.bin", 1, "packed for the code 0000000000000000"),
        ("check new.tflite --for out --blob x.npy", 1, "no blob"),
        ("check new.tflite --for out --blob absent.bin", 2, "can't read absent.bin"),
        ("check new.tflite --for out", 2, "both --for DIR and --blob"),
        ("check new.tflite", 2, "--board"),
        ("check new.tflite --for out --blob new.bin --cores 2", 2, "Drop all but --calibrate"),
        ("pack new.tflite --for . -o new.bin", 2, "has no replaceable.json"),
        ("pack new.tflite --for out -o new.tflite", 2, "no blob"),
        ("pack new.tflite --for out -o out", 2, "no blob"),
        ("pack new.tflite --for out -o out/../out/net_blob.bin", 2, "released with the code"),
        ("build new.tflite --board host -o no --slice-size 1K", 2, "Add --replaceable"),
        ("build new.tflite --board host -o no --replaceable --slice-size big", 2, "--slice-size"),
        ("build new.tflite --board host -o no --replaceable --slice-size 1K --cores 2", 2, "each core"),
        ("build new.tflite --board host -o no --replaceable --weights int4 --calibrate x.npy", 2, "values"),
    ]:
        code, output = command(words)
        assert code == status and text in output, (words, output)
    assert (folder / "new.bin").read_bytes() == blob


def test_a_folder_of_another_release_works_or_is_refused(folder):
    record = json.loads((path := folder / "out/replaceable.json").read_text()) | {"compiler_version": "9.9"}
    path.write_text(sealed(record))
    assert command("pack old.tflite --for out -o new.bin")[0] == 0
    assert (folder / "new.bin").read_bytes() == (folder / "out/net_blob.bin").read_bytes()
    (source := folder / "out/net.c").write_text(source.read_text() + "extern int of_that_release;")
    other = code_fingerprint({file: (folder / "out" / file).read_text() for file in record["files"]}, "net")
    for changes, status, text in [
        ({"fingerprint": other}, 1, "Pack with onnx2c-edge 9.9"),
        ({"format": 2}, 2, "built by onnx2c-edge 9.9"),
        ({"options": {"future": 1}}, 2, "built by onnx2c-edge 9.9"),
    ]:
        path.write_text(sealed(record | changes))
        code, output = command("pack old.tflite --for out -o new.bin")
        assert code == status and text in output, output
    path.write_text("{")
    assert "is damaged" in command("pack old.tflite --for out -o new.bin")[1]


@pytest.mark.parametrize("options", [{"input_scale": [0.5]}, {"min_snr": 3}, {"dims": 5}])
def test_an_edited_record_is_noticed(folder, options):
    record = json.loads((path := folder / "out/replaceable.json").read_text())
    path.write_bytes(json.dumps(record, indent=4).replace("\n", "\r\n").encode())
    assert command("pack old.tflite --for out -o new.bin")[0] == 0
    path.write_text(json.dumps(record | {"options": record["options"] | options}))
    code, output = command("pack old.tflite --for out -o new.bin")
    assert code == 2 and "replaceable.json has been edited" in output


def two_heads(folder, ports="(float[1,4] a, float[1,4] b) => (left, right)", step=1):
    nodes = ["left = MatMul(a, u)", "right = MatMul(b, v)"][::step]
    return save(parse(f"{ports} {{ {' '.join(nodes)} }}", u=normal(4, 3), v=normal(4, 3, seed=1)), folder)


def test_ports_that_change_places_are_refused(tmp_path):
    """The code would be the same, and its net_output_left() would give the right head's answer."""
    api.build(two_heads(tmp_path), board="host", output=tmp_path / "out", options=REPLACEABLE)
    swapped = two_heads(tmp_path, "(float[1,4] b, float[1,4] a) => (right, left)", -1)
    with pytest.raises(api.Refusal, match=r'input "b": it is input 0(?s:.*)outputs in the order "left", "right"'):
        api.pack(swapped, folder=tmp_path / "out", output=tmp_path / "new.bin")


def test_columns_that_change_places_are_refused(tmp_path):
    def table(header):
        np.savetxt(path := tmp_path / "samples.csv", normal(32, 3), delimiter=",", header=header, comments="")
        return api.Options(calibrate=path)

    model = save(parse("(float[1,3] x) => (y) { y = MatMul(x, w) }", w=normal(3, 2)), tmp_path)
    api.build(model, board="host", output=tmp_path / "out", options=replace(table("heat,damp,wind"), replaceable=True))
    packing = {"folder": tmp_path / "out", "output": tmp_path / "new.bin"}
    api.pack(model, options=table("heat,humidity,wind"), **packing)
    with pytest.raises(api.Refusal, match='column "wind": it is column 1, where the code has it as column 2'):
        api.pack(model, options=table("heat,wind,damp"), **packing)


def test_the_order_of_a_files_nodes_does_not_matter(tmp_path):
    def model(step):
        branches = ["a = MatMul(x, u)  b = Relu(a)", "c = Tanh(x)  d = MatMul(c, v)"][::step]
        text = f"(float[1,4] x) => (y) {{ {' '.join(branches)}  y = Mul(b, d) }}"
        return save(parse(text, u=normal(4, 3), v=normal(4, 3, seed=1)), tmp_path)

    options = api.Options(calibrate=normal(32, 4))
    api.build(model(1), board="host", output=tmp_path / "out", options=replace(options, name="net", replaceable=True))
    api.pack(model(-1), folder=tmp_path / "out", output=tmp_path / "new.bin", options=options)
    assert (tmp_path / "new.bin").read_bytes() == (tmp_path / "out/net_blob.bin").read_bytes()


def test_edited_code_is_noticed(folder):
    source = folder / "out/net.c"
    source.write_text(source.read_text().replace("/* Layer 1", "/* The first") + "\r\n")
    assert command("pack old.tflite --for out -o new.bin")[0] == 0
    source.write_text(source.read_text().replace("AT(int8_t, ", "AT(int8_t, 4 + "))
    assert "has been edited" in command("pack old.tflite --for out -o new.bin")[1]


def test_pack_holds_the_floor(tmp_path):
    built(tmp_path, "dense", "calibrated")
    path, own = saved(tmp_path, "dense", "calibrated", 1)
    with pytest.raises(api.Refusal, match=r"can't be held to 70 dB(?s:.*)which the code lacks") as refusal:
        api.pack(path, folder=tmp_path / "out", output=tmp_path / "new.bin", options=api.Options(**own, min_snr=70))
    lower = api.Options(**own, min_snr=int(re.search(r"--min-snr (\d+)", str(refusal.value))[1]))
    report = api.pack(path, folder=tmp_path / "out", output=tmp_path / "new.bin", options=lower)
    assert report.fidelity.snr_db >= lower.min_snr
    with pytest.raises(api.Refusal, match="float model, with --calibrate"):
        api.pack(path, folder=tmp_path / "out", output=tmp_path / "new.bin")
