import pytest

from onnx2c_edge.errors import InputError
from onnx2c_edge.importers.onnx.operators import OPERATORS
from onnx2c_edge.profile import Profile, load_board, load_profile, profile_names

STORED = """format = 1
description = "Ours"
operators = ["Conv"]
types = ["int8"]
integer_only = true
ram = "2K"
flash = 5000
max_macs = 1_000
max_latency_ms = 2.5
max_energy_uj = 40
max_top1_loss = 0
min_top1 = 90
min_snr_db = 25
max_offloaded_bytes = 0
max_off_chip_bytes = 0
"""


def saved(folder, text, name="ours.toml"):
    (folder / name).write_text(text)
    return folder / name


def test_a_file_of_format_1_keeps_its_meaning(tmp_path):
    wanted = Profile(frozenset({"Conv"}), frozenset({"int8"}), 2048, 5000, True, 1000, 2.5, 40, 0, 90, 25, 0, 0, "Ours")
    assert load_profile(saved(tmp_path, STORED)) == wanted
    in_a_table = STORED.replace("\n", "\n[profile]\n", 1)
    assert load_profile(saved(tmp_path, in_a_table)) == wanted
    assert load_board(saved(tmp_path, f'extends = "cortex-m4"\n{in_a_table}')).profile == wanted


def test_the_profiles_that_ship_are_pinned_and_list_real_operators():
    assert profile_names() == ["always-on", "application-processor", "microcontroller", "real-time", "sensor-node"]
    assert all(load_profile(name).description for name in profile_names())
    assert load_profile("always-on").operators <= OPERATORS


def test_a_file_replaces_the_keys_of_the_one_it_extends(tmp_path):
    saved(tmp_path, 'extends = "sensor-node"\nram = "48K"', "base.toml")
    found = load_profile(saved(tmp_path, 'extends = "base.toml"\ninteger_only = false'))
    assert (found.ram, found.flash, found.integer_only, found.extends) == (48 << 10, 128 << 10, False, None)


def test_of_two_limits_the_stricter_holds():
    one = Profile(frozenset("AB"), ram=10, min_top1=80, max_top1_loss=0, integer_only=True)
    other = Profile(frozenset("BC"), ram=20, min_top1=90, max_top1_loss=3, flash=5)
    wanted = Profile(frozenset("B"), ram=10, min_top1=90, max_top1_loss=0, integer_only=True, flash=5)
    assert one.tightened(other) == other.tightened(one) == wanted


def test_a_board_that_extends_a_profile_gains_no_memory(tmp_path):
    small = load_board("stm32f103").profile
    text = 'extends = "stm32f103"\n[profile]\nextends = "microcontroller"\nmax_macs = 7'
    found = load_board(saved(tmp_path, text)).profile
    assert (found.ram, found.flash, found.max_macs, found.max_offloaded_bytes) == (small.ram, small.flash, 7, 0)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_latency = 5", "Did you mean max_latency_ms?"),
        ('extends = "sensor"', "Did you mean sensor-node?"),
        ('extends = "ours.toml"', "extends itself"),
        ("extends = 4", "one name in quotes"),
        ('profile = "sensor-node"', 'write extends = "NAME"'),
        ("format = 2\nram = 1", "its format is 2"),
        ("format = 1", "sets no limit"),
        ("ram = 1\n[profile]\nram = 2", "sets ram both"),
        ("min_top1 = 101", "min_top1"),
        ("min_snr_db = nan", "min_snr_db can't be nan"),
        ("max_latency_ms = 0", "max_latency_ms"),
        ('max_latency_ms = "5 ms"', "max_latency_ms"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, said):
    with pytest.raises(InputError, match=r"profile file .*ours\.toml") as error:
        load_profile(saved(tmp_path, text))
    assert said in str(error.value)
