"""The user's samples: files of them, and the way between ONNX's values and the ones that the C stores."""

from onnx2c_edge.data.dataset import Dataset
from onnx2c_edge.data.files import Source, read, write
from onnx2c_edge.data.lists import from_onnx, trimmed
from onnx2c_edge.data.ports import collect, stored_inputs

__all__ = ["Dataset", "Source", "collect", "from_onnx", "read", "stored_inputs", "trimmed", "write"]
