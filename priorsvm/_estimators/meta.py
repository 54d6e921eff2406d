"""`PriorClassifier`: a scheme on another library's classifier."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import check_choice, listing
from priorsvm._data.column_formats import with_na_values
from priorsvm._data.columns import is_dask
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import Ignore
from priorsvm._data.labels import Labels, outcomes_of
from priorsvm._data.matrices import take_rows
from priorsvm._data.splits import IndexPair
from priorsvm._data.table import Table, TableLike
from priorsvm._decision.policy import policy_for
from priorsvm._estimators import meta_constraints, third_party
from priorsvm._estimators.classifier import BasePolicyClassifier
from priorsvm._estimators.preprocessing import (
    Preprocessor,
    TermValues,
    monotonic_columns,
    read_X_for,
)
from priorsvm._estimators.third_party import MetadataAdapter, fit_params
from priorsvm._inspection.explanation import Explanation
from priorsvm._model.fit_input import FitInput, read_fit_input
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm.exceptions import InputError, PriorSVMError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._clipping import Clipper
from priorsvm.schemes._knowledge import ScoredSample
from priorsvm.schemes._rate_constraints import RateLimit
from priorsvm.schemes._registry import as_canonical

_N_FOLDS = 5  # for calibration, and for the probabilities on which rate limits are met
_MIN_PROBABILITY = 1e-30  # trees can say 0, whose log is no use
_WEIGHT_DECIMALS = 12  # a weight of 1 must stay 1, for a classifier that takes none
_REMEDIES = {  # for a classifier's error that has these words
    "dense data is required": "It takes no sparse matrix. Give X.toarray().",
    "could not convert string": "It cannot read text. Add a step that encodes it, give the bare "
    "classifier, or name those columns in ignore=.",
    "early stopping": "PriorClassifier passes no eval_set. Leave out early stopping, and choose "
    "n_estimators with a search.",
    "Categorical features cannot have monotonic": "Leave the columns with a monotonic constraint "
    "({}) out of categorical_features: categories with an order reach it as ranks.",
}


class PriorClassifier(MetaEstimatorMixin, BasePolicyClassifier):
    """A scheme on any scikit-learn classifier, such as those of LightGBM and XGBoost.

    Costs, actions, rate limits, guarantees and bounds are applied to its probabilities. Monotonic
    constraints become its own, effects and scores become further columns, and confidences become
    weights. Whatever it cannot be made to keep is refused.

    Parameters
    ----------
    estimator : classifier
        It is cloned. Datetimes reach it as days, and text as categories or one-hot columns. A
        pipeline or a frozen estimator gets the columns as they came.
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. Under "original", the likeliest class is predicted.
    calibration : {"sigmoid", "isotonic"}, default=None
        Correct its probabilities on held-out folds, by scikit-learn's `CalibratedClassifierCV`.
        A classifier with class weights, such as `scale_pos_weight`, needs it.
    ignore : list of str or int, default=None
        Columns that costs and rate limits may read, but that the classifier never sees.
    missing : {"error", "impute"}, default="error"
        "impute" fills in the training mean or the most frequent category. Under "error", a missing
        value is refused, unless the classifier takes it and no rule or formula needs it.
    pos_label : int, float, bool or str, default=None
        The class that costs and rules call positive, as in `PriorSVC`.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone, inside its calibration if there is one.
    knowledge_ : list of dict
        A record for each constraint, bound and belief. `holds` says what was done with it.
    classes_, pos_label_, scheme_, n_features_in_, feature_names_in_
        As in `PriorSVC`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from priorsvm import make_scheme
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = PriorClassifier(LogisticRegression(), make_scheme("lin", fn_cost=3)).fit(X, y)
    >>> model.predict(X).tolist()
    [0, 1, 1, 1]
    """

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
        own = third_party.input_tags(self.estimator)
        allow_nan = own.allow_nan or self.missing == "impute"
        tags.input_tags = replace(own, string=True, allow_nan=allow_nan)
        return tags

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        if is_dask(X):
            raise InputError("PriorClassifier needs the rows in memory. Call X.compute().")
        settings = self._settings(sparse.issparse(X))
        stated = settings.scheme
        table, roles = read_X_for(self.estimator, X, settings.impute, self.ignore, stated.columns)
        checked = read_fit_input(table, y, pos_label=self.pos_label, scheme=stated, **per_row)
        if not settings.impute:
            require_complete_for_rules(stated, table)
        scheme = meta_constraints.with_own_constraints(stated, self.estimator, checked)
        # The checks of the scheme against the data need complete rows, whatever `missing` says.
        complete = replace(settings, scheme=scheme, impute=True)
        training = TrainingSet.of(complete, replace(checked, roles=roles), tuning=True)
        training.warn_if_contradicted()
        encoder, labels = replace(training.encoder, impute=settings.impute), checked.labels
        table = encoder.imputed(table)
        policy = policy_for(stated, True, labels, table)
        # Unlike those of a kernel model, these bounds may read ignored columns.
        clipper = Clipper.of(scheme, table, table.schema.orders | encoder.orders).checked(table)

        preprocessor = Preprocessor.of(
            self.estimator, X, self.ignore, encoder, checked.table, scheme
        )
        signs, uses = meta_constraints.constraint_signs(
            scheme,
            encoder.columns,
            training.belief_records(lambda rows: np.zeros(len(rows))),
            third_party.why_not_monotonic(self.estimator, table.is_sparse),
        )
        signs = {at: sign * labels.orientation for at, sign in signs.items()}
        fit = partial(self._fit_classifier, preprocessor, signs, stated)

        features = preprocessor.transform(X, table)
        data = _WrappedInput.of(training.data, table=table, features=features)
        train = data[np.flatnonzero(data.total_weight)]
        shift = stated.prevalence_offset(training.sample)
        classifier = fit(train, has_counts=per_row["counts"] is not None)
        predictor = _WrappedPredictor(preprocessor, classifier, labels, shift, clipper)
        limits = stated.all(RateLimit)
        trained, held_out = _scored_for(limits, predictor, train, fit)
        policy, guarantee_records = training.fit_policy(
            policy, lambda rows: predictor.on(data[rows]), trained, held_out
        )

        def at_sample(_: Table) -> np.ndarray:
            return predictor.of_features(take_rows(features, training.unique_rows.first))

        beliefs = zip(training.belief_records(at_sample), uses, strict=True)
        records = [
            *meta_constraints.constraint_records(stated, training.sample, predictor.unclipped),
            *(limit._record(policy, trained, held_out) for limit in limits if trained),
            *clipper.records(training.sample, at_sample),
            *guarantee_records,
            *(record | {"holds": holds} for record, holds in beliefs),
        ]
        self._set_predictor(predictor, preprocessor.roles)
        self._set_policy(policy, labels)
        self.estimator_ = classifier
        self.scheme_ = settings.given_scheme
        self.knowledge_ = records

    def _settings(self, is_sparse: bool) -> Settings:
        if not hasattr(self.estimator, "fit") or isinstance(self.estimator, type):
            raise InputError(f"estimator must be a classifier; got {self.estimator!r}.")
        if self.calibration is not None:
            check_choice("calibration", self.calibration, ["sigmoid", "isotonic"])
        elif not hasattr(self.estimator, "predict_proba"):
            name = type(self.estimator).__name__
            raise InputError(f'{name} gives no probabilities. Use calibration="sigmoid".')
        elif param := third_party.class_weight_param(self.estimator):
            raise InputError(
                f"{param} distorts the classifier's probabilities, so costs would count twice. "
                'Leave it out and state the costs in the scheme, or use calibration="sigmoid".'
            )
        elif third_party.is_frozen(self.estimator) and as_canonical(self.scheme).prevalence:
            raise InputError(
                "A prevalence corrects for the share of positives in training, which for a frozen "
                'estimator is unknown. Use calibration="sigmoid", or leave the prevalence out.'
            )
        meta_constraints.check_terms(as_canonical(self.scheme), self.estimator, is_sparse)
        return Settings.of(self, loss="logistic", standardize=False)

    def _fit_classifier(
        self,
        preprocessor: Preprocessor,
        signs: dict[int, int],
        scheme: CanonicalScheme,
        data: _WrappedInput,
        has_counts: bool = True,
    ) -> BaseEstimator:
        """`has_counts` is false if the counts are only those of a split."""
        classifier, scale = preprocessor.unfitted(signs), 1.0
        if data.labels.orientation < 0:
            classifier, scale = third_party.weighting_first_class(classifier)
        if self.calibration:
            data, splits = data.in_folds()
        weighting = scheme.without_prevalence  # which shifts the log-odds instead
        factor = weighting.frequency_weights(data.as_sample(data.table)).round(_WEIGHT_DECIMALS)
        data = replace(data, weight=data.weight * factor * scale)
        counts = data.counts if has_counts else None
        params = fit_params(classifier, data.weight, counts, data.groups)
        if self.calibration:
            if params:
                classifier = MetadataAdapter(classifier)
                params = fit_params(classifier, None, data.counts, data.groups)
                params["sample_weight"] = data.total_weight
            classifier = CalibratedClassifierCV(classifier, method=self.calibration, cv=splits)
        y = third_party.accepted_labels(self.estimator, data.labels.outcomes)[outcomes_of(data.y)]
        try:
            classifier.fit(data.features, y, **params)
        except (PriorSVMError, MemoryError, Warning):
            raise
        except Exception as error:  # LightGBM's errors have no narrower base class
            message = f"{type(self.estimator).__name__} failed to fit: {str(error).strip(' .')}."
            remedy = next((text for cause, text in _REMEDIES.items() if cause in str(error)), "")
            constrained = listing(monotonic_columns(scheme))
            raise InputError(f"{message} {remedy.format(constrained)}".strip()) from error
        if signs:
            meta_constraints.keep_constraints(classifier, signs, data.features)
        return classifier

    def _raw_predict(
        self, X: TableLike, needed: Collection[str] | None = ()
    ) -> tuple[Table, np.ndarray]:
        table, predictor = self._read(X, needed), self._predictor
        features = predictor.preprocessor.transform(self._with_na_values(X), table)
        return table, predictor.clipper(table, predictor.of_features(features))

    def _read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        check_is_fitted(self)
        return self._predictor.preprocessor.read(self._with_na_values(X), needed)

    def _with_na_values(self, X: TableLike) -> TableLike:
        return with_na_values(X, self._column_formats, self._predictor.preprocessor.roles.given)

    def _explanation(self, table: Table) -> Explanation:
        if names := self._predictor.preprocessor.unreadable:
            raise InputError(
                f"An explanation varies each column, but {listing(names)} holds neither finite "
                "numbers, dates nor categories. Turn it into such columns before the fit."
            )
        return super()._explanation(table)

    def _n_reasons(self, reasons: int | str, n_samples: int) -> int:
        if reasons == "auto" and not third_party.predicts_quickly(self.estimator_):
            return 0
        return super()._n_reasons(reasons, n_samples)


def require_complete_for_rules(scheme: CanonicalScheme, table: Table) -> None:
    """Refuse a missing value that a rule or a formula needs."""
    for region in scheme.regions():
        region.contains(table)
    for formula in scheme.formulas:
        formula(table)


def _scored_for(
    limits: list[RateLimit],
    predictor: _WrappedPredictor,
    data: _WrappedInput,
    fit: Callable[[_WrappedInput], BaseEstimator],
) -> tuple[ScoredSample, ScoredSample] | tuple[None, None]:
    """F on the training rows, and also out of fold, since a forest fits its own rows perfectly."""
    if not limits:
        return None, None
    data, splits = data.in_folds()
    sample = data.as_sample(data.table)
    for limit in limits:
        limit.knowledge(sample)  # refuses one that no row can break
    held_out = np.empty(len(data))
    for train, test in splits:
        on_fold = replace(predictor, classifier=fit(data[train]))
        held_out[test] = on_fold.on(data[test])
    return ScoredSample(sample, predictor.on(data)), ScoredSample(sample, held_out)


@dataclass(frozen=True, eq=False)
class _WrappedInput(FitInput):
    features: TableLike = None  # what the classifier is given

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(super().__getitem__(rows), features=take_rows(self.features, rows))

    def in_folds(self) -> tuple[Self, list[IndexPair]]:
        """The same cases, listed so that splits of whole rows share out any counts."""
        listed, splits = self.splitter.expanded_folds(_N_FOLDS)
        return self.subset(listed), splits


@dataclass(frozen=True, eq=False)
class _WrappedPredictor:
    """F is the log-odds of the positive class, or with more classes each one's log probability."""

    preprocessor: Preprocessor
    classifier: BaseEstimator
    labels: Labels
    shift: float  # from the log-odds in the training rows to those in the population
    clipper: Clipper

    @property
    def encoder(self) -> Encoder:
        return self.preprocessor.encoder

    def of_features(self, features: TableLike) -> np.ndarray:
        """F before the bounds, given the classifier's input."""
        classifier, labels = self.classifier, self.labels
        known = np.asarray(classifier.classes_).tolist()
        given = third_party.accepted_labels(self.preprocessor.estimator, labels.outcomes).tolist()
        if set(known) != set(given):
            raise InputError(
                f"The classifier knows the classes {listing(known)}, but y has "
                f"{listing(labels.classes)}."
            )
        proba = np.asarray(classifier.predict_proba(features), dtype=float)
        if not np.isfinite(proba).all():
            raise InputError(f"{type(classifier).__name__}.predict_proba returned NaN or infinity.")
        logs = np.log(np.maximum(proba[:, list(map(known.index, given))], _MIN_PROBABILITY))
        return self.shift + (logs if labels.is_multiclass else logs[:, 1] - logs[:, 0])

    def unclipped(self, table: Table, terms: TermValues | None = None) -> np.ndarray:
        return self.of_features(self.preprocessor.transform(None, table, terms))

    def on(self, data: _WrappedInput) -> np.ndarray:
        return self.clipper(data.table, self.of_features(data.features))
