import msgspec
import pytest

from onnx2c_edge.errors import Refusal
from onnx2c_edge.profile import Need, Profile, check_limits, load_board
from tests.planner.graphs import residual_network
from tests.run.libraries import GRAPH


def board(**limits):
    return msgspec.structs.replace(load_board("cortex-m4"), profile=Profile(**limits))


def test_every_exceeded_limit_is_listed_at_once():
    with pytest.raises(Refusal, match=r"m.onnx does not fit the profile of cortex-m4 \(3 problems\)") as refusal:
        check_limits(
            "m.onnx",
            GRAPH,
            board(types=frozenset({"int8"}), ram=1000, flash=2000),
            ram=Need(1001, {}),
            flash=Need(2001, {}),
        )
    assert [problem.where for problem in refusal.value.problems] == ['input "gain"', "RAM", "flash"]
    assert refusal.value.problems[1].reason == "the smallest plan needs 1,001 bytes, and the limit is 1,000"


def test_a_limit_may_be_reached():
    with pytest.raises(Refusal) as refusal:
        check_limits("m.onnx", GRAPH, board(ram=1000, flash=2000), ram=Need(1000, {}), flash=Need(2001, {}))
    assert [problem.where for problem in refusal.value.problems] == ["flash"]


def test_the_layers_that_take_the_most_are_named():
    sizes = dict(zip(residual_network().nodes, [100, 900, 600, 400], strict=False))
    assert Need(1000, sizes).holders() == 'node "n1" (Conv) with 900, node "n2" (Conv) with 600'
