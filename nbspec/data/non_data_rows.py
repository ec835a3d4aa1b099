"""Detection of rows that are not data: descriptions, separator lines, totals and footnotes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile, zip_longest
from typing import NamedTuple

from nbspec.common.account import Account
from nbspec.data.batch import ReadRequest
from nbspec.data.cells import MISSING_WORDS, InvalidCellError, is_number
from nbspec.data.number_format import NumberFormat, infer_number_formats
from nbspec.errors import DataError, ErrorCode

Row = list[str]
"""The trimmed text of a row's cells."""

SAMPLE_ROWS = 200

_MIN_EVIDENCE_ROWS = 5
_MAX_FOOTER_SAMPLE_CELLS = 10_000
_ORANGE_TYPE_REGEX = re.compile(r"|[cdst]|continuous|discrete|string|text|time|basket|\S+( \S+)+")
_ORANGE_FLAGS_REGEX = re.compile(r"(?:(?:[cmiw]|class|meta|ignore|weight|\w+=\S*)(?: |$))*")
_ORANGE_KEYWORDS = frozenset(["continuous", "discrete", "class", "meta"])
_NO_UNIT_REGEX = re.compile(r"[\[(]?[-–—]+[\])]?")
_ROW_COUNT_REGEX = re.compile(r"\(\d+ rows?( affected)?\)|\d+ rows? (in set|selected)\b.*")
_TOTAL_REGEX = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|suma|summa|summe|gesamt\w*"
    r"|итого|合計|合计|总计)"
    r"( (général|general|geral|result|\(.*\)))? ?:?"
)
_POSSIBLE_TOTAL_REGEX = re.compile(rf"{_TOTAL_REGEX.pattern}|(grand )?totals?\b.*|.* totals?:?|all|overall")
_STATISTIC_REGEX = re.compile(
    r"(?i)(average|avg|mean|median|count|min(imum)?|max(imum)?|std?\.? ?(dev)?) ?:?"
)


class Detection(NamedTuple):
    """`row_count` rows look like `description`. Unless `is_certain`, they could also be data."""

    row_count: int = 0
    description: str = ""
    is_certain: bool = True

    def resolve_row_count(
        self, lines: Sequence[int], file: str, request: ReadRequest, account: Account
    ) -> int:
        """Return how many of the rows, which start on `lines`, to skip under the `non_data_rows` setting."""
        policy = request.settings.get("non_data_rows")
        if not self.row_count or policy == "keep":
            return 0
        numbers = " and ".join(map(str, lines))
        subject = f"lines {numbers} look" if lines[1:] else f"line {numbers} looks"
        if not self.is_certain and policy is None:
            raise DataError(
                f"{subject} like {self.description}, not like data",
                code=ErrorCode.AMBIGUOUS_DATA,
                hint="set `non_data_rows` under `input` (or --non-data-rows) to skip or keep",
                file=file,
                line=lines[0],
            )
        account.notes.append(f"{file}: {subject} like {self.description}; skipped")
        return self.row_count


def is_evidently_data(first_row: Row) -> bool:
    """Return whether the row under a header is data whatever follows: it has a number and no total label."""
    return any(map(is_number, first_row)) and not any(map(_TOTAL_REGEX.fullmatch, first_row))


def detect_description_rows(rows: list[Row]) -> Detection:
    """Return the leading non-data rows among `rows`, the first rows under a header."""
    if empty_count := len(list(takewhile(lambda row: not any(row), rows))):
        detection = detect_description_rows(rows[empty_count:])
        return detection._replace(row_count=detection.row_count and detection.row_count + empty_count)
    if len(rows) > _MIN_EVIDENCE_ROWS and any(map(_TOTAL_REGEX.fullmatch, rows[0])):
        total = _detect_total(rows[0], lambda: (rows[1:], False))
        if total.row_count and total.is_certain:  # it is only known to reach the sum of the sample
            return total._replace(is_certain=False)
    if not rows or any(map(is_number, rows[0])):
        return Detection()
    first, second = rows[0], rows[1] if rows[1:] else []
    if _is_separator_line(first):
        return Detection(1, "a separator line")
    for count, row in enumerate((first, second), 1):
        if any(row) and all(cell.startswith('{"ImportId"') for cell in row if cell):  # Qualtrics
            return Detection(count, "column descriptions")
    if not first[0] and {"Response", "Open-Ended Response"}.intersection(first):  # SurveyMonkey
        return Detection(1, "column descriptions")
    if (
        second
        and _ORANGE_KEYWORDS.intersection(first + second)
        and all(map(_ORANGE_TYPE_REGEX.fullmatch, first))
        and all(map(_ORANGE_FLAGS_REGEX.fullmatch, second))
    ):
        return Detection(2, "Orange's column types")
    if all(map(_NO_UNIT_REGEX.fullmatch, first)) and first[1:] and first not in rows[1:]:
        return Detection(1, "a separator line or units", is_certain=False)
    columns = [Counter(column) for column in zip_longest(*rows[2:], fillvalue="")]
    descriptions = list(takewhile(lambda row: _is_description(row, columns), (first, second)))
    # A cell that the two rows share is a value.
    is_repeated = any(a.strip("-") and a == b for a, b in zip(first, second, strict=False))
    return Detection(
        0 if is_repeated else len(descriptions), "column descriptions or units", is_certain=False
    )


def _is_description(row: Row, columns: list[Counter[str]]) -> bool:
    """Return whether `row` has new text in every column of numbers or of few levels, and in at least two."""
    outliers, has_text_for_number = set(), False
    for cell, all_counts in zip(row, columns, strict=False):
        counts = Counter({value: count for value, count in all_counts.items() if _is_present(value)})
        is_new_dash = _NO_UNIT_REGEX.fullmatch(cell) and cell not in all_counts  # a column with no unit
        if not (_is_present(cell) or is_new_dash) or counts.total() < _MIN_EVIDENCE_ROWS:
            continue
        is_numeric = all(map(_is_numeric, counts))
        if is_numeric or 3 * len(counts) <= counts.total():
            if cell in counts or _is_numeric(cell):
                return False
            outliers.add(cell)
            has_text_for_number |= is_numeric
    return len(outliers) >= 2 and (has_text_for_number or all(" " in cell for cell in outliers))


def compute_footer_sample_size(column_count: int) -> int:
    """Return how many of the rows above a possible total are compared with it."""
    return max(2 * _MIN_EVIDENCE_ROWS, _MAX_FOOTER_SAMPLE_CELLS // column_count)


def detect_footer_row(row: Row, read_rows_above: Callable[[], tuple[list[Row], bool]]) -> Detection:
    """Return whether `row`, the last of a file, is not data.

    `read_rows_above` returns the preceding data rows, and whether those are all of the file's.
    """
    cells = [cell for cell in row if _is_present(cell)]
    if _is_separator_line(row):
        return Detection(1, "a separator line")
    if len(cells) == 1 and _ROW_COUNT_REGEX.fullmatch(cells[0]):
        return Detection(1, "a row count")
    if _is_footnote(row):
        rows_above, is_complete = read_rows_above()
        if _ends_with_total(rows_above, is_complete):
            return Detection(1, "a note below a total")
        if _is_sentence_among_values(row, rows_above):
            return Detection(1, "a note", is_certain=False)
    return _detect_total(row, read_rows_above)


def _detect_total(row: Row, read_other_rows: Callable[[], tuple[list[Row], bool]]) -> Detection:
    """Return whether `row` has only sums of the other rows, with or without a label such as `Total`."""
    cells = list(filter(_is_present, row))
    values = list(filter(_is_numeric, cells))
    labels = set(cells).difference(values)
    if not values or not all(map(_POSSIBLE_TOTAL_REGEX.fullmatch, labels)) or (not labels and all(row)):
        return Detection()
    other_rows, is_complete = read_other_rows()
    columns = list(zip(row, zip_longest(*other_rows, fillvalue=""), strict=False))
    has_total_label = any(map(_TOTAL_REGEX.fullmatch, labels))
    if len(other_rows) < (2 if has_total_label else _MIN_EVIDENCE_ROWS) or any(
        cell in labels and cell in cells for cell, cells in columns
    ):
        return Detection()
    are_sums = (_is_sum(cell, cells, is_complete) for cell, cells in columns if cell in values)
    if has_total_label:
        is_certain = any(are_sums)
        is_plausible = is_certain or cells[0] in labels  # elsewhere, `Total` may be a rare level
        return Detection(int(is_plausible), "a total", is_certain)
    if labels:
        return Detection(int(any(are_sums)), "a total", is_certain=is_complete)
    lacks_required_cell = any(not cell and all(cells) for cell, cells in columns)
    return Detection(int(lacks_required_cell and all(are_sums)), "a total", is_certain=len(values) > 1)


def _is_footnote(row: Row) -> bool:
    """Return whether `row` has one text cell, which is alone or names a statistic such as `Average`."""
    cells = list(filter(_is_present, row))
    texts = [cell for cell in cells if not _is_numeric(cell)]
    return len(texts) == 1 and (
        " " in texts[0] if len(cells) == 1 else bool(_STATISTIC_REGEX.fullmatch(texts[0]))
    )


def _ends_with_total(rows: list[Row], is_complete: bool) -> bool:
    """Return whether the last of `rows` that is not a footnote is certainly a total."""
    index = len(rows) - 1 - len(list(takewhile(_is_footnote, reversed(rows))))
    total = _detect_total(rows[index], lambda: (rows[:index], is_complete)) if index > 0 else Detection()
    return bool(total.row_count) and total.is_certain


def _is_sentence_among_values(row: Row, rows_above: list[Row]) -> bool:
    """Return whether `row` has only a first cell, of several words, in a column of single words."""
    data_rows = [cells for cells in rows_above if any(cells[1:])]
    return (
        row[0].count(" ") >= 2
        and not any(row[1:])
        and len(data_rows) >= _MIN_EVIDENCE_ROWS
        and all(" " not in cells[0] for cells in data_rows)
    )


def _is_sum(total_cell: str, cells: Sequence[str], is_complete: bool) -> bool:
    """Return whether `total_cell` is the sum of `cells` or, if they are incomplete, at least their sum."""
    texts = [total_cell, *filter(_is_present, cells)]
    with suppress(InvalidCellError):
        total, *numbers = map([*infer_number_formats(texts), NumberFormat()][0].parse_cell, texts)
        if sum(map(bool, numbers)) >= 2:
            return (
                math.isclose(total, sum(numbers), rel_tol=1e-3) if is_complete else total >= sum(numbers) > 0
            )
    return False


def _is_separator_line(row: Row) -> bool:
    return bool(re.fullmatch(r"[-=+:| ]*", text := " ".join(row))) and ("---" in text or "===" in text)


def _is_present(cell: str) -> bool:
    return bool(cell.strip("-")) and cell.lower() not in MISSING_WORDS


def _is_numeric(cell: str) -> bool:
    """Return whether `cell` is a number or a date, with at most a three-letter unit."""
    return is_number(cell) or bool(
        re.fullmatch(r"\W*(?:[A-Z]{3}\W*)?[0-9][\W0-9]*(?:[^\W\d]{1,3}\W*)?", cell)
    )
