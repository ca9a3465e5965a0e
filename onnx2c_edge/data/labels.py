"""Between a model's own labels and the indices and arrays that the C has in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT64, Array, Graph, Port


def numbered(port: Port, values: Any) -> Array:
    """From strings, of which an unknown one gives -1, or from a list of maps."""
    if port.labels is None:
        return np.asarray(values)
    if port.labels.of_columns:
        return np.array([[row[name] for name in port.labels.names] for row in values], FLOAT32)
    numbers = {name: number for number, name in enumerate(port.labels.names)}
    return np.array([numbers.get(name, -1) for name in values.ravel().tolist()], INT64).reshape(values.shape)


def with_strings(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    tables = {port.name: port.labels.names for port in graph.results if port.labels and not port.labels.of_columns}
    return {name: np.array(tables[name])[values] if name in tables else values for name, values in outputs.items()}
