"""How often a guarantee fails, and its false positive rate, over simulated training sets.

Three columns are normal about 0 for negatives, and about (1.5, 0.5, 0) for positives. In the
other designs, rows with a low first column stand for five: in a survey they are sampled five times
less often, and in groups they come five times. Those are the positives that are hard to detect.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import norm, qmc

from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVCCV, make_scheme

SHIFT = np.array([1.5, 0.5, 0])
MAX_FN_RATE = 0.05
POPULATION = norm.ppf(qmc.Sobol(3, seed=0).random(2**14))
SCHEMES = {
    "guarantee": make_scheme("guarantee", mistake="miss", cap=MAX_FN_RATE, confidence=0.9),
    "rate_limit": make_scheme("rate_limit", mistake="miss", cap=MAX_FN_RATE),
}
DESIGNS = ["independent", "survey weights", "groups"]


def represented_rows(X: np.ndarray) -> np.ndarray:
    return np.where(X[:, 0] < 0.5, 5, 1)


def sample(design: str, rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The arguments of `fit`, with so many independent rows or groups."""
    y = random.random(5 * rows) < 0.3
    X = random.normal(y[:, None] * SHIFT)
    if design == "independent":
        return {"X": X[:rows], "y": y[:rows]}
    kept = np.flatnonzero(random.random(len(y)) < 1 / represented_rows(X))[:rows]
    X, y = X[kept], y[kept]
    if design == "survey weights":
        return {"X": X, "y": y, "sample_weight": 137.5 * represented_rows(X)}
    groups = np.arange(len(y)).repeat(represented_rows(X))
    return {"X": random.normal(X[groups], 0.001), "y": y[groups], "groups": groups}


def rates(name: str, design: str, rows: int, seed: int) -> tuple[float, float]:
    """The population's false negative and false positive rates under one fit."""
    model = PriorSVCCV(SCHEMES[name]).fit(**sample(design, rows, np.random.default_rng(seed)))
    return 1 - model.predict(POPULATION + SHIFT).mean(), model.predict(POPULATION).mean()


def summary(name: str, design: str, rows: int, sets: int) -> dict[str, object]:
    jobs = (delayed(rates)(name, design, rows, seed) for seed in range(sets))
    fn_rates, fp_rates = np.transpose(Parallel(args.jobs)(jobs))
    return {
        "scheme": name,
        "design": design,
        "rows": rows,
        "training sets": sets,
        "share above the cap": np.mean(fn_rates > MAX_FN_RATE),
        "mean miss rate": fn_rates.mean(),
        "mean false-alarm rate": fp_rates.mean(),
    }


if __name__ == "__main__":
    args = parse_options(__doc__, DESIGNS)
    lines = [
        (name, "independent", *size) for size in ((400, 1000), (4000, 200)) for name in SCHEMES
    ]
    lines += [("guarantee", design, 600, 1000) for design in DESIGNS[1:]]
    lines = [line for line in lines if line[1] in args.only]
    if args.quick:
        lines = [(name, design, rows, 1) for name, design, rows, _ in lines if rows < 1000]
    table = pd.DataFrame([summary(*line) for line in lines])
    publish(table.round(3), args.out, "guarantee")
    best = norm.sf(np.linalg.norm(SHIFT) + norm.ppf(MAX_FN_RATE))
    print(f"At {MAX_FN_RATE:.0%} false negatives, the least false positive rate is {best:.1%}.")
