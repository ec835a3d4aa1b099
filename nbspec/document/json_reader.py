"""A strict JSON parser with source positions.

The `json` module parses subtrees. Recursive descent is used only where spans are requested, or to locate an
error that `json` would accept.
"""

import json
import math
import re
from typing import Any

from nbspec.document.parse_result import (
    MAX_DEPTH,
    MAX_INTEGER_LENGTH,
    NESTING_TOO_DEEP,
    NOT_FINITE,
    UNPAIRED_SURROGATE,
    ParseError,
    ParseResult,
    Span,
    build_duplicate_key_error,
)

_WHITESPACE_REGEX = re.compile(r"[ \t\r\n]*")
_SURROGATE_REGEX = re.compile("[\ud800-\udfff]")
_BRACKET_REGEX = re.compile(r'"(?:[^"\\]|\\.)*"?|([\[{])|([\]}])')


class _StrictParseRequired(Exception):
    """The subtree has a duplicate key or an out-of-range number, whose position `json` does not report."""


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise _StrictParseRequired
    return mapping


def _parse_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _StrictParseRequired
    return number


def _parse_integer(text: str) -> int:
    if len(text) >= MAX_INTEGER_LENGTH:
        raise _StrictParseRequired
    return int(text)


_decode_subtree = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_float=_parse_float,
    parse_constant=_parse_float,
    parse_int=_parse_integer,
).raw_decode


def read_json(text: str, span_depth: int) -> ParseResult:
    """Parse `text`, recording spans down to `span_depth`. Raise ParseError if it cannot be parsed."""
    _check_depth(text)
    # Finding an unpaired surrogate requires visiting every string.
    parser = _JsonParser(text, MAX_DEPTH if re.search(r"\\u[dD][89a-fA-F]", text) else span_depth)
    start = parser.skip_whitespace(0)
    root = Span(start, start)
    try:
        value = parser.parse_value(root, 0)
    except json.JSONDecodeError as error:
        raise ParseError(f"not valid JSON: {error.msg[0].lower()}{error.msg[1:]}", error.pos) from None
    if (end := parser.skip_whitespace(root.end)) < len(text):
        raise ParseError("not valid JSON: more text follows the end", end)
    return ParseResult(value, parser.errors, root, True, root.end)


def _check_depth(text: str) -> None:
    depth = 0
    for match in _BRACKET_REGEX.finditer(text):
        if match.lastindex:
            depth += 1 if match.lastindex == 1 else -1
            if depth > MAX_DEPTH:
                raise ParseError(NESTING_TOO_DEEP, match.start())


class _JsonParser:
    def __init__(self, text: str, span_depth: int) -> None:
        self.text, self.span_depth = text, span_depth
        self.errors: list[ParseError] = []

    def skip_whitespace(self, index: int) -> int:
        return _WHITESPACE_REGEX.match(self.text, index).end()  # type: ignore[union-attr]

    def parse_value(self, span: Span, depth: int) -> Any:
        """Parse the value at `span.start`, and set `span.end`."""
        is_collection = self.text.startswith(("{", "["), span.start)
        if is_collection and depth < self.span_depth:
            return self._parse_collection(span, depth + 1)
        try:
            value, span.end = _decode_subtree(self.text, span.start)
        except _StrictParseRequired:
            if is_collection:
                return self._parse_collection(span, depth + 1)
            self.errors.append(ParseError(NOT_FINITE, span.start))
            value, span.end = 1, json.JSONDecoder(parse_int=float).raw_decode(self.text, span.start)[1]
        if isinstance(value, str) and _SURROGATE_REGEX.search(value):
            raise ParseError(UNPAIRED_SURROGATE, span.start)
        return value

    def _parse_collection(self, span: Span, depth: int) -> Any:
        text = self.text
        is_object = text[span.start] == "{"
        closing_bracket = "}" if is_object else "]"
        items: dict[Any, Any] = {}
        index = self.skip_whitespace(span.start + 1)
        has_next = not text.startswith(closing_bracket, index)
        while has_next:
            child = Span(index, index)
            key: Any = len(items)
            if is_object:
                self._expect_character(
                    '"', index, "a key in double quotes (JSON has no comments or trailing commas)"
                )
                key = self.parse_value(child, depth)
                colon_index = self.skip_whitespace(child.end)
                self._expect_character(":", colon_index, '":"')
                child.start = self.skip_whitespace(colon_index + 1)
            if key in items:
                self.errors.append(build_duplicate_key_error(key, index))
            items.setdefault(key, self.parse_value(child, depth))
            span.children.setdefault(key, child)
            index = self.skip_whitespace(child.end)
            if has_next := text.startswith(",", index):
                index = self.skip_whitespace(index + 1)
        self._expect_character(closing_bracket, index, f'"," or "{closing_bracket}"')
        span.end = index + 1
        return items if is_object else list(items.values())

    def _expect_character(self, character: str, index: int, description: str) -> None:
        if not self.text.startswith(character, index):
            raise ParseError(f"not valid JSON: expected {description}", index)
