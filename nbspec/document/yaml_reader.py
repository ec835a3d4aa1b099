"""A YAML parser with source positions, which builds JSON values from PyYAML's events by the 1.2 core schema.

PyYAML's loader follows YAML 1.1, accepts duplicate keys, and is ten times slower on wide tables.
"""

import math
import re
from collections.abc import Callable
from types import UnionType
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from nbspec.document.parse_result import (
    MAX_DEPTH,
    MAX_INTEGER_LENGTH,
    NESTING_TOO_DEEP,
    NOT_FINITE,
    ParseError,
    ParseResult,
    Span,
    build_duplicate_key_error,
)
from nbspec.errors import ErrorCode, Problem, quote_value

MAX_ALIASED_VALUES = 1_000_000

_Event = Any
"""A PyYAML event. The parser dispatches on its exact type, which a type checker cannot follow."""

_EventSource = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_KEYWORD_VALUES = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER_REGEX = re.compile(
    r"(?P<integer>[-+]?(?:0|[1-9][0-9]*)|0o[0-7]+|0x[0-9a-fA-F]+)|(?P<zero_padded>[-+]?0[0-9]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPE_BY_TAG: dict[str, type | UnionType] = {
    _TAG_PREFIX + "str": str,
    _TAG_PREFIX + "int": int,
    _TAG_PREFIX + "float": int | float,
    _TAG_PREFIX + "bool": bool,
    _TAG_PREFIX + "null": type(None),
    _TAG_PREFIX + "seq": list,
    _TAG_PREFIX + "map": dict,
}


def read_yaml(text: str, span_depth: int) -> ParseResult:
    """Parse `text`, recording spans down to `span_depth`. Raise ParseError if it cannot be parsed."""
    try:
        return _YamlParser(text, span_depth).parse_document()
    except yaml.MarkedYAMLError as error:
        raise _translate_error(error, text) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character) if isinstance(error.character, int) else error.character
        message = f"the character {quote_value(character)} is not allowed in YAML"
        raise ParseError(message, max(0, text.find(character))) from None


def _translate_error(error: yaml.MarkedYAMLError, text: str) -> ParseError:
    """PyYAML's errors have no codes, so its text is matched, but only to improve the message and hint."""
    index = error.problem_mark.index if error.problem_mark else 0
    message, hint = error.problem or "", None
    if "nesting depth" in message:
        return ParseError(NESTING_TOO_DEEP, index)
    if text[index : index + 1] == "\t":
        message = "YAML is indented with spaces, not tabs"
    elif "mapping values are not allowed" in message:
        message, hint = 'unexpected ":"', 'check the indentation, or put text that holds ": " in quotes'
    elif "expected key" in message:
        hint = "check this line's indentation and quotes"
    elif error.context_mark and (error.context or "").startswith(("while scanning", "while parsing a flow")):
        message, index = f"{message} {error.context} that starts here", error.context_mark.index
    return ParseError(f"not valid YAML: {message}", index, hint)


class _YamlParser:
    def __init__(self, text: str, span_depth: int) -> None:
        self.next_event: Callable[[], _Event] = _EventSource(text).get_event
        self.span_depth = span_depth
        self.errors: list[ParseError] = []
        self.anchors: dict[str, Any] = {}
        self.scalar_cache: dict[str, Any] = dict(_KEYWORD_VALUES)  # count tables repeat a few small integers
        self.aliased_value_count = 0
        self.last_event: _Event = None  # the last event that covers text, which the end of a block does not

    def parse_document(self) -> ParseResult:
        self.next_event()
        if not isinstance(self.next_event(), yaml.DocumentStartEvent):
            return ParseResult(None, [], Span(0, 0), False, 0)
        event = self.next_event()
        root = Span(event.start_mark.index, event.start_mark.index)
        value = self._parse_value(event, 0, root)
        root.end = self.last_event.end_mark.index
        end = self.next_event().start_mark.index
        self._expect_stream_end()
        return ParseResult(value, self.errors, root, bool(getattr(event, "flow_style", False)), end)

    def _expect_stream_end(self) -> None:
        """Allow one empty document, which a closing `---` starts, before the end of the stream."""
        event = self.next_event()
        if isinstance(event, yaml.StreamEndEvent):
            return
        index = event.start_mark.index
        if getattr(self.next_event(), "value", True) or not isinstance(
            self.next_event(), yaml.DocumentEndEvent
        ):
            raise ParseError("a spec is one YAML document, but a second starts", index)
        if not isinstance(self.next_event(), yaml.StreamEndEvent):
            raise ParseError("a spec is one YAML document, but more follow", index)

    def _parse_value(self, event: _Event, depth: int, span: Span | None) -> Any:
        event_type = type(event)
        self.last_event = event
        if event_type is AliasEvent:
            return self._resolve_alias(event, depth)
        if event_type is ScalarEvent:
            is_string = event.style or (event.tag and _TYPE_BY_TAG.get(event.tag, str) is str)
            value = event.value if is_string else self._resolve_plain_scalar(event)
        elif depth >= MAX_DEPTH:
            raise ParseError(NESTING_TOO_DEEP, event.start_mark.index)
        else:
            parse_collection = (
                self._parse_sequence if event_type is SequenceStartEvent else self._parse_mapping
            )
            value, end_event = parse_collection(depth + 1, span if depth < self.span_depth else None)
            if event.flow_style:
                self.last_event = end_event
        if event.tag and event.tag != "!" and not isinstance(value, _TYPE_BY_TAG.get(event.tag, ())):
            tag = quote_value(event.tag.replace(_TAG_PREFIX, "!!"))
            self._record_error(f"the tag {tag} is not allowed here", event, "a spec holds plain values")
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _parse_child(self, event: _Event, depth: int, parent: Span, key: str | int, key_event: _Event) -> Any:
        """Parse a value, and record its span under `key` in `parent`."""
        span = Span(key_event.start_mark.index, event.start_mark.index)
        parent.children.setdefault(key, span)
        value = self._parse_value(event, depth, span)
        span.end = self.last_event.end_mark.index
        return value

    def _resolve_plain_scalar(self, event: _Event) -> Any:
        text = event.value
        if text in self.scalar_cache:
            return self.scalar_cache[text]
        match = _NUMBER_REGEX.fullmatch(text)
        value = text
        if match and match.lastgroup != "zero_padded":
            if match.lastgroup == "float":
                value = float(text)
            else:
                value = int(text, 0) if match.lastgroup and len(text) < MAX_INTEGER_LENGTH else math.inf
            if not math.isfinite(value):
                self._record_error(NOT_FINITE, event)
                return 1  # a placeholder that causes no further errors
        self.scalar_cache[text] = value
        return value

    def _parse_sequence(self, depth: int, span: Span | None) -> tuple[list[Any], _Event]:
        items: list[Any] = []
        while type(event := self.next_event()) is not SequenceEndEvent:
            if span:
                items.append(self._parse_child(event, depth, span, len(items), event))
            else:
                items.append(self._parse_value(event, depth, None))
        return items, event

    def _parse_mapping(self, depth: int, span: Span | None) -> tuple[dict[str, Any], _Event]:
        items: dict[str, Any] = {}
        merged_keys: set[str] = set()  # from a `<<` merge key; an explicit key may override these
        while type(event := self.next_event()) is not MappingEndEvent:
            if type(event) is ScalarEvent and not (event.tag or event.anchor):
                key = event.value
            else:
                key = self._parse_complex_key(event, depth)
            if span:
                value = self._parse_child(self.next_event(), depth, span, key, event)
            else:
                value = self._parse_value(self.next_event(), depth, None)
            if key == "<<" and not getattr(event, "style", True):
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        self._record_error('"<<" takes a mapping or a list of mappings', event)
                        continue
                    merged_keys.update(source.keys() - items.keys())
                    items.update({name: item for name, item in source.items() if name not in items})
            elif key in items and key not in merged_keys:
                self.errors.append(build_duplicate_key_error(key, event.start_mark.index))
            else:
                merged_keys.discard(key)
                items[key] = value
        return items, event

    def _parse_complex_key(self, event: _Event, depth: int) -> str:
        """Parse a key that has a tag or an anchor, or is not a scalar."""
        value = self._parse_value(event, depth, None)
        if type(event) is ScalarEvent:
            return event.value
        if not isinstance(value, str):
            raise ParseError("a key must be text", event.start_mark.index, "put it in quotes")
        return value

    def _resolve_alias(self, event: _Event, depth: int) -> Any:
        index = event.start_mark.index
        if event.anchor not in self.anchors:
            raise ParseError(f"no anchor &{event.anchor} is complete before this alias", index)
        return self._copy_aliased_value(self.anchors[event.anchor], depth, index)

    def _copy_aliased_value(self, value: Any, depth: int, index: int) -> Any:
        self.aliased_value_count += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self.aliased_value_count > MAX_ALIASED_VALUES:
            message = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"
            raise ParseError(Problem(message, code=ErrorCode.LIMIT_EXCEEDED), index)
        if depth > MAX_DEPTH:
            raise ParseError(NESTING_TOO_DEEP, index)
        if isinstance(value, dict):
            return {key: self._copy_aliased_value(item, depth + 1, index) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy_aliased_value(item, depth + 1, index) for item in value]
        return value

    def _record_error(self, problem: Problem | str, event: _Event, hint: str | None = None) -> None:
        self.errors.append(ParseError(problem, event.start_mark.index, hint))
