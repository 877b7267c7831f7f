"""Carries a model's state from one step to the next."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from executor.feeds import FeedChecker, layout_of
from executor.preflight import Preflight
from executor.runtimes.base import DeviceRuntime, on_device
from executor.sequences.causality import check_streamable
from executor.sequences.context import FrameGuard
from executor.sequences.initial import FirstState
from executor.sequences.pairing import pair_state
from executor.sequences.shortcut import Shortcut
from executor.sequences.snapshots import Snapshot, read_snapshot, write_snapshot
from executor.session import Session
from interchange.arguments import check_type
from interchange.errors import Error, InputError
from interchange.files.fingerprint import fingerprint
from interchange.files.storage import PathLike
from interchange.limits import seconds_left
from interchange.tensors import Array


class Stream:
    """Runs a model step by step, and feeds its state outputs back to its state inputs.

    A forward LSTM, GRU or RNN that hides its state is rewritten to expose it. `print(stream)`
    shows the pairs. A stream belongs to one thread, but many streams may share a session.

    Args:
        session: The opened model.
        state: For a state input, the output that feeds it, or None if it is no state. Other
            pairs are still looked for, unless this is `{}`, which carries nothing.
        initial: The first values of some states. The others start at zero, and caches empty.
        outputs: What `step` returns. By default that is every output which is not state, or all
            of them if they all are.
    """

    def __init__(
        self,
        session: Session,
        state: Mapping[str, str | None] | None = None,
        *,
        initial: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(session, Session):
            raise InputError("A stream takes an opened model: Stream(Session(model)).")
        if not isinstance(state, Mapping | None):
            raise InputError("`state` maps inputs to the outputs that feed them: {'h': 'hn'}.")
        check_type("initial", initial, Mapping[str, Any] | None)
        check_type("outputs", outputs, Sequence[str] | None)
        self.session, conventions, self._pairs = pair_state(session, state)
        self.pairs = {pair.input: pair.output for pair in self._pairs}
        """For each state input, the output that feeds it."""
        self._first = FirstState(self.session, self.pairs, initial or {})
        returned = [port.name for port in self.session.outputs]
        results = [name for name in returned if name not in self.pairs.values()] or returned
        self.outputs = tuple(
            dict.fromkeys([outputs] if isinstance(outputs, str) else outputs or results)
        )
        wanted = (*self.outputs, *self.pairs.values())
        self._fetched = None if set(wanted) == set(returned) else tuple(dict.fromkeys(wanted))
        self._shown = [name for name, output in self.pairs.items() if output in self.outputs]
        declared = conventions.declared
        is_framed = declared.input and (declared.context or declared.rate_input)
        self._guard = FrameGuard(self.session, conventions) if is_framed else None
        self._unproven = declared.rewritten and bool(self.pairs)
        self._device = on_device(self.session.runtime)
        is_wide = self.session.describe().precision == "float64"
        self._check_data = FeedChecker(self._first.data, widen=is_wide, match_dimensions=False)
        self._rate_input = declared.rate_input
        self._shortcut = Shortcut(self.session, self.pairs, self.outputs)
        is_watched = Preflight(self.session.model.graph).is_needed
        self._may_cut_short = not (self._device or self._shown or is_watched)
        self._steady: list[Any] | None = None
        self._state: dict[str, Any] | None = None
        self._context: Array | None = None
        self._rows = 1
        self.steps = 0
        self.pending: Mapping[str, Array] = {}
        """The samples of each series that `run_series` keeps for the next frame."""

    def step(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Runs one step. If it fails, the state stays as it was.

        A state input among the feeds overrides what is carried. Where the model's framing is
        known, a frame may be fed without its context, and the rate may be left out.
        """
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError(f"Feeds map input names to arrays, not {type(feeds).__name__}.")
            feeds = dict(feeds)
        layout = layout_of(feeds, self._rate_input)
        if layout and layout == self._steady and self._state and seconds_left() is None:
            results, self._state = self._shortcut(self._state, feeds)
        else:
            completed, context = self._guard(feeds, self._context) if self._guard else (feeds, None)
            results, self._state = self._advance(completed)
            self._context = context
            self._steady = layout if completed is feeds and self._needs_nothing(feeds) else None
        self.steps += 1
        return results

    def _needs_nothing(self, feeds: Mapping[str, Any]) -> bool:
        """Whether the runtime can take feeds like these as they are."""
        if not self._may_cut_short or not self.pairs.keys().isdisjoint(feeds):
            return False
        return all(
            value is feeds.get(name, self) for name, value in self._check_data(feeds).items()
        )

    def _advance(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results and the next state, which is not yet ours."""
        state = self._start(feeds) if self._state is None else self._state
        try:
            if self._device is None:
                results = self.session.run({**state, **feeds}, self._fetched)
            else:
                results = self._run_on(self._device, state, feeds)
        except Error as error:
            self._explain_rows(feeds, error)
            raise
        state = {name: results[output] for name, output in self.pairs.items()}
        for name in self._shown:
            results[self.pairs[name]] = self._on_host(state[name])
        return {name: results[name] for name in self.outputs}, state

    def _run_on(
        self, device: DeviceRuntime, state: Mapping[str, Any], feeds: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = self._fetched or tuple(port.name for port in self.session.outputs)
        arguments = {**state, **self._fed_state(feeds), **self._data_of(feeds)}
        return dict(
            zip(names, device.run_bound(arguments, names, self.pairs.values()), strict=True)
        )

    def _data_of(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return self._check_data({name: x for name, x in feeds.items() if name not in self.pairs})

    def _fed_state(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        return self._first.converted({n: x for n, x in feeds.items() if n in self.pairs})

    def _start(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        data = self._data_of(feeds)
        self._rows = self._first.count_rows(data)
        state = self._first.values(data, self._fed_state(feeds))
        if self._unproven:
            check_streamable(self.session, self._pairs, data, state)
            self._unproven = False
        return state

    def _explain_rows(self, feeds: Mapping[str, Any], error: Error) -> None:
        if self._state:
            rows = self._first.count_rows(self._data_of(feeds))
            if rows != self._rows:
                raise InputError(
                    f"This step has {rows} rows, but the state has {self._rows}. Keep the number "
                    "of rows, or call reset() first."
                ) from error

    def _on_host(self, value: Any) -> Array:
        if self._device is None or isinstance(value, np.ndarray):
            return np.array(value)
        return self._device.to_host(value)

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by input. It is empty until the first step has set its shape."""
        return {name: self._on_host(value) for name, value in (self._state or {}).items()}

    def reset(self, rows: int | Iterable[int] | Array | None = None) -> None:
        """Returns to the first state: all of it, or only some rows, given by index or by mask."""
        if rows is None:
            self._state, self._context, self.pending, self.steps = None, None, {}, 0
        elif self._state is not None:
            chosen, state = _chosen_rows(rows, self._rows), self.state
            self._first.restore_rows(state, chosen, self._rows)
            if self._context is not None and self._guard is not None:
                self._context = self._context.copy()
                self._context.swapaxes(0, self._guard.batch_axis or 0)[chosen] = 0
            self._state = state

    def save(self, path: PathLike) -> None:
        """Writes the state to a file, from which any backend can go on."""
        samples = {**self.pending, **({} if self._context is None else {"": self._context})}
        write_snapshot(Snapshot(self._model_id, self.steps, self._rows, self.state, samples), path)

    def restore(self, path: PathLike) -> None:
        """Goes on from what `save` wrote for this model."""
        saved = read_snapshot(path, self._model_id, list(self.pairs))
        self._steady = None
        self._state = self._first.converted(saved.state) or None
        self.pending = {name: x for name, x in saved.samples.items() if name}
        self._context, self._rows, self.steps = saved.samples.get(""), saved.rows, saved.steps

    @cached_property
    def _model_id(self) -> str:
        return fingerprint(self.session.model)

    def __str__(self) -> str:
        return ", ".join(map(str, self._pairs)) or "no state"

    def __repr__(self) -> str:
        return f"<Stream on {self.session.backend}: {self}>"


def _chosen_rows(rows: Any, count: int) -> Array:
    indices = np.asarray(list(rows) if isinstance(rows, Iterable) else [rows])
    try:
        return np.arange(count)[indices if indices.size else []]
    except IndexError:
        raise InputError(
            f"The stream has {count} rows, so {rows!r} are not indices or a mask of them."
        ) from None
