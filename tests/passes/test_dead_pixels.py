from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Graph, Port, Window
from onnx2c_edge.passes.dead_pixels import remove_dead_pixels
from tests.kernels import layers

SAME = Window((3, 3), padding=(1, 1))


def conv(side, window=SAME):
    return layers.conv((side, side), 2, 2, window)


def pool(side, taps, kind="max", after=(0, 0)):
    return layers.pool(kind, (side, side), 2, Window((taps, taps), (taps, taps)), after=after)


def sides(*layers_and_sources, outputs=(-1,)):
    """Each layer reads the output of the one at its index, or else the input. Also compares the results."""
    source, nodes = layers_and_sources[0][0].inputs[0], []
    for node, index in layers_and_sources:
        nodes.append(replace(node, inputs=(source if index is None else nodes[index].output,)))
    ports = [Port("p", t.shape, t.dtype, t) for t in (source, *(nodes[index].output for index in outputs))]
    graph = Graph(tuple(ports[:1]), tuple(ports[1:]), tuple(nodes))
    result, sample = remove_dead_pixels(graph), [np.random.default_rng(0).integers(-128, 128, source.shape, np.int8)]
    for ours, wanted in zip(oracle.run(result, sample), oracle.run(graph, sample), strict=True):
        np.testing.assert_array_equal(ours, wanted)
    return [node.output.shape[1] for node in result.nodes]


def test_what_a_pool_leaves_over_is_not_computed():
    assert sides((conv(14), None), (pool(14, 3), 0)) == [12, 4]
    assert sides((conv(11), None), (pool(11, 2, "average"), 0)) == [10, 5]


def test_earlier_layers_shrink_too_but_keep_the_halo():
    assert sides((conv(8), None), (conv(8), 0), (pool(8, 3), 1)) == [7, 6, 2]


def test_every_reader_counts():
    assert sides((conv(11), None), (pool(11, 4), 0), (pool(11, 3), 0), outputs=(1, 2)) == [9, 2, 3]
    assert sides((conv(14), None), (pool(14, 3), 0), outputs=(0, 1)) == [14, 4]
    assert sides((conv(14), None), (pool(14, 3, after=(1, 1)), 0)) == [14, 5]


def test_small_savings_and_pointwise_layers_are_left():
    assert sides((conv(41), None), (pool(41, 2), 0)) == [41, 20]
    assert sides((conv(14, Window()), None), (pool(14, 3), 0)) == [14, 4]
