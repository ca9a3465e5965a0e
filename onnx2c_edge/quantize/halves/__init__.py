"""--precision float16: which layers and weights can be halves, and the graph in which they are.

It retypes a finished float graph, with casts as formulas, and tries that on samples. The oracle rounds each step of a
sum as the vector units do, so a trial has the bits of the C. No sample bounds real inputs, so the kernels catch
overflow at run time.
"""

from onnx2c_edge.quantize.halves.choosing import in_half_precision

__all__ = ["in_half_precision"]
