"""What is refused on purpose, and why."""

from dataclasses import dataclass

from onnx2c_edge.importers.faults import Unsupported


@dataclass(frozen=True)
class Exclusion:
    reason: str
    remedy: str
    operators: tuple[str, ...]


EXCLUSIONS = (
    Exclusion(
        "strings and tokenizers are out of scope",
        "Turn text into numbers in your own code, and give those to the model",
        ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Tokenizer"),
    ),
    Exclusion(
        "training and loss functions are out of scope",
        "Export the model for inference, without its loss",
        ("Adagrad", "Adam", "Gradient", "Momentum", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
    ),
    Exclusion(
        "collectives, which exchange data between devices, are out of scope",
        "Export the model for a single device",
        ("AllGather", "AllReduce", "AllToAll", "ReduceScatter"),
    ),
    Exclusion(
        "randomness is out of scope, since a build must be repeatable",
        "Draw the numbers in your own code, and make them an input",
        ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    ),
    Exclusion(
        "image decoding is out of scope",
        "Decode the image in your own code, and give the model its pixels",
        ("ImageDecoder",),
    ),
    Exclusion(
        "its output shape depends on the data",
        "Use TopK with a fixed k, or Where with a mask",
        ("Compress", "NonZero", "Unique"),
    ),
)


def exclusion(name: str) -> Unsupported | None:
    return next((Unsupported(each.reason, each.remedy) for each in EXCLUSIONS if name in each.operators), None)


def in_training_mode() -> Unsupported:
    remedy = "Export the model in evaluation mode: in PyTorch, call model.eval() first"
    return Unsupported("it is in training mode", remedy)
