"""Raise warnings, and ignore, divert or collect those of one thread.

`warnings.catch_warnings` swaps the state of the whole process and later puts back what it found.
When two threads overlap, one puts back the other's state, and warnings stay hidden for good. Here
nothing is swapped: the filters and the hook ask whether the thread that warns is inside a block,
and have no effect on any other.
"""

import copyreg
import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Notice = tuple[str, type[Warning]]  # a warning's text and category
_Rule = tuple[str, str, type[Warning]]  # a filter's action, message and category
_Receiver = Callable[[Notice], None]

_rules: ContextVar[frozenset[_Rule]] = ContextVar("rules", default=frozenset())
_receiver: ContextVar[_Receiver | None] = ContextVar("receiver", default=None)
_open_diversions: set[object] = set()  # over all threads


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the line from which the library was entered."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    outermost = max(depth for depth, package in enumerate(packages) if package == "priorsvm")
    warnings.warn(message, category, stacklevel=outermost + 2)


@contextmanager
def ignoring_warnings(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore this thread's warnings of a category whose text starts with a regular expression."""
    rule = ("ignore", message, category)
    warnings.filterwarnings("ignore", message, _category_for(rule))
    with _in_force(rule):
        yield


@contextmanager
def collecting_warnings() -> Iterator[list[Notice]]:
    """Put this thread's warnings in a list instead of showing them. Filters still apply."""
    notices: list[Notice] = []
    with diverting_warnings(notices.append):
        yield notices


@contextmanager
def diverting_warnings(receiver: _Receiver) -> Iterator[None]:
    """Hand this thread's warnings to a function as they come. Filters still apply."""
    # Coming last, this replaces only the default of showing a warning once in a process's life.
    rule = ("always", "", Warning)
    warnings.simplefilter("always", _category_for(rule), append=True)
    diversion = object()
    token = _receiver.set(receiver)
    try:
        _open_diversions.add(diversion)
        if not isinstance(warnings.showwarning, _Diverter):
            warnings.showwarning = _Diverter(warnings.showwarning)
        with _in_force(rule):
            yield
    finally:
        _receiver.reset(token)
        _open_diversions.discard(diversion)
        hook = warnings.showwarning
        if isinstance(hook, _Diverter) and not _open_diversions:
            warnings.showwarning = hook.show


class _Diverter:
    """A `showwarning` hook that leaves the warnings of other threads to the hook before it."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(
        self, message: Warning | str, category: type[Warning], *place: object, **options: object
    ) -> None:
        receiver = _receiver.get()
        if receiver is None:
            self.show(message, category, *place, **options)
        else:
            receiver((str(message), category))


@contextmanager
def _in_force(rule: _Rule) -> Iterator[None]:
    token = _rules.set(_rules.get() | {rule})
    try:
        yield
    finally:
        _rules.reset(token)


class _Conditional(type):
    """The type of a filter's category that matches only where its rule is in force."""

    rule: _Rule

    def __subclasscheck__(cls, category: type) -> bool:
        _, _, wanted = cls.rule
        return cls.rule in _rules.get() and issubclass(category, wanted)


_categories: dict[_Rule, _Conditional] = {}


def _category_for(rule: _Rule) -> Any:
    """The same class each time, so that a rule adds only one filter however often it is used."""
    if rule not in _categories:
        attributes = {"rule": rule, "__module__": __name__}
        _categories[rule] = _Conditional("InsidePriorSVM", (Warning,), attributes)
    return _categories[rule]


# scikit-learn pickles the filters for its workers, and these categories cannot be found by name.
copyreg.pickle(_Conditional, lambda category: (_category_for, (category.rule,)))
