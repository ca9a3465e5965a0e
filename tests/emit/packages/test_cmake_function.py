"""onnx2c_edge_add_model() regenerates the C when something that it depends on changes, and only then."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

from examples.custom import model as custom_model
from tests.emit.packages.builds import ROOT, call
from tests.models import parse

COMMAND = Path(sysconfig.get_path("scripts")) / "onnx2c-edge"
MAIN = """#include <stdio.h>
#include "net.h"
static NET_ALIGNED uint8_t arena[NET_ARENA_SIZE];
int main(void) { net_run(arena); printf("%g", (double)net_output0(arena)[0]); }
"""
# Stands in for the compiler where only its being called matters, because each real call takes a second.
QUICK = """#!/bin/sh
[ "$1" = --version ] && exit
for output; do :; done
mkdir -p "$output/src" && touch "$output/src/driver.c" && echo > "$output/CMakeLists.txt"
"""


class Project:
    def __init__(self, parent, generator, command, *, program=True):
        self.folder, self.binary = parent / "my firmware", parent / "my build"
        self.program = program
        where = f"-Donnx2c-edge_DIR={ROOT / 'cmake'}", f"-DONNX2C_EDGE_EXECUTABLE={command}"
        self.configuring = "cmake", "-G", generator, "-S", self.folder, "-B", self.binary, *where
        self.folder.mkdir()
        (self.folder / "main.c").write_text(MAIN)

    def describe(self, arguments):
        (self.folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.13)\nproject(firmware {'C' if self.program else 'NONE'})\n"
            f"find_package(onnx2c-edge REQUIRED)\nonnx2c_edge_add_model(net {arguments})\n"
            + "add_executable(firmware main.c)\ntarget_link_libraries(firmware PRIVATE net)\n"
            * self.program
        )

    def regenerates(self):
        said = "" if self.binary.exists() else call(*self.configuring)
        return "generating net" in said + call("cmake", "--build", self.binary)


@pytest.fixture
def quick_compiler(tmp_path):
    command = tmp_path / "quick compiler"
    command.write_text(QUICK)
    command.chmod(0o755)
    return command


def save_model(path, answer):
    onnx.save(parse("(float[1] x) => (y) { y = Add(x, c) }", c=[answer]), path)


def save_without_weights(path, location):
    model = parse("(float[1] x) => (y) { y = Add(x, c) }", c=[1.0])
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_the_firmware_follows_the_model(tmp_path, generator):
    project = Project(tmp_path, generator, COMMAND)
    model = project.folder / "my model.onnx"
    project.describe('"my model.onnx" --board host')
    save_model(model, 1.0)
    assert project.regenerates()
    assert call(project.binary / "firmware") == "1"

    model.write_text("half an export")
    failed = subprocess.run(["cmake", "--build", project.binary], capture_output=True, text=True)
    assert failed.returncode and "is not an ONNX model" in failed.stdout + failed.stderr

    save_model(model, 2.0)
    assert project.regenerates()
    assert call(project.binary / "firmware") == "2"


def test_the_firmware_follows_external_weights_of_any_name(tmp_path):
    project = Project(tmp_path, "Ninja", COMMAND)
    project.describe("models/m.onnx --board host")
    weights = project.folder / "models/more/my wéights [1]"
    weights.parent.mkdir(parents=True)
    save_without_weights(project.folder / "models/m.onnx", f"more/{weights.name}")
    for answer in ("1", "2"):
        weights.write_bytes(np.float32(answer).tobytes())
        assert project.regenerates()
        assert call(project.binary / "firmware") == answer
    assert not project.regenerates()


def test_weights_that_cmake_cannot_watch_are_refused_until_they_are_renamed(tmp_path):
    project = Project(tmp_path, "Ninja", COMMAND)
    project.describe("m.onnx --board host")

    def export(name):
        save_without_weights(project.folder / "m.onnx", name)
        (project.folder / name).write_bytes(np.float32(1).tobytes())

    for name in ("w;1", "w[1"):
        export(name)
        refused = subprocess.run(project.configuring, capture_output=True, text=True)
        assert refused.returncode and "can't watch" in refused.stderr and name in refused.stderr
    export("w")
    assert "generating net" in call(*project.configuring)


@pytest.mark.parametrize("start", ["", "${CMAKE_CURRENT_SOURCE_DIR}/"])
def test_a_model_above_a_linked_folder_is_watched_where_it_is_read(tmp_path, quick_compiler, start):
    project = Project(tmp_path, "Ninja", quick_compiler, program=False)
    (tmp_path / "tree/apps").mkdir(parents=True)
    project.folder.symlink_to(project.folder.rename(tmp_path / "tree/apps/firmware"))
    project.describe(f'"{start}../../m.onnx"')
    for text in ("old", "new"):
        (tmp_path / "tree/m.onnx").write_text(text)
        assert project.regenerates()
    assert not project.regenerates()


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_what_counts_as_a_change(tmp_path, quick_compiler, generator):
    project = Project(tmp_path, generator, quick_compiler, program=False)
    (project.folder / "my samples/yes").mkdir(parents=True)
    inputs = [
        "m.onnx",
        "my board.toml",
        "profile.toml",
        "my samples/0.npy",
        "op.py",
        "driver.c",
        "extra",
    ]
    for name in inputs:
        (project.folder / name).write_text("old")
    (project.folder / "my board.toml").write_text('extends = "my bases/a.toml"')
    (project.folder / "my bases").mkdir()
    (project.folder / "my bases/a.toml").write_text("profile = { extends='b.toml' }")
    (project.folder / "my bases/b.toml").write_text('extends = "a.toml"')
    inputs.insert(0, "my bases/b.toml")
    arguments = 'm.onnx --board "my board.toml" --profile=profile.toml --calibrate "my samples" --plugin op.py'
    project.describe(f"{arguments} DEPENDS extra")
    assert project.regenerates()
    assert not project.regenerates()
    for name in [*inputs, "CMakeLists.txt"]:
        os.utime(project.folder / name)
    (project.folder / "main.c").write_text("")
    assert not project.regenerates()
    for name in [*inputs, "my samples/1.npy", "my samples/yes/1.WAV"]:
        (project.folder / name).write_text("new")
        assert project.regenerates(), name
    project.describe(f"{arguments} --optimize ram DEPENDS extra")
    assert project.regenerates()
    assert not project.regenerates()


def test_a_plugins_c_is_built_too(tmp_path):
    project = Project(tmp_path, "Ninja", COMMAND)
    shutil.copytree(ROOT / "examples/custom", project.folder / "my plugin")
    custom_model.write(project.folder)
    project.describe('spread.onnx --board host --calibrate spread.npz --plugin "my plugin/plugin.py"')
    assert project.regenerates()
    assert np.isfinite(float(call(project.binary / "firmware")))
    assert "my plugin/accelerator.c" in (project.binary / "onnx2c-edge/net.inputs").read_text()
