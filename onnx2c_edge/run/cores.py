"""QEMU's machines on which a library's cores truly run at once."""

from msgspec.structs import replace

from onnx2c_edge.profile import Emulator, load_board

# The Cortex-M33 runs all the code of these machines' cores.
_WITHIN_THE_M33 = ("microbit", "mps2-an385", "mps2-an386", "mps2-an505")
_FULL_FIRST_CORE = ("-global", "sse-200.CPU0_FPU=on", "-global", "sse-200.CPU0_DSP=on")  # as the second is


def with_cores(emulator: Emulator, count: int) -> Emulator | None:
    """A machine with that many, which runs the same code."""
    if (emulator.program, emulator.machine) == ("qemu-system-riscv32", "virt"):
        return replace(
            emulator,
            sources=(*emulator.sources, "cores_virt.c"),
            options=(*emulator.options, "-smp", str(count)),
            flags=(*emulator.flags, f"-DBOARD_CORES={count}"),
        )
    if emulator.machine in _WITHIN_THE_M33 and count == 2:
        an505 = load_board("cortex-m33").emulator
        assert an505
        return replace(an505, machine="mps2-an521", sources=(*an505.sources, "cores_an521.c"), options=_FULL_FIRST_CORE)
    return None
