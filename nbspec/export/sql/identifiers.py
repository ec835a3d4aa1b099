"""Quoting of table and column names, and rejection of those that the database would alter or conflate."""

import re
from collections.abc import Iterable

from nbspec.errors import ErrorCode, NbspecError, quote_value
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.syntax import mask_newlines

_TABLE_PART_PATTERN = '"(?:[^"]|"")*"|[^."][^.]*'
_match_bare_name = re.compile("[A-Za-z_][A-Za-z0-9_$]*").fullmatch


def render_identifier(name: str, dialect: Dialect) -> str:
    """Return `name` quoted, with its newlines masked. Raise NbspecError if `dialect` does not allow it."""
    if not name:
        raise NbspecError(
            "SQL does not allow an empty table or column name",
            code=ErrorCode.INVALID_OPTION,
            hint="give it a name",
        )
    if match := re.search(dialect.forbidden_identifier_pattern, name):
        raise NbspecError(
            f"{dialect.name} does not allow {quote_value(match[0])} in the identifier {quote_value(name)}",
            code=ErrorCode.UNSUPPORTED_FEATURE,
            hint="rename it",
        )
    return mask_newlines(dialect.quote_identifier(name))


def render_source_identifier(name: str, dialect: Dialect, is_unquoted: bool) -> str:
    """Like `render_identifier`. With `is_unquoted`, fold the case as the database does for a bare name."""
    return render_identifier(_fold_name(name, dialect, is_unquoted), dialect)


def _fold_name(name: str, dialect: Dialect, is_unquoted: bool) -> str:
    if is_unquoted and dialect.fold_identifier and _match_bare_name(name):
        return dialect.fold_identifier(name)
    return name


def render_table_name(table: str, dialect: Dialect, is_unquoted: bool, suffix: str = "") -> str:
    """Return `schema.name`, plus `suffix`, quoted. A part in double quotes keeps its dots and its case."""
    if not re.fullmatch(rf"(?:{_TABLE_PART_PATTERN})(?:\.(?:{_TABLE_PART_PATTERN}))*|(?s:[^\"]*)", table):
        raise NbspecError(
            f"cannot parse the table name {quote_value(table)}",
            code=ErrorCode.INVALID_OPTION,
            hint='write it as name, schema.name or "a.name"',
        )
    parts = re.findall(rf"\.({_TABLE_PART_PATTERN}|)", f".{table}")
    return ".".join(
        render_identifier(part[1:-1].replace('""', '"') + ending, dialect)
        if part.startswith('"')
        else render_source_identifier(part and part + ending, dialect, is_unquoted)
        for part, ending in zip(parts, [""] * (len(parts) - 1) + [suffix], strict=True)
    )


def validate_distinct_identifiers(
    names: Iterable[str], description: str, dialect: Dialect, is_unquoted: bool
) -> None:
    """Raise NbspecError if two `names` are the same identifier. `description` is their plural noun."""
    names_by_key: dict[object, str] = {}
    for name in names:
        if (key := dialect.normalize_identifier(_fold_name(name, dialect, is_unquoted))) in names_by_key:
            raise NbspecError(
                f"the {description} {quote_value(names_by_key[key])} and {quote_value(name)} "
                f"are the same identifier in {dialect.name}",
                code=ErrorCode.DUPLICATE_COLUMN,
                hint="rename one",
            )
        names_by_key[key] = name
