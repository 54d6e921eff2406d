"""Time and peak memory at about ten times the usual size, each case in a process of its own."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.memory import peak_memory
from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVC, PriorSVCCV, Region, load, make_scheme, save

Work = Callable[[], object]


def table(rows: int) -> tuple[pd.DataFrame, pd.Series]:
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    return X, X.x0 + random.normal(size=rows) > 0


def long_rule(_: Path) -> Work:
    """a rule of 200 comparisons, on 100,000 rows"""
    X = table(100_000)[0]
    rule = " or ".join(f"(x{at % 10} > {at / 20} and x0 < 1)" for at in range(100))
    return lambda: Region(rule).contains(X)


def large_mesh(_: Path) -> Work:
    """a fit with 10,000 mesh points and 10,000 rows"""
    return lambda: PriorSVC(make_scheme("mangasarian_wild", region="x1 > 2", points=10_000)).fit(
        *table(10_000)
    )


def many_categories(_: Path) -> Work:
    """a fit with 500 categories and 10,000 rows"""
    X, y = table(10_000)
    return lambda: PriorSVC().fit(X.assign(town=[f"t{row % 500}" for row in X.index]), y)


def large_cvxpy(_: Path) -> Work:
    """a Clarabel fit on 3,000 rows"""
    return lambda: PriorSVC(solver="clarabel").fit(*table(3000))


def large_model(folder: Path) -> Work:
    """saving and loading a model of 50,000 rows"""
    model = PriorSVC().fit(*table(50_000))
    return lambda: (save(model, folder / "model"), load(folder / "model"))


def long_formula(_: Path) -> Work:
    """a cost formula of 200 terms, on 100,000 rows"""
    X = table(100_000)[0]
    terms = ", ".join(f"abs(x{at % 10}) + {at}" for at in range(200))
    return lambda: make_scheme("lin", fn_cost=f"max({terms})").costs(X)


def many_regions(_: Path) -> Work:
    """a tuned fit with 50 regions of higher cost and 5,000 rows"""
    regions = [f"x{at % 10} > {at / 25}" for at in range(50)]
    first, *others = (make_scheme("utility", region=rule, region_cost=1.1) for rule in regions)
    return lambda: PriorSVCCV(sum(others, first)).fit(*table(5000))


def many_actions(_: Path) -> Work:
    """choosing among 50 actions with formulas for costs, on 100,000 rows"""
    model, X = PriorSVC(loss="logistic").fit(*table(1000)), table(100_000)[0]
    costs = {f"action {at}": {False: at, True: f"{(50 - at) ** 2} * abs(x1)"} for at in range(50)}
    return lambda: model.decide(X, costs=make_scheme("actions", table=costs))


def many_classes(_: Path) -> Work:
    """a tuned fit with 50 classes and 5,000 rows"""
    X = table(5000)[0]
    return lambda: PriorSVCCV().fit(X, pd.qcut(X.x0 + X.x1, 50, labels=False))


def measure(case: Callable[[Path], Work]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        work, start = case(Path(folder)), time.perf_counter()
        work()
        return {
            "case": case.__doc__,
            "seconds": round(time.perf_counter() - start, 2),
            "peak GB": round(peak_memory(), 2),
        }


if __name__ == "__main__":
    args = parse_options(__doc__)
    cases = [
        long_rule,
        large_mesh,
        many_categories,
        large_cvxpy,
        large_model,
        long_formula,
        many_regions,
        many_actions,
        many_classes,
    ]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        publish(
            pd.DataFrame(pool.map(measure, cases[: 1 if args.quick else None], 1)),
            args.out,
            "limits",
        )
