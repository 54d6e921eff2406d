"""Check the estimators and the data that are given to `compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from priorsvm._data.checks import check_choice, listing
from priorsvm._data.conversion import as_frame
from priorsvm._data.ignored import ColumnRoles, Ignore, ignored_names
from priorsvm._data.labels import Labels
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import Subset
from priorsvm._data.table import Table, TableLike, first_missing, in_input_format
from priorsvm._estimators.classifier import BasePolicyClassifier
from priorsvm._estimators.metadata import is_search
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._evaluation.metrics import DecisionScorer, impute
from priorsvm._model.diagnostics import check_costs, warn_of_formulas, warn_of_imputed_values
from priorsvm._model.fit_input import read_fit_input, read_X
from priorsvm._model.tuned_kernel import TunedKernel
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._registry import as_compiled, as_scheme, title_of

ModelLike: TypeAlias = str | Scheme | BaseEstimator
Models: TypeAlias = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]


def read_estimators(models: Models, loss: str) -> dict[str, BaseEstimator]:
    """Unfitted clones by name. A default name that is taken gets the model's position added."""
    check_choice("loss", loss, ["logistic", "hinge"])
    if isinstance(models, Mapping):
        return {str(name): _as_estimator(name, model, loss) for name, model in models.items()}
    estimators: dict[str, BaseEstimator] = {}
    for position, model in enumerate(models if isinstance(models, list | tuple) else [models], 1):
        name = type(model).__name__
        if isinstance(model, str | Scheme):
            name = title_of(as_scheme(model))
        if name in estimators:
            name = f"{name} ({position})"
        estimators[name] = _as_estimator(name, model, loss)
    return estimators


def _as_estimator(name: str, model: ModelLike, loss: str) -> BaseEstimator:
    if isinstance(model, str | Scheme):
        return PriorSVCCV(as_scheme(model), loss=loss)
    if not (hasattr(model, "fit") and is_classifier(model)):
        raise InputError(
            f"The model {name!r} must be a scheme or a scikit-learn classifier; got {model!r}."
        )
    return clone(model)


def only_scheme(estimators: dict[str, BaseEstimator]) -> str | Scheme:
    """The default of `costs`."""
    schemes = [e.scheme for e in estimators.values() if isinstance(e, BasePolicyClassifier)]
    if len(schemes) != 1:
        raise InputError(
            f"There are {len(schemes)} schemes among the models. "
            "Say with costs= by which costs to score them."
        )
    return schemes[0]


def policy_classifier(estimator: BaseEstimator) -> BasePolicyClassifier | None:
    """The classifier of this library inside any searches and pipelines, if there is one.

    Those two pass the labels on unchanged, which other meta-estimators need not do.
    """
    if isinstance(estimator, Pipeline):
        return policy_classifier(estimator[-1])
    if is_search(estimator):
        return policy_classifier(estimator.estimator)
    return estimator if isinstance(estimator, BasePolicyClassifier) else None


def has_transformer(estimator: BaseEstimator) -> bool:
    """Whether a pipeline changes the columns on their way to the classifier."""
    if isinstance(estimator, Pipeline):
        return len(estimator) > 1 or has_transformer(estimator[-1])
    return is_search(estimator) and has_transformer(estimator.estimator)


def has_tuned_kernel(estimator: BaseEstimator) -> bool:
    """Whether its kernel has already seen labels, as that of a `best_estimator_` has."""
    return isinstance(getattr(policy_classifier(estimator), "kernel", None), TunedKernel)


def uses_confidence(estimator: BaseEstimator) -> bool:
    is_native = isinstance(estimator, BasePolicyClassifier)
    return is_native and as_scheme(estimator.scheme).uses_confidence


@dataclass(frozen=True, eq=False)
class Dataset:
    """The checked rows of a comparison, and the scorer of all its models."""

    X: TableLike  # the caller's rows, which each model gets as it would when deployed
    roles: ColumnRoles | None  # if some of their columns are ignored
    table: Table  # with the ignored columns that a rule or a cost reads
    imputed: Table  # one imputation decides every row's region, so all models are scored alike
    has_missing: bool
    labels: Labels
    units: SamplingUnits
    confidence: np.ndarray | None
    scorer: DecisionScorer
    index: pd.Index  # the caller's name for each row
    target_name: object

    @property
    def scheme(self) -> CompiledScheme:
        return self.scorer.policy.scheme

    @property
    def features(self) -> TableLike:
        """X without its ignored columns."""
        return self.roles.features(self.X) if self.roles else self.X

    @property
    def ignored(self) -> list[str]:
        return (
            [name for name in self.roles.given if name not in self.roles.learned]
            if self.roles
            else []
        )

    def population_shares(self, part: Subset) -> np.ndarray:
        """The share of the population that each of these rows stands for."""
        units = self.units
        shares = self.scheme.population_shares(units.outcome == POSITIVE, units.total_weight)
        return shares[part.rows] * part.counts / units.counts[part.rows]


def read_dataset(
    estimators: dict[str, BaseEstimator],
    scheme: CompiledScheme,
    X: TableLike,
    y: ArrayLike,
    *,
    pos_label: object,
    sample_weight: ArrayLike | None,
    confidence: ArrayLike | None,
    groups: ArrayLike | None,
    counts: ArrayLike | None,
    missing: str,
    ignore: Ignore,
    has_capacity: bool,
) -> Dataset:
    """Check the data, and set `pos_label`, `missing` and `ignore` of this library's estimators."""
    inner = {n: own for n, e in estimators.items() if (own := policy_classifier(e)) is not None}
    # After a transformer, a classifier's column names and positions are not those of X.
    direct = [own for name, own in inner.items() if not has_transformer(estimators[name])]
    table, roles = _read_table(X, scheme, direct, ignore, missing)

    stated = {pos_label, *(own.pos_label for own in inner.values())} - {None}
    if len(stated) > 1:
        both = listing(sorted(stated, key=repr))
        raise InputError(f"pos_label is given as both {both}. Use one for all models.")
    pos_label = next(iter(stated), None)
    data = read_fit_input(
        table,
        y,
        sample_weight,
        confidence=confidence,
        groups=groups,
        counts=counts,
        pos_label=pos_label,
    )
    if scheme.needs_pos_label or has_capacity:
        data.labels.require_positive(pos_label)
    for own in inner.values():
        own.set_params(pos_label=data.labels.positive_label)
    if confidence is not None and not any(map(uses_confidence, estimators.values())):
        warn(
            'confidence is ignored by every model. Add make_scheme("wu_srihari") to a scheme.',
            KnowledgeWarning,
        )

    imputed = impute(table, data.total_weight)
    scorer = DecisionScorer(scheme, data.labels, imputed)
    check_costs(scorer.policy, imputed, data.units.outcome == POSITIVE)
    warn_of_formulas(scheme, imputed)
    warn_of_imputed_values(scheme, imputed)
    return Dataset(
        X=as_frame(X) if roles or isinstance(X, pd.DataFrame) else in_input_format(table),
        roles=roles,
        table=table,
        imputed=imputed,
        has_missing=first_missing(table.features) is not None,
        labels=data.labels,
        units=data.units,
        confidence=None if confidence is None else data.confidence,
        scorer=scorer,
        index=X.index.to_flat_index() if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(data)),
        target_name=getattr(y, "name", None),
    )


def _read_table(
    X: TableLike,
    scheme: CompiledScheme,
    classifiers: list[BasePolicyClassifier],
    ignore: Ignore,
    missing: str,
) -> tuple[Table, ColumnRoles | None]:
    """X as a table. The classifiers are told its ignored columns, and the value of `missing`."""
    own_ignored = [set(ignored_names(X, getattr(each, "ignore", None))) for each in classifiers]
    # A baseline must not see a column that all of the classifiers ignore.
    ignored = [*ignored_names(X, ignore), *(set.intersection(*own_ignored) if classifiers else ())]
    read = [scheme.columns, *(as_compiled(each.scheme).columns for each in classifiers)]
    needed = None if None in read else [name for columns in read for name in columns or ()]
    is_imputing = check_choice("missing", missing, ["error", "impute"]) == "impute"
    table, roles = read_X(X, is_imputing, ignored, needed)

    for classifier, names in zip(classifiers, own_ignored, strict=True):
        classifier.set_params(missing=missing)
        if hasattr(classifier, "ignore"):
            classifier.set_params(ignore=sorted({*names, *ignored}) or None)
        elif table.schema.ignored:
            raise InputError(
                f"{type(classifier).__name__} cannot keep {listing(table.schema.ignored)} for the "
                "costs without learning from it. Use PriorSVC or PriorSVCCV."
            )
    return table, roles
