"""A board's features and reserved registers: what its file states, held against what its flags select."""

import json
from collections.abc import Iterable
from dataclasses import replace

from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.architecture import Isa
from onnx2c_edge.kernels.machine import Target
from onnx2c_edge.profile import Core
from onnx2c_edge.profile.settings import did_you_mean


def isa_of(core: Core, target: Target) -> Isa:
    """With every reserved register under its own name, and the flags that spare them."""
    architecture = target.architecture
    known, stated = architecture.features, frozenset(core.features or ())
    if unknown := sorted(stated.difference(known)):
        hint = did_you_mean(unknown[0], known) or _choices(known, target)
        raise InputError(f"core.features can't have {unknown[0]!r}.{hint}")
    assumed = target.needs if core.features is None else stated | target.needs.difference(known)
    isa = architecture.read(core, assumed)
    selected = [feature for feature in known if feature in isa.features]
    if core.features is not None and (differing := sorted(stated.symmetric_difference(selected))):
        says = f"has {differing[0]}, which core.flags don't select"
        if differing[0] in selected:
            says = f"lacks {differing[0]}, which core.flags select"
        raise InputError(f"core.features {says}. Change the flags, or write features = {json.dumps(selected)}.")

    wanted = [*core.reserved, *isa.reserved]
    if architecture.registers:
        wanted += [flag.removeprefix("-ffixed-") for flag in core.flags if flag.startswith("-ffixed-")]
    reserved = frozenset(_register(name, target) for name in wanted)
    clashes = tuple((macro, register) for macro, register in isa.clashes if register not in reserved)
    return replace(isa, reserved=reserved, flags=(*isa.flags, *architecture.fixing(reserved)), clashes=clashes)


def _register(name: str, target: Target) -> str:
    registers = target.architecture.registers
    for register, aliases in registers.items():
        if name.lower() in (register, *aliases):
            return register
    raise InputError(f"the register {name!r} can't be reserved.{_choices(registers, target)}")


def _choices(choices: Iterable[str], target: Target) -> str:
    return f" The choices for {target.name} kernels are {', '.join(choices) or 'none'}."
