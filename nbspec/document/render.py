"""Rendering of values as JSON, or as YAML that versions 1.1 and 1.2 parse equally; one vector per line."""

import re
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring
from typing import Any

_PLAIN_SCALAR_REGEX = re.compile(r"[^\W\d](?:[\w.\-/ ]*[\w.\-/])?")
# Some YAML 1.1 parsers read an exponent alone, such as E1, as a number.
_RESERVED_REGEX = re.compile(r"(?i)y|n|yes|no|on|off|true|false|null|e-?[0-9]+")
_UNPRINTABLE_REGEX = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_INTEGER_MANTISSA_REGEX = re.compile(r"(?<![\d.])(\d+)e")
_MAX_IMPLICIT_KEY_LENGTH = 250  # YAML looks at most 1,024 bytes ahead for a key's colon
_MAX_INLINE_STRING_LENGTH = 200
_NUMBER_TYPES = frozenset([int, float])


def to_yaml(mapping: dict[str, Any], indent_step: str = "  ") -> str:
    """Return `mapping` as block-style YAML, without a final line break."""
    return "\n".join(_iter_block_lines(mapping, "", indent_step))


def to_json(value: Any, indent_step: str = "  ", indent: str = "", in_yaml: bool = False) -> str:
    """Return `value` as JSON, without a final line break.

    Args:
        value: A value in the JSON data model.
        indent_step: The indentation that each nesting level adds.
        indent: The indentation of the line on which the value starts.
        in_yaml: Whether the result goes inside flow-style YAML, where a long key needs the `?` indicator.
    """
    if not _is_multiline(value) and not (in_yaml and _has_long_key(value)):
        return _render_inline(value, _quote_string)
    child_indent = indent + indent_step
    if isinstance(value, list):
        items = [
            child_indent
            + (
                _render_inline(item, _quote_string)
                if _is_matrix(item)
                else to_json(item, indent_step, child_indent, in_yaml)
            )
            for item in value
        ]
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    items = [
        f"{child_indent}{'? ' if in_yaml and len(key) > _MAX_IMPLICIT_KEY_LENGTH else ''}{key}: "
        + to_json(item, indent_step, child_indent, in_yaml)
        for key, item in zip(map(_quote_string, value), value.values(), strict=True)
    ]
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"


def _iter_block_lines(value: Any, indent: str, indent_step: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            if (_is_multiline(item) and not _is_matrix(item)) or _has_long_key(item):
                lines = _iter_block_lines(item, indent + "  ", indent_step)
                yield f"{indent}- {next(lines)[len(indent) + 2 :]}"
                yield from lines
            else:
                yield f"{indent}- {_render_inline(item, _render_yaml_string)}"
        return
    for key, item in value.items():
        name = _render_yaml_string(key)
        prefix = (
            f"{indent}? {name}\n{indent}:" if len(name) > _MAX_IMPLICIT_KEY_LENGTH else f"{indent}{name}:"
        )
        if _is_multiline(item) or _has_long_key(item):
            yield prefix
            yield from _iter_block_lines(item, indent + indent_step, indent_step)
        else:
            yield f"{prefix} {_render_inline(item, _render_yaml_string)}"


def _is_multiline(value: Any) -> bool:
    """Return False for a scalar, a mapping of numbers, or a list of scalars that are not long strings."""
    if isinstance(value, dict):
        return not _NUMBER_TYPES.issuperset(map(type, value.values()))
    if not isinstance(value, list) or not value:
        return False
    is_long_string = isinstance(value[0], str) and len(value[0]) > _MAX_INLINE_STRING_LENGTH
    return is_long_string or not {list, dict}.isdisjoint(map(type, value))


def _is_matrix(value: Any) -> bool:
    """Return whether `value` is a list of vectors. Inside another list, it is written on one line."""
    return isinstance(value, list) and all(
        isinstance(item, list) and not _is_multiline(item) for item in value
    )


def _has_long_key(value: Any) -> bool:
    """An escape sequence takes up to 6 characters."""
    return isinstance(value, dict) and any(len(key) * 6 > _MAX_IMPLICIT_KEY_LENGTH for key in value)


def _render_inline(value: Any, render_string: Callable[[str], str]) -> str:
    if isinstance(value, list):
        if _NUMBER_TYPES.issuperset(map(type, value)):
            return _add_mantissa_points(repr(value))
        return f"[{', '.join(_render_inline(item, render_string) for item in value)}]"
    if isinstance(value, dict):
        items = (
            f"{render_string(key)}: {_render_inline(item, render_string)}" for key, item in value.items()
        )
        return "{" + ", ".join(items) + "}"
    if isinstance(value, str):
        return render_string(value)
    return "null" if value is None else _add_mantissa_points(repr(value).lower())


def _add_mantissa_points(text: str) -> str:
    """YAML 1.1 parses 1e-09 as a string, and 1.0e-09 as a number."""
    return _INTEGER_MANTISSA_REGEX.sub(r"\1.0e", text) if "e" in text else text


def _render_yaml_string(text: str) -> str:
    is_plain = _PLAIN_SCALAR_REGEX.fullmatch(text) and not _RESERVED_REGEX.fullmatch(text)
    return text if is_plain else _quote_string(text)


def _quote_string(text: str) -> str:
    return _UNPRINTABLE_REGEX.sub(lambda match: f"\\u{ord(match[0]):04x}", encode_basestring(text))
