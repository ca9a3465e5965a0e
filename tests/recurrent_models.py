"""Models of one RNN, LSTM or GRU."""

import numpy as np
from onnx.helper import make_attribute

from tests.models import declare, normal, parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, steps=5, batch=2, features=3, units=5, *, given="", constant="", reads="y,h", opset=14, **attributes):
    """`given` and `constant` name inputs by letter: W, R, Bias, Lengths, Hidden, Cell and Peepholes."""
    directions, sums = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * units
    state = (directions, batch, units)
    shapes = {"W": (directions, sums, features), "R": (directions, sums, units), "B": (directions, 2 * sums)}
    shapes |= {"L": (batch,), "H": state, "C": state, "P": (directions, 3 * units)}
    present = [name for name in shapes if name in f"WR{given}{constant}"]
    values = {name: normal(*shapes[name], seed=ord(name)) / 2 for name in present if name not in given}
    if "L" in values:
        values["L"] = np.int32([steps - 2, steps, 0, 1][:batch])
    inputs = [declare("x", (steps, batch, features))]
    inputs += [declare(name, shapes[name], "int32" if name == "L" else "float") for name in given]
    model = parse(
        f"({', '.join(inputs)}) => ({reads}) {{ y, h{', c' * (kind == 'LSTM')} = {kind}(x) }}", opset, **values
    )
    node, names = model.graph.node[0], list(shapes)
    node.input.extend(name * (name in present) for name in names[: names.index(present[-1]) + 1])
    node.attribute.extend(make_attribute(name, value) for name, value in {"hidden_size": units, **attributes}.items())
    return model


def in_integers():
    """Every option that has an integer form."""
    both = {"direction": "bidirectional"}
    hard = {"activations": ["HardSigmoid", "Tanh", "ScaledTanh"], "activation_alpha": [0.25, 0.9]}
    affine = {"activation_alpha": [1.2], "activation_beta": [2.0]}
    return {
        "rnn": layer("RNN", 7, 1, 4, 6, constant="B", reads="y", opset=7, **both),
        "rnn clipped": layer("RNN", given="H", clip=0.7, reads="h", direction="reverse"),
        "rnn growing": layer("RNN", 9, 1, constant="B", reads="y", activations=["Affine"], **affine),
        "gru softsign": layer("GRU", 5, 1, activations=["Sigmoid", "Softsign"]),
        "lstm relu": layer("LSTM", 8, constant="BP", activations=["Sigmoid", "Relu", "Relu"]),
        "lstm elu": layer("LSTM", activations=["Sigmoid", "Elu", "Softplus"], activation_alpha=[0.7], reads="y"),
        "gru": layer("GRU", 7, 1, 5, 3, constant="BH", linear_before_reset=1, reads="y", direction="reverse"),
        "gru resets first": layer("GRU", batch=4, given="H", constant="BL", opset=22, **both),
        "lstm": layer("LSTM", 9, 1, 8, 16, constant="B", reads="h"),
        "lstm in full": layer("LSTM", batch=3, given="HC", constant="BLP", reads="y,h,c", clip=1.5, **both),
        "lstm coupled": layer("LSTM", constant="C", reads="c", input_forget=1, activation_beta=[0.4, 1.2], **hard),
    }


def in_float_only():
    return {
        "run-time lstm": layer("LSTM", given="WRBHCP", reads="y,h,c", direction="bidirectional"),
        "run-time gru": layer("GRU", given="RB", constant="L"),
        "jump": layer("GRU", activations=["Sigmoid", "ThresholdedRelu"], activation_alpha=[0.2]),
    }
