"""SQL that splits text into tokens, by the rules of `TokenInput`, for the dialects that have arrays."""

import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from nbspec.engine.tokens import CHAR_PREFIX, EMOJI, INVISIBLE, REGIONAL_INDICATORS, SPACE, TokenInput
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.syntax import indent_lines, render_case


@dataclass(frozen=True, kw_only=True)
class TextSyntax:
    """The templates for text and arrays of one dialect. Arrays and strings are indexed from 1."""

    digest_template: str  # SHA-256
    normalize_template: str  # Unicode NFC
    replace_all_template: str = "REGEXP_REPLACE(@, <pattern>, <replacement>)"
    extract_all_template: str  # the array of matches of <pattern>, for whose element `w` <condition> holds
    array_length_template: str
    pad_array_template: str = "@ || ARRAY['']"  # with an empty string appended
    join_slice_template: str  # <count> elements from <start>, with spaces between them
    # These two select <columns>, and as <name> each element of `@`, or each integer from <start> to `@`.
    explode_template: str = "SELECT <columns>, UNNEST(@) AS <name> FROM <source>"
    range_template: str
    rows_template: str = "SELECT * FROM (VALUES\n@\n) AS v (<names>)"  # `@` is rows in parentheses
    string_type: str = "TEXT"
    supports_unicode: bool = True  # whether LOWER and \p{L} cover Unicode, in any locale
    code_point_format: str = "\\x{{{:x}}}"  # in a regular expression
    supports_raw_backslash: bool = False  # whether a backslash in a literal is always an ordinary character


TEXT_SYNTAXES = {
    "duckdb": TextSyntax(
        digest_template="SHA256(@)",
        normalize_template="NFC_NORMALIZE(@)",
        replace_all_template="REGEXP_REPLACE(@, <pattern>, <replacement>, 'g')",
        extract_all_template="[w FOR w IN REGEXP_EXTRACT_ALL(@, <pattern>) IF <condition>]",
        array_length_template="LEN(@)",
        supports_raw_backslash=True,
        join_slice_template="ARRAY_TO_STRING(@[<start>:<start> + <count> - 1], ' ')",
        range_template="SELECT <columns>, UNNEST(GENERATE_SERIES(<start>, @)) AS <name> FROM <source>",
    ),
    "postgres": TextSyntax(
        digest_template="SHA256(CONVERT_TO(@, 'UTF8'))",
        normalize_template="NORMALIZE(@, NFC)",
        replace_all_template="REGEXP_REPLACE(@, <pattern>, <replacement>, 'g')",
        extract_all_template=(
            "ARRAY(SELECT w FROM (SELECT (REGEXP_MATCHES(@, <pattern>, 'g'))[1] AS w) AS m WHERE <condition>)"
        ),
        array_length_template="CARDINALITY(@)",
        join_slice_template="ARRAY_TO_STRING(@[<start>:<start> + <count> - 1], ' ')",
        # OFFSET 0 keeps the planner from evaluating an expression of the source again for each element.
        range_template="SELECT <columns>, GENERATE_SERIES(<start>, @) AS <name> FROM <source> OFFSET 0",
        supports_unicode=False,
        code_point_format="\\U{:08x}",
    ),
    "spark": TextSyntax(
        digest_template="SHA2(@, 256)",
        # Spark has no such function, but it includes ICU since version 4.
        normalize_template=(
            "IF(OCTET_LENGTH(@) = LENGTH(@), @, REFLECT('com.ibm.icu.text.Normalizer', 'compose', @, FALSE))"
        ),
        extract_all_template="FILTER(REGEXP_EXTRACT_ALL(@, <pattern>, 0), w -> <condition>)",
        array_length_template="SIZE(@)",
        pad_array_template="@ || ARRAY('')",
        join_slice_template="ARRAY_JOIN(SLICE(@, <start>, <count>), ' ')",
        explode_template="SELECT <columns>, EXPLODE(@) AS <name> FROM <source>",
        range_template="SELECT <columns>, EXPLODE(SEQUENCE(<start>, @)) AS <name> FROM <source>",
        string_type="STRING",
    ),
    "bigquery": TextSyntax(
        digest_template="SHA256(@)",
        normalize_template="NORMALIZE(@, NFC)",
        extract_all_template=(
            "ARRAY(SELECT w FROM UNNEST(REGEXP_EXTRACT_ALL(@, <pattern>)) AS w WITH OFFSET AS o "
            "WHERE <condition> ORDER BY o)"
        ),
        array_length_template="ARRAY_LENGTH(@)",
        join_slice_template=(
            "(SELECT STRING_AGG(@[SAFE_OFFSET(<start> + o - 2)], ' ' ORDER BY o) "
            "FROM UNNEST(GENERATE_ARRAY(1, <count>)) AS o)"
        ),
        explode_template="SELECT <columns>, <name> FROM <source>, UNNEST(@) AS <name>",
        range_template="SELECT <columns>, <name> FROM <source>, UNNEST(GENERATE_ARRAY(<start>, @)) AS <name>",
        rows_template="SELECT * FROM UNNEST(ARRAY<STRUCT< <definitions> >>[\n@\n])",
        string_type="STRING",
    ),
}


@dataclass(frozen=True)
class Tokenizer:
    """Renders the tokenisation of one input."""

    input: TokenInput
    dialect: Dialect
    syntax: TextSyntax

    def render_normalized_text(self, text: str) -> str:
        """Return `normalize_unicode` of the expression `text`."""
        input, quote_string = self.input, self.dialect.quote_string
        if input.word_rules > 1:
            text = self._render_replace_all(text, f"[{INVISIBLE}]", "")
        text = render_template(self.syntax.normalize_template, text)
        if not input.lowercase:
            return text
        if self.syntax.supports_unicode:
            return f"LOWER({self.dialect.render_replacements(text, {'İ': 'i', 'Σ': 'σ'})})"
        # No other character's case can change whether a token is known or a stop word.
        characters = {*"".join([*input.vocabulary, *input.stop_words])}
        pairs = [(upper, lower) for upper, lower in _list_case_pairs() if lower in characters]
        if not pairs:
            return f"LOWER({text})"
        uppers, lowers = (quote_string("".join(side)) for side in zip(*pairs, strict=True))
        return f"TRANSLATE(LOWER({text}), {uppers}, {lowers})"

    def render_tokens(self, texts: str) -> str:
        """Return a query of (id, token) for the relation `texts` of (id, body). It has every id."""
        return "\nUNION ALL\n".join(self._iter_token_queries(texts))

    def _iter_token_queries(self, texts: str) -> Iterator[str]:
        input, syntax = self.input, self.syntax
        if input.words:
            words = _wrap_subquery(f"SELECT id, {self._render_words('body')} AS items FROM {texts}")
            length = render_template(syntax.array_length_template, "items")
            token = render_template(syntax.join_slice_template, "items", start="i", count="n")
            if input.max_ngram > 1:
                yield self._render_ngrams(words, length, (1, input.max_ngram), token)
            else:
                items = render_template(syntax.pad_array_template, "items")
                yield render_template(
                    syntax.explode_template, items, columns="id", name="token", source=words
                )
        if input.char_ngrams:
            if input.char_scope == "text":
                segment = self._render_replace_all("body", f"[{SPACE}]{{2,}}", " ")
                segment = render_case([(f"LENGTH({segment}) >= {input.char_ngrams[0]}", segment)], "''")
            else:  # the appended space gives every text a piece
                pieces = self._render_extract_all("body || ' '", f"[^{SPACE}]+| $", "TRUE")
                explode = render_template(
                    syntax.explode_template, pieces, columns="id", name="piece", source=texts
                )
                texts, segment = (
                    _wrap_subquery(explode),
                    render_case([("piece <> ' '", "' ' || piece || ' '")], "''"),
                )
            segments = _wrap_subquery(f"SELECT id, {segment} AS items FROM {texts}")
            token = f"'{CHAR_PREFIX}' || SUBSTR(items, i, n)"
            yield self._render_ngrams(segments, "LENGTH(items)", input.char_ngrams, token)

    def _render_ngrams(self, source: str, length: str, sizes: tuple[int, int], token: str) -> str:
        """Return `token` for each start `i` and size `n`. A sequence below the minimum size is one n-gram."""
        min_size, max_size = sizes
        template = self.syntax.range_template
        last_start = f"GREATEST({length} - {min_size - 1}, 1)"
        starts = render_template(
            template, last_start, columns="id, items", start="1", name="i", source=source
        )
        # Planners estimate the size of a constant range correctly.
        ngrams = render_template(
            template,
            str(max_size),
            columns="id, items, i",
            start=str(min_size),
            name="n",
            source=_wrap_subquery(starts),
        )
        condition = f"n = {min_size} OR i + n - 1 <= {length}"
        return f"SELECT id, {token} AS token FROM {_wrap_subquery(ngrams)}\nWHERE {condition}"

    def _render_words(self, text: str) -> str:
        """Return the array of words, without short words and stop words."""
        input, dialect = self.input, self.dialect
        if self.syntax.supports_unicode:
            pattern = r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*"
        else:
            pattern = f"[{_build_character_class('LN')}_][{_build_character_class('LNM')}_]*"
        condition = f"LENGTH(w) >= {input.min_length}"
        if input.word_rules > 1:
            pattern = f"[{REGIONAL_INDICATORS}]{{2}}|[{EMOJI}]|{pattern}"
            assert dialect.regex_match_template
            is_emoji = render_template(
                dialect.regex_match_template, "w", pattern=self._quote_pattern(f"^[{EMOJI}]")
            )
            condition = f"({condition} OR {is_emoji})"
        if input.stop_words:
            condition += f" AND w NOT IN ({', '.join(map(dialect.quote_string, sorted(input.stop_words)))})"
        return self._render_extract_all(text, pattern, condition)

    def _render_extract_all(self, text: str, pattern: str, condition: str) -> str:
        template = self.syntax.extract_all_template
        return render_template(template, text, pattern=self._quote_pattern(pattern), condition=condition)

    def _render_replace_all(self, text: str, pattern: str, replacement: str) -> str:
        literals = {"pattern": self._quote_pattern(pattern), "replacement": f"'{replacement}'"}
        return render_template(self.syntax.replace_all_template, text, **literals)

    def _quote_pattern(self, pattern: str) -> str:
        """Return the literal of `pattern`, with escapes for all but printable ASCII."""
        escaped = re.sub("[^ -~]", lambda match: self.syntax.code_point_format.format(ord(match[0])), pattern)
        return f"'{escaped}'" if self.syntax.supports_raw_backslash else self.dialect.quote_string(escaped)


def _wrap_subquery(query: str) -> str:
    return f"(\n{indent_lines(query)}\n) AS q"


@cache
def _list_case_pairs() -> list[tuple[str, str]]:
    """Return each non-ASCII character that has a lowercase form, with that form."""
    characters = map(chr, range(0x80, 0x1F000))
    return [(upper, lower[0]) for upper in characters if (lower := upper.lower()) != upper]


@cache
def _build_character_class(major_categories: str) -> str:
    """Return the ranges of the characters in these Unicode categories, such as L for letters."""
    ranges = []
    for is_member, group in groupby(
        range(sys.maxunicode + 1), lambda code: unicodedata.category(chr(code))[0] in major_categories
    ):
        if is_member:
            first, *others = map(chr, group)
            ranges.append(f"{first}-{others[-1]}" if others else first)
    return "".join(ranges)
