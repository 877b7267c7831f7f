"""The quick way through a step that is like the one before."""

from collections.abc import Mapping, Sequence
from typing import Any

from executor.session import Session


class Shortcut:
    """Calls the runtime without the session's checks, which show in a small model's step."""

    def __init__(self, session: Session, pairs: Mapping[str, str], outputs: Sequence[str]) -> None:
        self._run = session.runtime.run
        self._names = tuple(dict.fromkeys((*outputs, *pairs.values())))
        self._outputs = list(enumerate(outputs))
        self._states = [(self._names.index(output), name) for name, output in pairs.items()]

    def __call__(
        self, state: dict[str, Any], feeds: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results and the next state."""
        values = self._run(state | feeds, self._names)
        results, following = {}, {}
        for position, name in self._outputs:  # A comprehension, or zip, would cost a call.
            results[name] = values[position]
        for position, name in self._states:
            following[name] = values[position]
        return results, following
