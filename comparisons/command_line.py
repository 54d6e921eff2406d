"""The options, input and output that the comparisons, the benchmarks and the sweep share."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from priorsvm.files import write_table


def parse_options(
    description: str, parts: list[str] | None = None, parent: argparse.ArgumentParser | None = None
) -> argparse.Namespace:
    """Parse the common options and those of `parent`, and prepare the output folder and style."""
    parser = argparse.ArgumentParser(description=description, parents=[parent] if parent else [])
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    if args.data and not args.data.is_dir():
        parser.error(f"--data: {args.data} is not a folder")
    args.out.mkdir(parents=True, exist_ok=True)
    args.jobs = 1 if args.quick else -1  # tiny fits are done before workers could start
    plt.switch_backend("Agg")
    plt.style.use("tableau-colorblind10")
    return args


def study_settings(args: argparse.Namespace, sizes: tuple[int, ...]) -> dict[str, Any]:
    """The arguments of `convergence_study`: these sizes and ten seeds, or tiny ones if quick."""
    if args.quick:
        return {"sizes": (50, 100), "seeds": 2, "points": 2**10}
    return {"sizes": sizes, "seeds": 10, "n_jobs": args.jobs}


def publish(table: pd.DataFrame, out: Path, name: str, figure: plt.Figure | None = None) -> None:
    """Print the table, and write it and the figure into the folder `out`."""
    for suffix in ("md", "csv", "tex"):
        write_table(table, out / f"{name}.{suffix}")
    print(f"\n{name}\n{(out / f'{name}.md').read_text(encoding='utf-8')}", flush=True)
    if figure is not None:
        figure.savefig(out / f"{name}.png", dpi=110)
        plt.close(figure)


def read_labelled(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """A table whose last column is the label."""
    table = pd.read_csv(path)
    return table.iloc[:, :-1], table.iloc[:, -1]
