"""Class labels. A tensor of strings is computed as indices into a table, and can only go on to be an output."""

from collections.abc import Sequence

import numpy as np
import onnx

from onnx2c_edge.graph import INT64, Array, Reshape, Tensor
from onnx2c_edge.graph.ports import Labels
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.onnx.call import Call

_KEEPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_LONGEST = 4095  # bytes: all that C99 promises of a string


def class_labels(call: Call) -> Array:
    """Integers, or strings as objects."""
    if strings := call.attributes.get("classlabels_strings"):
        return np.array(strings, object)
    numbers = call.attributes.get("classlabels_ints") or call.attributes.get("classlabels_int64s")
    require(numbers, "it has no class labels")
    return np.array(numbers, INT64)


def looked_up(call: Call, table: Array, indices: Tensor) -> Tensor:
    """table[indices], for indices that are in range."""
    texts = _texts(table) if table.dtype == object else []
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    table = np.array([numbers[text] for text in texts], INT64) if texts else table
    if table.dtype != indices.dtype or not np.array_equal(table, np.arange(len(table))):
        indices = take(call, call.constant(table), indices, 0)
    return _labelled(call, indices, Labels(tuple(numbers))) if texts else indices


def zip_map(call: Call) -> Tensor:
    scores, keys = call.input(), class_labels(call)
    require(scores.shape[-1:] == keys.shape, f"{len(keys)} labels do not fit shape {list(scores.shape)}")
    names = tuple(_texts(keys) if keys.dtype == object else keys.tolist())
    require(len(set(names)) == len(names), "its labels repeat")
    return _labelled(call, call.reshape(scores, (scores.count // len(keys), len(keys))), Labels(names, of_columns=True))


def passes_labels(call: Call) -> bool:
    """Whether the node is given labels, and only hands them on. Refuses one that would compute with them."""
    tables = call.program.labels
    if not any(tensor in tables for tensor in call.inputs):
        return False
    keeps = call.origin.operator in _KEEPING and not any(tensor in tables for tensor in call.inputs[1:])
    if not keeps or call.attributes.get("to", onnx.TensorProto.STRING) != onnx.TensorProto.STRING:
        remedy = "Make the labels an output with --outputs, or train the model with integer labels"
        raise Unsupported("it computes with string labels, which can only be an output", remedy)
    return True


def _labelled(call: Call, source: Tensor, labels: Labels) -> Tensor:
    """A tensor of its own, since the source may also be read as plain numbers."""
    output = call.move(Reshape(), source, source.shape)
    call.program.labels[output] = labels
    return output


def _texts(strings: Sequence[bytes | str] | Array) -> list[str]:
    texts = [each if isinstance(each, str) else each.decode(errors="replace") for each in strings]
    if any(len(text.encode()) > _LONGEST or "\0" in text for text in texts):
        raise Unsupported(f"a label holds a NUL or is over {_LONGEST:,} bytes, which C can't take", "Rename that class")
    return texts
