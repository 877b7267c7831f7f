"""Decides how each series becomes frames of an input, and says what it decided."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from executor.conversion import as_array
from executor.data.audio import RawFormat, adapted, full_scale, unknown_rate
from executor.data.resampling import Resampler
from executor.interruption import Interruption
from executor.ports import Port
from executor.sequences.series.layout import FrameLayout, fit
from executor.sequences.series.sources import Series, open_series
from executor.sequences.stream import Stream
from interchange.errors import InputError
from interchange.signatures.axes import free_axes
from interchange.signatures.recognition import Conventions
from interchange.signatures.streaming import Declaration
from interchange.tensors import FLOAT_TYPES, Array

Note: TypeAlias = Callable[[str], object]


class Request(NamedTuple):
    """What the user has said about the series."""

    window: int | None
    rate: int | None
    raw: RawFormat | None
    goes_on: bool
    """Whether another series will take up where this one ends."""
    interruption: Interruption
    """A signal that it holds back ends the series."""


@dataclass(frozen=True)
class Feed:
    """One series, converted for its input."""

    port: Port
    name: str
    blocks: Iterator[Array]
    sample: tuple[int, ...]
    layout: FrameLayout
    rows: int
    is_table: bool
    resamplers: Mapping[str, Resampler]
    """Its resampler, if any, by the name under which a stream keeps what that holds."""


def open_feeds(
    stream: Stream, sources: Mapping[str, Any], request: Request, note: Note, stack: ExitStack
) -> tuple[list[Feed], Declaration]:
    """The series at the model's rate, and what the model declares for that rate."""
    session, (window, rate, raw, *_) = stream.session, request
    signature, conventions = session.signature, Conventions(session.model)
    declared = conventions.declared
    ports = [port for name in sources for port in session.inputs if port.name == name]
    if declared.time_axis is not None and declared.input is None:  # It is meant for any series.
        said = {p.name: {"time_axis": declared.time_axis} for p in ports}
        signature = signature.updated(said).updated(signature.given)
    opened = [
        open_series(sources[p.name], p, signature[p.name].time_axis, raw, stack) for p in ports
    ]
    heard = next((s.audio.rate for s in opened if s.audio and s.audio.rate), None)
    # Of a model's rates the audio's own is best, unless the window asked for is another's.
    is_native = heard in conventions.rates and window != declared.window
    framing = conventions.at(rate or (heard if is_native else None))
    is_known = bool(rate or framing.rate)
    framing = replace(framing, rate=rate or framing.rate or heard)
    if conventions.name:
        note(f"The model is recognised as {conventions.name}.")
    if heard and not is_known:
        note(unknown_rate(heard))
    # A free axis that no state shares cannot be a batch of streams, so a window may go along it.
    has_rows = any(free_axes(port.shape) for port in session.inputs if port.name in stream.pairs)
    spreads = (window or framing.window or 1) > 1 and not has_rows
    feeds = []
    for port, series in zip(ports, opened, strict=True):
        series = replace(series, blocks=request.interruption.until_signal(series.blocks))
        resamplers = _resamplers(series, port, framing.rate, stream.pending)
        if series.audio:
            resampler = next(iter(resamplers.values()), None)
            audio, steps = adapted(
                series.audio._replace(blocks=series.blocks),
                series.name,
                port,
                framing.rate,
                resampler,
                goes_on=request.goes_on,
            )
            note(f"{series.name}: {', '.join(steps)}.")
            series = Series(series.name, audio.blocks, (audio.channels,), audio)
        layout = fit(port, signature[port.name], series.name, series.shape, spreads=spreads)
        blocks = _typed(series, port, bool(declared.rate or conventions.name), note)
        shape = layout.shaped(np.zeros((1, *series.shape))).shape
        batch = signature[port.name].batch_axis
        rows = 1 if batch is None else shape[batch]
        feeds.append(
            Feed(port, series.name, blocks, series.shape, layout, rows, series.is_table, resamplers)
        )
    return feeds, framing


def _resamplers(
    series: Series, port: Port, rate: int | None, pending: Mapping[str, Array]
) -> dict[str, Resampler]:
    heard, prefix = series.audio and series.audio.rate, f"{port.name} resampled from "
    key = f"{prefix}{heard} to {rate} Hz"
    if other := next((name for name in pending if name.startswith(prefix) and name != key), None):
        raise InputError(
            f"The state ends amid audio that was resampled from {other.removeprefix(prefix)}, and "
            f"{series.name} does not go on at that rate. End the earlier part with --last pad."
        )
    if not heard or not rate or heard == rate:
        return {}
    return {key: Resampler(heard, rate, pending.get(key))}


def _typed(series: Series, port: Port, is_sound: bool, note: Note) -> Iterator[Array]:
    has_said = False
    for block in series.blocks:
        if is_sound and port.dtype in FLOAT_TYPES and block.dtype in (np.int16, np.int32):
            if not has_said:
                note(f"{series.name}: {block.dtype} samples, scaled to [-1, 1].")
            block, has_said = full_scale(block), True
        if series.audio and not np.isfinite(block).all():
            raise InputError(f"{series.name} holds NaN or infinity, which would spoil the state.")
        yield as_array(block, port.dtype, series.name)
