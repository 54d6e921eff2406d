"""What a model file holds of the training file: how it was read, so as to read new ones alike."""

from dataclasses import asdict

from priorsvm._data.column_formats import CODE, CONVENTIONS, DATE, NUMBER, TEXT, ColumnFormat
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._io.models.values import Fields, require


def fields_of(model: BaseKernelEstimator) -> Fields:
    return {
        "file_columns": model._file_columns,
        "readings": {name: asdict(how) for name, how in model._column_formats.items()},
    }


def from_format_2(fields: Fields) -> Fields:
    """The fields that `restore` expects, from those that release 0.2 wrote."""
    added = {"na_values": (), "sheet": None}
    return fields | {"readings": {name: how | added for name, how in fields["readings"].items()}}


def restore(model: BaseKernelEstimator, fields: Fields) -> None:
    model._file_columns = fields["file_columns"]
    model._column_formats = {name: _reading(stored) for name, stored in fields["readings"].items()}


def _reading(stored: Fields) -> ColumnFormat:
    require(stored["kind"] in (None, NUMBER, DATE, TEXT, CODE))
    require(stored["convention"] in (None, *CONVENTIONS.get(stored["kind"], ())))
    require(all(isinstance(text, str) for text in (*stored["na_values"], stored["sheet"] or "")))
    na_values = tuple(stored["na_values"])
    return ColumnFormat(
        stored["kind"], stored["convention"], stored["unit"], na_values, stored["sheet"]
    )
