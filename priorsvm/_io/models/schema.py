"""What a model file holds of a fitted estimator.

The quoted field names are the file format. Reading checks every shape, since the compiled loops
check no bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from priorsvm._data.column_formats import CODE, CONVENTIONS, DATE, NUMBER, TEXT, ColumnFormat
from priorsvm._data.columns import as_times
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles
from priorsvm._data.labels import MAX_CLASSES, Labels
from priorsvm._data.outliers import OutlierHandler
from priorsvm._data.summary import Background, ColumnRanges
from priorsvm._data.table import Table, numeric_matrix
from priorsvm._decision.policy import OrdinalPolicy, Policy, policy_for
from priorsvm._decision.thresholds import DecisionThreshold, LagrangeMultiplier
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.clustering import InlierPoints, SupportVectorClustering
from priorsvm._estimators.online.classifier import OnlinePriorSVC
from priorsvm._estimators.online.stream import StreamState
from priorsvm._estimators.svr import BaseKernelRegressor
from priorsvm._io.models.migrations import Fields, Format1Encoder
from priorsvm._model.fit_input import FitInput
from priorsvm._model.predictor import REST, MulticlassPredictor, Predictor
from priorsvm._model.settings import TunedKernel
from priorsvm.exceptions import FileError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import VALUE, Expansion, NystromBasis
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import ProjectedLinear
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import canonicalize
from priorsvm.schemes._clipping import Clipper
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit


def require(*conditions: object) -> None:
    """Stop reading a file that is damaged."""
    if not all(conditions):
        raise ValueError("its parts do not fit together")


# Records: each field is named once, with what it must hold.


@dataclass(frozen=True)
class _Array:
    """An array or a sparse matrix. Axes of the same name have one length within a record."""

    axes: str
    dtypes: tuple[type, ...] = (np.float64,)
    is_finite: bool = True


@dataclass(frozen=True)
class _Optional:
    spec: object


@dataclass(frozen=True)
class _Schema:
    """The stored fields of a class. Each is an attribute, and an argument of `build`.

    A field holds a type, one of a set of values, an `_Array`, a `_Schema`, an `_Optional` one of
    these, or a list of them. To rename an attribute, keep its field and add it to `attributes`.
    """

    build: Callable[..., Any]
    fields: dict[str, object]
    check: Callable[[Any], None] = lambda built: None  # of what the fields must have in common
    attributes: dict[str, str] = field(default_factory=dict)  # where they differ from the fields


def _dump(value: Any, spec: object) -> Any:
    match spec:
        case _Schema(fields=fields, attributes=attributes):
            own = {key: getattr(value, attributes.get(key, key)) for key in fields}
            return {key: _dump(own[key], fields[key]) for key in fields}
        case _Optional(inner) if value is not None:
            return _dump(value, inner)
        case [inner]:
            return [_dump(item, inner) for item in value]
    return value


def _load(stored: Any, spec: Any, sizes: dict[str, int] | None = None) -> Any:
    """The inverse of `_dump`. `sizes` has the lengths of the axes that are known so far."""
    sizes = {} if sizes is None else sizes
    match spec:
        case _Schema(build, fields, check, attributes):
            sizes = dict(sizes)  # its own axes are no concern of the next record
            own = {
                attributes.get(key, key): _load(stored[key], fields[key], sizes) for key in fields
            }
            check(built := build(**own))
            return built
        case _Optional(inner):
            return None if stored is None else _load(stored, inner, sizes)
        case [inner]:
            return [_load(item, inner, sizes) for item in stored]
        case _Array(axes, dtypes, is_finite):
            entries = stored.data if sparse.issparse(stored) else stored
            require(entries.dtype in dtypes, not is_finite or np.isfinite(entries).all())
            for axis, length in zip(axes.split(), stored.shape, strict=True):
                require(sizes.setdefault(axis, length) == length)
        case _:
            require(stored in spec if isinstance(spec, set) else isinstance(stored, spec))
    return _checked_kernel(stored, sizes["n_encoded"]) if spec is Kernel else stored


def _checked_kernel(kernel: Kernel, n_encoded: int) -> Kernel:
    """The kernel to compute with, once the arrays of all its learned parts fit together."""
    sizes = {"n_encoded": n_encoded}
    if isinstance(kernel, ProjectedLinear):
        _load(kernel.projection, _Array("n_terms n_encoded"), sizes)
    if isinstance(kernel, SoftBoxKernel):
        _load(vars(kernel), _SOFT_BOXES, sizes)
    kernel._map_operands(lambda operand: _checked_kernel(operand, n_encoded))
    return kernel._resolved(1.0, n_encoded)


def _check_soft_boxes(parts: Fields) -> None:
    n_bumps = 0 if parts["bump_loadings"] is None else len(parts["bump_loadings"])
    require(
        len(parts["signed"]) == parts["loadings"].shape[0] + n_bumps,
        len({parts[name] is None for name in ("scales", "centres", "bump_loadings")}) == 1,
    )


def tuned_kernel_parts(kernel: TunedKernel) -> list[object]:
    """What is stored of a tuned kernel."""
    return [_dump(kernel.encoder, _ENCODER), kernel.kernels, kernel.stated]


def tuned_kernel_from_parts(parts: list) -> TunedKernel:
    """The inverse of `tuned_kernel_parts`."""
    encoder, kernels, stated = parts
    encoder = _load(encoder, _ENCODER)
    require(kernels, *(isinstance(kernel, SoftBoxKernel) for kernel in kernels))
    kernels = _load(kernels, [Kernel], {"n_encoded": len(encoder.scale)})
    return TunedKernel(encoder, kernels, _load(stated, [str]))


def _check_encoder(encoder: Encoder) -> None:
    columns, categories, roles = encoder.columns, encoder.categories, encoder.roles
    n_one_hot = sum(map(len, categories.values()))
    require(
        len(encoder.scale) == len(encoder.fill) + n_one_hot + len(encoder.computed_features),
        (encoder.scale > 0).all(),
        len(columns) == len(encoder.fill) + len(categories),
        set(columns) >= {*categories, *encoder.time_types},
        len(encoder.column_labels) in (0, len(columns)),
        *(pool in categories[name] for name, pool in encoder.pooled.items()),
        *(each in encoder.computed_features for each in encoder.outliers.indicated),
    )
    for name, order in encoder.orders.items():
        require(isinstance(order, tuple), set(order) >= set(categories[name]))
    if background := encoder.background:
        shapes = {name: shares.shape for name, shares in background.category_shares.items()}
        require(shapes == {name: (len(known) + 1,) for name, known in categories.items()})
        require(np.isfinite(background.values[:, :-1]).all())
        for shares in (*background.shares, *background.category_shares.values()):
            require(shares.min() >= 0, abs(shares.sum() - 1) < 1e-6)
    if roles:
        require(
            (roles.learned, roles.named) == (columns, encoder.named),
            set(roles.given) >= {*columns, *roles.ignored_in_use},
            len(roles.column_labels) in (0, len(roles.given)),
        )
        for known in roles.categories.values():
            require(*(isinstance(category, str) for category in known))
    time_types = encoder.time_types | (roles.time_types if roles else {})
    for time_type in time_types.values():
        as_times(np.zeros(1), time_type)  # fails if there is no such time zone


def _check_expansion(expansion: Expansion) -> None:
    kernel, along = expansion.kernel, expansion.along
    end = len(kernel.signed) if isinstance(kernel, SoftBoxKernel) else expansion.centres.shape[1]
    require(along is None or ((along >= VALUE) & (along < end)).all())


def _check_stream(stream: StreamState) -> None:
    basis, rows = stream.basis, stream.initial_rows
    require(stream.iterates.shape == (3, len(basis) + 1), (basis.factor.diagonal() > 0).all())
    require(
        *(0 <= total < np.inf for total in (stream.steps, stream.weight, stream.positive_weight))
    )
    if rows is not None:
        require(
            len(rows.table) == len(rows), np.isin(rows.y, (-1, 1)).all(), (rows.weight > 0).all()
        )


def _check_table(table: Table, encoder: Encoder) -> None:
    ignored = encoder.roles.ignored_in_use if encoder.roles else ()
    require(table.columns == encoder.columns + ignored, table.schema.ignored == ignored)
    table = table.features
    require(table.schema.time_types == encoder.time_types)
    require(table.categories.keys() == encoder.categories.keys())
    numbers = _Array("n_samples n_numeric", is_finite=False)
    _load(numeric_matrix(table), numbers, {"n_numeric": len(encoder.fill)})


def _check_labels(labels: Labels) -> None:
    (n_classes,) = labels.classes.shape
    if n_classes > MAX_CLASSES:
        raise FileError(f"it has {n_classes:,} classes; the limit is {MAX_CLASSES}.")
    require(n_classes == 2 or (n_classes > 2 and labels.positive == 1))
    if labels.order is not None:
        require(n_classes > 2, sorted(labels.order.tolist()) == list(range(n_classes)))


def _check_format(stored: ColumnFormat) -> None:
    require(stored.convention in (None, *CONVENTIONS.get(stored.kind or "", ())))
    require(*(isinstance(text, str) for text in stored.na_values))


_NUMBER = int | float
_RANGE = _Array("n_numeric", is_finite=False)
_BINS = _Array("n_numeric n_bins", is_finite=False)
_CENTRES = _Array("n_centres n_encoded")
_INTEGERS = _Array("n_centres", (np.int32, np.int64))
_PER_ROW = _Array("n_samples")
_RANGES = _Schema(ColumnRanges, {"low": _RANGE, "high": _RANGE, "is_sparse": bool})
_OUTLIERS = _Schema(
    OutlierHandler, dict.fromkeys(["thresholds", "indicated", "clipped", "on_trend"], tuple)
)
_BACKGROUND = _Schema(Background, {"values": _BINS, "shares": _BINS, "category_shares": dict})
_ROLES = _Schema(
    ColumnRoles,
    {
        "given": tuple,
        "learned": tuple,
        "ignored_in_use": tuple,
        "named": bool,
        "categories": dict,
        "time_types": dict,
        "column_labels": tuple,
    },
)
_ENCODER = _Schema(
    Encoder,
    {
        "columns": tuple,
        "column_labels": tuple,
        "named": bool,
        "is_sparse": bool,
        "impute": bool,
        "fill": _Array("n_numeric"),
        "categories": dict,
        "handle_unknown": {"match", "ignore"},
        "orders": dict,
        "time_types": dict,
        "pooled": dict,
        "ranges": _RANGES,
        "centre": _Array("n_encoded"),
        "scale": _Array("n_encoded"),
        "gamma": _NUMBER,
        "computed_features": tuple,
        "outliers": _OUTLIERS,
        "background": _Optional(_BACKGROUND),
        "roles": _Optional(_ROLES),
    },
    _check_encoder,
)
_COLUMN_FORMAT = _Schema(
    ColumnFormat,
    {
        "kind": {None, NUMBER, DATE, TEXT, CODE},
        "convention": str | None,
        "unit": str | None,
        "na_values": tuple,
        "sheet": str | None,
    },
    _check_format,
)
_SOFT_BOXES = _Schema(
    dict,
    {
        "mix": _Array("n_axes n_encoded"),
        "middle": _Array("n_boxes"),
        "steepness": _Array("n_boxes"),
        "loadings": _Array("n_box_features n_boxes"),
        "signed": _Array("n_features", (np.bool_,)),
        "scales": _Optional(_Array("n_axes")),
        "centres": _Optional(_Array("n_centres n_axes")),
        "bump_loadings": _Optional(_Array("n_bump_features n_centres")),
        "prior_mean": _Optional(_Array("n_features")),
    },
    _check_soft_boxes,
)
_EXPANSION = _Schema(
    Expansion,
    {
        "kernel": Kernel,
        "centres": _CENTRES,
        "coefficients": _Array("n_centres"),
        "along": _Optional(_INTEGERS),
    },
    _check_expansion,
    attributes={"coefficients": "coef"},
)
_FUNCTION = _Schema(
    dict, {"expansions": [_EXPANSION], "intercept": _NUMBER, "precomputed_norm": _NUMBER | None}
)
_ORDER = _Optional(_Array("n_classes", (np.int32, np.int64)))
_LABELS = _Schema(
    Labels, {"classes": np.ndarray, "positive": {0, 1}, "order": _ORDER}, _check_labels
)
_MULTIPLIER = _Schema(
    LagrangeMultiplier,
    {"constraint": RateLimit, "amount": _NUMBER, "log_odds": _NUMBER},
    lambda each: require(0 <= each.amount < np.inf, np.isfinite(each.log_odds)),
)
_THRESHOLD = _Schema(dict, {"margin": _NUMBER}, lambda each: require(np.isfinite(each["margin"])))
_POLICY = _Schema(
    dict,
    {
        "has_proba": bool,
        "multipliers": [_MULTIPLIER],
        "thresholds": [_THRESHOLD],
        "score_constraints": tuple,
        "capacity_first": bool,
        "negative_action": int,
        "positive_action": _Optional(int),
    },
)
_INLIERS = _Schema(
    InlierPoints,
    {"points": _CENTRES, "labels": _INTEGERS},
    lambda cores: require(len(cores.labels)),
)
_BASIS = _Schema(
    NystromBasis, {"kernel": Kernel, "centres": _CENTRES, "factor": _Array("n_centres n_centres")}
)
_ROWS = _Schema(
    FitInput, {"table": Table, "y": _PER_ROW, "weight": _PER_ROW, "confidence": _PER_ROW}
)
_STREAM = _Schema(
    StreamState,
    {
        "basis": _BASIS,
        "iterates": _Array("n_iterates n_coordinates"),
        "steps": int,
        "weight": _NUMBER,
        "positive_weight": _NUMBER,
        "initial_rows": _Optional(_ROWS),
    },
    _check_stream,
)


def state_of(model: BaseKernelEstimator) -> Fields:
    """The model's private state. Its parameters and fitted attributes go by their public names."""
    predictor, formats = model._predictor, model._column_formats
    state = {
        "encoder": _dump(predictor.encoder, _ENCODER),
        "rounds_categories": isinstance(predictor.encoder, Format1Encoder),
        "function": _dump(predictor, _FUNCTION),
        "file_columns": model._file_columns,
        "column_formats": {name: _dump(each, _COLUMN_FORMAT) for name, each in formats.items()},
    }
    if isinstance(predictor, MulticlassPredictor):
        state["members"] = {pair: _dump(f, _FUNCTION) for pair, f in predictor.members.items()}
    if isinstance(model, BaseKernelClassifier):
        state |= {"labels": _dump(model._labels, _LABELS), "policy": _dump(model._policy, _POLICY)}
        if isinstance(model._policy, OrdinalPolicy):
            state["class_thresholds"] = model._policy.class_thresholds
    if isinstance(model, BaseKernelRegressor):
        state["is_log"] = model._is_log
    if isinstance(model, OnlinePriorSVC):
        state["stream"] = _dump(model._stream, _STREAM)
    if isinstance(model, SupportVectorClustering):
        state["core_points"] = _dump(model._inliers, _INLIERS)
    return state


def restore(model: BaseKernelEstimator, state: Fields) -> None:
    """Give the private state back to a model that has its public attributes already."""
    encoder_class = Format1Encoder if _load(state["rounds_categories"], bool) else Encoder
    encoder = _load(state["encoder"], replace(_ENCODER, build=encoder_class))
    require(len(encoder.given) == model.n_features_in_)
    sizes, row = {"n_encoded": len(encoder.scale)}, encoder.typical_row()
    predictor = Predictor(encoder, **_load(state["function"], _FUNCTION, sizes))
    clipper = predictor.clipper
    if isinstance(model, BaseKernelClassifier):
        model._labels = _load(state["labels"], _LABELS)
        model._policy = _policy(model.scheme_, model._labels, _load(state["policy"], _POLICY))
        clipper = Clipper.of(model._policy.scheme, row, encoder.orders)
        if isinstance(model._policy, OrdinalPolicy):
            thresholds = _load(state["class_thresholds"], _Array("n_thresholds"))
            require(len(thresholds) == len(model._labels.classes) - 1)
            model._policy = replace(model._policy, class_thresholds=thresholds)
        elif model._labels.is_multiclass:
            classes, members = range(len(model._labels.classes)), state["members"]
            require([*members] in ([*combinations(classes, 2)], [(at, REST) for at in classes]))
            for pair, stored in members.items():
                members[pair] = Predictor(encoder, **_load(stored, _FUNCTION, sizes))
            has_proba = model._policy.has_proba
            predictor = MulticlassPredictor(encoder, [], 0.0, members=members, has_proba=has_proba)
            model._policy = replace(model._policy, counts_votes=predictor.counts_votes)
    require(("members" in state) == isinstance(predictor, MulticlassPredictor))
    predictor(row)  # whatever else is wrong with the stored function shows now
    if isinstance(model, BaseKernelRegressor):
        model._is_log = _load(state["is_log"], bool)
        clipper = Clipper.of(model._fitted_scheme, row, encoder.orders)
    model._predictor = replace(predictor, clipper=clipper)
    model._file_columns = _load(state["file_columns"], int | None)
    formats = state["column_formats"].items()
    model._column_formats = {name: _load(each, _COLUMN_FORMAT) for name, each in formats}
    if isinstance(model, SupportVectorClustering):
        model._inliers = _load(state["core_points"], _INLIERS, sizes)
    if isinstance(model, OnlinePriorSVC):
        model._stream = _load(state["stream"], _STREAM, sizes)
        if (rows := model._stream.initial_rows) is not None:
            _check_table(rows.table, encoder)


def _policy(scheme: Scheme, labels: Labels, stored: Fields) -> Policy:
    """All that was not learned follows from the scheme."""
    policy = policy_for(canonicalize(scheme), stored.pop("has_proba"), labels, None)
    pairs = zip(dict.fromkeys(policy.scheme.all(Guarantee)), stored["thresholds"], strict=True)
    stored["thresholds"] = [DecisionThreshold(guarantee, **own) for guarantee, own in pairs]
    negative, positive = stored.pop("negative_action"), stored.pop("positive_action")
    if policy.action_costs is not None:
        actions = range(len(policy.action_costs.names))
        require(negative in actions, positive in (*actions, None), positive != negative)
        stored["action_costs"] = replace(
            policy.action_costs, negative_action=negative, positive_action=positive
        )
    return replace(policy, **stored)
