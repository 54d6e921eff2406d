"""Fit another library's classifier, and put the policy on its risks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV

from priorsvm._data.checks import check_sample_weight
from priorsvm._data.conversion import as_frame, as_table
from priorsvm._data.ignored import Ignore
from priorsvm._data.labels import Labels, as_column, distinct_labels, outcomes_of
from priorsvm._data.sampling import SamplingUnits, read_counts, read_groups
from priorsvm._data.splits import IndexPair, Splitter, Subset
from priorsvm._data.table import Table, TableLike, extremes_of
from priorsvm._data.unique_rows import row_keys
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm._model import doubts
from priorsvm._model.borrowed import Intake, borrowed_F, take
from priorsvm._model.cost_checks import check_costs
from priorsvm._model.fit_input import require_all_classes
from priorsvm._model.reserve import CalibrationSet, pledging, set_aside
from priorsvm._model.review import EVERYWHERE, ON_THE_TRAINING_ROWS, KnowledgeRecord
from priorsvm._model.routing import MetadataAdapter, fit_params
from priorsvm._model.training import read_weights
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import Sample, ScoredSample
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint, RateLimit

_FOLDS = 5  # for calibration, and for the risks on which caps are met


@dataclass(frozen=True, eq=False)
class Borrowed:
    """A fitted classifier as the function F."""

    intake: Intake
    classifier: BaseEstimator
    labels: Labels
    shift: float  # from the log-odds in the training rows to those in the population
    clamp: Clamp

    def __call__(self, features: TableLike, table: Table) -> np.ndarray:
        return self.clamp(table, borrowed_F(self.classifier, features, self.labels) + self.shift)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Training rows, in both forms."""

    features: TableLike
    table: Table
    y: np.ndarray  # as the caller gave it
    targets: np.ndarray
    weight: np.ndarray  # of each of the row's cases
    counts: np.ndarray
    groups: np.ndarray | None

    def take(self, part: Subset) -> _Rows:
        at = part.rows
        return _Rows(
            features=take(self.features, at),
            table=self.table[at],
            y=self.y[at],
            targets=self.targets[at],
            weight=self.weight[at],
            counts=part.counts,
            groups=None if self.groups is None else self.groups[at],
        )

    @property
    def sample(self) -> Sample:
        weight = self.weight * self.counts
        share = float(np.average(self.targets > 0, weights=weight))
        return Sample(self.table, self.targets, weight, np.ones(len(self.y)), share)

    def splitter(self, labels: Labels, has_counts: bool = True) -> Splitter:
        """`has_counts` is false for the caller's own rows, if no counts came with them."""
        units = SamplingUnits.of(
            _comparable(self.features),
            outcomes_of(self.targets),
            self.weight,
            self.counts if has_counts else None,
            self.groups,
            row_keys(self.table, extremes_of(self.table, self.counts)),
        )
        return Splitter(units, labels.outcomes)

    def in_folds(self, labels: Labels) -> tuple[_Rows, list[IndexPair]]:
        """The same cases, listed so that splits of whole rows share out any counts."""
        listed, pairs = self.splitter(labels).expanded_folds(_FOLDS)
        return self.take(listed), pairs


def _comparable(features: TableLike) -> Table:
    """A table in which equal rows are equal. Another library may take values that ours do not."""
    try:
        return as_table(features)
    except InputError:
        cells = as_frame(features).astype(str)
        return as_table(cells.astype("category"))


@dataclass(frozen=True, eq=False)
class Terms:
    """`PriorClassifier`'s parameters."""

    scheme: CompiledScheme
    estimator: BaseEstimator
    calibration: str | None
    ignore: Ignore
    impute: bool
    pos_label: object

    def __post_init__(self) -> None:
        for record in self.scheme.fitted_terms:
            if not isinstance(record, RateConstraint | Bound | Prevalence):
                raise InputError(
                    f"{record.get_name()!r} shapes the fit, which PriorClassifier leaves to "
                    "another library. Use PriorSVCCV, or leave that out of the scheme."
                )
        self.scheme.check_loss("logistic")
        name = type(self.estimator).__name__
        if not hasattr(self.estimator, "fit") or isinstance(self.estimator, type):
            raise InputError(f"estimator must be a classifier; got {self.estimator!r}.")
        if not (self.calibration or hasattr(self.estimator, "predict_proba")):
            raise InputError(f'{name} gives no risks. Make some with calibration="sigmoid".')

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        counts: ArrayLike | None,
    ) -> tuple[Borrowed, Policy, list[KnowledgeRecord]]:
        """The function, its policy, and the records of `knowledge_`."""
        scheme = self.scheme
        intake = Intake.of(X, self.ignore, scheme.columns, self.impute)
        table = intake.table(X, scheme.columns)
        y = as_column(y, len(table))
        labels = Labels.of_any(distinct_labels(y), self.pos_label)
        counts = read_counts(counts, len(y))
        weight = check_sample_weight(sample_weight, len(y))
        given = _Rows(
            features=intake.features(X),
            table=table,
            y=y,
            targets=labels.targets(y),
            weight=weight,
            counts=(weight > 0) * (1 if counts is None else counts),
            groups=read_groups(groups, len(y)),
        )
        require_all_classes(
            "sample_weight", labels, given.targets, read_weights(weight, len(y), counts)
        )
        policy = policy_for(scheme, True, labels, table)
        self._warn_of_slips(policy, labels, given.sample)
        clamp = Clamp.of(scheme, table, table.schema.orders)
        if found := clamp.contradictions(table):
            raise InfeasibleError(" ".join(found))

        has_counts = counts is not None
        rows, reserves = self._set_aside(given, labels, has_counts)
        shift = 0.0
        if scheme.prevalence is not None:
            shift = logit(scheme.prevalence) - logit(rows.sample.positive_share)
        borrowed = Borrowed(intake, self._fitted(rows, labels, has_counts), labels, shift, clamp)
        policy, capped = self._capped(policy, borrowed, rows)
        policy, promised = pledging(
            policy, reserves, lambda at: borrowed(take(given.features, at), table[at]), table
        )
        bounded: list[KnowledgeRecord] = [
            {"name": b.get_name(), "holds": EVERYWHERE} for b in scheme.all(Bound)
        ]
        return borrowed, policy, capped + bounded + promised

    def _warn_of_slips(self, policy: Policy, labels: Labels, sample: Sample) -> None:
        for region in self.scheme.regions():
            doubts.warn_of_region(region, sample.X, int(region.contains(sample.X).sum()))
        check_costs(policy, sample.X, sample.y > 0)
        doubts.warn_of_imputed_values(self.scheme, sample.X)
        if not labels.is_multiclass:
            doubts.require_positive(self.scheme, self.pos_label, labels, sample)

    def _set_aside(
        self, given: _Rows, labels: Labels, has_counts: bool
    ) -> tuple[_Rows, list[CalibrationSet]]:
        """The rows to learn from, and those on which the promises rest."""
        promises = list(dict.fromkeys(self.scheme.all(Guarantee)))
        if self.calibration or self.scheme.all(RateConstraint):
            left, reserves = set_aside(promises, given.splitter(labels, has_counts), given.table)
            return given.take(left), reserves
        rows = np.flatnonzero(given.counts)
        return given.take(Subset(rows, given.counts[rows])), []

    def _fitted(self, rows: _Rows, labels: Labels, has_counts: bool = True) -> BaseEstimator:
        classifier = clone(self.estimator)
        if self.calibration:
            rows, splits = rows.in_folds(labels)
        per_row = fit_params(
            classifier, rows.weight, rows.counts if has_counts else None, rows.groups
        )
        if self.calibration:
            if per_row:
                classifier = MetadataAdapter(classifier)
                per_row = {"sample_weight": rows.sample.weight, "counts": rows.counts}
                per_row |= {} if rows.groups is None else {"groups": rows.groups}
            classifier = CalibratedClassifierCV(classifier, method=self.calibration, cv=splits)
        try:
            return classifier.fit(rows.features, rows.y, **per_row)
        except ValueError as error:
            if "could not convert string" not in str(error):
                raise
            raise InputError(
                f"{type(self.estimator).__name__} cannot read text ({error}). Give PriorClassifier "
                "a pipeline that encodes it, or name those columns in ignore=."
            ) from error

    def _capped(
        self, policy: Policy, fitted: Borrowed, rows: _Rows
    ) -> tuple[Policy, list[KnowledgeRecord]]:
        """Meet the caps on held-out risks too, since a forest fits its own rows perfectly."""
        caps = self.scheme.all(RateLimit)
        if not caps:
            return policy, []
        rows, splits = rows.in_folds(fitted.labels)
        sample = rows.sample
        for cap in caps:
            cap.knowledge(sample)  # refuses one that no row can break
        held_out = np.empty(len(rows.y))
        for train, test in splits:
            seen = rows.take(Subset(train, rows.counts[train]))
            on_fold = replace(fitted, classifier=self._fitted(seen, fitted.labels))
            held_out[test] = on_fold(take(rows.features, test), rows.table[test])
        trained = fitted(rows.features, rows.table)
        policy = policy.with_rate_limits(
            caps, [ScoredSample(sample, trained), ScoredSample(sample, held_out)]
        )

        def rate(cap: RateLimit, F: np.ndarray) -> float:
            mistaken = policy.predicts_positive(rows.table, F) != (cap.label > 0)
            return float(np.average(mistaken, weights=sample.weight * cap.applies_to(sample)))

        reviews: list[KnowledgeRecord] = [
            {
                "name": cap.get_name(),
                "holds": ON_THE_TRAINING_ROWS,
                "training_rate": rate(cap, trained),
                "cap": cap.cap,
                "held_out_rate": rate(cap, held_out),
            }
            for cap in caps
        ]
        return policy, reviews
