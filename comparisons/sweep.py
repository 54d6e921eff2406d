"""Fit thousands of awkward random problems, and look for faults that come with no warning.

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
import sweep_families as families
import sweep_judges as judges
from common import options, publish
from joblib import Parallel, delayed
from sweep_noise import noise
from sweep_plain import plain
from sweep_trial import Trial

PROBLEMS = 10_000
# Each family's turns in a round of seeds. The slow ones get few.
SHARES = {
    plain: 4,
    families.tuned: 1,
    families.risks: 6,
    families.directions: 3,
    families.bounds: 3,
    families.rules: 2,
    families.invariances: 3,
    families.policies: 4,
    families.caps: 3,
    families.guarantees: 6,
    families.classes: 3,
    families.numbers: 2,
    noise: 6,
}
TURNS = [family for family, share in SHARES.items() for _ in range(share)]
FAMILIES = [family.__name__ for family in SHARES]
FIELDS = ["seed", "family", "table", "model", "outcome", "seconds", "judges"]
FIELDS += ["guarantee broken", "fault", "excused", "message"]


def family_of(seed: int) -> str:
    return TURNS[seed % len(TURNS)].__name__


def trial_of(seed: int) -> Trial:
    return TURNS[seed % len(TURNS)](np.random.default_rng(seed))


def result_of(seed: int) -> dict[str, object]:
    return {"seed": seed, "family": family_of(seed)} | trial_of(seed).run()


def record(results: Iterable[dict[str, object]], path: Path) -> None:
    with path.open("a", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.DictWriter(file, FIELDS)
        if not file.tell():
            writer.writeheader()
        writer.writerows(results)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({"problems": 1, "tuned": results.model == "PriorSVCCV"})
    for outcome in ("quiet", "warned", "refused"):
        counts[outcome] = results.outcome == outcome
    counts["silent faults"] = results.fault.notna()
    table = counts.groupby(results.family).sum().reindex(FAMILIES, fill_value=0)
    table.loc["all"] = table.sum()
    return table


def guarantees_by_table(results: pd.DataFrame) -> pd.DataFrame:
    table = results.groupby("table")["guarantee broken"].agg(given="count", broken="sum")
    table.loc["all"] = table.sum()
    return table[table.given > 0].astype(int)


def complaints(results: pd.DataFrame) -> list[str]:
    found = [f"seed {row.seed}: {row.fault}" for row in results.dropna(subset="fault").itertuples()]
    for kind, given, broken in guarantees_by_table(results).itertuples():
        if complaint := judges.guarantees(broken, given, families.CONFIDENCE):
            found.append(f"{kind} tables: {complaint}")
    return found


def own_options() -> argparse.ArgumentParser:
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


if __name__ == "__main__":
    args = options(__doc__, FAMILIES, own_options())
    seeds = [seed for seed in range(*args.seeds) if family_of(seed) in args.only]
    if args.quick:  # one of each family
        seeds = list({family_of(seed): seed for seed in seeds[: len(TURNS)]}.values())
    path = args.out / "sweep_fits.csv"
    workers = Parallel(args.jobs, return_as="generator")
    record(workers(map(delayed(result_of), seeds)), path)

    results = pd.read_csv(path).drop_duplicates("seed", keep="last")
    publish(summary(results), args.out, "sweep")
    publish(guarantees_by_table(results), args.out, "sweep_guarantees")
    if found := complaints(results):
        sys.exit("\n".join(["Silent faults:", *found]))
