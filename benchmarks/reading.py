"""Reading large CSV files beside `pandas.read_csv`, and the memory that `predict` needs."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import priorsvm
from comparisons.command_line import parse_options, publish
from priorsvm.files import read_table

REPEATS = 7
PEAK_OF_A_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
COPIES = 5  # of the table, in the file for `predict`


def tables(rows: int) -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    return {
        "three decimals": numbers.round(3),
        "every digit": numbers,
        "whole numbers": (1000 * numbers).astype(int),
        "5% gaps": numbers.round(3).mask(random.random(numbers.shape) < 0.05),
        "three text columns": numbers.round(2).assign(
            x7=random.choice(["north", "south west", "east"], rows),
            x8=random.choice(["yes", "no"], rows),
            x9=random.choice([f"town {at}" for at in range(500)], rows),
        ),
    }


def seconds(reader: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    reader(path)
    return time.perf_counter() - start


def reading(name: str, table: pd.DataFrame, path: Path, repeats: int) -> dict[str, object]:
    table.to_csv(path, index=False)
    pairs = [(seconds(read_table, path), seconds(pd.read_csv, path)) for _ in range(repeats)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    return {"cells": name, "seconds": round(ours, 2), "times pandas": round(ours / theirs, 1)}


def predicting(table: pd.DataFrame, folder: Path) -> dict[str, object]:
    """With a capacity, which needs the most memory."""
    training = table[:2000]
    model = priorsvm.PriorSVC(loss="logistic").fit(training, training.x0 > training.x1**2)
    priorsvm.save(model, folder / "model")
    for copy in range(COPIES):
        table.to_csv(folder / "new.csv", index=False, header=not copy, mode="a")
    # A process inherits its parent's peak, so a small one stands in between.
    command = [sys.executable, "-m", "priorsvm", "predict", "model", "new.csv", "--out", "out.csv"]
    start = time.perf_counter()
    kilobytes = subprocess.check_output(
        [sys.executable, "-c", PEAK_OF_A_CHILD, *command, "--capacity", "1%"], cwd=folder
    )
    return {
        "rows": COPIES * len(table),
        "seconds": round(time.perf_counter() - start),
        "peak GB": round(int(kilobytes) / 1e6, 2),
    }


if __name__ == "__main__":
    args = parse_options(__doc__)
    cases = tables(2000 if args.quick else 1_000_000)
    repeats = 1 if args.quick else REPEATS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        found = [reading(*case, folder / "table.csv", repeats) for case in cases.items()]
        publish(pd.DataFrame(found), args.out, "reading")
        publish(pd.DataFrame([predicting(cases["every digit"], folder)]), args.out, "predicting")
