from dataclasses import replace

import pytest

from onnx2c_edge import api
from onnx2c_edge.verify import summary
from onnx2c_edge.verify.noise import LayerNoise, layer_noise
from tests import small_models as models

CHAIN = """(float[N, 16] x) => (float[N, 16] d) {
    [first] a = MatMul(x, mix)
    [second] b = Relu(a)
    [middle] c = MatMul(b, other)
    [third] e = Relu(c)
    [last] d = MatMul(e, mix)
}"""


def chain(folder):
    other = models.normal(16, 16, seed=2)
    return models.save(folder / "chain.onnx", CHAIN, mix=models.normal(16, 16), other=other)


def test_the_layer_that_loses_is_named_even_where_all_share_a_name(tmp_path):
    x = models.normal(32, 16, seed=3)
    quantized = api.compile_model(chain(tmp_path), "host", api.Options(calibrate=x)).quantized
    samples = [[row.reshape(quantized.source.inputs[0].tensor.shape)] for row in x]
    healthy = layer_noise(quantized, samples)
    assert [layer.node for layer in healthy] == ["first", "middle", "last"]
    assert all(25 < layer.snr_db < 50 and layer.own_snr_db >= layer.snr_db for layer in healthy)

    def damaged(node):
        is_hit = node.macs and node.origins[0].name == "middle"
        return replace(node, op=replace(node.op, weights=node.op.weights // 2)) if is_hit else node

    built = replace(quantized.graph, nodes=tuple(map(damaged, quantized.graph.nodes)))
    first, middle, last = found = layer_noise(replace(quantized, graph=built), samples)
    assert (first, last.own_snr_db) == (healthy[0], healthy[2].own_snr_db)
    assert middle.own_snr_db == pytest.approx(5, abs=1) and last.snr_db < 8

    for graph in (quantized.source, built):
        for node in graph.nodes:
            object.__setattr__(node.output, "name", "same")
            object.__setattr__(node, "origins", ())
    nameless = layer_noise(replace(quantized, graph=built), samples)
    assert [layer.snr_db for layer in nameless] == [layer.snr_db for layer in found]


def test_verify_shows_the_layers_and_keeps_a_long_list_short(tmp_path):
    options = api.Options(calibrate=models.images())
    verification = api.verify(models.classifier(tmp_path), board="host", data=models.images(), options=options)
    assert [(layer.operator, layer.dtype) for layer in verification.layers] == [("Conv", "int8"), ("MatMul", "int8")]
    assert verification.layers[-1].snr_db - 6 < verification.comparisons[1].snr_db < verification.layers[-1].snr_db
    many = tuple(LayerNoise(f"n{n}", "Conv", "int8", 20, 30 + abs(n - 200.1)) for n in range(500))
    text = summary(replace(verification, layers=many))
    assert 'Most is lost in "n200" (30.1 dB), "n201"' in text and "16 of 500" in text and text.count("\n") < 30
