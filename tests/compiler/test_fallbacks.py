"""What a build tries where its first plan breaks a limit."""

import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import Refusal
from tests.models import normal, parse


def test_a_slow_plan_is_compared_with_a_fast_one_that_has_other_arenas(tmp_path):
    body = "a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, v)  y = GlobalAveragePool(c)"
    model = parse(f"(float[1,4,24,24] x) => (y) {{ {body} }}", w=normal(16, 4, 3, 3), v=normal(16, 16, 3, 3))
    (profile := tmp_path / "quick.toml").write_text("max_latency_ms = 0.001")
    options = api.Options(ram="48K", slow_ram="512K", profile=profile, optimize="size")
    with pytest.raises(Refusal, match="Even with --optimize speed it takes about"):
        api.check(model, board="stm32h743", options=options)


@pytest.mark.parametrize("memory", ["ram", "flash"])
def test_a_tight_budget_leaves_room_for_a_blob_and_a_self_test_together(memory):
    body = "a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  y = Conv<pads=[1,1,1,1]>(b, v)"
    model = parse(f"(float[1,4,12,12] x) => (y) {{ {body} }}", w=normal(16, 4, 3, 3), v=normal(4, 16, 3, 3))

    def needed(**budget):
        options = api.Options(replaceable=True, self_test=True, optimize="speed", **budget)
        return getattr(api.check(model, board="cortex-m4", options=options), f"{memory}_bytes")

    budget = needed() - 4  # the plan alone would fit this
    assert needed(**{memory: budget}) <= budget


def test_a_note_says_when_a_budget_takes_narrower_types():
    """The score never fires on its samples, so with no budget its layers are int16."""
    body = "c = Conv(x, w)  r = Relu(c)  a = GlobalAveragePool(r)  z = Conv(a, v, b)  y = Sigmoid(z)"
    model = parse(f"(float[1,4,200] x) => (y) {{ {body} }}", w=normal(4, 4, 3) / 3, v=normal(1, 4, 1), b=[-8.0])
    free, tight = (
        api.check(model, board="cortex-m4", options=api.Options(calibrate=normal(100, 4, 200), ram=ram))
        for ram in (None, 2500)
    )
    assert (free.inputs[0].dtype, tight.inputs[0].dtype) == ("int16", "int8")
    assert ["narrower types" in " ".join(each.notices) for each in (free, tight)] == [False, True]
