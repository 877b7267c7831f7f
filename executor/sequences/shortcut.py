"""The quick way through a step that is like the one before."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from executor.session import Session


def layout_of(feeds: Mapping[str, Any], rate_input: str | None) -> list[Any] | None:
    """All that the checks of a step depend on, or None if the feeds are not plain arrays."""
    layout: list[Any] = []
    for name, x in feeds.items():
        if type(x) is not np.ndarray:
            return None
        layout += name, x.dtype, x.shape, x.tobytes() if name == rate_input else x.strides
    return layout


class Shortcut:
    """Calls the runtime without the session's checks, which show in a small model's step."""

    def __init__(self, session: Session, pairs: Mapping[str, str], outputs: Sequence[str]) -> None:
        self._run = session.runtime.run
        self._names = tuple(dict.fromkeys((*outputs, *pairs.values())))
        self._outputs = outputs
        self._sources = [(name, self._names.index(output)) for name, output in pairs.items()]

    def __call__(
        self, state: dict[str, Any], feeds: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results and the next state."""
        values = self._run(state | feeds, self._names)
        following = {}
        for name, position in self._sources:  # A comprehension would cost a call.
            following[name] = values[position]
        return dict(zip(self._outputs, values)), following  # noqa: B905  (the state comes last)
