"""What a board's flags select, which kernels and emulator follow, and what a board file may not say."""

import json
import re
import subprocess

import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import InputError
from onnx2c_edge.profile import core_names, load_board
from onnx2c_edge.resources import RUNTIME_C
from onnx2c_edge.targets import board_notices, machine_of, target_named
from tests.metering import metered
from tests.models import normal, parse, save

HARD = "-mfloat-abi=hard"
CPUS = """m0 m0plus m1 m0plus.small-multiply m23 m3 m4 m4+nofp m7 m7+nofp.dp m7+nofp m33 m33+nodsp m33+nofp m35p m55
    m55+nomve m55+nomve.fp m55+nofp m55+nodsp m55+nomve+nofp"""
ARCHITECTURES = """v6-m v6s-m v7-m v7e-m v7e-m+fp v7e-m+fpv5 v7e-m+fp.dp v8-m.base v8-m.main v8-m.main+dsp+fp
    v8-m.main+fp.dp v8.1-m.main v8.1-m.main+mve v8.1-m.main+mve.fp v8.1-m.main+mve.fp+fp.dp v8.1-m.main+mve.fp+nofp"""
ARM_CORES = [
    *(f"-mcpu=cortex-{each}" for each in CPUS.split()),
    *(f"-march=arm{each}" for each in ARCHITECTURES.split()),
    "-mcpu=cortex-m33 -march=armv8-m.main",
    "-mcpu=cortex-m3 -mcpu=cortex-m7",
]
ARM_CHANGES = [
    "",
    HARD,
    "-mfloat-abi=softfp",
    "-mfloat-abi=softfp -mfpu=fpv4-sp-d16 -mno-unaligned-access",
    "-mhard-float -mfpu=fpv5-d16 -mno-unaligned-access -munaligned-access",
    "-mfloat-abi=soft -mfpu=fpv5-sp-d16 -mbig-endian",
    f"{HARD} -mfpu=vfpv4-d16 -mbig-endian -mlittle-endian -marm -mthumb",
]
RISCV_CORES = """rv32i/ilp32 rv32ic/ilp32 rv32im/ilp32 rv32imc/ilp32 rv32imac_zicsr_zifencei/ilp32 rv32imafc/ilp32
    rv32imafc/ilp32f rv32imafdc/ilp32d rv32gc/ilp32f rv32i2p0_m2p0_c2p0/ilp32 rv32ec/ilp32e rv32emc/ilp32e
    rv32imc/ilp32f rv32imfc/ilp32d rv64imac/lp64"""
AARCH64_CORES = """-O2 -mcpu=cortex-a35 -mcpu=cortex-a72+crc -mcpu=cortex-a55 -mcpu=cortex-a78 -mcpu=cortex-a510
    -mcpu=cortex-x1 -mcpu=neoverse-n1 -mcpu=cortex-a76+nodotprod -mcpu=cortex-a76+nosimd -mcpu=cortex-a53+nofp
    -march=armv8.2-a -march=armv8.2-a+fp16+dotprod -march=armv8.4-a -march=armv9-a -mcpu=cortex-a76,-march=armv8-a
    -mcpu=cortex-a53,-mbig-endian -mcpu=cortex-a53,-mgeneral-regs-only"""
IMAGES = normal(4, 3, 20, 18)
INT8 = api.Options(calibrate=IMAGES, precision="int8", min_snr=1)


def board_file(folder, base, flags=None, more=""):
    thumb = ["-mthumb"] if base.startswith("cortex-m") else []
    stated = "" if flags is None else f"flags = {json.dumps(thumb + flags.split())}"
    (folder / "mine.toml").write_text(f'extends = "{base}"\n[core]\n{stated}\n{more}\n')
    return folder / "mine.toml"


def gcc_macros(core):
    """With the runtime's own. None if gcc refuses the flags."""
    runtime = (RUNTIME_C / "onnx2c_edge_kernels.h").read_text()
    conditions = runtime[runtime.index("#ifdef O2C_NO_ASSEMBLY") : runtime.index("/* ---- Integers")]
    command = [core.compiler, *core.flags, "-dM", "-E", "-xc", "-"]
    done = subprocess.run(command, input=conditions, capture_output=True, text=True)
    return None if done.returncode else dict(re.findall(r"#define (\w+) (.*)", done.stdout))


def features_in(macros):
    floats = int(macros.get("__ARM_FP", 0)) | {"32": 4, "64": 12}.get(macros.get("__riscv_flen"), 0)
    named = {
        "unaligned": "__ARM_FEATURE_UNALIGNED",
        "dsp": "__ARM_FEATURE_DSP",
        "mve": "__ARM_FEATURE_MVE",
        "mul": "__riscv_mul",
        "compressed": "__riscv_compressed",
    }
    if "__aarch64__" in macros:  # where unaligned access is no feature that a board states
        named = {"simd": "__ARM_NEON", "dotprod": "__ARM_FEATURE_DOTPROD"}
    found = {feature for feature, macro in named.items() if macro in macros}
    return found | {feature for feature, bit in (("fpu", 4), ("fp64", 8)) if floats & bit}


def assert_agrees_with_gcc(path):
    board = load_board(path)
    macros, flags = gcc_macros(board.core), board.core.flags
    try:
        machine = machine_of(board)
    except InputError:
        compiling = [board.core.compiler, *flags, "-S", "-xc", "-", "-o", "-"]
        done = subprocess.run(compiling, input=b"float f(float x) { return x; }", capture_output=True)
        assert done.returncode, flags
        return
    assert machine.features & set(target_named(board.core.kernels).architecture.features) == features_in(macros), flags
    # The best kernels that the runtime would then assemble.
    usable = [
        name
        for name, macro in (
            ("helium", "HELIUM"),
            ("dsp", "DSP"),
            ("armv7m", "THUMB2"),
            ("armv6m", "THUMB1"),
            ("rv32", "RV32"),
        )
        if macros[f"O2C_{macro}"] == "1"
    ]
    assert ([machine.target.name] if machine.target.int8.gemm else []) == usable[:1], flags
    if machine.halves:  # which no board states
        assert macros["O2C_HELIUM_FP"] == "1", flags
    if machine.has_fpu and machine.target.float32.gemm:
        assert macros["O2C_FPU"] == "1", flags


@pytest.mark.parametrize("core", ARM_CORES)
def test_arm_flags_mean_what_they_do_to_gcc(tmp_path, core):
    for change in ARM_CHANGES:
        assert_agrees_with_gcc(board_file(tmp_path, "cortex-m55", f"{core} {change}"))


@pytest.mark.parametrize("core", RISCV_CORES.split())
def test_riscv_flags_mean_what_they_do_to_gcc(tmp_path, core):
    assert_agrees_with_gcc(board_file(tmp_path, "rv32imc", "-march={} -mabi={}".format(*core.split("/"))))


@pytest.mark.parametrize("core", AARCH64_CORES.split())
def test_aarch64_flags_mean_what_they_do_to_gcc(tmp_path, core):
    board = load_board(board_file(tmp_path, "cortex-a76", core.replace(",", " ")))
    machine, macros = machine_of(board), gcc_macros(board.core)
    assert machine.features - {"little-endian", "fp16"} == features_in(macros)
    assert not machine.halves or "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC" in macros
    assert (machine.target.name == "neon") == ({"__ARM_NEON", "__AARCH64EL__"} <= macros.keys())


@pytest.mark.parametrize("name", [name for name in core_names() if name != "host" and not name.startswith("xtensa")])
def test_a_bare_core_states_its_features_and_gets_its_kernels(name):
    board = load_board(name)
    assert set(board.core.features) == features_in(gcc_macros(board.core))
    assert machine_of(board).target.name == board.core.kernels


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    text = """(float[1,3,20,18] image) => (scores) {
        a = Conv<pads=[1,1,1,1]>(image, first)  b = Relu(a)  c = Conv<pads=[1,1,1,1], group=16>(b, each)
        d = Conv(c, mix)  e = Add(b, d)  f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)  g = Flatten(f)
        scores = MatMul(g, dense) }"""
    weights = {"first": (16, 3, 3, 3), "each": (16, 1, 3, 3), "mix": (16, 16, 1, 1), "dense": (1440, 4)}
    return save(parse(text, **{k: normal(*v) / 4 for k, v in weights.items()}), tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize(
    ("base", "flags", "options", "lacking"),
    [
        ("cortex-m33", f"-mcpu=cortex-m33+nodsp {HARD}", INT8, "dsp"),
        ("cortex-m33", f"-mcpu=cortex-m33 {HARD} -mno-unaligned-access", INT8, "unaligned"),
        ("cortex-m33", f"-mcpu=cortex-m33 {HARD} -mno-unaligned-access", None, "unaligned"),
        ("cortex-m55", f"-mcpu=cortex-m55+nomve {HARD}", INT8, "mve"),
        ("cortex-m55", "-mcpu=cortex-m55", INT8, "mve"),
        ("cortex-m55", f"-mcpu=cortex-m55+nofp {HARD}", INT8, None),
        ("cortex-m55", f"-mcpu=cortex-m55+nofp {HARD}", None, None),
        ("rv32imc", "-march=rv32imafc -mabi=ilp32f", None, None),
        ("rv32imc", "-march=rv32imafdc -mabi=ilp32d", None, None),
        ("rv32imc", "-march=rv32im -mabi=ilp32", INT8, None),
    ],
    ids=lambda value: "int8" if value is INT8 else str(value),
)
def test_a_variant_of_a_core_is_estimated_truly(model, tmp_path, base, flags, options, lacking):
    board = board_file(tmp_path, base, flags)
    report, cost = metered(model, board, IMAGES[:1], options)
    assert report.estimated_cost == pytest.approx(cost, rel=0.2)
    said = [notice.split()[5].strip(",") for notice in report.notices if notice.startswith("the flags of mine")]
    assert said == ([lacking] if lacking else [])


@pytest.mark.parametrize(
    ("base", "flags", "kernels", "unit"),
    [
        ("cortex-m0plus", "-mcpu=cortex-m23", "armv6m", "modelled cycles"),
        ("cortex-m33", "-mcpu=cortex-m23", "armv6m", "modelled cycles"),
        ("cortex-m4", f"-mcpu=cortex-m4 {HARD} -mno-unaligned-access", "armv7m", "modelled cycles"),
        ("cortex-m3", "-mcpu=cortex-m3 -fpic -msingle-pic-base", "armv7m", "modelled cycles"),
        ("cortex-m0plus", "-mcpu=cortex-m4", "portable", None),
        ("cortex-m4", "-mcpu=cortex-m4 -DO2C_PLAIN_C", "portable", None),
        ("rv32imc", "-march=rv32iac -mabi=ilp32", "portable", None),
        ("rv32imc", "-march=rv32emac -mabi=ilp32e", "portable", None),
    ],
)
def test_a_variant_of_a_core_gives_the_oracles_bits_on_qemu(model, tmp_path, base, flags, kernels, unit):
    board, options = board_file(tmp_path, base, flags), INT8
    emulated, wanted = (
        api.run(model, board=board, data=IMAGES[:1], on=on, options=options) for on in ("qemu", "oracle")
    )
    assert (emulated.outputs["scores"] == wanted.outputs["scores"]).all()
    assert (machine_of(load_board(board)).target.name, emulated.report.cost_unit) == (kernels, unit)


@pytest.mark.parametrize("flags", ["-mcpu=cortex-m0", ""])
def test_a_core_named_cortex_m0_gets_the_plan_of_the_m0plus(model, tmp_path, flags):
    board, options = board_file(tmp_path, "cortex-m0plus", flags, 'name = "cortex-m0"'), INT8
    ours, theirs = (api.check(model, board=each, options=options) for each in (board, "cortex-m0plus"))
    assert (ours.estimated_cost, ours.cost_unit) == (theirs.estimated_cost, "modelled cycles")


@pytest.mark.parametrize(
    ("base", "flags", "more", "features"),
    [
        ("cortex-m4", "-mcpu=cortex-m4", "", "thumb2 unaligned dsp"),
        ("cortex-m4", "-mcpu=cortex-m4", 'features = ["dsp", "unaligned"]', "thumb2 unaligned dsp"),
        ("cortex-m4", None, 'kernels = "portable"', ""),
        ("cortex-m4", f"-mcpu=cortex-m99 {HARD}", "", "thumb2 unaligned dsp fpu"),
        ("cortex-m4", f"-mcpu=cortex-m99 {HARD}", 'features = ["unaligned", "fpu"]', "thumb2 unaligned fpu"),
    ],
)
def test_features_are_not_inherited_past_a_change_of_flags_or_kernels(tmp_path, base, flags, more, features):
    assert machine_of(load_board(board_file(tmp_path, base, flags, more))).features == set(features.split())


@pytest.mark.parametrize(
    ("base", "flags", "notice"),
    [
        ("cortex-m4", "-mcpu=cortex-m4 -D O2C_PLAIN_C", "define O2C_PLAIN_C, so it gets portable C"),
        ("cortex-m0plus", "-mcpu=cortex-m4", 'They would allow core.kernels = "dsp"'),
        ("cortex-m4", "-mcpu=cortex-m4 -frwpi", "reserves r9, so the C must be compiled with -ffixed-r9"),
    ],
)
def test_what_a_board_asks_of_its_user_is_a_notice(tmp_path, base, flags, notice):
    (given,) = board_notices(load_board(board_file(tmp_path, base, flags)))
    assert notice in given


@pytest.mark.parametrize(
    ("base", "flags", "more", "reserved"),
    [
        ("cortex-m4", None, "", ""),
        ("cortex-m4", None, 'reserved = ["R9", "sl"]', "r9 r10"),
        ("cortex-m0plus", "-ffixed-r9", "", "r9"),
        ("cortex-m4", "-frwpi", "", "r9"),
        ("cortex-m4", "-fpic -msingle-pic-base", "", "r9"),
        ("cortex-m4", "-fpic -mno-pic-data-is-text-relative", 'reserved = ["r8"]', "r8 r9"),
        ("cortex-m4", "-fpic -msingle-pic-base -mpic-register=r10", "", "r10"),
        ("rv32imc", "-march=rv32imc -ffixed-x27", 'reserved = ["gp"]', "s11 gp"),
    ],
)
def test_registers_are_reserved_by_name_or_by_flags(tmp_path, base, flags, more, reserved):
    assert machine_of(load_board(board_file(tmp_path, base, flags, more))).reserved == set(reserved.split())


@pytest.mark.parametrize(
    ("base", "flags", "more", "message"),
    [
        ("cortex-m55", None, 'kernels = "helum"', "core.kernels can't be 'helum'. Did you mean helium?"),
        ("cortex-m4", None, 'features = ["dps"]', "core.features can't have 'dps'. Did you mean dsp?"),
        ("rv32imc", None, 'features = ["dsp"]', "The choices for rv32 kernels are mul, compressed, fpu, fp64."),
        ("cortex-m33", "-mcpu=cortex-m33+nodsp", 'features = ["dsp", "unaligned"]', "has dsp, which core.flags don't"),
        ("cortex-m4", None, 'features = ["dsp", "unaligned"]', 'write features = ["unaligned", "dsp", "fpu"].'),
        ("cortex-m33", f"-mcpu=cortex-m33+nofp {HARD}", "", "-mfloat-abi=hard needs an FPU"),
        ("cortex-m4", "-march=rv32imc", "", "-march=rv32imc is not for Arm"),
        ("rv32imc", "-march=armv7-m", "", "-march=armv7-m is not for RISC-V"),
        ("cortex-m4", None, 'reserved = ["r0"]', "the register 'r0' can't be reserved. The choices for dsp kernels"),
        ("cortex-m4", "-ffixed-ip", "", "the register 'ip' can't be reserved"),
        ("host", None, 'reserved = ["r9"]', "The choices for portable kernels are none."),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_read(tmp_path, base, flags, more, message):
    with pytest.raises(InputError, match=rf"^the board file \S*mine.toml is not valid: .*{re.escape(message)}"):
        api.check(tmp_path / "absent.onnx", board=board_file(tmp_path, base, flags, more))
