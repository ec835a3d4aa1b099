"""Detection of identifiers in text, which a fit must not store: e-mail addresses, long numbers and codes."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from nbspec.common.types import Mask
from nbspec.data.arrow import ArrowArray
from nbspec.engine.tokens import INVISIBLE

MASK_CHARACTER = "\u3164"
"""Replaces an identifier. It is a letter that no writing uses, so it stays a word until tokens are formed."""

_MASK = MASK_CHARACTER * 4  # so that `min_length` does not drop it, and join its neighbours into a bigram

# A match starts only at the beginning of a run, so that a search takes linear time.
_ADDRESS_CHARACTER = r'[^\s@＠,;:<>()\[\]"]'
_EMAIL_ADDRESS = re.compile(
    rf"(?<!{_ADDRESS_CHARACTER}){_ADDRESS_CHARACTER}++[@＠]{_ADDRESS_CHARACTER}+[.．]{_ADDRESS_CHARACTER}+"
)

# Latin, Greek and Cyrillic. In scripts without spaces, digits adjoin ordinary words.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏͰ-ԯ"
_SYMBOLS = "!#$%&*@^_"
_CODE_CHARACTER = rf"[{_LETTERS}0-9{_SYMBOLS}+=~\-{INVISIBLE}]"
_CODE_CANDIDATE = re.compile(f"{_CODE_CHARACTER}{_CODE_CHARACTER}{{7,}}")
# A run with symbols or hyphens is a code only if letters and digits alternate, or a symbol joins them:
# "P@ssw0rd" and "Summer!2024" are codes, but "covid-19" and "24-hour" are not.
_is_code = re.compile(
    f"[{_LETTERS}][0-9]+[{_LETTERS}]|[0-9][{_LETTERS}]+[0-9]"
    f"|[{_LETTERS}](?:[{_SYMBOLS}]+[0-9]|[0-9]+[{_SYMBOLS}])|[0-9][{_SYMBOLS}]+[{_LETTERS}]"
    f"|(?<![{_LETTERS}0-9])(?=[{_LETTERS}0-9]{{8}})(?:[{_LETTERS}]++[0-9]|[0-9]++[{_LETTERS}])"
).search

_GROUP_SEPARATOR = r"[\W_]"
_NUMBER_CANDIDATE = re.compile(rf"\d(?:{_GROUP_SEPARATOR}{{0,3}}\d){{5,}}")
# Six digits in groups of at least these sizes. Adjacent decimals, such as "3.14 2.72", do not qualify.
_GROUP_SIZES = [(6,), (1, 5), (2, 4), (3, 3), (4, 2), (5, 1), (2, 2, 2), (1,) * 6]
_is_long_number = re.compile(
    "|".join(r"\D+".join(rf"\d{{{size},}}" for size in sizes) for sizes in _GROUP_SIZES)
).search

_MIXED_PAIR = f"(?:[{_LETTERS}{_SYMBOLS}{INVISIBLE}][0-9]|[0-9][{_LETTERS}{_SYMBOLS}])"
# An RE2 pattern that selects the few texts for Python to examine.
_PREFILTER = (
    rf"\S[@＠]\S|{_MIXED_PAIR}\S{{3}}|\S{{3}}{_MIXED_PAIR}"
    r"|[0-9](?:[^0-9A-Za-z]{0,3}[0-9]){5}|[^\P{Nd}0-9]"
)


def mask_identifiers(texts: ArrowArray) -> ArrowArray:
    """Return `texts` with each identifier replaced by a word of `MASK_CHARACTER`."""
    is_candidate = pc.match_substring_regex(texts, _PREFILTER).fill_null(False)
    if not (candidates := texts.filter(is_candidate).to_numpy(zero_copy_only=False).tolist()):
        return texts
    return pc.replace_with_mask(texts, is_candidate, pa.array(map(_mask_text, candidates), texts.type))


def find_identifiers(tokens: ArrowArray) -> Mask:
    """Return whether each word n-gram contains an identifier, and so a digit or `MASK_CHARACTER`."""
    is_identifier = pc.match_substring_regex(tokens, rf"[\p{{Nd}}{MASK_CHARACTER}]").to_numpy(
        zero_copy_only=False
    )
    masked = mask_identifiers(tokens.filter(is_identifier))
    is_identifier[is_identifier.copy()] = pc.match_substring(masked, MASK_CHARACTER).to_numpy(
        zero_copy_only=False
    )
    return is_identifier


def _mask_text(text: str) -> str:
    if "@" in text or "＠" in text:
        text = _EMAIL_ADDRESS.sub(_MASK, text)
    text = _CODE_CANDIDATE.sub(
        lambda match: _MASK if not match[0].isalpha() and _is_code(match[0]) else match[0], text
    )
    return _NUMBER_CANDIDATE.sub(lambda match: _MASK if _is_long_number(match[0]) else match[0], text)
