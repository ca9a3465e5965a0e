from onnx2c_edge.kernels.costs import Costs
from onnx2c_edge.kernels.machine import Target

TARGET = Target("portable", Costs(unit=None, soft_float=None))
