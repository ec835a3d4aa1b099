"""SQL that parses formatted numbers, such as `($1,200.50)`, `85%` and `<0.5`.

A cell is split into its digits and its layout, which is the rest of the text with `#` for the digits. The
Python parser decides at export time what each layout means, so the query only looks the layout up.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import product
from typing import NamedTuple

from nbspec.data.cells import InvalidCellError
from nbspec.data.number_format import SPACES, THOUSANDS_CHARACTERS, NumberFormat
from nbspec.engine.inputs import NumericInput
from nbspec.errors import SpecError
from nbspec.export.shared.support_checks import build_feature_problem
from nbspec.export.sql.cells import render_number, render_typed_number
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.limits import UNPARSED_NUMBER
from nbspec.export.sql.steps import CellScope
from nbspec.export.sql.syntax import render_case, render_in_list

_UNIT = "¤"  # replaces every unit but %
_AFFIX_CHARACTERS = f" {_UNIT}%+-()<>"
_COMPARISONS = {"≤": "<", "≥": ">", "<=": "<", ">=": ">"}
_MAX_TEXT_LENGTH = 400
# x − |x| × this is the double below x (Rump, Zimmermann, Boldo and Melquiond, 2009).
_PREDECESSOR_FACTOR = 2**-53 + 2**-105


class _Meaning(NamedTuple):
    is_negative: bool
    is_percentage: bool
    is_upper_bound: bool


def bind_formatted_number(
    number_format: NumberFormat, input: NumericInput, column: str, scope: CellScope
) -> str:
    """Bind the cell as `render_number` returns it, with text parsed by `number_format`."""
    dialect, reference = scope.dialect, scope.render_column(column)
    if number_format.decimal == "," and not dialect.numeric_casts and not scope.is_typed:
        reason = "it has a decimal comma, and this dialect cannot distinguish text from a number"
        hint = "convert the column to a number in a view, and set the option `typed`"
        raise SpecError(build_feature_problem(dialect.name, input.feature, reason, hint))
    if scope.is_typed:
        return scope.bind_expression(render_typed_number(reference, input, dialect), column)

    plain = scope.bind_expression(render_number(reference, input, dialect), column)
    text = scope.bind_expression(_render_canonical_text(reference, number_format, dialect), column)
    digits = scope.bind_expression(dialect.render_trim(text, _AFFIX_CHARACTERS), column, [text])
    unsigned = scope.bind_expression(
        _render_ungrouped_digits(digits, number_format, dialect), column, [digits]
    )
    layouts = _group_layouts(
        bool({*number_format.unit} - {"%"}), "%" in number_format.unit, number_format.censored
    )
    layout = f"REPLACE(REPLACE({text}, {digits}, '#'), ' ', '')"
    branches = [
        (render_in_list(dialect.render_binary_collation(layout), map(dialect.quote_string, texts)), str(code))
        for code, texts in enumerate(layouts.values(), 1)
    ]
    meaning = scope.bind_expression(render_case(branches), column, [text, digits])

    def render_if(field: str, if_true: str, if_false: str) -> str:
        codes = [str(code) for code, key in enumerate(layouts, 1) if getattr(key, field)]
        return render_case([(render_in_list(meaning, codes), if_true)] if codes else [], if_false)

    def render_parse(number_text: str) -> str:
        return render_template(dialect.parse_number_template, number_text)

    # A decimal shift rounds once, so that 85.2% equals the edge 0.852.
    shifted = render_parse(render_template(dialect.concatenation_template, unsigned, suffix="'e-2'"))
    divided = f"{dialect.greatest_function}({render_parse(unsigned)}, {dialect.render_double(1e-300)}) / 100"
    percentage = render_case([(f"LOWER({unsigned}) LIKE '%e%'", divided)], shifted)
    magnitude = render_if("is_percentage", percentage, render_parse(unsigned))
    is_valid = f"{meaning} IS NOT NULL AND {render_template(dialect.is_number_template, unsigned)}"
    signed = render_case([(is_valid, f"{render_if('is_negative', '-1', '1')} * {magnitude}")])
    number = scope.bind_expression(signed, column, [meaning, unsigned])
    unparsed = dialect.render_double(UNPARSED_NUMBER)
    scale = f"{dialect.greatest_function}(ABS({number}), {dialect.render_double(1e-200)})"
    predecessor = f"{number} - {scale} * {dialect.render_double(_PREDECESSOR_FACTOR)}"
    bounded = render_if("is_upper_bound", predecessor, number)
    result = render_case([(f"{plain} = {unparsed}", f"COALESCE({bounded}, {unparsed})")], plain)
    return scope.bind_expression(result, column, [plain, number, meaning])


def _render_canonical_text(column: str, number_format: NumberFormat, dialect: Dialect) -> str:
    """Return the trimmed cell with one spelling for each unit, space, sign and comparison."""
    units = sorted({*number_format.unit} - {"%"}, key=lambda unit: (-len(unit), unit))
    replacements = dict.fromkeys(units, _UNIT) | dict.fromkeys(SPACES[1:], " ") | {"−": "-"}
    if number_format.thousands == "'":
        replacements |= dict.fromkeys(THOUSANDS_CHARACTERS["'"][1:], "'")
    if number_format.censored:
        replacements |= _COMPARISONS
    raw_text = dialect.render_text_cast(column)
    text = dialect.render_replacements(dialect.render_trim(raw_text), replacements)
    return render_case([(f"LENGTH({raw_text}) <= {_MAX_TEXT_LENGTH}", text)])


def _render_ungrouped_digits(digits: str, number_format: NumberFormat, dialect: Dialect) -> str:
    """Return `digits` with a decimal point and no separators, or NULL if a separator is misplaced."""
    separator, mark = number_format.thousands, number_format.decimal
    replacements = {separator: ""} if separator else {}
    if mark == ",":  # any other point is invalid
        replacements |= {".": replacements.get(".", "?"), ",": "."}
    ungrouped = dialect.render_replacements(digits, replacements)
    if not separator:
        return ungrouped
    comma, end, digit = f"[{separator}]", f"[{mark}eE]", "[0-9]"
    last_group = f"[1-9]*{comma}{digit * 3}"
    malformed = [f"*{end}*{comma}*", f"*{digit * 4}{comma}*", f"*{comma * 2}*", f"*{comma}{digit}{comma}*"]
    malformed += [  # groups of two and of three, mixed
        f"*{digit * 3}{comma}{digit * 2}{comma}*",
        f"*{comma}{digit * 2}{comma}{digit * 3}{comma}*",
    ]
    is_valid = (
        f"{digits} NOT LIKE {dialect.quote_string(f'%{separator}%')}\n"
        f"  OR {dialect.render_glob_match(digits, last_group, f'{last_group}{end}*')}\n"
        f"  AND NOT ({dialect.render_glob_match(digits, *malformed)})"
    )
    return render_case([(is_valid, ungrouped)])


@cache
def _group_layouts(has_unit: bool, has_percent: bool, is_censored: bool) -> dict[_Meaning, list[str]]:
    """Return every valid layout, grouped by its meaning."""
    units = (_UNIT,) * has_unit + ("%",) * has_percent
    number_format = NumberFormat(unit=units, censored=is_censored)
    prefixes = product(("", "<", ">"), ("", *"+-("), ("", *units), ("", *"+-("))
    suffixes = product(("", *"+-)"), ("", *units), ("", *"+-)"))
    layouts = defaultdict(list)
    for prefix, suffix in product(
        *(dict.fromkeys(map("".join, affixes)) for affixes in (prefixes, suffixes))
    ):
        with suppress(InvalidCellError):
            x = number_format.parse_cell(f"{prefix}100{suffix}")
            layouts[_Meaning(x < 0, abs(x) < 2, not x.is_integer())].append(f"{prefix}#{suffix}")
    return layouts
