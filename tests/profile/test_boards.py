"""Real boards, the user's that extend them, and the time and energy that follow from their figures."""

import re
from pathlib import Path

import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import InputError
from onnx2c_edge.profile import Memory, board_names, core_names, load_board
from onnx2c_edge.report import summary
from tests.models import normal, save, single

PARTS = sorted(set(board_names()) - set(core_names()))
MANUAL = (Path(__file__).parents[2] / "docs/boards.md").read_text("utf-8")


@pytest.fixture
def written(tmp_path):
    def write(text, name="mine.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def model(tmp_path):
    return save(single("MatMul", (1, 64), normal(64, 64)), tmp_path)


@pytest.mark.parametrize("name", PARTS)
def test_a_real_board_has_sources_and_stands_by_its_core_in_the_manual(name):
    board = load_board(name.upper())
    chip = board.chip
    assert board.name == name
    assert chip.sources
    assert board.emulator == load_board(board.core.name).emulator
    assert (chip.active_ma is None) == (chip.supply_volts is None)
    assert re.search(rf"^\|[^|]*`{board.core.name}`[^|]*\|.*`{name}`", MANUAL, re.MULTILINE)


def test_time_is_cost_over_clock_and_energy_is_time_by_power(model, written):
    mine = written('extends = "cortex-m4"\n[chip]\nclock_mhz = 50\nactive_ma = "4"\nsupply_volts = "2.5"')
    report = api.check(model, board=mine)
    assert report.clock_mhz == 50
    assert report.estimated_latency_ms == pytest.approx(report.estimated_cost / 50e6 * 1e3, rel=1e-3)
    assert report.estimated_energy_uj == pytest.approx(report.estimated_cost / 50e6 * 0.004 * 2.5 * 1e6, rel=1e-3)
    assert re.search(
        r"latency +about 0\.\d+ ms at 50 MHz \(an estimate\)\n +energy .* \(an estimate\)", summary(report)
    )


def test_one_key_corrects_time_and_energy(model, written):
    plain = api.check(model, board="nrf52840")
    slower = api.check(model, board=written('extends = "nrf52840"\nchip.latency_factor = 1.5'))
    assert slower.estimated_cost == plain.estimated_cost
    assert slower.estimated_latency_ms == pytest.approx(1.5 * plain.estimated_latency_ms, rel=1e-3)
    assert slower.estimated_energy_uj == pytest.approx(1.5 * plain.estimated_energy_uj, rel=1e-3)


@pytest.mark.parametrize("name", PARTS)
def test_a_ratio_over_the_basic_cost_does_not_count_the_stalls_twice(model, written, name):
    real = load_board(name)
    written(f'extends = "{name}"', "base.toml")
    report = api.check(model, board=written('extends = "base.toml"\nchip.cycles_per_cost = 2'))
    bare = api.check(model, board=written(f'extends = "{real.core.name}"\nchip.cycles_per_cost = 1', "bare.toml"))
    unit = "modelled cycles" if real.core.name in ("cortex-m0plus", "cortex-m3", "cortex-m4") else "instructions"
    assert (report.cost_unit, report.cost_has_stalls, report.estimated_cost) == (unit, False, bare.estimated_cost)
    assert report.estimated_latency_ms == pytest.approx(2 * bare.estimated_cost / real.chip.clock_mhz / 1e3, rel=1e-3)
    has_cycles = real.core.kernels != "neon"  # or else the ratio loses nothing
    assert any("chip.latency_factor" in notice for notice in report.notices) == has_cycles
    assert any("chip.latency_factor" in notice for notice in bare.notices) == (has_cycles and unit == "instructions")


def test_a_ratio_keeps_the_memory_that_the_users_own_files_state(written):
    written('extends = "stm32l4r5"\nmemory.wait_states = 3', "base.toml")
    board = load_board(written('extends = "base.toml"\nchip.cycles_per_cost = 2\nmemory.cache_bytes = 512'))
    assert board.memory == Memory(wait_states=3, cache_bytes=512)


def test_a_board_has_one_correction_and_not_both(written):
    written('extends = "stm32l4r5"\nchip.cycles_per_cost = 2', "base.toml")
    with pytest.raises(InputError, match="latency_factor takes the place of cycles_per_cost"):
        load_board(written('extends = "base.toml"\nchip.latency_factor = 1.1'))


@pytest.mark.parametrize(("core", "unit"), [("rv32imc", "modelled cycles"), ("e31", "instructions")])
def test_a_core_with_no_timing_table_counts_instructions(model, written, core, unit):
    assert api.check(model, board=written(f'extends = "rv32imc"\ncore.name = "{core}"')).cost_unit == unit


@pytest.mark.parametrize(
    ("text", "timed"),
    [
        ('extends = "cortex-m4"', False),
        ('extends = "host"\nchip = {clock_mhz = 3000, active_ma = 900, supply_volts = 5}', False),
        ('extends = "rp2040"', True),
        ('extends = "stm32f407"\nchip.clock_mhz = 84', True),
    ],
)
def test_no_estimate_is_made_from_a_figure_that_is_missing(model, written, text, timed):
    report = api.check(model, board=written(text))
    assert (report.estimated_latency_ms is not None, report.estimated_energy_uj) == (timed, None)
    assert "energy" not in summary(report)


def test_a_board_extends_a_file_beside_it(written):
    written('extends = "STM32F407"\nprofile.ram = "100K"', "family/base.toml")
    board = load_board(written('extends = "family/base.toml"\nprofile.flash = "200K"'))
    assert (board.name, board.profile.ram, board.profile.flash) == ("mine", 100 << 10, 200 << 10)
    assert board.chip == load_board("stm32f407").chip


def test_a_mistake_is_blamed_on_the_file_that_has_it(written):
    written('extends = "rp2040"\nchip.clock_mhz = 0', "base.toml")
    with pytest.raises(InputError, match=r"^the board file \S*base.toml is not valid.*chip.clock_mhz"):
        load_board(written('extends = "base.toml"'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "rp2040"\n[chips]', "Did you mean chip?"),
        ('extend = "rp2040"', "Did you mean extends?"),
        ('extends = "rp2040"\n[chip]\nclock = 48', "Did you mean clock_mhz?"),
        ('extends = "rp2040"\n[chip]\nActive_mA = 8', "Did you mean active_ma?"),
        ('extends = "rp2040"\nram = "8K"', "It belongs under [profile]."),
        ('extends = "rp2040"\n[profile]\nclock_mhz = 48', "It belongs under [chip]."),
        ('extends = "rp2040"\n[emulator]\nmashine = "virt"', "Did you mean machine?"),
        ('extends = "rp2040"\n[chip]\nclock_mhz = 48000000', "chip.clock_mhz"),
        ('extends = "rp2040"\n[chip]\nclock_mhz = "48 MHz"', "Expected `float`, got `str` - at `chip.clock_mhz`"),
        ('extends = "rp2040"\n[chip]\nclock_mhz = nan', "chip.clock_mhz can't be nan"),
        ('extends = "rp2040"\nchip = 48', "at `chip`"),
        ('extends = "rp2040"\nmemory.wait_states = -1', "at `memory.wait_states`"),
        ('extends = "rp2040"\nmemory.line_bytes = 24', "memory.line_bytes can't be 24. The choices are 4, 8, "),
        ('extends = "rp2040"\nmemory.cache_bytes = "big"', "memory.cache_bytes: 'big' is not a size"),
        ('extends = "nrf5284"', "Did you mean nrf52840?"),
        ('extends = ["rp2040"]', "extends takes one name"),
        ('extends = "mine.toml"', "it extends itself"),
        ('extends = "absent.toml"', "absent.toml: No such file"),
        ('core = "cortex-m4"', "it names no core"),
        pytest.param("x = " + "[" * 5000, "not valid", id="deep"),
    ],
)
def test_a_mistake_gets_the_nearest_right_word(written, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_board(written(text))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("esp32c3", "esp32-c3"), ("STM32F407VGT6", "stm32f407"), ("stm32h7", "stm32h743"), ("m4", "cortex-m4")],
)
def test_a_mistyped_board_name(typed, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}\\?"):
        load_board(typed)


def test_memory_is_extended_key_by_key(written):
    written('extends = "stm32f407"\n[memory]\nwait_states = 5\ncache_bytes = "2K"', "base.toml")
    assert load_board(written('extends = "base.toml"\nmemory.line_bytes = 32')).memory == Memory(
        5, 16, 32, 2048, 64, False, 128, True
    )


def test_the_cortex_m85_is_costed_as_the_cortex_m55(model):
    own, twin = (api.check(model, board=name) for name in ("cortex-m85", "cortex-m55"))
    assert (own.cost_unit, own.estimated_cost, own.flash_bytes) == (
        "modelled cycles",
        twin.estimated_cost,
        twin.flash_bytes,
    )
