"""Issue the library's warnings, and ignore or collect them within one thread.

`warnings.catch_warnings` swaps the filters of the whole process and later restores what it found.
If two threads overlap, one restores the other's filters, and warnings stay hidden for good. So
`warn` consults context variables instead, before it hands a warning to Python.
"""

import inspect
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from priorsvm.exceptions import DataWarning, KnowledgeWarning

WarningRecord = tuple[str, type[Warning]]  # message and category


# The library ignores these where it expects them. Users see them as their public base classes.
class UnderfittingWarning(DataWarning):
    """C is so small that the model is nearly constant."""


class UnknownCategoryWarning(DataWarning):
    """New rows hold a category that was not seen in training."""


class ExtrapolationWarning(DataWarning):
    """New rows lie far outside the training range."""


class ContradictionWarning(KnowledgeWarning):
    """The data contradicts a term of the scheme."""


class EmptyRegionWarning(KnowledgeWarning):
    """A region matches no training row."""


class RowCostWarning(KnowledgeWarning):
    """The costs of some rows are suspect. The message names one row by its position."""


_ignored: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored", default=())
_collected: ContextVar[list[WarningRecord] | None] = ContextVar("collected", default=None)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the line from which the library was entered."""
    if issubclass(category, _ignored.get()):
        return
    if (collected := _collected.get()) is not None:
        collected.append((message, category))
        return
    if category.__module__ == __name__:
        category = category.__bases__[0]
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    outermost = max(depth for depth, package in enumerate(packages) if package == "priorsvm")
    warnings.warn(message, category, stacklevel=outermost + 2)


@contextmanager
def ignore_warnings(*categories: type[Warning]) -> Iterator[None]:
    """Drop the warnings of these categories that this thread gives to `warn`."""
    token = _ignored.set(_ignored.get() + categories)
    try:
        yield
    finally:
        _ignored.reset(token)


@contextmanager
def collect_warnings() -> Iterator[list[WarningRecord]]:
    """Put the warnings that this thread gives to `warn` in a list, instead of issuing them."""
    collected: list[WarningRecord] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


@contextmanager
def ignore_third_party_warning(
    message: str = "", category: type[Warning] = Warning
) -> Iterator[None]:
    """Ignore another library's warning, in all threads, as `warnings.filterwarnings` would.

    One filter is added and the same one removed, so blocks may overlap in any order.
    """
    entry = ("ignore", re.compile(message, re.IGNORECASE), category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        if entry in filters:  # `resetwarnings` may have cleared the list
            filters.remove(entry)
