"""A model written out in the papers' notation, as text or as LaTeX."""

from __future__ import annotations

import numpy as np

from priorsvm._expressions.notation import Line, MathText, as_latex, as_text
from priorsvm._model.assembly import TILT, MeshPart
from priorsvm._model.plan import Plan
from priorsvm._model.regression import RegressionPlan
from priorsvm.schemes._invariance import VirtualSamples

Entry = tuple[str, Line]  # a heading, which is empty on all but a section's first line


def entries(plan: Plan, added: dict[str, tuple[str, str]]) -> list[Entry]:
    """The lines of the model. `added` has each addition's penalties and constraints, by name."""
    penalties = [_addition(name, text) for name, (text, _) in added.items() if text]
    constraints = [_addition(name, text) for name, (_, text) in added.items() if text]
    meshes = [(number, part) for number, part in enumerate(plan.meshes, 1) if part.mesh.weight]
    sections: dict[str, list[Line]] = {
        "minimise": [
            (MathText(_objective(plan)),),
            *(line for mesh in meshes for line in _mesh_penalty(plan, *mesh)),
            *((MathText("+ "), *line) for line in penalties),
        ],
        "subject to": [
            _margins(plan),
            *(_mesh_margins(plan, *mesh) for mesh in meshes),
            *((item.name,) for item in plan.imposed),
            *constraints,
        ],
        "where": [*_function(plan), *_weights(plan)],
        "clamped to": [(reach.bound.get_name(),) for reach in plan.clamp.implied_regions],
        "deciding": [(cap.get_name(),) for cap in plan.caps],
    }
    return [
        (heading if at == 0 else "", line)
        for heading, lines in sections.items()
        for at, line in enumerate(lines)
    ]


def as_text_block(lines: list[Entry]) -> str:
    return "\n".join(f"{heading:<12}{as_text(line)}" for heading, line in lines)


def as_latex_block(lines: list[Entry]) -> str:
    rows = [rf"&\text{{{heading}}} && {as_latex(line)}" for heading, line in lines]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _objective(plan: Plan) -> str:
    norm = "‖c‖₁" if plan.bare.one_norm else "½‖f‖²"
    if np.isinf(plan.settings.C):
        return norm
    return f"{norm} + C·Σ_i w_i·{plan.bare.loss.formula('ξ_i')}"


def _inequality(plan: Plan, reached: str, margin: str, slack: str) -> str:
    if np.isinf(plan.settings.C):
        return f"{reached} ≥ {margin}"
    if plan.bare.loss.has_slack:
        return f"{reached} ≥ {margin} − {slack},  {slack} ≥ 0"
    return f"{slack} = {margin} − {reached}" if margin != "0" else f"{slack} = −{reached}"


def _margins(plan: Plan) -> Line:
    rows = f"for the {len(plan.training.given)} rows"
    if isinstance(plan, RegressionPlan):
        slack = "" if np.isinf(plan.settings.C) else " + ξ_i,  ξ_i ≥ 0"
        return MathText(f"|y_i − F(x_i)| ≤ {plan.epsilon:g}{slack}  "), rows
    margins = np.unique(plan.bare.rows.margin[plan.is_training_row])
    margin = f"{margins[0] + 0:g}" if len(margins) == 1 else "r_i"
    return MathText(_inequality(plan, "y_i·F(x_i)", margin, "ξ_i") + "  "), rows


def _mesh_penalty(plan: Plan, number: int, part: MeshPart) -> list[Line]:
    if np.isinf(plan.settings.C):
        return []
    loss = plan.bare.loss.formula(f"ζ_{{{number}j}}")
    weight = "" if part.mesh.weight == 1 else f"{part.mesh.weight:g}·"
    return [(MathText(f"+ {weight}C·Σ_j {loss}"),)]


def _mesh_margins(plan: Plan, number: int, part: MeshPart) -> Line:
    mesh = part.mesh
    if isinstance(mesh, VirtualSamples):
        return (f"the same, with the row's weight, for a copy of each row by the {mesh.name}",)
    reached = "F(t_j)" if mesh.label > 0 else "−F(t_j)"
    slope = ""
    if part.rows.G.size:
        slope = ",  v ≥ 0"
    elif np.any(mesh.slope):
        slope = f",  v = {', '.join(f'{v:g}' for v in np.ravel(mesh.slope))}"
    if slope:
        reached += " + v·g(t_j)"
    if not plan.bare.loss.has_slack:
        reached = f"({reached})"
    margin = f"{plan.bare.loss.default_margin:g}"
    rule = "" if mesh.region is None else f" of the rule {mesh.region}"
    if mesh.margin is not None:
        margin = f"{mesh.margin:.4g}"
        rule = f" of the bound {mesh.name}"
    inequality = _inequality(plan, reached, margin, f"ζ_{{{number}j}}")
    return MathText(f"{inequality}{slope}  "), f"for the {len(part.points)} mesh points{rule}"


def _addition(name: str, formula: str) -> Line:
    return (formula,) if formula in name else (f"{formula} ({name})",)


def _function(plan: Plan) -> list[Line]:
    problem = plan.bare
    F = "F = f + b" if problem.fit_intercept else "F = f"
    C = "∞" if np.isinf(plan.settings.C) else f"{plan.settings.C:g}"
    positive = plan.training.labels.positive_label
    lines: list[Line] = [(MathText(f"{F},  C = {C},  y_i = +1"), f" for the class {positive}")]
    if isinstance(plan, RegressionPlan):
        lines = [(MathText(f"{F},  C = {C}"),)]
    if problem.landmarks is not None:
        count = problem.landmarks.shape[0]
        lines.append((MathText("f = Σ_j c_j·K(·, z_j)"), f" on {count} centres ", MathText("z_j")))
    formula = problem.kernel._formula()
    kernel = repr(problem.kernel) if formula is None else MathText(formula)
    scaled = " on standardised columns" if plan.settings.standardize else ""
    lines.append((MathText("K(x, x′) = "), kernel, scaled))
    if definition := problem.loss.definition():
        lines.append((MathText("φ(m) = "), definition))
    return lines


def _weights(plan: Plan) -> list[Line]:
    """The weight w_i as a product of factors, each of which is 1 unless its condition holds."""
    scheme = plan.settings.scheme
    gives_risks = plan.bare.loss.has_proba
    prices = scheme._notation("cost")
    factors = scheme._notation("weight")
    if (plan.training.given.weight != 1).any():
        factors.append(("the row's sample weight",))
    if not (gives_risks and prices):
        return [*_product("w_i", prices + factors), *_margin_lines(plan)]
    tilt: Line = (MathText(f"c_i(y_i)^{{{TILT:g}}}"),)
    undoing = f"r_i = −{TILT:g}·y_i·log(c_i(+1)/c_i(−1))"
    return [
        *_product("w_i", [tilt, *factors]),
        *_product("c_i(y_i)", prices),
        (MathText(undoing), ", which keeps the risks true"),
    ]


def _margin_lines(plan: Plan) -> list[Line]:
    margins = np.unique(plan.bare.rows.margin[plan.is_training_row])
    if len(margins) == 1 or isinstance(plan, RegressionPlan):
        return []
    return _product("r_i", plan.settings.scheme._notation("margin"))


def _product(symbol: str, factors: list[Line]) -> list[Line]:
    if not factors:
        return [(MathText(f"{symbol} = 1"),)]
    if len(factors) == 1 and not any(" if " in part for part in factors[0]):
        return [(MathText(f"{symbol} = "), *factors[0])]
    opening = MathText(symbol), " is the product of whichever of these apply:"
    return [opening, *((MathText("  "), *factor) for factor in factors)]
