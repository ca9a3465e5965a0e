"""Calls native code in a process of its own, so that a crash there becomes a message."""

import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from typing import TypeVar

from onnx2c_edge.errors import ToolError

_T = TypeVar("_T")


def apart(work: Callable[[], _T], tool: str) -> _T:
    """Its result or its exception. Only Linux can fork safely, so elsewhere this is a plain call."""
    if sys.platform != "linux":
        return work()
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of numpy's idle threads
        child = os.fork()
    if not child:
        try:
            os.close(source)
            with os.fdopen(sink, "wb") as pipe:
                pickle.dump(_outcome(work), pipe)
        finally:
            os._exit(0)
    os.close(sink)
    try:
        with os.fdopen(source, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status or not answer:
        cause = signal.strsignal(-status) if status < 0 else "no result"
        raise ToolError(f"{tool} crashed on this model ({cause}). Try another release of it.")
    outcome: _T | Exception = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _outcome(work: Callable[[], _T]) -> _T | Exception:
    try:
        return work()
    except Exception as error:  # the parent raises it
        return error
