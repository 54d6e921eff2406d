"""Mistakes in the options that show without reading a table, and so are reported at once."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from priorsvm._cli.options import SCHEME_OPTIONS, Options
from priorsvm.exceptions import FileError, InputError

TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".out", "")
# A model file is in none of these formats.
_FOREIGN_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet", ".json", ".toml", ".md", ".html"),
    *(".pdf", ".png", ".gz", ".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".npz", ".h5"),
)


def check_ending(flag: str, path: Path | None, endings: Sequence[str]) -> None:
    """A file's name must not promise another format than it will hold."""
    if path and path.suffix.lower() not in endings:
        *others, last = filter(None, endings)
        raise InputError(f"{flag} must end in {', '.join(others)} or {last}; got {path.name!r}.")


def check_model_name(path: Path) -> None:
    if path.suffix.lower() in _FOREIGN_ENDINGS:
        raise InputError(
            f"--out names a model file, which is no {path.suffix} file. "
            f"Call it {path.with_suffix('.priorsvm').name}."
        )


def check_files(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """The inputs must be there, and the outputs must be writable without harm to any other."""
    sources = list(filter(None, inputs))
    for path in sources:
        try:
            path.stat()
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}") from None
    taken = set()
    for path in filter(None, outputs):
        target = path.resolve()
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(
                f"{path} is one of the inputs, and writing would destroy it. Name another file."
            )
        if target in taken:
            raise InputError(f"Two outputs would both go to {path}. Give each its own file.")
        taken.add(target)


def check_statement(options: Options) -> None:
    """The statement comes from a file or from options."""
    has_options = any(options[key] is not None for key in ("scheme", *SCHEME_OPTIONS))
    if options["knowledge"] and has_options:
        raise InputError("Give the costs and rules either in --knowledge or as options, not both.")


def check_comparison(options: Options) -> None:
    """The options that only `compare` has."""
    for option in ("out", "risks"):
        check_ending(f"--{option}", options[option], (".csv", ".xlsx", ".md", ".tex"))
    check_ending("--report", options["report"], (".html", ".htm", ""))
    if options["published"] and options["report"] and not options["baselines"]:
        raise InputError("--report needs risks, which hinge models lack. Keep the baselines.")
    if options["published"] and options["loss"] == "logistic":
        raise InputError("The published models have the hinge loss. Drop --loss or --published.")


def read_sizes(text: str) -> list[int]:
    """The value of --sizes."""
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError(
            f"--sizes must be whole numbers with commas, such as 100,400; got {text!r}."
        ) from None
