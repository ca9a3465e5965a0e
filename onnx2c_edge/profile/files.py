"""Reading board files: the ones that ship, and the user's that extend them."""

import re
from functools import partial
from os import PathLike
from pathlib import Path

import msgspec

from onnx2c_edge.errors import InputError
from onnx2c_edge.profile.board import Board, Profile
from onnx2c_edge.profile.named import extended as extended_profile
from onnx2c_edge.profile.settings import Settings, did_you_mean, extended_file, read_toml
from onnx2c_edge.resources import BOARDS


def board_names() -> list[str]:
    """Of the bare cores and the real boards."""
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def core_names() -> list[str]:
    """Of the boards that are a core and no more."""
    return [name for name in board_names() if load_board(name).core.name == name]


def load_board(name_or_path: str | PathLike[str]) -> Board:
    """The board that ships under this name, or the one in this .toml file."""
    return _read(_locate(name_or_path, Path()), depth=0)


def _locate(name_or_path: str | PathLike[str], folder: Path) -> Path:
    if not isinstance(name_or_path, str) or name_or_path.lower().endswith(".toml"):
        return folder / name_or_path
    name, names = name_or_path.lower(), board_names()
    if name == "all":
        raise InputError("only the check command takes all boards at once. Name one; `onnx2c-edge boards` lists them.")
    if name not in names:
        hint = did_you_mean(name, names) or _described(name, names)
        raise InputError(
            f'there is no board "{name_or_path}".{hint} The boards are {", ".join(names)}. '
            "The name of a board file ends in .toml."
        )
    return BOARDS / f"{name}.toml"


def _described(word: str, names: list[str]) -> str:
    """As did_you_mean, for the boards whose descriptions have the word, such as a maker's name."""
    found = [name for name in names if word in re.findall(r"\w{4,}", load_board(name).description.lower())]
    return f" Did you mean {' or '.join(found)}?" if found else ""


def _read(path: Path, depth: int, ratio_has_stalls: bool = False) -> Board:
    """A file's `cycles_per_cost` already stands for the stalls, so it doesn't inherit those of a board that ships."""

    def complete(own: Settings) -> Settings:
        own = {"name": path.stem} | own
        if ratio_has_stalls and path.parent == BOARDS:
            own.pop("memory", None)
        if "extends" not in own:
            if not isinstance(core := own.get("core"), dict) or "name" not in core:
                raise ValueError('it names no core. Add a line such as extends = "cortex-m4" above the first table')
            _check_slow_ram_limit(own)
            return _with_named_profile(own, path, Profile())
        base = extended_file(own.pop("extends"), "cortex-m4", depth, partial(_locate, folder=path.parent))
        has_ratio = isinstance(chip := own.get("chip"), dict) and "cycles_per_cost" in chip
        board = _read(base, depth + 1, ratio_has_stalls or has_ratio)
        if base.parent == BOARDS:
            own["extends"] = base.stem
        if board.slow_ram:
            own = _limiting_all_ram(own)
        else:
            _check_slow_ram_limit(own)
        return _laid_over(board, _with_named_profile(own, path, board.profile))

    return read_toml(path, Board, "board file", complete, extra_keys=["extends"])


def _with_named_profile(own: Settings, path: Path, inherited: Profile) -> Settings:
    table = own.get("profile")
    return own | {"profile": extended_profile(table, path.parent, inherited)} if isinstance(table, dict) else own


def _limiting_all_ram(own: Settings) -> Settings:
    """A file that sets the RAM, and says nothing of the slow RAM that it inherits, means all that a model may take."""
    if isinstance(limits := own.get("profile"), dict) and "ram" in limits and "slow_ram" not in own:
        return own | {"profile": {"slow_ram": 0} | limits}
    return own


def _check_slow_ram_limit(own: Settings) -> None:
    """For a file that inherits no slow RAM."""
    if isinstance(limits := own.get("profile"), dict) and limits.get("slow_ram") and "slow_ram" not in own:
        raise ValueError("profile.slow_ram is only a limit, and the board has no slow RAM. Set slow_ram.size instead")


def _laid_over(base: Board, own: Settings) -> Settings:
    settings: Settings = msgspec.to_builtins(base)
    if isinstance(chip := own.get("chip"), dict) and chip.get("clock_mhz") not in (None, base.chip.clock_mhz):
        settings["chip"]["active_ma"] = None  # it was drawn at another clock
    if isinstance(core := own.get("core"), dict) and not core.keys().isdisjoint({"flags", "kernels"}):
        settings["core"]["features"] = None  # they were stated for other flags or kernels
    if "slow_ram" in own:
        settings["profile"]["slow_ram"] = None
        if base.slow_ram:
            settings["slow_ram"]["assumed"] = ""  # the file knows its own board
    for key, value in own.items():
        inherited = settings[key]
        settings[key] = inherited | value if isinstance(inherited, dict) and isinstance(value, dict) else value
    return settings
