"""Detection of a delimited file's decimal mark."""

from collections.abc import Callable, Collection

import pyarrow as pa
import pyarrow.compute as pc

from nbspec.common.account import Account
from nbspec.data.arrow import ArrowArray
from nbspec.data.batch import Batch
from nbspec.errors import ErrorCode

_AMBIGUOUS_PATTERN = r"^\s*[+-]?[1-9]\d?\d?[.,]\d\d\d\s*$"
_EVIDENCE_PATTERN = r"^\s*[+-]?(\d*M\d+([eE][+-]?\d+)?|[1-9]\d?\d?T\d\d\d((T\d\d\d)*M\d+|T\d\d\d))\s*$"
_DECIMAL_COMMA_DELIMITERS = (";", "\t", "|")  # locales with a decimal comma use these


def detect_decimal_mark(
    batch: Batch, numeric_columns: Collection[str], read_all_cells: Callable[[], ArrowArray], account: Account
) -> str | None:
    """Return the decimal mark that the cells of `numeric_columns` show, or None if they show none.

    A cell such as `3.200` is no evidence, because its mark may separate thousands. Unless the delimiter is a
    comma or a space, the file's other cells must then decide, or DataError is raised.
    """
    columns = {name: column for name, column in batch.columns.items() if name in numeric_columns}
    cells = pa.chunked_array(columns.values(), pa.string())
    may_have_comma_locale = batch.delimiter in _DECIMAL_COMMA_DELIMITERS
    if not _has_match(pc.match_substring(cells, ",")):
        has_point = batch.delimiter == "," or _has_match(pc.match_substring(cells, "."))
        if not (has_point and may_have_comma_locale):
            return "." if has_point else None
    marks = _find_evidenced_marks(cells)
    if len(marks) != 1 and may_have_comma_locale:
        for name, column in columns.items():
            row = pc.index(pc.match_substring_regex(column, _AMBIGUOUS_PATTERN), True).as_py()
            if row >= 0 and not _find_evidenced_marks(column):
                if len(marks := _find_evidenced_marks(read_all_cells())) == 1:
                    break
                mark, other_mark = ".," if "." in column[row].as_py() else ",."
                hint = (
                    f'for the first, set `decimal: "{mark}"` under `input` (or --decimal {mark}); for the '
                    f'second, give the feature `number_format: {{thousands: "{mark}"}}`, '
                    f"which `init --decimal {other_mark}` drafts"
                )
                message = "may have a decimal mark or a thousands separator"
                raise batch.build_error(row, message, name, hint, ErrorCode.AMBIGUOUS_DATA)
    if marks == ",":
        account.notes.append(f"{batch.file}: numbers are read with a decimal comma")
    return marks[:1] or (None if may_have_comma_locale else ".")


def _find_evidenced_marks(cells: ArrowArray) -> str:
    """Return the marks, the point first, that some cell has where they cannot separate thousands."""
    marks = ""
    for mark, separator in ".,", ",.":
        pattern = _EVIDENCE_PATTERN.replace("M", f"[{mark}]").replace("T", f"[{separator}]")
        for sample in cells[:1000], cells[1000:]:
            has_mark = pc.match_substring(sample, mark)
            has_groups = pc.greater(pc.count_substring(sample, separator), 1)
            sample = sample.filter(pc.or_(has_mark, has_groups))
            numbers = sample.filter(pc.match_substring_regex(sample, pattern))
            if _has_match(pc.invert(pc.match_substring_regex(numbers, _AMBIGUOUS_PATTERN))):
                marks += mark
                break
    return marks


def _has_match(mask: ArrowArray) -> bool:
    return bool(pc.any(mask).as_py())
