"""Factors in the rows' weights that are not costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from priorsvm._data.checks import check_per_row
from priorsvm._expressions.notation import Line, Maths
from priorsvm._statement.records import Weighting
from priorsvm._statement.sample import Sample
from priorsvm.exceptions import InputError

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Prevalence(Weighting):
    """The positives' share in the population, which the data over- or under-samples."""

    share: float

    @property
    def name(self) -> str:
        return f"a prevalence of {self.share!r}"

    def weights(self, sample: Sample) -> np.ndarray:
        population_odds = self.share / (1 - self.share)
        sample_odds = sample.positive_share / (1 - sample.positive_share)
        return np.where(sample.y > 0, population_odds / sample_odds, 1.0)

    def in_words(self, positive: str, negative: str) -> list[str]:
        return [
            f"{positive} is {self.share:.1%} of the population, whatever its share in the table."
        ]

    def notation(self) -> list[Line]:
        odds = f"the odds of the prevalence {self.share:g} over those in the sample, if "
        return [(odds, Maths("y_i = +1"))]


@dataclass(frozen=True)
class ConfidenceWeights(Weighting):
    """A row with confidence u and margin r weighs h(u)/r, where h is a power or a function."""

    power: float | Callable[[np.ndarray], np.ndarray]
    margins_of: Callable[[Sample], np.ndarray]

    suits_many_classes = True

    @property
    def name(self) -> str:
        return "label confidence"

    def weights(self, sample: Sample) -> np.ndarray:
        return self._h(sample.confidence) / self.margins_of(sample)

    def in_words(self, positive: str, negative: str) -> list[str]:
        return ["Rows whose label is less certain count for less in training."]

    def notation(self) -> list[Line]:
        h = "h(u_i)" if callable(self.power) else _confidence_to(self.power)
        return [
            (
                Maths(f"{h}/r_i"),
                ", with the margin ",
                Maths("r_i"),
                " and the label's confidence ",
                Maths("u_i"),
            )
        ]

    def _h(self, confidence: np.ndarray) -> np.ndarray:
        if not callable(self.power):
            return confidence**self.power
        h = check_per_row("power(confidence)", self.power(confidence), len(confidence))
        if (np.diff(h[np.argsort(confidence)]) < -_ROUNDING * np.abs(h).max()).any():
            raise InputError(
                "power must be an increasing function, but it falls as confidence rises."
            )
        return h


@dataclass(frozen=True)
class ConfidenceMargins(Weighting):
    """A row with confidence u needs only the margin u^power."""

    power: float

    suits_many_classes = True

    @property
    def name(self) -> str:
        return "margins that follow the confidence"

    def margins(self, sample: Sample) -> np.ndarray:
        return sample.confidence**self.power

    def margin_notation(self) -> list[Line]:
        return [(Maths(_confidence_to(self.power)),)]

    def require_meaning_for_risks(self) -> None:
        raise InputError('The logistic loss has no margin. Set margin_power=0, or loss="hinge".')


@dataclass(frozen=True)
class PrintedWeight(Weighting):
    """The factor c⁻/c⁺ that Chen and Gao's equation (16) prints on the negatives."""

    ratio: float

    @property
    def name(self) -> str:
        return "the printed weight on negatives"

    def weights(self, sample: Sample) -> np.ndarray:
        return np.where(sample.y > 0, 1.0, self.ratio)

    def require_meaning_for_risks(self) -> None:
        raise InputError('as_printed=True reproduces the paper\'s hinge model. Use loss="hinge".')

    def notation(self) -> list[Line]:
        return [(Maths(f"c⁻/c⁺ = {self.ratio:g}"), " if ", Maths("y_i = −1"), ", as printed")]


def _confidence_to(power: float) -> str:
    return "u_i" if power == 1 else f"u_i^{{{power:g}}}"
