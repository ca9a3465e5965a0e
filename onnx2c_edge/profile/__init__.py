"""Boards, what their profiles allow, and the check of a model against one."""

from onnx2c_edge.profile.board import Board, Core, Emulator, Profile, parse_size
from onnx2c_edge.profile.files import board_names, load_board
from onnx2c_edge.profile.limits import Need, check_limits

__all__ = ["Board", "Core", "Emulator", "Need", "Profile", "board_names", "check_limits", "load_board", "parse_size"]
