"""Warnings about a statement or a setting that is usable, but probably not what was meant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table
from priorsvm._expressions.region import Region, guarded_columns, region_warnings
from priorsvm._model.settings import Settings
from priorsvm._warnings import EmptyRegionWarning, RowCostWarning, UnderfittingWarning, warn
from priorsvm.exceptions import DataWarning, KnowledgeWarning
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._knowledge import Sample

_MOST_COLUMNS_SEARCHED = 200  # for gaps, when a region is a function and names none
_HEAVY = 20  # a weight, and C times a weight, above which the fit is hardly regularised
_LIGHT = 0.1  # a weight, or C times a weight, below which the rows hardly count
_LEAST_REACH = 3.0  # F has to be able to span the margins at −1 and 1


def warn_of_region(region: Region, rows: Table, matches: int) -> None:
    """Warn if a rule matches no training row, or mentions a value that never occurs."""
    for doubt in region_warnings(region, rows, matches):
        warn(doubt, KnowledgeWarning if matches else EmptyRegionWarning)


def warn_of_flattened(columns: list[str]) -> None:
    """Warn if opposite directions can only be kept by ignoring their column."""
    for column in columns:
        warn(
            f"{column!r} has opposite directions that the model cannot keep apart, so it has no "
            "effect where they meet. For a U shape, use PriorSVCCV or Boxes, and state each region "
            "by limits on that column, or by columns that have no direction themselves.",
            KnowledgeWarning,
        )


def warn_of_confidence(scheme: CompiledScheme, given: bool) -> None:
    """Warn if confidences are used but not given, or given but not used."""
    if scheme.uses_confidence and not given:
        warn(
            "The scheme uses label confidence, but fit got no confidence=, "
            "so every label counts as certain.",
            KnowledgeWarning,
        )
    if given and not scheme.uses_confidence:
        warn(
            'confidence is ignored by this scheme. Add make_scheme("wu_srihari") to use it.',
            KnowledgeWarning,
        )


def warn_of_imputed_values(scheme: CompiledScheme, table: Table) -> None:
    """Warn if a rule or a formula reads a column with gaps, and does not guard against them."""
    table = table.features
    for region in scheme.regions():
        read = region.columns or table.columns[:_MOST_COLUMNS_SEARCHED]
        if gaps := [
            name for name in _with_gaps(table, read) if name not in guarded_columns(region)
        ]:
            warn(
                f"The region {str(region)!r} is judged on imputed values in the rows where "
                f"{listing(gaps)} is missing: the training mean, or the most frequent text.",
                KnowledgeWarning,
            )
    for formula in scheme.formulas:
        if gaps := _with_gaps(table, formula.columns):
            warn(
                f"The formula {formula.text!r} takes the training mean in the rows where "
                f"{listing(gaps)} is missing, as in row {np.argmax(table.is_missing(gaps[0]))} "
                "(counting from 0).",
                RowCostWarning,
            )


def _with_gaps(table: Table, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in table.columns and table.is_missing(name).any()]


def warn_of_light_weights(mean_weight: float, C: float) -> bool:
    """Warn if the weights look like shares, which C does not make up for. Say whether they do."""
    are_light = max(mean_weight, C * mean_weight) < _LIGHT
    if are_light:
        warn(
            f"sample_weight averages {mean_weight:.2g}. A weight is a number of repeats, so the "
            "rows count for little and the model is probably underfitted. Divide the weights by "
            "their mean.",
            DataWarning,
        )
    return are_light


def warn_of_heavy_weights(weight: np.ndarray, counts: np.ndarray | None, C: float) -> None:
    """Warn if the cases' weights look like a survey's, which C does not make up for."""
    mean_weight = weight.sum() / (np.count_nonzero(weight) if counts is None else counts.sum())
    if min(mean_weight, C * mean_weight) > _HEAVY:
        warn(
            f"sample_weight averages {mean_weight:,.0f}. C multiplies the weights, so the model is "
            "probably overfitted. Divide the weights by their mean, or let PriorSVCCV choose C. "
            "If they count cases, pass them as counts=.",
            DataWarning,
        )


def warn_of_small_C(C: float, pull: float, rows: int, is_constant: Callable[[], bool]) -> None:
    """Warn if C leaves the rows too weak to move F.

    `pull` is the mean of a row's cost times K(x, x): the most that one row adds to F.
    """
    if 0 < pull < _LIGHT and (pull * rows < _LEAST_REACH or is_constant()):
        warn(
            f"With C={C:g} and these weights, a row moves the scores by about {pull:.2g} at most, "
            "so the model is constant or nearly so. Raise C, or let PriorSVCCV choose it.",
            UnderfittingWarning,
        )


def warn_of_weightings(settings: Settings, sample: Sample) -> None:
    """Warn if a scheme's weights keep its costs from a model that decides by sign."""
    if not settings.loss.has_proba:
        for term in settings.scheme.weights_that_ignore_costs(sample):
            warn(
                f"{type(term).__name__}.weights treats both classes alike, but its costs do not, "
                "and a hinge model follows the weights alone. Leave out the method `weights`, so "
                'that they follow from the costs, or use loss="logistic".',
                KnowledgeWarning,
            )


def require_positive(
    scheme: CompiledScheme, pos_label: object, labels: Labels, sample: Sample
) -> None:
    """Refuse if it matters which class is positive, and nobody said."""
    if pos_label is not None or labels.are_conventional:
        return
    swapped = replace(sample, y=-sample.y, positive_share=1 - sample.positive_share)
    weights = scheme.weights
    if scheme.needs_pos_label or not np.allclose(weights(sample), weights(swapped)):
        labels.require_positive(pos_label)
