"""Shares the blocks of one kernel among threads.

NumPy lets go of the interpreter only inside a call, so this pays for blocks of a few long calls.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from executor.reference.process import thread_count

Block = TypeVar("Block")

_WORTH_A_THREAD = 8 * 10**6  # Multiplications. Fewer are over before another thread has woken.


def threads_for(multiplications: int) -> int:
    """How many threads some work can use, of those that the session has."""
    most = multiplications // _WORTH_A_THREAD
    return min(most, thread_count()) if most > 1 else 1


def share(compute: Callable[[Block], object], blocks: Sequence[Block], threads: int) -> None:
    """Calls `compute` once for each block. The calling thread is one of the `threads`."""
    remaining = iter(blocks)

    def work() -> None:
        for block in remaining:
            compute(block)

    # The context holds the deadline and NumPy's error state.
    helpers = [_pool().submit(copy_context().run, work) for _ in blocks[1:threads]]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
    for helper in started:
        helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "onnxloom")


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
