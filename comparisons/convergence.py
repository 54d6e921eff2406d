"""Convergence on vee up to 100,000 rows, with the online learner beside the batch schemes."""

import matplotlib.pyplot as plt

from comparisons.command_line import parse_options, publish, study_settings
from priorsvm import OnlinePriorSVC, PriorSVC
from priorsvm.plots import plot_boundary, plot_convergence
from priorsvm.theory import convergence_study, make_distribution, standard_schemes

if __name__ == "__main__":
    args = parse_options(__doc__)
    settings = study_settings(args, (100, 400, 1600, 6400, 25_000, 100_000))
    sizes = settings["sizes"]
    vee = make_distribution("vee")
    schemes = standard_schemes(vee) | {"utility, online": OnlinePriorSVC(vee.scheme)}
    study = convergence_study(vee, schemes, **settings)

    figure, (left, right) = plt.subplots(
        1, 2, figsize=(12, 4.4), layout="constrained", width_ratios=[1, 1.15]
    )
    m = sizes[-1]
    model = PriorSVC(vee.scheme, C=2 * m**-0.25, gamma=10 * (m / 100) ** (1 / 3), standardize=False)
    plot_boundary(model.fit(*vee.sample(m, seed=0)[:2]), vee, ax=left).set_title(
        f"The utility SVM on {m:,} rows, against f_q"
    )
    plot_convergence(study, ax=right).set_title("Only the corrected utility SVM tends to f_q")
    right.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))

    table = study.summary().xs(m, level="m")[
        ["excess_utility", "excess_utility_se", "limit", "distance_own"]
    ]
    table = table.round(5).join(
        study.rates()[["distance_own_rate", "distance_own_rate_se"]].round(2)
    )
    publish(table, args.out, "convergence", figure)
