"""`PriorClassifier`: the policy, on the probabilities of another library's classifier."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logit
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import check_choice, listing
from priorsvm._data.column_formats import attached_formats, with_na_values
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.conversion import as_frame, as_table, has_names, require_width
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles, Ignore, column_names_of
from priorsvm._data.labels import Labels, outcomes_of
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import IndexPair, Splitter, Subset
from priorsvm._data.table import Table, TableLike, extremes_of, numeric_table, select_columns
from priorsvm._data.unique_rows import row_hashes
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm._estimators.classifier import BasePolicyClassifier
from priorsvm._estimators.metadata import MetadataAdapter, fit_params
from priorsvm._model.calibration_set import (
    CalibrationSet,
    hold_out_calibration_sets,
    with_guarantees,
)
from priorsvm._model.diagnostics import (
    check_class_weights,
    check_costs,
    warn_of_formulas,
    warn_of_imputed_values,
    warn_of_region,
)
from priorsvm._model.fit_input import FitInput, read_fit_input
from priorsvm._model.settings import Settings
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import (
    EVERYWHERE,
    ON_THE_TRAINING_ROWS,
    KnowledgeRecord,
    ScoredSample,
)
from priorsvm.schemes._rate_constraints import RateConstraint, RateLimit
from priorsvm.schemes._registry import as_compiled

_N_FOLDS = 5  # for calibration, and for the probabilities on which rate limits are met
_MIN_PROBABILITY = 1e-30  # trees can say 0, whose log is no use


class PriorClassifier(MetaEstimatorMixin, BasePolicyClassifier):
    """Costs, actions, rate limits, guarantees and bounds for any scikit-learn classifier.

    It takes the classifier's probabilities, and makes the cheapest decisions under the scheme.
    Monotonic constraints, rules and confidences need a fit of our own, and are refused.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and gets the columns as they came, less those that are ignored.
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. Under "original", the likeliest class is predicted.
    calibration : {"sigmoid", "isotonic"}, default=None
        Correct its probabilities on held-out folds, by scikit-learn's `CalibratedClassifierCV`.
    ignore : list of str or int, default=None
        Columns that rules and costs may read, but that the classifier never sees.
    missing : {"error", "impute"}, default="error"
        For missing values in the columns that rules and costs read. The classifier gets them as
        they are.
    pos_label : int, float, bool or str, default=None
        The class that costs and rules call positive. They need it, unless the labels are 0 and 1,
        −1 and 1, false and true, or no and yes.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone, inside its calibration if there is one.
    classes_ : ndarray of shape (n_classes,)
        The labels, in sorted order.
    pos_label_ : int, float, bool or str
        The positive class, or None if there are more than two.
    scheme_ : Scheme
        A copy of the scheme that was fitted.
    knowledge_ : list of dict
        How far the model obeys each rule or constraint. `holds` says where it can be relied on.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from priorsvm import make_scheme
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = PriorClassifier(LogisticRegression(), make_scheme("lin", fn_cost=3)).fit(X, y)
    >>> model.predict(X).tolist()
    [0, 1, 1, 1]
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True, "counts": True}

    _predictor: _WrappedPredictor

    def __init__(
        self,
        estimator: BaseEstimator,
        scheme: str | Scheme = "original",
        *,
        calibration: str | None = None,
        ignore: Ignore = None,
        missing: str = "error",
        pos_label: object = None,
    ) -> None:
        self.estimator = estimator
        self.scheme = scheme
        self.calibration = calibration
        self.ignore = ignore
        self.missing = missing
        self.pos_label = pos_label

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorClassifier:
        """Fit the classifier, and the policy on its probabilities.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in a form that the classifier takes.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value are not independent, and are held out together.
        counts : array-like of shape (n_samples,), default=None
            How many separate cases each row stands for, as in a frequency table.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        if is_dask(X):
            raise InputError("PriorClassifier needs the rows in memory. Call X.compute().")
        settings = self._settings()
        scheme, has_counts = settings.scheme, counts is not None
        reader = _ColumnReader.of(X, self.ignore, scheme.columns, settings.impute)
        table = reader.table(X, scheme.columns)
        checked = read_fit_input(
            table, y, sample_weight, groups=groups, counts=counts, pos_label=self.pos_label
        )
        data = _WrappedInput(**vars(checked), features=reader.features(X))
        policy, clamp = _check_scheme(settings, data)

        calibration_sets: list[CalibrationSet] = []
        if self.calibration or scheme.all(RateConstraint):
            kept, calibration_sets = hold_out_calibration_sets(scheme, data.splitter, table)
        else:
            rows = np.flatnonzero(data.total_weight)
            kept = Subset(
                rows, np.ones(len(rows), int) if data.counts is None else data.counts[rows]
            )
        train = data.subset(kept)
        shift = 0.0
        if scheme.prevalence is not None:
            shift = logit(scheme.prevalence) - logit(train.as_sample(train.table).positive_share)
        classifier = self._fit_classifier(train, has_counts)
        predictor = _WrappedPredictor(reader, classifier, data.labels, shift, clamp)
        policy, records = self._with_rate_limits(policy, predictor, train)
        records += [{"name": each.get_name(), "holds": EVERYWHERE} for each in scheme.all(Bound)]
        policy, guarantee_records = with_guarantees(
            policy, calibration_sets, lambda rows: predictor.on(data[rows]), table
        )

        self._set_predictor(predictor, reader.roles)
        self._set_policy(policy, data.labels)
        self._column_formats = attached_formats(X)
        self.estimator_ = classifier
        self.scheme_ = settings.given_scheme
        self.knowledge_ = records + guarantee_records
        return self

    def _settings(self) -> Settings:
        for term in as_compiled(self.scheme).fitted_terms:
            if not isinstance(term, RateConstraint | Bound | Prevalence):
                raise InputError(
                    f"{term.get_name()!r} shapes the fit, which PriorClassifier leaves to "
                    "another library. Use PriorSVCCV, or leave that out of the scheme."
                )
        if not hasattr(self.estimator, "fit") or isinstance(self.estimator, type):
            raise InputError(f"estimator must be a classifier; got {self.estimator!r}.")
        if self.calibration is not None:
            check_choice("calibration", self.calibration, ["sigmoid", "isotonic"])
        elif not hasattr(self.estimator, "predict_proba"):
            name = type(self.estimator).__name__
            raise InputError(f'{name} gives no probabilities. Use calibration="sigmoid".')
        return Settings.of(self, loss="logistic")

    def _fit_classifier(self, data: _WrappedInput, has_counts: bool = True) -> BaseEstimator:
        """`has_counts` is false if the counts are only those of a split."""
        classifier = clone(self.estimator)
        if self.calibration:
            data, splits = data.in_folds()
        params = fit_params(
            classifier, data.weight, data.counts if has_counts else None, data.groups
        )
        if self.calibration:
            if params:
                classifier = MetadataAdapter(classifier)
                params = fit_params(classifier, None, data.counts, data.groups)
                params["sample_weight"] = data.total_weight
            classifier = CalibratedClassifierCV(classifier, method=self.calibration, cv=splits)
        y = data.labels.outcomes[outcomes_of(data.y)]
        try:
            return classifier.fit(data.features, y, **params)
        except ValueError as error:
            if "could not convert string" not in str(error):
                raise
            raise InputError(
                f"{type(self.estimator).__name__} cannot read text ({error}). Give PriorClassifier "
                "a pipeline that encodes it, or name those columns in ignore=."
            ) from error

    def _with_rate_limits(
        self, policy: Policy, predictor: _WrappedPredictor, data: _WrappedInput
    ) -> tuple[Policy, list[KnowledgeRecord]]:
        """Meet them on held-out probabilities too, since a forest fits its own rows perfectly."""
        limits = policy.scheme.all(RateLimit)
        if not limits:
            return policy, []
        data, splits = data.in_folds()
        sample = data.as_sample(data.table)
        for limit in limits:
            limit.knowledge(sample)  # refuses one that no row can break
        held_out = np.empty(len(data))
        for train, test in splits:
            on_fold = replace(predictor, classifier=self._fit_classifier(data[train]))
            held_out[test] = on_fold.on(data[test])
        scored = [ScoredSample(sample, F) for F in (predictor.on(data), held_out)]
        policy = policy.with_rate_limits(limits, scored)
        on_train, on_test = (policy.predicts_positive(data.table, each.F) for each in scored)
        return policy, [
            {
                "name": limit.get_name(),
                "holds": ON_THE_TRAINING_ROWS,
                "training_rate": limit.error_rate(sample, on_train),
                "cap": limit.cap,
                "held_out_rate": limit.error_rate(sample, on_test),
            }
            for limit in limits
        ]

    def _raw_predict(
        self, X: TableLike, needed: Collection[str] | None = ()
    ) -> tuple[Table, np.ndarray]:
        check_is_fitted(self)
        reader, own = self._predictor.reader, self._policy.scheme.columns
        X = with_na_values(X, self._column_formats, reader.roles.given)
        features = reader.features(X)
        table = reader.table(X, None if own is None or needed is None else [*own, *needed])
        return table, self._predictor(features, table)


def _check_scheme(settings: Settings, data: FitInput) -> tuple[Policy, Clamp]:
    """The scheme's policy and bounds, tried on the training rows."""
    scheme, table = settings.scheme, data.table
    policy = policy_for(scheme, True, data.labels, table)
    for region in scheme.regions():
        warn_of_region(region, table, int(region.contains(table).sum()))
    check_costs(policy, table, data.y > 0)
    warn_of_formulas(scheme, table)
    warn_of_imputed_values(scheme, table)
    if not data.labels.is_multiclass:
        check_class_weights(settings, data.labels, data.as_sample(table))
    clamp = Clamp.of(scheme, table, table.schema.orders)
    if found := clamp.contradictions(table):
        raise InfeasibleError(" ".join(found))
    return policy, clamp


@dataclass(frozen=True, eq=False)
class _WrappedInput(FitInput):
    """Its table has only the columns that the scheme reads."""

    features: TableLike = None  # what the classifier is given

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        indexer = self.features.iloc if isinstance(self.features, pd.DataFrame) else self.features
        return replace(super().__getitem__(rows), features=indexer[rows])

    @cached_property
    def splitter(self) -> Splitter:
        try:
            features = as_table(self.features)
        except InputError:  # another library may take values that ours does not
            features = as_table(as_frame(self.features).astype(str).astype("category"))
        keys = row_hashes(self.table, extremes_of(self.table, self.total_weight))
        outcome = outcomes_of(self.y)
        units = SamplingUnits.of(features, outcome, self.weight, self.counts, self.groups, keys)
        return Splitter(units, self.labels.outcomes)

    def in_folds(self) -> tuple[Self, list[IndexPair]]:
        """The same cases, listed so that splits of whole rows share out any counts."""
        listed, splits = self.splitter.expanded_folds(_N_FOLDS)
        return self.subset(listed), splits


@dataclass(frozen=True, eq=False)
class _WrappedPredictor:
    """F is the log-odds of the positive class, or with more classes each one's log probability."""

    reader: _ColumnReader
    classifier: BaseEstimator
    labels: Labels
    shift: float  # from the log-odds in the training rows to those in the population
    clamp: Clamp

    def __call__(self, features: TableLike, table: Table) -> np.ndarray:
        classifier, labels = self.classifier, self.labels
        known = np.asarray(classifier.classes_).tolist()
        if set(known) != set(labels.classes.tolist()):
            raise InputError(
                f"The classifier knows the classes {listing(known)}, but y has "
                f"{listing(labels.classes)}."
            )
        proba = np.asarray(classifier.predict_proba(features), dtype=float)
        if not np.isfinite(proba).all():
            raise InputError(f"{type(classifier).__name__}.predict_proba returned NaN or infinity.")
        in_order = proba[:, [known.index(label) for label in labels.outcomes.tolist()]]
        logs = np.log(np.maximum(in_order, _MIN_PROBABILITY))
        F = logs if labels.is_multiclass else logs[:, 1] - logs[:, 0]
        return self.clamp(table, F + self.shift)

    def on(self, data: _WrappedInput) -> np.ndarray:
        return self(data.features, data.table)


@dataclass(frozen=True, eq=False)
class _ColumnReader:
    """The caller's rows in two forms: as they came, for the classifier, and as a `Table`."""

    roles: ColumnRoles
    encoder: Encoder | None  # of the columns that are both learned from and read by the scheme

    @classmethod
    def of(
        cls, X: TableLike, ignore: Ignore, needed: Collection[str] | None, impute: bool
    ) -> _ColumnReader:
        """`needed` are the scheme's columns, or None if it may read any."""
        given, named = column_names_of(X)
        roles = ColumnRoles.of(X, ignore, needed) or ColumnRoles(given, given, (), named)
        if not sparse.issparse(X):  # a classifier tells nothing of how it reads its columns
            roles = roles.with_types_of(X, given)
        bare = cls(roles, None)
        shared = [name for name in roles.learned if needed is None or name in needed]
        if not (impute and shared):
            return bare
        table = bare._columns(X, shared)
        return cls(roles, Encoder.imputing(table, np.ones(len(table))))

    def features(self, X: TableLike) -> TableLike:
        """What the classifier is given: its own columns, in the training order."""
        roles = self.roles
        X = as_pandas(X)
        if not roles.named and roles.learned == roles.given:
            require_width(len(column_names_of(X)[0]), roles.given, "X")
            return sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
        frame = as_frame(roles.features(X))
        if absent := [name for name in roles.learned if name not in frame]:
            raise InputError(f"X lacks the column(s) {listing(absent)} of the training data.")
        return frame

    def table(self, X: TableLike, needed: Collection[str] | None) -> Table:
        """These columns, as far as X has them. Those that the encoder knows are imputed."""
        wanted = list(self.roles.given if needed is None else needed)
        if self.encoder is None:
            return self._columns(X, wanted)
        return self.encoder.with_ignored(wanted).read(
            self._columns(X, [*self.encoder.columns, *wanted])
        )

    def _columns(self, X: TableLike, wanted: list[str]) -> Table:
        X = as_pandas(X)
        is_named = self.roles.named and has_names(X)
        given = column_names_of(X)[0] if is_named else self.roles.given
        present = tuple(name for name in dict.fromkeys(wanted) if name in given)
        if sparse.issparse(X):
            return select_columns(replace(as_table(X), columns=given), present)
        frame = as_frame(X).set_axis(given, axis=1)
        if len(present) < len(set(wanted)):
            return as_table(frame)  # so that the rule's error can suggest a name
        if not present:
            return numeric_table((), np.empty((len(frame), 0)))
        return self.roles.read(frame[list(present)])
