"""A statement of costs and rules, in TOML."""

import operator
import re
import tomllib
import unicodedata
from functools import reduce
from typing import Any

from priorsvm._data.checks import check_count, suggestion
from priorsvm._io.filesystem import PathLike, decode, open_binary
from priorsvm.exceptions import FileError, InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import make_scheme

VERSION = 1
MOST_SCHEMES = 100
_MOST_BYTES = 2**24
_COSTS = ("fp_cost", "fn_cost", "tp_cost", "tn_cost", "prevalence")


def read_knowledge(path: PathLike) -> Scheme:
    """Read a TOML file into one scheme: the class costs at the top, plus each `[[scheme]]`.

    ```toml
    fn_cost = 3

    [[scheme]]
    name = "utility"
    region = "age > 40 and bmi > 30"
    region_cost = 5
    ```
    """
    with open_binary(path, _MOST_BYTES) as stream, decode(stream) as decoded:
        text = unicodedata.normalize("NFC", decoded.read())
    try:
        return _scheme_of(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        # As Python spells it, a no-break space or a curly quote shows for what it is.
        raise FileError(f"Cannot use {path}: {error}. That line is {line[:80]!a}.") from None
    except (ValueError, RecursionError) as error:
        raise FileError(f"Cannot use {path}: {error}") from None


def _scheme_of(statement: dict[str, Any]) -> Scheme:
    if check_count("version", statement.pop("version", VERSION)) != VERSION:
        raise InputError(
            f"this release reads version {VERSION} of knowledge files. Upgrade priorsvm."
        )
    entries = statement.pop("scheme", [])
    entries = [entries] if isinstance(entries, dict) else entries
    for key in statement:
        if key not in _COSTS:
            raise InputError(
                f"there is no top-level key {key!r}. {suggestion(key, [*_COSTS, 'scheme'])}"
            )
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and "name" in entry for entry in entries
    ):
        raise InputError(
            'write each scheme as [[scheme]], followed by a line such as name = "utility".'
        )
    if len(entries) > MOST_SCHEMES:
        raise InputError(f"it has {len(entries)} schemes; the limit is {MOST_SCHEMES}.")
    for key in _COSTS:
        if sum(key in entry for entry in [statement, *entries]) > 1:
            raise InputError(
                f"{key} is given more than once, and the values would be combined. "
                "Give it once, at the top."
            )
    parts = [make_scheme("lin", **statement)] if statement else []
    for number, entry in enumerate(entries, 1):
        try:
            parts.append(make_scheme(entry.pop("name"), **entry))
        except InputError as error:
            raise InputError(f"in [[scheme]] number {number}: {error}") from None
    if not parts:
        raise InputError("it states no costs and no schemes.")
    return reduce(operator.add, parts)
