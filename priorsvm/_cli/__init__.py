"""The `priorsvm` command."""

import io
import re
import sys
import warnings
from contextlib import suppress

import click

from priorsvm import __version__
from priorsvm._cli.commands import compare, demo, fit, predict, study
from priorsvm._cli.lines import with_lines
from priorsvm.exceptions import PriorSVMError

# The library's remedies, as they are typed here.
_FLAGS = {
    'missing="impute"': "--missing impute",
    'loss="logistic"': "--loss logistic",
    'loss="hinge"': "--loss hinge",
    "with na_values": "with --na-values",
    "X has": "The table has",
    "X lacks": "The table lacks",
    "y has": "The target has",
    "y is missing": "The target is missing",
    ", or wrap the model in OneVsRestClassifier": ", or give --target a rule",
    "fit PriorSVC without tuning": "give --C to fit without tuning",
    'convert it with .astype("category")': "name it with --text",
    "Drop it": "Drop it with --ignore",
}


def _for_the_shell(message: str) -> str:
    """The message with options in place of Python's arguments."""
    text = re.sub(r" \(\w+=(True or False)?\)", "", message.strip())
    for python, shell in _FLAGS.items():
        if text.startswith(python):
            text = shell + text.removeprefix(python)
        else:
            text = text.replace(f" {python}", f" {shell}")
    return text


class _Commands(click.Group):
    """Shows the library's errors without a traceback, and each of its warnings once."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["arguments"] = list(args)  # from which an error builds a command that works
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> object:
        shown: set[str] = set()

        def show(message: Warning | str, *_: object, **__: object) -> None:
            text = _for_the_shell(with_lines(" ".join(str(message).split())))
            gist = re.sub(r"(?<![\w'])[-\d.,]+", "", text)  # batches differ in their counts
            if gist not in shown:
                shown.add(gist)
                click.echo(f"Warning: {text}", err=True)

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a pipe may be cp1252
        with warnings.catch_warnings():
            warnings.simplefilter("always", append=True)
            warnings.showwarning = show
            try:
                return super().invoke(context)
            except PriorSVMError as error:
                raise click.ClickException(_for_the_shell(str(error))) from None
            except BrokenPipeError:
                raise  # the reader has seen enough, and click ends quietly
            except OSError as error:
                with suppress(OSError):
                    sys.stdout.flush()
                raise click.ClickException(f"{error.strerror or error}.") from None


@click.group(
    cls=_Commands,
    commands=[compare, demo, fit, predict, study],
    context_settings={"show_default": True},
)
@click.version_option(__version__, prog_name="priorsvm")
def main() -> None:
    """Kernel classifiers that use what experts know: costs, confidences and rules."""
