"""The program around a generated library, and the two files through which it takes samples and gives results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import jinja2
import numpy as np
from numpy.typing import DTypeLike

from onnx2c_edge import disk
from onnx2c_edge.data.paging import BLOCK_BYTES, Lazy, Spool, fetched
from onnx2c_edge.emit.blob import blob_file
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Array, Control, Graph, Port
from onnx2c_edge.kernels import c_type
from onnx2c_edge.resources import TEMPLATES

Samples: TypeAlias = Sequence[Sequence[Array]]

# Far slower than the slowest case: float32 on an emulated core without an FPU.
_SECONDS_PER_OPERATION = 5e-6
_SECONDS_TO_START = 30

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES / "harness"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


@contextmanager
def workspace(
    files: Mapping[str, str], graph: Graph, name: str, samples: Samples, template: str, **more: object
) -> Iterator[Path]:
    """A temporary folder that holds library/, main.c and in.bin. Any state starts as the first sample has it."""
    values = Lazy(lambda sample: dict(zip(graph.inputs, sample, strict=True)), samples)
    starting = starting_states(graph, values[0]) if values else []
    main = render(
        template,
        name=name,
        prefix=name.upper(),
        graph=graph,
        sample_count=len(samples),
        starting=starting,
        self_test=f"\nbool {name}_self_test(" in files[f"{name}.h"],
        blob=_blob_argument(files, name),
        arenas=_arenas(files, name),
        offsets=state_offsets(graph),
        element=c_type(graph.given[0].tensor.dtype) if graph.given else "void",
        **more,
    )
    with disk.temporary() as folder:
        for relative, text in files.items():
            path = folder / "library" / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        (folder / "main.c").write_text(main, encoding="utf-8")
        with (folder / "in.bin").open("wb") as stream:
            for index, sample in enumerate(values):
                for port in graph.given if index else (*starting, *graph.given):
                    stream.write(stored_bytes(port, sample[port]))
        yield folder


def stored_bytes(port: Port, values: Array) -> bytes:
    return np.asarray(values).astype(port.tensor.dtype, casting="same_kind").reshape(port.tensor.shape).tobytes()


def starting_states(graph: Graph, first: Mapping[Port, Array]) -> list[Port]:
    """Those that the first sample has otherwise than a reset leaves them."""
    return [port for port, _ in graph.states if not _is_at_rest(port, first[port])]


def state_offsets(graph: Graph) -> dict[int | None, int]:
    """By `Port.state`."""
    return {port.state: at for (port, _), at in zip(graph.states, graph.state_offsets, strict=True)}


def core_count(files: Mapping[str, str], name: str) -> int:
    return _declared(files, name, "CORES") or 1


def _declared(files: Mapping[str, str], name: str, macro: str) -> int | None:
    """The header says how to call a library, as one that has shipped comes with no plan."""
    found = re.search(rf"^#define {name.upper()}_{macro} (\d+)", files[f"{name}.h"], re.MULTILINE)
    return int(found[1]) if found else None


def _arenas(files: Mapping[str, str], name: str) -> dict[str, str]:
    """The harness's name for each, and the macro of its size."""
    prefix = name.upper()
    if _declared(files, name, "SLOW_ARENA_SIZE") is None:
        return {"arena": f"{prefix}_ARENA_SIZE"}
    return {"fast_arena": f"{prefix}_FAST_ARENA_SIZE", "slow_arena": f"{prefix}_SLOW_ARENA_SIZE"}


def _blob_argument(files: Mapping[str, str], name: str) -> str | None:
    if blob_file(name) not in files:
        return None
    return f"{name}_blob" if _declared(files, name, "SLICE_SIZE") is None else "&reader"


def _is_at_rest(state: Port, stored: Array) -> bool:
    return bool(
        np.all(stored == np.resize(state.tensor.zero_point if state.rest is None else state.rest, stored.shape))
    )


def patience(graph: Graph, samples: Samples) -> float:
    """Seconds of CPU time, or of being blocked, after which a run is taken to hang."""
    operations = graph.macs + _elements(graph)
    return _SECONDS_TO_START + (len(samples) + 1) * operations * _SECONDS_PER_OPERATION


def _elements(graph: Graph) -> int:
    inside = (n.op.turns * max(map(_elements, n.bodies)) for n in graph.nodes if isinstance(n.op, Control))
    return sum(inside) + sum(tensor.count for node in graph.nodes for tensor in (*node.inputs, node.output))


def read_results(
    folder: Path, graph: Graph, samples: Samples, figures: Sequence[tuple[str, DTypeLike]] = ()
) -> tuple[Samples, Array]:
    """Each sample's outputs, which are read as they are asked for, and the (name, type) figures that follow them."""
    ports = [(f"output{n}", port.tensor.dtype, (port.tensor.count,)) for n, port in enumerate(graph.recorded)]
    layout, spool = np.dtype([*ports, *figures]), Spool(np.dtype(np.uint8))
    with (folder / "out.bin").open("rb") as stream:  # copied, as Windows can't remove a file that is mapped
        while block := stream.read(BLOCK_BYTES):
            spool.add(np.frombuffer(block, np.uint8))
    if spool.nbytes != len(samples) * layout.itemsize:
        raise ToolError(f"the program ended early, after {spool.nbytes // layout.itemsize} of {len(samples)} samples.")
    rows = spool.finished().reshape(len(samples), layout.itemsize)

    def record(index: int) -> Array:
        return np.ndarray((), layout, fetched(rows, index))  # unlike a view, it takes empty outputs

    def outputs(index: int) -> list[Array]:
        found = record(index)
        return [found[f"output{n}"].reshape(port.stored_shape).copy() for n, port in enumerate(graph.recorded)]

    indices, names = range(len(samples)), [name for name, _ in figures]
    measured = np.zeros(len(samples), list(figures))
    for index in indices if figures else ():
        measured[index] = record(index)[names]
    return Lazy(outputs, indices), measured
