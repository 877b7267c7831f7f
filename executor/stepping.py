"""One step of a model whose outputs come back as inputs, for streams and for training."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.feeds import FeedChecker
from executor.preflight import Preflight
from executor.runtimes.base import on_device
from executor.session import Session
from executor.timeouts import within_deadline
from interchange.limits import seconds_left

State: TypeAlias = dict[str, Any]
"""By input, an array, a list of arrays, or a handle on the device. No step writes to one."""


def keeps_state_on_device(backend: str) -> bool:
    """Whether a backend is one on whose device a `Stepper` leaves state, before any is opened."""
    x, y = (ir.val(name, ir.DataType.FLOAT, [1]) for name in "xy")
    graph = ir.Graph([x], [y], nodes=[ir.node("Neg", [x], outputs=[y])], opset_imports={"": 18})
    model = ir.Model(graph, ir_version=8)
    return on_device(Session(model, backend).runtime) is not None


class Stepper:
    """Gives the `outputs` and the next state, which stays on the device if there is one.

    `pairs` has, for each state input, the output that feeds it.
    """

    def __init__(self, session: Session, pairs: Mapping[str, str], outputs: Sequence[str]) -> None:
        self._session, self._pairs, self._device = session, pairs, on_device(session.runtime)
        self._names = tuple(dict.fromkeys((*outputs, *pairs.values())))
        is_whole = set(self._names) == {port.name for port in session.outputs}
        self._fetched = None if is_whole else self._names
        self._outputs = list(enumerate(outputs))
        self._states = [(self._names.index(output), name) for name, output in pairs.items()]
        self._shown = [name for name in outputs if name in pairs.values()]
        self._preflight = Preflight(session.model.graph)
        data = [port for port in session.inputs if port.name not in pairs]
        is_wide = session.describe().precision == "float64"
        self._check_data = FeedChecker(data, widen=is_wide, match_dimensions=False)

    def __call__(self, state: State, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], State]:
        """The results and the next state. A state input among the feeds overrides `state`."""
        if self._device is None:
            found = self._session.run({**state, **feeds}, self._fetched)
            values: Sequence[Any] = [found[name] for name in self._names]
        else:
            convert, run = self._session.check_feeds.convert, self._device.run_bound
            ports = (p for p in self._session.inputs if p.name in feeds and p.name in self._pairs)
            fed = {**state, **{p.name: convert(p, feeds[p.name]) for p in ports}}
            fed |= self.data_of(feeds)
            self._preflight.check(fed, loops=seconds_left() is None)
            values = within_deadline(lambda: run(fed, self._names, set(self._pairs.values())))
        results = {name: values[position] for position, name in self._outputs}
        results |= self.on_host({name: results[name] for name in self._shown})
        return results, {name: values[position] for position, name in self._states}

    def unchecked(self, state: State, feeds: dict[str, Any]) -> tuple[dict[str, Any], State]:
        """The same without the session's checks, which show in a small model's step."""
        values = self._session.runtime.run(state | feeds, self._names)
        results, following = {}, {}
        for position, name in self._outputs:  # A comprehension, or zip, would cost a call.
            results[name] = values[position]
        for position, name in self._states:
            following[name] = values[position]
        return results, following

    def needs_no_checks(self, feeds: Mapping[str, Any]) -> bool:
        """Whether feeds with the layout of these, which have just run, may go `unchecked`."""
        if self._device or self._shown or self._preflight.is_needed:
            return False
        return self._pairs.keys().isdisjoint(feeds) and all(
            value is feeds.get(name, self) for name, value in self._check_data(feeds).items()
        )

    def data_of(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds that are no state, checked and converted."""
        return self._check_data({n: x for n, x in feeds.items() if n not in self._pairs})

    def on_host(self, state: State, *, copy: bool = True) -> dict[str, Any]:
        """A state as arrays. Without `copy`, those that are on the host already are shared."""

        def fetched(value: Any) -> Any:
            if self._device is None or isinstance(value, np.ndarray | list):
                return deepcopy(value) if copy else value
            return self._device.to_host(value)

        return {name: fetched(value) for name, value in state.items()}
