"""The loop over a series' frames."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from executor.feeds import describe_ports, unknown_input
from executor.sequences.roles import arrivals, filled, input_value, known_axes, role
from executor.sequences.series.audio import RawFormat
from executor.sequences.series.feeding import Feed, Note, Request, open_feeds
from executor.sequences.series.framing import ENDINGS, Framer, Frames
from executor.sequences.stream import Stream
from interchange.arguments import check_integers
from interchange.errors import Error, InputError, LimitError, ModelError, listing
from interchange.limits import check_deadline
from interchange.streaming import Declaration
from interchange.tensors import Array

# What one step takes where the choice does not change the results.
_FREE_WINDOW = 1024
_STACKED_FRAMES = 64
_RATE_NAMES = ("sr", "rate", "sample_rate", "sampling_rate")
_log = logging.getLogger("onnxloom")


class Rows(NamedTuple):
    """The results of one step. Each has a row for a frame or, if it follows time, a sample."""

    results: dict[str, Array]
    start: int
    """The index of the step's first new sample."""
    span: int
    """The samples that the rows stand for, which for whole frames includes any padding."""
    end: int
    """The number of real samples so far."""


class SeriesRun:
    """Series that are open and planned. Iterating runs them. The arguments are `run_series`'s."""

    def __init__(
        self,
        stream: Stream,
        series: Mapping[str, Any],
        feeds: Mapping[str, Any],
        stack: ExitStack,
        *,
        window: int | None = None,
        context: int | None = None,
        rate: int | None = None,
        last: str | None = None,
        raw: str | None = None,
        note: Note = _log.info,
    ) -> None:
        _check_arguments(stream, series, feeds, window, context, rate, last)
        self._stream, self._note = stream, note
        session = stream.session
        ports = {port.name: port for port in session.inputs}
        rate_input = next((name for name in ports if name.lower() in _RATE_NAMES), None)
        if rate_input is not None and rate_input in feeds:
            rate = rate or int(np.ravel(feeds[rate_input])[0])
        request = Request(window, rate, RawFormat.parse(raw) if raw else None, last == "keep")
        self._feeds, framing = open_feeds(stream, series, request, note, stack)
        self.rate = framing.rate
        rate_input = framing.rate_input or rate_input
        self._constants = dict(feeds)
        if rate_input and self.rate and rate_input not in feeds:
            self._constants[rate_input] = np.full(
                [1] * len(ports[rate_input].shape or ()), self.rate
            )
        self._constants = {
            n: session.check_feeds.convert(ports[n], x) for n, x in self._constants.items()
        }
        given = {*series, *self._constants, *stream.pairs}
        missing = [port for port in session.inputs if port.is_required and port.name not in given]
        self._roles = [(p, kind) for p in missing if (kind := role(session.model.graph, p))]
        if missing := [port for port in missing if not role(session.model.graph, port)]:
            raise InputError(
                f"The model also needs {describe_ports(missing)}. Give a value with -i NAME=VALUE, "
                "or if it is state, name its output with --state NAME=OUTPUT."
            )
        self._plan(framing, window, context, last)

    def _plan(
        self, framing: Declaration, window: int | None, context: int | None, last: str | None
    ) -> None:
        lead = self._feeds[0]
        graph, fixed = self._stream.session.model.graph, lead.layout.width
        if framing.input not in (None, lead.port.name):
            framing = Declaration(rate=framing.rate, rewritten=framing.rewritten)
        is_declared = framing.window is not None
        if context == 0 and framing.context and framing.input:
            raise InputError(
                f"The model needs {framing.context} samples of context, and gives poor results "
                "without. Leave out --context."
            )
        is_framed = window or context or is_declared
        context = framing.context if context is None else context
        is_guess = known_axes(graph, lead.port).time is None and not is_framed
        if lead.is_table and is_guess and fixed and fixed > 1:
            raise InputError(
                f"A row of {lead.name} does not fill the input {lead.port.name!r} "
                f"({lead.port.describe()}). Add the missing columns, or if {fixed} rows make a "
                f"frame, say so with --window {fixed}."
            )
        window = window or framing.window or (fixed and fixed - context)
        # A cell treats samples one by one, so it does not matter where the frames are cut.
        ways = arrivals(input_value(graph, lead.port), len(lead.port.shape or ()))
        is_free = not fixed and not is_declared and (framing.rewritten or any(ways))
        if window is None and not is_free:
            raise InputError(
                f"The model does not say how many samples of {lead.port.name!r} "
                f"({lead.port.describe()}) one step takes. Give that with --window N."
            )
        if window is not None and (window < 1 or fixed not in (None, window + context)):
            raise InputError(
                f"The input {lead.port.name!r} ({lead.port.describe()}) takes {fixed} samples at a "
                f"step, not a window of {window} and a context of {context}. Make them add up."
            )
        self._framing = replace(framing, window=window or 1, context=context)
        self._time_axes = self._find_time_axes(can_vary=not fixed and not is_declared)
        if window is None and len(self._time_axes) == len(self._stream.outputs):
            self._framing = replace(self._framing, window=_FREE_WINDOW)
        self._ending = last or ("short" if is_free else "pad")
        at_rate = f" at {self.rate} Hz" if self.rate else ""
        self._note(
            f"Frames: a window of {self._framing.window} and a context of {context}{at_rate}."
        )
        if self._time_axes:
            self._note(f"Results that follow time, frame after frame: {listing(self._time_axes)}.")

    def _trial(self, fresh: int) -> dict[str, Any]:
        """The results of a step on zeros, which leaves the stream as it is."""
        length = self._framing.context + fresh
        frames = [Frames(np.zeros((length, *f.sample), f.port.dtype), fresh) for f in self._feeds]
        return copy(self._stream).step(self._step_feeds(frames))

    def _find_time_axes(self, *, can_vary: bool) -> dict[str, int]:
        """For each result that has a value for each of several samples, their axis."""
        window, context = self._framing.window or 1, self._framing.context
        try:
            results = self._trial(window)
        except (ModelError, LimitError):
            raise
        except Error as error:
            raise InputError(
                f"The model rejects a window of {window} with a context of {context}. Check "
                f"--window, --context and --state. {error}"
            ) from error
        if odd := [name for name, x in results.items() if not isinstance(x, np.ndarray)]:
            raise InputError(f"Only tensors can be streamed, and {listing(odd)} is none.")
        self._first = results
        if self._framing.stacked:
            return {}
        try:
            longer = self._trial(2 * window) if can_vary else None
        except LimitError:
            raise
        except Error:
            longer = None
        axes: dict[str, int] = {}
        for name, x in results.items():
            if longer is not None and longer[name].ndim == x.ndim:
                found = [a for a, size in enumerate(x.shape) if size != longer[name].shape[a]]
            else:
                lead = [a for a, size in enumerate(x.shape) if size > 1][:1]
                found = [a for a in lead if x.shape[a] in (window, window + context) and window > 1]
            axes |= {name: found[0]} if len(found) == 1 else {}
        return axes

    def _step_feeds(self, frames: Sequence[Frames]) -> dict[str, Any]:
        feeds = dict(self._constants)
        for feed, frame in zip(self._feeds, frames, strict=True):
            feeds[feed.port.name] = feed.value(frame.samples, self._framing)
        for port, kind in self._roles:
            samples, fresh = frames[0]
            rows = self._feeds[0].rows
            feeds[port.name] = filled(
                port, kind, np.full(rows, self._framing.context + fresh), len(samples)
            )
        return feeds

    def __iter__(self) -> Iterator[Rows]:
        stream, framing = self._stream, self._framing
        window, start = framing.window or 1, 0
        framers = [
            Framer(window, framing.context, self._ending, self._held(f)) for f in self._feeds
        ]
        most = _STACKED_FRAMES if framing.stacked else 1
        cutters = (
            framer(feed.blocks, most) for framer, feed in zip(framers, self._feeds, strict=True)
        )
        for frames in zip_longest(*cutters):
            if None in frames or (len(frames) > 1 and len({frame.fresh for frame in frames}) > 1):
                raise InputError(
                    f"The series {listing(f.name for f in self._feeds)} differ in length."
                )
            check_deadline()
            results = stream.step(self._step_feeds(frames))
            rows = {name: self._rows(name, value, frames[0]) for name, value in results.items()}
            span = frames[0].fresh if self._time_axes else -(-frames[0].fresh // window) * window
            yield Rows(rows, start, span, start + frames[0].fresh)
            start += frames[0].fresh
        held = {
            feed.port.name: framer.held for feed, framer in zip(self._feeds, framers, strict=True)
        }
        held |= {name: r.held for feed in self._feeds for name, r in feed.resamplers.items()}
        stream.pending = {name: np.array(x) for name, x in held.items() if x is not None}
        if left_over := framers[0].left_over:
            fate = {"pad": "padded with zeros", "drop": "dropped", "keep": "kept with the state"}
            if self._ending in fate:
                self._note(
                    f"The last {left_over} samples, short of a frame, were {fate[self._ending]}."
                )

    def _held(self, feed: Feed) -> Array | None:
        held = self._stream.pending.get(feed.port.name)
        if held is not None and (
            held.shape[1:] != feed.sample or len(held) < self._framing.context
        ):
            raise InputError("The state comes from a run with other frames. Use the same options.")
        return held

    def _rows(self, name: str, value: Array, frames: Frames) -> Array:
        """A result with time first, and without the axes of size 1."""
        axis, context = self._time_axes.get(name), self._framing.context
        if axis is not None:
            value = np.moveaxis(value, axis, 0)
            value = value[context:] if len(value) == len(frames.samples) else value
            value = value[: -(-len(value) * frames.fresh // (len(frames.samples) - context))]
        elif not self._framing.stacked:
            value = value[None]
        return value.reshape(len(value), *(size for size in value.shape[1:] if size != 1))

    def no_rows(self) -> dict[str, Array]:
        """The results of a run that is too short for any step."""
        window = self._framing.window or 1
        frames = Frames(np.zeros(self._framing.context + window), window)
        return {name: self._rows(name, value, frames)[:0] for name, value in self._first.items()}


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
    check_integers(1, window=window, rate=rate)
    check_integers(0, context=context)
    if last not in (None, *ENDINGS):
        raise InputError(f"The last frame's treatment is one of {listing(ENDINGS)}, not {last!r}.")
