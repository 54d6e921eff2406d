"""Check the estimators and the data that are given to `compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from priorsvm._data.checks import check_choice, listing
from priorsvm._data.conversion import as_frame
from priorsvm._data.diagnostics import warn_of_sentinels
from priorsvm._data.encoder import impute
from priorsvm._data.ignored import Ignore, ignored_names
from priorsvm._data.splits import Subset
from priorsvm._data.table import Table, TableLike, first_missing, in_input_format, require_complete
from priorsvm._estimators.classifier import BasePolicyClassifier
from priorsvm._estimators.meta import PriorClassifier, require_complete_for_rules
from priorsvm._estimators.svr import BaseKernelRegressor
from priorsvm._estimators.third_party import is_search, takes_missing_values
from priorsvm._estimators.tuning import PriorSVCCV, PriorSVRCV
from priorsvm._evaluation.metrics import DecisionScorer, is_regression_target, scorer_for
from priorsvm._model.diagnostics import check_costs, warn_of_formulas, warn_of_imputed_values
from priorsvm._model.fit_input import FitInput, TargetType, read_fit_input, read_X
from priorsvm._model.settings import TunedKernel
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._registry import as_canonical, as_scheme, title_of

ModelLike: TypeAlias = str | Scheme | BaseEstimator
Models: TypeAlias = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]
PriorEstimator: TypeAlias = BasePolicyClassifier | BaseKernelRegressor


def read_estimators(
    models: Models, y: ArrayLike, loss: str
) -> tuple[dict[str, BaseEstimator], bool]:
    """Unfitted clones by name, and whether they are regressors. Schemes follow the rest, or y."""
    check_choice("loss", loss, ["logistic", "hinge"])
    named = _by_name(models)
    given = {name: each for name, each in named.items() if not isinstance(each, str | Scheme)}
    for name, model in given.items():
        if not (hasattr(model, "fit") and (is_classifier(model) or is_regressor(model))):
            raise InputError(
                f"The model {name!r} must be a scheme or a scikit-learn classifier or regressor; "
                f"got {model!r}."
            )
    regressors = [name for name, model in given.items() if is_regressor(model)]
    if regressors and (classifiers := [name for name in given if name not in regressors]):
        raise InputError(
            f"Classifiers ({listing(classifiers)}) and regressors ({listing(regressors)}) have no "
            "cost in common. Compare one kind at a time."
        )
    is_regression = bool(regressors) if given else is_regression_target(y, *named.values())
    if is_regression and loss == "hinge":
        raise InputError('loss="hinge" is for classes. Leave it out for a number.')
    tuned = PriorSVRCV() if is_regression else PriorSVCCV(loss=loss)
    return {
        name: clone(model) if name in given else clone(tuned).set_params(scheme=as_scheme(model))
        for name, model in named.items()
    }, is_regression


def _by_name(models: Models) -> dict[str, ModelLike]:
    """A default name that is taken gets the model's position added."""
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    named: dict[str, ModelLike] = {}
    for position, model in enumerate(models if isinstance(models, list | tuple) else [models], 1):
        name = type(model).__name__
        if isinstance(model, str | Scheme):
            name = title_of(as_scheme(model))
        named[f"{name} ({position})" if name in named else name] = model
    return named


def only_scheme(estimators: dict[str, BaseEstimator], is_regression: bool) -> str | Scheme:
    """The default of `costs`. Regressors that state none are scored by the squared error."""
    schemes = [e.scheme for e in estimators.values() if isinstance(e, PriorEstimator)]
    canonical = list(map(as_canonical, schemes))
    if schemes and all(each.terms == canonical[0].terms for each in canonical[1:]):
        return schemes[0]
    costs = [each.costs_only() for each in canonical if each.prevalence is None]
    if len(costs) == len(estimators) > 0 and all(each.has_same_costs(costs[0]) for each in costs):
        return costs[0]
    inner = [own for e in estimators.values() if (own := prior_estimator(e)) is not None]
    if is_regression and not any(as_canonical(own.scheme).cost_terms for own in inner):
        return "original"
    raise InputError(
        f"There are {len(schemes)} schemes among the models. "
        "Say with costs= by which costs to score them."
    )


def prior_estimator(estimator: BaseEstimator) -> PriorEstimator | None:
    """The estimator of this library inside any searches and pipelines, if there is one.

    Those two pass the labels on unchanged, which other meta-estimators need not do.
    """
    if isinstance(estimator, Pipeline):
        return prior_estimator(estimator[-1])
    if is_search(estimator):
        return prior_estimator(estimator.estimator)
    return estimator if isinstance(estimator, PriorEstimator) else None


def has_transformer(estimator: BaseEstimator) -> bool:
    """Whether a pipeline changes the columns on their way to its last step."""
    if isinstance(estimator, Pipeline):
        return len(estimator) > 1 or has_transformer(estimator[-1])
    return is_search(estimator) and has_transformer(estimator.estimator)


def without_terms(estimator: BaseEstimator, kind: type[Scheme]) -> BaseEstimator:
    """A clone in which the estimator of this library has no terms of this kind."""
    estimator = clone(estimator)
    if own := prior_estimator(estimator):
        scheme = as_canonical(own.scheme)
        own.set_params(scheme=scheme.without(scheme.all(kind)))
    return estimator


def has_tuned_kernel(estimator: BaseEstimator) -> bool:
    """Whether its kernel has already seen labels, as that of a `best_estimator_` has."""
    return isinstance(getattr(prior_estimator(estimator), "kernel", None), TunedKernel)


def uses_confidence(estimator: BaseEstimator) -> bool:
    own = prior_estimator(estimator)
    return own is not None and as_canonical(own.scheme).uses_confidence


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparisonData(FitInput):
    """The checked rows of a comparison, and the scorer of all its models."""

    X: TableLike  # the caller's rows, which each model gets as it would when deployed
    imputed: Table  # one imputation decides every row's region, so all models are scored alike
    ignored: list[str]  # the columns that no model learns from
    has_missing: bool
    imputes: bool  # whether missing values are imputed for other libraries' models
    has_confidence: bool
    scorer: DecisionScorer
    index: pd.Index  # the caller's name for each row
    target_name: object

    @property
    def scheme(self) -> CanonicalScheme:
        return self.scorer.policy.scheme

    @property
    def target(self) -> np.ndarray:
        """Each row's outcome, as the scorer takes it."""
        return self.y if self.is_continuous else self.outcome

    @property
    def features(self) -> TableLike:
        """X without its ignored columns."""
        return self.roles.features(self.X) if self.roles else self.X

    @property
    def is_squared(self) -> bool:
        """Whether the cost is the squared error."""
        return self.is_continuous and not self.scheme.cost_terms

    def for_target(self, scheme: str | Scheme) -> CanonicalScheme:
        """A model's scheme as this kind of target reads it, which changes the terms' names."""
        canonical = as_canonical(scheme)
        if self.is_continuous:
            return canonical.for_regression()
        return canonical.for_ordinal() if self.labels.is_ordinal else canonical

    def population_shares(self, part: Subset) -> np.ndarray:
        """The share of the population that each of these rows stands for."""
        units = self.units
        shares = self.scheme.population_shares(units.outcome == POSITIVE, units.total_weight)
        return shares[part.rows] * part.counts / units.counts[part.rows]


def read_dataset(
    estimators: dict[str, BaseEstimator],
    scheme: CanonicalScheme,
    X: TableLike,
    y: ArrayLike,
    *,
    pos_label: object,
    missing: str,
    ignore: Ignore,
    has_capacity: bool,
    is_regression: bool,
    **per_row: Any,
) -> ComparisonData:
    """Check the data, and set `pos_label`, `missing` and `ignore` of this library's estimators.

    `per_row` are the arguments of `fit` after y.
    """
    inner = {n: own for n, e in estimators.items() if (own := prior_estimator(e)) is not None}
    # After a transformer, a classifier's column names and positions are not those of X.
    direct = [own for name, own in inner.items() if not has_transformer(estimators[name])]
    ignored = _share_ignored(X, direct, ignore)
    read = [scheme.columns, *(as_canonical(each.scheme).columns for each in direct)]
    needed = None if None in read else [name for columns in read for name in columns or ()]
    table, roles = read_X(X, True, ignored, needed)
    has_missing = first_missing(table.features) is not None
    imputes = check_choice("missing", missing, ["error", "impute"]) == "impute"
    for estimator in estimators.values():
        own = None if has_transformer(estimator) else prior_estimator(estimator)
        if not imputes and not _takes(own or estimator, table):
            require_complete(table)
        elif own and not _takes(own, table):
            own.set_params(missing="impute")

    if is_regression and (has_capacity or pos_label is not None):
        name = "capacity" if has_capacity else "pos_label"
        raise InputError(f"{name} is for classes. Leave it out for a number.")
    classifiers = [own for own in inner.values() if isinstance(own, BasePolicyClassifier)]
    stated = {pos_label, *(own.pos_label for own in classifiers)} - {None}
    if len(stated) > 1:
        both = listing(sorted(stated, key=repr))
        raise InputError(f"pos_label is given as both {both}. Use one for all models.")
    pos_label = next(iter(stated), None)
    target: TargetType = "continuous" if is_regression else "ordinal"
    data = read_fit_input(table, y, target=target, pos_label=pos_label, **per_row)
    schemes = scheme, *(as_canonical(own.scheme) for own in classifiers)
    if has_capacity or any(each.needs_pos_label for each in schemes):
        data.labels.require_positive(pos_label)
    for own in classifiers:
        own.set_params(pos_label=data.labels.positive_label)
    has_confidence = per_row["confidence"] is not None
    if has_confidence and not any(map(uses_confidence, estimators.values())):
        warn(
            'confidence is ignored by every model. Add make_scheme("wu_srihari") to a scheme.',
            KnowledgeWarning,
        )

    imputed = impute(table, data.total_weight)
    scorer = scorer_for(scheme, data, imputed)
    if is_regression:
        warn_of_sentinels("y", data.y[data.total_weight > 0])
    else:
        check_costs(scorer.policy, imputed, data.outcome == POSITIVE)
    warn_of_formulas(scheme, imputed)
    warn_of_imputed_values(scheme, imputed)
    return ComparisonData.of(
        data,
        roles=roles,
        X=as_frame(X) if roles or isinstance(X, pd.DataFrame) else in_input_format(table),
        imputed=imputed,
        ignored=ignored,
        has_missing=has_missing,
        imputes=imputes and has_missing,
        has_confidence=has_confidence,
        scorer=scorer,
        index=X.index.to_flat_index() if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(data)),
        target_name=getattr(y, "name", None),
    )


def _takes(estimator: BaseEstimator, table: Table) -> bool:
    """Whether the estimator, with its own settings, takes this table's missing values."""
    if not isinstance(estimator, PriorClassifier) or estimator.missing == "impute":
        return takes_missing_values(estimator)
    try:
        require_complete_for_rules(as_canonical(estimator.scheme), table)
    except InputError:
        return False
    return takes_missing_values(estimator.estimator)


def _share_ignored(X: TableLike, estimators: list[PriorEstimator], ignore: Ignore) -> list[str]:
    """The columns that no model learns from. The estimators are told them."""
    own_ignored = [set(ignored_names(X, each.ignore)) for each in estimators]
    # A baseline must not see a column that all of the estimators ignore.
    ignored = [*ignored_names(X, ignore), *(set.intersection(*own_ignored) if estimators else ())]
    for estimator, names in zip(estimators, own_ignored, strict=True):
        estimator.set_params(ignore=sorted({*names, *ignored}) or None)
    return ignored
