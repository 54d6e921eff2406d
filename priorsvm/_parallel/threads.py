"""The threads that compiled code runs on.

Work is cut the same way for any number of threads, so results do not depend on that number.
A plain pool of `nogil` calls is used. numba's own may abort after a fork, and joblib's takes
milliseconds to start and to poll, which is longer than many of these calls last.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from typing import Generic, TypeVar

from joblib import cpu_count

from priorsvm._parallel.blas import libraries, single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEW_ROWS = 1500  # up to here, waking a thread costs more than it saves
_LIMITING_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


class _ThisThread(threading.local):
    allowed: int | None = None  # inside `own_threads`, how many threads its work may use
    is_mapping = False  # a map inside a map stays on its thread


_this_thread = _ThisThread()
_cores = cache(cpu_count)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), "priorsvm")


def _reset_after_fork() -> None:
    """A child has none of its parent's threads, and no part in their work."""
    global _this_thread
    _this_thread = _ThisThread()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _allowed_threads(blas_limits: list[int]) -> int:
    """The limit set by joblib, `threadpool_limits` or the environment."""
    # OpenMP's limit belongs to this thread, so it shows even while another fit holds BLAS at 1.
    openmp_limits = [library.num_threads for library in libraries("openmp")]
    # Some packages bring a library that only ever has one thread, which is no limit on ours.
    limits = [max(kind) for kind in (blas_limits, openmp_limits) if kind]
    for name in _LIMITING_VARIABLES:
        setting = os.environ.get(name, "")
        if setting.isdigit():
            limits.append(int(setting))
    return max(1, min([_cores(), *limits]))


@contextmanager
def own_threads() -> Iterator[int]:
    """Take over BLAS's share of the cores, whose idle threads would spin against ours.

    Yields the number of threads in that share.
    """
    if _this_thread.allowed is not None:
        yield _this_thread.allowed
        return
    with single_threaded_blas() as blas_limits:
        try:
            _this_thread.allowed = _allowed_threads(blas_limits)
            yield _this_thread.allowed
        finally:
            _this_thread.allowed = None


def own_threads_for(rows: int) -> AbstractContextManager[int | None]:
    """`own_threads`, unless there are so few rows that waking a thread would cost the most."""
    if rows <= _FEW_ROWS:
        return nullcontext()
    return own_threads()


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map in order. The caller works too, so Ctrl-C is heard after one item."""
    if len(items) < 2 or _this_thread.is_mapping:
        return [function(item) for item in items]
    with own_threads() as threads:
        return _SharedMap(function, items).run(helpers=min(threads, len(items)) - 1)


class _SharedMap(Generic[Item, Result]):
    """Items that the calling thread and its helpers take from one queue."""

    def __init__(self, function: Callable[[Item], Result], items: Sequence[Item]) -> None:
        self.function = function
        self.waiting = deque(enumerate(items))
        self.results: dict[int, Result] = {}
        self.errors: list[BaseException] = []

    def run(self, helpers: int) -> list[Result]:
        at_work = [threading.Lock() for _ in range(helpers)]
        for lock in at_work:
            try:
                # The context carries numpy's error state, and what to do with warnings.
                _pool().submit(copy_context().run, self._help, lock)
            except RuntimeError:  # the main thread has ended, or the system has no threads left
                break
        self._work()
        for lock in at_work:
            with lock:  # waits for a helper's last item, but not for a helper that never began
                pass
        if self.errors:
            raise self.errors[0]
        return [self.results.pop(position) for position in range(len(self.results))]

    def _help(self, at_work: threading.Lock) -> None:
        with at_work:
            if not self.waiting:
                return
            try:
                with single_threaded_blas():
                    self._work()
            except BaseException as error:
                self.errors.append(error)

    def _work(self) -> None:
        try:
            _this_thread.is_mapping = True
            while True:
                try:
                    position, item = self.waiting.popleft()
                except IndexError:
                    return
                self.results[position] = self.function(item)
        finally:
            self.waiting.clear()  # after an error or Ctrl-C, the others stop too
            _this_thread.is_mapping = False


def spans(total: int, size: int) -> list[slice]:
    """Cut `range(total)` into slices of at most `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
