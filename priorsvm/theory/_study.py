"""Convergence studies: schemes × sample sizes × seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import check_count, check_number, suggestion
from priorsvm._estimators.svc import PriorSVC
from priorsvm._files.atomic import PathLike
from priorsvm._runtime.jobs import run_jobs
from priorsvm._runtime.notices import ignoring_warnings
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._journal import Cell, Journal, Record, cell_of, described
from priorsvm.theory._population import Quadrature, decision_values
from priorsvm.theory._targets import Target, standard_schemes

_Models = dict[str, BaseEstimator]
_Schemes = Sequence[str] | Mapping[str, Scheme | BaseEstimator] | None

_RULES = ("f_c", "f_q'", "f_q")
_LEAST_SIZE = 10
_PROBED_POINTS = 64  # at which a journal compares two laws or regions

# gamma is factor·(m/_BASE_SIZE)^power. By default the factor is one of these over the total
# variance of x, which gives 10 on [−1, 1] and 3 on [−1, 1]².
_BASE_SIZE = 100
_GAMMA_ON_A_LINE = 10 / 3
_GAMMA_ELSEWHERE = 2
_GAMMA_POWER = 1 / 3
_POINTS_FOR_VARIANCE = 2**14


@dataclass(frozen=True, eq=False)
class Study:
    """The outcome of `convergence_study`.

    Attributes
    ----------
    results : DataFrame
        A row for each fit: `scheme`, `m`, `seed`, the `C`, `gamma` and `duality_gap` of the fit,
        the fields of `Risks`, and `limit`, the excess utility of the scheme's own target. The
        columns `distance_<name>` give the probability of disagreeing with its `own` target, with
        `f_c`, `f_q'` and `f_q`, and with the target of each scheme in the study.
    """

    results: pd.DataFrame

    @classmethod
    def load(cls, folder: PathLike) -> Study:
        """The fits finished so far in a study's folder."""
        journal = Journal(folder)
        journal.settings()  # checks the format
        rows = journal.rows()
        return cls(pd.DataFrame([rows[cell] for cell in sorted(rows)]))

    def summary(self) -> pd.DataFrame:
        """Means over the seeds for each scheme and size, with standard errors in `<column>_se`."""
        distances = [name for name in self.results if name.startswith("distance_")]
        measures = ["excess_utility", *distances]
        groups = self.results.groupby(["scheme", "m"], sort=False)
        means = groups[["limit", *measures]].mean()
        errors = groups[measures].sem().add_suffix("_se")
        columns = ["limit"]
        for measure in measures:
            columns += [measure, f"{measure}_se"]
        return means.join(errors)[columns]

    def rates(self) -> pd.DataFrame:
        """For each scheme, the exponents p in m^p that best fit two means, with jackknife errors.

        They are for the excess utility, which tends to 0 only if the target is f_q, and for the
        distance to the scheme's own target.
        """
        rows = {}
        for scheme, fits in self.results.groupby("scheme", sort=False):
            row = {}
            for measure in ("excess_utility", "distance_own"):
                by_seed = fits.pivot(index="seed", columns="m", values=measure)
                row[f"{measure}_rate"] = _rate(by_seed)
                row[f"{measure}_rate_se"] = _jackknife_error(by_seed)
            rows[scheme] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("scheme")


def _rate(by_seed: pd.DataFrame) -> float:
    """The slope of log mean against log m, from a row for each seed and a column for each m."""
    means = by_seed.mean()
    means = means[means > 0]
    if len(means) < 2:
        return np.nan
    slope, _ = np.polyfit(np.log(means.index.astype(float)), np.log(means), 1)
    return slope


def _jackknife_error(by_seed: pd.DataFrame) -> float:
    """The standard error of `_rate`, from leaving out one seed at a time."""
    rates = [_rate(by_seed.drop(seed)) for seed in by_seed.index]
    return float(np.sqrt((len(rates) - 1) * np.var(rates)))


def convergence_study(
    distribution: str | Distribution,
    schemes: _Schemes = None,
    *,
    sizes: Sequence[int] = (100, 400, 1600, 6400),
    seeds: int = 10,
    C: tuple[float, float] = (2.0, 0.75),
    gamma: tuple[float, float] | None = None,
    points: int = 2**16,
    folder: PathLike | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Study:
    """Fit each scheme on growing samples, and measure what it tends to.

    All schemes see the same samples. The numbers do not depend on `n_jobs`.

    Parameters
    ----------
    distribution : str or Distribution
    schemes : list of str, or dict, optional
        Names from `standard_schemes`, which is the default; or a dict from your own names to
        schemes, or to priorsvm classifiers whose `C` and `gamma` the schedule then sets.
    sizes : sequence of int
    seeds : int
    C : (factor, power)
        The papers' C is factor·m^power; the estimator gets that divided by m. Convergence needs a
        power between 0 and 1.
    gamma : (factor, power), optional
        gamma is factor·(m/100)^power, on unscaled x. The default power is 1/3, and the default
        factor 10 on [−1, 1] and 3 on [−1, 1]², adjusted to the spread of x elsewhere.
    points : int
        For the integrals.
    folder : path, optional
        Keep each finished fit there. Running again resumes, also with more sizes or seeds.
    n_jobs : int, optional
        Workers for joblib; -1 is all cores.
    verbose : bool
        Show progress.
    """
    distribution = as_distribution(distribution)
    models = _models(distribution, schemes)
    sizes = sorted({check_count("Each of sizes", size, at_least=_LEAST_SIZE) for size in sizes})
    if not sizes:
        raise InputError("sizes is empty. Give at least one sample size.")
    design = _Design(
        distribution,
        models,
        C=_factor_and_power("C", C),
        gamma=_factor_and_power("gamma", gamma or _default_gamma(distribution)),
        points=points,
    )
    seeds = check_count("seeds", seeds)
    cells = [(name, m, seed) for name in models for m in sizes for seed in range(seeds)]

    journal = None
    done: dict[Cell, Record] = {}
    if folder is not None:
        journal = Journal(folder)
        journal.begin(design.settings())
        done = journal.rows()

    # One job draws a sample, and fits every scheme that still lacks it.
    waiting: dict[tuple[int, int], list[str]] = {}
    for name, m, seed in cells:
        if (name, m, seed) not in done:
            waiting.setdefault((m, seed), []).append(name)
    jobs = [delayed(_fit_sample)(design, names, m, seed) for (m, seed), names in waiting.items()]
    for rows in run_jobs(jobs, n_jobs, "Samples" if verbose else None):
        for row in rows:
            done[cell_of(row)] = row
            if journal:
                journal.add(row)
    return Study(pd.DataFrame([done[cell] for cell in cells]))


@dataclass(frozen=True, eq=False)
class _Design:
    """All that decides a fit's result, except its size and seed."""

    distribution: Distribution
    models: _Models
    C: tuple[float, float]
    gamma: tuple[float, float]
    points: int

    def C_at(self, m: int) -> float:
        """The estimator's C, which is the papers' divided by m."""
        factor, power = self.C
        return factor * m ** (power - 1)

    def gamma_at(self, m: int) -> float:
        factor, power = self.gamma
        return factor * (m / _BASE_SIZE) ** power

    def settings(self) -> Record:
        """What a journal keeps, to know this study again."""
        probe = self.distribution._spread(_PROBED_POINTS)
        models = sorted(self.models.items())
        return {
            "distribution": self.distribution.name,
            "law": described(self.distribution, probe),
            "points": int(self.points),
            "schemes": [[name, described(model, probe)] for name, model in models],
            "C": list(self.C),
            "gamma": list(self.gamma),
        }


def _factor_and_power(name: str, schedule: tuple[float, float]) -> tuple[float, float]:
    if np.shape(schedule) != (2,):
        raise InputError(f"{name} must be a pair (factor, power); got {schedule!r}.")
    factor = check_number(f"The factor of {name}", schedule[0], above=0)
    power = check_number(f"The power of {name}", schedule[1])
    return factor, power


def _default_gamma(distribution: Distribution) -> tuple[float, float]:
    X = distribution._spread(_POINTS_FOR_VARIANCE)
    covariance = np.atleast_2d(np.cov(X.T, aweights=distribution._density(X)))
    at_unit_variance = _GAMMA_ON_A_LINE if distribution.dimension == 1 else _GAMMA_ELSEWHERE
    factor = at_unit_variance / np.trace(covariance)
    return float(f"{factor:.2g}"), _GAMMA_POWER


def _models(distribution: Distribution, schemes: _Schemes) -> _Models:
    """An unfitted classifier under each name."""
    if not isinstance(schemes, Mapping):
        schemes = _standard_by_name(distribution, schemes)
    reserved = ("own", *_RULES)  # they name columns of distances already
    if not schemes or not all(isinstance(name, str) and name not in reserved for name in schemes):
        raise InputError(
            f"schemes needs at least one entry, under text names other than 'own' and {_RULES}."
        )
    models = {}
    for name, given in schemes.items():
        model = PriorSVC(given) if isinstance(given, Scheme) else given
        if not (hasattr(model, "scheme") and hasattr(model, "C")):
            raise InputError(
                f"schemes[{name!r}] must be a Scheme, a PriorSVC or an OnlinePriorSVC."
            )
        models[name] = model
    return models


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


def _fit_sample(design: _Design, names: list[str], m: int, seed: int) -> list[Record]:
    """Draw one sample, and give a row of `Study.results` for each of the named models."""
    distribution = design.distribution
    quadrature = Quadrature(distribution, design.points)
    rules = {rule: rule for rule in _RULES}
    rules |= {name: model.scheme for name, model in design.models.items()}
    targets = {
        name: Target(distribution, rule).decision_function(quadrature.X)
        for name, rule in rules.items()
    }
    X, y, confidence = distribution.sample(m, seed=[m, seed])
    C = design.C_at(m)
    gamma = design.gamma_at(m)

    rows = []
    for name in names:
        model = clone(design.models[name]).set_params(C=C, gamma=gamma, standardize=False)
        if len(set(y)) == 1:  # every minimiser then answers that class
            F = np.full(len(quadrature.X), float(y[0]))
        else:
            _fit(model, X, y, confidence)
            F = decision_values(model, quadrature.X)
        row = {
            "scheme": name,
            "m": m,
            "seed": seed,
            "C": C,
            "gamma": gamma,
            "duality_gap": getattr(model, "duality_gap_", None),
            **asdict(quadrature.risks(F)),
            "limit": quadrature.risks(targets[name]).excess_utility,
        }
        for label, target in {"own": targets[name], **targets}.items():
            row[f"distance_{label}"] = quadrature.mean((F >= 0) != (target >= 0))
        rows.append(row)
    return rows


def _fit(model: BaseEstimator, X: np.ndarray, y: np.ndarray, confidence: np.ndarray) -> None:
    """Fit with the confidences if the scheme uses them. A small sample may well miss a region."""
    uses_confidence = getattr(model.scheme, "uses_confidence", model.scheme == "wu_srihari")
    with ignoring_warnings(".*matches no training row", KnowledgeWarning):
        model.fit(X, y, confidence=confidence if uses_confidence else None)
