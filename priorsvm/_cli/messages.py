"""Show the library's errors and warnings in the shell: options for arguments, lines for rows."""

import io
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from priorsvm.exceptions import PriorSVMError

# The library's remedies, as they are typed in the shell.
_SHELL_WORDING = {
    'missing="impute"': "--missing impute",
    'loss="logistic"': "--loss logistic",
    'loss="hinge"': "--loss hinge",
    "with na_values": "with --na-values",
    "X has": "The table has",
    "X lacks": "The table lacks",
    "but y has": "but the target has",
    "y has": "The target has",
    "y is missing": "The target is missing",
    "recode y": "recode the target",
    "fit PriorSVC or PriorSVR, which do no tuning": "give --C to fit without tuning",
    "give y as an ordered categorical": "give --order",
    "set log_target=True": "give --log-target",
    "leave it at 'scale'": "leave out --C",
    "use PriorSVRCV": "give --target-type number",
    "Drop it": "Drop it with --ignore",
}


class CommandGroup(click.Group):
    """Shows errors without a traceback, and each warning once."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["arguments"] = list(args)  # from which an error builds a command that works
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> object:
        shown: set[str] = set()

        def show(message: Warning | str, *_: object, **__: object) -> None:
            text = _for_shell(" ".join(str(message).split()), context.meta.get("lines"))
            template = re.sub(r"(?<![\w'])[-\d.,]+", "", text)  # batches differ in their counts
            if template not in shown:
                shown.add(template)
                click.echo(f"Warning: {text}", err=True)

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a pipe may be cp1252
        with warnings.catch_warnings():
            warnings.simplefilter("always", append=True)
            warnings.showwarning = show
            try:
                return super().invoke(context)
            except PriorSVMError as error:
                message = _for_shell(str(error).strip(), context.meta.get("lines"))
            except BrokenPipeError:
                raise  # the pipe was closed early, and click exits quietly
            except OSError as error:
                message = f"{error.strerror or error}."
                with suppress(OSError):
                    sys.stdout.flush()
        raise click.ClickException(message)


def missing_target(advice: str | None = None) -> click.MissingParameter:
    """The error that click gives for a required option."""
    return click.MissingParameter(
        advice, click.get_current_context(), param_hint="'--target'", param_type="option"
    )


@contextmanager
def line_numbers(lines: Sequence[int]) -> Iterator[None]:
    """In errors and warnings from this block, row i of the frame is called line `lines[i]`."""
    meta = click.get_current_context().meta
    meta["lines"] = lines
    yield
    del meta["lines"]  # after an error they stay, for its message


def _for_shell(text: str, lines: Sequence[int] | None) -> str:
    if lines is not None:
        text = re.sub(
            r"row (\d+) \(counting from 0\)", lambda at: f"line {lines[int(at[1])]}", text
        )
    text = re.sub(r" \(\w+=(True or False)?\)", "", text)
    for python, shell in _SHELL_WORDING.items():
        text = re.sub(rf"(?<!\S){re.escape(python)}", shell, text)
    return re.sub(r"(?<=[\w,;:] )The (?=table|target)", "the ", text)  # within a sentence
