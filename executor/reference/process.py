"""The settings of the whole process on which the speed of NumPy depends."""

from functools import cache
from threading import Lock
from typing import Any, ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def keep_freed_memory() -> None:
    """Makes the allocator reuse large blocks, and so spares new arrays their page faults.

    glibc hands a large block back to the system at once, until it has seen one of that size freed
    (up to 32 MiB). This block is never touched, so it costs nothing, there or elsewhere.
    """
    np.empty(31 * 2**20, np.uint8)


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def has_small_products() -> bool:
    """Whether BLAS has the kernels for which `kernels.panels` cuts a product."""
    kernels = {getattr(library, "architecture", None) for library in _blas_libraries()}
    return bool(kernels) and kernels <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def thread_count() -> int:
    """The threads that BLAS may use now."""
    return min((library.get_num_threads() for library in _blas_libraries()), default=1)


class BlasThreads:
    """Limits BLAS to `count` threads inside a `with` block.

    BLAS has one setting for the process. While blocks overlap, the lowest count holds, and the
    last to end restores what the first one found.
    """

    _lock = Lock()
    _wanted: ClassVar[list[int]] = []
    _original: ClassVar[list[int]] = []
    _current: ClassVar[list[int]] = []

    def __init__(self, count: int) -> None:
        self._count = count

    def __enter__(self) -> None:
        with self._lock:
            if not self._wanted:
                self._original[:] = [library.get_num_threads() for library in _blas_libraries()]
                self._current[:] = self._original
            self._wanted.append(self._count)
            self._apply()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._wanted.remove(self._count)
            self._apply()

    def _apply(self) -> None:
        counts = [min(self._wanted)] * len(self._original) if self._wanted else self._original
        if counts != self._current:
            for library, count in zip(_blas_libraries(), counts, strict=True):
                library.set_num_threads(count)
            self._current[:] = counts
