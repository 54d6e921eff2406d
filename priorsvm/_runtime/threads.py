"""The threads that compiled code runs on.

Work is cut the same way for any number of threads, so results do not depend on that number.
A plain pool of `nogil` calls is used because numba's own may abort after a fork.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _State:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.local = threading.local()
        self.pool: ThreadPoolExecutor | None = None
        self.users = 0
        self.threads = 1
        self.limit = ExitStack()
        # threadpoolctl lets only the thread that set a limit lift it, and ours outlasts callers.
        self.keeper = ThreadPoolExecutor(1, "priorsvm-limit")


_state = _State()


def _reset_after_fork() -> None:
    global _state
    _state = _State()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)

_cores = cache(cpu_count)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    """The limit set by joblib, `threadpool_limits` or the environment."""
    # Some packages bring a BLAS that only ever has one thread, which is no limit on ours.
    limits = [max((library.num_threads for library in _blas().lib_controllers), default=_cores())]
    settings = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits += [int(setting) for setting in settings if setting.isdigit()]
    return max(1, min([_cores(), *limits]))


@contextmanager
def own_threads() -> Iterator[int]:
    """Take over BLAS's share of the cores, whose idle threads would spin against ours."""
    state = _state
    with state.lock:
        if state.users == 0:
            state.threads = _allowed_threads()
            state.keeper.submit(lambda: state.limit.enter_context(_blas().limit(limits=1))).result()
        state.users += 1
    try:
        yield state.threads
    finally:
        with state.lock:
            state.users -= 1
            if state.users == 0:
                state.keeper.submit(state.limit.close).result()


def own_threads_for(rows: int) -> AbstractContextManager[Any]:
    """`own_threads`, unless there are so few rows that waking a thread would cost the most."""
    return own_threads() if rows > 1500 else nullcontext()


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map in order. The caller works too, so Ctrl-C is heard after one item."""
    state = _state
    if len(items) < 2 or getattr(state.local, "busy", False):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        state.local.busy = True
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = function(items[position])
        finally:
            waiting.clear()
            state.local.busy = False

    with own_threads() as threads:
        with state.lock:
            pool = state.pool = state.pool or ThreadPoolExecutor(_cores(), "priorsvm")
        helpers = [pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def spans(total: int, size: int) -> list[slice]:
    """Cut `range(total)` into slices of at most `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
