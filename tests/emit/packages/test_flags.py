"""Build files pass the flags that the code needs, on its core alone, and never against the build's own."""

import json
import re
import shlex
import subprocess

import pytest

from onnx2c_edge import api
from onnx2c_edge.run import tools
from tests import small_models as models
from tests.emit.packages.builds import call

CLANG = "clang --target=arm-none-eabi"
OURS = {"-munaligned-access", "-ffixed-r9"}
# What each package's own CMakeLists.txt needs of its ecosystem.
PROJECTS = {
    None: "add_subdirectory(net)",
    "cmake": "add_compile_options(${CORE})\nadd_subdirectory(net)",
    "esp-idf": """set(COMPONENT_LIB net)
        function(idf_component_register)
            add_library(net STATIC src/net.c)
        endfunction()
        add_subdirectory(net)""",
    "zephyr": """set(CONFIG_ONNX2C_EDGE_NET y)
        set(TOOLCHAIN_C_FLAGS ${CORE})
        function(zephyr_library_named name)
            add_library(${name} STATIC ../src/net.c)
        endfunction()
        foreach(name include_directories library_sources library_compile_options)
            function(zephyr_${name})
            endfunction()
        endforeach()
        add_subdirectory(net/zephyr)""",
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "ours.toml").write_text('extends = "cortex-m4"\ncore.reserved = ["r9"]')
    return models.quantized(folder), folder / "ours.toml"


def cmake_command(folder, package, compiler, flags):
    project = f"cmake_minimum_required(VERSION 3.13)\nproject(firmware C)\n{PROJECTS[package]}\n"
    (folder / "CMakeLists.txt").write_text(project)
    program, _, target = compiler.partition(" --target=")
    settings = {"SYSTEM_NAME": "Generic", "C_COMPILER": program, "C_COMPILER_TARGET": target, "C_COMPILER_WORKS": "1"}
    settings |= {"C_ABI_COMPILED": "1", "EXPORT_COMPILE_COMMANDS": "1"}
    core = f"-DCORE={flags.replace(' ', ';')}" if "CORE" in project else f"-DCMAKE_C_FLAGS={flags}"
    call("cmake", "-GNinja", "-B", "build", core, *(f"-DCMAKE_{k}={v}" for k, v in settings.items()), cwd=folder)
    return json.loads((folder / "build/compile_commands.json").read_text())[0]["command"]


@pytest.mark.parametrize("package", [*PROJECTS, "make"])
def test_each_flag_is_passed_where_it_takes_effect(sources, tmp_path, package):
    for index, (compiler, flags, wanted) in enumerate(
        [
            (CLANG, "-mcpu=cortex-m4", OURS),
            (CLANG, "-mcpu=cortex-m4 -mno-unaligned-access", {"-ffixed-r9"}),
            (CLANG, "-mcpu=cortex-m0plus", {"-ffixed-r9"}),
            ("arm-none-eabi-gcc", "-mcpu=cortex-m4", {"-ffixed-r9"}),
            ("clang", "", set()),
            ("gcc", "", set()),
        ]
    ):
        folder = tmp_path / f"build {index}"
        api.build(sources[0], board=sources[1], output=folder / "net", package=package, options=api.Options(name="net"))
        if package == "make":
            printed = call("make", "-n", "-C", folder / "net", f"CC={compiler}", f"CFLAGS={flags}")
            command = re.search(r".* -c src/net\.c", printed)[0]
        else:
            command = cmake_command(folder, package, compiler, flags)
        assert OURS.intersection(shlex.split(command)) == wanted, (compiler, flags)


def test_all_the_firmware_under_qemu_spares_a_reserved_register(sources, monkeypatch):
    commands, real = [], tools.call
    monkeypatch.setattr(tools, "call", lambda *given: (commands.append(given[1]), real(*given)))
    api.run(sources[0], board=sources[1], data=models.normal(1, 4), on="qemu")
    (flags,) = (word for word in map(str, commands[0]) if word.startswith("-DCMAKE_C_FLAGS="))
    assert "-ffixed-r9" in flags.split()


@pytest.mark.parametrize("package", [None, "make"])
def test_a_compiler_that_cannot_spare_a_reserved_register_is_still_asked_to(sources, tmp_path, package):
    (board := tmp_path / "board.toml").write_text('extends = "cortex-m4"\ncore.reserved = ["r10"]')
    api.build(sources[0], board=board, output=tmp_path / "net", package=package, options=api.Options(name="net"))
    if package == "make":
        command = call("make", "-n", "-C", tmp_path / "net", f"CC={CLANG}", "CFLAGS=-mcpu=cortex-m4")
    else:
        command = cmake_command(tmp_path, package, CLANG, "-mcpu=cortex-m4")
    assert "-ffixed-r10" in command.split()
    assert "-ffixed-r10" in next((tmp_path / "net").rglob("net.h")).read_text()


@pytest.mark.parametrize(
    ("reserves", "flag", "fails"), [(False, "-O2", True), (True, "-O2", False), (False, "-DO2C_PLAIN_C", False)]
)
def test_a_static_base_stops_the_compile_unless_the_code_spares_it(sources, tmp_path, reserves, flag, fails):
    api.build(
        sources[0], board=sources[1] if reserves else "cortex-m4", output=tmp_path, options=api.Options(name="net")
    )
    (tmp_path / "string.h").touch()
    command = [
        *CLANG.split(),
        "-mcpu=cortex-m4",
        "-munaligned-access",
        "-ffreestanding",
        "-frwpi",
        flag,
        "-I.",
        "-E",
        "net.c",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode != 0, "This compile reserves r9" in done.stderr) == (fails, fails)
