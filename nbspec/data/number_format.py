"""Formatted numbers: thousands separators, units, percentages, accounting negatives and censored values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbspec.common.formatting import format_values
from nbspec.common.types import Indices
from nbspec.data import columns
from nbspec.data.cells import WHITESPACE, InvalidCellError, is_number, to_number, to_text
from nbspec.errors import quote_value

SPACES = " \xa0\u202f\u2009"
THOUSANDS_CHARACTERS = {",": ",", ".": ".", " ": SPACES, "'": "'’"}
SIGN_BY_AFFIXES = {"|": 1, "+|": 1, "|+": 1, "-|": -1, "−|": -1, "(|)": -1, "|-": -1}
"""The sign for each valid pair of sign characters before and after the number."""

_MAX_EXACT_DIGITS = 15  # such an integer, divided by a power of 10, is correctly rounded (Clinger, 1990)
_CURRENCY_CODES = frozenset(
    "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW MXN MYR NGN "  # noqa: SIM905
    "NOK NZD PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR "
    "Fr. Kč kr kr. Rp Rs Rs. zł".split()
)
_SIGN_BY_CURRENCY_CODE = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_AFFIX_CHARACTERS = f"{WHITESPACE}{SPACES}<>=≤≥-+−()"
_find_digit = re.compile("[0-9]").search
_match_affixes = re.compile(r"([^0-9]*?)[.,]?[0-9](?:.*[0-9])?([^0-9]*)").fullmatch


class _ParsedText(NamedTuple):
    number: str  # unsigned, in Python's syntax
    sign: int
    is_percentage: bool
    is_upper_bound: bool
    is_grouped: bool


@dataclass(frozen=True)
class NumberFormat:
    """How numbers are written in text cells. Every affix and separator is optional in a cell.

    Attributes:
        unit: Texts that may precede or follow the number. A cell with `%` is divided by 100.
        thousands: The thousands separator, a key of THOUSANDS_CHARACTERS, or None.
        decimal: The decimal mark. The default is a comma if `thousands` is a point, and otherwise a point.
        censored: Whether to accept bounds. `<x` and `<=x` are the float below x; `>x`, `>=x` and `x+` are x.

    Raises:
        ValueError: The settings are ambiguous or unsupported.
    """

    unit: tuple[str, ...] = ()
    thousands: str | None = None
    decimal: str | None = None
    censored: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "unit", (self.unit,) if isinstance(self.unit, str) else tuple(self.unit))
        object.__setattr__(self, "decimal", self.decimal or ("," if self.thousands == "." else "."))
        if self.thousands not in (None, *THOUSANDS_CHARACTERS):
            raise ValueError(f"`thousands` must be one of {format_values(THOUSANDS_CHARACTERS)}")
        if self.decimal not in (".", ",") or self.decimal == self.thousands:
            raise ValueError('`decimal` must be "." or ",", and must differ from `thousands`')
        for unit in self.unit:
            if (
                not unit
                or re.match(r"[0-9.,]", unit)
                or unit[-1] in WHITESPACE
                or unit[0] in _AFFIX_CHARACTERS
            ):
                raise ValueError(
                    f"the unit {quote_value(unit)} cannot be empty, have outer spaces, "
                    "or start with a digit, a sign or a separator"
                )

    def to_dict(self) -> dict[str, Any]:
        """Return the `number_format` setting, without the keys that have their default."""
        settings = {
            "unit": self.unit[0] if len(self.unit) == 1 else list(self.unit),
            "thousands": self.thousands,
            "decimal": self.decimal == "," and ",",
            "censored": self.censored,
        }
        return {key: value for key, value in settings.items() if value}

    @cached_property
    def pattern(self) -> str:
        """The regular expression of a trimmed cell, in the syntax that Python, JavaScript and RE2 share.

        Its groups are the comparison, a sign, a unit, a sign, the number, a sign, a unit and a sign.
        """
        units = (re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", unit) for unit in self.unit)
        unit = "|".join(sorted(units, key=len, reverse=True)) or r"[^\s\S]"
        integer, mark, spaces = "[0-9]+", f"[{self.decimal}]", f"[{SPACES}]*"
        if self.thousands:
            separator = f"[{THOUSANDS_CHARACTERS[self.thousands]}]"
            western = f"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
            indian = f"[1-9][0-9]?(?:{separator}[0-9]{{2}})+{separator}[0-9]{{3}}"
            integer = f"(?:{western}|{indian}|{integer})"
        number = f"(?:{integer}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"
        prefix = "".join(f"(?:({token}){spaces})?" for token in ("<=?|>=?|≤|≥", "[-+−(]", unit, "[-+−(]"))
        suffix = "".join(f"(?:{spaces}({token}))?" for token in ("[-+)]", unit, "[-+)]"))
        return f"^{prefix}({number}){suffix}$"

    def parse_cell(self, cell: object, decimal_mark: str = ".") -> float:
        """Like `cells.to_number`. The file's `decimal_mark` is ignored, because the format states its own."""
        text = to_text(cell) if isinstance(cell, str | bytes) else None
        if text is None:
            return to_number(cell)
        if (parsed := self._parse_text(text)) is None:
            if not _find_digit(text):
                return to_number(text)
            raise InvalidCellError(
                f"is not a number in the format {quote_value(self.to_dict())}",
                "correct it, extend `number_format` or, if it means missing, add it to `missing_values`",
            )
        number = parsed.number
        if parsed.is_percentage:  # shifting the point rounds once, so that 85.2% equals 0.852
            number = re.sub(
                r"([0-9]?[0-9]?)(?:\.|(?=[eE])|$)", lambda match: f".{match[1]:0>2}", number, count=1
            )
        x = parsed.sign * float(number)
        return math.nextafter(x, -math.inf) if parsed.is_upper_bound else x

    def parse_column(
        self, column: columns.Column, decimal_mark: str = "."
    ) -> tuple[NDArray[Any], Indices | None]:
        """Like `columns.parse_numbers`: the unparsed cells need `parse_cell`."""
        if isinstance(column, np.ndarray):
            return columns.parse_numbers(column, ".")
        from nbspec.data.digit_templates import split_templates

        if (split := split_templates(column)) is None:
            return columns.parse_numbers(column, ".")
        divisors, minimums, is_upper_bound = (
            np.array(list(map(self._analyze_template, split.templates))).reshape(-1, 3).T
        )
        x = split.parse_integers().view(np.int64).astype(float)
        if minimums.any():
            x[x < minimums.take(split.codes)] = np.nan
        x /= divisors.take(split.codes)
        if is_upper_bound.any():
            np.nextafter(x, -np.inf, out=x, where=is_upper_bound.astype(bool).take(split.codes))
        return x, split.find_unparsed_rows(x)

    def _analyze_template(self, template: str) -> tuple[float, float, bool]:
        """Return the divisor of a cell's digits (NaN to skip it), their minimum, and whether it has `<`."""
        parsed = self._parse_text(template.strip(WHITESPACE))
        if parsed is None or any(map(_find_digit, self.unit)):
            return math.nan, 0, False
        digit_count = template.count("9")
        if digit_count > _MAX_EXACT_DIGITS or "e" in parsed.number.lower():
            return math.nan, 0, False
        exponent = len(parsed.number.partition(".")[2]) + 2 * parsed.is_percentage
        minimum = 10 ** (digit_count - 1) if parsed.is_grouped else 0  # a group cannot start with 0
        return parsed.sign * 10**exponent, minimum, parsed.is_upper_bound

    def _parse_text(self, text: str) -> _ParsedText | None:
        if not (match := self._regex.match(text)):
            return None
        (
            comparison,
            outer_prefix,
            unit_before,
            inner_prefix,
            digits,
            inner_suffix,
            unit_after,
            outer_suffix,
        ) = match.groups("")
        affixes = f"{outer_prefix}{inner_prefix}|{inner_suffix}{outer_suffix}"
        if affixes not in SIGN_BY_AFFIXES or ((comparison or affixes == "|+") and not self.censored):
            return None
        number = digits.translate(self._translation)
        is_percentage = "%" in (unit_before, unit_after)
        is_upper_bound = comparison in ("<", "<=", "≤")
        return _ParsedText(
            number, SIGN_BY_AFFIXES[affixes], is_percentage, is_upper_bound, len(number) < len(digits)
        )

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    @cached_property
    def _translation(self) -> dict[int, int | None]:
        return str.maketrans(self.decimal or ".", ".", THOUSANDS_CHARACTERS.get(self.thousands or "", ""))


def infer_number_formats(cells: Iterable[str], decimal_mark: str = ".") -> list[NumberFormat]:
    """Return the simplest formats that parse every cell with a digit, the most probable first.

    The result is empty if the cells are plain numbers under the file's `decimal_mark`, or are not numbers.
    It has two formats if a separator may be either kind, as in `1,200`.
    """
    texts = [text for cell in cells if _find_digit(text := cell.strip(WHITESPACE))]
    plain_texts = texts if decimal_mark == "." else (text.translate({44: ".", 46: ","}) for text in texts)
    if all(map(is_number, plain_texts)) or (unit := _infer_unit(texts)) is None:
        return []
    is_censored = any(text[0] in "<>≤≥" or "+" in text[1:].lower().replace("e+", "") for text in texts)
    formats: list[NumberFormat] = []
    for decimal in sorted(".,", key=lambda mark: mark != decimal_mark):
        candidates = (
            NumberFormat(unit, thousands, decimal, is_censored)
            for thousands in (None, *THOUSANDS_CHARACTERS)
            if thousands != decimal
        )
        formats += islice((format for format in candidates if all(map(format._parse_text, texts))), 1)
    if len(formats) == 2 and all(
        formats[0].parse_cell(text) == formats[1].parse_cell(text) for text in texts
    ):
        return formats[:1]
    # Where `950` stands beside `1.200`, a mark that is always followed by three digits separates thousands.
    if len(formats) == 2 and not all(re.search("[0-9][.,][0-9]", text) for text in texts):
        formats.sort(key=lambda format: format.thousands is None)
    return formats


def _infer_unit(texts: list[str]) -> tuple[str, ...] | None:
    """Return the spellings of the one unit in `texts`, or None if their affixes are not one unit."""
    spellings: set[str] = set()
    has_bare_number = False
    for text in texts:
        if len(text) > 100 or not (match := _match_affixes(text)):
            return None
        prefix, suffix = (affix.strip(_AFFIX_CHARACTERS) for affix in match.groups())
        if prefix and prefix != "%" and not _is_currency(prefix):  # a code such as APP-0012
            return None
        if suffix and not (_is_currency(suffix) or re.fullmatch(r"%|°?[^\W\d_][\w/. ]{0,15}|°", suffix)):
            return None
        spellings.update(filter(None, (prefix, suffix)))
        has_bare_number |= not (prefix or suffix) and bool(re.search("[1-9]", text))
    if len({_SIGN_BY_CURRENCY_CODE.get(unit, unit).removesuffix("s") for unit in spellings}) > 1:
        return None
    # Beside `5k` or `5%`, a bare `500` has another scale.
    if has_bare_number and not all(map(_is_currency, spellings)):
        return None
    return tuple(sorted(spellings))


def _is_currency(unit: str) -> bool:
    return unit in _CURRENCY_CODES or (
        len(unit) <= 3 and unicodedata.category(unit[-1]) == "Sc" and (unit[:-1] or "A").isalpha()
    )
