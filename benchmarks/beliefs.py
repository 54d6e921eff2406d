"""What stated knowledge is worth: PriorSVCCV's decision cost with it, over its cost without.

Needs --data with a file `knowledge/classification.json`, which gives each task its table, its
`directions`, and perhaps `effects` and a `score`. The tables end in `label`, `fp_cost` and
`fn_cost`. The splits are not those on which the defaults were chosen.
"""

import json
import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean

from benchmarks.tasks import CostTask
from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVCCV, Scheme, make_scheme

SIZES = (50, 100, 200, 400)
LONGER = 800  # rows without knowledge, to say how many are as good as 400 with it
SEEDS = range(100, 110)
CASES = ["beliefs", "hard directions", "all beliefs reversed", "beliefs and no labels"]


def scheme_for(stated: dict[str, Any], case: str) -> Scheme:
    scheme = make_scheme("original")
    if case == "nothing":
        return scheme
    sign, is_hard = -1 if "reversed" in case else 1, "hard" in case
    for column, way in stated["directions"].items():
        options = (
            {"order": way[::sign]} if isinstance(way, list) else {"increasing": sign * way > 0}
        )
        scheme += make_scheme("monotone", column=column, hard=is_hard, **options)
    if not is_hard:
        for term, way in stated.get("effects", {}).items():
            scheme += make_scheme("effect", term=term, increasing=sign * way > 0)
        if "score" in stated:
            scheme += make_scheme("score", formula=f"{sign} * ({stated['score']})")
    return scheme


def mean_cost(task: CostTask, stated: dict[str, Any], case: str, rows: int, seeds: range) -> float:
    scheme, costs = scheme_for(stated, case), []
    if "no labels" in case:
        scheme += make_scheme("lin", prevalence=task.y.mean())
    for seed in seeds:
        train, test = task.split(rows, seed, max_test_rows=3000)
        y = None if "no labels" in case else task.y[train]
        with warnings.catch_warnings(action="ignore"):
            model = PriorSVCCV(scheme, missing="impute").fit(task.X.iloc[train], y)
            costs.append(task.cost(test, model.predict_proba(task.X.iloc[test])[:, 1]))
    return float(np.mean(costs))


if __name__ == "__main__":
    args = parse_options(__doc__)
    if args.data is None:
        raise SystemExit("This comparison needs --data.")
    statements = json.loads((args.data / "knowledge" / "classification.json").read_text("utf-8"))
    tasks = [(CostTask.read(args.data / each["file"]), each) for each in statements.values()]
    tasks, seeds = (tasks[-1:], SEEDS[:1]) if args.quick else (tasks, SEEDS)

    def cost(case: str, rows: int) -> float:
        jobs = [delayed(mean_cost)(task, stated, case, rows, seeds) for task, stated in tasks]
        return gmean(Parallel(args.jobs)(jobs))

    curve = pd.Series({rows: cost("nothing", rows) for rows in (*SIZES, LONGER)})
    costs = pd.DataFrame({rows: {case: cost(case, rows) for case in CASES} for rows in SIZES})
    table = (costs / curve[list(SIZES)]).round(3)
    as_good = np.exp(np.interp(-costs.loc["beliefs"], -curve, np.log(curve.index)))
    table.loc["rows that the beliefs are worth"] = as_good.round()
    publish(table.rename_axis("training rows"), args.out, "beliefs")
