"""Carries a model's state from one step to the next."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from threading import RLock
from typing import Any

import numpy as np

from executor.feeds import layout_of
from executor.sequences.causality import check_streamable
from executor.sequences.context import FrameGuard
from executor.sequences.initial import FirstState
from executor.sequences.pacing import Pacer, Progress
from executor.sequences.preparation import Proof, prepare
from executor.sequences.snapshots import Snapshot, read_snapshot, write_snapshot
from executor.session import Session
from executor.stepping import State, Stepper
from interchange.arguments import check_type
from interchange.errors import Error, InputError
from interchange.files.fingerprint import fingerprint
from interchange.files.storage import PathLike
from interchange.limits import seconds_left
from interchange.signatures import Overrides
from interchange.tensors import Array


class Stream:
    """Runs a model step by step, and feeds its state outputs back to its state inputs.

    The steps and `flush` together give what one run on the whole series gives. A model that looks
    across time without state is converted for that, or refused. `print(stream)` shows the pairs.
    Threads that share a stream take turns, and many streams may share a session.

    Args:
        session: The opened model.
        state: For a state input, the output that feeds it, or None if it is no state. Other
            pairs are still looked for, unless this is `{}`, which carries nothing.
        initial: The first values of some states. The others start at zero, and caches empty.
        outputs: What `step` returns. By default that is every output which is not state, or all
            of them if they all are.
        signature: What some inputs mean, as for `interchange.signature`.
        framed: Says that the model is meant for the frames that it will get, so that it is neither
            converted nor checked. `state={}` says so too.
    """

    def __init__(
        self,
        session: Session,
        state: Mapping[str, str | None] | None = None,
        *,
        initial: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        signature: Overrides | None = None,
        framed: bool = False,
    ) -> None:
        if not isinstance(session, Session):
            raise InputError("A stream takes an opened model: Stream(Session(model)).")
        if not isinstance(state, Mapping | None):
            raise InputError("`state` maps inputs to the outputs that feed them: {'h': 'hn'}.")
        check_type("initial", initial, Mapping[str, Any] | None)
        check_type("outputs", outputs, Sequence[str] | None)
        check_type("framed", framed, bool)
        outputs = [outputs] if isinstance(outputs, str) else outputs
        self.session, conventions, self._pairs, self._proof = prepare(
            session.with_signature(signature), state, outputs, framed=framed
        )
        declared = conventions.declared
        self.timing = declared.timing
        """The stride, delays and receptive field, if the model is one of `make_streaming`."""
        self._pacer = Pacer(self.timing) if self.timing else None
        self._progress = Progress()
        self.pairs = {pair.input: pair.output for pair in self._pairs}
        """For each state input, the output that feeds it."""
        self._first = FirstState(self.session, self.pairs, initial or {}, spreads=bool(self.timing))
        returned = [port.name for port in self.session.outputs]
        results = [name for name in returned if name not in self.pairs.values()] or returned
        self.outputs = tuple(dict.fromkeys(outputs or results))
        if self.timing and (inner := [name for name in self.outputs if name not in returned]):
            raise InputError(
                f"The model declares a delay only for its outputs, not for {inner[0]!r}. Stream "
                "the model that it was made from."
            )
        self._stepper = Stepper(self.session, self.pairs, self.outputs)
        is_framed = declared.input and (declared.context or declared.rate_input)
        self._guard = FrameGuard(self.session, conventions) if is_framed else None
        self._unproven = self._proof is Proof.TRIAL
        self._rate_input = declared.rate_input
        self._fingerprints = cache(partial(fingerprint, self.session.model))
        self.lock = RLock()
        """Hold it to make several calls with no other thread's between them."""
        self._steady: list[Any] | None = None
        self._state: State | None = None
        self._context: Array | None = None
        self._rows = 1
        self.steps = 0
        self.pending: Mapping[str, Array] = {}
        """The samples of each series that `run_series` keeps for the next frame."""

    def step(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Runs one step. If it fails, the state stays as it was.

        A state input among the feeds overrides what is carried. Where the model's framing is
        known, a frame may be fed without its context, and the rate may be left out. A converted
        model takes any number of samples, and gives the results that are due by then.
        """
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError(f"Feeds map input names to arrays, not {type(feeds).__name__}.")
            feeds = dict(feeds)
        with self.lock:
            if self._pacer is None:
                results = self._run(feeds)
            else:
                results, self._progress = self._pacer.step(
                    self._progress, feeds, self._run, self._rehearse
                )
            self.steps += 1
        return results

    def flush(self, feeds: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Ends the series: returns the results that a delay has held back, and resets the stream.

        A model that was not converted holds nothing back, and gives `{}`. `feeds` are the inputs
        that take no series, by default those of the last step.
        """
        check_type("feeds", feeds, Mapping[str, Any] | None)
        with self.lock:
            pacer = self._pacer
            results = pacer.flush(self._progress, feeds or {}, self._rehearse) if pacer else {}
            self.reset()
        return results

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        layout = layout_of(feeds, self._rate_input)
        if layout and layout == self._steady and self._state is not None and seconds_left() is None:
            results, self._state = self._stepper.unchecked(self._state, feeds)
        else:
            results, is_steady = self._checked_step(feeds)
            self._steady = layout if is_steady else None
        return results

    def _rehearse(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return self.__copy__()._run(feeds)

    @property
    def samples(self) -> int:
        """How many samples a converted model has been fed of the present series."""
        return self._pacer.fed(self._progress) if self._pacer else 0

    @property
    def takes_any_window(self) -> bool:
        """Whether the graph shows that the results do not depend on where the series is cut."""
        return self._proof is Proof.SHOWN

    def _checked_step(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """The results, and whether the runtime can take feeds like these as they are."""
        completed, context = self._guard(feeds, self._context) if self._guard else (feeds, None)
        state = self._start(completed) if self._state is None else self._state
        try:
            results, self._state = self._stepper(state, completed)
        except Error as error:
            self._explain_rows(completed, error)
            raise
        self._context = context
        return results, completed is feeds and self._stepper.needs_no_checks(feeds)

    def _start(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        data = self._stepper.data_of(feeds)
        self._rows = self._first.count_rows(data)
        fed = self._first.converted({n: x for n, x in feeds.items() if n in self.pairs})
        state = self._first.values(data, fed)
        if self._unproven:
            check_streamable(self.session, self._pairs, data, state)
            self._unproven = False
        return state

    def _explain_rows(self, feeds: Mapping[str, Any], error: Error) -> None:
        if self._state:
            rows = self._first.count_rows(self._stepper.data_of(feeds))
            if rows != self._rows:
                raise InputError(
                    f"This step has {rows} rows, but the state has {self._rows}. Keep the number "
                    "of rows, or call reset() first."
                ) from error

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by input. It is empty until the first step has set its shape."""
        return self._stepper.on_host(self._state or {})

    def reset(self, rows: int | Iterable[int] | Array | None = None) -> None:
        """Returns to the first state: all of it, or only some rows, given by index or by mask."""
        with self.lock:
            if rows is None:
                self._state, self._context, self.pending, self.steps = None, None, {}, 0
                self._progress = Progress()
            elif self.timing and (self.timing.latency or self.timing.stride > 1 or self._has_clock):
                raise InputError(
                    "The rows of this stream share one position in the series, so no single row "
                    "can be reset. Reset the whole stream, or give each row a stream of its own."
                )
            elif self._state is not None:
                chosen, state = _chosen_rows(rows, self._rows), self.state
                self._first.restore_rows(state, chosen, self._rows)
                if self._context is not None and self._guard is not None:
                    self._context = self._context.copy()
                    self._context.swapaxes(0, self._guard.batch_axis or 0)[chosen] = 0
                self._state = state

    @property
    def _has_clock(self) -> bool:
        return any(x.dtype == np.int64 and x.shape == (1,) for x in self.state.values())

    def save(self, path: PathLike) -> None:
        """Writes the state to a file, from which any backend can go on."""
        with self.lock:
            samples = {**self.pending, **({} if self._context is None else {"": self._context})}
            samples |= self._pacer.saved(self._progress) if self._pacer else {}
            snapshot = Snapshot(self.steps, self._rows, self.state, samples)
        write_snapshot(snapshot, path, self._fingerprints)

    def restore(self, path: PathLike) -> None:
        """Goes on from what `save` wrote for this model."""
        saved = read_snapshot(path, self._fingerprints, list(self.pairs))
        with self.lock:
            self._state, self._steady = self._first.converted(saved.state) or None, None
            self.pending = pending = {name: x for name, x in saved.samples.items() if name}
            self._progress = self._pacer.restored(pending) if self._pacer else Progress()
            self._context, self._rows, self.steps = saved.samples.get(""), saved.rows, saved.steps

    def __copy__(self, memo: object = None) -> "Stream":
        """A stream that goes on from the same state by itself, on the same session."""
        other = object.__new__(type(self))
        with self.lock:
            vars(other).update(vars(self), lock=RLock())
        return other

    __deepcopy__ = __copy__

    def __str__(self) -> str:
        if self.timing:
            return f"{len(self._pairs)} tensors (declared); {self.timing}"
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
