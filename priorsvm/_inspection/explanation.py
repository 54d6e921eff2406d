"""The frame that `explain` returns: a base, a term for each column, and the rest of the score."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from priorsvm._data.matrices import dense
from priorsvm._data.summary import MAX_SPARSE_COLUMNS, is_too_wide
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._inspection.exact import Game, Split, split_exactly
from priorsvm._inspection.reference import Reference, owners_of
from priorsvm._inspection.sampled import split_by_sampling
from priorsvm._model.panel import MulticlassPredictor
from priorsvm._model.predictor import Predictor
from priorsvm._parallel import batch_slices, single_threaded_blas_for
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import Expansion, row_batch_size

BOUNDS = "(bounds)"
_COSTS = "(costs)"
_ROUNDING = 1e-9  # of the sizes that were summed


def explanation(
    predictor: Predictor, policy: Policy | None, table: Table, sign: int
) -> pd.DataFrame:
    """The parts of each row's score, times `sign`. A regression has no policy."""
    _require_explainable(predictor)
    unclamped = predictor.unclamped(table)
    split, method = _split(predictor, table.features)
    terms = _summing_to(unclamped, split, predictor)

    base = np.full(len(table), split.base)
    extras = {}
    F = predictor.clamp(table, unclamped)
    if predictor.clamp.implied_regions:
        extras[BOUNDS] = F - unclamped
    if policy is not None:
        if _shifts_all_alike(policy):
            base += policy.scores(table, np.zeros(len(table)))
        else:
            extras[_COSTS] = policy.scores(table, F) - F

    columns = predictor.encoder.columns
    names = [own_name("base", columns), *columns, *(own_name(name, columns) for name in extras)]
    values = sign * np.column_stack([base, terms, *extras.values()]) + 0.0  # no zero has a sign
    frame = pd.DataFrame(values, columns=names)
    frame.attrs["method"] = method
    background = predictor.encoder.background
    assert background
    frame.attrs["background"] = "means" if background.n_bins == 1 else "distributions"
    return frame


def own_name(name: str, columns: Collection[str]) -> str:
    """The name, in as many parentheses as it takes to differ from all of the caller's."""
    while name in columns:
        name = f"({name})"
    return name


def _require_explainable(predictor: Predictor) -> None:
    if isinstance(predictor, MulticlassPredictor):
        raise InputError(
            "An explanation splits one score, and so needs two classes. Fit the class that you "
            "want explained against the rest."
        )
    if predictor.precomputed_norm is not None:
        raise InputError(
            'An explanation needs the columns, which kernel="precomputed" hides. Fit on the rows '
            "themselves, with a function or a Kernel subclass as kernel."
        )
    columns = predictor.encoder.columns
    if is_too_wide(columns, predictor.encoder.is_sparse):
        raise InputError(
            f"An explanation has a term for every column, so sparse rows may have at most "
            f"{MAX_SPARSE_COLUMNS:,} columns; these have {len(columns):,}. For a linear kernel, "
            "see coef_."
        )


def common_shift(policy: Policy, row: Table) -> float:
    """What the policy adds to F in every row, or 0 if that differs between rows."""
    prices = policy.scheme.costs_only()
    if (policy.has_proba and prices.columns != []) or not _shifts_all_alike(policy):
        return 0.0
    return float(policy.scores(row, np.zeros(1))[0])


def _shifts_all_alike(policy: Policy) -> bool:
    """Whether the costs and tolls are the same for any rows, and not merely for these."""
    if policy.menu or not policy.scheme.has_plain_costs:
        return False
    if any(pledge.promise.region is not None for pledge in policy.pledges):
        return False
    if not policy.has_proba:
        return True
    return policy.scheme.has_constant_costs and all(
        toll.cap.region is None for toll in policy.tolls
    )


def _split(predictor: Predictor, table: Table) -> tuple[Split, str]:
    """F before any bounds, and the method: exact for each part that allows it, else sampled."""
    encoder = predictor.encoder
    reference = Reference.of(encoder)
    background = dense(encoder(reference.table))
    owners = owners_of(encoder)
    parts = [part for f in predictor.expansions for part in _parts(f)]

    blocks = []
    method = "exact"
    with single_threaded_blas_for(len(table)):
        for at in batch_slices(len(table), row_batch_size(len(owners), is_sparse=False)):
            game = Game(dense(encoder(table[at])), background, reference.shares, owners)
            total = replace(game.nothing(), base=predictor.intercept)
            left_over = []
            for part in parts:
                if split := split_exactly(part, game):
                    total += split
                else:
                    left_over.append(part)
            if left_over:
                rest = Predictor(encoder, left_over, 0.0)
                total += split_by_sampling(rest.unclamped, table[at], reference)
                method = "sampled"
            blocks.append(total)
    return Split(blocks[0].base, np.vstack([block.terms for block in blocks])), method


def _parts(f: Expansion) -> list[Expansion]:
    """A function for each kernel of a sum."""
    return [replace(f, kernel=kernel, coef=weight * f.coef) for weight, kernel in f.kernel._parts()]


def _summing_to(F: np.ndarray, split: Split, predictor: Predictor) -> np.ndarray:
    """The terms, with the rounding error of their sum spread over them by size.

    Large coefficients that nearly cancel can make that error visible.
    """
    error = F - split.base - split.terms.sum(axis=1)
    sizes = np.abs(split.terms)
    totals = sizes.sum(axis=1)
    summed = 1 + abs(split.base) + totals + sum(np.abs(f.coef).sum() for f in predictor.expansions)
    is_right = np.abs(error) <= _ROUNDING * summed
    if not is_right.all():
        raise InputError(
            f"The terms of row {np.argmin(is_right)} (counting from 0) do not sum to its score. "
            "The kernel must give the same value for a pair of rows each time, in double precision."
        )
    return split.terms + sizes * (error / np.where(totals > 0, totals, 1))[:, None]
