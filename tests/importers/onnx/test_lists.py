"""NonMaxSuppression's bounded list, through the operators after it and out to the user."""

import numpy as np
import pytest

from onnx2c_edge import api, backend
from onnx2c_edge.errors import Refusal
from tests.models import load, normal, onnxruntime_outputs, parse, save

DATA = {"boxes": normal(4, 20, 4), "scores": normal(4, 2, 20) - np.float32([0, 1, 9, 0.5])[:, None, None]}
PICK = "at = Gather<axis=1>(rows, two)  all = Squeeze(boxes, zeros)  kept = Gather(all, at)"


def detector(tail, outputs="y"):
    return parse(
        f"(float[1,20,4] boxes, float[1,2,20] scores) => ({outputs})"
        f" {{ rows = NonMaxSuppression(boxes, scores, most, overlap, least)  {PICK}  {tail} }}",
        most=[5],
        overlap=[0.2],
        least=[0.4],
        two=2,
        zeros=[0],
        ones=[1],
        threes=[3],
        minus=[-1],
        half=0.5,
    )


@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(rows)",
        "y = Mul(kept, half)",
        "y = Slice(kept, zeros, threes, zeros)",
        "y = Slice(rows, ones, threes, ones)",
        "t = Transpose(kept)  y = Unsqueeze(t, zeros)",
        "s = GatherND(scores, rows)  c = Unsqueeze(s, ones)  y = Concat<axis=1>(kept, c)",
        "y = ReduceMax<keepdims=0>(kept, ones)",
    ],
)
def test_the_backend_gives_onnx_s_own_result(tail):
    model = detector(tail)
    for sample in (0, 1):
        feeds = {name: values[sample : sample + 1] for name, values in DATA.items()}
        [found], [expected] = backend.prepare(model, on="oracle").run(feeds), onnxruntime_outputs(model, feeds)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "tail",
    [
        "y = ReduceSum(kept, zeros)",
        "y = Shape(kept)",
        "y = Concat<axis=0>(kept, kept)",
        "y = Gather(kept, two)",
        "y = Slice(kept, zeros, minus, zeros)",
        "y = Softmax<axis=0>(kept)",
        "y = Reshape(kept, minus)",
        "s = SequenceConstruct(kept, kept)  y = ConcatFromSequence<axis=0>(s)",
    ],
)
def test_what_would_count_unused_rows_is_refused(tail):
    with pytest.raises(Refusal, match="how many boxes NonMaxSuppression keeps"):
        load(detector(tail))


def test_run_trims_to_the_longest_list_and_marks_the_rest(tmp_path):
    path = save(detector("", "rows, kept"), tmp_path)
    outputs = api.run(path, board="host", data={name: values[1:3] for name, values in DATA.items()}).outputs
    count = outputs["rows_count"][0]
    assert list(outputs) == ["rows", "kept", "rows_count"]
    assert 0 < count < 10
    assert (outputs["rows_count"][1], outputs["rows"].shape, outputs["kept"].shape) == (0, (2, count, 3), (2, count, 4))
    assert (outputs["rows"][1] == -1).all()
    assert not outputs["kept"][1].any()


@pytest.mark.parametrize(("calibrate", "arithmetic"), [(None, "float"), (DATA, "integer")])
def test_verify(calibrate, arithmetic, tmp_path):
    path, options = save(detector("", "rows, kept"), tmp_path), api.Options(calibrate=calibrate, name="net")
    verification = api.verify(path, board="host", data=DATA, options=options)
    assert verification.passed
    assert verification.report.arithmetic == arithmetic
    api.build(path, board="host", output=tmp_path / "out", options=options)
    assert "only the first net_output2(arena)[0] are valid" in (tmp_path / "out" / "net.h").read_text()
