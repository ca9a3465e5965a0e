"""What manifests and examples say of a library."""

import hashlib
import math
import re
from dataclasses import dataclass

from onnx2c_edge.emit.blob import blob_of
from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.packages import sdks
from onnx2c_edge.graph import Port
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.kernels.architecture import Flag
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board

_LONGEST_CMSIS_NAME = 32
_STACK_OF_AN_EXAMPLE = 4096  # printf and the system, beside the model


@dataclass(frozen=True)
class _Output:
    is_float: bool
    quantized: bool
    unused: str | None  # for a list of detections, the C that says whether element i is past its end


@dataclass(frozen=True)
class Package:
    name: str
    model_name: str
    plan: Plan
    board: Board
    code: tuple[str, ...]  # paths
    version: str = "1.0.0"  # manifests need one, and a model has none

    @property
    def description(self) -> str:
        return f"{_plain(self.model_name)}, compiled by onnx2c-edge for {_plain(self.board.name)}"

    @property
    def short_name(self) -> str:
        """Within CMSIS-Pack's limit for a component, and still distinct."""
        if len(self.name) <= _LONGEST_CMSIS_NAME:
            return self.name
        return f"{self.name[: _LONGEST_CMSIS_NAME - 9]}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @property
    def sources(self) -> list[str]:
        return [path for path in self.code if path.endswith(".c")]

    @property
    def headers(self) -> list[str]:
        return [path for path in self.code if path.endswith(".h")]

    @property
    def api(self) -> Interface:
        return Interface(self.name, self.plan, blob_of(self.plan))

    @property
    def needs_libm(self) -> bool:
        return self.plan.needs_libm

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self.plan.machine.isa.flags

    @property
    def esp_idf(self) -> sdks.EspIdf:
        return sdks.esp_idf(self.board, self.plan)

    @property
    def pico(self) -> sdks.Pico:
        return sdks.pico(self.board)

    @property
    def has_floats(self) -> bool:
        return any(tensor.is_float for node in self.plan.graph.every_node for tensor in (*node.inputs, node.output))

    @property
    def may_overflow(self) -> bool:
        return computes_halves(self.plan.graph)

    @property
    def wants_fpu(self) -> bool:
        return self.has_floats or self.plan.machine.target.uses_fpu_registers

    @property
    def task_stack_bytes(self) -> int:
        return _STACK_OF_AN_EXAMPLE + 256 * math.ceil(self.api.stack_bytes / 256)

    @property
    def outputs(self) -> list[_Output]:
        return [
            _Output(
                port.tensor.is_float, bool(port.tensor.quantization) and not port.tensor.is_float, self._unused(port)
            )
            for port in self.plan.graph.results
        ]

    def _unused(self, port: Port) -> str | None:
        if not port.bound:
            return None
        count = [each.name for each in self.plan.graph.results].index(port.bound.count)
        rows, *within = port.shape[port.bound.axis :]
        return f"i / {math.prod(within)} % {rows} >= {self.name}_output{count}(arena)[0]"


def _plain(text: str) -> str:
    """Short, and with no character that means anything to CMake, Make, Kconfig, YAML, XML, JSON or properties."""
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text)[:44]
