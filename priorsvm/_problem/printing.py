"""Format cvxpy expressions and constraints as short, readable formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.index import special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum

_MAX_LENGTH = 100  # characters
_MAX_ITEMS = 10
_MAX_NUMBERS = 4


def format_expressions(items: Sequence[object], names: Mapping[int, str] | None = None) -> str:
    """The items on one line. `names` gives display names to some expressions, by `id`."""
    text = ", ".join(_formula(item, names or {}) for item in items[:_MAX_ITEMS])
    text = " ".join(text.split()).replace("+ -", "- ")
    if len(text) <= _MAX_LENGTH and len(items) <= _MAX_ITEMS:
        return text
    return text[:_MAX_LENGTH] + " ..."


def _formula(item: object, names: Mapping[int, str]) -> str:
    if not isinstance(item, cp.Expression | cp.Constraint):
        return str(item)
    if isinstance(item, cp.Constant):
        return _numbers(item)
    if getattr(item, "id", None) in names:
        return names[item.id]
    arguments = [_formula(argument, names) for argument in item.args]
    if isinstance(item, cp.constraints.Inequality):
        if item.args[0].is_constant():
            return f"{arguments[1]} ≥ {arguments[0]}"
        return f"{arguments[0]} ≤ {arguments[1]}"
    if isinstance(item, Promote):
        return arguments[0]
    if isinstance(item, Sum) and item.is_scalar():
        return f"sum({arguments[0]})"
    if isinstance(item, special_index):
        return f"{arguments[0]}[{item.size} rows]"
    if isinstance(item, cp.quad_over_lin) and arguments[1] == "1" and item.is_scalar():
        return f"‖{arguments[0]}‖²"

    # Anything else reads as cvxpy has it, with each argument in its short form.
    done = ""
    rest = str(item)
    for argument, short in zip(item.args, arguments, strict=True):
        before, found, after = rest.partition(str(argument))
        if found:
            done += before + short
            rest = after
    return done + rest


def _numbers(constant: cp.Constant) -> str:
    if constant.size > _MAX_NUMBERS or not isinstance(constant.value, np.ndarray | np.generic):
        return f"[{' × '.join(map(str, constant.shape))} numbers]"
    numbers = ", ".join(f"{number:g}" for number in np.ravel(constant.value))
    return numbers if constant.size == 1 else f"[{numbers}]"
