"""Sound that was read from .wav files, and how it fits a model's input."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onnx2c_edge.data.paging import Spool, blocks
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import INT16, INT64, UINT8, Array, DType, Graph, Port, Rank, Shape

_USUAL_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
_LOUDEST = 8  # a mix in floats may pass 1, but not by this much


@dataclass(frozen=True)
class Clip:
    name: str  # how a message names its file
    length: int
    peak: float
    label: str | None = None  # the name of its folder


class _Form(NamedTuple):
    """How an input takes sound."""

    length: int
    is_planar: bool
    pcm: DType | None  # or real values


@dataclass(frozen=True, eq=False)
class Audio:
    sound: Array  # [time, channels] of float32 within ±1: the clips, end to end
    rate: int
    clips: tuple[Clip, ...]
    _arranged: dict[_Form, Array] = field(default_factory=dict, init=False)  # a build asks for each many times

    @property
    def shape(self) -> Shape | None:
        """[clips, time], or [clips, time, channels], if the clips are of one length."""
        if len({clip.length for clip in self.clips}) > 1:
            return None
        shape = len(self.clips), self.clips[0].length, self.sound.shape[1]
        return shape if shape[2] > 1 else shape[:2]

    def samples_for(self, graph: Graph, port: Port) -> Array:
        """[samples, *the port's shape]. A clip is a sample; for a model that runs hop by hop, it is cut into hops."""
        length, is_planar = self._layout(port)
        pcm = port.dtype if _takes_pcm(port) else None
        if pcm is not None:
            self._check_pcm(port)
        is_recording = bool(graph.states) or (port.frames is not None and len(self.clips) == 1)
        for clip in self.clips:
            if clip.length != length and not is_recording:
                raise InputError(self._wrong_length(clip, port, length))
        form = _Form(length, is_planar, pcm)
        if form not in self._arranged:
            self._arranged[form] = self._in_form(form)
        return self._arranged[form].reshape(-1, *port.shape)

    def _in_form(self, form: _Form) -> Array:
        if form.pcm is None and not form.is_planar and not any(clip.length % form.length for clip in self.clips):
            return self.sound
        spool = Spool(self.sound.dtype if form.pcm is None else form.pcm)
        for block in self._hops(form.length):
            values = block if form.pcm is None else _pcm(block, form.pcm)
            spool.add(values.transpose(0, 2, 1) if form.is_planar else values)
        return spool.finished()

    def _hops(self, length: int) -> Iterator[Array]:
        """Blocks of [hops, length, channels]. Silence fills up the last hop of each clip."""
        start, channels = 0, self.sound.shape[1]
        for clip in self.clips:
            sound, whole = self.sound[start : start + clip.length], clip.length - clip.length % length
            yield from (block for _, block in blocks(sound[:whole].reshape(-1, length, channels)))
            if whole < clip.length:
                yield np.pad(sound[whole:], ((0, whole + length - clip.length), (0, 0)))[None]
            start += clip.length

    def classes(self, graph: Graph, count: int) -> Array | None:
        """Each clip's class among those of the first output, where the folders' names leave no doubt."""
        port, classes = graph.results[0], _class_count(graph)
        names = [clip.label for clip in self.clips if clip.label is not None]
        if not len(names) == len(self.clips) == count:
            return None
        if port.labels and set(names) <= {str(name) for name in port.labels.names}:
            order = [str(name) for name in port.labels.names]
        elif all(name.isdecimal() and int(name) < (classes or 2**63) for name in names):
            return np.array([int(name) for name in names])
        elif not port.labels and len(set(names)) == classes:
            order = sorted(set(names))
        else:
            return None
        return np.array([order.index(name) for name in names])

    def check_rate(self, rate: int, whose: str) -> None:
        if self.rate != rate:
            raise InputError(f"{self.clips[0].name} is at {self.rate:,} Hz, and {whose} at {rate:,} Hz. Resample it.")

    def _check_pcm(self, port: Port) -> None:
        if port.dtype not in (INT16, UINT8):
            raise InputError(
                f'Sound can be int16, uint8 or float, and input "{port.name}" is {port.dtype}. Give an .npz.'
            )
        if loud := next((clip for clip in self.clips if clip.peak > _LOUDEST), None):
            raise InputError(
                f"{loud.name} holds floats as large as {loud.peak:,.0f}, where full scale is 1, so as PCM it would be"
                " clipped. Scale it down, or save it as int16."
            )

    def _layout(self, port: Port) -> tuple[int, bool]:
        """The input's length in time, and whether its channels come before that."""
        channels, name = self.sound.shape[1], self.clips[0].name
        sizes = [size for size in port.shape if size != 1]
        if len(sizes) > 2 or 0 in sizes:
            raise InputError(
                f'{name} is sound, and input "{port.name}" is {list(port.shape)}.'
                " If the model takes features, compute them as its training did, and save them with numpy.savez."
            )
        if (len(sizes) == 2) != (channels > 1) or (channels > 1 and channels not in sizes):
            has = "one channel" if channels == 1 else f"{channels} channels"
            advice = "Mix it down to one" if len(sizes) < 2 else "If that holds features, save them with numpy.savez"
            raise InputError(f'{name} has {has}, and input "{port.name}" is {list(port.shape)}. {advice}.')
        return math.prod(sizes) // channels, channels > 1 and sizes[0] == channels

    def _wrong_length(self, clip: Clip, port: Port, length: int) -> str:
        fault = (
            f"{clip.name} has {clip.length:,} samples ({clip.length / self.rate:.3g} s at {self.rate:,} Hz),"
            f' and input "{port.name}" takes {length:,}.'
        )
        for rate in _USUAL_RATES:
            if rate != self.rate and abs(clip.length * rate / self.rate - length) < 1:
                return f"{fault} It would have those at {rate:,} Hz: if that is the model's rate, resample it."
        return f"{fault} Pad or trim it as the model's training did."


def _class_count(graph: Graph) -> int | None:
    """An output that is the class itself shows that only if it is the position of a best score."""
    port = graph.results[0]
    if port.dtype != INT64 or port.tensor.count > 1:
        return max(port.tensor.count, 2)
    maker = graph.maker_of(port.tensor)
    return maker.inputs[0].count if maker and isinstance(maker.op, Rank) else None


def _takes_pcm(port: Port) -> bool:
    """An input of a sensor's integers takes PCM. Any other takes real values, which a quantised one rounds."""
    grid = port.tensor.quantization
    return port.raw is not None or not (port.is_real or (grid and grid.scale != 1))


def _pcm(sound: Array, dtype: DType) -> Array:
    ends = np.iinfo(dtype)
    half = (ends.max - ends.min + 1) // 2
    return np.asarray(np.rint(sound * half + (ends.min + half)).clip(ends.min, ends.max), dtype)
