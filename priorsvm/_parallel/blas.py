"""Hold BLAS to one thread while ours run, and give its threads back afterwards.

Most BLAS libraries have one limit for the whole process. The first thread to need it lowers it, and
the last to finish restores it. Some, such as MKL, have a limit for each thread, which each thread
lowers and restores for itself.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
import sklearn  # noqa: F401  (likewise its OpenMP)
from threadpoolctl import LibController, ThreadpoolController

Limits = dict[LibController, int]


class _Holders:
    """The threads that need BLAS held, and the process-wide limits to restore after them."""

    def __init__(self, owed: Limits) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.owed = owed


_holders = _Holders({})
_is_process_wide: dict[LibController, bool] = {}


def _reset_after_fork() -> None:
    """The parent's threads are gone, but what they lowered is still owed."""
    global _holders
    _holders = _Holders(_holders.owed)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@cache
def libraries(user_api: str) -> list[LibController]:
    """The loaded libraries of one kind, "blas" or "openmp"."""
    return ThreadpoolController().select(user_api=user_api).lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[list[int]]:
    """Hold BLAS to one thread. Yields the limit that each library would otherwise have."""
    holders = _holders
    owed_to_this_thread: Limits = {}
    with holders.lock:
        for library in libraries("blas"):
            limit = library.num_threads
            if limit > 1:
                _set_limit(library, 1)
                if _lowered_everywhere(library):
                    holders.owed[library] = limit
                else:
                    owed_to_this_thread[library] = limit
        owed = holders.owed | owed_to_this_thread
        holders.count += 1
    try:
        yield [owed.get(library, 1) for library in libraries("blas")]
    finally:
        with holders.lock:
            holders.count -= 1
            _restore(owed_to_this_thread)
            if holders.count == 0:
                _restore(holders.owed)


def _restore(owed: Limits) -> None:
    while owed:
        library, limit = owed.popitem()
        if library.num_threads == 1:  # any other limit was set by the caller meanwhile, and stands
            _set_limit(library, limit)


def _set_limit(library: LibController, limit: int) -> None:
    """Set a limit from any thread, and leave every other thread free to change it.

    Recent releases of threadpoolctl reserve OpenBLAS for the first thread to limit it, and ignore
    the others. But a fit may run under a limit that another thread set, and of two fits the first
    to start need not be the last to finish.
    """
    end_reservation = getattr(library, "clear_controlling_thread", lambda force: None)
    end_reservation(force=True)
    library.set_num_threads(limit)
    end_reservation(force=True)


def _lowered_everywhere(library: LibController) -> bool:
    """Whether other threads see the limit of 1 just set here. A new thread is asked, once."""
    if library not in _is_process_wide:
        seen = [1]
        witness = threading.Thread(target=lambda: seen.append(library.num_threads))
        with suppress(RuntimeError):  # no thread can be started, so assume the usual case
            witness.start()
            witness.join()
        _is_process_wide[library] = seen[-1] == 1
    return _is_process_wide[library]
