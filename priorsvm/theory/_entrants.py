"""The classifiers in a study: how they are named, set up and fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from priorsvm._data.checks import suggestion
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.svc import PriorSVC
from priorsvm._warnings import EmptyRegionWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import Gaussian, KernelLike, Regional, as_kernel
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_scheme
from priorsvm.theory._distributions import Distribution
from priorsvm.theory._targets import standard_schemes

Models = dict[str, BaseEstimator]
Schemes = Sequence[str] | Mapping[str, Scheme | BaseEstimator] | None

RULES = ("f_c", "f_q'", "f_q")


def models_of(distribution: Distribution, schemes: Schemes, kernel: KernelLike) -> Models:
    """An unfitted classifier under each name."""
    if not isinstance(schemes, Mapping):
        schemes = _standard_by_name(distribution, schemes)
    reserved = ("own", *RULES)  # they name columns of distances already
    if not schemes or not all(isinstance(name, str) and name not in reserved for name in schemes):
        raise InputError(
            f"schemes needs at least one entry, under text names other than 'own' and {RULES}."
        )
    as_kernel(kernel)  # refuses a misspelt name before a folder is begun with it
    models = {}
    for name, given in schemes.items():
        model = _svm(given, kernel) if isinstance(given, Scheme) else given
        if not _is_classifier(model):
            raise InputError(
                f"schemes[{name!r}] must be a Scheme or a scikit-learn classifier; got {given!r}."
            )
        models[name] = model
    return models


def follows_schedule(model: BaseEstimator) -> bool:
    """Whether the study sets its C and gamma. Other classifiers are fitted as they were given."""
    return hasattr(model, "scheme") and hasattr(model, "C")


def seeded(model: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy in which every `random_state` that was left open is the seed, so that runs repeat."""
    open_states = [
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return clone(model).set_params(**dict.fromkeys(open_states, seed))


def fit(model: BaseEstimator, X: np.ndarray, y: np.ndarray, confidence: np.ndarray) -> None:
    """Fit with the confidences if the scheme uses them. A small sample may well miss a region."""
    takes_confidence = isinstance(model, BaseKernelClassifier) or follows_schedule(model)
    arguments = {}
    if takes_confidence and as_scheme(model.scheme).uses_confidence:
        arguments["confidence"] = confidence
    with ignore_warnings(EmptyRegionWarning):
        model.fit(X, y, **arguments)


def _is_classifier(model: object) -> bool:
    return isinstance(model, BaseEstimator) and is_classifier(model)


def _svm(scheme: Scheme, kernel: KernelLike) -> PriorSVC:
    """Where a scheme has no region to see, the region kernel is just the Gaussian."""
    resolved = as_kernel(kernel)
    if isinstance(resolved, Regional) and not scheme.regions():
        kernel = "rbf" if isinstance(kernel, str) else Gaussian(resolved.gamma)
    return PriorSVC(scheme, kernel=kernel)


def _standard_by_name(distribution: Distribution, names: Sequence[str] | None) -> dict[str, Scheme]:
    known = standard_schemes(distribution)
    if names is None:
        return known
    if isinstance(names, str):
        names = [names]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(
                f"{name!r} is not a standard scheme of this distribution. "
                f"{suggestion(str(name), list(known))} Give schemes of your own as a dict of names."
            )
    return {name: known[name] for name in names}
