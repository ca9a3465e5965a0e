import os
import signal

import pytest

from onnx2c_edge.errors import InputError, ToolError
from onnx2c_edge.importers.apart import apart


def test_the_result_comes_from_another_process():
    assert apart(os.getppid, "it") == os.getpid()


def test_an_error_is_raised_as_it_is():
    def fail():
        raise InputError("no data")

    with pytest.raises(InputError, match="no data"):
        apart(fail, "it")


def test_a_crash_becomes_a_message():
    with pytest.raises(ToolError, match=r"onnxruntime crashed on this model \(Killed\)"):
        apart(lambda: signal.raise_signal(signal.SIGKILL), "onnxruntime")
