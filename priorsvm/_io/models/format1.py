"""The reader of format 1, which release 0.1 wrote. It states that format as format 2.

Format 1 wrapped each record in a tag, as in {"encoder": {...}}, and `RECORD_TAGS` lists those.
"""

from priorsvm._io.models.values import Fields

RECORD_TAGS = ("basis", "batch", "encoder", "expansion", "labels", "predictor", "stream", "table")


def upgraded(state: Fields) -> Fields:
    """The fields of format 2, from the manifest's "state"."""
    predictor = state["predictor"]
    fields = {
        "encoder": _encoder(predictor["encoder"]),
        "expansions": [_expansion(expansion) for expansion in predictor["expansions"]],
        "offset": predictor["offset"],
        "precomputed_norm": None,
        "file_columns": state.get("file_columns"),
        "readings": {},
    }
    if "labels" in state:
        fields["classes"] = state["labels"]["classes"]
        fields["positive"] = state["labels"]["positive"]
        fields["gives_risks"] = state["logistic"]
        fields["tolls"] = []  # caps were constraints on the fit
        fields["pledges"] = []
        fields["mildest_action"] = None
    if "stream" in state:
        fields["stream"] = _stream(state["stream"])
    return fields


def _encoder(stored: Fields) -> Fields:
    return {
        "columns": stored["columns"],
        "named": stored["named"],
        "sparse": stored["is_sparse"],
        "impute": stored["impute"],
        "fill": stored["fill"],
        "categories": stored["categories"],
        "rounds_categories": True,
        "orders": {},
        "clocks": {},
        "pooled": (),
        "ranges": None,
        "centre": stored["centre"],
        "scale": stored["scale"],
        "gamma": stored["gamma"],
        "flags": (),
        "background": None,
        "roles": None,
    }


def _expansion(stored: Fields) -> Fields:
    return {
        "kernel": stored["kernel"],
        "centres": stored["centres"],
        "coefficients": stored["coef"],
        "along": None,
    }


def _stream(stored: Fields) -> Fields:
    basis = stored["basis"]
    return {
        "kernel": basis["kernel"],
        "centres": basis["centres"],
        "factor": basis["factor"],
        "iterates": stored["iterates"],
        "steps": stored["steps"],
        "weight": stored["weight"],
        "positive_weight": stored["positive_weight"],
        "opening": stored["opening"] and _opening(stored["opening"]),
    }


def _opening(stored: Fields) -> Fields:
    table = stored["table"]
    return {
        "columns": table["columns"],
        "named": table["_named"],
        "numbers": table["_numbers"],
        "texts": table["_texts"],
        "filled": None,
        "orders": {},
        "clocks": {},
        "signs": stored["y"],
        "weight": stored["weight"],
        "confidence": stored["confidence"],
    }
