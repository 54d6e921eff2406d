"""The models that a caller enters in a comparison: their names, and how each is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from priorsvm._data.checks import listing
from priorsvm._data.gaps import first_missing
from priorsvm._data.labels import Labels
from priorsvm._data.table import Matrix, as_given
from priorsvm._estimators.classifier import Classifier
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._evaluation.baselines import FLAG_ALL, FLAG_REGION, LOGISTIC, PLATT, Fold
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_scheme, title_of

Entrant: TypeAlias = str | Scheme | BaseEstimator
Entrants: TypeAlias = Entrant | Sequence[Entrant] | Mapping[str, Entrant]


def by_name(models: Entrants) -> dict[str, Entrant]:
    """The caller's names, or else each model's title, with its place added if that is taken."""
    named: dict[str, Entrant] = {}
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        listed = models if isinstance(models, list | tuple) else [models]
        for place, model in enumerate(listed, start=1):
            name = _title(model)
            if name in named:
                name = f"{name} ({place})"
            named[name] = model
    if taken := set(named) & {FLAG_ALL, FLAG_REGION, LOGISTIC, PLATT}:
        raise InputError(
            f"{listing(sorted(taken))} is the name of a baseline. Call your model something else."
        )
    return named


def _title(model: Entrant) -> str:
    if isinstance(model, str | Scheme):
        return title_of(as_scheme(model))
    return type(model).__name__


def judging_scheme(named: dict[str, Entrant], costs: Scheme | None) -> Scheme:
    """The stated costs, or else the only scheme among the models."""
    if costs is not None:
        return as_scheme(costs)
    stated = [model.scheme if isinstance(model, Classifier) else model for model in named.values()]
    schemes = [as_scheme(scheme) for scheme in stated if isinstance(scheme, str | Scheme)]
    if len(schemes) != 1:
        raise InputError(
            f"There are {len(schemes)} schemes among the models. "
            "Say with costs= which statement judges them."
        )
    return schemes[0]


def common_positive(named: dict[str, Entrant], pos_label: object) -> object:
    """The positive label on which the caller and the models agree, or None if none states one."""
    of_models = [model.pos_label for model in named.values() if isinstance(model, Classifier)]
    stated = {pos_label, *of_models} - {None}
    if len(stated) > 1:
        both = listing(sorted(stated, key=repr))
        raise InputError(f"pos_label is given as both {both}. Use one for all models.")
    return next(iter(stated), None)


def as_estimator(name: str, model: Entrant, labels: Labels, missing: str) -> BaseEstimator:
    """An unfitted classifier. Our own are told the positive label and what to do with gaps."""
    if isinstance(model, str | Scheme):
        model = PriorSVCCV(as_scheme(model))
    if isinstance(model, Classifier):
        return clone(model).set_params(pos_label=labels.positive_label, missing=missing)
    if not (hasattr(model, "fit") and is_classifier(model)):
        raise InputError(
            f"The model {name!r} must be a scheme or a scikit-learn classifier; got {model!r}."
        )
    return model


def uses_confidence(model: BaseEstimator) -> bool:
    return isinstance(model, Classifier) and as_scheme(model.scheme).uses_confidence


def fit_arguments(
    name: str,
    model: BaseEstimator,
    weight: np.ndarray | None,
    confidence: np.ndarray | None,
    groups: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """The per-row arrays that the model can use. It must take weights, if there are any."""
    is_search = hasattr(model, "refit")  # GridSearchCV and its kin take any keyword
    arguments = {}
    if weight is not None:
        if not (is_search or has_fit_parameter(model, "sample_weight")):
            raise InputError(
                f"The model {name!r} takes no sample_weight. Leave out one or the other."
            )
        arguments["sample_weight"] = weight
    if confidence is not None and uses_confidence(model):
        arguments["confidence"] = confidence
    if groups is not None and (is_search or has_fit_parameter(model, "groups")):
        arguments["groups"] = groups
    return arguments


def rows_for(model: BaseEstimator, fold: Fold) -> tuple[Matrix, Matrix]:
    """The training and the test rows as given, unless the model could not read them so."""
    inner = getattr(model, "estimator", None)
    reads_raw_rows = any(isinstance(step, Classifier | Pipeline) for step in (model, inner))
    if reads_raw_rows or _has_only_numbers(fold):
        return as_given(fold.train), as_given(fold.test)
    return fold.encoded()


def _has_only_numbers(fold: Fold) -> bool:
    has_gaps = first_missing(fold.train) or first_missing(fold.test)
    return not (fold.train._texts or fold.train._clocks or has_gaps)
