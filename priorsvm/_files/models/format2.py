"""The reader of format 2, which release 0.2 wrote. It states that format in today's schema."""

from priorsvm._files.models import source
from priorsvm._files.models.values import Fields


def upgraded(state: Fields) -> Fields:
    """The fields that `schema.restore` expects, from the manifest's "state"."""
    return source.from_format_2(state)
