"""Two custom operators: one that ONNX lacks, and a driver that takes over pointwise convolutions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnx2c_edge.api import Code, CustomOperator, Layer, Operand

HERE = Path(__file__).parent


class Spread(CustomOperator):
    """The largest minus the smallest value along the last axis."""

    op_type = "com.example.Spread"
    supports_int8 = True

    def output(self, inputs: Sequence[Operand], attributes: Mapping[str, Any]) -> tuple[Sequence[int], DTypeLike]:
        return inputs[0].shape[:-1], np.float32

    def reference(self, layer: Layer, *inputs: NDArray[Any]) -> NDArray[Any]:
        if layer.output.dtype == np.float32:
            return np.asarray(np.ptp(inputs[0], axis=-1))
        return np.asarray(self._table(layer)[np.ptp(inputs[0].astype(np.int32), axis=-1)])

    def code(self, layer: Layer) -> Code:
        is_float = layer.output.dtype == np.float32
        element, length = "float" if is_float else "int8_t", layer.inputs[0].shape[-1]
        body = f"""
            for (int32_t row = 0; row < {np.prod(layer.output.shape, dtype=int)}; row++, input0 += {length}) {{
                {element} low = input0[0], high = input0[0];
                for (int32_t i = 1; i < {length}; i++) {{
                    if (input0[i] < low) low = input0[i];
                    if (input0[i] > high) high = input0[i];
                }}
                output[row] = {"high - low" if is_float else "table[high - low]"};
            }}
        """
        return Code(body=body, constants={} if is_float else {"table": self._table(layer)}, code_bytes=120)

    def _table(self, layer: Layer) -> NDArray[np.int8]:
        """From a difference of stored inputs to the stored output."""
        steps = np.rint(np.arange(256) * layer.inputs[0].scale / layer.output.scale)
        return np.asarray(np.clip(steps + layer.output.zero_point, -128, 127), np.int8)


class Accelerator(CustomOperator):
    """Its driver rounds as the compiler does, so it needs no reference of its own."""

    op_type = "Conv"
    supports_int8 = True

    def claims(self, layer: Layer) -> bool:
        given = layer.attributes
        form = (given["weights"].shape[1:3], given["strides"], given["pads"], given["group"])
        if not layer.inputs[0].dtype == layer.output.dtype == np.int8 or form != ((1, 1), (1, 1), (0, 0, 0, 0), 1):
            return False
        largest_sum = np.abs(given["bias"]) + 255 * np.abs(given["weights"]).sum(axis=(1, 2, 3))
        same_pixels = layer.inputs[0].shape[:3] == layer.output.shape[:3]
        return bool(same_pixels and np.abs(given["weights"]).max() <= 127 and largest_sum.max() < 2**31)

    def code(self, layer: Layer) -> Code:
        given, source, output = layer.attributes, layer.inputs[0], layer.output
        body = f"""
            const accelerator_job job = {{
                .pixels = {np.prod(output.shape[:3])}, .inputs = {source.shape[3]}, .outputs = {output.shape[3]},
                .weights = weights, .bias = bias, .multipliers = multipliers, .shift = {given["shift"]},
                .input_zero_point = {source.zero_point}, .output_zero_point = {output.zero_point},
                .low = {given["limits"][0]}, .high = {given["limits"][1]},
            }};
            accelerator_pointwise(&job, input0, output);
        """
        constants = {
            "weights": given["weights"].astype(np.int8),
            "bias": given["bias"].astype(np.int32),
            "multipliers": given["multipliers"].astype(np.int32),
        }
        return Code(body=body, constants=constants, files=[HERE / "accelerator.h", HERE / "accelerator.c"])


OPERATORS = [Spread(), Accelerator()]
