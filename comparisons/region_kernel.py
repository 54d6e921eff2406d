"""The utility SVM's excess utility with the Gaussian kernel, and with one that sees the region."""

import pandas as pd

from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVC
from priorsvm.theory import convergence_study, make_distribution

KERNELS = ["rbf", "region"]

if __name__ == "__main__":
    args = parse_options(__doc__)
    m, seeds = (100, 2) if args.quick else (6400, 10)
    rows = {}
    for name in ("vee", "wave", "disc", "ring"):
        distribution = make_distribution(name)
        models = {kernel: PriorSVC(distribution.scheme, kernel=kernel) for kernel in KERNELS}
        study = convergence_study(distribution, models, sizes=[m], seeds=seeds)
        excess = study.results.pivot(index="seed", columns="scheme", values="excess_utility")
        excess["difference"] = excess["region"] - excess["rbf"]  # both saw the same samples
        rows[name] = pd.concat([excess.mean(), excess.sem().add_suffix("_se")])
    table = pd.DataFrame(rows).T.rename_axis("distribution")
    columns = [name + ending for name in [*KERNELS, "difference"] for ending in ("", "_se")]
    publish(table[columns].round(5), args.out, "region_kernel")
