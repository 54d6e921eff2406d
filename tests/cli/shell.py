"""Run the commands in this process."""

import io

import pandas as pd
from click.testing import CliRunner

from priorsvm._cli import main


def run(*arguments, succeeds=True):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == succeeds, result.output
    return result


def predictions(*arguments):
    return pd.read_csv(io.StringIO(run("predict", *arguments).stdout), converters={"risk": float})
