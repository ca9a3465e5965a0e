"""Makes QEMU stop at an unaligned access by Helium, as the core would."""

import functools
import tempfile
from pathlib import Path

from msgspec.structs import replace

from onnx2c_edge.profile import Emulator
from onnx2c_edge.run import tools

_WITH_HELIUM = "mps3-an547"


def strict(emulator: Emulator) -> Emulator:
    """Its counts of instructions stay the same."""
    if emulator.machine != _WITH_HELIUM:
        return emulator
    return replace(emulator, options=(*emulator.options, "-plugin", f"{_built().name}/alignment.so"))


@functools.cache
def _built() -> tempfile.TemporaryDirectory[str]:
    folder, source = tempfile.TemporaryDirectory(prefix="fuzz-"), Path(__file__).with_suffix(".c")
    command = ["gcc", "-O2", "-shared", "-fPIC", str(source), "-o", "alignment.so"]
    tools.call("building QEMU's plugin", command, Path(folder.name), tools.BUILD_SECONDS)
    return folder
