"""The `priorsvm` command."""

import io
import re
import sys
import warnings
from contextlib import suppress

import click

from priorsvm import __version__
from priorsvm._cli.commands import COMMANDS
from priorsvm._cli.messages import for_shell
from priorsvm.exceptions import PriorSVMError


class _CommandGroup(click.Group):
    """Shows the library's errors without a traceback, and each of its warnings once."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["arguments"] = list(args)  # from which an error builds a command that works
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> object:
        shown: set[str] = set()

        def show(message: Warning | str, *_: object, **__: object) -> None:
            text = for_shell(" ".join(str(message).split()))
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
                raise click.ClickException(for_shell(str(error))) from None
            except BrokenPipeError:
                raise  # the pipe was closed early, and click exits quietly
            except OSError as error:
                with suppress(OSError):
                    sys.stdout.flush()
                raise click.ClickException(f"{error.strerror or error}.") from None


@click.group(
    cls=_CommandGroup,
    commands=COMMANDS,
    context_settings={"show_default": True},
)
@click.version_option(__version__, prog_name="priorsvm")
def main() -> None:
    """Kernel classifiers that use what experts know: costs, confidences and rules."""
