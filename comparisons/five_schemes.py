"""The five published schemes under the hinge loss, on real data, in one table.

Costs and regions are those of `decision_tasks`. The data sets have no confidences, so they are made
from the region: a negative inside it gets 0.5.
"""

import numpy as np
import pandas as pd

from comparisons.command_line import parse_options, publish
from comparisons.decision_tasks import FURTHER, PUBLIC, DecisionTask, cancer_task, public_tasks
from priorsvm import Region, compare
from priorsvm.metrics import published_models

MOST_ROWS = 1000


def costs_on(task: DecisionTask) -> pd.Series:
    """Each scheme's held-out cost, with its standard error."""
    X = task.X.sample(min(len(task.X), 100 if args.quick else MOST_ROWS), random_state=0)
    y = pd.Series(task.y, task.X.index)[X.index]
    is_uncertain = Region(task.scheme.region).contains(X) & (y == 0)
    table = compare(
        published_models(task.scheme),
        X,
        y,
        costs=task.scheme,
        confidence=np.where(is_uncertain, 0.5, 1),
        baselines=False,
        cv=2 if args.quick else 5,
        repeats=1 if args.quick else 2,
    ).table()
    names = published_models(task.scheme)
    cells = {name: f"{table.cost[name]:.3f} ± {table.cost_se[name]:.3f}" for name in names}
    return pd.Series({"Rows": len(X), **cells}, name=task.name)


if __name__ == "__main__":
    args = parse_options(__doc__)
    wpbc = [entry for entry in FURTHER if entry[0].startswith("wpbc")]
    tasks = [*public_tasks(args.data, PUBLIC + wpbc), cancer_task()]
    table = pd.DataFrame(map(costs_on, tasks)).rename_axis("Data")
    publish(table, args.out, "five_schemes")
