"""Sound as samples."""

import numpy as np
import onnx
import pytest
import soundfile

from onnx2c_edge import api, data
from tests.models import load, parse

PCM = np.random.default_rng(0).integers(-(2**15), 2**15, (6, 160), np.int16)


def wav(path, pcm=PCM[0], rate=16000, subtype="PCM_16"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm / 2**15, rate, subtype, format="WAV")
    return path


def taken(declared, data, **options):
    """What the model's input holds."""
    model = parse(f"({declared} x) => (y) {{ y = Cast <to = 1> (x) }}")
    return api.run(model, board="host", data=data, options=api.Options(**options)).outputs["y"]


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_a_float_input_takes_real_values_and_an_integer_one_pcm(tmp_path, subtype):
    file = wav(tmp_path / "A.WAV", subtype=subtype)
    np.testing.assert_array_equal(taken("float[1,160]", file), PCM[:1] / 2**15)
    np.testing.assert_array_equal(taken("int16[160]", file), PCM[:1])
    np.testing.assert_array_equal(taken("float[1,160]", file, raw_input="int16"), PCM[:1])


def test_bytes_come_back_as_they_were_stored(tmp_path):
    file = wav(tmp_path / "a.wav", PCM[0] & -256, subtype="PCM_U8")
    np.testing.assert_array_equal(taken("uint8[1,160]", file), (PCM[:1] >> 8) + 128)


@pytest.mark.parametrize("shape", ["batch,time", "1,1,time", "batch,time,1"])
def test_a_folder_is_read_in_natural_order_and_fixes_the_length(tmp_path, shape):
    for name, pcm in zip(["a/2.wav", "a/10.wav", "b/1.wav", "b/._1.wav", ".trash/1.wav"], PCM, strict=False):
        wav(tmp_path / name, pcm)
    (tmp_path / "b/back").symlink_to(tmp_path)
    (tmp_path / "README.txt").write_text("clips")
    np.testing.assert_array_equal(taken(f"int16[{shape}]", tmp_path).reshape(-1, 160), PCM[:3])


def test_channels_go_before_or_after_time(tmp_path):
    file = wav(tmp_path / "a.wav", PCM[:2].T)
    np.testing.assert_array_equal(taken("int16[1,2,160]", file)[0], PCM[:2])
    np.testing.assert_array_equal(taken("int16[1,160,2]", file)[0], PCM[:2].T)


def test_a_model_with_state_takes_each_file_in_hops(tmp_path):
    model = parse("(int16[1,100] x, int16[1,100] old) => (y, new) { y = Identity(old)  new = Identity(x) }")
    wav(tmp_path / "1.wav", PCM[0])
    wav(tmp_path / "2.wav", PCM[1])
    found = api.run(model, board="host", data=tmp_path, options=api.Options(states={"old": "new"})).outputs["y"]
    np.testing.assert_array_equal(found.ravel(), [*[0] * 100, *PCM[0], *[0] * 40, *PCM[1, :100]])


def test_a_lone_file_is_a_recording_for_a_stream(tmp_path):
    model = parse("(float[1,1,8] x) => (y) { y = Conv <strides = [4]> (x, w) }", w=np.ones((1, 1, 4), np.float32))
    found = api.run(model, board="host", data=wav(tmp_path / "a.wav"), options=api.Options(stream=True)).outputs["y"]
    np.testing.assert_allclose(found.ravel(), PCM[0].reshape(-1, 4).sum(axis=1) / 2**15, atol=1e-6)


@pytest.mark.parametrize("options", [{"states": {"old": "new"}}, {"stream": True}])
def test_a_recording_does_not_fix_how_much_a_run_takes(tmp_path, options):
    state = (", float[1] old", ", new", "new = Neg(old)") if "states" in options else ("", "", "")
    text = "(float[1,1,time] x{}) => (y{}) {{ y = Conv(x, w) {} }}".format(*state)
    model, file = parse(text, w=np.ones((1, 1, 4), np.float32)), wav(tmp_path / "a.wav")
    with pytest.raises(api.Refusal, match="--dim time=N"):
        api.run(model, board="host", data=file, options=api.Options(**options))


def test_a_link_to_a_hidden_folder_is_followed(tmp_path):
    wav(tmp_path / ".store/1.wav", PCM[1])
    wav(tmp_path / "no/1.wav", PCM[0])
    (tmp_path / "yes").symlink_to(tmp_path / ".store")
    np.testing.assert_array_equal(taken("int16[1,160]", tmp_path), PCM[:2])


def test_a_metric_gets_the_input_and_the_labels(tmp_path):
    for number in range(40):
        wav(tmp_path / f"{number % 2}/{number}.wav", np.roll(PCM[number % 2], number)[:8] & -2 | number % 2)
    seen = []

    def metric(outputs, data):
        seen.append(data)
        return 0.0

    model = parse("(float[1,8] x) => (y) { y = MatMul(x, w) }", w=np.eye(8, 2, dtype=np.float32))
    options = api.Options(calibrate=tmp_path, raw_input="int16", weights="auto", max_loss=1, metric=metric)
    api.check(model, board="host", options=options)
    np.testing.assert_array_equal(seen[0]["x"][:, 0] % 2, seen[0]["labels"])


@pytest.mark.parametrize("last", ["Identity", "ArgMax <axis = 1, keepdims = 0>"])
@pytest.mark.parametrize(
    ("names", "top1"),
    [
        (["Up", "down", "left"], 100),
        (["0", "2", "1"], 100 / 3),
        (["0", "1"], 100),
        (["1", "2", "3"], 100),
        (["down", "left"], None),
        (["2024", "2025"], None),
    ],
)
def test_folders_are_labels_unless_their_numbers_are_in_doubt(tmp_path, names, top1, last):
    for place, name in enumerate(names):
        wav(tmp_path / name / "clip.wav", 1000 * np.eye(4)[place])
    model = parse(f"(float[1,4] x) => (y) {{ s = MatMul(x, w)  y = {last}(s) }}", w=np.eye(4, 3, dtype=np.float32))
    found = api.verify(model, board="host", data=tmp_path, on="oracle")
    assert found.comparisons[0].top1 == pytest.approx(top1)
    assert any("the folders in" in notice for notice in found.notices) == (top1 is None)


@pytest.mark.parametrize(
    ("second", "declared", "message"),
    [
        ({"pcm": PCM[0, :150]}, "float[1,160]", r"b.wav has 150 samples .* takes 160\. Pad or trim"),
        ({}, "float[1,80]", r"a.wav has 160 samples .* those at 8,000 Hz"),
        ({"rate": 8000}, "float[1,160]", r"b.wav has one channel at 8,000 Hz, and .*a.wav has one channel at 16,000"),
        ({"pcm": PCM[:2].T}, "float[1,160]", r"b.wav has 2 channels"),
        ({"pcm": PCM[0, :0]}, "float[1,160]", r"b.wav has no sound"),
        ({"pcm": PCM[0] * np.inf, "subtype": "FLOAT"}, "int16[1,160]", r"b.wav has NaN or infinity"),
        ({"pcm": PCM[0] * 2.0**15, "subtype": "FLOAT"}, "int16[1,160]", r"b.wav holds floats as large as 32,"),
        ({}, "float[1,16,10]", r"a.wav has one channel, and input \"x\" is \[1, 16, 10\]"),
        ({}, "float[1,4,4,10]", r"a.wav is sound, and input"),
        ({}, "int64[1,160]", r"Sound can be int16"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, second, declared, message):
    wav(tmp_path / "a.wav")
    wav(tmp_path / "b.wav", **second)
    with pytest.raises(api.InputError, match=message):
        taken(declared, tmp_path)


@pytest.mark.parametrize("kept", [0, 10, 30])
def test_a_damaged_file_is_named(tmp_path, kept):
    file = wav(tmp_path / "a.wav")
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(api.InputError, match=r"a\.wav can't be read as sound"):
        taken("float[1,160]", tmp_path)


def test_a_header_that_was_never_finished(tmp_path):
    file = wav(tmp_path / "a.wav", PCM.ravel())
    whole = file.read_bytes()
    file.write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])
    np.testing.assert_array_equal(taken("int16[1,960]", file)[0], PCM.ravel())
    file.write_bytes(whole[:40] + bytes(4) + whole[44:])
    with pytest.raises(api.InputError, match=r"a\.wav has 1,964 bytes, but its header says"):
        taken("int16[1,960]", file)


def test_a_rate_is_held_to_the_models_or_else_to_the_calibrations(tmp_path):
    slow = wav(tmp_path / "slow.wav", rate=8000)
    stating = parse("(float[1,160] x) => (y) { y = Relu(x) }")
    onnx.helper.set_model_props(stating, {"sample_rate": "16000"})
    text = "(float[1,160] x) => (y) { m = MelWeightMatrix(bands, frame, rate, low, high)  y = MatMul(x, m) }"
    mel = parse(text, bands=4, frame=318, rate=16000, low=0.0, high=8000.0)
    for model in (stating, mel):
        with pytest.raises(api.InputError, match=r"slow.wav is at 8,000 Hz, and .* takes sound at 16,000"):
            api.run(model, board="host", data=slow)
    with pytest.raises(api.InputError, match=r"slow.wav is at 8,000 Hz, and the calibration's sound is at 16,000"):
        taken("float[1,160]", slow, calibrate=wav(tmp_path / "fast.wav"))


def test_sound_is_copied_only_to_change_it_and_then_once(tmp_path):
    dataset = data.read(wav(tmp_path / "a.wav"))
    real, pcm = (load(parse(f"({kind}[1,160] x) => (y) {{ y = Neg(x) }}")) for kind in ("float", "int16"))
    assert np.shares_memory(dataset.array_for(real, real.inputs[0]), dataset.audio.sound)
    assert np.shares_memory(*(dataset.array_for(pcm, pcm.inputs[0]) for _ in range(2)))
