"""How the window of a convolution or a pool slides over an image."""

from onnx2c_edge.graph import Shape
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.windows import Slide

_SAME = 0


def sliding(call: Call, image: Shape, taps: Shape) -> tuple[Slide, Slide]:
    """Along the rows and the columns. Of an odd padding, the greater part comes after."""

    def along(size: int, count: int, letter: str) -> Slide:
        stride, dilation = call.option(f"Stride{letter}"), call.option(f"Dilation{letter}Factor", 1)
        require(dilation >= 1, f"its dilation is {dilation}")
        span = (count - 1) * dilation + 1
        outputs = (size - (1 if call.option("Padding") == _SAME else span)) // stride + 1
        require(outputs >= 1, "its window is larger than its input")
        check_size([max(reach := (outputs - 1) * stride + span, stride)])
        padding = max(reach - size, 0)
        return Slide(size, outputs, count, stride, dilation, padding // 2, padding - padding // 2)

    return along(image[1], taps[0], "H"), along(image[2], taps[1], "W")
