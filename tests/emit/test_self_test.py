"""--self-test, for every kind of build. All share one program."""

import re

import numpy as np
import pytest

from examples.custom import model as custom_model
from examples.custom import plugin
from onnx2c_edge import api, oracle
from onnx2c_edge.compiler import stimulus
from onnx2c_edge.compiler.known_answer import known_answer
from onnx2c_edge.emit.self_test import self_test_flash, self_test_stack
from tests import small_models
from tests.emit import devices
from tests.emit.programs import write
from tests.models import load, normal, parse, save

IMAGES = parse(
    """(float[1,2,8,6] x) => (y) { a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  c = Conv(b, v)  d = Flatten(c)
        e = MatMul(d, u)  y = Softmax(e) }""",
    w=normal(4, 2, 3, 3) / 4,
    v=normal(4, 4, 3, 3) / 6,
    u=normal(96, 5) / 9,
)
FILTER = parse(
    """(float[1,5] h, float[1,3] x) => (float[1,5] next, y) {
        a = MatMul(x, u)  b = MatMul(h, v)  c = Add(a, b)  next = Tanh(c)  y = MatMul(next, w) }""",
    u=normal(3, 5) / 2,
    v=normal(5, 5) / 4,
    w=normal(5, 4),
)
CAUSAL = parse(
    "(float[1,3,7] x) => (y) { a = Conv(x, w)  b = Relu(a)  y = Conv<dilations=[2]>(b, v) }",
    w=normal(4, 3, 3) / 3,
    v=normal(6, 4, 3) / 3,
)
DETECTOR = parse(
    """(float[1,20,4] boxes, float[1,1,20] scores) => (y) {
        weighted = MatMul(scores, w)  rows = NonMaxSuppression(boxes, weighted, most, overlap, least)
        at = Gather<axis=1>(rows, two)  all = Squeeze(boxes, zeros)  kept = Gather(all, at)  y = Transpose(kept) }""",
    w=normal(20, 20),
    **{"most": [18], "overlap": [0.2], "least": [0.4], "two": 2, "zeros": [0]},
)
WORDS = parse(
    """(int64[6] words, double[6,1] gain) => (y, label) { a = Gather(table, words)  g = Cast<to=1>(gain)  b = Mul(a, g)
        c = MatMul(b, w)  y = Cast<to=11>(c)  label = ArgMax<axis=1>(c) }""",
    table=normal(9, 4),
    w=normal(4, 7),
)
MAIN = """#include <string.h>
#include "console.h"
%s
int skipped = -1;
static O2C_ALIGNED(16) uint8_t arena[8192];
#define TRY(test) (memset(arena, 0x35, sizeof arena), test)
/* Whether the weights are right, whether the test passes, and whether it does with the work of a layer left out. */
#define CHECK(name, layer, test) \\
    console_write(#name); \\
    console_write(name##_check_weights() ? " intact" : " damaged"); \\
    skipped = -1, console_write(TRY(test) ? " passes" : " fails"); \\
    skipped = layer, console_write(TRY(test) ? " passes\\n" : " fails\\n");
int main(void) { %s return 0; }
"""


def compile_one(folder, board, name, model, **options):
    path = model if isinstance(model, type(folder)) else save(model, folder)
    return api.compile_model(path, board, api.Options(name=name, self_test=True, **options))


def builds(folder, board):
    custom_model.write(folder)
    images = {"calibrate": normal(8, 2, 8, 6)}
    kinds = {
        "pushed": (IMAGES, images | {"push_rows": True, "io_layout": "nhwc", "step_budget": 20_000}),
        "narrow": (IMAGES, images | {"weights": "int3", "optimize": "size"}),
        "hybrid": (IMAGES, {"weights": "int8", "step_budget": 200_000}),
        "stateful": (FILTER, {"states": {"h": "next"}}),
        "streamed": (CAUSAL, {"calibrate": normal(8, 3, 7), "precision": "int16", "stream": True}),
        "custom": (folder / "spread.onnx", {"calibrate": folder / "spread.npz", "operators": plugin.OPERATORS}),
        "listed": (DETECTOR, {"calibrate": {"boxes": normal(8, 20, 4), "scores": normal(8, 1, 20)}}),
        "typed": (WORDS, {}),
    }
    return {name: compile_one(folder, board, name, model, **options) for name, (model, options) in kinds.items()}


def heaviest(compiled):
    """A layer's number, and the bytes of the largest of its constants."""
    arrays = [(n, c.values) for n, layer in enumerate(compiled.plan.layers, 1) for c in layer.kernel.constants]
    number, values = max(arrays, key=lambda each: each[1].nbytes)
    return number, values.tobytes()


@pytest.mark.parametrize("board", ["host", "cortex-m4"])
def test_it_passes_and_catches_a_wrong_result_and_a_flipped_bit(tmp_path, board):
    built, checks = builds(tmp_path, board), []
    assert {each.report.arithmetic for each in built.values()} == {"integer", "float", "hybrid"}
    for name, compiled in built.items():
        skipping = "extern int skipped;\n#define LAYER(number, call) if (number != skipped) call"
        source = compiled.files[f"{name}.c"].replace("#define LAYER(number, call) call", skipping)
        write(compiled.files | {f"{name}.c": source}, tmp_path)
        state = f", &({name}_state){{{{0}}}}" * bool(compiled.report.state_bytes)
        checks.append(f"CHECK({name}, {heaviest(compiled)[0]}, {name}_self_test(arena{state}))")
    (tmp_path / "main.c").write_text(MAIN % ("\n".join(f'#include "{name}.h"' for name in built), "\n".join(checks)))
    program = devices.link(board, tmp_path, sorted(tmp_path.glob("*.c")))
    assert devices.printed(board, program) == [f"{name} intact passes fails" for name in built]

    # After linking, so a checksum that the compiler had worked out would not notice.
    image = program.read_bytes()
    for weights in {heaviest(compiled)[1] for compiled in built.values()}:
        assert weights in image
        image = image.replace(weights, weights[:-1] + bytes([weights[-1] ^ 1]))
    program.write_bytes(image)
    assert devices.printed(board, program) == [f"{name} damaged fails fails" for name in built]


@pytest.mark.parametrize("board", ["cortex-m0plus", "rv32imc"])
def test_what_it_adds_is_counted_and_is_neither_writable_nor_float(tmp_path, board):
    def sizes(files):
        devices.call(*devices.compiler(board), "-fstack-usage", "-c", "net.c", cwd=write(files, tmp_path))
        text, data, bss = devices.call(f"{tools}size", "net.o", cwd=tmp_path).splitlines()[1].split()[:3]
        assert (data, bss) == ("0", "0")
        return int(text), set(devices.call(f"{tools}nm", "-u", "net.o", cwd=tmp_path).split())

    tools = devices.compiler(board)[0].removesuffix("gcc")
    pushed = {"calibrate": normal(8, 2, 8, 6), "push_rows": True, "io_layout": "nhwc"}
    for model, options in ((IMAGES, pushed), (FILTER, {"states": {"h": "next"}})):
        plain = api.compile_model(save(model, tmp_path), board, api.Options(name="net", **options))
        tested = compile_one(tmp_path, board, "net", model, **options)
        (before, imports), (after, more_imports) = sizes(plain.files), sizes(tested.files)
        flash = tested.report.flash_bytes - plain.report.flash_bytes
        assert after - before <= flash == self_test_flash(tested.plan) <= after - before + 384
        assert more_imports == imports
        frames = re.findall(r"(?:self_test|run_on_noise)\S*\t(\d+)", (tmp_path / "net.su").read_text())
        stack = tested.report.stack_bytes - plain.report.stack_bytes
        assert 0 < sum(map(int, frames)) <= stack == self_test_stack(tested.plan)


def test_verify_runs_it(tmp_path, monkeypatch):
    model, options = small_models.quantized(tmp_path), api.Options(self_test=True)
    assert api.verify(model, board="host", options=options).passed
    monkeypatch.setattr("onnx2c_edge.compiler.known_answer.crc32", lambda _: 1)
    with pytest.raises(api.ToolError, match=r"quantized_self_test\(\) returned false"):
        api.verify(model, board="cortex-m4", options=options)


def test_a_flash_limit_sees_it(tmp_path):
    model = small_models.quantized(tmp_path)
    limit = api.check(model, board="cortex-m4", options=api.Options(optimize="size")).flash_bytes
    api.build(model, board="cortex-m4", output=tmp_path / "out", options=api.Options(flash=limit))
    with pytest.raises(api.Refusal, match=r"[Ff]lash"):
        api.build(model, board="cortex-m4", output=tmp_path / "out", options=api.Options(flash=limit, self_test=True))


def test_the_input_is_made_faint_enough_not_to_saturate():
    graph = load(parse("(float[1,40] x) => (y) { a = MatMul(x, w)  y = Softmax(a) }", w=normal(40, 8) * 2))
    [sample] = stimulus.samples(graph, stimulus.candidates(graph)[0])
    assert oracle.run(graph, [normal(1, 40)])[0].max() > 0.9
    assert oracle.run(graph, sample)[0].max() < 0.7


def test_a_label_that_hangs_on_rounding_is_not_tested():
    twins = np.repeat(normal(6, 1), 2, axis=1) * np.float32([1, 1 + 1e-6])
    text = """(float[1,6] x) => (close, clear, scores) {
        a = MatMul(x, twins)  close = ArgMax<axis=1>(a)  scores = MatMul(x, w)  clear = ArgMax<axis=1>(scores) }"""
    close, [clear], scores = known_answer("m", load(parse(text, twins=twins, w=normal(6, 3)))).outputs
    assert not close
    assert clear.low == clear.high == np.argmax([probe.low for probe in scores])
    largest = max(abs(probe.low + probe.high) / 2 for probe in scores)
    assert [probe.high - probe.low for probe in scores] == pytest.approx([0.002 * largest] * 3)

    only = parse("(float[1,6] x) => (y) { a = MatMul(x, twins)  y = ArgMax<axis=1>(a) }", twins=twins)
    with pytest.raises(api.Refusal, match="decided by how floats round"):
        known_answer("m", load(only))
