"""Write-back of `fitted` into spec text, leaving every other byte unchanged."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nbspec.document.document import SourceText
from nbspec.document.parse_result import ParseError, ParseResult, Span
from nbspec.document.render import to_json, to_yaml
from nbspec.errors import ErrorCode, Problem, SpecError


def splice_fitted(text: SourceText, parsed: ParseResult, fitted: dict[str, Any]) -> SourceText:
    """Return `text` with its `fitted` key replaced or added. The result is verified by parsing it again.

    Args:
        text: The spec text.
        parsed: The result of parsing `text`.
        fitted: The new value, in the JSON data model.
    """
    expected = {**parsed.value, "fitted": fitted}
    line_terminator = re.search(r"\r\n?|\n", text.body)
    for start, end, replacement in _iter_candidate_edits(text, parsed, fitted):
        replacement = replacement.replace("\n", line_terminator[0] if line_terminator else "\n")
        edited = replace(text, body=text.body[:start] + replacement + text.body[end:])
        try:
            reparsed = edited.parse_body()
        except ParseError:
            continue
        if reparsed.value == expected and not reparsed.errors:
            return edited
    message, hint = 'cannot write "fitted" without changing the rest', "do not use its anchors outside it"
    problem = Problem(message, ("fitted",), at_key=True, code=ErrorCode.WRITE_FAILED, hint=hint)
    raise SpecError(text.locate_problems([problem]))


def _iter_candidate_edits(
    text: SourceText, parsed: ParseResult, fitted: dict[str, Any]
) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, replacement) in order of preference."""
    body, spans = text.body, parsed.span_tree.children
    old_span, last_span = spans.get("fitted"), max(spans.values(), key=lambda span: span.key)
    indent = _get_indent(body, old_span or last_span)
    if parsed.is_flow_style:
        indent = indent or "  "
        entry = '"fitted": ' + to_json(fitted, indent, indent, in_yaml=text.syntax == "yaml")
        if old_span:
            yield old_span.key, old_span.end, entry
        else:
            yield last_span.end, last_span.end, f",\n{indent}{entry}"
        return
    entry = to_yaml({"fitted": fitted}).replace("\n", "\n" + indent)
    if old_span:
        yield old_span.key, old_span.end, entry + ("\n" if body[old_span.end - 1] in "\r\n" else "")
        return
    end = min(parsed.end, len(body))
    yield end, end, ("" if body[end - 1] in "\r\n" else "\n") + f"{indent}{entry}\n"
    # An added line break would become part of a final block scalar, so insert above the last key instead.
    yield last_span.key, last_span.key, f"{entry}\n{indent}"


def _get_indent(body: str, span: Span) -> str:
    line_start = max(body.rfind("\n", 0, span.key), body.rfind("\r", 0, span.key)) + 1
    prefix = body[line_start : span.key]
    return "" if prefix.strip() else prefix
