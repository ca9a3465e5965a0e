import numpy as np
import pytest

from onnx2c_edge import data
from onnx2c_edge.errors import InputError

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_every_way_that_numpy_saves(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(VALUES.astype(">f8")))
    np.savez(tmp_path / "b.npz", VALUES)
    np.savez_compressed(tmp_path / "c.npz", x=VALUES)
    for path in tmp_path.iterdir():
        (array,) = data.read(path).arrays.values()
        np.testing.assert_array_equal(array, VALUES)


def test_any_output_name_can_be_written(tmp_path):
    arrays = {"file": VALUES, "dense/BiasAdd:0": VALUES + 1}
    data.write(tmp_path / "y.npz", arrays)
    np.testing.assert_equal(dict(np.load(tmp_path / "y.npz")), arrays)
    assert [path.name for path in tmp_path.iterdir()] == ["y.npz"]
    with pytest.raises(InputError, match="can't write"):
        data.write(tmp_path / "absent" / "y.npz", arrays)


def test_pickles_and_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", x=np.array([{}], object))
    np.savez(tmp_path / "cut.npz", x=VALUES)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "cut.npz").read_bytes()[:100])
    (tmp_path / "text.npz").write_text("1,2,3\n")
    (tmp_path / "empty.npy").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} is not a complete"):
            data.read(path)
    with pytest.raises(InputError, match="No such file"):
        data.read(tmp_path / "absent.npz")
