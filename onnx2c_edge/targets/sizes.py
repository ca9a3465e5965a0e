"""Which measurements of code size hold for a core."""

from functools import cache
from pathlib import Path

from onnx2c_edge.kernels.footprint.table import FILE_NAME, Sizes, read
from onnx2c_edge.kernels.footprint.traits import Abilities
from onnx2c_edge.kernels.machine import Target
from onnx2c_edge.templating import environment

_ROOMIEST = Path(__file__).with_name("portable") / FILE_NAME  # measured on the core whose code is largest


@cache
def sizes_of(target: Target, core: str, features: frozenset[str], folders: tuple[str, ...]) -> Sizes:
    """A measured core stands for any that has at least its features, since fewer take more code and routines."""
    paths = (Path(folder, each.name, FILE_NAME) for each in target.lineage for folder in folders)
    tables = [read(path) for path in paths if path.exists()]
    libraries = [each for table in tables for each in table.libraries if features.issuperset(each.features)]
    table = tables[0] if libraries else read(_ROOMIEST)
    library = max(libraries or table.libraries, key=lambda each: (len(each.features), each.core == core))
    abilities = Abilities(
        "unaligned" in features, target.vector_bytes, target.has_few_registers, frozenset(library.operations)
    )
    return Sizes(table, library, abilities, environment(*folders))
