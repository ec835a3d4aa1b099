"""SQL that finds the level of a column of any type, by the rules of `CategoricalInput`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from string import ascii_lowercase, ascii_uppercase

from nbspec.data.cells import BOOLEANS, normalize_text, to_level
from nbspec.engine.inputs import CategoricalInput
from nbspec.export.shared.level_codes import build_level_variants, is_integer_text
from nbspec.export.sql.cells import FLAG_VALUES, build_number_parsing_branch, is_finite_number
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.syntax import (
    MAX_LINEAR_BRANCHES,
    Branch,
    render_case,
    render_coalesce,
    render_in_list,
    render_search_tree,
)

# Sentinel lookup keys. Levels are trimmed, so none starts with a space.
_INVALID_KEY = " invalid"
_UNSEEN_KEY = " unseen"

_LOWERCASE_ASCII = str.maketrans(ascii_uppercase, ascii_lowercase)


def get_missing_code(input: CategoricalInput) -> int:
    """Return the result of `render_level_code` for a missing cell."""
    return 1 + (input.cell_count if input.missing_index is None else input.missing_index)


def get_invalid_code(input: CategoricalInput) -> int:
    """Return the result of `render_level_code` for a cell that has no level."""
    return input.cell_count + 2


def build_level_rows(input: CategoricalInput) -> dict[str, int]:
    """Return the 1-based table row of each level that a present cell can match."""
    return {
        level: code
        for code, level in enumerate(input.levels, 1)
        if level and level not in input.missing_values
    }


def build_spelling_codes(input: CategoricalInput) -> dict[str, int]:
    """Return `build_level_rows`, with each level also in the common letter cases and Unicode forms."""
    return build_level_rows(input) | {text: index + 1 for text, index in build_level_variants(input).items()}


def render_level_code(column: str, input: CategoricalInput, dialect: Dialect, is_typed: bool) -> str:
    """Return the cell's 1-based table row, 0 if it is unseen, or the missing or the invalid code.

    There are three lookups, of which a tidy cell needs only the first: the raw text among the levels; the
    normalised text among markers, numbers and booleans; and the lowercase text among the other levels.
    """
    level_codes, folded_codes = build_level_rows(input), _build_folded_codes(input)
    missing_codes = dict.fromkeys(["", *sorted(input.missing_values)], get_missing_code(input))
    normalized_codes = missing_codes | {
        level: code
        for level, code in level_codes.items()
        if folded_codes.get(level.translate(_LOWERCASE_ASCII)) != code
        or level.lower() in FLAG_VALUES
        or is_finite_number(level)
    }
    raw_text = dialect.render_text_cast(column)
    level_text = render_template(dialect.level_text_template or dialect.text_cast_template, column)
    checks_nan = dialect.supports_nan_check and not is_typed
    normalized_text = _render_normalized_text(column, list(normalized_codes), checks_nan, dialect)
    folded_text = render_template(dialect.fold_level_template, dialect.render_trim(raw_text))
    if not any(map(is_finite_number, level_codes)):
        level_text = raw_text
    elif dialect.fractional_value_template:  # the text cast loses digits
        is_fractional = render_template(dialect.is_fractional_type_template, column)
        level_text = render_case([(f"NOT {is_fractional}", raw_text)])
    if checks_nan:
        normalized_codes[_INVALID_KEY] = get_invalid_code(input)
    lookups = [
        _render_lookup(normalized_text, normalized_codes, dialect),
        _render_lookup(dialect.render_binary_collation(folded_text), folded_codes, dialect),
        str(0 if input.other_index is None else input.other_index + 1),
    ]
    # Inside a CASE, DuckDB does not hoist common subexpressions, which would evaluate them for every row.
    slow_path = render_case(
        [(f"{column} IS NULL", str(get_missing_code(input)))], render_coalesce([*filter(None, lookups)])
    )
    fast_path = _render_lookup(
        dialect.render_binary_collation(level_text), level_codes, dialect, is_cheap=True
    )
    return render_coalesce([*filter(None, [fast_path, slow_path])])


def _build_folded_codes(input: CategoricalInput) -> dict[str, int]:
    """Return the codes of the levels with letters, by each text that some LOWER gives for a spelling."""
    key_counts = Counter(map(normalize_text, build_level_rows(input)))
    codes: dict[str, int] = {}
    for text, code in build_spelling_codes(input).items():
        if key_counts[normalize_text(text)] == 1 and (text.lower() != text.upper() or not text.isascii()):
            keys = text.translate(_LOWERCASE_ASCII), text.lower(), text.replace("Σ", "σ").lower()
            codes |= dict.fromkeys(keys, code)
    return codes


def _render_lookup(
    text: str, codes: Mapping[str, int], dialect: Dialect, is_cheap: bool = False
) -> str | None:
    """Return the code of `text`, or NULL. With `is_cheap`, `text` may be evaluated repeatedly."""
    if not codes:
        return None
    branches = [(dialect.quote_string(key), str(code)) for key, code in codes.items()]
    keys, values = (", ".join(items) for items in zip(*branches, strict=True))
    if (
        dialect.list_position_template
        and list(codes.values()) == list(range(1, len(codes) + 1))[:MAX_LINEAR_BRANCHES]
    ):
        return render_template(dialect.list_position_template, text, keys=keys)
    if dialect.map_lookup_template and len(codes) > MAX_LINEAR_BRANCHES:
        values = ", ".join(f"'{code}'" for code in codes.values())
        return render_template(dialect.map_lookup_template, text, keys=keys, values=values)
    if is_cheap and len(codes) > MAX_LINEAR_BRANCHES:
        # If the database sorts text in another order, the tree can miss; a later lookup then matches.
        return render_search_tree([branch for _, branch in sorted(zip(codes, branches, strict=True))], text)
    if dialect.list_lookup_template:
        return render_template(dialect.list_lookup_template, text, keys=keys, values=values)
    return render_case(branches, operand=text)


def get_boolean_texts(keys: list[str], dialect: Dialect) -> dict[str, str]:
    """Map the keys `true` and `false` to the dialect's text casts of booleans, unless those are keys too."""
    texts = dict(zip(BOOLEANS, dialect.boolean_texts or (), strict=False))
    return {word: text for word, text in texts.items() if word in keys and text not in keys}


def _render_normalized_text(column: str, keys: list[str], checks_nan: bool, dialect: Dialect) -> str:
    """Return the cell as the key that it denotes: `to_level` in SQL, for the levels and markers in `keys`."""
    raw_text = dialect.render_text_cast(column)
    if dialect.level_text_template and any(is_finite_number(key) or key in BOOLEANS for key in keys):
        raw_text = render_template(dialect.level_text_template, column)
    text = dialect.render_trim(raw_text)
    text_branches = [
        *_iter_boolean_branches(column, raw_text, text, keys, dialect),
        *_iter_trailing_zero_branches(text, keys, dialect),
    ]
    float_branches = list(_iter_float_branches(column, raw_text, text, keys, checks_nan, dialect))
    if dialect.fractional_value_template:
        key = render_case(float_branches + text_branches, text)
    else:
        key = render_case(text_branches + float_branches, text)
    return dialect.render_binary_collation(f"COALESCE({key}, '')")


def _iter_boolean_branches(
    column: str, raw_text: str, text: str, keys: list[str], dialect: Dialect
) -> Iterator[Branch]:
    if literals := [dialect.quote_string(word) for word in BOOLEANS if word in keys]:
        yield render_in_list(dialect.render_binary_collation(f"LOWER({text})"), literals), f"LOWER({text})"
    for word, boolean_text in get_boolean_texts(keys, dialect).items():
        condition = f"{dialect.render_binary_collation(raw_text)} = {dialect.quote_string(boolean_text)}"
        yield condition, dialect.quote_string(word)
    # CSV loaders convert a column of Yes and No to booleans, which must still match those levels.
    for word, value in BOOLEANS.items():
        equivalent_keys = [key for key in keys if FLAG_VALUES.get(key.lower()) == value]
        if dialect.is_boolean_type_template and len(equivalent_keys) == 1 and word not in keys:
            is_boolean = render_template(dialect.is_boolean_type_template, column)
            yield f"{is_boolean} AND {raw_text} = '{word}'", dialect.quote_string(equivalent_keys[0])


def _iter_trailing_zero_branches(text: str, keys: list[str], dialect: Dialect) -> Iterator[Branch]:
    """Yield the branches that match `12.00` to the key `12`."""
    stripped_text = render_template(dialect.strip_zeros_template, text)
    condition_prefix = f"{text} LIKE '%0' AND {dialect.render_binary_collation(stripped_text)}"
    if literals := [f"'{key}.'" for key in keys if is_integer_text(key)]:
        yield render_in_list(condition_prefix, literals), f"REPLACE({stripped_text}, '.', '')"
    if "0" in keys:
        yield f"{condition_prefix} = '-0.'", "'0'"


def _iter_float_branches(
    column: str, raw_text: str, text: str, keys: list[str], checks_nan: bool, dialect: Dialect
) -> Iterator[Branch]:
    """Yield the branches that match floats by value, because databases format them differently."""
    is_fractional = render_template(dialect.is_fractional_type_template, column)
    if checks_nan:
        non_finite_literals = ["'nan'", "'inf'", "'-inf'", "'infinity'", "'-infinity'"]
        is_non_finite = render_in_list(f"LOWER({raw_text})", non_finite_literals)
        invalid_unless_nan = render_case([(f"LOWER({raw_text}) <> 'nan'", f"'{_INVALID_KEY}'")])
        yield f"{is_fractional} AND {is_non_finite}", invalid_unless_nan
    numeric_keys = [key for key in keys if is_finite_number(key) and to_level(float(key)) == key]
    if dialect.fractional_value_template:
        value, default = render_template(dialect.fractional_value_template, column), f"'{_UNSEEN_KEY}'"
    else:  # the text branches already match small integers
        numeric_keys = [key for key in numeric_keys if not (is_integer_text(key) and 0 < abs(int(key)) < 1e7)]
        value, default = render_case([build_number_parsing_branch(raw_text, dialect)]), text
        if any(abs(float(key)) >= 2**53 for key in numeric_keys):  # a long decimal differs from its float
            is_fractional += f" AND (ABS({value}) < {2**53} OR LOWER({raw_text}) LIKE '%e%')"
    if numeric_keys:
        branches = [(dialect.render_double(float(key)), dialect.quote_string(key)) for key in numeric_keys]
        yield is_fractional, render_case(branches, default, value)
