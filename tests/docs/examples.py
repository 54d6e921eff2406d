"""Run the fenced examples of a page of Markdown."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from priorsvm._cli import main

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def blocks_of(page):
    """The language, the file name if any, and the text of each block."""
    return BLOCK.findall(page.read_text("utf-8"))


def run_commands(script):
    for line in script.replace("\\\n", "").splitlines():
        command, *arguments = shlex.split(line, comments=True)
        if command == "priorsvm":
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output


def run_page(page):
    """The variables that the page's Python leaves behind."""
    names = {"__name__": "__main__"}
    for language, title, code in blocks_of(page):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh":
            run_commands(code)
    return names
