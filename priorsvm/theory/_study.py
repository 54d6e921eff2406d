"""Convergence studies: schemes × sample sizes × seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import check_count, check_number, suggestion
from priorsvm._data.frames import as_pandas
from priorsvm._estimators.svc import PriorSVC
from priorsvm._files.atomic import PathLike
from priorsvm._language.region import Region
from priorsvm._runtime.jobs import run_jobs
from priorsvm._runtime.notices import ignoring_warnings
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._journal import Journal
from priorsvm.theory._population import Quadrature, decision_values
from priorsvm.theory._targets import Target, standard_schemes

_RULES = ("f_c", "f_q'", "f_q")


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
        journal.settings()
        rows = journal.rows()
        return cls(pd.DataFrame([rows[cell] for cell in sorted(rows)]))

    def summary(self) -> pd.DataFrame:
        """Means over the seeds for each scheme and size, with standard errors in `<column>_se`."""
        names = ["excess_utility", *(name for name in self.results if name.startswith("distance_"))]
        groups = self.results.groupby(["scheme", "m"], sort=False)
        summary = groups[["limit", *names]].mean().join(groups[names].sem().add_suffix("_se"))
        return summary[["limit", *(name + end for name in names for end in ("", "_se"))]]

    def rates(self) -> pd.DataFrame:
        """For each scheme, the exponents p in m^p that best fit two means, with jackknife errors.

        They are for the excess utility, which tends to 0 only if the target is f_q, and for the
        distance to the scheme's own target.
        """
        rows = {}
        for scheme, fits in self.results.groupby("scheme", sort=False):
            rows[scheme] = {
                name + end: value
                for name in ("excess_utility", "distance_own")
                for end, value in zip(
                    ("_rate", "_rate_se"),
                    _rate(fits.pivot(index="seed", columns="m", values=name)),
                    strict=True,
                )
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("scheme")


def _rate(by_seed: pd.DataFrame) -> tuple[float, float]:
    def slope(table: pd.DataFrame) -> float:
        means = table.mean()
        means = means[means > 0]
        return (
            np.polyfit(np.log(means.index.astype(float)), np.log(means), 1)[0]
            if len(means) > 1
            else np.nan
        )

    without = [slope(by_seed.drop(seed)) for seed in by_seed.index]
    return slope(by_seed), float(np.sqrt((len(without) - 1) * np.var(without)))


def convergence_study(
    distribution: str | Distribution,
    schemes: Sequence[str] | Mapping[str, Any] | None = None,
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
    sizes = sorted({check_count("Each of sizes", size, at_least=10) for size in sizes})
    if not sizes:
        raise InputError("sizes is empty. Give at least one sample size.")
    schedule = {"C": _pair("C", C), "gamma": _pair("gamma", gamma or _default_gamma(distribution))}
    cells = [
        (name, m, seed)
        for name in models
        for m in sizes
        for seed in range(check_count("seeds", seeds))
    ]
    journal, done = None if folder is None else Journal(folder), {}
    if journal:
        probe = distribution._spread(64)
        journal.begin(
            {
                "distribution": distribution.name,
                "law": _described(distribution, probe),
                "points": int(points),
            }
            | {
                "schemes": [
                    [name, _described(model, probe)] for name, model in sorted(models.items())
                ],
                **schedule,
            }
        )
        done = journal.rows()
    samples: dict[tuple[int, int], list[str]] = {}
    for name, m, seed in cells:
        if (name, m, seed) not in done:
            samples.setdefault((m, seed), []).append(name)
    jobs = [
        delayed(_fit_sample)(distribution, models, names, m, seed, schedule, points)
        for (m, seed), names in samples.items()
    ]
    for rows in run_jobs(jobs, n_jobs, "Samples" if verbose else None):
        for row in rows:
            done[row["scheme"], row["m"], row["seed"]] = row
            if journal:
                journal.add(row)
    return Study(pd.DataFrame([done[cell] for cell in cells]))


def _pair(name: str, schedule: Any) -> list[float]:
    if np.shape(schedule) != (2,):
        raise InputError(f"{name} must be a pair (factor, power); got {schedule!r}.")
    return [
        check_number(f"The factor of {name}", schedule[0], above=0),
        check_number(f"The power of {name}", schedule[1]),
    ]


def _default_gamma(distribution: Distribution) -> tuple[float, float]:
    X = distribution._spread(2**14)
    variance = np.trace(np.atleast_2d(np.cov(X.T, aweights=distribution._density(X))))
    return float(f"{(10 / 3 if distribution.dimension == 1 else 2) / variance:.2g}"), 1 / 3


def _models(distribution: Distribution, schemes: Any) -> dict[str, Any]:
    if not isinstance(schemes, Mapping):
        known = standard_schemes(distribution)
        names = (
            list(known) if schemes is None else [schemes] if isinstance(schemes, str) else schemes
        )
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise InputError(
                    f"{name!r} is not a standard scheme of this distribution. "
                    f"{suggestion(str(name), list(known))} Give schemes of your own as a "
                    "dict of names."
                )
        schemes = {name: known[name] for name in names}
    if not schemes or not all(
        isinstance(name, str) and name not in ("own", *_RULES) for name in schemes
    ):
        raise InputError(
            f"schemes needs at least one entry, under text names other than 'own' and {_RULES}."
        )
    models = {
        name: PriorSVC(given) if isinstance(given, Scheme) else given
        for name, given in schemes.items()
    }
    for name, model in models.items():
        if not (hasattr(model, "scheme") and hasattr(model, "C")):
            raise InputError(
                f"schemes[{name!r}] must be a Scheme, a PriorSVC or an OnlinePriorSVC."
            )
    return models


def _described(value: Any, probe: np.ndarray) -> Any:
    """JSON that changes when a setting does. A function is known by its values."""
    if isinstance(value, Distribution):
        law = [
            value._eta(probe),
            value._density(probe),
            value.bounds,
            value.confidence,
            value.scheme,
        ]
        return _described(law, probe)
    if isinstance(value, BaseEstimator):
        return {"class": type(value).__name__} | _described(value.get_params(deep=False), probe)
    if isinstance(value, dict):
        return {
            key: Region(item).g(probe).tolist()
            if key == "region" and item is not None
            else _described(item, probe)
            for key, item in value.items()
        }
    value = as_pandas(value)
    if isinstance(value, list | tuple | np.ndarray | pd.DataFrame):
        return [
            _described(item, probe)
            for item in (value if isinstance(value, list | tuple) else np.asarray(value).tolist())
        ]
    if isinstance(value, np.generic):
        return value.item()
    if callable(value):
        code = getattr(value, "__code__", None)
        return repr((code.co_names, code.co_consts)) if code else type(value).__name__
    return value if isinstance(value, str | int | float | None) else str(value)


def _fit_sample(
    distribution: Distribution,
    models: dict[str, Any],
    names: list[str],
    m: int,
    seed: int,
    schedule: dict[str, list[float]],
    points: int,
) -> list[dict[str, Any]]:
    quadrature = Quadrature(distribution, points)
    rules = {rule: rule for rule in _RULES} | {name: model.scheme for name, model in models.items()}
    targets = {
        name: Target(distribution, rule).decision_function(quadrature.X)
        for name, rule in rules.items()
    }
    X, y, confidence = distribution.sample(m, seed=[m, seed])
    C = schedule["C"][0] * m ** (schedule["C"][1] - 1)
    gamma = schedule["gamma"][0] * (m / 100) ** schedule["gamma"][1]
    rows = []
    for name in names:
        model = clone(models[name]).set_params(C=C, gamma=gamma, standardize=False)
        if len(set(y)) == 1:  # every minimiser then answers that class
            F = np.full(len(quadrature.X), float(y[0]))
        else:
            uses_confidence = getattr(model.scheme, "uses_confidence", model.scheme == "wu_srihari")
            with ignoring_warnings(".*matches no training row", KnowledgeWarning):
                model.fit(X, y, confidence=confidence if uses_confidence else None)
            F = decision_values(model, quadrature.X)
        row = {"scheme": name, "m": m, "seed": seed, "C": C, "gamma": gamma}
        row |= {"duality_gap": getattr(model, "duality_gap_", None), **asdict(quadrature.risks(F))}
        row["limit"] = quadrature.risks(targets[name]).excess_utility
        for label, target in {"own": targets[name], **targets}.items():
            row[f"distance_{label}"] = quadrature.mean((F >= 0) != (target >= 0))
        rows.append(row)
    return rows
