"""Beyond one batch: a stream of 200,000 rows, and five million rows on Dask workers."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from benchmarks.memory import peak_memory
from comparisons.command_line import parse_options, publish
from priorsvm import OnlinePriorSVC, PriorSVC, make_scheme
from priorsvm.theory import make_distribution, population_risks


def stream() -> pd.DataFrame:
    vee = make_distribution("vee")
    model, rows = OnlinePriorSVC(vee.scheme, gamma=10), []
    OnlinePriorSVC().partial_fit(*vee.sample(100, seed=0)[:2])  # compile first
    tracemalloc.start()
    for batch in range(1, 3 if args.quick else 201):
        tracemalloc.reset_peak()
        model.partial_fit(*vee.sample(1000, seed=batch)[:2])
        if batch in (2, 20, 200):
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            rows.append(
                {
                    "rows": 1000 * batch,
                    "peak MB in a batch": peak,
                    "excess utility": population_risks(model, vee).excess_utility,
                }
            )
    tracemalloc.stop()
    return pd.DataFrame(rows)


def write_parts(folder: Path, parts: int, rows: int) -> None:
    for part in range(parts):
        random = np.random.default_rng(part)
        X = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
        y = (X.x0 + np.sin(2 * X.x1) > 0.6) != (random.random(rows) < 0.05)
        X.assign(y=y.astype(int)).to_parquet(folder / f"{part:03}.parquet")


def loopback_bytes() -> int:
    return sum(
        counts.bytes_sent
        for name, counts in psutil.net_io_counters(pernic=True).items()
        if name.startswith("lo")
    )


def fit_on_workers(stealing: bool) -> dict[str, object]:
    parts, rows, landmarks = (2, 1000, 20) if args.quick else (20, 250_000, 500)
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        dask.config.set({"distributed.scheduler.work-stealing": stealing}),
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**settings) as cluster,
        Client(cluster) as client,
    ):
        write_parts(Path(folder), parts, rows)
        table = dd.read_parquet(folder)
        model = PriorSVC(
            make_scheme("utility", region="x2 > 1", region_cost=5, fn_cost=3), landmarks=landmarks
        )
        sent, start = loopback_bytes(), time.perf_counter()
        model.fit(table.drop(columns="y"), table.y)
        seconds, moved = time.perf_counter() - start, loopback_bytes() - sent
        return {
            "work stealing": "on" if stealing else "off",
            "rows": parts * rows,
            "partitions": parts,
            "seconds": seconds,
            "iterations": model.n_iter_,
            "gap": model.duality_gap_,
            "MB moved per iteration": moved / 1e6 / model.n_iter_,
            "worker peak GB": max(client.run(peak_memory).values()),
        }


def workers() -> pd.DataFrame:
    return pd.DataFrame([fit_on_workers(stealing) for stealing in (True, False)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stream, workers)}
    args = parse_options(__doc__, list(parts))
    for name in args.only:
        publish(parts[name](), args.out, f"scale_{name}")
