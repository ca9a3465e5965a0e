import itertools
import tracemalloc

import numpy as np
import pytest

from onnx2c_edge import api, data
from onnx2c_edge.data import files, items, paging
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import FLOAT32, Graph, Port, Tensor
from tests import small_models as models

X, Y = np.arange(72, dtype=np.float32).reshape(12, 2, 3), np.arange(12) % 3


def taking(*names, shape=(1, 2, 3)):
    ports = tuple(Port(name, shape, FLOAT32, Tensor(name, shape)) for name in names)
    return Graph(ports, ports, ())


def assert_holds(source, labels=None):
    dataset, graph = data.read(source), taking("x")
    np.testing.assert_array_equal(np.concatenate([x for (x,) in dataset.samples(graph)]), X, strict=True)
    np.testing.assert_equal(dataset.labels(graph, len(X)), labels)


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (list(X), None),
        (X.tolist(), None),
        ([X[0].astype(np.uint8), *X[1:]], None),
        (lambda: ([x[None]] for x in X), None),
        (np.split(X, 3), None),
        (np.split(X, [5, 10]), None),
        ((X, Y), Y),
        (zip(X, Y.tolist(), strict=True), Y),
        (zip(X.tolist(), Y.tolist(), strict=True), Y),
        (zip(X, np.eye(3)[Y], strict=True), Y),
        (zip(np.split(X, 3), np.split(Y, 3), strict=True), Y),
        (zip(np.split(X, [5]), np.split(np.eye(3)[Y], [5]), strict=True), Y),
        ((({"x": x}, y) for x, y in zip(X, Y, strict=True)), Y),
        (({"x": x, "labels": y, "file": "a.png"} for x, y in zip(X, Y, strict=True)), Y),
        (((x, "cat") for x in X), None),
    ],
)
def test_every_form_of_iterable_gives_the_same_samples(source, labels):
    assert_holds(source, labels)


def test_a_tuple_gives_the_inputs_in_order_and_then_the_label():
    dataset, graph = data.read(zip(X, -X, Y, strict=True)), taking("a", "b")
    np.testing.assert_array_equal(dataset.samples(graph)[5], [X[5:6], -X[5:6]])
    np.testing.assert_array_equal(dataset.labels(graph, 12), Y)


@pytest.mark.parametrize("parts", [list(X), np.split(X, 4), np.split(X, [5, 10])])
def test_a_folder_is_read_in_natural_order(tmp_path, parts):
    for number, part in enumerate(parts, 8):
        np.save(tmp_path / f"clip{number}.npy", part)
    for stray in ("notes.txt", "._clip8.npy"):
        (tmp_path / stray).write_text("no array")
    assert_holds(tmp_path)
    np.save(tmp_path / "odd.npy", np.zeros(7))
    with pytest.raises(InputError, match=r"odd.npy has shape \[7\], and the first has"):
        data.read(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (iter([]), "can be read only once"),
        (itertools.repeat(X[0]), "has not ended after 20 items"),
        ([{"x": X[0]}, {"y": X[0]}], "item 1 has the fields"),
        ([X[0], None], "item 1 holds object values"),
        ([(X[0], 1), (X[0].T, 1)], r"item 1 has shape \[3, 2\]"),
        ([X[0], X[0, :1]], "differ in length"),
        ([[[1, 2], [3]]], "can't be made an array"),
        (7, "not int"),
    ],
)
def test_a_wrong_item_is_named(source, message, monkeypatch):
    monkeypatch.setattr(items, "_MOST_ITEMS", 20)
    with pytest.raises(InputError, match=message):
        data.read(source).samples(taking("x"))


def test_memory_does_not_grow_with_the_data(tmp_path, monkeypatch):
    for module in (paging, files):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1 << 16)
    values = np.arange(200, dtype=np.float64).repeat(5000).reshape(200, 5000)
    np.save(tmp_path / "a.npy", values)
    np.savez_compressed(tmp_path / "b.npz", values)
    for source in (*tmp_path.iterdir(), iter(values)):
        tracemalloc.start()
        firsts = [x.item(0) for (x,) in data.read(source).samples(taking("x", shape=(1, 5000)))]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert firsts == list(range(200)) and peak < values.nbytes / 8
    values[150, 7] = np.nan
    with pytest.raises(InputError, match="first in sample 150"):
        data.read(values).samples(taking("x", shape=(1, 5000)))


def test_a_generator_of_batches_fixes_dimensions_and_serves_many_builds(tmp_path):
    model = models.save(tmp_path / "m.onnx", "(float[N, T, 3] x) => (float[N, T, 3] y) { y = Add(x, x) }")
    options = api.Options(calibrate=zip(np.split(X, 3), np.split(Y, 3), strict=True))
    wanted = api.check(model, board="host", options=api.Options(calibrate=X))
    assert [api.check(model, board="host", options=options) for _ in range(2)] == [wanted, wanted]
