"""Splitting predictions by the values of a column: by segment or, for dates, by month."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbspec.common.types import Indices
from nbspec.data.batch import Batch
from nbspec.data.cells import is_number, to_level
from nbspec.data.columns import factorize_column
from nbspec.data.dates import infer_date_formats
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, ErrorCode
from nbspec.review.evaluate.predictions import LabelledPredictions

MAX_GROUPS = 1000


class GroupColumn(NamedTuple):
    """A batch's grouping column: each row's index in `levels`, in which None is a missing value."""

    codes: Indices
    levels: list[str | None]


def read_group_column(batch: Batch, column: str) -> GroupColumn:
    codes, cells = factorize_column(batch.get_column(column))
    errors = RowErrorCollector(batch)
    levels = errors.parse_distinct_cells(to_level, cells, codes, column)
    errors.raise_first_error()
    return GroupColumn(codes.astype(np.min_scalar_type(len(levels))), levels)


def split_groups(
    batches: Sequence[LabelledPredictions], columns: Sequence[GroupColumn], column_name: str
) -> dict[str, list[LabelledPredictions]]:
    """Return each group's predictions, in ascending order of the groups' names, and missing values last."""
    levels = list({level: None for column in columns for level in column.levels if level is not None})
    names = dict(zip(levels, _convert_to_months(levels, column_name) or levels, strict=True))
    if len(set(names.values())) > MAX_GROUPS:
        message = f"it has more than {MAX_GROUPS:,} different values"
        raise DataError(
            message, code=ErrorCode.LIMIT_EXCEEDED, hint="split by a segment or a date", column=column_name
        )
    is_numeric = all(map(is_number, names.values()))
    order = [
        *sorted(set(names.values()) - {MISSING_LABEL}, key=float if is_numeric else str),
        MISSING_LABEL,
    ]
    indices = {name: index for index, name in enumerate(order)}
    groups = defaultdict(list)
    for batch, column in zip(batches, columns, strict=True):
        lookup = np.array(
            [indices[names.get(level or "", MISSING_LABEL)] for level in column.levels], np.int16
        )
        codes = lookup[column.codes]
        rows_by_group = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        for name, rows in zip(order, rows_by_group, strict=False):
            if len(rows):
                groups[name].append(batch.select_rows(rows))
    return {name: groups[name] for name in order if name in groups}


def _convert_to_months(levels: list[str], column_name: str) -> list[str] | None:
    """Return each level's month as YYYY-MM, or None unless all that have a digit are dates."""
    date_formats = [date_format for date_format in infer_date_formats(levels) if date_format.has_date]
    if len(date_formats) > 1:
        message = "its dates can be read with the day first or with the month first"
        raise DataError(
            message, hint="split by a column of months, or write dates as YYYY-MM-DD", column=column_name
        )
    if not date_formats:
        return None
    has_digit = re.compile("[0-9]").search
    seconds = np.array(
        [date_formats[0].parse_cell(level) if has_digit(level) else np.nan for level in levels]
    )
    months = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(str).tolist()
    return [month if has_digit(level) else level for level, month in zip(levels, months, strict=True)]
