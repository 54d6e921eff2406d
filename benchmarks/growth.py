"""How the time and memory of PriorSVCCV grow with the rows, each fit in a process of its own."""

import multiprocessing
import time

import numpy as np
import pandas as pd

from benchmarks.memory import peak_memory
from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVCCV, make_scheme


def table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """20 numeric and 2 categorical columns, with thresholds, products and smooth effects."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(rows, 20))).add_prefix("x")
    X["town"] = random.choice(list("abcdefghijklmnop"), rows)
    X["plan"] = random.choice(["basic", "plus", "full"], rows)
    log_odds = (
        X.x0
        + 2 * (X.x1 > 0.5) * (X.x2 > 0)
        + np.sin(2 * X.x3)
        + X.x4 * X.x5
        + (X.town < "e") * (X.plan == "basic")
    )
    return X, (log_odds - 2 > random.logistic(size=rows)).to_numpy()


def measure(rows: int, constrained: bool) -> dict[str, object]:
    model = PriorSVCCV(
        make_scheme("monotone", column=["x0", "x1", "x2"]) if constrained else "original"
    )
    model.fit(*table(2000))  # load the compiled code outside the timing
    X, y = table(rows)
    start = time.perf_counter()
    model.fit(X, y)
    return {
        "monotonic constraints": 3 * constrained,
        "rows": rows,
        "seconds": round(time.perf_counter() - start, 1),
        "peak GB": round(peak_memory(), 2),
    }


if __name__ == "__main__":
    args = parse_options(__doc__)
    sizes = (2000, 4000) if args.quick else (20_000, 200_000)
    cases = [(rows, constrained) for constrained in (False, True) for rows in sizes]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = pd.DataFrame(pool.starmap(measure, cases, 1))
    steps = np.log(results[["rows", "seconds"]]).groupby(results["monotonic constraints"]).diff()
    results["power of rows"] = (steps.seconds / steps.rows).round(2)
    publish(results, args.out, "growth")
