"""What convolution and pooling share: channels-last images, and windows that slide over them."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, check_size, require
from onnx2c_edge.graph import Array, Shape, Tensor, Window


def to_image(call: Call, tensor: Tensor) -> Tensor:
    """From ONNX's channels-first order. A sequence lies along the rows, in one column."""
    rank = len(tensor.shape)
    require(rank >= 3, f"shape {list(tensor.shape)} has no spatial axis")
    if rank > 4:
        raise Unsupported(f"it slides along {rank - 2} axes, and only 1 or 2 are supported", "Use 2-D layers instead")
    return call.move_axis(call.reshape(tensor, (*tensor.shape, 1)[:4]), 1, -1)


def from_image(call: Call, image: Tensor, rank: int) -> Tensor:
    channels_first = call.move_axis(image, -1, 1)
    return call.reshape(channels_first, channels_first.shape[:rank])


@dataclass(frozen=True)
class Sliding:
    """A window, and what ONNX says of it besides. Each pair is (rows, columns)."""

    window: Window
    inputs: Shape
    outputs: Shape
    padding_after: Shape

    def taps(self, *, count_padding: bool) -> Array:
        """For each output pixel, how many taps lie on the image, or on it and its declared padding."""
        counts = []
        for axis in range(2):
            before, dilation = self.window.padding[axis], self.window.dilation[axis]
            low, high = (
                (-before, self.inputs[axis] + self.padding_after[axis]) if count_padding else (0, self.inputs[axis])
            )
            starts = np.arange(self.outputs[axis]) * self.window.stride[axis] - before
            first, end = (np.clip(-((starts - edge) // dilation), 0, self.window.size[axis]) for edge in (low, high))
            counts.append(end - first)
        return np.outer(*counts)[..., None]


def sliding(call: Call, kernel: Shape) -> Sliding:
    """Reads the attributes of a node whose first input is channels-first."""
    sizes, axes = call.input().shape[2:], len(kernel)
    strides, dilations = (call.attributes.get(name) or [1] * axes for name in ("strides", "dilations"))
    pads = call.attributes.get("pads") or [0] * 2 * axes
    auto_pad = call.attributes.get("auto_pad") or "NOTSET"
    require(len(sizes) == len(strides) == len(dilations) == axes == len(pads) / 2, f"its window is not {len(sizes)}-D")
    require(min(*kernel, *strides, *dilations) >= 1 and min(pads) >= 0, "its window has a size that is too small")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f'auto_pad is "{auto_pad}"')

    before, after, outputs = [0, 0], [0, 0], [1, 1]
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad == "NOTSET":
            before[axis], after[axis] = pads[axis], pads[axes + axis]
        elif auto_pad != "VALID":
            total = max((size - 1) // stride * stride + span - size, 0)
            before[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
            after[axis] = total - before[axis]
        steps, left_over = divmod(before[axis] + size + after[axis] - span, stride)
        if call.attributes.get("ceil_mode"):
            steps += left_over > 0
            steps -= steps * stride >= before[axis] + size  # no window starts beyond the image
        require(steps >= 0, f"a window of {span} does not fit an axis of {size}")
        outputs[axis] = steps + 1

    window = Window(_pair(kernel), _pair(strides), _pair(dilations), _pair(before))
    check_size(max(window.reach(axis, outputs[axis]), window.stride[axis], window.dilation[axis]) for axis in range(2))
    return Sliding(window, _pair(sizes), tuple(outputs), tuple(after))


def _pair(sizes: Shape | list[int]) -> tuple[int, int]:
    return sizes[0], sizes[1] if len(sizes) > 1 else 1
