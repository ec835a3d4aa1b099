"""SQL that parses dates with string functions and arithmetic alone.

The databases' own parsers differ in what they accept, and some abort the query. Instead, a format is expanded
into fixed-width layouts, each matched by a glob. A typed date casts to the ISO 8601 layout.
"""

import re
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from nbspec.data.cells import MISSING_WORDS, WHITESPACE
from nbspec.data.dates import MONTH_NAMES, DateFormat
from nbspec.engine.inputs import NumericInput
from nbspec.engine.parsers import DateDifference, DatePart
from nbspec.errors import SpecError, quote_value
from nbspec.export.shared.support_checks import build_feature_problem
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.limits import UNPARSED_NUMBER
from nbspec.export.sql.steps import CellScope
from nbspec.export.sql.syntax import Branch, render_case, render_in_list


class _Field(NamedTuple):
    """One directive at one width, or with the directive "", literal text."""

    directive: str
    width: int
    glob: str


def _build_numeric_fields(directive: str, *globs: str) -> list[_Field]:
    return [_Field(directive, glob.count("["), glob) for glob in globs]


_DIGIT = "[0-9]"
_MONTH_NUMBERS = {name[:length]: month for month, name in enumerate(MONTH_NAMES, 1) for length in (3, 9)}
# The alternatives for each directive, the zero-padded one first.
_FIELDS = {
    "Y": _build_numeric_fields("Y", _DIGIT * 4),
    "y": _build_numeric_fields("y", _DIGIT * 2),
    **{name: _build_numeric_fields(name, _DIGIT * 2, _DIGIT) for name in "mdHI"},
    **{name: _build_numeric_fields(name, f"[0-5]{_DIGIT}", _DIGIT) for name in "MS"},
    "b": [_Field("b", width, "[a-z]" * width) for width in range(3, 10)],
    "p": [_Field("p", 2, "[ap]m")],
}
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M%z")
_TAIL_CHARACTERS = "0123456789:.+- z"  # seconds, their fraction and a UTC offset, which no feature reads
_MAX_LAYOUTS = 256
_DAYS_BEFORE_MONTH = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)


class _Date(NamedTuple):
    """The bound names of the fields of a date."""

    year: str
    month: str
    day: str
    hour: str


def bind_date_part(parser: DatePart, input: NumericInput, column: str, scope: CellScope) -> str:
    """Bind the cell's month, weekday or hour: NULL if it is missing, and UNPARSED_NUMBER if invalid."""
    render_part = {
        "month": lambda date: date.month,
        "hour": lambda date: date.hour,
        "weekday": _render_weekday,
    }
    return _bind_date_value(parser.format, render_part[parser.part], input, column, scope)


def bind_date_difference(parser: DateDifference, input: NumericInput, column: str, scope: CellScope) -> str:
    """Bind the days from the input's second column to its first, like `bind_date_part`."""
    end, start = (
        _bind_date_value(date_format, _render_day_number, input, name, scope)
        for date_format, name in zip((parser.format, parser.since_format), input.columns, strict=True)
    )
    unparsed = scope.dialect.render_double(UNPARSED_NUMBER)
    difference = render_case([(f"{unparsed} IN ({end}, {start})", unparsed)], f"{end} - {start}")
    return scope.bind_expression(difference, column, [end, start])


def _bind_date_value(
    date_format: DateFormat,
    render_value: Callable[[_Date], str],
    input: NumericInput,
    column: str,
    scope: CellScope,
) -> str:
    dialect = scope.dialect
    packed = _bind_packed_date(date_format, input, column, scope)
    year, month, day, hour = fields = [
        scope.bind_expression(sql, column, [packed])
        for sql in (
            f"FLOOR({packed} / 1000000)",
            f"FLOOR({packed} / 10000) - 100 * FLOOR({packed} / 1000000)",
            f"FLOOR({packed} / 100) - 100 * FLOOR({packed} / 10000)",
            f"{packed} - 100 * FLOOR({packed} / 100)",
        )
    ]
    february_days = f"28 + {_render_leap_days(year)} - {_render_leap_days(f'({year} - 1)')}"
    month_days = render_case([(f"{month} = 2", february_days), (f"{month} IN (4, 6, 9, 11)", "30")], "31")
    is_valid = (
        f"{year} > 0 AND {month} BETWEEN 1 AND 12 AND {hour} < 24\n  AND {day} BETWEEN 1 AND {month_days}"
    )
    value = render_value(_Date(*fields))
    branches = [(is_valid, value), (f"{year} IS NOT NULL", dialect.render_double(UNPARSED_NUMBER))]
    return scope.bind_expression(render_case(branches), column, fields)


def _render_leap_days(year: str) -> str:
    """Return the number of leap years from 1 to `year`. An exponent prevents integer division."""
    return f"(FLOOR({year} / 4e0) - FLOOR({year} / 100e0) + FLOOR({year} / 400e0))"


def _render_day_number(date: _Date) -> str:
    """Return the proleptic Gregorian ordinal, which is 1 on Monday 0001-01-01."""
    leap_year = render_case([(f"{date.month} > 2", date.year)], f"{date.year} - 1")
    offset = render_case(
        [(str(month), str(days)) for month, days in enumerate(_DAYS_BEFORE_MONTH, 1)], operand=date.month
    )
    return f"365 * ({date.year} - 1) + {_render_leap_days(leap_year)}\n  + {offset} + {date.day}"


def _render_weekday(date: _Date) -> str:
    day_number = f"({_render_day_number(date)})"
    return f"{day_number}\n  - 7 * FLOOR(({day_number} - 1) / 7e0)"


def _bind_packed_date(date_format: DateFormat, input: NumericInput, column: str, scope: CellScope) -> str:
    """Bind the number YYYYMMDDHH, which is NULL for a missing cell and 0 for one that matches no layout."""
    dialect = scope.dialect
    trimmed = dialect.render_trim(dialect.render_text_cast(scope.render_column(column)))
    sql = dialect.render_replacements(f"LOWER({trimmed})", {"   ": " ", "  ": " "})
    if markers := sorted(input.missing_values):
        is_marker = render_in_list(
            dialect.render_binary_collation(trimmed), map(dialect.quote_string, markers)
        )
        sql = render_case([(is_marker, "NULL")], sql)
    text = scope.bind_expression(sql, column)
    iso_date, iso_time = (next(_iter_layouts(iso_format)) for iso_format in _ISO_FORMATS)
    layouts = [iso_date, [field._replace(glob="[ t]") if field.glob == " " else field for field in iso_time]]
    if date_format.format and not scope.is_typed:
        layouts = _list_custom_layouts(date_format, input, dialect) + layouts
    branches = list(dict.fromkeys(_build_layout_branch(text, layout, dialect) for layout in layouts))
    missing_literals = ", ".join(map(dialect.quote_string, ["", *sorted(MISSING_WORDS)]))
    is_present = f"{dialect.render_binary_collation(text)} NOT IN ({missing_literals})"
    parsed = render_case([(is_present, f"COALESCE({render_case(branches)}, 0)")])
    return scope.bind_expression(parsed, column, [text])


def _list_custom_layouts(
    date_format: DateFormat, input: NumericInput, dialect: Dialect
) -> list[list[_Field]]:
    """Return the layouts of a format. Raise SpecError if they would misread it, or a typed date."""
    format_text = (date_format.format or "").strip(WHITESPACE).replace("%B", "%b")
    examples = "2001-02-03", "2001-02-03 04:05:06"
    if list(map(date_format.parse_cell, examples)) != list(map(DateFormat().parse_cell, examples)):
        reason = "would misread the ISO 8601 text of a typed date"
    elif re.search(r"[][\\^*\0]|%[fz].*%[^fz]|%[fz](?!%)[^ .]", format_text):
        reason = "has a special character, or a field after %f or %z"
    elif len(layouts := list(_iter_layouts(format_text))) > _MAX_LAYOUTS:
        reason = f"has more than {_MAX_LAYOUTS} combinations of field widths"
    else:
        return layouts
    reason = f"its date format {quote_value(format_text)} {reason}"
    hint = "convert the column to a date in a view, and set the option `typed`"
    raise SpecError(build_feature_problem(dialect.name, input.feature, reason, hint))


def _iter_layouts(format_text: str) -> Iterator[list[_Field]]:
    """Yield each combination of field widths. A last field of width 0 stands for any ignored tail."""
    head, *tail = re.split("(?<!%)%[fz]", format_text)
    tokens = re.findall("%.| +|[^% ]", head, re.DOTALL)
    is_numeric = [False, *(bool(re.fullmatch("%[YymdHIMS]", token)) for token in tokens), False]
    alternatives = []
    for index, token in enumerate(tokens):
        if token[0] == "%" and token != "%%":
            fields = _FIELDS[token[1]]
            has_fixed_width = token != "%b" and (is_numeric[index] or is_numeric[index + 2])
            alternatives.append(fields[:1] if has_fixed_width else fields)
        else:
            character = token[0].lower()
            alternatives.append(
                [_Field("", 1, character if character.isalnum() or character == " " else f"[{character}]")]
            )
    return ([*fields, *[_Field("", 0, "*")] * bool(tail)] for fields in product(*alternatives))


def _build_layout_branch(text: str, layout: list[_Field], dialect: Dialect) -> Branch:
    """Return the branch that gives YYYYMMDDHH, or NULL, if `text` has `layout`."""
    position, substrings = 1, {}
    condition = dialect.render_glob_match(text, "".join(field.glob for field in layout))
    for directive, width, _ in layout:
        if not width:
            tail = dialect.render_trim(f"SUBSTR({text}, {position})", _TAIL_CHARACTERS)
            condition += f" AND {tail} = ''"
        substrings[directive] = f"SUBSTR({text}, {position}, {width})"
        position += width
    numbers = {name: f"CAST({sql} AS {dialect.double_type})" for name, sql in substrings.items()}
    if year := numbers.get("y"):
        numbers["Y"] = f"({year} + {render_case([(f'{year} < 69', '2000')], '1900')})"
    if month_name := substrings.get("b"):
        name_width = next(field.width for field in layout if field.directive == "b")
        branches = [
            (f"'{name}'", str(month)) for name, month in _MONTH_NUMBERS.items() if len(name) == name_width
        ]
        numbers["m"] = render_case(branches, operand=month_name)
    if hour := numbers.get("I"):
        morning_hour = render_case([(f"{hour} = 12", "0"), (f"{hour} BETWEEN 1 AND 11", hour)])
        numbers["H"] = f"{morning_hour} + " + render_case([("'pm'", "12")], "0", substrings["p"])
    year, month, day = numbers.get("Y", "1970"), numbers.get("m", "1"), numbers.get("d", "1")
    million = dialect.render_double(1e6)
    return condition, f"{million} * {year} + 10000 * {month} + 100 * {day} + {numbers.get('H', '0')}"
