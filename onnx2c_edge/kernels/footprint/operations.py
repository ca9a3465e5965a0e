"""The operations in a function's C that some core leaves to the toolchain's routines, by the types of their operands.

Their names are such as "* float", "/ uint32_t", "int32_t to double", "expf" and "memset".
"""

import math
import re
from collections import Counter
from typing import NamedTuple

_ANY = re.compile(r"float|double|int64_t|mem[sc]|o2c_(widen|wrap|reflect|\w*power)| [/%] (?![248]\b)")
_TOKEN = re.compile(r"\d[\w.]*(?:(?<=e)[-+]\d+f?)?|\w+|, [<>=]=?,|<<=?|>>=?|\+\+|--|&&|\|\||[-+*/%&|^<>=!]=?|\S")
_TYPE = re.compile(r"u?int\w*_t|int|size_t|bool|float|double|void|o2c_(aligned_word|vector)")
_SKIPPED = frozenset("; { } ) ] , : const static union else return do break continue O2C_FUNCTION O2C_INLINE".split())  # noqa: SIM905
_LEVELS = "= += -= *= /= &= |= ^= <<= >>=, ?, ||, &&, |, ^, &, == !=, < <= > >=, << >>, + -, * / %"
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS.split(","), 1) for sign in signs.split()}
_PRECEDENCE |= {f", {sign},": 1 for sign in ("<", "<=", ">", ">=", "==")}  # between the operands of O2C_COMPARE
_RANKS = ("int32_t", "uint32_t", "int64_t", "uint64_t", "float", "double")
_REALS = _RANKS[-2:]
# The runtime's helpers: the type of the result, and what they do.
_HELPERS = {
    "o2c_at_least": ("float", "< float"),
    "o2c_at_most": ("float", "< float"),
    "o2c_quantize": ("int32_t", "/ float", "- float", "< float", "float to int32_t", "int32_t to float"),
    "o2c_expf": ("float", "* float", "* int64_t"),
    "o2c_logisticf": ("float", "+ float", "/ float", "* int64_t"),
    "o2c_tanhf": ("float", "+ float", "- float", "* float", "/ float", "* int64_t"),
    "o2c_widen": ("float", "* float", "uint32_t to float"),
    "o2c_from_ordinal": ("float",),
    "o2c_wrap": ("int32_t", "% int32_t"),
    "o2c_reflect": ("int32_t", "% int32_t"),
    "o2c_power": ("uint64_t", "* int64_t"),
    "o2c_signed_power": ("uint64_t", "* int64_t"),
    "o2c_multiply": ("int64_t",),
    "o2c_multiply_unsigned": ("uint64_t",),
}


class _Value(NamedTuple):
    type: str = "int32_t"  # a pointer's ends in a star
    number: float | None = None  # of a constant; NaN where it was not worked out


def operations(text: str) -> Counter[str]:
    """Those that gcc may put in their place have a count of 0."""
    if not _ANY.search(text):
        return Counter()
    for counter, end in re.findall(r"= 0; (\w+) < (\d+);", text):  # gcc knows that a counter stays below its end
        text = re.sub(rf"\b{counter} [/%] {end}\b", counter, text)
    reader = _Reader(text)
    found = reader.found
    if "float to double" in found:  # it works in float on values widened from float, where the result is the same
        found.update({name.replace("double", "float"): 0 for name in found if " to " not in name})
        if "sqrt" in found:
            found["sqrtf"] += 0
    if "(int64_t)" in text:  # and it converts a widened integer as it was before
        found.update({f"int32_t to {real}": 0 for real in _REALS if f"int64_t to {real}" in found})
    for real in reader.negated:  # it folds a sign into a sum or a difference, which turns one into the other
        if f"+ {real}" in found or f"- {real}" in found:
            found.update({f"+ {real}": 0, f"- {real}": 0})
    return found


class _Reader:
    """Follows declarations and expressions, which is all that types depend on, and skips the rest."""

    def __init__(self, text: str) -> None:
        self.found, self.negated = Counter[str](), set[str]()
        self._tokens, self._types = [";", ";", *reversed(_TOKEN.findall(text))], {"INFINITY": "float", "NAN": "float"}
        while len(self._tokens) > 2:
            if self._takes("for", "if", "while"):
                self._tokens.pop()
            elif _TYPE.fullmatch(self._tokens[-1]):
                self._declaration(self._tokens.pop())
            elif not self._takes(*_SKIPPED):
                self._expression()

    def _takes(self, *tokens: str) -> bool:
        return self._tokens[-1] in tokens and bool(self._tokens.pop())

    def _qualified(self, base: str) -> str:
        while self._tokens[-1] in ("*", "const"):
            base += self._tokens.pop().removeprefix("const")
        return base

    def _declaration(self, base: str) -> None:
        kind, name = self._qualified(base), self._tokens.pop()
        self._types[name] = kind + "*" if self._takes("[") else kind
        if self._takes("="):
            self._converted(self._expression(), kind)
        if self._takes(",", "(") and not (self._tokens[-1] == "const" or _TYPE.fullmatch(self._tokens[-1])):
            self._declaration(base)

    def _expression(self, least: int = 1) -> _Value:
        left = self._operand()
        while (level := _PRECEDENCE.get(self._tokens[-1], 0)) >= least:
            sign = self._tokens.pop()
            if sign == "?":
                chosen, _, other = self._expression(), self._tokens.pop(), self._expression(level)
                left = _Value(self._common(chosen, other))
            elif sign == "=":
                left = self._converted(self._expression(), left.type)
            else:
                sign = sign.strip(", ") if level > 1 or "," in sign else sign.removesuffix("=")
                left = self._binary(left, sign, self._expression(level + 1))
        return left

    def _listed(self) -> list[_Value]:
        """Up to the closing bracket."""
        values = [self._expression()]
        while self._tokens.pop() == ",":
            values.append(self._expression())
        return values

    def _operand(self) -> _Value:
        token = self._tokens.pop()
        if token == "(" and (self._takes("const") or _TYPE.fullmatch(self._tokens[-1])):
            kind, _ = self._qualified(self._tokens.pop()), self._tokens.pop()
            return self._converted(self._operand(), kind)
        if token in ("-", "!", "~", "++", "--", "&", "*", "sizeof"):
            value = self._operand()
            if token == "-":
                self.negated.add(value.type)
            kinds = {"*": value.type.removesuffix("*"), "&": value.type + "*", "!": "int32_t", "sizeof": "uint32_t"}
            return value._replace(type=kinds.get(token, value.type))
        if token == "{":  # a union's first member, which needs no conversion
            return self._listed()[0]._replace(number=0)
        if token == "(":
            value = self._listed()[-1]
        elif token[0].isdigit():
            value = _literal(token)
        elif self._takes("("):
            value = self._call(token, self._listed())
        else:
            value = _Value(self._types.get(token, "int32_t"), math.inf if token == "INFINITY" else None)
        while self._tokens[-1] in ("[", ".", "++", "--"):
            if (token := self._tokens.pop()) == "[":
                value, _ = _Value(value.type.removesuffix("*")), self._listed()
            elif token == ".":
                value = _Value(self._types.get(self._tokens.pop(), "int32_t"))
        return value

    def _call(self, name: str, arguments: list[_Value]) -> _Value:
        if name.startswith(("o2c_multiply", "o2c_rescale")) and "64" in arguments[0].type:
            self.found["* int64_t"] += 1
        if name.endswith("64_C"):
            return arguments[0]._replace(type=name.lower().replace("_c", "_t"))
        if name.lower().startswith("o2c_") or name in self._types or re.fullmatch(r"g\d\w*", name):
            kind, *done = _HELPERS.get(name, (self._types.get(name, "int32_t"),))
            self.found.update(done)
            return _Value(kind)
        self.found[name] += 1
        kind = "float" if name.endswith("f") and name != "erf" else "double"
        if name.startswith("pow") and any(each.number is not None for each in arguments):  # a square, or an inverse
            self.found.update({f"* {kind}": 0, f"/ {kind}": 0})
        return _Value(kind)

    def _converted(self, value: _Value, kind: str) -> _Value:
        if value.number is None and value.type != kind and (value.type in _REALS or kind in _REALS):
            self.found[f"{_promoted(value.type)} to {_promoted(kind)}"] += 1
            for narrow in {value.type, kind} & {"bool", "uint8_t", "uint16_t"}:  # known not to be negative
                self.found[f"{value.type} to {kind}".replace(narrow, "uint32_t")] += 0
        return _Value(kind, value.number)

    def _common(self, *values: _Value) -> str:
        if pointers := [value.type for value in values if value.type.endswith("*")]:
            return pointers[0]
        kind = max((_promoted(value.type) for value in values), key=_RANKS.index)
        for value in values:
            self._converted(value, kind)
        return kind

    def _binary(self, left: _Value, sign: str, right: _Value) -> _Value:
        if sign in ("&&", "||"):
            return _Value()
        kind = _promoted(left.type) if sign in ("<<", ">>") else self._common(left, right)
        is_test, is_constant = sign in ("<", "<=", ">", ">=", "==", "!="), None not in (left.number, right.number)
        if not is_constant:
            self.found.update(_done(left, sign, right, kind))
        return _Value() if is_test else _Value(kind, math.nan if is_constant else None)


def _done(left: _Value, sign: str, right: _Value, kind: str) -> dict[str, int]:
    numbers, by_shift = (left.number, right.number), right.number is not None and math.frexp(right.number)[0] == 0.5
    if kind in _REALS:
        if sign in ("==", "!="):
            return {f"== {kind}": 1} | ({f"< {kind}": 0, f"isnan {kind}": 0} if math.inf in numbers else {})
        doubles = (sign == "*" and 2 in numbers) or (sign == "/" and right.number == 0.5)
        sign = "<" if sign[0] in "<>" else "*" if sign == "/" and by_shift else sign
        return {f"{sign} {kind}": 1} | ({f"+ {kind}": 0} if doubles else {})
    if sign in ("/", "%"):
        unsigned = {f"{sign} uint32_t": 0} if left.type in ("uint8_t", "uint16_t") else {}  # known not to be negative
        return {} if by_shift else unsigned | {f"{sign} {kind}": 1}
    if "64" not in kind or kind.endswith("*"):
        return {}
    if sign in ("<<", ">>") and right.number is None:
        return {"<< int64_t": 1}
    return {"* int64_t" if sign == "*" else "+ int64_t": 1}


def _promoted(kind: str) -> str:
    return kind if kind in _RANKS else "uint32_t" if kind in ("size_t", "o2c_aligned_word") else "int32_t"


def _literal(text: str) -> _Value:
    if whole := re.fullmatch(r"(0x[0-9a-f]+|\d+)(u?)(l*)", text := text.lower()):
        number = int(whole[1], 16 if "x" in text else 10)
        return _Value(whole[2] + ("int64_t" if number >> 32 or whole[3] == "ll" else "int32_t"), number)
    return _Value("float" if text.endswith("f") else "double", float(text.rstrip("f")))
