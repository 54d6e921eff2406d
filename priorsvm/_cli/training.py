"""The `fit` and `compare` commands."""

import inspect
import shlex
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import click
import numpy as np
import pandas as pd

import priorsvm
from priorsvm._cli.messages import line_numbers, missing_target
from priorsvm._cli.training_data import CONTINUOUS, ORDERED, InputTable
from priorsvm._evaluation.report.performance import ReportedModel, alternatives, best_alternative
from priorsvm._evaluation.results import require_knowledge
from priorsvm._io.filesystem import write_text
from priorsvm._io.table_writer import PaperTable, format_cell
from priorsvm._model.predictor import MulticlassPredictor, Predictor
from priorsvm._model.prior import prior_beliefs
from priorsvm._model.settings import Settings
from priorsvm.exceptions import InputError
from priorsvm.files import read_knowledge, write_table
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear
from priorsvm.metrics import Comparison, published_models
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_canonical, make_scheme, scheme_class

_CLASS_COSTS = {"fn_cost", "fp_cost", "tp_cost", "tn_cost"}
_MODEL_NAMES = {"logistic": "priorsvm", "hinge": "priorsvm, hinge loss"}
_MANY_ROWS = 10_000


def run_fit(options: SimpleNamespace, n_jobs: int | None) -> None:
    """Fit, save, and print a summary."""
    scheme = _make_scheme(options)
    if options.target is None:
        _check_unlabelled(scheme, options)
    data = InputTable(options, scheme)
    kind: Any
    if data.target_type == CONTINUOUS:
        kind = priorsvm.PriorSVRCV if options.C is None else priorsvm.PriorSVR
        params = {"log_target": options.log_target}
    else:
        kind = priorsvm.PriorSVCCV if options.C is None else priorsvm.PriorSVC
        params = {"loss": options.loss or "logistic", "pos_label": data.pos_label}
    params |= {"n_jobs": n_jobs} if options.C is None else {"C": options.C}
    model = kind(scheme, missing=options.missing, ignore=data.ignored or None, **params)
    with line_numbers(data.X.index):
        model.fit(data.X, data.y, **data.fit_params)
    model._file_columns = data.file_columns
    model._column_formats = data.formats
    priorsvm.save(model, options.out)

    click.echo(_describe_rows(data))
    for term in model.knowledge_:
        if "rows_held_out" in term:
            click.echo(f"Guaranteed: {term['name']}. That rests on {term['rows_held_out']:,} rows.")
    modelled, measure = "log-odds", "Cost"
    if data.target_type == CONTINUOUS:
        modelled = "the log of the target" if options.log_target else "the target"
        measure = "Cost" if as_canonical(scheme).cost_terms else "Squared error"
        measure += f" in {modelled}" * options.log_target
    if beliefs := model._belief_records:
        click.echo(f"\n{_belief_table(beliefs)}")
        click.echo(f"A size is the change in {modelled} for each unit of the term.\n")
    if options.C is None and data.y is not None:
        cost = -model.best_score_ * as_canonical(scheme).utility_unit
        click.echo(
            f"{measure} per row while tuning: {format_cell(cost)}. That is optimistic; "
            "`priorsvm compare` is not."
        )
    if _holds_rows(model._predictor):
        click.echo(f"Saved {options.out}. It holds training rows, so guard it like the data.")
    else:
        click.echo(f"Saved {options.out}. It holds summaries of the columns, but no training row.")


def _check_unlabelled(scheme: Scheme, options: SimpleNamespace) -> None:
    """Ask for the target, unless the knowledge makes a model without it."""
    settings = Settings.of(priorsvm.PriorSVCCV(scheme))
    needs_target = options.confidence or options.target_type or options.order or options.log_target
    if needs_target or not prior_beliefs(settings):
        raise missing_target()
    if settings.scheme.prevalence is None:
        raise missing_target(
            "To fit without labels, state the share of positives that you expect at the top of "
            f"{options.knowledge}, as in prevalence = 0.1."
        )


def _describe_rows(data: InputTable) -> str:
    counts = data.fit_params.get("counts")
    cases = "" if counts is None else f" ({counts.sum():,.0f} cases)"
    size = f"{len(data.X):,} rows{cases} and {data.X.shape[1] - len(data.ignored)} columns"
    if data.y is None:
        return (
            f"Fitted on {size}, without labels: the model is your beliefs and prevalence alone. "
            "If the table has labels, name them with --target."
        )
    if data.target_type == CONTINUOUS:
        return f"Fitted on {size}; the target is a number, {data.y.min():g} to {data.y.max():g}."
    if data.target_type == ORDERED:
        return f"Fitted on {size}; the classes are {' < '.join(map(repr, data.y.cat.categories))}."
    if data.pos_label is None:
        return f"Fitted on {size}; there are {data.y.nunique()} classes."
    is_positive = data.y == data.pos_label
    if counts is None:
        return f"Fitted on {size}; {is_positive.sum():,} rows are {data.pos_label!r}."
    return f"Fitted on {size}; {counts[is_positive].sum():,.0f} cases are {data.pos_label!r}."


def _belief_table(records: list[dict[str, Any]]) -> str:
    """The name comes last, since a formula may be long."""
    rows = []
    for record in records:
        figures = [record["size"], record["low"], record["high"]]
        size, low, high = map(format_cell, figures)
        cells = (size, f"{low} to {high}") if np.isfinite(figures).all() else ("-", "-")
        rows.append((*cells, record["verdict"], record["name"]))
    columns = ["size", "95% interval", "the data", "belief"]
    return PaperTable.of(pd.DataFrame(rows, columns=columns)).text()


def _holds_rows(predictor: Predictor) -> bool:
    """Whether it has a kernel's centres. Linear weights and those of soft boxes are none."""
    if isinstance(predictor, MulticlassPredictor):
        return any(map(_holds_rows, predictor.members.values()))
    return any(
        len(f.coef) and not isinstance(f.kernel, Linear | SoftBoxKernel)
        for f in predictor.expansions
    )


def run_compare(options: SimpleNamespace, n_jobs: int | None) -> None:
    """Print the comparison, and write the files that were asked for."""
    scheme = _make_scheme(options)
    data = InputTable(options, scheme, options.time)
    assert data.y is not None
    if options.check_knowledge:
        require_knowledge(as_canonical(scheme))
    models: dict[str, Any]
    if data.target_type == CONTINUOUS:
        models = {"priorsvm": priorsvm.PriorSVRCV(scheme, log_target=options.log_target)}
    elif options.published:
        models = published_models(scheme)
    else:
        models = _tuned_models(scheme, options.loss)
    quicker = [] if options.holdout else ["--holdout 0.3"]
    quicker += ["--loss logistic"] * (len(models) == len(_MODEL_NAMES))
    if len(data.y) > _MANY_ROWS and quicker:
        click.echo(f"On so many rows, {' '.join(quicker)} is far quicker.", err=True)
    comparison = priorsvm.compare(
        models,
        data.X.reset_index(drop=True),  # --risks counts rows from 0, and not the file's lines
        data.y.reset_index(drop=True),
        costs=scheme,
        pos_label=data.pos_label,
        cv=options.folds,
        repeats=options.repeats,
        holdout=options.holdout,
        time=data.time,
        capacity=options.capacity,
        baselines=options.baselines,
        reference=options.reference,
        ignore=data.ignored,
        missing=options.missing,
        n_jobs=n_jobs,
        **data.fit_params,
    )
    click.echo(str(comparison))
    for_a_paper = {".tex": comparison.to_latex, ".md": comparison.to_markdown}
    if options.out and (to_text := for_a_paper.get(options.out.suffix.lower())):
        write_text(options.out, to_text())
    elif options.out:
        write_table(comparison.table(), options.out)
    if options.predictions:
        write_table(comparison.predictions, options.predictions)
    if options.risks:
        proba = comparison.risks
        if proba.columns.nlevels > 1:  # one for each class, as in "priorsvm: setosa"
            proba = proba.set_axis([f"{model}: {label}" for model, label in proba], axis=1)
        write_table(proba, options.risks)
    if options.check_knowledge:
        gains = comparison._results.gains
        click.echo("\nGain per held-out row from each belief, constraint and rule")
        click.echo(gains.dropna(axis=1).rename_axis(None).to_string(float_format=format_cell))
    if options.report:
        comparison.notes.extend(data.warnings)
        lines = [] if options.published else _deployment(options, comparison, data.warnings)
        write_text(options.report, comparison._report(command="\n".join(lines)))
        click.echo(f"\nWrote {options.report}.")


def _deployment(options: SimpleNamespace, comparison: Comparison, warnings: list[str]) -> list[str]:
    """The commands that fit the recommended model and decide as it did. A baseline has none."""
    results = comparison._results
    best = best_alternative(alternatives(ReportedModel(results), comparison._reference))
    if (model := results.estimators.get(best or results.reported)) is None:
        return []
    out = options.data.with_suffix(".priorsvm").name
    given = vars(options) | {"scheduler": None, "capacity": results.cv.capacity}
    given["ignore"] = [*options.ignore, *filter(None, [options.time])]
    given["loss"] = "hinge" if model.loss == "hinge" else None
    new = f"new_{options.data.name}"
    return [
        *(f"# {' '.join(warning.split())}" for warning in warnings),
        _command("fit", [str(options.data)], given | {"out": out}),
        _command("predict", [out, new], given | {"out": None, "knowledge": None}),
    ]


def _command(name: str, arguments: list[str], given: dict[str, Any]) -> str:
    """The command with those of the given options that it takes."""
    main = cast(click.Group, click.get_current_context().find_root().command)
    words = ["priorsvm", name, *arguments]
    for each in main.commands[name].params[len(arguments) :]:
        value = given.get(str(each.name))
        if value is None or value == each.default:
            continue
        if isinstance(value, bool):
            words += each.opts if value else each.secondary_opts
        else:
            words += [f"{each.opts[0]}={one}" for one in (value if each.multiple else [value])]
    return shlex.join(words)


def _tuned_models(scheme: Scheme, given: str | None) -> dict[str, priorsvm.PriorSVCCV]:
    """The tuned model under the given loss, or else under each loss that the scheme supports."""
    losses = [given] if given else []
    for loss in () if given else _MODEL_NAMES:
        with suppress(InputError):
            as_canonical(scheme).check_loss(loss)
            losses.append(loss)
    # If it supports neither, the fit says why.
    return {
        _MODEL_NAMES[loss]: priorsvm.PriorSVCCV(scheme, loss=loss) for loss in losses or ["hinge"]
    }


def _make_scheme(options: SimpleNamespace) -> Scheme:
    """From the knowledge file or from the options. --confidence adds a scheme that uses it."""
    if options.knowledge:
        scheme = read_knowledge(options.knowledge)
    else:
        scheme = _named_scheme(options.scheme, dict(options.scheme_params))
    if options.confidence and not as_canonical(scheme).uses_confidence:
        return scheme + make_scheme("wu_srihari")
    return scheme


def _named_scheme(name: str | None, params: dict) -> Scheme:
    """The named scheme, or the simplest that takes the parameters, plus any class costs left."""
    for key in params.keys() & _CLASS_COSTS:
        with suppress(ValueError):  # then it is a formula
            params[key] = float(params[key])
    name = name or ("utility" if params.keys() - _CLASS_COSTS else "lin" if params else "original")
    accepted = inspect.signature(scheme_class(name)).parameters
    own = {key: params.pop(key) for key in accepted if key in params}
    for key in params:
        # Class costs can be added to any scheme, except the one that is defined by having none.
        if key not in _CLASS_COSTS or name == "original":
            raise InputError(
                f"The scheme {name!r} has no use for --{key.replace('_', '-')}. Leave out either "
                "that option, or --scheme to get the scheme that the options imply."
            )
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in own:
            if key == "region":
                raise InputError(f"The scheme {name!r} needs --region.")
            raise InputError(
                f"The scheme {name!r} needs {key}, so state it in --knowledge: a TOML file with "
                f'the lines [[scheme]], name = "{name}" and {key} = ...'
            )
    scheme = make_scheme(name, **own)
    return scheme + make_scheme("lin", **params) if params else scheme
