"""SQL that parses a column of any type as a number, by the rules of `nbspec.data.cells`.

The table's schema is unknown at export time, so each expression tests the column's type at run time.
"""

import math
from dataclasses import replace

from nbspec.data.cells import BOOLEANS, MISSING_WORDS, is_number
from nbspec.engine.domains import BOOLEAN, EXTENDED_REALS
from nbspec.engine.inputs import FLAG_WORDS, NumericInput
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.limits import INFINITE_NUMBER, UNPARSED_NUMBER
from nbspec.export.sql.syntax import (
    Branch,
    render_case,
    render_in_list,
)

FLAG_VALUES = FLAG_WORDS | {"1": 1, "0": 0, "1.0": 1, "0.0": 0}
"""The value of each canonical lowercase text of a flag."""

_INFINITY_WORDS = {1: ("inf", "+inf", "infinity", "+infinity"), -1: ("-inf", "-infinity")}


def build_numeric_cast_branches(column: str, dialect: Dialect, operand: str | None = None) -> list[Branch]:
    """Return branches that cast `operand` (by default `column`) directly if `column` has a numeric type."""
    return [
        (render_template(type_test, column), render_template(cast, operand or column))
        for type_test, cast in dialect.numeric_casts
    ]


def build_number_parsing_branch(text: str, dialect: Dialect) -> Branch:
    """Return the branch that parses the expression `text` if it is a number."""
    is_number_text = render_template(dialect.is_number_template, text)
    return is_number_text, render_template(dialect.parse_number_template, text)


def render_number(column: str, input: NumericInput, dialect: Dialect) -> str:
    """Return the cell as a double: NULL if it is missing, and UNPARSED_NUMBER if it cannot be parsed.

    If `input` has a parser, text with digits is left to it, as UNPARSED_NUMBER.
    """
    raw_text = dialect.render_text_cast(column)
    text = dialect.render_trim(raw_text)
    lowercase_text = dialect.render_binary_collation(f"LOWER({text})")
    missing_booleans = sorted(input.missing_values & BOOLEANS.keys())
    accepted_words = FLAG_WORDS if input.is_boolean else BOOLEANS
    word_values = {word: value for word, value in accepted_words.items() if word not in missing_booleans}
    boolean_values = zip(dialect.boolean_texts or (), (1, 0), strict=False)
    word_values |= {word: value for word, value in boolean_values if word.isalpha()}

    branches = []
    if missing_booleans:
        branches.append((render_in_list(raw_text, map(dialect.quote_string, missing_booleans)), "NULL"))
    casts_via_text = input.output_domain == BOOLEAN and not dialect.supports_boolean_operand
    branches += build_numeric_cast_branches(column, dialect, f"({raw_text})" if casts_via_text else column)
    if markers := sorted(filter(_is_text_marker, input.missing_values)):
        marker_literals = map(dialect.quote_string, markers)
        branches.append((render_in_list(dialect.render_binary_collation(text), marker_literals), "NULL"))
    if input.parser is None:
        branches.append(build_number_parsing_branch(text, dialect))
    for sign, words in _INFINITY_WORDS.items() if input.domain == EXTENDED_REALS else ():
        is_infinite = render_in_list(lowercase_text, map(dialect.quote_string, words))
        branches.append((is_infinite, dialect.render_double(sign * INFINITE_NUMBER)))
    for value in 1, 0:
        if literals := [dialect.quote_string(word) for word in word_values if word_values[word] == value]:
            branches.append((render_in_list(lowercase_text, literals), str(value)))
    missing_literals = ", ".join(map(dialect.quote_string, ["", *sorted(MISSING_WORDS), *missing_booleans]))
    branches.append((f"{lowercase_text} NOT IN ({missing_literals})", dialect.render_double(UNPARSED_NUMBER)))
    number = render_case(branches)
    if casts_via_text and not missing_booleans:
        fast_path = [("'true'", "1"), ("'false'", "0"), ("'1'", "1"), ("'0'", "0")]
        return render_case(fast_path, number, raw_text)
    return number


def render_typed_number(column: str, input: NumericInput, dialect: Dialect) -> str:
    """Like `render_number`, for a numeric column or, for a flag, a boolean one. Text is never a number."""
    is_flag = input.output_domain == BOOLEAN
    if (
        input.missing_values & BOOLEANS.keys()
        or not dialect.numeric_casts
        or (is_flag and not input.is_boolean)
    ):
        return render_number(column, replace(input, parser=None), dialect)
    if dialect.typed_number_template and not is_flag:
        return render_template(dialect.typed_number_template, column)
    invalid_branch = f"{column} IS NOT NULL", dialect.render_double(UNPARSED_NUMBER)
    if is_flag and not dialect.supports_boolean_cast:
        branches = [(f"'{text}'", str(int(FLAG_VALUES[text]))) for text in (*BOOLEANS, "1", "0")]
        return render_case(branches, render_case([invalid_branch]), dialect.render_text_cast(column))
    return render_case([*build_numeric_cast_branches(column, dialect), invalid_branch])


def render_text(column: str, dialect: Dialect) -> str:
    """Return the cell as text. A whole number of a fractional type has no point, as in a level."""
    text = dialect.render_text_cast(column)
    is_fractional = render_template(dialect.is_fractional_type_template, column)
    stripped_text = render_template(dialect.strip_zeros_template, text)
    is_integer = f"{is_fractional} AND {stripped_text} LIKE '%.'"
    return render_case([(is_integer, f"REPLACE({stripped_text}, '.', '')")], text)


def _is_text_marker(marker: str) -> bool:
    return marker not in BOOLEANS and not is_finite_number(marker)


def is_finite_number(text: str) -> bool:
    """Return whether a level or a marker is a number within the range of a double."""
    return is_number(text) and math.isfinite(float(text))
