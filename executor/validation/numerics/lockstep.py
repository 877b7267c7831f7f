"""Two runs of the reference side by side, so that neither has to keep its tensors."""

import contextvars
import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import onnx_ir as ir

from executor.reference.program import Hook


class _Stopped(BaseException):
    """Unwinds a run whose tensors are no longer wanted."""


class Leader:
    """A run in a thread of its own, which only goes on when its next tensor is asked for."""

    def __init__(self, run: Callable[[Hook], object], wanted: Collection[ir.Value]) -> None:
        self._wanted = set(wanted)
        self._ahead: defaultdict[ir.Value, deque[Any]] = defaultdict(deque)
        self._channel: queue.Queue[tuple[ir.Value, Any] | Exception | None] = queue.Queue(1)
        self._ended = self._stopping = False
        self._error: Exception | None = None
        context = contextvars.copy_context()  # It holds the deadline.
        threading.Thread(target=context.run, args=(self._work, run), daemon=True).start()

    def _work(self, run: Callable[[Hook], object]) -> None:
        ending = None
        try:
            run(self._offer)
        except _Stopped:
            pass
        except Exception as error:
            ending = error
        self._channel.put(ending)

    def _offer(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        if self._stopping:
            raise _Stopped
        for value, array in zip(node.outputs, outputs, strict=False):
            if value in self._wanted:
                self._channel.put((value, array))

    def take(self, value: ir.Value) -> Any:
        """What the run computes next for a value, or None if it never does again."""
        while not self._ahead[value] and not self._ended:
            item = self._channel.get()
            self._ended = not isinstance(item, tuple)
            if isinstance(item, tuple):
                self._ahead[item[0]].append(item[1])
            else:
                self._error = item
        return self._ahead[value].popleft() if self._ahead[value] else None

    def finish(self) -> None:
        """Waits for the end of the run, and raises its error if it had one."""
        self._wanted.clear()
        self.take(ir.Value())
        if self._error is not None:
            raise self._error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        while not self._ended:
            self._ended = not isinstance(self._channel.get(), tuple)


def in_step(
    lead: Callable[[Hook], object],
    follow: Callable[[Hook], object],
    pairs: Mapping[ir.Value, ir.Value],
    visit: Callable[[ir.Value, Any, Any], Any],
    *,
    finish: bool = False,
) -> None:
    """Calls `visit(value, follower's, leader's)` for each pair, as the follower computes it.

    `pairs` maps the follower's values to the leader's. What `visit` returns, if anything, takes
    the place of the follower's tensor. With `finish`, the leader runs to its end.
    """
    with Leader(lead, pairs.values()) as leader:

        def hook(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            for index, (value, own) in enumerate(zip(node.outputs, outputs, strict=False)):
                if value in pairs and (theirs := leader.take(pairs[value])) is not None:
                    replacement = visit(value, own, theirs)
                    outputs[index] = own if replacement is None else replacement

        follow(hook)
        if finish:
            leader.finish()
