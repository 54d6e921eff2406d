"""Reword the library's messages for the shell: options for arguments, and lines for rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from priorsvm.exceptions import PriorSVMError

# The library's remedies, as they are typed in the shell.
_SHELL_WORDING = {
    'missing="impute"': "--missing impute",
    'loss="logistic"': "--loss logistic",
    'loss="hinge"': "--loss hinge",
    "with na_values": "with --na-values",
    "X has": "The table has",
    "X lacks": "The table lacks",
    "y has": "The target has",
    "y is missing": "The target is missing",
    "fit PriorSVC without tuning": "give --C to fit without tuning",
    "Drop it": "Drop it with --ignore",
}
_line_numbers: ContextVar[Sequence[int] | None] = ContextVar("line_numbers", default=None)


def for_shell(message: str) -> str:
    """The message with options in place of Python's arguments, and lines in place of rows."""
    text = re.sub(r" \(\w+=(True or False)?\)", "", _rows_to_lines(message).strip())
    for python, shell in _SHELL_WORDING.items():
        if text.startswith(python):
            text = shell + text.removeprefix(python)
        else:
            text = text.replace(f" {python}", f" {shell}")
    return text


@contextmanager
def line_numbers(lines: Sequence[int]) -> Iterator[None]:
    """In errors and warnings from this block, row i of the frame is called line `lines[i]`."""
    token = _line_numbers.set(lines)
    try:
        yield
    except PriorSVMError as error:
        error.args = (_rows_to_lines(str(error)),)
        raise
    finally:
        _line_numbers.reset(token)


def _rows_to_lines(message: str) -> str:
    lines = _line_numbers.get()
    if lines is None:
        return message
    return re.sub(
        r"row (\d+) \(counting from 0\)", lambda row: f"line {lines[int(row[1])]}", message
    )
