"""Warn of each part of a scheme that the training rows clearly contradict."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._model.training import Training
from priorsvm._warnings import ContradictionWarning, warn
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._hypothesis_test import HypothesisTest, level_for


def warn_if_contradicted(
    scheme: CompiledScheme, training: Training, is_regression: bool = False
) -> None:
    """Run each `Scheme.check_data`. A regression is tested on whether y is above its median."""
    tested = scheme.defining("check_data")
    terms = [term for at, term in enumerate(tested) if term not in tested[:at]]
    if not terms:
        return
    given, sample = training.given, training.sample
    cut = 0.0
    label = repr(training.labels.positive_label)
    advice = (
        "Check it, and which class is positive. "
        "priorsvm.metrics.check_knowledge measures what it costs."
    )
    if is_regression:
        cut = np.quantile(sample.y, 0.5, weights=sample.weight, method="inverted_cdf")
        if cut == sample.y.max():
            cut = sample.y.max(where=sample.y < cut, initial=sample.y.min())
        training = replace(training, given=replace(given, y=np.where(given.y > cut, 1.0, -1.0)))
        label = f"y > {cut:g}"
        advice = "It is kept all the same."
    inverse = training.distinct.inverse
    test = HypothesisTest(
        sample, level_for(len(terms)), inverse, training.units, cut, label, scheme
    )
    for term in terms:
        if evidence := term.check_data(test):
            message = f"The data contradicts {term.get_name()!r}: {evidence}. {advice}"
            warn(message, ContradictionWarning)
