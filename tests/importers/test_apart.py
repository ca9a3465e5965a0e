import os
import signal
import time

import pytest

from onnx2c_edge.errors import InputError, ToolError
from onnx2c_edge.importers.apart import Crash, apart


def test_the_result_comes_from_another_process():
    assert list(apart(lambda: [os.getppid(), None], "it")) == [os.getpid(), None]


def test_an_error_is_raised_as_it_is():
    def fail():
        raise InputError("no data")

    with pytest.raises(InputError, match="no data"):
        list(apart(fail, "it"))


def test_a_crash_becomes_a_message():
    with pytest.raises(ToolError, match=r"onnxruntime crashed on this model \(Killed\)"):
        list(apart(lambda: signal.raise_signal(signal.SIGKILL), "onnxruntime"))


def test_an_early_end_is_not_taken_for_the_last_result():
    with pytest.raises(ToolError, match="exit status 0"):
        list(apart(lambda: (step() for step in (lambda: bytes(1 << 20), lambda: os._exit(0))), "it"))


def test_a_hang_is_stopped_and_becomes_a_message(monkeypatch):
    def hang():
        yield os.getpid()
        time.sleep(1000)

    results = apart(hang, "onnxruntime")
    monkeypatch.setattr("onnx2c_edge.importers.apart.LOOK_SECONDS", 0.01)
    child = next(results)
    monkeypatch.setattr("onnx2c_edge.importers.apart._SECONDS_FOR_A_RESULT", 0)
    with pytest.raises(Crash, match="onnxruntime was stopped after 0 s: it seems to hang"):
        next(results)
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
