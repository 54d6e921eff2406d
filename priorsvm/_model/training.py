"""Check what the caller gave to `fit`, and turn it into the sample that a statement sees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_per_row, check_sample_weight, require_rows
from priorsvm._data.conversion import as_table
from priorsvm._data.diagnostics import (
    outliers_follow_trend,
    refuse_stray_text,
    warn_of_outliers,
    warn_of_sentinels,
    warn_of_similar_spellings,
    warn_of_suspect_categories,
)
from priorsvm._data.encoder import Encoder, Indicator
from priorsvm._data.ignored import ColumnRoles
from priorsvm._data.labels import Labels, as_column, distinct_labels, outcomes_of
from priorsvm._data.sampling import SamplingUnits, read_counts, read_groups
from priorsvm._data.splits import Splitter
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, concat_tables, require_complete, with_schema
from priorsvm._data.unique_rows import UniqueRows
from priorsvm._decision import policy_for
from priorsvm._expressions.region import Region, RegionIndicator
from priorsvm._model import doubts
from priorsvm._model.cost_checks import check_costs
from priorsvm._model.fit_input import FitInput, require_all_classes
from priorsvm._model.kernel_learning.layout import flags_for
from priorsvm._model.reserve import CalibrationSet, set_aside
from priorsvm._model.settings import Settings
from priorsvm.exceptions import InputError
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._invariance import Invariance, transformed
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._monotone import MonotonicConstraint
from priorsvm.schemes._rate_constraints import Guarantee
from priorsvm.schemes._rules import WholeRegionRule


@dataclass(frozen=True, eq=False)
class Training:
    """A classifier's training data."""

    given: FitInput  # in the caller's order
    sample: Sample  # its distinct rows
    distinct: UniqueRows  # the map between the two
    encoder: Encoder
    labels: Labels
    is_for_learning: bool  # whether the encoder has the flags that learned kernels use
    reserves: list[CalibrationSet]  # their weight has been taken out of `given`
    counts: np.ndarray | None = None  # as the caller's, less the reserves; `given` has them applied
    groups: np.ndarray | None = None
    weight_of_a_case: float = 1.0  # by which the caller's weights were divided

    @cached_property
    def units(self) -> SamplingUnits:
        """Of the caller's rows."""
        return _units_of(self.given, self.counts, self.groups)


def _units_of(
    given: FitInput, counts: np.ndarray | None, groups: np.ndarray | None
) -> SamplingUnits:
    weight = given.weight if counts is None else given.weight / np.maximum(counts, 1)
    outcome = outcomes_of(given.y)
    return SamplingUnits.of(given.table, outcome, weight, counts, groups, given.confidence)


def read_training(
    settings: Settings,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    confidence: ArrayLike | None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    *,
    learns: Callable[[Table], bool] | None = None,
    many: bool = False,
    tunes: bool = False,
) -> Training:
    """Check the arguments of `fit`, and warn of whatever suggests a slip.

    `learns` says whether kernels will be learned on a table, if the settings' kernel does not.
    `many` allows more than two classes, and then y holds their positions. For a search that
    `tunes`, the weights are scaled to sum to their effective number, so only their ratios count.
    """
    scheme = settings.scheme
    roles = ColumnRoles.of(X, settings.ignore, scheme.columns)
    table = features = read_features(settings, roles.features(X) if roles else X)
    if roles:
        _require_directions_on_features(scheme, roles)
        table = roles.append_ignored(with_schema(features, named=roles.named), X)
    y = as_column(y, len(table))
    labels = (Labels.of_any if many else Labels.of)(distinct_labels(y), settings.pos_label)
    if labels.is_multiclass:
        # This refuses whatever has no meaning for so many classes.
        policy_for(scheme, settings.loss.has_proba, labels, None)
    counts, groups = read_counts(counts, len(y)), read_groups(groups, len(y))
    weight = read_weights(sample_weight, len(y), counts)
    given = FitInput(table, labels.targets(y), weight, read_confidence(scheme, confidence, len(y)))
    require_all_classes("sample_weight", labels, given.y, weight)
    if not tunes:
        doubts.warn_of_heavy_weights(weight, counts, settings.C)

    reserves: list[CalibrationSet] = []
    weight_of_a_case = 1.0
    promises = list(dict.fromkeys(scheme.all(Guarantee)))
    if promises or tunes:
        splitter = Splitter(_units_of(given, counts, groups), labels.outcomes)
        counts = splitter.units.counts
        if promises:
            filled = Encoder.imputing(features, weight).filled(table)
            left, reserves = set_aside(promises, splitter, filled)
            counts = np.bincount(left.rows, left.counts, len(y)).astype(np.int64)
        if tunes:
            weight_of_a_case = splitter.units.weight_of_a_case
        given = replace(given, weight=splitter.units.weight * counts)
    merged, distinct = given.unique()
    given, merged = (
        replace(each, weight=each.weight / weight_of_a_case) for each in (given, merged)
    )
    require_all_classes("What the guarantee leaves of the weight", labels, merged.y, merged.weight)
    encoder = encoder_for(settings, merged, not labels.is_multiclass)
    encoder = replace(encoder, roles=roles)
    warn_of_suspect_categories(features)
    if labels.is_multiclass:
        warn_of_similar_spellings("y", pd.Index(labels.classes))
    is_for_learning = learns(features) if learns else settings.kernel._needs_learning()
    if is_for_learning:
        flags = flags_for(merged.table.features, merged.weight, scheme.all(MonotonicConstraint))
        encoder = encoder.with_indicators(flags)
    sample = merged.as_sample(
        encoder.filled(merged.table), merged.positive_weight / merged.weight.sum()
    )

    warn_of_regions(scheme, encoder, table, weight, sample)
    if scheme.actions or not scheme.has_plain_costs:
        filled = encoder.filled(table)
        policy = policy_for(scheme, settings.loss.has_proba, labels, filled)
        check_costs(policy, filled, given.y > 0)
    doubts.warn_of_imputed_values(scheme, table)
    if not labels.is_multiclass:
        doubts.warn_of_weightings(settings, sample)
        doubts.require_positive(settings.scheme, settings.pos_label, labels, sample)
    return Training(
        given,
        sample,
        distinct,
        encoder,
        labels,
        is_for_learning,
        reserves,
        counts,
        groups,
        weight_of_a_case,
    )


def warn_of_regions(
    scheme: CompiledScheme, encoder: Encoder, table: Table, weight: np.ndarray, sample: Sample
) -> None:
    """Try each region on the rows in the caller's order, so that an error names their row."""
    if not scheme.regions():
        return
    filled = encoder.filled(table)
    for region in scheme.regions():
        matches = np.count_nonzero(weight[region.contains(filled)])
        doubts.warn_of_region(region, sample.X, int(matches))


def read_features(settings: Settings, X: Any) -> Table:
    """The training rows, which may have gaps only if those are to be imputed."""
    if settings.precomputed is not None:
        return settings.precomputed.rows
    table = as_table(X)
    refuse_stray_text(X, table)
    if not settings.impute:
        require_complete(table)
    return table


def _require_directions_on_features(scheme: CompiledScheme, roles: ColumnRoles) -> None:
    for direction in scheme.all(MonotonicConstraint):
        if direction.column in roles.given and direction.column not in roles.learned:
            raise InputError(
                f"monotone names {direction.column!r}, which is ignored, so the risk cannot depend "
                "on it. Drop the direction, or learn from the column."
            )


def read_weights(
    sample_weight: ArrayLike | None, rows: int, counts: np.ndarray | None = None
) -> np.ndarray:
    """The weight of all each row's cases, of which one at least is above 0."""
    weight = check_sample_weight(sample_weight, rows)
    if sample_weight is not None:
        warn_of_sentinels("sample_weight", weight[weight > 0])
    if counts is not None:
        weight = weight * counts
    if not weight.any():
        raise InputError("sample_weight is zero in every row, so there is nothing to learn from.")
    return weight


def read_confidence(scheme: CompiledScheme, confidence: ArrayLike | None, rows: int) -> np.ndarray:
    """Each label's confidence. All are 1 unless they are both given and used."""
    if confidence is not None:
        confidence = check_per_row("confidence", confidence, rows)
        require_rows("confidence", confidence, (confidence > 0) & (confidence <= 1), "in (0, 1]")
    doubts.warn_of_confidence(scheme, given=confidence is not None)
    if confidence is None or not scheme.uses_confidence:
        return np.ones(rows)
    return confidence


def encoder_for(settings: Settings, rows: FitInput, explains: bool = True) -> Encoder:
    """The scaling and the categories that these rows give, with a background if it `explains`."""
    table, weight = rows.table.features, rows.weight
    directions = settings.scheme.all(MonotonicConstraint)
    seen, seen_weight = _with_copies(settings.scheme, table, weight)
    summary = TableSummary.of(seen, seen_weight)
    for direction in directions:
        # A direction must also hold for values of its order that no training row has.
        for value in direction.order_in(table) or ():
            summary.categories[direction.column].setdefault(value, 0)
    encoder = Encoder.of(table, summary, settings.standardize, settings.impute)
    orders = {each.column: each.order_in(table) for each in directions}
    on_trend = tuple(
        threshold
        for each, threshold in product(directions, encoder.outliers.thresholds)
        if each.column == threshold.column
        and outliers_follow_trend(threshold, table, weight, each.sign * rows.y)
    )
    ruled = {name for rule in settings.scheme.all(WholeRegionRule) for name in rule.region.columns}
    encoder = encoder.constrained(orders, on_trend, ruled)
    warn_of_outliers(seen, summary)
    if settings.sees_regions:
        encoder = encoder.with_indicators(_sides(settings, table))
    return encoder.with_background(table, weight) if explains else encoder


def _with_copies(
    scheme: CompiledScheme, table: Table, weight: np.ndarray
) -> tuple[Table, np.ndarray]:
    """The rows and their virtual samples, which may vary in a column where the rows hardly do."""
    symmetries = [symmetry for symmetry in scheme.all(Invariance) if symmetry.weight]
    if not symmetries:
        return table, weight
    filled = Encoder.imputing(table, weight).filled(table)
    copies = [transformed(symmetry, filled) for symmetry in symmetries]
    weights = [symmetry.weight * weight for symmetry in symmetries]
    return concat_tables([table, *copies]), np.concatenate([weight, *weights])


def _sides(settings: Settings, features: Table) -> list[Indicator]:
    """A flag for each region that reads no ignored column."""

    def reads_features(region: Region) -> bool:
        if callable(region.rule):
            return settings.ignore is None
        return set(region.columns) <= set(features.columns)

    return [
        RegionIndicator(region) for region in settings.scheme.regions() if reads_features(region)
    ]
