"""Ways to damage a model: as a bad copy does, and as a faulty exporter does."""

from collections.abc import Callable, MutableSequence
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnx2c_edge.importers.onnx.bodies import graphs_within, nodes_within

INTEGERS = (*range(-3, 6), 0, 1, -1, 7, 17, 64, 255, 1000, -1000, 2**31 - 1, 2**32, -(2**31), 2**63 - 1, -(2**63))
REALS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-45, 1e-20, 1e20, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan)
NAMES = ("", "0", "int", "a b", "*/", "\\", "\n", "\0", "??/", '"<b>', "é漢", "{{x}}%s", "../a", "labels", "n" * 3000)
_OPERATORS = sorted({(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()})


def mutated(model: onnx.ModelProto, rng: Random) -> tuple[bytes, list[str]]:
    """With the names of the mutations."""
    if rng.random() < 0.25:
        return badly_copied(model.SerializeToString(), rng)
    copy = onnx.load_from_string(model.SerializeToString())
    names = []
    for change in rng.choices(_CHANGES, k=rng.choice([1, 1, 1, 2, 3])):
        while not _applied(change, copy, rng):
            change = rng.choice(_CHANGES)
        names.append(change.__name__[1:])
    return copy.SerializeToString(), names


def badly_copied(content: bytes, rng: Random) -> tuple[bytes, list[str]]:
    """Of any format."""
    damage = rng.choice([_cut, _flip, _flip, _flip, _splice])
    return bytes(damage(bytearray(content), rng)), [damage.__name__[1:]]


def _applied(change: Callable[[onnx.ModelProto, Random], None], model: onnx.ModelProto, rng: Random) -> bool:
    """Not if the model has no such part, or an earlier mutation broke that or made strings of it."""
    with suppress(LookupError, ValueError, TypeError, NotImplementedError):
        change(model, rng)
        return True
    return False


def _cut(content: bytearray, rng: Random) -> bytearray:
    return content[: rng.randrange(len(content))]


def _flip(content: bytearray, rng: Random) -> bytearray:
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(content) if rng.random() < 0.5 else min(len(content), 600))  # weights come late
        content[place] = rng.choice([content[place] ^ 1 << rng.randrange(8), rng.randrange(256)])
    return content


def _splice(content: bytearray, rng: Random) -> bytearray:
    source, target, size = rng.randrange(len(content)), rng.randrange(len(content)), rng.randint(1, 12)
    content[target : target + rng.choice([0, size, size])] = content[source : source + size]
    return content


def _graphs(model: onnx.ModelProto) -> list[GraphProto]:
    return graphs_within(model.graph, nodes_within(model.graph.node))


def _node(model: onnx.ModelProto, rng: Random) -> NodeProto:
    return rng.choice(nodes_within(model.graph.node))


def _tensor(model: onnx.ModelProto, rng: Random) -> TensorProto:
    held: list[TensorProto] = [
        each.t for node in nodes_within(model.graph.node) for each in node.attribute if each.HasField("t")
    ]
    held += [tensor for graph in _graphs(model) for tensor in graph.initializer]
    return rng.choice(held)


def _port(model: onnx.ModelProto, rng: Random) -> onnx.ValueInfoProto:
    ports: list[onnx.ValueInfoProto] = [v for g in _graphs(model) for v in (*g.input, *g.input, *g.output)]
    return rng.choice(ports)


def _known_name(model: onnx.ModelProto, rng: Random) -> str:
    given = [value.name for graph in _graphs(model) for value in (*graph.input, *graph.initializer)]
    return rng.choice(["", *given, *(name for node in nodes_within(model.graph.node) for name in node.output)])


def edit(items: MutableSequence[Any], fresh: Any, rng: Random) -> None:
    """Replaces, adds or drops one."""
    place = rng.randrange(len(items) + 1)
    edited = [*items[:place], *[fresh] * (rng.random() < 0.8), *items[place + (rng.random() < 0.9) :]]
    del items[:]
    items.extend(edited)


def _attribute(model: onnx.ModelProto, rng: Random) -> None:
    attribute = rng.choice([each for node in nodes_within(model.graph.node) for each in node.attribute])
    whole, real, text = rng.choice(INTEGERS), rng.choice(REALS), rng.choice([*map(str.encode, NAMES), b"\xff"])
    for kind, field, value in (("INT", "i", whole), ("FLOAT", "f", real), ("STRING", "s", text)):
        if attribute.type == getattr(AttributeProto, kind):
            setattr(attribute, field, value)
        elif attribute.type == getattr(AttributeProto, f"{kind}S"):
            edit(getattr(attribute, f"{kind.lower()}s"), value, rng)
    if rng.random() < 0.1:
        attribute.type = rng.choice(AttributeProto.AttributeType.values())


def _new_attribute(model: onnx.ModelProto, rng: Random) -> None:
    node = _node(model, rng)
    formals = (
        onnx.defs.get_schema(node.op_type, node.domain).attributes if onnx.defs.has(node.op_type, node.domain) else {}
    )
    name = rng.choice(sorted(formals.keys() - {each.name for each in node.attribute}))
    whole, real, count = rng.choice(INTEGERS), rng.choice(REALS), rng.choice([1, 2, 2, 4])
    values = {"INT": whole, "INTS": [whole] * count, "FLOAT": real, "FLOATS": [real] * count, "STRING": "SAME_LOWER"}
    node.attribute.append(helper.make_attribute(name, values[formals[name].type.name]))  # type: ignore[attr-defined]


def _lost_part(model: onnx.ModelProto, rng: Random) -> None:
    graph, attributes = rng.choice(_graphs(model)), _node(model, rng).attribute
    parts = rng.choice([attributes, attributes, attributes, graph.node, graph.input, graph.output, graph.initializer])
    del parts[rng.randrange(len(parts))]


def _dimension(model: onnx.ModelProto, rng: Random) -> None:
    size = {"dim_value": rng.choice(INTEGERS)} if rng.random() < 0.9 else {"dim_param": rng.choice(NAMES)}
    edit(_port(model, rng).type.tensor_type.shape.dim, onnx.TensorShapeProto.Dimension(**size), rng)


def _port_type(model: onnx.ModelProto, rng: Random) -> None:
    _port(model, rng).type.tensor_type.elem_type = rng.randrange(28)


def _stored_type(model: onnx.ModelProto, rng: Random) -> None:
    tensor = _tensor(model, rng)
    if (draw := rng.random()) < 0.15:
        edit(tensor.dims, rng.choice(INTEGERS), rng)
    elif draw < 0.3:
        tensor.ClearField("raw_data")
    else:
        kind = helper.tensor_dtype_to_np_dtype(rng.randrange(1, 24))
        _store(tensor, lambda values: values.real.astype(str if kind.kind == "O" else kind))


def _stored_shape(model: onnx.ModelProto, rng: Random) -> None:
    tensor = _tensor(model, rng)
    edit(shape := list(tensor.dims), rng.choice([0, 1, 1, 2, 3, 5]), rng)
    _store(tensor, lambda values: np.resize(values, shape))


def _stored_value(model: onnx.ModelProto, rng: Random) -> None:
    def changed(values: Any) -> Any:
        fresh = np.array(rng.choice(REALS if values.dtype.kind == "f" else INTEGERS)).astype(values.dtype)
        values.flat[rng.randrange(values.size) if rng.random() < 0.7 else slice(None)] = fresh
        return values

    _store(_tensor(model, rng), changed)


@np.errstate(all="ignore")
def _store(tensor: TensorProto, change: Callable[[Any], Any]) -> None:
    tensor.CopyFrom(numpy_helper.from_array(change(np.array(numpy_helper.to_array(tensor))), tensor.name))


def _run_time_constant(model: onnx.ModelProto, rng: Random) -> None:
    tensor = model.graph.initializer.pop(rng.randrange(len(model.graph.initializer)))
    model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def _wiring(model: onnx.ModelProto, rng: Random) -> None:
    node = _node(model, rng)
    edit(node.input if rng.random() < 0.85 else node.output, _known_name(model, rng), rng)


def _output(model: onnx.ModelProto, rng: Random) -> None:
    edit(rng.choice(_graphs(model)).output, onnx.ValueInfoProto(name=_known_name(model, rng)), rng)


def _name(model: onnx.ModelProto, rng: Random) -> None:
    old, new = _known_name(model, rng), rng.choice(NAMES)
    _node(model, rng).name = new
    for graph in _graphs(model):
        for value in (each for each in (*graph.input, *graph.output, *graph.initializer) if each.name == old):
            value.name = new
        for names in (side for node in graph.node for side in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]


def _operator(model: onnx.ModelProto, rng: Random) -> None:
    node = _node(model, rng)
    node.domain, node.op_type = rng.choice(_OPERATORS)
    if rng.random() < 0.7:
        del node.attribute[:]


def _opset(model: onnx.ModelProto, rng: Random) -> None:
    rng.choice(model.opset_import).version = rng.choice([*range(1, 28), *range(7, 24), 0, -1, 2**40])


_CHANGES = (
    *[_attribute, _stored_value] * 4,
    *[_dimension, _wiring, _new_attribute, _stored_shape] * 2,
    *(_lost_part, _port_type, _stored_type, _run_time_constant, _output, _name, _operator, _opset),
)
