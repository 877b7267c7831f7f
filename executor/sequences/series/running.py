"""The loop over a series' frames."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import zip_longest
from typing import Any

import numpy as np

from executor.data.audio import RawFormat
from executor.data.markers import check_polarity, filled
from executor.feeds import describe_ports, unknown_input
from executor.interruption import Interruption
from executor.ports import Port
from executor.sequences.series.feeding import Feed, Note, Request, open_feeds
from executor.sequences.series.framing import ENDINGS, Framer, Frames, stacked
from executor.sequences.series.paced import PacedRows
from executor.sequences.series.planning import plan_frames
from executor.sequences.series.rows import RowMaker, Rows
from executor.sequences.stream import Stream
from executor.session import Session
from interchange.arguments import check_integers
from interchange.errors import InputError, listing
from interchange.limits import check_deadline
from interchange.signatures import Role
from interchange.tensors import Array

# What one step takes where the choice does not change the results.
_FREE_WINDOW = 1024
_STACKED_FRAMES = 64
_log = logging.getLogger("onnxloom")


class SeriesRun:
    """Series that are open and planned. Iterating runs them. The arguments are `run_series`'s."""

    def __init__(
        self,
        stream: Stream,
        series: Mapping[str, Any],
        feeds: Mapping[str, Any],
        stack: ExitStack,
        interruption: Interruption,
        *,
        window: int | None = None,
        context: int | None = None,
        rate: int | None = None,
        last: str | None = None,
        raw: str | None = None,
        note: Note = _log.info,
    ) -> None:
        _check_arguments(stream, series, feeds, window, context, rate, last)
        self._stream, self._note, self._interruption = stream, note, interruption
        ports, signature = stream.session.inputs, stream.session.signature
        rate_input = next((p.name for p in ports if signature[p.name].role is Role.RATE), None)
        if rate_input is not None and rate_input in feeds:
            rate = rate or int(np.ravel(feeds[rate_input])[0])
        layout = RawFormat.parse(raw) if raw else None
        request = Request(window, rate, layout, last == "keep", interruption)
        self._feeds, declared = open_feeds(stream, series, request, note, stack)
        self.rate = declared.rate
        self._constants = self._with_rate(feeds, declared.rate_input or rate_input)
        self._markers = _markers_to_fill(stream.session, {*series, *self._constants, *stream.pairs})

        self._plan = plan = plan_frames(stream, self._feeds[0], declared, window, context)
        self._window = plan.window or 1
        self._ending = last or ("short" if plan.is_free else "pad")
        self._position = stream.samples
        self._row_maker: RowMaker | PacedRows
        if timing := stream.timing:
            if context:
                note("The state holds all the earlier samples that count, so no context is fed.")
            self._window = plan.window or _FREE_WINDOW + -_FREE_WINDOW % timing.stride
            self._row_maker = PacedRows(timing, self._trial(timing.stride), stream.samples)
            following = [name for name in stream.outputs if name in timing.outputs]
        else:
            self._row_maker = RowMaker(plan, self._trial)
            following = list(self._row_maker.time_axes)
            if plan.window is None and len(following) == len(stream.outputs):
                self._window = _FREE_WINDOW
        self.no_rows = self._row_maker.no_rows
        trial = self._zeros(self._window)
        check_polarity(signature, trial, lambda feeds: copy(stream).step(feeds))
        at_rate = f" at {self.rate} Hz" if self.rate else ""
        note(f"Frames: a window of {self._window} and a context of {plan.context}{at_rate}.")
        if following:
            note(f"Results that follow time, frame after frame: {listing(following)}.")

    def _with_rate(self, feeds: Mapping[str, Any], rate_input: str | None) -> dict[str, Any]:
        """The inputs that are the same at every step, converted once."""
        session = self._stream.session
        ports = {port.name: port for port in session.inputs}
        if rate_input and self.rate and rate_input not in feeds:
            rank = len(ports[rate_input].shape or ())
            feeds = {**feeds, rate_input: np.full([1] * rank, self.rate)}
        return {name: session.check_feeds.convert(ports[name], x) for name, x in feeds.items()}

    def _trial(self, fresh: int) -> dict[str, Any]:
        """The results of a step on zeros, which leaves the stream as it is."""
        return copy(self._stream).step(self._zeros(fresh))

    def _zeros(self, fresh: int) -> dict[str, Any]:
        length = self._plan.context + fresh
        frames = [Frames(np.zeros((length, *f.sample), f.port.dtype), fresh) for f in self._feeds]
        return self._step_feeds(frames)

    def _step_feeds(self, frames: Sequence[Frames]) -> dict[str, Any]:
        feeds, context = dict(self._constants), self._plan.context
        for feed, (samples, _) in zip(self._feeds, frames, strict=True):
            feeds[feed.port.name] = (
                stacked(samples, self._window, context)
                if self._plan.stacked
                else feed.layout.shaped(samples)
            )
        for port in self._markers:
            lengths = np.full(self._feeds[0].rows, context + frames[0].fresh)
            meaning = self._stream.session.signature[port.name]
            start = self._position if meaning.role is Role.POSITIONS else 0
            feeds[port.name] = filled(port, meaning, lengths, len(frames[0].samples), start=start)
        return feeds

    def __iter__(self) -> Iterator[Rows]:
        window, start = self._window, 0
        framers = [
            Framer(window, self._plan.context, self._ending, self._held(f)) for f in self._feeds
        ]
        most = _STACKED_FRAMES if self._plan.stacked else 1
        cutters = (
            framer(feed.blocks, most) for framer, feed in zip(framers, self._feeds, strict=True)
        )
        for frames in zip_longest(*cutters):
            if self._interruption.pending:
                break  # The framers still hold these frames, for the next series.
            if None in frames or (len(frames) > 1 and len({frame.fresh for frame in frames}) > 1):
                raise InputError(
                    f"The series {listing(f.name for f in self._feeds)} differ in length."
                )
            check_deadline()
            results, fresh = self._stream.step(self._step_feeds(frames)), frames[0].fresh
            if isinstance(self._row_maker, PacedRows):
                yield self._row_maker(results, start + fresh)
            else:
                span = fresh if self._row_maker.time_axes else -(-fresh // window) * window
                yield Rows(self._row_maker(results, frames[0]), start, span, start + fresh)
            start += fresh
            self._position += fresh * self._stream.takes_any_window
        self._finish(framers)
        if isinstance(self._row_maker, PacedRows):
            yield from self._flushed(self._row_maker, start)

    def _flushed(self, row_maker: PacedRows, end: int) -> Iterator[Rows]:
        """The rows that a delay still holds back, unless the series is to go on."""
        stream = self._stream
        if self._ending == "keep" or not stream.samples:
            yield from row_maker.rest(end)
            return
        try:
            yield row_maker(stream.flush(self._constants), end, is_last=True)
        except InputError as error:
            if not self._interruption.pending:
                raise
            self._note(f"The last results are left out. {error}")

    def _finish(self, framers: Sequence[Framer]) -> None:
        """Leaves with the stream what the next series would start with."""
        held = {
            feed.port.name: framer.held for feed, framer in zip(self._feeds, framers, strict=True)
        }
        held |= {name: r.held for feed in self._feeds for name, r in feed.resamplers.items()}
        self._stream.pending = {name: np.array(x) for name, x in held.items() if x is not None}
        if (left_over := framers[0].left_over) and not self._interruption.pending:
            fate = {"pad": "padded with zeros", "drop": "dropped", "keep": "kept with the state"}
            if self._ending in fate:
                self._note(
                    f"The last {left_over} samples, short of a frame, were {fate[self._ending]}."
                )

    def _held(self, feed: Feed) -> Array | None:
        held = self._stream.pending.get(feed.port.name)
        if held is not None and (held.shape[1:] != feed.sample or len(held) < self._plan.context):
            raise InputError("The state comes from a run with other frames. Use the same options.")
        return held


def _markers_to_fill(session: Session, given: Collection[str]) -> list[Port]:
    """The lengths, masks and the like that are not given. Any other input must be."""
    missing = [port for port in session.inputs if port.is_required and port.name not in given]
    if unknown := [port for port in missing if not session.signature[port.name].is_marker]:
        raise InputError(
            f"The model also needs {describe_ports(unknown)}. Give a value with -i NAME=VALUE, "
            "or if it is state, name its output with --state NAME=OUTPUT."
        )
    return missing


def _check_arguments(
    stream: Stream,
    series: Mapping[str, Any],
    feeds: Mapping[str, Any],
    window: int | None,
    context: int | None,
    rate: int | None,
    last: str | None,
) -> None:
    names = [port.name for port in stream.session.inputs]
    if not series:
        raise InputError("Name the series and its input, as in {'input': 'talk.wav'}.")
    for name in (*series, *feeds):
        if name not in names:
            raise unknown_input(name, names)
        if name in stream.pairs:
            raise InputError(
                f"The input {name!r} is carried as state. Give its first value in `initial`, or "
                f"open the stream with state={{{name!r}: None}}."
            )
    if stream.timing and (extra := [name for name in series if name not in stream.timing.series]):
        raise InputError(
            f"The model streams {listing(stream.timing.series)}, and {extra[0]!r} does not share "
            "that time axis. Give both axes one name, or a time axis in the signature."
        )
    check_integers(1, window=window, rate=rate)
    check_integers(0, context=context)
    if last not in (None, *ENDINGS):
        raise InputError(f"The last frame's treatment is one of {listing(ENDINGS)}, not {last!r}.")
