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
