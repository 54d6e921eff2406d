"""The reader of format 2, which release 0.2 wrote. It states that format in today's schema."""

import numpy as np

from priorsvm._io.models import source
from priorsvm._io.models.values import Fields


def upgraded(state: Fields) -> Fields:
    """The fields that `schema.restore` expects, from the manifest's "state"."""
    fields = state | _policy(state) | {"encoder": _encoder(state["encoder"])}
    if "stream" in state and (opening := state["stream"]["opening"]):
        fields["stream"] = state["stream"] | {"opening": opening | {"dtypes": {}}}
    return source.from_format_2(fields)


def _encoder(stored: Fields) -> Fields:
    if stored["ranges"] is None:  # fitted by release 0.1, or on a precomputed kernel
        unknown = np.full(len(stored["fill"]), np.nan)
        stored = stored | {"ranges": {"low": unknown, "high": unknown}}
        stored["background"] = stored["background"] or _background_of_means(stored)
    return stored | {
        "literal": True,
        "pooled": dict.fromkeys(stored["pooled"], "other"),
        "ranges": stored["ranges"] | {"sparse": stored["sparse"]},
        "roles": stored["roles"] and stored["roles"] | {"labels": ()},
        "labels": (),
        "wild": (),
        "clipped": (),
    }


def _background_of_means(encoder: Fields) -> Fields:
    """A background with one bin for each numeric column, since only the means were stored."""
    means = encoder["fill"]
    category_shares = {}
    start = len(means)
    for name, known in encoder["categories"].items():
        shares = encoder["centre"][start : start + len(known)]  # the mean of a one-hot column
        if not shares.any():  # nothing was centred, so only the most frequent category is known
            shares = np.eye(1, len(known))[0]
        category_shares[name] = np.append(shares, 0)
        start += len(known)
    return {
        "values": np.column_stack([means, np.full(len(means), np.nan)]),
        "shares": np.tile([1.0, 0.0], (len(means), 1)),
        "text_shares": category_shares,
    }


def _policy(state: Fields) -> Fields:
    has_only_caps = bool(state.get("tolls")) and not state["pledges"]
    return {"score_constraints": (), "capacity_first": has_only_caps}
