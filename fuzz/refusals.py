"""What every campaign asks of a refusal."""

import re

from fuzz.cases import Failure
from onnx2c_edge.errors import Error, Refusal
from onnx2c_edge.importers.onnx import diagnosis

_FROM_PYTHON = re.compile(r"Traceback|object at 0x|\b(Key|Index|Type|Value|Attribute|Assertion)Error\b")
_BLAMES_THE_FILE = re.compile(r"is not a (valid \w+|TFLite) model|is damaged or cut short")


def is_sound(error: Error) -> bool:
    """It hides no exception, and each problem has a place, a reason and a way out."""
    if _FROM_PYTHON.search(str(error)):
        return False
    if not isinstance(error, Refusal):
        return True
    if any(isinstance(problem, diagnosis.Failure) for problem in error.problems):
        return False
    return bool(error.problems) and all(each.where and each.reason and each.remedy for each in error.problems)


def reasons_of(error: Error) -> list[str]:
    """For a valid model. They have no names and numbers, so that alike reasons are counted together."""
    if not is_sound(error) or _BLAMES_THE_FILE.search(str(error)):
        raise Failure("refusal", str(error))
    if isinstance(error, Refusal):
        texts = [f"{each.where}: {each.reason}" for each in error.problems]
    else:
        texts = [str(error).partition(". ")[0]]
    return list(dict.fromkeys(map(_general, texts)))


def _general(reason: str) -> str:
    nameless = re.sub(r'(node|tensor|input|output)? ?"[^"]*" ?', " ", reason).strip()
    return re.sub(r"\[[^]]*\]|(?<![\w-])-?\d[\d,.e+-]*", "N", nameless)[:140].lstrip(": ")
