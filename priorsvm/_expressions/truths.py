"""The categories True and False may be written in a rule as True, 'True' or '1', and so on."""

from collections.abc import Iterable
from dataclasses import replace

from priorsvm._data.columns import TRUTHS_OF_DIGITS, synonyms
from priorsvm._data.table import Table
from priorsvm._expressions.syntax import COMPARISON_OPS, Constant, Expression

# The parser makes a bare True into 1.0, and release 0.1 called that category '1'.
_CATEGORIES: dict[Constant, str] = {1.0: "True", "1": "True", 0.0: "False", "0": "False"}


def columns_of_truths(table: Table, names: Iterable[str]) -> set[str]:
    """Those of the named columns whose categories have True or False, but neither 1 nor 0."""
    texts = {name: table._texts[name] for name in names if name in table._texts}
    return {name for name, text in texts.items() if synonyms(text.categories) == TRUTHS_OF_DIGITS}


def _with_aliases(node: Expression, columns: set[str]) -> Expression:
    """The rule, in which whatever is compared with these columns has their spelling."""
    if node.op not in COMPARISON_OPS:
        return replace(node, parts=tuple(_with_aliases(part, columns) for part in node.parts))
    if columns.isdisjoint(node.columns()):
        return node
    parts = [
        replace(part, value=_category(part.value)) if part.op == "constant" else part
        for part in node.parts
    ]
    return replace(node, parts=tuple(parts), members=tuple(map(_category, node.members)))


def _category(constant: Constant) -> Constant:
    return _CATEGORIES.get(constant, constant)
