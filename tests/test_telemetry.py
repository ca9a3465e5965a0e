"""onnxruntime's telemetry is off before anything can load it. These programs never load it themselves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("package", ["onnx2c_edge", "benchmarks", "fuzz", "examples", "tests.conftest"])
def test_importing_the_package_switches_it_off(package):
    program = f"import os, sys; sys.modules['onnxruntime'] = None; import {package}; print(os.environ[sys.argv[1]])"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "ORT_DISABLE_TELEMETRY"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"},
        text=True,
    )
    assert printed == "1\n"
