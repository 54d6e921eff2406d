"""The laboratory: distributions with known answers, targets, convergence studies and bounds."""

from priorsvm.theory._approximation import approximation_error, k_functional
from priorsvm.theory._ball import minimise_in_ball, rademacher_average
from priorsvm.theory._bounds import (
    ErrorSplit,
    comparison_inequality,
    error_split,
    finite_sample_bound,
    norm_bound,
    offset_bound,
    pointwise_minimiser,
    projection,
    rkhs_norm,
    separable_bound,
)
from priorsvm.theory._discrepancy import discrepancy_principle
from priorsvm.theory._distributions import Distribution, make_distribution
from priorsvm.theory._population import Risks, disagreement, population_risks
from priorsvm.theory._regularisation import population_solution, regularisation_error
from priorsvm.theory._study import Study, convergence_study
from priorsvm.theory._targets import GrowingMesh, Target, standard_schemes

__all__ = [
    "Distribution",
    "ErrorSplit",
    "GrowingMesh",
    "Risks",
    "Study",
    "Target",
    "approximation_error",
    "comparison_inequality",
    "convergence_study",
    "disagreement",
    "discrepancy_principle",
    "error_split",
    "finite_sample_bound",
    "k_functional",
    "make_distribution",
    "minimise_in_ball",
    "norm_bound",
    "offset_bound",
    "pointwise_minimiser",
    "population_risks",
    "population_solution",
    "projection",
    "rademacher_average",
    "regularisation_error",
    "rkhs_norm",
    "separable_bound",
    "standard_schemes",
]
