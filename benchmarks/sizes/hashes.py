"""What a table was measured on, so that a test can tell when it is stale. Comments don't count."""

import hashlib
import re
from collections.abc import Iterable

from onnx2c_edge import targets
from onnx2c_edge.resources import RUNTIME_C
from onnx2c_edge.templating import environment

_CALLERS = ("library/run.c.j2", "library/pausing.c.j2")
_COMMENT = re.compile(r"\{#.*?#\}|/\*.*?\*/", re.DOTALL)
_HELPER = re.compile(r"^(?:O2C_INLINE|static inline) (?:[^\n]*\}$|.*?^\})", re.DOTALL | re.MULTILINE)


def hashes(templates: Iterable[str]) -> dict[str, str]:
    """Of the templates, of all that they include, and of the runtime's helpers."""
    engine, waiting = environment(*targets.__path__), [*templates, *_CALLERS]
    assert engine.loader
    runtime = "".join(path.read_text(encoding="utf-8") for path in sorted(RUNTIME_C.glob("*.h")))
    texts = {"runtime_c": "".join(_HELPER.findall(_COMMENT.sub("", runtime)))}
    while waiting:
        if (name := waiting.pop()) not in texts:
            texts[name] = _COMMENT.sub("", engine.loader.get_source(engine, name)[0])
            waiting += re.findall(r'\{% (?:from|include) "(.*?)"', texts[name])
    return {
        name: hashlib.sha256("".join(text.split()).encode()).hexdigest()[:8] for name, text in sorted(texts.items())
    }
