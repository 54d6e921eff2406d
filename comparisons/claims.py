"""When the Wu–Srihari and Mangasarian–Wild models do not tend to the Bayes rule.

The paper says that both do. That needs confidence that is independent of the label, and a mesh
that does not grow with the sample.
"""

from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd

from comparisons.command_line import parse_options, publish, study_settings
from priorsvm import make_scheme
from priorsvm.plots import plot_convergence
from priorsvm.theory import GrowingMesh, Study, convergence_study, make_distribution

if __name__ == "__main__":
    args = parse_options(__doc__)
    settings = study_settings(args, (100, 400, 1600, 6400, 25_000))
    sizes = settings["sizes"]
    vee, confidence = make_distribution("vee"), make_scheme("wu_srihari")
    cases = {
        "confidence independent of the label": (
            replace(vee, confidence=[(0.2, 1), (0.2, 1)]),
            confidence,
        ),
        "positives less certain": (vee, confidence),
        "40 mesh points": (vee, make_scheme("mangasarian_wild", region="x0 >= 0", points=40)),
        "a mesh that grows with m": (vee, GrowingMesh(vee, "x0 >= 0")),
    }
    results = [
        convergence_study(distribution, {name: scheme}, **settings).results.drop(
            columns=f"distance_{name}"
        )
        for name, (distribution, scheme) in cases.items()
    ]
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained", sharey=True)
    for ax, pair, title in zip(
        axes, (results[:2], results[2:]), ("Wu–Srihari", "Mangasarian–Wild"), strict=True
    ):
        plot_convergence(Study(pd.concat(pair)), "distance_f_c", ax=ax).set_title(title)
    summary = Study(pd.concat(results)).summary().xs(sizes[-1], level="m")
    publish(
        summary[["distance_f_c", "distance_f_c_se", "distance_own", "distance_own_se"]].round(4),
        args.out,
        "claims",
        figure,
    )
