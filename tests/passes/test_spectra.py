"""Front ends as exporters spell them."""

import numpy as np
import pytest

from onnx2c_edge import api
from onnx2c_edge.graph import INT16, Conv, Elementwise, Fourier
from tests.audio_models import EMPHASISED, POWER, audio_model, conv_denoiser, hann, istft_denoiser, spotter, waves
from tests.models import check, kinds, normal, parse, save


@pytest.mark.parametrize("padding", ["p = Identity(x)", 'p = Pad <mode = "reflect"> (x, centred)'])
def test_raw_samples_join_the_transform(tmp_path, padding):
    text = f"(float[1,400] x) => (y) {{ {padding}  s = STFT(p, hop, taper)  y = ReduceSumSquare(s, last) }}"
    path = save(parse(text, centred=[0, 16, 0, 16], hop=16, taper=normal(32), last=[-1]), tmp_path)
    options = api.Options(raw_input="int16", input_scale=1 / 32768)
    graph = api.compile_model(path, "host", options).graph
    assert isinstance(graph.nodes[-1].op, Fourier)
    assert all(node.inputs[0].dtype == INT16 for node in graph.nodes)
    assert api.verify(path, board="host", data=(3000 * normal(2, 400)).astype(np.int16), options=options).passed


def test_pre_emphasis_of_pcm_grows_over_the_samples_that_it_has_read():
    model, sound = spotter(4000, before=EMPHASISED), np.rint(3000 * normal(8, 4000)) / 2**15
    options = api.Options(calibrate=sound, integer_only=True, min_snr=0, optimize="ram")
    oracle, host = (api.run(model, board="host", data=sound[:2], on=on, options=options) for on in ("oracle", "host"))
    np.testing.assert_array_equal(host.outputs["y"], oracle.outputs["y"])
    assert host.report.arena_bytes < 6.5 * 4000  # two slices of int16, and int32 results, would take 8


def transforms(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, Fourier)]


FLAT_TOP = np.cos(2 * np.pi * np.outer(np.arange(64), range(5)) / 63) @ [0.216, -0.417, 0.277, -0.084, 0.007]
CONVOLUTIONS = (
    f"a = Conv <strides = [16], pads = [8,8]> (x, re)  b = Conv <strides = [16], pads = [8,8]> (x, im)  {POWER}"
)


@pytest.mark.parametrize(
    ("length", "taper", "bins"),
    [(64, hann(64), None), (64, hann(50), None), (60, np.ones(60), 30), (45, hann(45), None), (64, FLAT_TOP, None)],
)
def test_two_convolutions_become_one_transform(length, taper, bins):
    re, im = waves(length, taper, bins)
    graph = check(audio_model(CONVOLUTIONS, (2, 1, 130), re=re[:, None], im=-im[:, None]), 1e-3)
    [transform] = transforms(graph)
    assert (transform.kind, transform.length) == ("power", length) and "Conv" not in kinds(graph)
    np.testing.assert_allclose(np.abs(transform.taper), np.abs(taper), atol=1e-6)


@pytest.mark.parametrize(
    ("length", "bins", "noise"), [(64, None, 1e-5), (64, 4, 0), (8, None, 0), (61, None, 0)], ids=str
)
def test_a_trained_basis_stays_and_so_does_one_that_is_less_work(length, bins, noise):
    re, im = (each[:, None] + noise * normal(len(each), 1, length) for each in waves(length, hann(length), bins))
    assert not transforms(check(audio_model(CONVOLUTIONS, (1, 1, 130), re=re, im=im), 1e-3))


def test_a_basis_stays_where_floats_are_banned_and_its_transform_would_need_them():
    re, im = waves(64, hann(64))
    ending = "p = Add(aa, bb)  m = Abs(a)  s = Add(p, m)  r = Add(s, two)  y = Log(r)"
    model = audio_model(CONVOLUTIONS.replace("y = Add(aa, bb)", ending), (1, 1, 130), re=re[:, None], im=im[:, None])
    assert transforms(check(model, 1e-3))
    built = api.compile_model(model, "host", api.Options(calibrate=normal(16, 1, 130) / 4, integer_only=True))
    assert built.report.arithmetic == "integer" and not transforms(built.graph)


@pytest.mark.parametrize("along", ["rows", "columns"])
def test_a_stacked_basis_along_either_axis_of_an_image(along):
    basis = np.concatenate(waves(32, hann(32)))[:, None, None]
    strides, shape = ([1, 8], (1, 1, 3, 70)) if along == "columns" else ([8, 1], (1, 1, 70, 3))
    weights = basis if along == "columns" else basis.swapaxes(2, 3)
    convolved = f"s = Conv <strides = {strides}> (x, w)"
    power = check(audio_model(f"{convolved}  a, b = Split <axis = 1, num_outputs = 2> (s)  {POWER}", shape, w=weights))
    bins = check(audio_model(f"{convolved}  y = Identity(s)", shape, w=weights))
    assert [transforms(each)[0].kind for each in (power, bins)] == ["power", "forward"]


@pytest.mark.parametrize(("step", "expected"), [(1, "Fourier"), (2, "Slice Fourier")])
def test_products_with_gathered_frames_read_the_signal_in_place(step, expected):
    re, im = waves(32, np.ones(32))
    places = 5 * (step - 1) + 12 * np.arange(6)[:, None] + np.arange(32)
    body = f"f = Gather <axis = 1> (x, places)  t = Mul(f, taper)  a = MatMul(t, re)  b = MatMul(t, im)  {POWER}"
    graph = check(audio_model(body, (2, 100), places=places, taper=hann(32), re=re.T, im=im.T))
    assert kinds(graph).replace("Reshape", "").split() == expected.split()


def test_frames_at_uneven_places_are_still_gathered():
    places = np.array([0, 8, 20])[:, None] + np.arange(16)
    body = "f = Gather <axis = 1> (x, places)  u = Unsqueeze(f, last)  y = DFT <onesided = 1> (u)"
    assert "Gather" in kinds(check(audio_model(body, (1, 40), places=places)))


@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 32), 2), ((1, 32, 3), 1)])
def test_an_accelerometers_spectrum_takes_its_taper_and_loses_its_root(shape, axis):
    body = """t = Mul(x, taper)  u = Unsqueeze(t, last)  s = DFT <onesided = 1> (u, , axis)
        m = ReduceL2 <keepdims = 0> (s, last)  y = Pow(m, two)"""
    graph = check(audio_model(body, shape, taper=hann(32).reshape(-1, *[1] * (2 - axis)), axis=axis))
    assert set(kinds(graph).split()) <= {"Fourier", "Reshape", "Transpose"}


def test_a_spectrum_divided_as_a_complex_number_joins_the_taper():
    body = """s = STFT(x, hop, taper)  r, i = Split <axis = 3, num_outputs = 2> (s)
        rc = Mul(r, c)  id = Mul(i, d)  ic = Mul(i, c)  rd = Mul(r, d)  re = Add(rc, id)  im = Sub(ic, rd)
        z = Concat <axis = 3> (re, im)  q = Div(z, norm)  y = ReduceL2(q, last)"""
    real, turned = (audio_model(body, (1, 60), hop=8, taper=hann(16), c=3.0, d=d, norm=9.0) for d in (0.0, 1.0))
    assert kinds(check(real)).replace(" Reshape", "") == "Fourier Formula"
    assert transforms(check(turned))[0].kind == "forward"


def largest_table(graph):
    weights = [node.op.weights.size for node in graph.nodes if isinstance(node.op, Conv)]
    return max([*weights, *(t.count for node in graph.nodes for t in node.inputs if t.value is not None)])


@pytest.mark.parametrize(
    "model",
    [
        istft_denoiser(frames=40),
        istft_denoiser(hop=16, frames=40, centred=True),
        istft_denoiser(hop=12, frames=40, centred=True),
        conv_denoiser(),
        conv_denoiser(length=45, size=45, hop=45, batch=2),
    ],
)
def test_the_way_back_is_an_fft_and_a_filter(model):
    graph = check(model)
    assert [transform.kind for transform in transforms(graph)] == ["forward", "to real"]
    assert "Accumulate" not in kinds(graph) and largest_table(graph) < 300


@pytest.mark.filterwarnings("error")
def test_an_envelope_whose_inverse_is_beyond_float32_stays_a_divisor():
    model = istft_denoiser()
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == "envelope")
    stored.raw_data = np.float32(1e-40).tobytes() + stored.raw_data[4:]
    graph = api.compile_model(model, "host", api.Options()).graph
    assert all(np.isfinite(t.value).all() for node in graph.nodes for t in node.inputs if t.value is not None)


def test_a_real_mask_is_one_product():
    graph = check(istft_denoiser(hop=16, centred=True))
    assert [node.op.function for node in graph.nodes if isinstance(node.op, Elementwise)] == ["add", "mul"]
    assert "Concat" not in kinds(graph)


@pytest.mark.parametrize(
    "summing",
    ["y = Col2Im <strides = [1,8]> (f, image, block)", "y = ConvTranspose <strides = [8], pads = [3,5]> (f, eye)"],
)
def test_whole_spectra_times_two_bases_are_folded(summing):
    re, im = (each.T[..., None] for each in waves(64, hann(64) / 64, bins=64))
    body = f"a, b = Split <axis = 1, num_outputs = 2> (x)  p = Conv(a, re)  q = Conv(b, im)  f = Add(p, q)  {summing}"
    eye = np.eye(64, dtype=np.float32)[:, None]
    graph = check(audio_model(body, (2, 128, 5), re=re, im=im, image=[1, 96], block=[1, 64], eye=eye))
    assert [transform.kind for transform in transforms(graph)] == ["to real"] * 2 and "Accumulate" not in kinds(graph)


def test_a_product_with_every_part_in_order_leaves_the_bins_to_its_sibling():
    re, im = waves(64, hann(64))
    body = "a = MatMul(x, parts)  b = MatMul(x, re)  y = Concat <axis = 2> (a, b)"
    assert transforms(check(audio_model(body, (1, 5, 64), parts=np.stack([re.T, im.T], 2).reshape(64, -1), re=re.T)))


@pytest.mark.parametrize(
    ("choice", "kind"),
    [
        ("c = Slice(s, zero, last, one)", "power"),  # as Whisper drops its last frame
        ("c = Gather <axis = 2> (s, bins)", "power"),
        ("c = Gather <axis = 1> (s, bins)", "forward"),
        ("c = Slice(s, one, far, zero)", "forward"),
    ],
)
def test_frames_and_bins_may_be_chosen_before_they_are_squared(choice, kind):
    body = f"s = STFT(x, hop, taper)  {choice}  t = Transpose <perm = [0,2,1,3]> (c)  y = ReduceL2(t, last)"
    graph = check(audio_model(body, (2, 80), hop=8, taper=hann(16), bins=[7, 2, 2, 5]))
    assert transforms(graph)[0].kind == kind
