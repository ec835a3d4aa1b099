"""Validation of a spec against the JSON Schema, and translation of its errors to Problems."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbspec.common.formatting import build_suggestion_hint, format_count, format_values
from nbspec.errors import ErrorCode, KeyPath, Problem, quote_value

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

VERSION = 2
MAX_PROBLEMS = 1000

_TYPE_DESCRIPTIONS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}
_BOUND_DESCRIPTIONS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "above"}
_PATTERN_HINTS = {"none": "write null", "tab": 'write "\\t"', "\\t": 'write "\\t", in double quotes'}

_build_problem = partial(Problem, code=ErrorCode.SCHEMA_VIOLATION)


@cache
def read_schema_text() -> str:
    """Return the text of the JSON Schema, from the installed package or the source tree."""
    package = Path(__file__).parents[1]
    packaged = package / "nbspec.schema.json"
    return (packaged if packaged.exists() else package.parent / "schema" / packaged.name).read_text("utf-8")


@cache
def load_schema() -> dict[str, Any]:
    """Return the parsed JSON Schema. The result is shared, and must not be modified."""
    return json.loads(read_schema_text())


def validate_schema(value: Any) -> list[Problem]:
    """Return up to MAX_PROBLEMS schema violations of the parsed spec `value`, sorted by path."""
    if value is None:
        return [_build_problem("the spec is empty", hint=f"it needs `nbspec: {VERSION}` and `features`")]
    version = value.get("nbspec") if isinstance(value, dict) else None
    if type(version) is int and version > VERSION:
        message = f"this spec has format version {version}, and this nbspec reads up to {VERSION}"
        return [Problem(message, ("nbspec",), code=ErrorCode.UNSUPPORTED_VERSION, hint="upgrade nbspec")]
    if _compile_schema()(value):
        return []
    problems = chain.from_iterable(map(_translate_error, _get_validator().iter_errors(value)))
    return sort_problems(value, dict.fromkeys(islice(problems, MAX_PROBLEMS)))


def sort_problems(value: Any, problems: Iterable[Problem]) -> list[Problem]:
    """Sort `problems` by path, ordering keys as they occur in the parsed spec `value`. The sort is stable."""
    key_positions: dict[KeyPath, dict[str | int, int]] = {}

    def compute_sort_key(problem: Problem) -> list[int]:
        node, positions = value, []
        for depth, key in enumerate(problem.path):
            if (parent_path := problem.path[:depth]) not in key_positions:
                keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
                key_positions[parent_path] = {child: position for position, child in enumerate(keys)}
            if key not in key_positions[parent_path]:
                break
            positions.append(key_positions[parent_path][key])
            node = node[key]
        return positions

    return sorted(problems, key=compute_sort_key)


@cache
def _compile_schema() -> Callable[[Any], bool]:
    """Return a validity test. jsonschema-rs is far faster than jsonschema, which words errors."""
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator(load_schema()).is_valid


@cache
def _get_validator() -> "Validator":
    from nbspec.document.schema_validator import build_validator  # jsonschema is slow to import

    return build_validator(load_schema())


def _translate_error(error: "ValidationError") -> Iterator[Problem]:
    path: KeyPath = tuple(error.absolute_path)
    rule: Any = error.validator_value
    parent: Any = error.schema
    value: Any = error.instance
    subject = _describe_path(path)
    match error.validator:
        case "anyOf":
            yield from _translate_any_of_error(error, path)
        case "additionalProperties":
            allowed_keys = parent.get("properties", {})
            context = f" for {parent['title']}" if "title" in parent and path else ""
            for key in value:
                if key not in allowed_keys:
                    hint = build_suggestion_hint(key, allowed_keys)
                    hint = hint or f"the keys here are {format_values(allowed_keys, 30)}"
                    message = f"unknown key {quote_value(key)}{context}"
                    yield _build_problem(message, (*path, key), at_key=True, hint=hint)
        case "required":
            for key in rule:
                if key not in value:
                    yield _build_problem(f"{subject} needs the key {quote_value(key)}", path, at_key=True)
        case "dependentRequired":
            for key, required_keys in rule.items():
                if key in value and not value.keys() >= set(required_keys):
                    message = f"{quote_value(key)} needs {format_values(required_keys)} too"
                    yield _build_problem(message, (*path, key), at_key=True)
        case "enum":
            noun = "type" if path[-2:-1] == ("features",) else path[-1]
            noun = "value" if list(error.relative_schema_path)[-2:-1] == ["additionalProperties"] else noun
            noun = "format version" if path == ("nbspec",) else noun
            names = [choice for choice in rule if isinstance(choice, str)]
            hint = build_suggestion_hint(value, names) or f"choose from {format_values(rule)}"
            yield _build_problem(f"unknown {noun} {quote_value(value)}", path, hint=hint)
        case "not":
            yield _build_problem(f"{subject} {parent['description']}", path, at_key=True)
        case "uniqueItems":
            index = _find_duplicate_index(value)
            yield _build_problem(f"{subject} holds {quote_value(value[index])} twice", (*path, index))
        case "minItems" | "minProperties" | "minLength":
            constraint = "cannot be empty" if rule == 1 else f"needs at least {rule} items"
            yield _build_problem(f"{subject} {constraint}", path)
        case "maxItems" | "maxProperties":
            yield _build_problem(f"{subject} can hold at most {format_count(rule, 'item')}", path)
        case "type":
            yield _build_type_problem([rule], value, path, parent.get("examples", ()))
        case "const":
            yield _build_constraint_problem(quote_value(rule), value, path)
        case keyword if keyword in _BOUND_DESCRIPTIONS:
            yield _build_constraint_problem(f"{_BOUND_DESCRIPTIONS[str(keyword)]} {rule}", value, path)
        case "pattern":
            yield _build_constraint_problem(parent["title"], value, path, _PATTERN_HINTS.get(value))
        case _:
            yield _build_constraint_problem(parent.get("title", "different"), value, path)


def _translate_any_of_error(error: "ValidationError", path: KeyPath) -> Iterator[Problem]:
    """Report the errors of the branch that has the value's type, if exactly one has."""
    errors_by_branch: dict[str | int, list[ValidationError]] = {}
    for branch_error in error.context or ():
        errors_by_branch.setdefault(branch_error.relative_schema_path[0], []).append(branch_error)
    matching_branches = [
        errors
        for errors in errors_by_branch.values()
        if not any(child.validator == "type" and not child.relative_path for child in errors)
    ]
    parent: Any = error.schema
    if len(matching_branches) == 1:
        yield from chain.from_iterable(map(_translate_error, matching_branches[0]))
    elif matching_branches:
        yield _build_problem(f"{_describe_path(path)} must be {parent['title']}", path)
    else:
        yield _build_type_problem(
            [branch["type"] for branch in parent["anyOf"]], error.instance, path, parent.get("examples", ())
        )


def _find_duplicate_index(items: list[Any]) -> int:
    """Return the index of the first repeated item, or the last if the duplicates differ in type (1, 1.0)."""
    seen: set[str] = set()
    for index, item in enumerate(items):
        if repr(item) in seen:
            return index
        seen.add(repr(item))
    return len(items) - 1


def _build_constraint_problem(expected: str, value: Any, path: KeyPath, hint: str | None = None) -> Problem:
    return _build_problem(
        f"{_describe_path(path)} must be {expected}, not {quote_value(value)}", path, hint=hint
    )


def _build_type_problem(
    rules: list[str | list[str]], value: Any, path: KeyPath, examples: Sequence[Any]
) -> Problem:
    types = [name for rule in rules for name in ([rule] if isinstance(rule, str) else rule)]
    expected = " or ".join(dict.fromkeys(_TYPE_DESCRIPTIONS[name] for name in types))
    actual = "empty" if value is None else quote_value(value)
    hint = None
    if examples:
        hint = f"write, for example, {json.dumps(examples[0], ensure_ascii=False)}"
    elif types == ["string"] and isinstance(value, int | float):
        hint = "put it in quotes"
    elif types == ["array"] and isinstance(value, str | int | float):
        hint = f"write [{quote_value(value)}]"
    elif "string" in types and (value is None or value == {"": None}):
        hint = 'in YAML, a character such as "?" or "," needs quotes'
    return _build_problem(f"{_describe_path(path)} must be {expected}, not {actual}", path, hint=hint)


def _describe_path(path: KeyPath) -> str:
    keys = [key for key in path if isinstance(key, str)]
    if not keys:
        return "a spec"
    return quote_value(keys[-1]) if isinstance(path[-1], str) else f"each item of {quote_value(keys[-1])}"
