"""The format's rules for reading one value, for the reference implementation. It shares no code with nbspec."""

import math
import re
import unicodedata
from datetime import datetime
from fractions import Fraction

WHITESPACE = " \t\n\v\f\r\u00a0"
SPACES = " \u00a0\u202f\u2009"
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
INTEGRAL_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.0+")
MISSING_WORDS = {"na", "n/a", "nan", "null", "none", "?"}
BOOLEANS = {"true": 1, "false": 0}
FLAGS = BOOLEANS | {"yes": 1, "y": 1, "t": 1, "no": 0, "n": 0, "f": 0}
INFINITIES = {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}


class InvalidRecordError(Exception):
    """The record has no result."""


def to_level(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = value.strip(WHITESPACE)
        if INTEGRAL_DECIMAL.fullmatch(text):
            digits = text.partition(".")[0]
            return "0" if digits == "-0" else digits
        return text.lower() if text.isascii() and text.lower() in BOOLEANS else text
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() else repr(float(value))
    raise InvalidRecordError


def match_level(feature, level, levels):
    """Return the equal level, or else the only one that is equal in canonical caseless form, or None."""

    def fold_case(text):
        return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())

    if level in levels:
        return level
    markers = set(map(to_level, feature["missing_values"]))
    matches = [other for other in levels if other not in markers and fold_case(other) == fold_case(level)]
    return matches[0] if len(matches) == 1 else None


def to_number(value, words=BOOLEANS, number_format=None):
    """Return the float64 that a value spells, which may be infinite, or None."""
    if not isinstance(value, str | int | float):
        return None
    text = value.strip(WHITESPACE) if isinstance(value, str) else str(value)
    if text.isascii() and text.lower() in words:
        return words[text.lower()]
    if number_format is not None and isinstance(value, str):
        return parse_formatted_number(text, number_format)
    return float(text) if NUMBER.fullmatch(text) or isinstance(value, float) else None


def parse_formatted_number(text, options):
    """Strip the optional affixes from both ends, then read the digits exactly."""
    units = options.get("unit", [])
    units = sorted([units] if isinstance(units, str) else units, key=len, reverse=True)
    prefixes, suffixes = [], []
    for choices in (["<=", ">=", "<", ">", "≤", "≥"], "-+−(", units, "-+−("):
        prefixes.append(next((choice for choice in choices if text.startswith(choice)), ""))
        text = text.removeprefix(prefixes[-1]).lstrip(SPACES)
    for choices in ("-+)", units, "-+)"):
        suffixes.append(next((choice for choice in choices if text.endswith(choice)), ""))
        text = text.removesuffix(suffixes[-1]).rstrip(SPACES)
    signs = (prefixes[1] + prefixes[3], suffixes[2] + suffixes[0])
    is_negative = signs in [("-", ""), ("−", ""), ("(", ")"), ("", "-")]
    if not (is_negative or signs in [("", ""), ("+", ""), ("", "+")]):
        return None
    if (prefixes[0] or signs == ("", "+")) and not options.get("censored"):
        return None
    thousands = options.get("thousands")
    integer, mark, fraction = text.partition(options.get("decimal", "," if thousands == "." else "."))
    separators = {None: "", " ": SPACES, "'": "'’"}.get(thousands, thousands)
    groups = "".join("\0" if character in separators else character for character in integer).split("\0")
    sizes = [len(group) for group in groups]
    is_western = sizes[0] <= 3 and set(sizes[1:]) == {3}
    is_indian = sizes[0] <= 2 and set(sizes[1:-1]) == {2} and sizes[-1] == 3
    if groups[1:] and not (groups[0][:1] not in "0" and (is_western or is_indian)):
        return None
    digits = "".join(groups) + "." * len(mark) + fraction
    if "." in "".join(groups) or digits[:1] in "+-" or not NUMBER.fullmatch(digits):
        return None
    x = float(Fraction(digits) / (100 if "%" in (prefixes[2], suffixes[1]) else 1)) * (
        -1 if is_negative else 1
    )
    return math.nextafter(x, -math.inf) if prefixes[0] in ("<", "<=", "≤") else x


def is_missing(feature, value, numeric=False):
    is_infinite = numeric and value in (math.inf, -math.inf)
    text = "" if value is None or value != value else "inf" if is_infinite else to_level(value)
    markers = feature["missing_values"]
    missing = text == "" or text in map(to_level, markers) or (numeric and text.lower() in MISSING_WORDS)
    if numeric and "date" not in feature:
        marker_numbers = {to_number(marker, words={}) for marker in markers} - {None}
        missing = missing or to_number(value, number_format=feature.get("number_format")) in marker_numbers
    if missing and feature["on_missing"] == "error":
        raise InvalidRecordError
    return missing


def read_number(feature, value, words=BOOLEANS):
    if is_missing(feature, value, numeric=True):
        return None
    is_binned = "edges" in feature
    x = to_number(value, words | INFINITIES if is_binned else words, feature.get("number_format"))
    if x is None or not (is_binned or math.isfinite(x)):
        raise InvalidRecordError
    return x


def read_date(feature, value, date_format):
    if is_missing(feature, value, numeric=True):
        return None
    text = to_level(value)
    for directives in (
        [date_format.replace("%B", "%b"), date_format.replace("%b", "%B")] if date_format else []
    ):
        try:
            return datetime.strptime(text, directives)
        except ValueError:
            continue
    try:
        return datetime.fromisoformat(text if text[4:5] == text[7:8] == "-" else "")
    except ValueError:
        raise InvalidRecordError from None


def read_feature_number(feature, record):
    """Return the number of a feature that has one, from its column or derived from dates."""
    value = record.get(feature["column"])
    if not (options := feature.get("date")):
        return read_number(feature, value)
    end = read_date(feature, value, options.get("format"))
    if "part" in options:
        return end and {"month": end.month, "weekday": end.isoweekday(), "hour": end.hour}[options["part"]]
    start = read_date(
        feature, record.get(options["since"]), options.get("since_format", options.get("format"))
    )
    return end and start and (end.date() - start.date()).days


def validate_count(x):
    if x is not None and x < 0:
        raise InvalidRecordError
    return x


def read_count(feature, value):
    return validate_count(read_number(feature, value))


def read_flag(feature, value):
    if "binarize" in feature:
        x = read_number(feature, value)
        return None if x is None else x > feature["binarize"]
    x = read_number(feature, value, FLAGS)
    if x not in (None, 0, 1):
        raise InvalidRecordError
    return x


def get_edges(feature):
    """Return the bin edges of a categorical feature or an axis, or None if it has levels."""
    part_edges = {"month": range(2, 13), "weekday": range(2, 8), "hour": range(1, 24)}
    return feature.get("edges", part_edges.get(feature.get("date", {}).get("part")))


def read_cell(feature, record):
    """Return the index of the bin or, on an axis, of the level; or None if there is no evidence."""
    value, edges = record.get(feature["column"]), get_edges(feature)
    if edges is not None:
        x, cell_count = read_feature_number(feature, record), len(edges) + 1
        index = None if x is None else sum(edge <= x for edge in edges)
    else:
        levels, index = list(map(to_level, feature["levels"])), None
        cell_count = len(levels) + 1
        if not is_missing(feature, value):
            index = [*levels, None].index(match_level(feature, to_level(value), levels))
    return cell_count if index is None and feature["on_missing"] == "level" else index
