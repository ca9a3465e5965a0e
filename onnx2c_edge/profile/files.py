"""Reading board files: the ones that ship, and the user's that extend them."""

import difflib
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from onnx2c_edge.errors import InputError
from onnx2c_edge.profile.board import Board, parse_size
from onnx2c_edge.resources import BOARDS

_FORMAT = 1


def board_names() -> list[str]:
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def load_board(name_or_path: str | PathLike[str]) -> Board:
    """The board that ships under this name, or the one in this .toml file."""
    is_file = not isinstance(name_or_path, str) or name_or_path.lower().endswith(".toml")
    path = Path(name_or_path) if is_file else _shipped(str(name_or_path))
    try:
        return msgspec.convert(_settings(path), Board)
    except OSError as error:
        raise InputError(f"can't read the board file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"the board file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"the board file {path} is not valid: {str(error).replace('`$.', '`')}.") from None


def _shipped(name: str) -> Path:
    names = board_names()
    if name not in names:
        nearest = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), names, 1))
        raise InputError(f'there is no board "{name}".{nearest} The boards are {", ".join(names)}.')
    return BOARDS / f"{name}.toml"


def _settings(path: Path) -> dict[str, Any]:
    """The file's keys, laid over those of the board that it extends."""
    own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if (version := own.pop("format", _FORMAT)) != _FORMAT:
        raise ValueError(f"its format is {version!r}, and this release of onnx2c-edge reads format {_FORMAT}")
    if not own.keys() & {"extends", "core"}:
        raise ValueError('it names no core. Add a line such as extends = "cortex-m4" above the first table')
    if isinstance(profile := own.get("profile"), dict):
        profile |= {key: parse_size(profile[key]) for key in ("ram", "flash") if key in profile}
    settings = _settings(_shipped(str(own.pop("extends")))) if "extends" in own else {}
    for key, value in ({"name": path.stem} | own).items():
        inherited = settings.get(key)
        settings[key] = inherited | value if isinstance(inherited, dict) and isinstance(value, dict) else value
    return settings
