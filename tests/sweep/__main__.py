"""Fit thousands of difficult random problems, and look for faults that come with no warning.

A seed fixes the problem, and its remainder the family. Results are added to sweep_fits.csv as they
come, and the summary covers the latest result of each seed there. So a run can be made in parts.
"""

import argparse
import csv
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from comparisons.command_line import parse_options, publish
from tests.sweep import additions, checks, families, targets
from tests.sweep.consistency import add_consistency_checks
from tests.sweep.problems import SweepProblem

# By the name that `--only` takes: the function, and its number of seeds in each cycle of seeds.
# The slow families get few. A change here changes the problem that every seed stands for.
FAMILIES = {
    "plain": (families.plain, 4),
    "tuned": (families.tuned, 1),
    "probabilities": (families.probabilities, 6),
    "monotone": (families.monotonic_constraints, 3),
    "bounds": (families.probability_bounds, 3),
    "rules": (families.rules, 2),
    "invariances": (families.invariances, 3),
    "policies": (families.policies, 4),
    "rate_limits": (families.rate_constraints, 3),
    "guarantees": (families.guarantees, 6),
    "classes": (families.multiclass, 3),
    "numbers": (targets.regression, 2),
    "noise": (families.noise, 6),
    "beliefs": (families.beliefs, 4),
    "numbers_with_knowledge": (targets.regression_with_knowledge, 4),
    "ordered": (targets.ordered_classes, 4),
    "additions": (additions.additions, 4),
}
PROBLEMS = 30_000
CYCLE = [name for name, (_, n_seeds) in FAMILIES.items() for _ in range(n_seeds)]
FIELDS = ["seed", "family", "table", "model", "outcome", "seconds", "checks"]
FIELDS += ["guarantee broken", "fault", "excused", "message"]


def family_of(seed: int) -> str:
    return CYCLE[seed % len(CYCLE)]


def problem_of(seed: int) -> SweepProblem:
    draw, _ = FAMILIES[family_of(seed)]
    random = np.random.default_rng(seed)
    problem = draw(random)
    add_consistency_checks(problem, random.spawn(1)[0])  # which leaves the family's own draws alone
    return problem


def result_of(seed: int) -> dict[str, object]:
    return {"seed": seed, "family": family_of(seed)} | problem_of(seed).run()


def append_results(results: Iterable[dict[str, object]], path: Path) -> None:
    with path.open("a", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.DictWriter(file, FIELDS)
        if not file.tell():
            writer.writeheader()
        writer.writerows(results)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({"problems": 1, "tuned": results.model.str.endswith("CV")})
    for outcome in ("quiet", "warned", "refused"):
        counts[outcome] = results.outcome == outcome
    counts["silent faults"] = results.fault.notna()
    table = counts.groupby(results.family).sum().reindex(list(FAMILIES), fill_value=0)
    table.loc["all"] = table.sum()
    return table


def guarantees_by_table(results: pd.DataFrame) -> pd.DataFrame:
    table = results.groupby("table")["guarantee broken"].agg(given="count", broken="sum")
    table.loc["all"] = table.sum()
    return table[table.given > 0].astype(int)


def failures(results: pd.DataFrame) -> list[str]:
    found = [f"seed {row.seed}: {row.fault}" for row in results.dropna(subset="fault").itertuples()]
    for kind, given, broken in guarantees_by_table(results).itertuples():
        if failure := checks.guarantee_failure_rate(broken, given, families.CONFIDENCE):
            found.append(f"{kind} tables: {failure}")
    return found


def seed_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "--seeds",
        nargs=2,
        type=int,
        default=[0, PROBLEMS],
        metavar=("FIRST", "END"),
        help=f"run from FIRST up to, but not including, END; default: 0 {PROBLEMS}",
    )
    return parser


def main() -> None:
    args = parse_options(__doc__, list(FAMILIES), seed_options())
    seeds = [seed for seed in range(*args.seeds) if family_of(seed) in args.only]
    if args.quick:  # one of each family
        seeds = list({family_of(seed): seed for seed in seeds[: len(CYCLE)]}.values())
    path = args.out / "sweep_fits.csv"
    workers = Parallel(args.jobs, return_as="generator")
    append_results(workers(map(delayed(result_of), seeds)), path)

    results = pd.read_csv(path).drop_duplicates("seed", keep="last")
    publish(summary(results), args.out, "sweep")
    publish(guarantees_by_table(results), args.out, "sweep_guarantees")
    if found := failures(results):
        sys.exit("\n".join(["Silent faults:", *found]))


if __name__ == "__main__":
    main()
