"""Parsing and rendering of spec text, and the source locations of its problems."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

from nbspec.common.types import format_key
from nbspec.document.json_reader import read_json
from nbspec.document.parse_result import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_INTEGER_LENGTH,
    NESTING_TOO_DEEP,
    NOT_FINITE,
    UNPAIRED_SURROGATE,
    ParseError,
    ParseResult,
    Span,
)
from nbspec.document.render import to_json, to_yaml
from nbspec.document.yaml_reader import read_yaml
from nbspec.errors import ErrorCode, KeyPath, Problem, SpecError, quote_value

Syntax = Literal["yaml", "json"]

_CONFLICT_MARKER_REGEX = re.compile(r"^(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)
_BYTE_ORDER_MARK = "\ufeff"
_INTEGER_LIMIT = 10**MAX_INTEGER_LENGTH


@dataclass(frozen=True)
class SourceText:
    """The text of a spec. `body` excludes the byte-order mark, and `file` is its name in messages."""

    body: str
    syntax: Syntax
    file: str | None = None
    byte_order_mark: str = ""

    def __str__(self) -> str:
        return self.byte_order_mark + self.body

    def parse_body(self, span_depth: int = 1) -> ParseResult:
        """Parse `body`, recording spans down to `span_depth`. Raise ParseError if it cannot be parsed."""
        return (read_json if self.syntax == "json" else read_yaml)(self.body, span_depth)

    def locate_problems(self, problems: Iterable[Problem | ParseError]) -> list[Problem]:
        """Return `problems` with their file, line and column set, sorted by position."""
        problems = list(problems)
        depth = max((len(problem.path) for problem in problems if isinstance(problem, Problem)), default=-1)
        span_tree = self.parse_body(depth).span_tree if depth >= 0 else Span(0, 0)
        line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", self.body))]
        located = []
        for problem in problems:
            if isinstance(problem, ParseError):
                index, problem = problem.index, problem.problem
            else:
                index = _find_problem_index(span_tree, problem)
            line = bisect_right(line_starts, index)
            located.append(
                replace(problem, file=self.file, line=line, column=index - line_starts[line - 1] + 1)
            )
        return sorted(located, key=lambda problem: (problem.line, problem.column))


def _find_problem_index(span: Span, problem: Problem) -> int:
    for key in problem.path:
        if key not in span.children:  # the value comes from an alias, or is absent
            return span.key
        span = span.children[key]
    return span.key if problem.at_key else span.start


def detect_syntax(file: str | None) -> Syntax | None:
    """Return the syntax that the extension of `file` indicates, or None."""
    name = (file or "").lower()
    return "json" if name.endswith(".json") else "yaml" if name.endswith((".yaml", ".yml")) else None


def render_document(value: dict[str, Any], syntax: Syntax) -> str:
    """Return `value` as the text of a spec file, with a final line break."""
    return (to_json(value) if syntax == "json" else to_yaml(value)) + "\n"


def parse_document(content: str | bytes, file: str | None = None) -> tuple[SourceText, ParseResult]:
    """Parse `content` as JSON if it is valid JSON or `file` ends in `.json`, and otherwise as YAML.

    Raises:
        SpecError: It cannot be parsed. Recoverable errors are returned in `ParseResult.errors` instead.
    """
    content = _decode_content(content, file)
    body = content.removeprefix(_BYTE_ORDER_MARK)
    text = SourceText(body, "json", file, content[: len(content) - len(body)])
    try:
        if conflict := ("<<<<<<<" in body or ">>>>>>>" in body) and _CONFLICT_MARKER_REGEX.search(body):
            hint = "resolve the conflict, or keep one side and refit"
            raise ParseError("this is a git conflict marker", conflict.start(), hint)
        if detect_syntax(file) == "json" or body.lstrip().startswith("{"):
            try:
                return text, text.parse_body()
            except ParseError:
                if detect_syntax(file) == "json":
                    raise
        text = replace(text, syntax="yaml")
        return text, text.parse_body()
    except ParseError as error:
        raise SpecError(text.locate_problems([error])) from None


def _decode_content(content: str | bytes, file: str | None) -> str:
    if len(content) > MAX_BYTES:
        message = f"a spec can hold at most {MAX_BYTES // 10**6} MB"
        raise SpecError(Problem(message, file=file, code=ErrorCode.LIMIT_EXCEEDED))
    encoded = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    try:
        return encoded.decode()
    except UnicodeDecodeError as error:
        prefix = SourceText(encoded[: error.start].decode(), "yaml", file)
        hint = "save the spec with the encoding UTF-8"
        problem = Problem("this is not UTF-8 text", code=ErrorCode.INVALID_ENCODING, hint=hint)
        raise SpecError(prefix.locate_problems([ParseError(problem, len(prefix.body))])) from None


def to_json_value(value: object, path: KeyPath = ()) -> Any:
    """Return a deep copy of Python or NumPy values in the JSON data model. `path` locates errors."""
    if len(path) > MAX_DEPTH:
        raise SpecError(replace(NESTING_TOO_DEEP, path=path[:3]))
    if hasattr(value, "tolist"):  # NumPy arrays and scalars, and pandas indexes
        value = value.tolist()
    if isinstance(value, Decimal) and value.is_finite():  # database drivers return these
        value = float(value)
    if isinstance(value, Mapping):
        keys = [format_key(to_json_value(key, path)) for key in value]
        if len(set(keys)) < len(keys):
            raise SpecError(Problem("two keys are the same text", path))
        return {
            key: to_json_value(item, (*path, key)) for key, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, list | tuple):
        return [to_json_value(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, bool | None):
        return value
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise SpecError(replace(UNPAIRED_SURROGATE, path=path))
        return str.__str__(value)
    if not isinstance(value, int | float):
        raise SpecError(Problem(f"{quote_value(value)} is not text, a number, a list or a mapping", path))
    if not (abs(value) < _INTEGER_LIMIT if isinstance(value, int) else math.isfinite(value)):
        raise SpecError(replace(NOT_FINITE, path=path))
    return int(value) if isinstance(value, int) else float(value)
