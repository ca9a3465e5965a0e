"""Tables are matched by name, to each other and to the model."""

import numpy as np
import pytest

from onnx2c_edge import api
from tests.data.test_items import taking
from tests.data.test_tables import read
from tests.models import normal, parse, save

ROWS = normal(20, 3).round(3)


def outputs(folder, header, order=(0, 1, 2), calibrated="Länge,flow rate,rpm", encoding="utf-8"):
    def table(name, header, rows, encoding):
        np.savetxt(folder / name, rows, "%.3f", ",", header=header, comments="", encoding=encoding)
        return folder / name

    model = save(parse("(float[1,3] x) => (y) { y = MatMul(x, w) }", w=normal(3, 2)), folder)
    options = api.Options(calibrate=table("calib.csv", calibrated, ROWS, "utf-8"))
    data = table("data.csv", header, ROWS[:, order], encoding)
    assert api.check(model, board="host", data=data, options=options).accuracy.snr_db > 30
    return api.run(model, board="host", data=data, options=options).outputs["y"]


@pytest.mark.parametrize(
    "given",
    [
        {"header": "rpm,Länge,flow rate", "order": (2, 0, 1)},
        {"header": "RPM,FLOW_RATE,LÄNGE", "order": (2, 1, 0)},
        {"header": "rpm,Länge,flow rate", "order": (2, 0, 1), "encoding": "cp1252"},
        {"header": "rpm,spare,Länge,flow rate", "order": (2, 2, 0, 1)},
        {"header": "rpm,Länge,flow rate\n1/min,m,l/s", "order": (2, 0, 1)},
        {"header": "rpm,Länge,flow rate", "order": (2, 0, 1), "calibrated": "Länge,flow rate,rpm\nm,-,-"},
        {"header": ""},
        {"header": "a,b,c"},
        {"header": "a,b,c", "calibrated": ""},
        {"header": "A,A,b", "calibrated": "a,a,b"},
        {"header": "t,v-,T", "order": (1, 2, 0), "calibrated": "T,t,v-"},
        {"header": "v-,v+,w", "order": (1, 0, 2), "calibrated": "v+,v-,w"},
    ],
)
def test_data_is_read_in_the_order_of_the_calibration_table(tmp_path, given):
    np.testing.assert_array_equal(outputs(tmp_path, **given), outputs(tmp_path, "Länge,flow rate,rpm"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"header": "Länge,speed,rpm"}, 'lacks the calibration data\'s column "flow rate", and has "speed" besides'),
        ({"header": "rpm,Länge", "order": (2, 0)}, 'column "flow rate". Columns are matched by name'),
        ({"header": "a,b,a", "calibrated": "a,a,b"}, 'more than one column named "a"'),
    ],
)
def test_names_that_partly_differ_are_refused(tmp_path, given, message):
    with pytest.raises(api.InputError, match=message):
        outputs(tmp_path, **given)


def test_an_input_finds_the_column_that_its_exporter_renamed(tmp_path):
    graph = taking("sepal_length__cm_", "petal_width", shape=(1, 1))
    assert read(tmp_path, "Petal Width,unused,sepal length (cm)\n1,,2\n3,5,4\n", graph)[0] == [2, 1, 4, 3]
    with pytest.raises(api.InputError, match='2 columns named "petal_width"'):
        read(tmp_path, "petal width,petal width,sepal length (cm)\n1,3,2\n", graph)


def test_wide_inputs_take_numbered_columns(tmp_path):
    assert read(tmp_path, "b[1],a10,a9,b[0]\n4,2,1,3\n", taking("a", "b", shape=(1, 2)))[0] == [1, 2, 3, 4]


def test_a_column_of_another_input_is_no_numbered_one(tmp_path):
    with pytest.raises(api.InputError, match='no column named "co"'):
        read(tmp_path, "co_ppm,co2\n1,2\n", taking("co", "co2", shape=(1, 1)))
    assert read(tmp_path, "co2,co_0\n2,1\n", taking("co", "co2", shape=(1, 1)))[0] == [1, 2]
