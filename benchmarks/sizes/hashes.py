"""What a table was measured on, so that a test can tell when it is stale. Comments don't count."""

import hashlib
import inspect
import re
from collections.abc import Iterable

from onnx2c_edge import targets
from onnx2c_edge.kernels.footprint import traits
from onnx2c_edge.resources import RUNTIME_C
from onnx2c_edge.templating import environment

# These have no fit of their own, and are measured as part of something else.
_WITHIN = ("library/run.c.j2", "library/pausing.c.j2", "recurrent/activation.c.j2", "recurrent/curve.c.j2")
_COMMENT = re.compile(r"\{#.*?#\}|/\*.*?\*/", re.DOTALL)
_HELPER = re.compile(r"^(?:O2C_INLINE|static inline) (?:[^\n]*\}$|.*?^\})", re.DOTALL | re.MULTILINE)


def hashes(templates: Iterable[str]) -> dict[str, str]:
    """Of the templates, of all that they include, of the runtime's helpers, and of what counts their traits."""
    engine, waiting = environment(*targets.__path__), [*templates, *_WITHIN]
    assert engine.loader
    runtime = "".join(path.read_text(encoding="utf-8") for path in sorted(RUNTIME_C.glob("*.h")))
    texts = {"runtime_c": "".join(_HELPER.findall(_COMMENT.sub("", runtime)))}
    texts["traits"] = re.sub(r'(?s:""".*?""")|# .*', "", inspect.getsource(traits))
    while waiting:
        if (name := waiting.pop()) not in texts:
            texts[name] = _COMMENT.sub("", engine.loader.get_source(engine, name)[0])
            waiting += re.findall(r'\{% (?:from|include) "(.*?)"', texts[name])
    return {name: _digest(text) for name, text in sorted(texts.items())}


def _digest(text: str) -> str:
    """Traits depend on margins and on spaces, but not on empty lines."""
    lines = filter(None, map(str.rstrip, text.splitlines()))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]
