"""A graph that grows by one node at a time. onnxruntime evaluates each, so every tensor's values are known."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from onnx2c_edge.graph import Array, Shape
from onnx2c_edge.importers.onnx.reference import exact_session

SAMPLES = 4
MAX_ELEMENTS = 12_000
MAX_MAGNITUDE = 1e12  # so that a square is still finite


class Rejected(Exception):
    """The recipe doesn't apply here. All that it added is taken back."""


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    values: Array  # the samples are in front, for a constant too
    is_constant: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def low(self) -> float:
        return float(self.values.min()) if self.size else 0.0

    @property
    def high(self) -> float:
        return float(self.values.max()) if self.size else 0.0

    @property
    def declaration(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)


Operand = Value | str | ArrayLike | None  # a string is from `hidden`, None is omitted, and numbers become a constant


class Draft:
    samples = SAMPLES  # on which each node is evaluated

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.inputs: list[Value] = []
        self.protos: list[onnx.NodeProto] = []
        self.known: dict[str, Value] = {}
        self.functions: list[onnx.FunctionProto] = []  # of the domain "local", each after those that it calls
        self._numbers = itertools.count()

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def given(self, values: Array) -> Value:
        """A new input with these samples."""
        value = self._learn(Value(self.name("x"), values))
        self.inputs.append(value)
        return value

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Plain Python numbers become float32 or int64."""
        array, name = np.asarray(values, dtype), self.name("c")
        if dtype is None and array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32)
        return self._learn(Value(name, np.broadcast_to(array, (self.samples, *array.shape)), is_constant=True))

    def node(self, operator: str, /, *operands: Operand, **attributes: Any) -> Value:
        return self.nodes(1, operator, *operands, **attributes)[0]

    def nodes(self, outputs: int, operator: str, /, *operands: Operand, **attributes: Any) -> list[Value]:
        """A node with several outputs. `operator` may have a domain, as "com.microsoft.Gelu" has.

        Attributes that are None are left out. Raises Rejected if the checker or onnxruntime objects, or if a result
        is huge, changes shape between samples, or is not finite (unless `finite=False`).
        """
        must_be_finite = attributes.pop("finite", True)
        names = self._append(outputs, operator, operands, attributes)
        found = self.evaluate(names)
        for value in found:
            if value.size > MAX_ELEMENTS:
                raise Rejected(f"{operator} gives too many elements")
            is_tame = value.dtype.kind != "f" or np.all(abs(value.values.astype(float)) < MAX_MAGNITUDE)
            if must_be_finite and not is_tame:
                raise Rejected(f"{operator} gives values that are huge or not finite")
        return [self._learn(value) for value in found]

    def hidden(self, operator: str, /, *operands: Operand, **attributes: Any) -> str:
        """A node whose result is no plain array, such as a sequence or int4. It is evaluated with its readers."""
        return self._append(1, operator, operands, attributes)[0]

    def model(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """These nodes, with an input or an initializer for whatever else they read."""
        written = {name for node in nodes for name in node.output}
        names = dict.fromkeys([*reads(nodes), *(output.name for output in outputs)])
        free = [self.known[name] for name in names if name not in written and name in self.known]
        graph = helper.make_graph(
            nodes,
            "random",
            [value.declaration for value in free if not value.is_constant],
            outputs,
            [numpy_helper.from_array(np.array(v.values[0]), v.name) for v in free if v.is_constant],
        )
        every, functions = list(within(nodes)), list[onnx.FunctionProto]()
        for function in reversed(self.functions):
            if any(node.op_type == function.name for node in every):
                functions.insert(0, function)
                every += within(function.node)
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1, "qonnx.custom_op.general": 1}
        if any(node.op_type == "TreeEnsemble" for node in every):
            versions["ai.onnx.ml"] = 5
        used = {"", *(node.domain for node in every)}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items() if domain in used]
        version = max(8 if functions else 7, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, functions=functions)

    def _learn(self, value: Value) -> Value:
        self.known[value.name] = value
        return value

    def _append(
        self, outputs: int, operator: str, operands: Sequence[Operand], attributes: dict[str, Any]
    ) -> list[str]:
        domain, _, op_type = operator.rpartition(".")
        inputs = [self._named(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        names = [self.name("t") for _ in range(outputs)]
        self.protos.append(
            helper.make_node(op_type, inputs, names, self.name(op_type), domain=domain or None, **attributes)
        )
        return names

    def _named(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        return (operand if isinstance(operand, Value) else self.constant(operand)).name

    def evaluate(self, names: Sequence[str]) -> list[Value]:
        model = self.model(needed(self.protos, names, self.known), [onnx.ValueInfoProto(name=name) for name in names])
        fed = [self.known[each.name] for each in model.graph.input]
        try:
            context = onnx.checker.C.CheckerContext()
            context.ir_version = model.ir_version
            context.opset_imports = {each.domain: each.version for each in model.opset_import}
            for node in model.graph.node:
                if onnx.defs.has(node.op_type, node.domain) and not any(each.HasField("g") for each in node.attribute):
                    onnx.checker.check_node(node, context)
            inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph.output
            session = exact_session(model)
            runs = [session.run(names, {v.name: np.array(v.values[i]) for v in fed}) for i in range(self.samples)]
            columns = zip(names, zip(*runs, strict=True), strict=True)
            found = [Value(name, np.stack(column), is_constant=not fed) for name, column in columns]
        except Exception as error:  # their exceptions share no narrower base class
            raise Rejected(f"{self.protos[-1].op_type}: {error}") from None
        for value, declared in zip(found, inferred, strict=True):
            sizes = declared.type.tensor_type.shape.dim
            if any(s.HasField("dim_value") and s.dim_value != n for s, n in zip(sizes, value.shape, strict=False)):
                raise Rejected(f"{self.protos[-1].op_type}: onnx and onnxruntime disagree on the shape")
        return found


def within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from within(attribute.g.node)


def reads(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    """The names that the nodes read, with those that their subgraphs take from outside."""
    names: list[str] = []
    for node in nodes:
        names += filter(None, node.input)
        for body in (attribute.g for attribute in node.attribute):
            own = {each.name for each in (*body.input, *body.initializer)} | {n for x in body.node for n in x.output}
            names += [name for name in (*reads(body.node), *(each.name for each in body.output)) if name not in own]
    return names


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()) -> list[onnx.NodeProto]:
    """The nodes that it takes to compute `outputs` from `given`."""
    wanted, known, kept = set(outputs), set(given), list[onnx.NodeProto]()
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(name for name in reads([node]) if name not in known)
    return kept[::-1]
