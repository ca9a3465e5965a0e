import numpy as np
import pytest

from onnx2c_edge import run
from onnx2c_edge.errors import ToolError
from tests.run.libraries import GRAPH, library, sample

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]


def test_outputs_have_the_ports_shapes_and_types():
    first, second = run.on_host(library(), GRAPH, "net", [sample(), sample((7, 8, 9), -4)], flags=STRICT)
    np.testing.assert_array_equal(first[0], np.array([[-1, 2, -3]], np.int8), strict=True)
    np.testing.assert_array_equal(first[1], np.array(3, np.float32), strict=True)
    assert (second[0].tolist(), second[1]) == ([[-7, -8, -9]], -8)


def test_the_arena_holds_fresh_garbage_for_each_sample():
    stale = library("for (int i = 0; i < 3; i++) arena[4 + i] = arena[8 + i];")
    outputs = run.on_host(stale, GRAPH, "net", [sample()] * 3)
    assert len({output[0].tobytes() for output in outputs}) == 3


def test_the_sanitizer_sees_one_byte_past_the_arena():
    with pytest.raises(ToolError, match="global-buffer-overflow"):
        run.on_host(library("arena[4] = arena[11];"), GRAPH, "net", [sample()], flags=["-fsanitize=address"])


def test_a_compiler_error_is_shown():
    with pytest.raises(ToolError, match=r"(?s)building with gcc failed.*nonsense"):
        run.on_host(library("nonsense;"), GRAPH, "net", [sample()])


def test_a_crash_is_named():
    with pytest.raises(ToolError, match="the run on the host failed: Abort"):
        run.on_host(library("__builtin_abort();"), GRAPH, "net", [sample()])


def test_a_missing_compiler_gets_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="apt-get install --no-install-recommends gcc libc6-dev"):
        run.on_host(library(), GRAPH, "net", [sample()])
