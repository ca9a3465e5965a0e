from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge import data
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Node, Origin, Reshape
from onnx2c_edge.graph.ports import Labels
from tests.data.test_items import taking

CLEAN = "a,b,c,label\n5.5,-3.25,1400,0\n4,3.5,1.5,2\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, graph=None):
    (path := tmp_path / "Samples.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    dataset, graph = data.read(path), graph or taking("x", shape=(1, 3, 1))
    samples = dataset.samples(graph)
    return np.ravel(samples).tolist(), dataset.labels(graph, len(samples))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (CLEAN, [0, 2]),
        (GERMAN, [0, 2]),
        (f"sep=;\n{GERMAN}".replace("a;", "Länge;").encode("cp1252"), [0, 2]),
        (CLEAN.replace(",", "\t").upper().replace("\n", "\r\n").encode("utf-8-sig"), [0, 2]),
        (f"Export of 2024,,,\n\n{CLEAN},,,\n\n{CLEAN.split()[0]}", [0, 2]),
        ('Class, a, b, c\n0, "5,5", "-3,25", 1400\n2, 4, "3,5", "1,5"', [0, 2]),
        (",0,1,2,target\n0,5.5,-3.25,1400,0\n1,4,3.5,1.5,2", [0, 2]),
        (",0,1,2\n0,5.5,-3.25,1400\n1,4,3.5,1.5", None),
        ("0,1,2\n5.5,-3.25,1400\n4,3.5,1.5", None),
        ("# x y z\n5.5e+00 -3.25  1.4e3\n4. 3.5 1.5 \n", None),
        ("5.5,-3.25,1400,cat\n4,3.5,1.5,dog", None),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_samples(tmp_path, text, labels):
    np.testing.assert_equal(read(tmp_path, text), ([5.5, -3.25, 1400, 4, 3.5, 1.5], labels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("label", "quality"), '4 columns of numbers, and input "x" needs 3 .* head it "label"'),
        (CLEAN.replace("3.5", "NaN"), 'line 3: column "b" has "NaN"'),
        (CLEAN.replace("3.5", ""), 'line 3: column "b" is empty'),
        (CLEAN.replace("3.5", "3,5"), "line 3 has 5 columns"),
        (CLEAN.replace("3.5,", ""), "line 3 has 3 columns"),
        (CLEAN.replace("1400", '"1,400"'), 'line 2 has "1,400", so a mark may set off decimals or thousands'),
        ("1;2;1,400\n4;5;6", "decimals or thousands"),
        ("1;2;1.400\n4;5;6", "decimals or thousands"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("day,a,b,c\nMon,1,2,3\nTue,4,5,6\nTotal,5,7,9", 'line 4 starts with "Total"'),
        ("a,b,c\n1,,\n4,5,6", 'line 2: column "b" is empty'),
        ("a,b,c\n", "no rows of numbers"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_an_empty_cell_is_nan_for_a_model_that_takes_missing_values(tmp_path):
    graph = taking("x", shape=(1, 3))
    x = graph.inputs[0].tensor
    graph = replace(graph, nodes=(Node(Reshape(), (x,), replace(x), (Origin("fill", "Imputer"),)),))
    np.testing.assert_equal(read(tmp_path, CLEAN.replace("3.5", ""), graph)[0][3:], [4, np.nan, 1.5])


@pytest.mark.parametrize("above", ["", "a,b,c\n", "Export,,\na,b,c\n"])
def test_first_rows_that_are_mostly_missing_are_samples(tmp_path, above):
    (path := tmp_path / "rolling.csv").write_text(f"{above}NaN,NaN,NaN\n1,,\n4,5,6\n")
    np.testing.assert_equal(data.read(path).arrays["arr_0"], [[np.nan] * 3, [1, np.nan, np.nan], [4, 5, 6]])


def test_a_column_goes_by_its_first_value_however_far_down(tmp_path):
    (path := tmp_path / "sparse.csv").write_text("a,rare,note,b,\n" + "1,,,2,\n" * 80 + "3,4,late,5,\n")
    np.testing.assert_equal(data.read(path).arrays["arr_0"][-2:], [[1, np.nan, 2], [3, 4, 5]])


def test_several_inputs_take_the_columns_of_their_names(tmp_path):
    assert read(tmp_path, CLEAN, taking("C", "a", shape=(1, 1)))[0] == [1400, 5.5, 1.5, 4]
    with pytest.raises(InputError, match='no column named "d"'):
        read(tmp_path, CLEAN, taking("a", "d", shape=(1, 1)))


def test_a_note_below_the_table_is_quoted(tmp_path):
    with pytest.raises(InputError, match=r'line 4 has 1 columns.*Remove "```"'):
        read(tmp_path, CLEAN + "```\n")


def test_a_column_of_labels_that_is_empty_gives_none(tmp_path):
    assert read(tmp_path, "a,b,c,label\n1,2,3,\n4,5,6,\n") == ([1, 2, 3, 4, 5, 6], None)


@pytest.mark.parametrize(("first", "second", "classes"), [(30, 10, [2, 0]), (2, 1, [2, 1])])
def test_labels_in_digits_are_the_models_own_names_if_it_has_them_all(tmp_path, first, second, classes):
    graph = taking("x", shape=(1, 1))
    graph = replace(graph, outputs=(replace(graph.outputs[0], labels=Labels(("10", "20", "30"))),))
    np.testing.assert_equal(read(tmp_path, f"a,label\n0.5,{first}\n1.5,{second}", graph)[1], classes)
