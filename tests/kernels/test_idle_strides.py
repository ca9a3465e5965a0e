"""A stride along an axis with one output moves nothing, so a layer that has one may still be pointwise."""

import pytest

from onnx2c_edge.graph import Window
from tests.kernels.bench import check, kernels_for
from tests.kernels.layers import conv


@pytest.mark.parametrize("board", ["host", "cortex-m4", "cortex-m55", "cortex-a53", "xtensa-lx7"])
def test_a_convolution_of_one_column_or_row(board):
    layers = [conv((5, 1), 7, 6, Window(stride=(1, 2))), conv((1, 5), 8, 6, Window(stride=(3, 1)))]
    on_host = board == "host"
    check(kernels_for(layers, board, tuned=not on_host), board, host=on_host)
