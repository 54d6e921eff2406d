"""A formulation written out in the papers' notation, for `print(model)` and LaTeX."""

from __future__ import annotations

from textwrap import shorten

import numpy as np

from priorsvm._expressions.notation import Line, MathText
from priorsvm._model.formulation import Formulation
from priorsvm._model.prior import prior_beliefs
from priorsvm._model.rows import (
    COST_EXPONENT,
    MeshRows,
    positive_weight_and_offset,
    weighting_costs,
)
from priorsvm._model.settings import Settings
from priorsvm.kernels._base import Sum
from priorsvm.schemes._knowledge import Knowledge
from priorsvm.schemes._rate_constraints import RateLimit

_MAX_WIDTH = 70


def describe(
    formulation: Formulation, added: dict[str, tuple[str, str]], point_sets: dict[str, int]
) -> list[tuple[str, Line]]:
    """Each line with its heading, which is empty on all but a section's first.

    `added` has each addition's penalties and constraints, by name, and `point_sets` the number of
    rows in each set that they speak of.
    """
    settings, loss = formulation.settings, formulation.base.loss
    meshes = {f"ζ_{{{n}j}}": p for n, p in enumerate(formulation.meshes, 1) if p.mesh.weight}
    objective = ["‖c‖₁" if settings.one_norm else "½‖f‖²"]
    if np.isfinite(settings.C):
        objective[0] += f" + C·Σ_i w_i·{loss.formula('ξ_i')}"
        for slack, part in meshes.items():
            weight = "" if part.mesh.weight == 1 else f"{part.mesh.weight:g}·"
            objective.append(f"+ {weight}C·Σ_j {loss.formula(slack)}")

    margins = np.unique(formulation.base.rows.margin[formulation.is_training_row])
    has_margins = len(margins) > 1 and not settings.is_regression

    def addition(name: str, formula: str) -> str:
        return formula if formula in name else f"{formula} ({name})"

    stated = [_knowledge(item, formulation) for item in formulation.imposed]
    formulas = [*stated, *((name, *pair) for name, pair in added.items())]
    penalties = [(MathText("+ "), addition(name, text)) for name, text, _ in formulas if text]
    constraints = [
        *_fit_to_rows(formulation, "r_i" if has_margins else f"{margins[0] + 0:g}"),
        *(_mesh_constraint(settings, part, slack) for slack, part in meshes.items()),
        *((addition(name, text),) for name, _, text in formulas if text),
    ]
    summands: list[Line] = [*((MathText(line),) for line in objective), *penalties]
    equations = enumerate([summands[-1], *constraints], start=1)
    numbered = [(*line, MathText(f"  ({number})")) for number, line in equations]
    sections: dict[str, list[Line]] = {
        "minimise": [*summands[:-1], numbered[0]],
        "subject to": numbered[1:],
        "where": [
            *_function(formulation),
            *_weights(formulation, has_margins),
            *_symbols(formulation, list(meshes.values()), point_sets),
        ],
        "clipped to": [(each.bound.get_name(),) for each in formulation.clipper.implied_regions],
        "deciding": [
            (each.get_name(),) for each in settings.scheme.all(RateLimit) if loss.has_proba
        ],
    }
    return [
        (heading if at == 0 else "", line)
        for heading, lines in sections.items()
        for at, line in enumerate(lines)
    ]


def _knowledge(item: Knowledge, formulation: Formulation) -> tuple[str, str, str]:
    """Its name, its penalties and its constraints, for which the name stands."""
    from priorsvm._problem.printing import format_expressions

    n_points = len(item._read_points(formulation.training.encoder))
    term = item._term_at(np.zeros(n_points)) if n_points else None
    penalties = format_expressions(term.penalties) if term else ""
    return item.name, penalties, item.name if term and term.constraints else ""


def _symbols(formulation: Formulation, meshes: list[MeshRows], sets: dict[str, int]) -> list[Line]:
    """The meaning of each symbol that no other line gives."""
    lines: list[Line] = []
    if np.isfinite(formulation.settings.C):
        lines.append((MathText("ξ_i"), " is the slack of the row ", MathText("x_i")))
    if not all(part.mesh._is_virtual for part in meshes):
        lines.append((MathText("t_j"), " is a mesh point, with the slack ", MathText("ζ")))
    if any(part.rows.G.size or np.any(part.mesh.slope) for part in meshes):
        slope = MathText("v"), " its slope"
        lines.append((MathText("g ≤ 0"), " is the rule's region, and ", *slope))
    if sizes := ", ".join(f"{name} has {size}" for name, size in sets.items()):
        listed = shorten(sizes, _MAX_WIDTH, placeholder=" ...")
        lines.append((f"each Z is a set of rows: {listed}",))
    return lines


def _fit_to_rows(formulation: Formulation, margin: str) -> list[Line]:
    settings, rows = formulation.settings, f"for the {len(formulation.training.data)} rows"
    if formulation.training.labels.is_ordinal:
        fit = _inequality(settings, "y_i·(F(x_i) − θ_k)", margin, "ξ_i")
        order = MathText("0 = θ_1 ≤ θ_2 ≤ ...")
        return [(MathText(f"{fit}  "), f"{rows}, once for each threshold"), (order,)]
    if not settings.is_regression:
        return [(MathText(_inequality(settings, "y_i·F(x_i)", margin, "ξ_i") + "  "), rows)]
    log = "log " * settings.log_target
    if settings.loss.has_slack and not settings.scheme.cost_terms:
        slack = " + ξ_i,  ξ_i ≥ 0" if np.isfinite(settings.C) else ""
        return [(MathText(f"|{log}y_i − F(x_i)| ≤ {settings.epsilon:g}{slack}  "), rows)]
    margin = f"−{settings.epsilon:g}" if settings.epsilon else "0"
    fit = _inequality(settings, f"y_i·(F(x_i) − {log}t_i)", margin, "ξ_i")
    sides = f"{rows} with targets ", MathText("t_i"), ", once with each ", MathText("y_i = ±1")
    return [(MathText(f"{fit}  "), *sides)]


def _inequality(settings: Settings, left: str, margin: str, slack: str) -> str:
    if np.isinf(settings.C):
        return f"{left} ≥ {margin}"
    if settings.loss.has_slack:
        return f"{left} ≥ {margin} − {slack},  {slack} ≥ 0"
    return f"{slack} = {margin} − {left}" if margin != "0" else f"{slack} = −{left}"


def _mesh_constraint(settings: Settings, part: MeshRows, slack: str) -> Line:
    mesh = part.mesh
    if mesh._is_virtual:
        return (f"the same, with the row's weight, for a copy of each row by the {mesh.name}",)
    left = "F(t_j)" if mesh.label > 0 else "−F(t_j)"
    slope = ""
    if part.rows.G.size:
        slope = ",  v ≥ 0"
    elif np.any(mesh.slope):
        slope = f",  v = {', '.join(f'{v:g}' for v in np.ravel(mesh.slope))}"
    if slope:
        left += " + v·g(t_j)"
    if not settings.loss.has_slack:
        left = f"({left})"
    margin = f"{settings.loss.default_margin:g}"
    source = "" if mesh.region is None else f" of the rule {mesh.region}"
    if mesh.margin is not None:
        margin, source = f"{mesh.margin:.4g}", f" of the bound {mesh.name}"
    inequality = _inequality(settings, left, margin, slack)
    return MathText(f"{inequality}{slope}  "), f"for the {len(part.points)} mesh points{source}"


def _function(formulation: Formulation) -> list[Line]:
    settings, problem = formulation.settings, formulation.base
    C = "∞" if np.isinf(settings.C) else f"{settings.C:g}"
    parts = ["m"] * (problem.prior_mean is not None) + ["f"] + ["b"] * problem.fit_intercept
    first = f"F = {' + '.join(parts)},  C = {C}"
    labels = formulation.training.labels
    positive = f" for the class {labels.positive_label}"
    if labels.is_ordinal:
        positive = f" above the threshold, in the order {', '.join(map(str, labels.outcomes))}"
    of_labels = MathText(f"{first},  y_i = +1"), positive
    lines: list[Line] = [(MathText(first),) if settings.is_regression else of_labels]
    lines += _prior_mean(formulation)
    intercept = (", and ", MathText("b"), " is the intercept") if problem.fit_intercept else ()
    if problem.landmarks is not None:
        count = problem.landmarks.shape[0]
        centres = f" on {count} centres ", MathText("z_j")
        lines.append((MathText("f = Σ_j c_j·K(·, z_j)"), *centres, *intercept))
    else:
        lines.append((MathText("f"), " is in the Hilbert space of ", MathText("K"), *intercept))
    formula = problem.kernel._formula()
    kernel = repr(problem.kernel) if formula is None else MathText(formula)
    scaled = " on standardised columns" if settings.standardize else ""
    lines.append((MathText("K(x, x′) = "), kernel, scaled))
    if definition := problem.loss.definition():
        lines.append((MathText("φ(m) = "), definition))
    return lines


def _prior_mean(formulation: Formulation) -> list[Line]:
    problem, settings = formulation.base, formulation.settings
    if problem.prior_mean is None:
        return []
    sources = [belief.get_name() for belief in prior_beliefs(settings, problem.kernel)]
    if settings.tuned and settings.scheme.cost_regions and not problem.loss.has_proba:
        sources.append("the costs move the threshold in their regions")
    lines: list[Line] = [(MathText("m"), " is the prior mean, from:")]
    lines += [(MathText("  "), source) for source in sources]
    if isinstance(problem.kernel, Sum):
        lines.append((MathText("u(x)"), " are the terms of ", MathText("m"), ", for f to correct"))
    return lines


def _weights(formulation: Formulation, has_margins: bool) -> list[Line]:
    """The weight w_i as a product of factors, each of which is 1 unless its condition holds."""
    scheme, sample = formulation.settings.scheme, formulation.training.sample
    has_proba, shift = formulation.base.loss.has_proba, scheme.prevalence_offset(sample)
    weighting = scheme.without_prevalence if has_proba else scheme
    costs, factors = scheme.notation("cost"), weighting.notation("weight")
    if (formulation.training.data.total_weight != 1).any():
        factors.append(("the row's sample weight",))
    if not (has_proba and (costs or shift)):
        margins = _product("r_i", scheme.notation("margin")) if has_margins else []
        return [*_product("w_i", costs + factors), *margins]
    factor, offset = positive_weight_and_offset(weighting_costs(scheme, sample), shift)
    if factor != 1:
        factors.append((MathText(f"{factor:.4g}"), " if ", MathText("y_i = +1")))
    correction = f"r_i = −{COST_EXPONENT:g}·y_i·log(c_i(+1)/c_i(−1))"
    if offset:
        correction += f" {'−' if offset > 0 else '+'} {abs(offset):.4g}·y_i"
    return [
        *_product("w_i", [(MathText(f"c_i(y_i)^{{{COST_EXPONENT:g}}}"),), *factors]),
        *_product("c_i(y_i)", costs),
        (MathText(correction), ", which keeps the probabilities calibrated"),
    ]


def _product(symbol: str, factors: list[Line]) -> list[Line]:
    if not factors:
        return [(MathText(f"{symbol} = 1"),)]
    if len(factors) == 1 and not any(" if " in part for part in factors[0]):
        return [(MathText(f"{symbol} = "), *factors[0])]
    first = MathText(symbol), " is the product of whichever of these apply:"
    return [first, *((MathText("  "), *factor) for factor in factors)]
