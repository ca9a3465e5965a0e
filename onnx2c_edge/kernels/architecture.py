"""What a target knows of its compilers' flags and macros."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from onnx2c_edge.profile import Core


@dataclass(frozen=True)
class Flag:
    """One that a build should pass, if its compiler accepts it and then defines all these macros."""

    text: str
    macros: tuple[str, ...]


@dataclass(frozen=True)
class Isa:
    """The instruction set that a board's flags select."""

    features: frozenset[str] = frozenset()  # with those that no board states, such as the base instruction set
    extensions: frozenset[str] = frozenset()  # that an emulator must have
    reserved: frozenset[str] = frozenset()  # by other flags than -ffixed-REGISTER
    flags: tuple[Flag, ...] = ()  # without which some compiler leaves a feature out
    is_core: str | None = None  # a preprocessor expression that holds in a compile for such a core
    may_be_core: str | None = None  # one that holds where the compiler's macros can't tell it from another
    wants: str = "gcc or clang"  # what such a compile needs to have all the features, in words


@dataclass(frozen=True, eq=False)
class Architecture:
    # Its second argument is the features to assume of a core that it doesn't know. It may raise InputError.
    read: Callable[[Core, frozenset[str]], Isa] = lambda _core, assumed: Isa(assumed)
    features: tuple[str, ...] = ()  # that a board may state
    registers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # that it may reserve, and their aliases
    macro: str = ""  # that every compiler for it defines

    def fixing(self, registers: Iterable[str]) -> tuple[Flag, ...]:
        """By each register's first alias, which both gcc and clang know."""
        return tuple(Flag(f"-ffixed-{self.registers[name][0]}", (self.macro,)) for name in sorted(registers))


def last_value(flags: Iterable[str], *prefixes: str) -> str | None:
    """What follows the prefix, in the last flag that has one of them."""
    values = [flag.removeprefix(prefix) for flag in flags for prefix in prefixes if flag.startswith(prefix)]
    return values[-1] if values else None
