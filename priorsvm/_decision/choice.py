"""Choosing among actions by expected cost: which can ever win, and who gets a scarce one."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import linprog

from priorsvm._data.checks import is_count
from priorsvm._parallel import batch_slices
from priorsvm.exceptions import InputError
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE, CostMatrix

_ROUNDING = 1e-9
_BLOCK_ROWS = 1000  # most actions win in the first block, which spares the other rows
_MOST_TABLES = 50  # with several classes, each different table of costs takes a linear program


def places_for(capacity: float, rows: int) -> int:
    """How many rows may be acted on: a whole number, or a share that is rounded down."""
    if is_count(capacity) and capacity >= 0:
        return int(capacity)
    if isinstance(capacity, float | np.floating) and 0 <= capacity <= 1:
        return math.floor(capacity * rows + _ROUNDING)
    raise InputError(
        f"capacity must be a whole number of rows, or a share from 0.0 to 1.0; got {capacity!r}."
    )


def savings(actions: np.ndarray, expected: np.ndarray, default: int) -> np.ndarray:
    """What each row's action saves over the default, or −∞ if it is the default."""
    saved = expected[:, default] - expected[np.arange(len(actions)), actions]
    return np.where(actions == default, -np.inf, saved)


def within(places: int, actions: np.ndarray, claims: np.ndarray, default: int) -> np.ndarray:
    """The actions of the rows with the strongest claims, and the default for all others.

    Equal claims draw lots. By position, a table that is sorted by label would give them away.
    """
    wanted = np.random.default_rng(0).permutation(np.flatnonzero(actions != default))
    left_out = wanted[np.argsort(-claims[wanted], kind="stable")[places:]]
    actions = actions.copy()
    actions[left_out] = default
    return actions


def winning_risks(costs: CostMatrix, action: int) -> tuple[np.ndarray, np.ndarray]:
    """For two classes, the least and the greatest risk at which the action is best in each row.

    Where it never is, the first is not below the second.
    """
    excess = costs.values[:, :, [action]] - costs.values  # over each rival
    at_0 = excess[:, NEGATIVE]
    at_1 = excess[:, POSITIVE]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = at_0 / (at_0 - at_1)
    always_loses = (at_0 == at_1) & (at_0 > 0)
    least = np.select([always_loses, at_1 < at_0], [1, crossing], 0).max(axis=1)
    greatest = np.where(at_1 > at_0, crossing, 1).min(axis=1)
    return least, greatest


def idle_actions(costs: CostMatrix) -> list[int]:
    """The actions that are best at no risk in any of the rows, as far as that can be told."""
    _, outcomes, count = costs.values.shape
    is_constant = costs.values.strides[0] == 0
    tables = costs.values[:1] if is_constant else costs.values
    if outcomes == 2:
        return [at for at in range(count) if not _wins_in_some_row(tables, at)]
    tables = np.unique(tables, axis=0)
    if len(tables) > _MOST_TABLES:
        return []
    return [at for at in range(count) if not any(_can_win(table, at) for table in tables)]


def _wins_in_some_row(tables: np.ndarray, action: int) -> bool:
    for block in batch_slices(len(tables), _BLOCK_ROWS):
        least, greatest = winning_risks(CostMatrix(tables[block]), action)
        if (greatest - least > _ROUNDING).any():
            return True
    return False


def _can_win(table: np.ndarray, action: int) -> bool:
    """Whether some probabilities of the classes put the action ahead of all that differ from it."""
    excess = (table[:, [action]] - table).T
    rivals = excess[excess.any(axis=1)]
    # In units of each rival's least difference, so that one prohibitive cost hides no other.
    rivals = rivals / np.abs(rivals).min(axis=1, keepdims=True, where=rivals != 0, initial=np.inf)
    classes = len(table)
    # The unknowns are the probabilities, and the lead, which is to be as large as possible.
    best = linprog(
        c=np.append(np.zeros(classes), -1),
        A_ub=np.column_stack([rivals, np.ones(len(rivals))]),
        b_ub=np.zeros(len(rivals)),
        A_eq=[np.append(np.ones(classes), 0)],
        b_eq=[1],
        bounds=[*[(0, 1)] * classes, (None, 1)],
    )
    return not best.success or -best.fun > _ROUNDING  # a failure shows nothing against it
