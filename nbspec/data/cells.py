"""Parsing of one cell as text, as a level and as a number. Column parsers follow the same rules."""

import datetime
import decimal
import math
import re
import unicodedata

import numpy as np

from nbspec.errors import append_hint, quote_value

WHITESPACE = " \t\n\r\v\f\xa0"
NUMBER_PATTERN = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
MISSING_WORDS = frozenset(["na", "n/a", "nan", "null", "none", "?"])
BOOLEANS = {"true": True, "false": False}

_match_number = re.compile(NUMBER_PATTERN).fullmatch
_match_integral_float = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+").fullmatch
_REAL_TYPES = (float, int, np.floating, np.integer, np.bool_, decimal.Decimal)
_SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")


class InvalidCellError(Exception):
    """A cell cannot be parsed. `message` completes a sentence that starts with the cell's value."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return append_hint(self.message, self.hint)


def to_text(cell: object) -> str | None:
    """Return `cell` as text without surrounding whitespace, or None if it is missing."""
    if isinstance(cell, str):
        if not cell.isascii() and re.search("[\ud800-\udfff]", cell):
            raise InvalidCellError("contains an unpaired surrogate, which is not valid Unicode")
        return str.strip(cell, WHITESPACE) or None
    if type(cell) is int or isinstance(cell, np.integer):
        return str(cell)
    if isinstance(cell, (bool, np.bool_)):
        return "true" if cell else "false"
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(cell, (float, np.floating)):
        if math.isinf(cell):
            raise InvalidCellError("is not finite", "correct it, or leave the cell empty")
        return None if cell != cell else str(int(cell)) if cell == int(cell) else repr(float(str(cell)))
    if isinstance(cell, decimal.Decimal):
        return str(int(cell)) if cell.is_finite() and cell == int(cell) else to_text(float(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time() and not cell.tzinfo:
        return str(cell.date())
    if isinstance(cell, bytes):
        try:
            return to_text(cell.decode())
        except UnicodeDecodeError:
            raise InvalidCellError("is not UTF-8 text", "decode it first") from None
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        raise InvalidCellError("is not a single value", "put each value in a separate column")
    return str(cell)


def to_level(cell: object) -> str | None:
    """Return `cell` as a canonical level, or None if it is missing.

    3, 3.0 and "3.0" are the same level, as are True and "TRUE".
    """
    text = to_text(cell)
    if text is None:
        return None
    if text[-1] == "0":
        text = match[1] if (match := _match_integral_float(text)) else text
        return "0" if text == "-0" and match else text
    return (
        lowercase if len(text) <= 5 and text.isascii() and (lowercase := text.lower()) in BOOLEANS else text
    )


def to_number(cell: object, decimal_mark: str = ".") -> float:
    """Return `cell` as a number, or NaN if it is missing. Raise InvalidCellError if it is neither."""
    if isinstance(cell, _REAL_TYPES):
        try:
            return float(cell)
        except OverflowError:
            return math.inf
    text = to_text(cell)
    if text is None or (lowercase := text.lower()) in MISSING_WORDS:
        return math.nan
    if _match_number(normalized := text if decimal_mark == "." else text.translate(_SWAP_DECIMAL_MARKS)):
        return float(normalized)
    if lowercase in BOOLEANS:
        return float(BOOLEANS[lowercase])
    if re.fullmatch(r"[+-]?[0-9][0-9., '\xa0]*", text) and ("," in text or decimal_mark == ","):
        raise InvalidCellError(
            f"is not a number with the decimal mark {quote_value(decimal_mark)}",
            "set `decimal` under `input` (or --decimal) or, for thousands separators, "
            "the feature's `number_format`",
        )
    hint = "correct it or, if it means missing, add it to `missing_values`"
    if re.search("[0-9]", text):
        hint += "; the feature's `number_format` or `date` reads units, bounds and dates"
    raise InvalidCellError("is not a number", hint)


def is_number(text: str) -> bool:
    """Return whether `text` matches NUMBER_PATTERN."""
    return bool(_match_number(text))


def normalize_text(text: str) -> str:
    """Return the key of `text` for Unicode canonical caseless matching, without surrounding whitespace."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text.strip(WHITESPACE)).casefold())
