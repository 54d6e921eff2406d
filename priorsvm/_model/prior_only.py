"""A model from beliefs alone: F = m + b, with the intercept that gives the stated prevalence."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from priorsvm._data.checks import listing
from priorsvm._data.labels import Labels
from priorsvm._data.table import TableLike
from priorsvm._model.fit_input import read_fit_input, read_X
from priorsvm._model.formulation import Formulation
from priorsvm._model.predictor import FitResult, Predictor
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm.exceptions import InputError
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._base import SCORE_METHODS, Scheme
from priorsvm.schemes._beliefs import Belief
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._knowledge import EVERYWHERE, KnowledgeRecord
from priorsvm.schemes._monotone import MonotonicConstraint, with_exact_signs
from priorsvm.schemes._rate_constraints import RateConstraint

_MAX_LOG_ODDS = 50


def fit_without_labels(settings: Settings, X: TableLike, per_row: dict[str, Any]) -> FitResult:
    """The rows only scale the terms. Their mean probability is the prevalence."""
    scheme = settings.scheme
    kept: list[Scheme] = [*scheme.all(MonotonicConstraint), *scheme.all(Bound)]  # everywhere
    prevalence = _checked_prevalence(settings, kept)
    table, roles = read_X(X, settings.impute, settings.ignore, scheme.columns)
    labels = _labels(settings.pos_label)
    y = np.full(len(table), labels.positive_label)
    data = read_fit_input(
        table, y, per_row["sample_weight"], counts=per_row["counts"], target=labels
    )
    # Each row stands in both classes, so that nothing on the way can learn from a label.
    both = replace(data, weight=data.total_weight, counts=None, roles=roles)
    both += replace(both, y=-both.y)

    plain = scheme.without_prevalence
    settings = replace(settings, scheme=plain, pos_label=labels.positive_label)
    training = TrainingSet.of(settings, both)
    kernel = settings.kernel if settings.tuned else Linear()
    formulation = Formulation.of(training.with_settings(kernel=kernel))
    if isinstance(settings.kernel, Boxes):
        formulation = formulation.with_kernel(formulation.kernel_learner.weighted(1.0).prior_only())
    sample, encoder, mean = training.sample, training.encoder, formulation.base.prior_mean
    parts = [with_exact_signs(mean, scheme, formulation.knowledge, encoder)] if mean else []
    unclipped = Predictor(encoder, parts, 0.0)(sample.X)

    def excess(b: float) -> float:
        F = formulation.clipper(sample.X, unclipped + b)
        return np.average(expit(F), weights=sample.weight) - prevalence

    limit = _MAX_LOG_ODDS + np.abs(unclipped).max()
    if excess(-limit) * excess(limit) > 0:
        raise InputError(f"The bounds do not allow a prevalence of {prevalence:g} in these rows.")
    predictor = Predictor(
        encoder, parts, brentq(excess, -limit, limit), clipper=formulation.clipper
    )
    records: list[KnowledgeRecord] = [{"name": t.get_name(), "holds": EVERYWHERE} for t in kept]
    records += [belief.record(None) for belief in dict.fromkeys(scheme.all(Belief))]
    policy = replace(formulation.policy, scheme=scheme)
    return FitResult(settings.given_scheme, labels, predictor, policy, records)


def _checked_prevalence(settings: Settings, kept: list[Scheme]) -> float:
    """The prevalence, if all that was stated can do without labels."""
    scheme = settings.scheme
    if not (settings.loss.has_proba and settings.fit_intercept):
        raise InputError('A model without labels needs loss="logistic" and an intercept.')
    if scheme.prevalence is None:
        raise InputError(
            "With y=None, the beliefs only rank the rows. Add the share of positives that you "
            'expect, as in make_scheme("lin", prevalence=0.1).'
        )
    learned = [*scheme.defining(*SCORE_METHODS), *scheme.all(RateConstraint)]
    if names := [term.get_name() for term in learned if term not in kept]:
        raise InputError(f"{listing(names)} needs labels. Give y, or leave that out until you can.")
    return scheme.prevalence


def _labels(pos_label: object) -> Labels:
    """0 and 1, unless the positive class has another name."""
    if isinstance(pos_label, str):
        return Labels.of(np.array([pos_label, f"not {pos_label}"], object), pos_label)
    return Labels.of(np.array([0, 1], bool if isinstance(pos_label, bool) else int), pos_label)
