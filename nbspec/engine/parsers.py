"""Parsers: how a numeric input derives its number from formatted text or from dates, represented as data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from nbspec.data.dates import DateFormat, compute_date_part, count_days_between
from nbspec.data.number_format import NumberFormat
from nbspec.engine.handlers import HandlerTable

DATE_PART_VALUES = {"month": range(1, 13), "weekday": range(1, 8), "hour": range(24)}
"""The values of each part of a date. Monday is weekday 1."""


@dataclass(frozen=True)
class DatePart:
    """The month, weekday or hour of a date. `part` is a key of DATE_PART_VALUES."""

    format: DateFormat
    part: str


@dataclass(frozen=True)
class DateDifference:
    """The number of calendar days from the input's second column to its first."""

    format: DateFormat
    since_format: DateFormat


Parser = NumberFormat | DatePart | DateDifference
CellFormat = NumberFormat | DateFormat | None
"""The format of one column. None is a plain number."""


class ParserSteps(NamedTuple):
    """A parser in Python: the format of each column, and a function of the columns' numbers or arrays."""

    cell_formats: tuple[CellFormat, ...]
    combine: Callable[..., Any] | None = None


PARSER_STEPS: HandlerTable[Callable[..., ParserSteps]] = HandlerTable(
    "Python",
    {
        type(None): lambda parser: ParserSteps((None,)),
        NumberFormat: lambda parser: ParserSteps((parser,)),
        DatePart: lambda parser: ParserSteps((parser.format,), partial(compute_date_part, part=parser.part)),
        DateDifference: lambda parser: ParserSteps((parser.format, parser.since_format), count_days_between),
    },
)
