"""Detect columns whose values identify people, so that a draft never stores them as levels."""

import re
from collections.abc import Sequence

import numpy as np

from nbspec.common.types import Floats

_EMAIL_PATTERN = r"(?<=[\w.+-])@[\w-]{1,63}\.\w"
_DIGIT_GROUPS_PATTERN = (  # telephone, card and social security numbers, and IP addresses
    r"(?<![\w.,])(?=(?:[ ().+/-]{0,2}\d){9})"
    r"(?:[+(0][\d ()./-]{7,24}\d|\d{1,5}(?:(?:[ ./-]|\) ?| ?\()\d{1,8}){2,5})"
    r"(?<![09]00)(?<!999)(?![\d,]|[./-]\d)"  # the end of a range, such as 10.000-19.999
    r"|(?<![\w.,-])[2-9]\d\d-\d{4}(?<![09]00)(?<!99)(?![\d,-])"
)
_IBAN_PATTERN = r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4})(?: ?\d{4}){2}"
_SECRET_PATTERN = r"\b(?=\w{20})(?:[A-Za-z_]{0,40}\d{1,20}[A-Za-z]){3}"  # API keys and hashes
_find_identifier = re.compile(
    f"{_EMAIL_PATTERN}|{_DIGIT_GROUPS_PATTERN}|{_IBAN_PATTERN}|{_SECRET_PATTERN}"
).search
_has_person_name = re.compile(
    r"(?i)((first|last|full|given|family|middle|sur|user|customer|client|patient|employee|applicant|contact)"
    r"[\W_]?name|address([\W_]?(line)?[\W_]?\d)?|street|passport|password)$"
).search
_has_personal_number_name = re.compile(
    r"(?i)phone|mobile|(^|[\W_])(tel|fax|cell|ssn|nino?|iban|passport|card|account)($|[\W_]?(no|nr|num|id))"
).search
_MIN_NAME_LEVELS = 8


def contains_identifier(strings: Sequence[str]) -> bool:
    """Return whether any string contains an e-mail address, or a telephone, card or account number."""
    return bool(_find_identifier("\n".join(strings)))


def are_personal_strings(column_name: str, strings: Sequence[str]) -> bool:
    """Return whether the distinct `strings` of a column are mostly identifiers, names or addresses."""
    if len(strings) >= _MIN_NAME_LEVELS and _has_person_name(column_name.strip()):
        return True
    examples = strings[:: len(strings) // 100 + 1]
    return 2 * sum(map(_is_identifier, examples)) > len(examples)


def are_personal_numbers(column_name: str, values: Floats, is_named_as_quantity: bool) -> bool:
    """Return whether sorted distinct `values` are telephone or account numbers written as digits alone."""
    values = values[values > 0]  # 0 and -1 are placeholders
    if not len(values) or np.median(values) < 1e6 or (values % 1).any() or np.mean(values % 100 == 0) > 0.9:
        return False
    if is_named_as_quantity:
        return False
    lower, upper = np.quantile(values, [0.1, 0.9])
    return bool(_has_personal_number_name(column_name)) or bool(
        1e9 <= lower <= upper < min(2**53, 100 * lower)
    )


def _is_identifier(text: str) -> bool:
    if text.isascii() and text.isdigit():
        return (13 <= len(text) <= 19 and _has_luhn_checksum(text)) or (
            text[0] == "0" and 10 <= len(text) <= 15
        )
    return sum(word.isalpha() for word in text.split()) <= 2 and bool(_find_identifier(text))


def _has_luhn_checksum(digits: str) -> bool:
    """Return whether `digits` can be a payment card number."""
    weighted = (int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in weighted) % 10 == 0
