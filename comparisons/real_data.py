"""Knowledge on public data: rules on Pima, WPBC and promoters, LIDC confidences, constraints."""

import operator
import time
import warnings
from functools import reduce

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import (
    LeaveOneOut,
    StratifiedGroupKFold,
    cross_val_predict,
    train_test_split,
)

from comparisons.command_line import parse_options, publish, read_labelled
from priorsvm import PriorSVC, Region, Scheme, make_scheme
from priorsvm.exceptions import KnowledgeWarning
from priorsvm.plots import plot_boundary

# In tumour size t and lymph nodes n. The idea is Mangasarian and Wild's (2008), but the numbers are
# this project's convention, and no quotation. They fit these very patients, so they show that
# knowledge is obeyed and say nothing about new patients.
WPBC_REGIONS = [
    "sqrt((5.5*{t} - 38.5)**2 + ({n} - 9)**2) + sqrt((5.5*{t} - 24.75)**2 + ({n} - "
    "27)**2) <= 23.0509",
    "{n} >= 5.7143*{t} - 5.75 and {n} <= 2.8571*{t} + 4.25 and {n} >= 6.75",
    "({t} - 3.35)**2 / 2 + ({n} - 4)**2 <= 1",
]


def pima_rules(high: str, low: str) -> Scheme:
    """The two rules of Kunapuli, Bennett, Shabbeer, Maclin and Shavlik (2010)."""
    first = make_scheme(
        "mangasarian_wild", region="bmi >= 30 and glucose >= 126", side=high, points=20
    )
    return first + make_scheme(
        "mangasarian_wild", region="bmi <= 25 and glucose <= 100", side=low, points=20
    )


def pima() -> None:
    X, y = read_labelled(args.data / "pima_diabetes.csv")
    schemes = {
        "no rules": "original",
        "rules": pima_rules("positive", "negative"),
        "reversed rules": pima_rules("negative", "positive"),
    }
    rows = []
    for m in (10, 100) if args.quick else (10, 20, 50, 100, 200, 500):
        for seed in range(2 if args.quick else 50):
            train, test, labels, truth = train_test_split(
                X, y, train_size=m, stratify=y, random_state=seed
            )
            # A small sample may have no row in a region.
            with warnings.catch_warnings(action="ignore", category=KnowledgeWarning):
                errors = {
                    name: 1 - PriorSVC(scheme).fit(train, labels).score(test, truth)
                    for name, scheme in schemes.items()
                }
            rows.append({"m": m, **errors, "gain from rules": errors["no rules"] - errors["rules"]})
    groups = pd.DataFrame(rows).groupby("m")
    table = groups.mean().assign(**{"its standard error": groups["gain from rules"].sem()})
    ax = table[list(schemes)].plot(
        logx=True,
        style=["o-", "s--", "^:"],
        xlabel="training rows",
        ylabel="held-out error on Pima",
    )
    publish(table.round(3), args.out, "real_pima", ax.figure)


def lidc() -> None:
    X, y = read_labelled(args.data / "lidc_nodules.csv")
    confidence = X.pop("confidence")
    patients = pd.read_csv(args.data / "lidc_nodules_votes.csv").patient_id
    schemes = {
        "original": make_scheme("original"),
        "wu_srihari": make_scheme("wu_srihari"),
        "with margin normalisation": make_scheme("wu_srihari", margin_power=1),
    }
    wrong = {}
    for name, scheme in schemes.items():
        extra = {"confidence": confidence} if scheme.uses_confidence else {}
        folds = (
            StratifiedGroupKFold(5, shuffle=True, random_state=seed)
            for seed in range(1 if args.quick else 10)
        )
        wrong[name] = np.mean(
            [
                cross_val_predict(PriorSVC(scheme), X, y, groups=patients, cv=cv, params=extra) != y
                for cv in folds
            ],
            axis=0,
        )
    table = pd.DataFrame(wrong).groupby(confidence.round(2)).mean()
    ax = table.plot(
        style=["o-", "s--", "^:"], xlabel="the readers' agreement", ylabel="held-out error on LIDC"
    )
    table.loc["all"] = pd.DataFrame(wrong).mean()
    publish(table.round(3), args.out, "real_lidc", ax.figure)


def wpbc() -> None:
    X, y = read_labelled(args.data / "wpbc_24_months.csv")
    X = X[["tumor_size", "lymph_node_status"]]
    regions = [Region(rule.format(t=X.columns[0], n=X.columns[1])) for rule in WPBC_REGIONS]
    rules = reduce(
        operator.add,
        (make_scheme("mangasarian_wild", region=region, points=30) for region in regions),
    )
    predictions = {
        "always no recurrence": 0,
        "the regions alone": np.any([region.contains(X) for region in regions], axis=0),
    }
    for name, scheme in (("SVM", "original"), ("SVM with the regions", rules)):
        predictions[name] = cross_val_predict(
            PriorSVC(scheme, C=10, gamma=10), X, y, cv=3 if args.quick else LeaveOneOut()
        )
    table = pd.DataFrame(
        {
            "leave-one-out errors of 155": {
                name: int((predicted != y).sum()) for name, predicted in predictions.items()
            }
        }
    )
    table["note"] = [
        "",
        "drawn around these very patients",
        "",
        "shows obedience, not better prognosis",
    ]
    ax = plot_boundary(PriorSVC(rules, C=10, gamma=10).fit(X, y), X=X, y=y)
    ax.set_title("WPBC: the regions were drawn around these patients")
    publish(table.rename_axis("method"), args.out, "real_wpbc", ax.figure)


def promoter_theory() -> str:
    """One rule: each of the three groups must hold, by all the conditions of any of its rules."""
    theory = pd.read_csv(args.data / "promoters_theory.csv")
    conditions = theory.column + " == '" + theory.base + "'"
    rules = conditions.groupby([theory.rule_group, theory.rule]).agg(" and ".join)
    groups = rules.groupby("rule_group").agg(" or ".join)
    return " and ".join(f"({group})" for group in groups)


def promoters() -> None:
    X, y = read_labelled(args.data / "promoters.csv")
    rule = make_scheme("mangasarian_wild", region=promoter_theory(), points="all")
    rows = {}
    for name, scheme in {"linear SVM": "original", "with the theory": rule}.items():
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # the whole theory matches no sequence
            predicted = cross_val_predict(
                PriorSVC(scheme, kernel="linear"), X, y, cv=2 if args.quick else LeaveOneOut()
            )
        seconds = round(time.perf_counter() - start)
        rows[name] = {"leave-one-out errors of 106": (predicted != y).sum(), "seconds": seconds}
    publish(pd.DataFrame(rows).T.rename_axis("method"), args.out, "real_promoters")


def monotonicity_violation_rate(model: PriorSVC, X: pd.DataFrame, column: str) -> float:
    """Rows jittered in every column, against the same with one column up to a deviation higher."""
    random = np.random.default_rng(2026)
    lower = X.sample(200 if args.quick else 20_000, replace=True, random_state=1).astype(float)
    lower += 0.1 * X.std().to_numpy() * random.normal(size=lower.shape)
    higher = lower.assign(
        **{column: lower[column] + X[column].std() * random.uniform(0.05, 1, len(lower))}
    )
    return np.mean(model.decision_function(higher) < model.decision_function(lower) - 1e-6)


def constraints() -> None:
    X, y = read_labelled(args.data / "pima_diabetes.csv")
    X, y = (X[:60], y[:60]) if args.quick else (X, y)
    schemes = {
        "unconstrained": "original",
        "monotone in glucose and bmi": make_scheme("monotone", column=["glucose", "bmi"]),
        "miss rate at most 0.2": make_scheme("rate_limit", mistake="miss", cap=0.2),
    }
    figure, ax = plt.subplots(layout="constrained")
    grid = X.iloc[np.repeat(np.arange(12), 60)].assign(bmi=np.tile(np.linspace(18, 60, 60), 12))
    rows = {}
    for (name, scheme), dashes in zip(schemes.items(), ("C1--", "C0-", None), strict=True):
        model = PriorSVC(scheme, kernel="rbf").fit(X, y)
        rows[name] = {
            f"pairs broken in {column}": monotonicity_violation_rate(model, X, column)
            for column in ("glucose", "bmi")
        }
        rows[name] |= {
            "training miss rate": 1 - model.predict(X[y == 1]).mean(),
            "training error": 1 - model.score(X, y),
            "gap": model.duality_gap_,
        }
        if dashes:
            curves = model.decision_function(grid).reshape(12, 60).T
            ax.plot(grid.bmi[:60], curves, dashes, lw=1)[0].set_label(name)
    ax.set(
        xlabel="bmi",
        ylabel="decision value",
        title="Twelve Pima patients, with bmi varied far beyond their own",
    )
    ax.legend()
    publish(pd.DataFrame(rows).T.rename_axis("model"), args.out, "real_constraints", figure)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pima, lidc, wpbc, promoters, constraints)}
    args = parse_options(__doc__, list(parts))
    if args.data is None:
        print("Skipped: these comparisons need --data.")
    for name in args.only if args.data else []:
        parts[name]()
