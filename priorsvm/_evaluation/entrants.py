"""The models that a caller enters in a comparison: their names, and how each is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from priorsvm._data.checks import listing
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._model.routing import is_search, keyword_for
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
    return named


def _title(model: Entrant) -> str:
    if isinstance(model, str | Scheme):
        return title_of(as_scheme(model))
    return type(model).__name__


def judging_scheme(named: dict[str, Entrant], costs: Scheme | None) -> Scheme:
    """The stated costs, or else the only scheme among the models."""
    if costs is not None:
        return as_scheme(costs)
    stated = [
        model.scheme if isinstance(model, BasePolicyClassifier) else model
        for model in named.values()
    ]
    schemes = [as_scheme(scheme) for scheme in stated if isinstance(scheme, str | Scheme)]
    if len(schemes) != 1:
        raise InputError(
            f"There are {len(schemes)} schemes among the models. "
            "Say with costs= which statement judges them."
        )
    return schemes[0]


def as_estimator(name: str, model: Entrant, loss: str) -> BaseEstimator:
    """An unfitted classifier, which is not the caller's own object."""
    if isinstance(model, str | Scheme):
        return PriorSVCCV(as_scheme(model), loss=loss)
    if not (hasattr(model, "fit") and is_classifier(model)):
        raise InputError(
            f"The model {name!r} must be a scheme or a scikit-learn classifier; got {model!r}."
        )
    return clone(model)


def our_own(model: BaseEstimator) -> BasePolicyClassifier | None:
    """The model if it is one of ours, or the one of ours inside its searches and pipelines."""
    *_, last = layers(model)
    return last if isinstance(last, BasePolicyClassifier) else None


def layers(model: BaseEstimator) -> list[BaseEstimator]:
    """The model, and then what each search or pipeline ends in. These keep the labels as given."""
    if isinstance(model, Pipeline):
        return [model, *layers(model[-1])]
    return [model, *layers(model.estimator)] if is_search(model) else [model]


def common_positive(ours: list[BasePolicyClassifier], pos_label: object) -> object:
    """The positive label on which the caller and the models agree, or None if none states one."""
    stated = {pos_label, *(model.pos_label for model in ours)} - {None}
    if len(stated) > 1:
        both = listing(sorted(stated, key=repr))
        raise InputError(f"pos_label is given as both {both}. Use one for all models.")
    return next(iter(stated), None)


def is_piped(model: BaseEstimator) -> bool:
    """Whether a pipeline changes the columns on their way to the classifier."""
    return any(isinstance(layer, Pipeline) and len(layer) > 1 for layer in layers(model))


def uses_confidence(model: BaseEstimator) -> bool:
    return isinstance(model, BasePolicyClassifier) and as_scheme(model.scheme).uses_confidence


def require_weights(models: dict[str, BaseEstimator]) -> None:
    """Refuse a model that could not be told the rows' weights."""
    for name, model in models.items():
        if not keyword_for(model, "sample_weight"):
            raise InputError(
                f"The model {name!r} takes no sample_weight, and so neither weights nor counts. "
                "Leave out the model or those."
            )
