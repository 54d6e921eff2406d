"""The `priorsvm` command."""

import click

from priorsvm import __version__
from priorsvm._cli.analysis import fit, predict
from priorsvm._cli.comparing import compare
from priorsvm._cli.demo import demo
from priorsvm._cli.study import study
from priorsvm._runtime.notices import Notice, diverting_warnings
from priorsvm.exceptions import PriorSVMError

# The library's remedies, as they are typed here.
_FLAGS = {
    'missing="impute"': "--missing impute",
    'loss="logistic"': "--loss logistic",
    'loss="hinge"': "--loss hinge",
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
    """The message on one line, with options in place of Python's arguments."""
    text = " ".join(message.split())
    for python, shell in _FLAGS.items():
        if text.startswith(python):
            text = shell + text.removeprefix(python)
        else:
            text = text.replace(f" {python}", f" {shell}")
    return text


class _Commands(click.Group):
    """Shows the library's errors without a traceback, and each of its warnings once."""

    def invoke(self, context: click.Context) -> object:
        shown: set[str] = set()

        def show(notice: Notice) -> None:
            message, _ = notice
            text = _for_the_shell(message)
            if text not in shown:
                shown.add(text)
                click.echo(f"Warning: {text}", err=True)

        with diverting_warnings(show):
            try:
                return super().invoke(context)
            except PriorSVMError as error:
                raise click.ClickException(_for_the_shell(str(error))) from None


@click.group(
    cls=_Commands,
    commands=[compare, demo, fit, predict, study],
    context_settings={"show_default": True},
)
@click.version_option(__version__, prog_name="priorsvm")
def main() -> None:
    """Kernel classifiers that use what experts know: costs, confidences and rules."""
