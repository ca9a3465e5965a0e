"""Faults that a programmer could make, each in one line, for a campaign to find."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from onnx2c_edge.resources import BOARDS, PROFILES, RUNTIME_C, TEMPLATES

PACKAGE = TEMPLATES.parent


@dataclass(frozen=True)
class Fault:
    name: str
    file: str  # in the package
    right: str
    wrong: str
    needs: str = ""  # the `Outcome.marks` without which a graph can't show it, as words
    run_c: bool = True  # False where the C would share the fault with the oracle, and so could show nothing

    def faulty_text(self) -> str:
        text = (PACKAGE / self.file).read_text(encoding="utf-8")
        if (count := text.count(self.right)) != 1:
            raise ValueError(f"The fault {self.name} fits {self.file} in {count} places. Update it in fuzz/planted.py.")
        return text.replace(self.right, self.wrong)

    def plant(self, folder: Path) -> None:
        """Leaves a faulty copy of the package in the folder."""
        for part in (PACKAGE, BOARDS, PROFILES, RUNTIME_C):
            shutil.copytree(part, folder / part.name)
        (folder / PACKAGE.name / self.file).write_text(self.faulty_text(), encoding="utf-8")


_OF_KERNELS_IN_C = (
    Fault(
        "pool-border",
        "templates/portable/pool.c.j2",
        "o2c_wrap({{ corner }}, {{ axis.dilation }})",
        "0",
        "portable/pool",
    ),
    Fault(
        "softmax-largest",
        "templates/portable/probabilities.c.j2",
        "largest = {{ -128 if",
        "largest = {{ 0 if",
        "portable/softmax",
    ),
    Fault(
        "ties",
        "kernels/portable/scaling.py",
        "(2 * epilogue.zero_point + 1) << shift - 1",
        "((2 * epilogue.zero_point + 1) << shift - 1) - 1",
        "integer",
    ),
    Fault(
        "scratch",
        "kernels/drivers/pixels.py",
        "aligned(microkernel.pixels * gemm.out_pitch",
        "aligned((microkernel.pixels - 1) * gemm.out_pitch",
        "pixels",
    ),
    Fault("in-place", "kernels/drivers/pixels.py", "in_place=microkernel.reads_first and ", "in_place=", "pixels"),
    Fault("winograd", "templates/winograd/patch.c.j2", "y >= {{ p.rows }}", "y > {{ p.rows }}", "winograd/patch"),
    Fault("slices", "templates/cut.c.j2", "(cut.channels - cut.width)", "(cut.channels - 1)", "slices"),
    Fault("loader", "kernels/drivers/in_ram.py", "if form == _Pairs(16, True)", "if form.shift == 16", "widen"),
    Fault(
        "live-inputs",
        "kernels/drivers/live_inputs.py",
        "bias=layer.conv.bias.astype(np.int64))",
        "bias=layer.filters.bias)",
        "skipping",
    ),
    Fault("tails", "kernels/drivers/tails.py", "lookup.table[clamped + 128]", "lookup.table", "tail"),
    Fault(
        "panels",
        "templates/matmul/panels.c.j2",
        "{% if m.rows % p.pixels %}",
        "{% if m.rows % p.pixels > 1 %}",
        "matmul/panels",
    ),
    Fault(
        "wide-tiles",
        "kernels/drivers/wide_tiles.py",
        "bias >> self.low_bits]",
        "np.fix(bias / (1 << self.low_bits)).astype(int)]",
        "wide_tile",
    ),
    Fault(
        "compressed",
        "templates/compressed/unpack.c.j2",
        "+ 7) / 8;",
        "+ 8) / 8;",
        "compressed/unpack",
    ),
    Fault(
        "unrolled",
        "targets/unrolled/gemm.c.j2",
        "out += {{ p.pixels * gemm.out_pitch }}",
        "out += {{ gemm.out_pitch }}",
        "unrolled/gemm",
    ),
    Fault("swish", "templates/portable/swish.c.j2", " | plus(p.rounding)", "", "portable/swish"),
    Fault("float-lanes", "templates/lanes/rows.c.j2", "first, end - first);", "first, end);", "lanes/rows"),
    Fault("replaceable", "quantize/leeway.py", "value=source.zero_point", "value=0", "replaceable/pad"),
    Fault(
        "fetching",
        "templates/replaceable/fetch.c.j2",
        "one_slice([source], target)",
        'one_slice([source], "out")',
        "replaceable/fetch",
    ),
    Fault(
        "signal-fft", "templates/portable/signal/fft_mirror.c.j2", "low <= high", "low < high", "portable/signal/fft"
    ),
    Fault(
        "integer-fft", "templates/fft/separating.c.j2", "i < {{ p.turns }}", "i < {{ p.turns - 1 }}", "fft/separating"
    ),
    Fault(
        "second-rounding",
        "kernels/epilogue.py",
        "return self.twice and self.low < self.zero_point",
        "return False",
        "TFLite integer emulated",
    ),
    Fault("cores-scratch", "planner/schedule.py", "scratch += aligned(", "scratch += 0 * aligned(", "forks"),
    Fault(
        "cores-split",
        "planner/cores.py",
        "storage.in_place and _replaces_row_for_row(kernel)",
        "storage.in_place",
        "forks",
    ),
    Fault("cores-parts", "planner/dense.py", "multipliers[first:end]", "multipliers[: end - first]", "library/parts"),
)

_OF_TARGETS = (
    Fault("armv6m-shift", "targets/armv6m/epilogue.py", '"lsrs", "r3"', '"asrs", "r3"', "armv6m/gemm emulated"),
    Fault("dsp-clamp", "targets/armv7m/epilogue.py", "~limit", "-limit", "dsp/smlad emulated"),
    Fault(
        "thumb-fft",
        "targets/armv7m/fft.py",
        'self._with_shifted("rsb", b, a)',
        'self._with_shifted("sub", b, a)',
        "fft/butterflies emulated",
    ),
    Fault(
        "helium-half",
        "targets/helium/arithmetic.py",
        " - (1 << layer.epilogue.shift - 1)",
        "",
        "helium/arithmetic emulated",
    ),
    Fault(
        "helium-unaligned",
        "targets/helium/vectors.py",
        "else mnemonic,",
        'else mnemonic.replace("vldrb.8", "vldrw.32"),',
        "helium emulated",
    ),
    Fault(
        "helium-float16",
        "targets/helium/floats/lanes.py",
        'op(f"vctp.{self.bits}", "r12")',
        'op("vctp.32", "r12")',
        "helium halves/cast emulated",
    ),
    Fault("rv32-limit", "targets/rv32/epilogue.py", "2 * span + 1", "2 * span + 3", "rv32 emulated"),
    Fault(
        "xtensa",
        "targets/xtensa/epilogue.py",
        "15 if epilogue.wide else 7",
        "16 if epilogue.wide else 8",
        "xtensa/gemm emulated",
    ),
    Fault(
        "pie",
        "targets/xtensa_pie/dot.py",
        "VECTOR * (count - len(held))",
        "VECTOR * count",
        "xtensa_pie/dot emulated",
    ),
    Fault(
        "neon-int8", "targets/neon/products.py", "channel ^ step", "(channel + step) % 4", "neon/gemm pairs emulated"
    ),
    Fault(
        "neon-dot",
        "targets/neon/products.py",
        "vdotq_laneq_s32({total}, {w}, {x}, {lane})",
        "vdotq_laneq_s32({total}, {w}, {x}, {step % 4})",
        "neon/dot emulated",
    ),
    Fault(
        "neon-float16",
        "targets/neon/halves/lanes.c.j2",
        "if (count < 8) (void)memcpy(to, some, (size_t)count * 2u);",
        "if (count < 8) (void)memcpy(to, some, (size_t)count);",
        "neon/halves/lanes emulated",
    ),
)

_BEFORE_THE_KERNELS = (
    Fault("layout", "passes/layout.py", "tuple(op.steps[axis] for axis in order)", "op.steps", run_c=False),
    Fault("padding", "passes/padding.py", "op.value != source.zero_point or ", "", run_c=False),
    Fault("fusion", "passes/fusion.py", " if conv.clamp == Clamp():", ":", run_c=False),
    Fault("dead-channels", "passes/dead_channels.py", " & ((values == 0) | (not padded))", "", run_c=False),
    Fault("bias", "quantize/weights.py", "np.rint(bias / steps)", "np.floor(bias / steps)", run_c=False),
    Fault("lifetime", "planner/timeline.py", "in self.graph.outputs]", "in self.graph.outputs[-1:]]"),
    Fault("overlap", "planner/stage.py", "if index < writer else", "if index <= writer else"),
    Fault("band", "kernels/kernel.py", "input_rows - self.span + 1", "input_rows - self.span + 2"),
)

FAULTS = (*_OF_KERNELS_IN_C, *_OF_TARGETS, *_BEFORE_THE_KERNELS)
