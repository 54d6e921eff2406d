"""Convergence studies: schemes × sample sizes × seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from joblib import delayed

from priorsvm._data.checks import check_choice, check_count, check_number
from priorsvm._io.filesystem import PathLike
from priorsvm._io.table_writer import PaperTable
from priorsvm._parallel import run_jobs
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._entrants import (
    RULES,
    Models,
    Schemes,
    fit,
    follows_schedule,
    models_of,
    seeded,
)
from priorsvm.theory._journal import Cell, Journal, Record, cell_of, described
from priorsvm.theory._limits import UnknownLimit, can_reach_any_rule
from priorsvm.theory._population import Quadrature, decision_values
from priorsvm.theory._tables import table_of_means, table_of_rates
from priorsvm.theory._targets import Target

_Targets = dict[str, np.ndarray | None]  # values at the points of a quadrature, if they are known

_LEAST_SIZE = 10
_SAME_LIMIT = 1e-6  # machines differ in rounding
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
        `f_c`, `f_q'` and `f_q`, and with the target of each scheme in the study. A target that no
        formula gives leaves these empty. So is `limit` if the fits need not reach their target,
        as with a linear kernel or landmarks.
    """

    results: pd.DataFrame

    @classmethod
    def load(cls, folder: PathLike) -> Study:
        """The fits finished so far in a study's folder."""
        journal = Journal(folder)
        journal.settings()  # checks the format
        rows = journal.rows()
        return cls(_as_frame([rows[cell] for cell in sorted(rows)]))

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

    def to_latex(self, measure: str = "excess_utility", *, decimals: int | None = None) -> str:
        """A `tabular` of mean ± standard error, by scheme and size. It needs the package booktabs.

        Parameters
        ----------
        measure : str
            "excess_utility", which is followed by its limit; a `distance_` column; or "rates".
        decimals : int, optional
            By default, enough for two digits of a typical standard error.
        """
        return self._table(measure, decimals).latex()

    def to_markdown(self, measure: str = "excess_utility", *, decimals: int | None = None) -> str:
        """The table of `to_latex`, in Markdown."""
        return self._table(measure, decimals).markdown()

    def _table(self, measure: str, decimals: int | None) -> PaperTable:
        summary = self.summary()
        measures = [name for name in summary if f"{name}_se" in summary]
        if check_choice("measure", measure, [*measures, "rates"]) == "rates":
            return table_of_rates(self.rates(), decimals)
        return table_of_means(summary, measure, decimals)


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
    schemes: Schemes = None,
    *,
    sizes: Sequence[int] = (100, 400, 1600, 6400),
    seeds: int = 10,
    C: tuple[float, float] = (2.0, 0.75),
    gamma: tuple[float, float] | None = None,
    kernel: KernelLike = "rbf",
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
        schemes or scikit-learn classifiers. `C` and `gamma`, below, replace those of a `PriorSVC`
        or an `OnlinePriorSVC`. Other classifiers are fitted as given, on the labels ±1.
    sizes : sequence of int
    seeds : int
    C : (factor, power)
        The papers' C is factor·m^power; the estimator gets that divided by m. Convergence needs a
        power between 0 and 1.
    gamma : (factor, power), optional
        gamma is factor·(m/100)^power, on unscaled x. The default power is 1/3, and the default
        factor 10 on [−1, 1] and 3 on [−1, 1]², adjusted to the spread of x elsewhere.
    kernel : str or Kernel
        For the schemes, as in `PriorSVC`. With "region", each sees its own regions, if it has any.
        A `Kernel` keeps its own gamma.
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
    models = models_of(distribution, schemes, kernel)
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
        done = _still_right(journal.rows(), design)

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
    return Study(_as_frame([done[cell] for cell in cells]))


def _as_frame(rows: list[Record]) -> pd.DataFrame:
    """The rows, with NaN for what is unknown. JSON has only null for that."""
    frame = pd.DataFrame(rows)
    may_be_unknown = [name for name in frame if name == "limit" or name.startswith("distance_")]
    return frame.astype(dict.fromkeys(may_be_unknown, float))


def _still_right(rows: dict[Cell, Record], design: _Design) -> dict[Cell, Record]:
    """The stored fits, less all on a sample where an earlier release stored a wrong limit."""
    if not rows:
        return rows
    quadrature = Quadrature(design.distribution, design.points)
    limits = design.limits(quadrature, design.targets(quadrature))

    def is_right(row: Record) -> bool:
        stored = row.get("limit")
        limit = limits.get(row["scheme"])
        if stored is None or limit is None:
            return stored is limit
        return abs(stored - limit) <= _SAME_LIMIT

    outdated = {(m, seed) for (_, m, seed), row in rows.items() if not is_right(row)}
    return {cell: row for cell, row in rows.items() if cell[1:] not in outdated}


@dataclass(frozen=True, eq=False)
class _Design:
    """All that decides a fit's result, except its size and seed."""

    distribution: Distribution
    models: Models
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

    def targets(self, quadrature: Quadrature) -> _Targets:
        """The three best rules, and what each model aims at."""
        targets: _Targets = {}
        for name, rule in ({rule: rule for rule in RULES} | self.models).items():
            try:
                targets[name] = Target(self.distribution, rule).decision_function(quadrature.X)
            except UnknownLimit:
                targets[name] = None
        return targets

    def limits(self, quadrature: Quadrature, targets: _Targets) -> dict[str, float]:
        """The excess utility of the target, for each model that is known to reach it."""
        _, power_of_C = self.C
        return {
            name: quadrature.risks(target).excess_utility
            for name, model in self.models.items()
            if (target := targets[name]) is not None
            and follows_schedule(model)
            and can_reach_any_rule(model)
            and 0 < power_of_C < 1
        }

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


def _fit_sample(design: _Design, names: list[str], m: int, seed: int) -> list[Record]:
    """Draw one sample, and give a row of `Study.results` for each of the named models."""
    distribution = design.distribution
    quadrature = Quadrature(distribution, design.points)
    targets = design.targets(quadrature)
    limits = design.limits(quadrature, targets)
    X, y, confidence = distribution.sample(m, seed=[m, seed])
    schedule = {"C": design.C_at(m), "gamma": design.gamma_at(m)}

    rows = []
    for name in names:
        model = seeded(design.models[name], seed)
        is_scheduled = follows_schedule(model)
        if is_scheduled:
            model.set_params(**schedule, standardize=False)
        if len(set(y)) == 1:  # every minimiser then answers that class
            F = np.full(len(quadrature.X), float(y[0]))
        else:
            fit(model, X, y, confidence)
            F = decision_values(model, quadrature.X)
        row = {
            "scheme": name,
            "m": m,
            "seed": seed,
            **(schedule if is_scheduled else dict.fromkeys(schedule)),
            "duality_gap": getattr(model, "duality_gap_", None),
            **asdict(quadrature.risks(F)),
            "limit": limits.get(name),
        }
        for label, target in {"own": targets[name], **targets}.items():
            distance = None if target is None else quadrature.mean((F >= 0) != (target >= 0))
            row[f"distance_{label}"] = distance
        rows.append(row)
    return rows
