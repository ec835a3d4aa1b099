"""The table of SQL dialects. It holds every difference between databases."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.common.types import Class
from nbspec.data.cells import WHITESPACE
from nbspec.errors import ErrorCode, NbspecError, quote_value
from nbspec.export.sql.quoting import (
    build_concatenating_quoter,
    quote_by_doubling,
    quote_mysql_string,
    quote_postgres_string,
    quote_with_backslashes,
    quote_with_backticks,
)

_NUMBER_PATTERN = "^[+-]?([0-9]+([.][0-9]*)?|[.][0-9]+)([eE][+-]?[0-9]+)?$"
# Numbers within the range of PostgreSQL's NUMERIC.
_POSTGRES_NUMERIC_PATTERN = "^[+-]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([eE][+-]?[0-9]{1,4})?$"
# For casts that raise on overflow: only numbers that are guaranteed to fit in a double.
_FINITE_NUMBER_PATTERN = (
    "^[+-]?(([0-9]{1,200}([.][0-9]*)?|[.][0-9]+)([eE](-[0-9]{1,3}|[+]?0*[0-9]{1,2}))?"
    "|[0-9]([.][0-9]*)?[eE][+]?([12][0-9][0-9]|30[0-7]))$"
)
# ICU's $ also matches before a final U+0085 or U+2028, and a backslash depends on `sql_mode`.
_MYSQL_END_ANCHOR = "(?s)(?!.)"
# Numbers, dates and times have the lowest collation precedence.
_MYSQL_IS_NUMBER = (
    "COERCIBILITY(@) >= 5 AND CHARSET(@) = 'binary' AND @ NOT LIKE '_%-%-%' AND @ NOT LIKE '%:%'"
)
_MYSQL_IS_BIT = "CHARSET(@) = 'binary' AND CAST(@ AS BINARY) IN (X'00', X'01')"


def _lowercase_ascii(name: str) -> bytes:
    return name.encode().lower()


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The syntax, capabilities and limits of one database.

    In a template, `@` is the operand and `<name>` another argument (see `render_template`). A template that
    takes a column must compile for every column type, unless its name starts with `typed`. None means
    that the dialect lacks, or does not need, the construct.
    """

    name: str

    # Literals and identifiers
    quote_string: Callable[[str], str]
    quote_identifier: Callable[[str], str] = lambda name: quote_by_doubling(name, '"')
    double_type: str = "DOUBLE"
    double_suffix: str = ""  # makes a literal a double where an exponent does not
    double_format: str = ""  # Python format specification; the default is the shortest round-trip form

    # Parsing cells
    text_cast_template: str
    binary_collation_template: str = "@"  # compares text by code point
    level_text_template: str | None = None  # the text cast, where that distorts some numbers
    trim_template: str = "TRIM(@, <characters>)"
    whitespace_literal: str | None = None  # a shorter literal of <characters> for WHITESPACE
    trim_pattern: str | None = None  # makes <characters> this regular expression, with their class as `@`
    fold_level_template: str = "LOWER(@)"  # lowercases at least ASCII, and does not map İ to i
    regex_match_template: str | None  # whether `@` matches the anchored <pattern>; None to use GLOB
    regex_end_anchor: str = "$"
    concatenation_template: str = "(@ || <suffix>)"
    typed_number_template: str | None = None  # a double, with NULL for NaN; fails to compile for text
    strip_zeros_template: str = "RTRIM(@, '0')"
    numeric_casts: tuple[tuple[str, str], ...] = ()  # (type test, cast to double with NULL for NaN)
    supports_boolean_cast: bool = True  # whether `numeric_casts` reads a boolean column
    supports_boolean_operand: bool = True  # whether `numeric_casts` compiles for one
    is_number_template: str  # whether text is a number
    parse_number_template: str = "CAST(@ AS DOUBLE)"  # requires that `is_number_template` holds
    is_fractional_type_template: str  # whether the type is a float or a decimal
    fractional_value_template: str | None = None  # such a value, where the text cast loses digits
    supports_nan_check: bool = True  # whether a float NaN or infinity is distinguishable from that text
    is_boolean_type_template: str | None = None
    boolean_texts: tuple[str, str] | None = None  # the text casts of TRUE and FALSE, if not those words

    # Arithmetic and lookups
    greatest_function: str = "GREATEST"
    least_function: str = "LEAST"
    # These two give the integer in <values> for the text `@` in <keys>, or NULL.
    list_lookup_template: str | None = None  # for a dialect whose CASE evaluates its operand in each branch
    map_lookup_template: str | None = None  # for many keys; <values> are strings
    list_position_template: str | None = None  # a faster lookup for the values 1, 2, 3, ...
    array_lookup_template: str | None = None  # the element of <items> at the 1-based index `@`, or NULL
    raises_on_overflow: bool = True
    raises_on_underflow: bool = False

    # Query planning
    # A step needs an optimisation fence if the planner would inline its expressions at every use.
    step_template: str = "SELECT\n{columns}\nFROM {source}"
    last_step_template: str | None = None  # a fence against pushdown of an outer WHERE
    codegen_barrier_template: str | None = None  # `@`, but prevents compiling its step into one function

    # Limits
    normalize_identifier: Callable[[str], object] = str.lower  # equal results denote the same column
    fold_identifier: Callable[[str], str] | None = None  # case folding of unquoted names, where case matters
    default_identifiers: str = "quoted"  # the default of the option `identifiers`
    forbidden_identifier_pattern: str = "\0"
    max_columns: int = 10_000
    max_query_length: int | None = None  # in characters

    def render_double(self, value: float) -> str:
        """Return a literal that evaluates to exactly `value`."""
        text = format(float(value) + 0.0, self.double_format).removesuffix(".0")
        return text + (self.double_suffix or ("" if "e" in text else "e0"))

    def render_label(self, label: Class | float) -> str:
        """Return the string, numeric or boolean literal of a class label."""
        return self.quote_string(label) if isinstance(label, str) else str(label).upper()

    def render_text_cast(self, expression: str) -> str:
        """Return `expression`, of any type, cast to text."""
        return render_template(self.text_cast_template, expression)

    def render_binary_collation(self, text: str) -> str:
        """Return the expression `text` with a collation that compares code points."""
        return render_template(self.binary_collation_template, text)

    def render_trim(self, text: str, characters: str = WHITESPACE) -> str:
        """Return the expression `text` without leading and trailing `characters`."""
        if characters == WHITESPACE and self.whitespace_literal:
            literal = self.whitespace_literal
        elif self.trim_pattern:
            character_class = "[" + "".join(sorted(characters, key="-".__eq__)) + "]"
            literal = self.quote_string(self.trim_pattern.replace("@", character_class))
        else:
            literal = self.quote_string(characters)
        return render_template(self.trim_template, text, characters=literal)

    def render_glob_match(self, text: str, *globs: str) -> str:
        """Return whether `text` matches any of `globs`, made of `*`, character classes and alphanumerics."""
        if self.regex_match_template is None:
            return "(" + " OR ".join(f"{text} GLOB {self.quote_string(glob)}" for glob in globs) + ")"
        pattern = f"^({'|'.join(globs).replace('*', '.*')}){self.regex_end_anchor}"
        return render_template(self.regex_match_template, text, pattern=self.quote_string(pattern))

    def render_replacements(self, text: str, replacements: Mapping[str, str]) -> str:
        """Return the expression `text` with each key of `replacements` replaced, in order."""
        for old, new in replacements.items():
            text = f"REPLACE({text}, {self.quote_string(old)}, {self.quote_string(new)})"
        return text


def render_template(template: str, operand: str, **arguments: str) -> str:
    """Substitute `operand` for `@` and each argument for `<name>`, in one pass so that none is expanded."""
    return re.sub("@|<([a-z]+)>", lambda match: arguments[match[1]] if match[1] else operand, template)


_ALL_DIALECTS = (
    Dialect(
        name="sqlite",
        quote_string=build_concatenating_quoter("CHAR"),
        # SQLite reads an unknown identifier in double quotes as a string literal.
        quote_identifier=quote_with_backticks,
        double_type="REAL",
        # Its parser can round the shortest representation to an adjacent double.
        double_format=".17g",
        text_cast_template="CAST(@ AS TEXT)",
        binary_collation_template="@ COLLATE BINARY",
        whitespace_literal="CHAR(9, 10, 11, 12, 13, 32, 160)",
        regex_match_template=None,
        numeric_casts=(("TYPEOF(@) IN ('real', 'integer')", "CAST(@ AS REAL)"),),
        # The comparison converts the text only if all of it is numeric.
        is_number_template="CAST(@ AS NUMERIC) = @",
        parse_number_template="CAST(@ AS REAL)",
        is_fractional_type_template="TYPEOF(@) = 'real'",
        fractional_value_template="@",
        boolean_texts=("1", "0"),
        greatest_function="MAX",
        least_function="MIN",
        raises_on_overflow=False,
        step_template="SELECT\n{columns}\nFROM {source} LIMIT -1 OFFSET 0",
        normalize_identifier=_lowercase_ascii,
        max_columns=2000,
    ),
    Dialect(
        name="duckdb",
        quote_string=build_concatenating_quoter("CHR"),
        text_cast_template="CAST(@ AS VARCHAR)",
        # This is three times as fast as its TRIM with a character set.
        trim_template="REGEXP_REPLACE(@, <characters>, '', 'g')",
        trim_pattern="^@+|@+$",
        whitespace_literal=r"'^[\t-\r \xa0]+|[\t-\r \xa0]+$'",
        fold_level_template="LOWER(REPLACE(@, 'İ', 'I' || CHR(775)))",
        regex_match_template="REGEXP_MATCHES(@, <pattern>)",
        typed_number_template="NULLIF(CAST(+@ AS DOUBLE), 'NaN')",
        binary_collation_template='@ COLLATE "binary"',
        numeric_casts=(
            (
                "REGEXP_MATCHES(TYPEOF(@), '^(DOUBLE|FLOAT|U?[A-Z]*INT(EGER)?|BOOLEAN)$')",
                "NULLIF(TRY_CAST(@ AS DOUBLE), 'NaN')",
            ),
        ),
        is_number_template=f"REGEXP_MATCHES(@, '{_NUMBER_PATTERN}')",
        parse_number_template="COALESCE(TRY_CAST(@ AS DOUBLE), 1e308)",
        is_fractional_type_template="REGEXP_MATCHES(TYPEOF(@), '^(DOUBLE|FLOAT|DECIMAL)')",
        is_boolean_type_template="TYPEOF(@) = 'BOOLEAN'",
        list_lookup_template="[<values>][LIST_POSITION([<keys>], @)]",
        list_position_template="LIST_POSITION([<keys>], @)",
        array_lookup_template="[<items>][@]",
        raises_on_overflow=False,
        normalize_identifier=_lowercase_ascii,
    ),
    Dialect(
        name="postgres",
        quote_string=quote_postgres_string,
        double_type="FLOAT8",
        double_suffix="::FLOAT8",
        text_cast_template='@::TEXT COLLATE "C"',
        trim_template="BTRIM(@, <characters>)",
        regex_match_template="@ ~ <pattern>",
        typed_number_template="NULLIF((+@)::FLOAT8, 'NaN')",
        numeric_casts=(
            ("PG_TYPEOF(@) IN ('float8', 'int4', 'int8', 'float4', 'int2')", "NULLIF(@::FLOAT8, 'NaN')"),
            ("PG_TYPEOF(@) = 'numeric'::REGTYPE AND LENGTH(@::TEXT) < 300", "NULLIF(@::FLOAT8, 'NaN')"),
        ),
        supports_boolean_cast=False,
        supports_boolean_operand=False,
        is_number_template=f"@ ~ '{_POSTGRES_NUMERIC_PATTERN}'",
        parse_number_template="ROUND(LEAST(GREATEST(@::NUMERIC, -1.7e308), 1.7e308), 323)::FLOAT8",
        is_fractional_type_template="PG_TYPEOF(@) IN ('float8', 'float4', 'numeric')",
        is_boolean_type_template="PG_TYPEOF(@) = 'boolean'::REGTYPE",
        # Its JIT compiler is very slow on a long CASE.
        map_lookup_template="(JSONB_OBJECT(ARRAY[<keys>], ARRAY[<values>]) ->> (@))::INT",
        array_lookup_template="(ARRAY[<items>])[@]",
        step_template="SELECT\n{columns}\nFROM {source} OFFSET 0",
        raises_on_underflow=True,
        normalize_identifier=lambda name: name.encode()[:63].decode(errors="ignore"),
        fold_identifier=str.lower,
        max_columns=1664,
    ),
    Dialect(
        name="mysql",
        quote_string=quote_mysql_string,
        quote_identifier=quote_with_backticks,
        text_cast_template="CONVERT(@ USING utf8mb4)",
        binary_collation_template="CAST(@ AS BINARY)",
        # Adding 0 restores the digits of a large FLOAT, and removes the padding of ZEROFILL.
        level_text_template=(
            f"CASE WHEN {_MYSQL_IS_BIT} THEN CONVERT(ORD(@) USING utf8mb4) "
            f"WHEN {_MYSQL_IS_NUMBER} AND (@ = FLOOR(@) OR @ LIKE '0_%.%') THEN CONVERT(@ + 0 USING utf8mb4) "
            "ELSE CONVERT(@ USING utf8mb4) END"
        ),
        # A regular expression on a very long cell would abort the query, at `regexp_time_limit`.
        trim_template="IF(LENGTH(@) > 10000, @, REGEXP_REPLACE(@, <characters>, ''))",
        trim_pattern=f"^@+|(?<!@)@+{_MYSQL_END_ANCHOR}",
        fold_level_template="LOWER(REPLACE(@, _utf8mb4'İ', _utf8mb4 X'49cc87'))",
        regex_match_template="@ REGEXP <pattern>",
        regex_end_anchor=_MYSQL_END_ANCHOR,
        concatenation_template="CONCAT(@, <suffix>)",
        strip_zeros_template="TRIM(TRAILING '0' FROM @)",
        numeric_casts=((_MYSQL_IS_NUMBER, "CAST(@ AS DOUBLE)"), (_MYSQL_IS_BIT, "ORD(@)")),
        is_number_template=(
            f"LENGTH(@) < 1000 AND LEFT(@, 1000) REGEXP '{_FINITE_NUMBER_PATTERN[:-1]}{_MYSQL_END_ANCHOR}'"
        ),
        is_fractional_type_template="CHARSET(@) = 'binary'",
        supports_nan_check=False,
        boolean_texts=("1", "0"),
        step_template="SELECT\n{columns}\nFROM {source} LIMIT 18446744073709551615",
        forbidden_identifier_pattern="[\0\U00010000-\U0010ffff]",
        # A step can become an InnoDB table, whose rows hold 8,126 bytes.
        max_columns=990,
    ),
    Dialect(
        name="spark",
        quote_string=quote_with_backslashes,
        quote_identifier=quote_with_backticks,
        text_cast_template="CAST(@ AS STRING)",
        trim_template="BTRIM(@, <characters>)",
        strip_zeros_template="TRIM(TRAILING '0' FROM @)",
        numeric_casts=(
            (
                "TYPEOF(@) RLIKE '^(double|float|decimal|[a-z]*int$|boolean)'",
                "NANVL(TRY_CAST(@ AS DOUBLE), NULL)",
            ),
        ),
        # Java's $ also matches before a final U+0085 or U+2028.
        is_number_template=f"@ RLIKE '{_NUMBER_PATTERN[:-1]}\\\\z'",
        is_fractional_type_template="TYPEOF(@) RLIKE '^(double|float|decimal)'",
        is_boolean_type_template="TYPEOF(@) = 'boolean'",
        regex_match_template="@ RLIKE <pattern>",
        regex_end_anchor="\\z",
        list_lookup_template="TRY_ELEMENT_AT(MAP_FROM_ARRAYS(ARRAY(<keys>), ARRAY(<values>)), @)",
        array_lookup_template="GET(ARRAY(<items>), @ - 1)",
        last_step_template="SELECT INLINE(ARRAY(STRUCT(\n{columns}\n))) FROM {source}",
        # The JVM does not JIT-compile a method over 8,000 bytes; ZIP_WITH disables whole-stage codegen.
        codegen_barrier_template="ZIP_WITH(ARRAY(@), ARRAY(0), (a, b) -> a)[0]",
        raises_on_overflow=False,
        forbidden_identifier_pattern="\0|[$][{]",
    ),
    Dialect(
        name="bigquery",
        quote_string=quote_with_backslashes,
        quote_identifier=lambda name: quote_with_backslashes(name, "`"),
        double_type="FLOAT64",
        text_cast_template="CAST(@ AS STRING)",
        regex_match_template="REGEXP_CONTAINS(@, <pattern>)",
        typed_number_template="IF(IS_NAN(+@), NULL, CAST(@ AS FLOAT64))",
        supports_boolean_cast=False,
        numeric_casts=(
            (
                "TYPEOF(@) IN ('FLOAT64', 'INT64', 'NUMERIC', 'BIGNUMERIC')",
                "SAFE_CAST(NULLIF(CAST(@ AS STRING), 'nan') AS FLOAT64)",
            ),
        ),
        is_number_template=f"REGEXP_CONTAINS(@, '{_NUMBER_PATTERN}')",
        parse_number_template="COALESCE(SAFE_CAST(@ AS FLOAT64), 1e308)",
        is_fractional_type_template="TYPEOF(@) IN ('FLOAT64', 'NUMERIC', 'BIGNUMERIC')",
        is_boolean_type_template="TYPEOF(@) = 'BOOL'",
        array_lookup_template="[<items>][SAFE_ORDINAL(@)]",
        forbidden_identifier_pattern="[\0$]",
        max_query_length=1_000_000,
    ),
    Dialect(
        name="snowflake",
        quote_string=quote_with_backslashes,
        double_suffix="::DOUBLE",
        # TRIM and REGEXP_LIKE reject collated text.
        text_cast_template="COLLATE(CAST(@ AS VARCHAR), '')",
        numeric_casts=(
            ("AS_DOUBLE(TO_VARIANT(@)) IS NOT NULL", "NULLIF(AS_DOUBLE(TO_VARIANT(@)), 'NaN'::DOUBLE)"),
        ),
        is_number_template=f"REGEXP_LIKE(@, '{_NUMBER_PATTERN}')",
        parse_number_template="COALESCE(TRY_CAST(@ AS DOUBLE), 1e308::DOUBLE)",
        is_fractional_type_template="TYPEOF(TO_VARIANT(@)) IN ('DOUBLE', 'DECIMAL')",
        fractional_value_template="AS_DOUBLE(TO_VARIANT(@))",
        is_boolean_type_template="TYPEOF(TO_VARIANT(@)) = 'BOOLEAN'",
        normalize_identifier=str,
        fold_identifier=str.upper,
        default_identifiers="unquoted",
        supports_boolean_cast=False,
        regex_match_template="REGEXP_LIKE(@, <pattern>)",
    ),
    Dialect(
        name="vertica",
        quote_string=build_concatenating_quoter("CHR"),
        double_type="FLOAT",
        double_suffix="::FLOAT",
        # LOWER can double the width, and the limit is 65,000 bytes.
        text_cast_template="CAST(@ AS VARCHAR(32000))",
        trim_template="BTRIM(@, <characters>)",
        is_number_template=f"REGEXP_LIKE(@, '{_FINITE_NUMBER_PATTERN}')",
        parse_number_template="CAST(@ AS FLOAT)",
        # Vertica has no function that returns the type of a value.
        is_fractional_type_template="TRUE",
        supports_nan_check=False,
        boolean_texts=("t", "f"),
        regex_match_template="REGEXP_LIKE(@, <pattern>)",
        max_columns=1600,
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _ALL_DIALECTS}
DIALECT_ALIASES = {"postgresql": "postgres", "mariadb": "mysql"}


def get_dialect(name: str) -> Dialect:
    """Return the dialect called `name`. Raise NbspecError if there is none."""
    if name not in DIALECTS:
        hint = build_suggestion_hint(name, DIALECTS) or f"choose from {format_values(DIALECTS)}"
        raise NbspecError(f"unknown dialect {quote_value(name)}", code=ErrorCode.INVALID_OPTION, hint=hint)
    return DIALECTS[name]
