"""The utility SVM (16) as printed, against its corrected form."""

import matplotlib.pyplot as plt
import pandas as pd

from comparisons.command_line import parse_options, publish, study_settings
from priorsvm.plots import plot_convergence
from priorsvm.theory import convergence_study

if __name__ == "__main__":
    args = parse_options(__doc__)
    settings = study_settings(args, (100, 400, 1600, 6400))
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.5), layout="constrained", sharey=True)
    tables = {}
    for name, ax in zip(("vee", "wave", "disc", "ring"), axes, strict=True):
        study = convergence_study(name, ["utility_printed", "utility"], **settings)
        plot_convergence(study, ax=ax).set_title(name)
        summary = study.summary()
        tables[name] = (
            summary.excess_utility.unstack()
            .add_prefix("m = ")
            .join(summary.limit.groupby("scheme").first())
        )
    publish(pd.concat(tables, names=["distribution"]).round(4), args.out, "printed", figure)
