"""The training set: the distinct rows as a scheme sees them, and the encoder fitted on them.

A guarantee about new rows keeps a calibration set out of it. The threshold is an order statistic of
F there, as in the Neyman–Pearson umbrella algorithm of Tong, Feng and Li.
"""

from __future__ import annotations

import math
import zlib
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, expit

from priorsvm._data.checks import require_rows
from priorsvm._data.diagnostics import (
    outliers_follow_trend,
    warn_of_outliers,
    warn_of_similar_spellings,
    warn_of_suspect_categories,
)
from priorsvm._data.encoder import Encoder, impute
from priorsvm._data.labels import Labels
from priorsvm._data.outliers import OutlierThresholds
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import Subset
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, concat_tables
from priorsvm._data.unique_rows import UniqueRows
from priorsvm._decision.policy import Policy, policy_for
from priorsvm._decision.thresholds import DecisionThreshold
from priorsvm._expressions.region import Region, RegionIndicator
from priorsvm._model.axes import indicators_for
from priorsvm._model.diagnostics import (
    check_class_weights,
    check_costs,
    warn_of_formulas,
    warn_of_imputed_values,
    warn_of_large_weights,
    warn_of_overruled_costs,
    warn_of_region,
)
from priorsvm._model.fit_input import FitInput, require_all_classes
from priorsvm._model.prior import with_cost_regions, with_formula_features
from priorsvm._model.settings import Settings
from priorsvm._warnings import ContradictionWarning, warn
from priorsvm.exceptions import InputError
from priorsvm.schemes._beliefs import Belief, FormulaBelief
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._hypothesis_test import FAMILY_WISE_LEVEL, HypothesisTest
from priorsvm.schemes._invariance import Invariance, transformed
from priorsvm.schemes._knowledge import DecisionFunction, KnowledgeRecord, Sample, ScoredSample
from priorsvm.schemes._monotone import MonotonicBelief, MonotonicConstraint
from priorsvm.schemes._rate_constraints import Guarantee
from priorsvm.schemes._rules import WholeRegionRule

_HELD_OUT_SHARE = 0.4  # of the rows that the guarantee speaks of, unless it needs more
_ENOUGH_ERRORS = 100  # expected at the limit; with these, the threshold is precise
_MIN_TRAINING_UNITS = 10  # of those rows, that are left to learn from


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows that a problem is built on, and the settings that it is built with."""

    settings: Settings  # with the scheme as it reads for these classes
    data: FitInput  # in the caller's order, with a count of 0 for what is held out
    sample: Sample  # its distinct rows, imputed
    unique_rows: UniqueRows  # the map between the two
    encoder: Encoder
    labels: Labels  # the data's, except in a binary subproblem
    calibration_sets: list[CalibrationSet]
    weight_scale: float  # by which the sample's weights were divided
    learns_kernel: bool  # if so, the encoder has the indicators that learned kernels use

    @classmethod
    def of(
        cls, settings: Settings, data: FitInput, tuning: bool = False, learns_kernel: bool = False
    ) -> TrainingSet:
        """Merge repeats, fit the encoder, and check the scheme against the rows.

        For `tuning`, the weights are scaled to sum to their effective number, so only their ratios
        count. A search says if it `learns_kernel`, since its kernels are not in the settings.
        """
        labels = data.labels
        scheme = settings.scheme.for_ordinal() if labels.is_ordinal else settings.scheme
        settings = replace(settings, scheme=scheme)
        if labels.is_multiclass:
            policy_for(scheme, settings.loss.has_proba, labels, None)  # refuses binary knowledge
            warn_of_similar_spellings("y", pd.Index(labels.classes))
        if not (tuning or settings.is_regression):
            warn_of_large_weights(data, settings.C)
        learns_kernel = learns_kernel if tuning else settings.kernel._needs_learning()

        train, calibration_sets = _hold_out(scheme, data)
        rows, unique_rows = train.unique()
        weight_scale = weight_scale_of(data, rows.weight) if tuning else 1.0
        rows = replace(rows, weight=rows.weight / weight_scale)
        _check_terms(settings, data)
        if settings.tuned:
            encoder = settings.tuned.encoder_for(data, settings.impute)
        else:
            encoder = replace(fit_encoder(settings, rows), roles=data.roles)
        warn_of_suspect_categories(data.table.features)
        if learns_kernel:
            indicators = indicators_for(
                rows.table.features, rows.weight / settings.weight_scale, scheme
            )
            encoder = encoder.with_computed_features(indicators)
        if learns_kernel and tuning and not settings.loss.has_proba:
            table = encoder.imputed(rows.table.features)
            encoder = with_cost_regions(encoder, scheme, table, rows.weight)
        positive_share = np.nan if settings.is_regression else None
        sample = rows.as_sample(encoder.imputed(rows.table), positive_share)
        _check_scheme(settings, data, encoder, sample)
        return cls(
            settings,
            train,
            sample,
            unique_rows,
            encoder,
            labels,
            calibration_sets,
            weight_scale,
            learns_kernel,
        )

    def with_settings(self, **changes: Any) -> TrainingSet:
        """The same rows and encoder, for another problem."""
        return replace(self, settings=replace(self.settings, **changes))

    def to_input_rows(self, values: np.ndarray) -> np.ndarray:
        """From the distinct rows to the caller's, on the last axis. Repeats share by weight."""
        inverse = self.unique_rows.inverse  # −1 only where the weight is 0
        return (values / self.sample.weight)[..., inverse] * self.data.total_weight

    @property
    def design_effect(self) -> float:
        """By what factor groups make the labels less evidence than independent rows would be."""
        data = self.data
        if data.groups is None:
            return 1.0
        is_low = data.outcome < (data.outcome.max() + 1) // 2
        weight, marked = data.total_weight, data.total_weight * is_low
        independent = replace(data.units, groups=None).binomial_size(weight, marked)
        return max(independent / data.units.binomial_size(weight, marked), 1.0)

    @property
    def target_spread(self) -> float:
        """The root mean square of y, about its mean if there is an intercept. 1 if that is 0."""
        y, weight = self.sample.y, self.sample.weight
        if self.settings.fit_intercept:
            y = y - np.average(y, weights=weight) if np.ptp(y) else np.zeros(len(y))
        return float(np.average(y**2, weights=weight) ** 0.5) or 1.0

    def belief_records(self, F: DecisionFunction) -> list[KnowledgeRecord]:
        """The entries of `knowledge_` for the beliefs, given the fitted function."""
        scheme = self.settings.scheme
        if not scheme.all(Belief):
            return []
        fitted = F(self.sample.X) if self.settings.is_cost_free else None
        return scheme.belief_records(self._hypothesis_test(), fitted)

    def warn_if_contradicted(self) -> None:
        """Run each `Scheme.check_data`."""
        scheme = self.settings.scheme
        if not scheme.defining("check_data"):
            return
        advice = (
            "Check it, and which class is positive. "
            "priorsvm.metrics.check_knowledge measures what it costs."
        )
        if self.data.is_continuous:
            advice = "It is still enforced."
        elif self.labels.is_ordinal:
            advice = "Check it, and the order of the classes. It is still enforced."
        for term, evidence in scheme.find_contradictions(self._hypothesis_test()):
            message = f"The data contradicts {term.get_name()!r}: {evidence}. {advice}"
            warn(message, ContradictionWarning)

    def fit_policy(
        self,
        policy: Policy,
        F: Callable[[np.ndarray], np.ndarray],
        trained: ScoredSample | None,
        held_out: ScoredSample | None,
    ) -> tuple[Policy, list[KnowledgeRecord]]:
        """The policy that meets the rate limits and the guarantees, and the guarantees' records.

        F takes positions of the caller's rows. `trained` is None if there is no rate limit.
        """
        if trained is not None:
            policy = policy.with_rate_limits(trained, held_out)
        thresholds = [each.threshold(F) for each in self.calibration_sets]
        policy = replace(policy, thresholds=thresholds)
        policy.check_thresholds(self.sample.X)
        if trained is not None:
            policy.check_rate_limits(trained)
        pairs = zip(self.calibration_sets, thresholds, strict=True)
        return policy, [each.record(found.threshold, policy.has_proba) for each, found in pairs]

    def _hypothesis_test(self) -> HypothesisTest:
        units = replace(self.data.tested_units, weight=self.data.weight / self.weight_scale)
        rows = self.sample, self.unique_rows.inverse, units
        return hypothesis_test(self.settings.scheme, self.data, *rows, self.settings.target_name)


def hypothesis_test(
    scheme: CanonicalScheme,
    data: FitInput,
    sample: Sample,
    inverse: np.ndarray,
    units: SamplingUnits,
    label: str = "y",
) -> HypothesisTest:
    """The test of `fit`, `audit` and the report. `label` names the target if it is a number."""
    if data.cut is not None:
        label = repr(data.labels.positive_label)
        if data.labels.is_ordinal:
            label = f"a class above {data.labels.outcomes.tolist()[int(data.cut)]!r}"
    return HypothesisTest(sample, FAMILY_WISE_LEVEL, inverse, units, data.cut, label, scheme)


def weight_scale_of(data: FitInput, distinct_weight: np.ndarray) -> float:
    """As `SamplingUnits` gives it, except that rows with different numbers are never copies."""
    if not data.is_continuous:
        return data.units.weight_scale
    if (data.total_weight == 1).all() and (distinct_weight == 1).all():
        return 1.0
    of_distinct = float(np.average(distinct_weight, weights=distinct_weight))
    return min(data.units.weight_scale, of_distinct)


def _check_terms(settings: Settings, data: FitInput) -> None:
    """Beliefs and monotonic constraints must read features, and have a value in each row."""
    scheme, features = settings.scheme, data.table.features
    ignored = set(data.roles.given) - set(data.roles.learned) if data.roles else set()
    named = [(each, each.column) for each in scheme.all(MonotonicConstraint)]
    named += [(each, name) for each in scheme.all(Belief) for name in each.get_columns() or ()]
    for term, name in named:
        if name in ignored:
            raise InputError(
                f"{term.get_name()!r} names {name!r}, which is ignored, so the model cannot "
                "depend on it. Remove that term, or learn from the column."
            )
    if beliefs := scheme.all(FormulaBelief):
        imputed = impute(features, data.total_weight)
        for belief in beliefs:
            belief.feature.check(imputed)


def _check_scheme(settings: Settings, data: FitInput, encoder: Encoder, sample: Sample) -> None:
    """Try regions and costs on the rows in the caller's order, so that an error names their row."""
    scheme = settings.scheme
    has_row_costs = scheme.actions or not scheme.has_plain_costs
    if scheme.regions() or has_row_costs:
        table = encoder.imputed(data.table)
        for region in scheme.regions():
            n_matches = int(np.count_nonzero(data.total_weight[region.contains(table)]))
            warn_of_region(region, sample.X, n_matches)
        if has_row_costs and settings.is_regression:
            matrix = scheme.cost_matrix(table)
            for name, cost in (("fp_cost", matrix.fp), ("fn_cost", matrix.fn)):
                require_rows(name, cost, cost >= 0, "0 or more")
        elif has_row_costs:
            policy = policy_for(scheme, settings.loss.has_proba, data.labels, table)
            check_costs(policy, table, data.y > 0)
        if settings.is_regression:
            warn_of_overruled_costs(scheme, sample.X)
    warn_of_formulas(scheme, data.table)
    warn_of_imputed_values(scheme, data.table)
    if not (data.labels.is_multiclass or settings.is_regression):
        check_class_weights(settings, data.labels, sample)


def fit_encoder(
    settings: Settings, rows: FitInput, outliers: OutlierThresholds | None = None
) -> Encoder:
    """The scaling, the categories and the background that these rows give, and their outliers."""
    scheme, table, weight = settings.scheme, rows.table.features, rows.weight
    monotonic = scheme.all(MonotonicConstraint)
    augmented, augmented_weight = _with_virtual_samples(scheme.all(Invariance), table, weight)
    summary = TableSummary.of(augmented, augmented_weight, outliers)
    believed = scheme.all(MonotonicBelief)
    for constraint in (*monotonic, *believed):
        # It must also hold for values of its order that no training row has.
        for value in constraint.order_in(table) or ():
            summary.categories[constraint.column].setdefault(value, 0)
    encoder = Encoder.of(table, summary, settings.standardize, settings.impute)
    orders = {each.column: each.order_in(table) for each in monotonic}
    on_trend = tuple(
        threshold
        for each, threshold in product(monotonic, encoder.outliers.thresholds)
        if each.column == threshold.column
        and outliers_follow_trend(threshold, table, weight, each.sign * rows.y)
    )
    in_rules = {name for rule in scheme.all(WholeRegionRule) for name in rule.region.columns}
    encoder = encoder.constrained(orders, on_trend, in_rules)
    warn_of_outliers(augmented, summary)
    if scheme.all(Belief):
        stated = {each.column: order for each in believed if (order := each.order_in(table))}
        encoder = replace(encoder, orders=encoder.orders | stated)
        encoder = with_formula_features(encoder, settings, encoder.imputed(table), rows.y, weight)

    def reads_only_features(region: Region) -> bool:
        if callable(region.rule):
            return settings.ignore is None
        return set(region.columns) <= set(table.columns)

    if settings.region_indicators:
        regions = filter(reads_only_features, scheme.regions())
        encoder = encoder.with_computed_features([RegionIndicator(region) for region in regions])
    return encoder.with_background(table, weight)


def _with_virtual_samples(
    invariances: list[Invariance], table: Table, weight: np.ndarray
) -> tuple[Table, np.ndarray]:
    """The rows and their virtual samples, which may vary in a column where the rows hardly do."""
    active = [invariance for invariance in invariances if invariance.weight]
    if not active:
        return table, weight
    imputed = impute(table, weight)
    tables = [table, *(transformed(invariance, imputed) for invariance in active)]
    return concat_tables(tables), np.concatenate([weight, *(i.weight * weight for i in active)])


# Calibration sets


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    """Held-out rows of a guarantee's class and region."""

    guarantee: Guarantee
    held: Subset  # among the caller's rows
    weight: np.ndarray  # that is held out of each
    size: float  # the effective sample size
    n_errors: int  # allowed among so many

    def threshold(self, F: Callable[[np.ndarray], np.ndarray]) -> DecisionThreshold:
        """The one that makes the allowed errors. F takes positions of the caller's rows."""
        rate = self.n_errors / self.size
        return DecisionThreshold.of(self.guarantee, F(self.held.rows), self.weight, rate)

    def record(self, threshold: float, has_proba: bool) -> KnowledgeRecord:
        return {
            "name": self.guarantee.get_name(),
            "holds": "on new rows, with the stated confidence",
            "rows_held_out": int(self.held.counts.sum()),
            "effective_rows": round(self.size),
            "mistakes_allowed": self.n_errors,
            "threshold": float(expit(threshold)) if has_proba else threshold,
        }


def _hold_out(scheme: CanonicalScheme, data: FitInput) -> tuple[FitInput, list[CalibrationSet]]:
    """The cases that are left to learn from, and a calibration set for each guarantee.

    Rows of both classes are held out, so that the probabilities stay true.
    """
    if not scheme.all(Guarantee):
        return data, []
    imputed = impute(data.table, data.total_weight)
    units, entries = data.units, data.splitter.expanded_rows
    is_positive = units.outcome[entries.rows] > 0
    weight = units.weight[entries.rows] * entries.counts
    majority = np.sign(np.bincount(entries.unit, np.where(is_positive, 1, -1) * weight))
    # With one seed for all, samples of a few distinct rows would all get the same luck.
    rng = np.random.default_rng(zlib.crc32((np.diff(majority) != 0).tobytes()))
    rank = rng.permutation(entries.unit.max() + 1)[entries.unit]
    is_held = np.zeros(len(rank), bool)
    calibration_sets = []
    for guarantee in dict.fromkeys(scheme.all(Guarantee)):
        inside = guarantee._covers(imputed)[entries.rows]
        applies = inside & (is_positive == (guarantee.label > 0))
        ranks, unit = np.unique(rank[applies], return_inverse=True)
        efficiency = _efficiency(np.bincount(unit, weight[applies]), guarantee.cap)
        size, n_errors = _size(guarantee, len(ranks), efficiency, units.groups is not None)
        is_drawn = inside & (rank <= ranks[size - 1])
        own = is_drawn & applies
        held = Subset(entries.rows[own], entries.counts[own])
        calibration_sets.append(
            CalibrationSet(guarantee, held, weight[own], size * efficiency, n_errors)
        )
        is_held |= np.isin(rank, rank[is_drawn])
    kept = data.splitter.split_by_mask(is_held).train
    train = replace(data, counts=np.bincount(kept.rows, kept.counts, len(data)).astype(np.int64))
    name = "What the guarantee leaves of the weight"
    require_all_classes(name, data.labels, data.y, train.total_weight)
    return train, calibration_sets


def _efficiency(weights: np.ndarray, max_rate: float) -> float:
    """What a unit is worth as evidence about an error rate, in independent rows of equal weight.

    At worst the errors fall on the heaviest units, of which few make up `max_rate` of the weight.
    Kish's formula takes errors to be unrelated to weights, and would break the guarantee.
    """
    if not len(weights):
        return 1.0
    shares = np.cumsum(np.append(0, np.sort(weights)[::-1])) / weights.sum()
    heaviest = np.interp(max_rate, shares, np.arange(len(shares)))
    return float(np.round(heaviest / (max_rate * len(weights)), 9))


def _size(guarantee: Guarantee, n_units: int, efficiency: float, grouped: bool) -> tuple[int, int]:
    """How many units to hold out, and the errors allowed. More units would allow no more."""
    rate = guarantee.cap * efficiency  # the probability of an error on one
    needed = math.ceil(math.log1p(-guarantee.confidence) / math.log1p(-rate))  # with no error

    def allowed(size: int) -> int:
        failure = bdtr(np.arange(size + 1), size, rate)
        return int(np.count_nonzero(failure <= 1 - guarantee.confidence)) - 1

    if n_units < needed + _MIN_TRAINING_UNITS:
        noun = "groups" if grouped else "rows"
        kind = "positive" if guarantee.label > 0 else "negative"
        unequal = f" They differ in weight or size, so each counts as {efficiency:.2g}."
        raise InputError(
            f"The guarantee {guarantee.get_name()!r} needs {needed + _MIN_TRAINING_UNITS:,} {kind} "
            f"{noun}: {needed:,} to hold out, and {_MIN_TRAINING_UNITS} to learn from. There are "
            f"{n_units:,}.{unequal * (efficiency < 1)} Add data, raise the cap, or lower the "
            "confidence."
        )
    largest = int(max(needed, min(_HELD_OUT_SHARE * n_units, _ENOUGH_ERRORS / rate)))
    sizes, n_errors = range(needed, largest + 1), allowed(largest)
    return sizes[bisect_left(sizes, n_errors, key=allowed)], n_errors
