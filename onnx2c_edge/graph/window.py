"""The sliding window of convolutions, pools and framed transforms."""

from dataclasses import dataclass

from onnx2c_edge.graph.tensor import Shape


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image. Each pair is (rows, columns).

    The output's shape says how many steps are taken, and so how much padding follows the image.
    """

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)  # before the first row and column

    def span(self, axis: int) -> int:
        """From a window's first tap to its last."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def reach(self, axis: int, outputs: int) -> int:
        """How many positions, padding included, lie under this many consecutive outputs."""
        return (outputs - 1) * self.stride[axis] + self.span(axis)

    def meets_padding(self, source: Shape, output: Shape) -> bool:
        """Between images of these shapes."""
        return any(self.padding) or any(self.reach(axis, output[axis + 1]) > source[axis + 1] for axis in (0, 1))
