"""Types and limits that the YAML and JSON parsers share."""

from dataclasses import dataclass, field
from typing import Any

from nbspec.errors import ErrorCode, Problem, quote_value

MAX_BYTES = 256_000_000
MAX_DEPTH = 64
MAX_INTEGER_LENGTH = 250

NESTING_TOO_DEEP = Problem(f"values are nested more than {MAX_DEPTH} deep", code=ErrorCode.LIMIT_EXCEEDED)
NOT_FINITE = Problem(
    "a number must be finite", code=ErrorCode.INVALID_SYNTAX, hint="put it in quotes if it is meant as text"
)
UNPAIRED_SURROGATE = Problem(
    "this text contains an unpaired surrogate, which is not valid Unicode", code=ErrorCode.INVALID_ENCODING
)


class ParseError(Exception):
    """A `problem` at code point `index` of the text. A string is the message of a syntax error."""

    def __init__(self, problem: Problem | str, index: int, hint: str | None = None) -> None:
        if isinstance(problem, str):
            problem = Problem(problem, code=ErrorCode.INVALID_SYNTAX, hint=hint)
        self.problem, self.index = problem, index


@dataclass
class Span:
    """A value's range in the text, in code points. `key` is the start of its key, if any, or else `start`."""

    key: int
    start: int
    end: int = 0
    children: dict[str | int, "Span"] = field(default_factory=dict)


@dataclass
class ParseResult:
    """A parsed document.

    Attributes:
        value: The document, in the JSON data model.
        errors: The errors that parsing recovered from.
        span_tree: The spans of the values, down to the requested depth.
        is_flow_style: Whether the root is written in braces, as in JSON.
        end: The index at which the document ends.
    """

    value: Any
    errors: list[ParseError]
    span_tree: Span
    is_flow_style: bool
    end: int


def build_duplicate_key_error(key: str, index: int) -> ParseError:
    """Return the error for a second occurrence of `key`, at code point `index`."""
    return ParseError(f"the key {quote_value(key)} is written twice", index, "remove one")
