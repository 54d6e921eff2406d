"""The reader of format 2, which release 0.2 wrote. It states that format in today's schema."""

from priorsvm._io.models import source
from priorsvm._io.models.values import Fields


def upgraded(state: Fields) -> Fields:
    """The fields that `schema.restore` expects, from the manifest's "state"."""
    fields = state | _policy(state) | {"encoder": _encoder(state["encoder"])}
    if "stream" in state and (opening := state["stream"]["opening"]):
        fields["stream"] = state["stream"] | {"opening": opening | {"dtypes": {}}}
    return source.from_format_2(fields)


def _encoder(stored: Fields) -> Fields:
    return stored | {
        "literal": True,
        "pooled": dict.fromkeys(stored["pooled"], "other"),
        "ranges": stored["ranges"] and stored["ranges"] | {"sparse": stored["sparse"]},
        "roles": stored["roles"] and stored["roles"] | {"labels": ()},
        "labels": (),
        "wild": (),
        "clipped": (),
    }


def _policy(state: Fields) -> Fields:
    has_only_caps = bool(state.get("tolls")) and not state["pledges"]
    return {"score_constraints": (), "capacity_first": has_only_caps}
