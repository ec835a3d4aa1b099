"""Dates and times. A parsed value is wall-clock seconds since 1970-01-01; time zones are never converted."""

import datetime
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats, Indices
from nbspec.data.cells import MISSING_WORDS, WHITESPACE, InvalidCellError, to_text
from nbspec.data.columns import Column
from nbspec.errors import quote_value

if TYPE_CHECKING:
    from nbspec.data.digit_templates import TemplatedColumn

Seconds = TypeVar("Seconds", float, Floats)

MONTH_NAMES = tuple(
    "january february march april may june july august september october november december".split()  # noqa: SIM905
)
ISO_PATTERN = (
    r"(?P<Y>[0-9]{4})-(?P<m>[0-9]{2})-(?P<d>[0-9]{2})"
    r"(?:[T ](?P<H>[0-9]{2}):(?P<M>[0-9]{2})(?::(?P<S>[0-9]{2})(?:\.[0-9]{1,9})?)?"
    r"(?: ?(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)

_SECONDS_PER_DAY = 86400
_MONTH_BY_NAME = {name[:length]: month for month, name in enumerate(MONTH_NAMES, 1) for length in (3, 9)}
_PATTERN_BY_DIRECTIVE = {
    **dict.fromkeys("mdHIMS", "[0-9]{1,2}"),
    "Y": "[0-9]{4}",
    "y": "[0-9]{2}",
    "b": "|".join(sorted(_MONTH_BY_NAME, key=len, reverse=True)),
    "p": "am|pm",
    "f": "[0-9]{1,9}",
    "z": "Z|[-+][0-9]{2}(?::?[0-9]{2})?",
}
_NUMERIC_DIRECTIVES = frozenset("YymdHIMS")

_DATE_CANDIDATES = [
    *(
        separator.join(fields)
        for separator in "/-."
        for fields in (
            ("%Y", "%m", "%d"),
            *((*order, year) for year in ("%Y", "%y") for order in (("%d", "%m"), ("%m", "%d"))),
        )
    ),
    *(f"%d{separator}%b{separator}{year}" for separator in ("-", " ", "/", "") for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%b-%Y", "%b %Y", "%Y-%m", "%m/%Y", "%Y%m%d"),
]
_TIME_CANDIDATES = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S %z"]


@dataclass(frozen=True)
class DateFormat:
    """How dates are written in text cells. ISO 8601 text and typed dates are accepted under every format.

    Attributes:
        format: Text with the strftime directives %Y %y %m %b %B %d %H %I %p %M %S %f %z %%, or None.

    Raises:
        ValueError: `format` has an unsupported, repeated or incomplete directive.
    """

    format: str | None = None

    def __post_init__(self) -> None:
        directives = self._directives
        if unknown := [f"%{name}" for name in directives if name not in _PATTERN_BY_DIRECTIVE]:
            supported = " ".join(f"%{name}" for name in "YymbBdHIpMSfz%")
            raise ValueError(f"a date format cannot have {format_values(unknown)}; it takes {supported}")
        fields = [{"y": "Y", "b": "m", "I": "H"}.get(name, name) for name in directives]
        if len(set(fields)) < len(fields) or not fields:
            raise ValueError('a date format needs each field at most once, as in "%d/%m/%Y %H:%M"')
        if ("I" in directives) != ("p" in directives):
            raise ValueError("a date format needs %I and %p together, or %H for a 24-hour clock")

    @property
    def has_month(self) -> bool:
        return not {"m", "b"}.isdisjoint(self._directives)

    @property
    def has_year(self) -> bool:
        return not {"Y", "y"}.isdisjoint(self._directives)

    @property
    def has_date(self) -> bool:
        """Whether the format has a year, a month and a day."""
        return self.has_year and self.has_month and "d" in self._directives

    @property
    def has_time(self) -> bool:
        return not {"H", "I"}.isdisjoint(self._directives)

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        """Case-insensitive regular expressions to try in order, with a named group for each directive."""
        if self.format is None:
            return (ISO_PATTERN,)
        tokens = re.findall(r"%.?| +|[^% ]+", self.format.strip(WHITESPACE).replace("%B", "%b"), re.DOTALL)
        is_numeric = [
            False,
            *(token[0] == "%" and token[1:] in _NUMERIC_DIRECTIVES for token in tokens),
            False,
        ]
        parts = []
        for index, token in enumerate(tokens):
            if token[0] != "%" or token == "%%":
                parts.append(" +" if token[0] == " " else re.escape(token.replace("%%", "%")))
                continue
            pattern = _PATTERN_BY_DIRECTIVE[token[1]]
            is_adjacent = is_numeric[index] or is_numeric[index + 2]
            parts.append(f"(?P<{token[1]}>{pattern.replace('{1,2}', '{2}') if is_adjacent else pattern})")
        return "".join(parts), ISO_PATTERN

    def parse_cell(self, cell: object, decimal_mark: str = ".") -> float:
        """Return `cell` in seconds, or NaN if it is missing. Raise InvalidCellError if it is not a date."""
        cell = cell.astype("M8[s]").item() if isinstance(cell, np.datetime64) else cell
        text = to_text(cell)  # a typed date gives ISO 8601 text, on its own wall clock
        if text is None or text.lower() in MISSING_WORDS:
            return math.nan
        if isinstance(cell, datetime.time):
            text = f"1970-01-01 {text}"
        if match := self._match_text(text):
            seconds, is_valid = _compute_seconds(_read_fields(match))
            if is_valid:
                return float(seconds)
        raise InvalidCellError(
            f"is not a date in the format {quote_value(self.format or '%Y-%m-%d')}",
            "correct it, change the date's `format` or, if it means missing, add it to `missing_values`",
        )

    def parse_column(self, column: Column, decimal_mark: str = ".") -> tuple[Floats, Indices | None]:
        """Like `columns.parse_numbers`, in seconds: the unparsed cells need `parse_cell`."""
        if not isinstance(column, np.ndarray):
            from nbspec.data.arrow import to_wall_clock_seconds
            from nbspec.data.digit_templates import split_templates

            if (seconds := to_wall_clock_seconds(column)) is not None:
                return seconds, None
            if (split := split_templates(column)) is not None:
                seconds = self._parse_templates(split)
                return seconds, split.find_unparsed_rows(seconds)
        return np.full(len(column), np.nan), np.arange(len(column))

    def _parse_templates(self, split: "TemplatedColumn") -> Floats:
        seconds, digits = np.full(len(split.codes), np.nan), np.frombuffer(split.digits, np.uint8)
        matches = [self._match_text(template.strip(WHITESPACE)) for template in split.templates]
        if self.format and re.search("[0-9]", self.format):  # a template does not keep literal digits
            return seconds
        for match, rows in zip(matches, split.group_rows(), strict=True):
            if match is None:
                continue
            starts, fields = split.digit_offsets[:-1][rows], _read_fields(match)
            for name in _NUMERIC_DIRECTIVES.intersection(fields):
                first = match.string.count("9", 0, match.start(name))
                fields[name] = np.zeros(len(starts), np.int32)
                for position in range(first, first + len(match[name])):
                    fields[name] = fields[name] * 10 + (digits[position:].take(starts) - np.uint8(ord("0")))
            values, is_valid = _compute_seconds(fields)
            seconds[rows] = np.where(is_valid, values, np.nan)
        return seconds

    def _match_text(self, text: str) -> re.Match[str] | None:
        for regex in self._regexes:
            if match := regex.fullmatch(text):
                return match
        return None

    @cached_property
    def _regexes(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern, re.IGNORECASE | re.ASCII) for pattern in self.patterns]

    @cached_property
    def _directives(self) -> list[str]:
        names = re.findall("%(.?)", "%Y%m%d%H%M%S" if self.format is None else self.format, re.DOTALL)
        return [name.replace("B", "b") for name in names if name != "%"]


def _read_fields(match: re.Match[str]) -> dict[str, Any]:
    """Return the integer value of each directive in `match`. That of %p is the hours to add."""
    return {
        name: int(text)
        if name in _NUMERIC_DIRECTIVES
        else _MONTH_BY_NAME.get(text.lower(), 12 * (text.lower() == "pm"))
        for name, text in match.groupdict().items()
        if text
    }


def _compute_seconds(fields: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the seconds of integer or array `fields` (Gregorian), and whether they are a valid date."""
    year = fields["y"] + 1900 + 100 * (fields["y"] < 69) if "y" in fields else fields.get("Y", 1970)
    month, day = fields.get("m", fields.get("b", 1)), fields.get("d", 1)
    hour, minute, second = fields.get("H", 0), fields.get("M", 0), fields.get("S", 0)
    is_valid = (
        (year > 0) & (month > 0) & (month <= 12) & (day > 0) & (hour < 24) & (minute < 60) & (second < 60)
    )
    if "I" in fields:
        hour, is_valid = fields["I"] % 12 + fields["p"], is_valid & (fields["I"] > 0) & (fields["I"] <= 12)
    days = _count_days_before(year, month) + day - 1
    is_valid &= days < _count_days_before(year + (month == 12), month + 1 - 12 * (month == 12))
    return days * float(_SECONDS_PER_DAY) + (hour * 3600 + minute * 60 + second), is_valid


def _count_days_before(year: Any, month: Any) -> Any:
    """Return the days from 1970-01-01 to the first of the month. Years are counted from March."""
    is_early = month <= 2
    year, month = year - is_early, month + 12 * is_early
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month - 457) // 5 - 719468


def compute_date_part(seconds: Seconds, part: str) -> Seconds:
    """Return the `month` (1 to 12), `weekday` (1 for Monday to 7) or `hour` (0 to 23). NaN stays NaN."""
    days = _floor_divide(seconds, _SECONDS_PER_DAY)
    if part == "hour":
        return _floor_divide(seconds, 3600) - 24 * days
    if part == "weekday":
        return days + 4 - 7 * _floor_divide(days + 3, 7)
    day_of_era = days + 719468 - 146097 * _floor_divide(days + 719468, 146097)  # 400 years, from 1 March
    century = _floor_divide(4 * day_of_era + 3, 146097)
    day_of_century = day_of_era - 36524 * century
    day_of_year = day_of_century - _floor_divide(1461 * _floor_divide(4 * day_of_century + 3, 1461), 4)
    month = _floor_divide(5 * day_of_year + 461, 153)
    return month - 12 * (month > 12)


def count_days_between(end_seconds: Seconds, start_seconds: Seconds) -> Seconds:
    """Return the calendar days from the start to the end, ignoring the time of day. NaN stays NaN."""
    return _floor_divide(end_seconds, _SECONDS_PER_DAY) - _floor_divide(start_seconds, _SECONDS_PER_DAY)


def _floor_divide(x: Seconds, divisor: int) -> Seconds:
    """NumPy's `//` on floats is 20 times slower than this, which is exact for integers below 2^52."""
    return np.floor(x / divisor) if isinstance(x, np.ndarray) else x // divisor


def infer_date_formats(cells: Iterable[str]) -> list[DateFormat]:
    """Return the common formats that parse every cell with a digit. ISO 8601 is `DateFormat(None)`.

    The result has two formats, with the day first and with the month first, if no cell tells them apart.
    """
    texts = [text for cell in cells if re.search("[0-9]", text := cell.strip(WHITESPACE))]
    if not texts or len(texts[0]) > 50:
        return []
    if _parses_all(DateFormat(), texts):
        return [DateFormat()]
    example = next((text for text in texts if not DateFormat()._match_text(text)), texts[0])
    return [format for format in _iter_candidate_formats(example) if _parses_all(format, texts)]


def _iter_candidate_formats(example: str) -> Iterator[DateFormat]:
    """Yield the candidates that have the punctuation of `example`, so that few expressions are compiled."""
    if re.fullmatch("[0-9]+", example) and not re.fullmatch("(19|20)[0-9]{6}", example):
        return
    formats: Iterable[str] = _DATE_CANDIDATES
    if ":" in example:
        combinations = product(_DATE_CANDIDATES, (" ", ", ", "T"), _TIME_CANDIDATES)
        formats = [*_TIME_CANDIDATES, *map("".join, combinations)]
    punctuation = re.sub(r" [-+][0-9:]+$|[\w ]", "", example)
    yield from (DateFormat(format) for format in formats if re.sub(r"[\w %]", "", format) == punctuation)


def _parses_all(format: DateFormat, texts: list[str]) -> bool:
    import pyarrow as pa

    return bool(format._match_text(texts[0])) and format.parse_column(pa.array(texts))[1] is None
