"""The statement that a command's options describe."""

import inspect

from priorsvm._cli.options import CLASS_COSTS, SCHEME_OPTIONS, Options
from priorsvm._io.knowledge import read_knowledge
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import make_scheme, scheme_class


def stated_by(options: Options) -> Scheme:
    """From the knowledge file or from the options. --confidence adds a scheme that uses it."""
    given = {key: options[key] for key in SCHEME_OPTIONS if options[key] is not None}
    given |= {key: _as_cost(given[key]) for key in CLASS_COSTS if key in given}
    if options["knowledge"]:
        scheme = read_knowledge(options["knowledge"])
    else:
        scheme = _from_flags(options["scheme"] or _implied_scheme(given), given)
    if options["confidence"] and not scheme.uses_confidence:
        return scheme + make_scheme("wu_srihari")
    return scheme


def _as_cost(typed: str) -> float | str:
    """A number if it is one, and else a formula."""
    try:
        return float(typed)
    except ValueError:
        return typed


def _implied_scheme(given: Options) -> str:
    """The simplest scheme that takes all these options."""
    if not given:
        return "original"
    if all(key in CLASS_COSTS for key in given):
        return "lin"
    return "utility"


def _from_flags(name: str, given: Options) -> Scheme:
    """The named scheme, plus class costs if it has no parameters of its own for them."""
    accepted = inspect.signature(scheme_class(name)).parameters
    own = {key: value for key, value in given.items() if key in accepted}
    added = {key: value for key, value in given.items() if key not in accepted}
    for key in added:
        # Class costs can be added to any scheme, except the one that is defined by having none.
        if key not in CLASS_COSTS or name == "original":
            raise InputError(
                f"The scheme {name!r} has no use for --{key.replace('_', '-')}. Leave out either "
                "that option, or --scheme to get the scheme that the options imply."
            )
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in own:
            needed = "--region" if key == "region" else f"{key}, so state it in --knowledge"
            raise InputError(f"The scheme {name!r} needs {needed}.")
    scheme = make_scheme(name, **own)
    if added:
        return scheme + make_scheme("lin", **added)
    return scheme
