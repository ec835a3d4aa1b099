"""Formatted numbers and dates, against `decimal`, `datetime` and pandas."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbspec.data.cells import InvalidCellError
from nbspec.data.columns import as_column
from nbspec.data.dates import DateFormat, compute_date_part, count_days_between, infer_date_formats
from nbspec.data.number_format import NumberFormat, infer_number_formats

DOLLARS = NumberFormat(("$", "USD"), ",")
EUROS = NumberFormat(("€",), ".")
PERCENT = NumberFormat(("%",))
CENSORED = NumberFormat(thousands=",", censored=True)
EPOCH = datetime.datetime(1970, 1, 1)


def parse_both_ways(cell_format, cells):
    """Return each cell's value, or None if invalid, and assert that the column parser agrees."""
    expected = []
    for cell in cells:
        try:
            expected.append(cell_format.parse_cell(cell))
        except InvalidCellError:
            expected.append(None)
    values, unparsed_rows = cell_format.parse_column(pa.array(["1", *cells], pa.string())[1:])
    for row in set(range(len(cells))).difference(() if unparsed_rows is None else unparsed_rows):
        assert repr(float(values[row])) == repr(expected[row]), cells[row]
    return expected


@pytest.mark.parametrize(
    ("number_format", "expected_by_text"),
    [
        (DOLLARS, {"$4,735.50": 4735.5, "1,234,567 USD": 1234567, "12": 12, "$   .5": 0.5, "1,00,000": 1e5}),
        (DOLLARS, dict.fromkeys(["-$1,200", "$-1200", "($1,200)", "$ (1,200.00)", "1,200-", "−1200"], -1200)),
        (DOLLARS, dict.fromkeys(["1,20", "12,3456", "0,123", "€5", "(5", "-(5)", "--5", ">5", "5+", "$"])),
        (EUROS, {"7.000,00\xa0€": 7000, "1.017": 1017, "0,5": 0.5, "7000.0": None, "0.123": None}),
        (
            NumberFormat((), " ", ","),
            {"1 200,5": 1200.5, "1\xa0200": 1200, "1\u202f200": 1200, "12 00": None},
        ),
        (NumberFormat(("CHF",), "'"), {"CHF 1'200.05": 1200.05, "1’200": 1200}),
        (PERCENT, {"85.2%": 0.852, "5 %": 0.05, "(100%)": -1, ".5%": 0.005, "1e2%": 1, "0.852": 0.852}),
        (NumberFormat(("month", "months")), {" 60 months": 60, "1 month": 1, "5 years": None}),
        (NumberFormat(("m2",)), {"60 m2": 60, "60 m3": None}),
        (CENSORED, {">1,000": 1000, "≥ 5": 5, "10+": 10, "<0.5": math.nextafter(0.5, 0), "<=0": -5e-324}),
    ],
)
def test_number_format_parses_examples(number_format, expected_by_text):
    assert parse_both_ways(number_format, list(expected_by_text)) == list(expected_by_text.values())


@given(st.lists(st.tuples(st.integers(-(10**19), 10**19) | st.integers(-(10**6), 10**6), st.integers(0, 6))))
def test_formatted_numbers_are_correctly_rounded(scaled_integers):
    numbers = [Decimal(integer).scaleb(-digit_count) for integer, digit_count in scaled_integers]
    assert parse_both_ways(DOLLARS, [f"${number:,f}" for number in numbers]) == list(map(float, numbers))
    expected = [float(number / 100) for number in numbers]
    assert parse_both_ways(PERCENT, [f"{number:f}%" for number in numbers]) == expected


@given(st.lists(st.none() | st.text("0019,.-+()<$% e", max_size=7), max_size=40))
def test_number_column_parser_matches_cell_parser(cells):
    parse_both_ways(NumberFormat(("$", "%"), ",", censored=True), cells)


def test_typed_numbers_ignore_number_format():
    assert (EUROS.parse_cell(1.017), PERCENT.parse_cell(Decimal("0.5"))) == (1.017, 0.5)
    assert EUROS.parse_column(pa.array([Decimal("1.017")]))[0].tolist() == [1.017]
    assert math.isnan(EUROS.parse_cell("N/A"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$4,735.50", "$700.00", "n/a"], [NumberFormat(("$",), ",")]),
        (["7.000,00 €", "0,00 €"], [EUROS]),
        (["85.2%", "0"], [PERCENT]),
        (["60 months", "1 month"], [NumberFormat(("month", "months"))]),
        (["5.5", ">100", "1,001"], [CENSORED]),
        (["10+ years", "< 1 year"], [NumberFormat(("year", "years"), censored=True)]),
        (["(5)", "7"], [NumberFormat()]),
        (["950 €", "1.200 €"], [EUROS, NumberFormat(("€",))]),
        (["1,200"], [NumberFormat(thousands=","), NumberFormat(decimal=",")]),
        *[
            (cells, [])
            for cells in (["1.5", "2e3"], ["APP-001"], ["A11"], ["5 kg", "5 g"], ["$5", "€5"], ["5k", "500"])
        ],
        (["2024-01-31"], []),
    ],
)
def test_infer_number_formats(cells, expected):
    assert infer_number_formats(cells) == expected


@pytest.mark.parametrize(
    "format", ["%d/%m/%Y", "%Y%m%d%H%M%S", "%b %d, %Y %I:%M %p", "%d-%B-%y", "%Y-%m-%dT%H:%M:%S.%f", "%H.%M"]
)
@given(st.lists(st.datetimes(datetime.datetime(1000, 1, 1)), max_size=8))
def test_date_format_matches_strptime(format, times):
    texts = [time.strftime(format) for time in times]
    parsed = [datetime.datetime.strptime(text, format).replace(microsecond=0) for text in texts]
    expected = [((time if "d" in format else time.replace(1970)) - EPOCH).total_seconds() for time in parsed]
    assert parse_both_ways(DateFormat(format), texts) == expected


def test_impossible_dates_are_invalid():
    cells = ["29/02/2023", "29/02/1900", "31/4/2024", "1/13/2024", "0/1/2024", "1/1/0000", "1/1/24", "soon"]
    assert parse_both_ways(DateFormat("%d/%m/%Y"), cells) == [None] * len(cells)
    cells = ["29/2/2000", "2000-02-29", " 2000-02-29T00:00:00+05:00"]
    assert parse_both_ways(DateFormat("%d/%m/%Y"), cells) == [951782400] * 3


def test_date_parts_match_pandas():
    times = pd.Series(pd.date_range("1599-12-01", "2401-04-01", freq="23h", unit="s"))
    seconds = DateFormat().parse_column(as_column(times, "time"))[0]
    for part, expected in {
        "month": times.dt.month,
        "weekday": times.dt.day_of_week + 1,
        "hour": times.dt.hour,
    }.items():
        assert (compute_date_part(seconds, part) == expected).all()
        assert compute_date_part(float(seconds[0]), part) == expected[0]
        assert math.isnan(compute_date_part(math.nan, part))
    assert count_days_between(seconds[:3], np.full(3, seconds[0] + 80000)).tolist() == [0, 0, 1]


def test_typed_dates_use_their_wall_clock():
    times = pd.Series(pd.to_datetime(["1969-07-20 23:30:00.5", None])).dt.tz_localize("Europe/Vienna")
    expected = [(datetime.datetime(1969, 7, 20, 23, 30) - EPOCH).total_seconds(), math.nan]
    date_format = DateFormat("%d/%m/%Y")
    np.testing.assert_array_equal(date_format.parse_column(as_column(times, "time"))[0], expected)
    np.testing.assert_array_equal(list(map(date_format.parse_cell, times)), expected)
    assert (
        date_format.parse_cell(datetime.date(1970, 1, 2))
        == date_format.parse_cell(np.datetime64("1970-01-02"))
        == 86400
    )
    assert DateFormat("%Y%m%d").parse_cell(19700102) == 86400


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31", "2024-01-31 10:00"], [None]),
        (["01/02/2024", "13/02/2024", "unknown"], ["%d/%m/%Y"]),
        (["01/02/2024", "3/2/2024"], ["%d/%m/%Y", "%m/%d/%Y"]),
        (["1/31/2024 9:05 PM"], ["%m/%d/%Y %I:%M %p"]),
        (["31JAN2024"], ["%d%b%Y"]),
        (["Dec-2011"], ["%b-%Y"]),
        (["20240131"], ["%Y%m%d"]),
        (["9:05"], ["%H:%M"]),
        (["12345678"], []),
        (["1.5"], []),
    ],
)
def test_infer_date_formats(cells, expected):
    assert [date_format.format for date_format in infer_date_formats(cells)] == expected


@pytest.mark.parametrize("format", ["DD/MM/YYYY", "%d/%m/%Y %j", "%m %b", "%I:%M", "%Y%"])
def test_unsupported_date_format_raises_value_error(format):
    with pytest.raises(ValueError, match="date format"):
        DateFormat(format)
