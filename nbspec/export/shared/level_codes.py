"""The strings by which an export looks up a level."""

import re
import unicodedata
from dataclasses import replace
from itertools import product

from nbspec.data.cells import BOOLEANS
from nbspec.engine.inputs import CategoricalInput

is_integer_text = re.compile("0|-?[1-9][0-9]*").fullmatch
"""Test whether a level is an integer, which a float column would format with `.0`."""


def build_level_variants(input: CategoricalInput) -> dict[str, int]:
    """Return the index in `input.levels` for each other spelling that a runtime without case folding lists.

    The spellings are the lower, upper, title and sentence case of a level, in NFC and NFD. One is included
    only if Python reads it as that level: not if it is another level, a marker, or ambiguous.
    """
    lenient_input = replace(input, on_missing="skip", on_unseen="skip")
    variants: dict[str, int] = {}
    for index, level in enumerate(input.levels):
        composed = unicodedata.normalize("NFC", level)
        cases = composed, composed.lower(), composed.upper(), composed.title(), composed.capitalize()
        spellings = dict.fromkeys(
            unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")
        )
        variants |= {
            text: index for text in spellings if text != level and lenient_input.parse_cell(text) == index
        }
    return variants


def build_level_codes(input: CategoricalInput) -> dict[str, int]:
    """Return the cell index of each level and variant, and of empty text and the missing-value markers.

    If a missing value has no cell, its code is `input.cell_count`.
    """
    level_codes = {level: index for index, level in enumerate(input.levels)} | build_level_variants(input)
    missing_code = input.cell_count if input.missing_index is None else input.missing_index
    return level_codes | dict.fromkeys(["", *sorted(input.missing_values)], missing_code)


def add_boolean_case_variants(level_codes: dict[str, int]) -> dict[str, int]:
    """Return `level_codes` with `True`, `TRUE` and so on, for a runtime that cannot fold case."""
    return level_codes | {
        "".join(letters): level_codes[word]
        for word in BOOLEANS
        if word in level_codes
        for letters in product(*zip(word, word.upper(), strict=True))
    }
