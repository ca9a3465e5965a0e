"""Pools with windows that lie wholly in the padding, as a folded Pad leaves them."""

import pytest

from onnx2c_edge.graph import Window
from tests.kernels.bench import check, kernels_for
from tests.kernels.layers import pool, widened


def pools():
    for kind in ("average", "max"):
        yield pool(kind, (3, 4), 5, Window((2, 2), padding=(3, 1)), after=(3, 4))
        yield pool(kind, (2, 7), 16, Window((1, 6), (2, 3), padding=(2, 9)), after=(4, 10))
        yield pool(kind, (3, 2), 4, Window((2, 2), dilation=(2, 3), padding=(5, 6)), after=(6, 5))
    yield widened(pool("average", (2, 3), 4, Window((2, 2), padding=(3, 3))))
    yield pool("average", (2, 3), 4, Window((2, 2), padding=(3, 3)), zero_points=None)


@pytest.mark.parametrize("board", ["host", "cortex-m4", "cortex-m55", "cortex-a53", "xtensa-lx7"])
def test_every_variant_of_a_pool(board):
    on_host = board == "host"
    check(kernels_for(pools(), board, tuned=not on_host, every=True), board, host=on_host)
