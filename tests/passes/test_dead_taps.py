"""Weights that only ever meet padding are dropped."""

import pytest

from onnx2c_edge.graph import Conv
from tests.models import check, normal, single


@pytest.mark.parametrize(
    ("size", "taps", "attributes", "left"),
    [
        ([1], [3], {"pads": [1, 1]}, 1),
        ([2], [3], {"pads": [1, 1], "strides": [2]}, 2),
        ([2], [3], {"pads": [1, 1]}, 3),
        ([3], [9], {"pads": [8, 0]}, 3),
        ([4], [3], {"pads": [8, 8], "dilations": [8]}, 1),
        ([2], [2], {"pads": [3, 0], "dilations": [4]}, 2),  # its second tap alone would start inside the image
        ([1], [2], {"pads": [2, 3], "strides": [4]}, 1),  # every window misses the image
        ([1, 5], [3, 3], {"pads": [1, 1, 1, 1]}, 3),
        ([2, 2], [7, 5], {"pads": [3, 2, 3, 2], "group": 2}, 9),
    ],
)
def test_the_window_shrinks_and_the_result_stays(size, taps, attributes, left):
    weights = normal(4, 2 // attributes.get("group", 1), *taps)
    graph = check(single("Conv", [1, 2, *size], weights, normal(4), **attributes))
    (conv,) = (node.op for node in graph.nodes if isinstance(node.op, Conv))
    assert conv.weights[0, ..., 0].size == left
