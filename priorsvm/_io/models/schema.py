"""What a model file holds of a fitted estimator, field by field.

The quoted names are the file format. The attributes beside them may be renamed freely. Reading
checks every shape, since the compiled loops check no bounds.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from priorsvm._data.checks import is_count
from priorsvm._data.columns import as_times
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles, IgnoredColumnTypes
from priorsvm._data.labels import MAX_CLASSES, Labels
from priorsvm._data.outliers import OutlierHandler
from priorsvm._data.summary import Background, ColumnRanges
from priorsvm._data.table import numeric_matrix, table_from_fields, table_to_fields
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm._decision.thresholds import DecisionThreshold, LagrangeMultiplier
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.clustering import SupportVectorClustering
from priorsvm._estimators.online.classifier import OnlinePriorSVC
from priorsvm._estimators.online.state import StreamState
from priorsvm._estimators.svr import PriorSVR
from priorsvm._expressions.region import Region
from priorsvm._io.models import source
from priorsvm._io.models.format1 import Format1Encoder
from priorsvm._io.models.values import Fields, require
from priorsvm._model.components import CorePoints
from priorsvm._model.fit_input import FitInput
from priorsvm._model.panel import REST, MulticlassPredictor
from priorsvm._model.predictor import Predictor
from priorsvm.exceptions import FileError
from priorsvm.kernels._expansion import VALUE, Expansion, NystromBasis
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit
from priorsvm.schemes._registry import as_scheme


def fields_of(model: BaseKernelEstimator) -> Fields:
    """The model's private state. Its parameters and fitted attributes go by their public names."""
    predictor = model._predictor
    fields = {
        "encoder": _encoder_fields(predictor.encoder),
        **_function_fields(predictor),
        **source.fields_of(model),
    }
    if isinstance(predictor, MulticlassPredictor):
        members = predictor.members.items()
        fields["members"] = [{"sides": sides, **_function_fields(f)} for sides, f in members]
    if isinstance(model, BaseKernelClassifier):
        fields["classes"] = model._labels.classes
        fields["positive"] = model._labels.positive
        fields["gives_risks"] = model._policy.has_proba
        fields["tolls"] = [_toll_fields(toll) for toll in model._policy.multipliers]
        fields["pledges"] = [pledge.margin for pledge in model._policy.thresholds]
        fields["score_constraints"] = model._policy.score_constraints
        fields["capacity_first"] = model._policy.capacity_first
        fields["mildest_action"] = (
            model._policy.action_costs and model._policy.action_costs.negative_action
        )
    if isinstance(model, OnlinePriorSVC):
        fields["stream"] = _stream_fields(model._stream)
    if isinstance(model, SupportVectorClustering):
        fields["cores"] = {"points": model._cores.points, "labels": model._cores.labels}
    return fields


def restore(model: BaseKernelEstimator, fields: Fields) -> None:
    """Give the private state back to a model that has its public attributes already."""
    encoder = _encoder(fields["encoder"])
    require(len(encoder.given) == model.n_features_in_)
    width = len(encoder.scale)
    model._predictor = (
        _panel(fields, encoder) if "members" in fields else _function(fields, encoder)
    )
    source.restore(model, fields)
    row = encoder.typical_row()
    model._predictor(row)  # whatever else is wrong with the stored function shows now
    if isinstance(model, BaseKernelClassifier):
        classes = (
            model._predictor.classes if isinstance(model._predictor, MulticlassPredictor) else 2
        )
        require(fields["classes"].shape == (classes,) and fields["positive"] in (classes > 2, 1))
        require(isinstance(fields["gives_risks"], bool))
        model._labels = Labels(fields["classes"], fields["positive"])
        model._policy = _policy(compile_scheme(model.scheme_), model._labels, fields)
        clamp = Clamp.of(model._policy.scheme, row, encoder.orders)
        model._predictor = replace(model._predictor, clamp=clamp)
    if isinstance(model, PriorSVR):
        if not hasattr(model, "scheme_"):  # format 1 had no knowledge in regressions
            model.scheme_ = as_scheme(model.scheme)
            model.knowledge_ = []
        clamp = Clamp.of(compile_scheme(model.scheme_).for_regression(), row, encoder.orders)
        model._predictor = replace(model._predictor, clamp=clamp)
    if isinstance(model, SupportVectorClustering):
        model._cores = _cores(fields["cores"], width)
    if isinstance(model, OnlinePriorSVC):
        model._stream = _stream(fields["stream"], encoder)


def _require_floats(values: object, *shape: int, finite: bool = True) -> None:
    """Stop unless it is an array or a sparse matrix of floats, of this shape."""
    if not isinstance(values, np.ndarray | sparse.csr_array):
        raise ValueError("an array is missing")
    require(values.shape == shape and values.dtype == np.float64)
    entries = values if isinstance(values, np.ndarray) else values.data
    require(not finite or np.isfinite(entries).all())


def _encoder_fields(encoder: Encoder) -> Fields:
    return {
        "columns": encoder.columns,
        "named": encoder.named,
        "sparse": encoder.is_sparse,
        "impute": encoder.impute,
        "fill": encoder.fill,
        "categories": encoder.categories,
        "rounds_categories": isinstance(encoder, Format1Encoder),
        "literal": encoder.handle_unknown == "ignore",
        "orders": encoder.orders,
        "clocks": encoder.time_types,
        "pooled": encoder.pooled,
        "ranges": _ranges_fields(encoder.ranges),
        "centre": encoder.centre,
        "scale": encoder.scale,
        "gamma": encoder.gamma,
        "flags": encoder.indicators,
        "background": encoder.background and _background_fields(encoder.background),
        "roles": encoder.roles and _roles_fields(encoder.roles),
        "labels": encoder.labels,
        "wild": encoder.outliers.thresholds,
        "clipped": encoder.outliers.clipped,
    }


def _encoder(fields: Fields) -> Encoder:
    require(isinstance(fields["rounds_categories"], bool))
    indicated = tuple(each for each in fields["wild"] if each in fields["flags"])
    encoder = (Format1Encoder if fields["rounds_categories"] else Encoder)(
        columns=fields["columns"],
        named=fields["named"],
        is_sparse=fields["sparse"],
        impute=fields["impute"],
        fill=fields["fill"],
        categories=fields["categories"],
        handle_unknown="ignore" if fields["literal"] else "match",
        orders=fields["orders"],
        time_types=fields["clocks"],
        pooled=fields["pooled"],
        ranges=_ranges(fields),
        centre=fields["centre"],
        scale=fields["scale"],
        gamma=fields["gamma"],
        indicators=fields["flags"],
        background=_background(fields),
        roles=_roles(fields),
        labels=fields["labels"],
        outliers=OutlierHandler(fields["wild"], indicated, fields["clipped"]),
    )
    require(isinstance(encoder.impute, bool))
    require(all(isinstance(order, tuple) for order in encoder.orders.values()))
    require(
        all(set(order) >= set(encoder.categories[name]) for name, order in encoder.orders.items())
    )
    require(all(pool in encoder.categories[name] for name, pool in encoder.pooled.items()))
    require(len(encoder.labels) in (0, len(encoder.columns)))
    width = len(encoder.fill) + sum(map(len, encoder.categories.values())) + len(encoder.indicators)
    _require_floats(encoder.fill, len(encoder.fill))
    _require_floats(encoder.centre, width)
    _require_floats(encoder.scale, width)
    require((encoder.scale > 0).all())
    require(len(encoder.columns) == len(encoder.fill) + len(encoder.categories))
    require(set(encoder.columns) >= {*encoder.categories, *encoder.time_types})
    for clock in encoder.time_types.values():
        as_times(np.zeros(1), clock)  # fails if there is no such time zone
    return encoder


def _roles_fields(roles: ColumnRoles) -> Fields:
    return {
        "given": roles.given,
        "carried": roles.ignored_in_use,
        "ignored_categories": roles.ignored_types.categories,
        "ignored_clocks": roles.ignored_types.time_types,
        "labels": roles.labels,
    }


def _roles(encoder: Fields) -> ColumnRoles | None:
    stored = encoder["roles"]
    if stored is None:
        return None
    require(set(stored["given"]) >= {*encoder["columns"], *stored["carried"]})
    forms = IgnoredColumnTypes(stored["ignored_categories"], stored["ignored_clocks"])
    require(all(isinstance(text, str) for texts in forms.categories.values() for text in texts))
    for clock in forms.time_types.values():
        as_times(np.zeros(1), clock)  # fails if there is no such time zone
    given, labels = stored["given"], stored["labels"]
    require(len(labels) in (0, len(given)))
    return ColumnRoles(
        given, encoder["columns"], stored["carried"], encoder["named"], forms, labels
    )


def _ranges_fields(ranges: ColumnRanges) -> Fields:
    return {"low": ranges.low, "high": ranges.high, "sparse": ranges.is_sparse}


def _ranges(encoder: Fields) -> ColumnRanges:
    stored = encoder["ranges"]
    for end in ("low", "high"):
        _require_floats(stored[end], len(encoder["fill"]), finite=False)
    return ColumnRanges(stored["low"], stored["high"], stored["sparse"])


def _background_fields(background: Background) -> Fields:
    return {
        "values": background.values,
        "shares": background.shares,
        "text_shares": background.category_shares,
    }


def _background(encoder: Fields) -> Background | None:
    stored = encoder["background"]
    if stored is None:
        return None
    values, shares, text_shares = stored["values"], stored["shares"], stored["text_shares"]
    require(values.ndim == 2 and values.shape == shares.shape)
    require(len(values) == len(encoder["fill"]) and np.isfinite(values[:, :-1]).all())
    shapes = {name: (len(known) + 1,) for name, known in encoder["categories"].items()}
    require({name: own.shape for name, own in text_shares.items()} == shapes)
    for own in (*shares, *text_shares.values()):
        require(own.min() >= 0 and abs(own.sum() - 1) < 1e-6)
    return Background(values, shares, text_shares)


def _function_fields(predictor: Predictor) -> Fields:
    return {
        "expansions": [_expansion_fields(expansion) for expansion in predictor.expansions],
        "offset": predictor.intercept,
        "precomputed_norm": predictor.precomputed_norm,
    }


def _function(fields: Fields, encoder: Encoder) -> Predictor:
    expansions = [_expansion(stored, len(encoder.scale)) for stored in fields["expansions"]]
    return Predictor(encoder, expansions, fields["offset"], fields["precomputed_norm"])


def _panel(fields: Fields, encoder: Encoder) -> MulticlassPredictor:
    members = {stored["sides"]: _function(stored, encoder) for stored in fields["members"]}
    classes = range(len(fields["classes"]))
    if len(classes) > MAX_CLASSES:
        raise FileError(f"it has {len(classes):,} classes; the limit is {MAX_CLASSES}.")
    require(list(members) in (list(combinations(classes, 2)), [(at, REST) for at in classes]))
    return MulticlassPredictor(encoder, [], 0.0, members=members, has_proba=fields["gives_risks"])


def _expansion_fields(expansion: Expansion) -> Fields:
    return {
        "kernel": expansion.kernel,
        "centres": expansion.centres,
        "coefficients": expansion.coef,
        "along": expansion.along,
    }


def _expansion(fields: Fields, width: int) -> Expansion:
    centres = fields["centres"]
    coef = fields["coefficients"]
    _require_floats(coef, len(coef))
    _require_floats(centres, len(coef), width)
    along = fields["along"]
    if along is not None:
        kernel = fields["kernel"]
        entries = len(kernel.signed) if isinstance(kernel, SoftBoxKernel) else width
        require(along.shape == coef.shape and along.dtype.kind == "i")
        require(((along >= VALUE) & (along < entries)).all())
    return Expansion(fields["kernel"]._resolved(1.0, width), centres, coef, along)


def _policy(scheme: CompiledScheme, labels: Labels, fields: Fields) -> Policy:
    policy = policy_for(scheme, fields["gives_risks"], labels, None)
    promises = dict.fromkeys(scheme.all(Guarantee))
    require(np.isfinite(fields["pledges"]).all())
    pledges = [DecisionThreshold(*pair) for pair in zip(promises, fields["pledges"], strict=True)]
    policy = replace(
        policy, multipliers=[_toll(stored) for stored in fields["tolls"]], thresholds=pledges
    )
    names, capacity_first = tuple(fields["score_constraints"]), bool(fields["capacity_first"])
    policy = replace(policy, score_constraints=names, capacity_first=capacity_first)
    if policy.action_costs is None:
        return policy
    require(fields["mildest_action"] in range(len(policy.action_costs.names)))
    return replace(
        policy,
        action_costs=replace(policy.action_costs, negative_action=int(fields["mildest_action"])),
    )


def _toll_fields(toll: LagrangeMultiplier) -> Fields:
    return {
        "label": toll.cap.label,
        "share": toll.cap.cap,
        "region": next(iter(toll.cap.regions()), None),
        "amount": toll.amount,
        "log_odds": toll.log_odds,
    }


def _toll(fields: Fields) -> LagrangeMultiplier:
    require(fields["label"] in (-1, 1) and isinstance(fields["region"], Region | None))
    require(0 <= fields["amount"] < np.inf and np.isfinite(fields["log_odds"]))
    cap = RateLimit(
        "miss" if fields["label"] > 0 else "false_alarm", float(fields["share"]), fields["region"]
    )
    return LagrangeMultiplier(cap, fields["amount"], fields["log_odds"])


def _cores(fields: Fields, width: int) -> CorePoints:
    points, labels = fields["points"], fields["labels"]
    require(len(labels) and labels.ndim == 1 and labels.dtype.kind == "i")
    _require_floats(points, len(labels), width)
    return CorePoints(points, labels)


def _stream_fields(stream: StreamState) -> Fields:
    return {
        "kernel": stream.basis.kernel,
        "centres": stream.basis.centres,
        "factor": stream.basis.factor,
        "iterates": stream.iterates,
        "steps": stream.steps,
        "weight": stream.weight,
        "positive_weight": stream.positive_weight,
        "opening": stream.initial_rows and _opening_fields(stream.initial_rows),
    }


def _stream(fields: Fields, encoder: Encoder) -> StreamState:
    width = len(encoder.scale)
    basis = NystromBasis(
        fields["kernel"]._resolved(1.0, width), fields["centres"], fields["factor"]
    )
    iterates = fields["iterates"]
    rank = len(basis)
    _require_floats(basis.centres, rank, width)
    _require_floats(basis.factor, rank, rank)
    _require_floats(iterates, 3, rank + 1)
    require((basis.factor.diagonal() > 0).all())
    require(is_count(fields["steps"]) and fields["steps"] >= 0)
    require(all(0 <= fields[total] < np.inf for total in ("weight", "positive_weight")))
    return StreamState(
        basis,
        iterates,
        steps=fields["steps"],
        weight=fields["weight"],
        positive_weight=fields["positive_weight"],
        initial_rows=None if fields["opening"] is None else _opening(fields["opening"], encoder),
    )


def _opening_fields(batch: FitInput) -> Fields:
    return {
        **table_to_fields(batch.table),
        "signs": batch.y,
        "weight": batch.weight,
        "confidence": batch.confidence,
    }


def _opening(fields: Fields, encoder: Encoder) -> FitInput:
    table = table_from_fields(fields, encoder.labels)
    require(table.columns == encoder.columns and table.schema.time_types == encoder.time_types)
    require(table.categories.keys() == encoder.categories.keys())
    _require_floats(numeric_matrix(table), len(table), len(encoder.fill), finite=False)
    for name in ("signs", "weight", "confidence"):
        _require_floats(fields[name], len(table))
    require(np.isin(fields["signs"], (-1, 1)).all() and (fields["weight"] > 0).all())
    return FitInput(table, fields["signs"], fields["weight"], fields["confidence"])
