"""Extraction of columns from records, whose keys may differ in case and surrounding whitespace."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Mapping, Sequence, Sized
from typing import Any, TypeVar

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.data.cells import normalize_text
from nbspec.errors import DataError, ErrorCode

Key = TypeVar("Key", bound=Hashable)

_ABSENT_KEY = object()


def match_keys(
    names: Collection[str], keys: Collection[Key], passthrough: Container[str] = ()
) -> dict[str, list[Any]]:
    """Return, for each name, the keys that equal it after normalisation, with an exact match first.

    A key that exactly matches one name is not matched to another, unless either is in `passthrough`.
    """
    exclusive_names = {name for name in names if name not in passthrough}
    if exclusive_names.issuperset(keys) and not passthrough:
        return {name: [name] if name in keys else [] for name in names}
    keys_by_normal_form = defaultdict(list)
    for key in sorted(keys, key=str):
        keys_by_normal_form[normalize_text(str(key))].append(key)

    def find_matches(name: str) -> list[Key]:
        matches = (
            key
            for key in keys_by_normal_form[normalize_text(name)]
            if str(key) == name or name in passthrough or str(key) not in exclusive_names
        )
        return sorted(matches, key=lambda key: str(key) != name)

    return {name: find_matches(name) for name in names}


def extract_column(
    records: Sequence[Mapping[Any, Any]], name: str, keys: Sequence[Hashable], file: str | None = None
) -> list[Any]:
    """Return each record's value under `keys`, the result of `match_keys` for `name`; None if absent."""
    if len(keys) <= 1:
        key = keys[0] if keys else _ABSENT_KEY
        return [record.get(key) for record in records]
    cells = []
    for record in records:
        present_keys = [key for key in keys if key in record]
        if len(present_keys) > 1 and str(present_keys[0]) != name:
            message = f"a record has it as both {format_values(present_keys)}"
            raise DataError(message, code=ErrorCode.DUPLICATE_COLUMN, hint="keep one", file=file, column=name)
        cells.append(record[present_keys[0]] if present_keys else None)
    return cells


def is_scalar(value: object) -> bool:
    """Return whether `value` is one cell, as in a record, and not a column of cells."""
    return isinstance(value, str | bytes | np.generic) or not isinstance(value, Sized)
