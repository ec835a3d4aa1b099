"""The validator that describes the errors of an invalid spec. It is imported only for such a spec."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jsonschema_rs
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator

_KeywordValidator = Callable[[Any, Any, Any, Any], Iterable[ValidationError]]


def build_validator(schema: dict[str, Any]) -> Validator:
    """Return a validator that reports the same errors as `Draft202012Validator(schema)`, but faster.

    References in `schema` must have the form `#/$defs/name` and must not be recursive.
    """
    keywords = {keyword: _skip_valid_items(keyword) for keyword in ("additionalProperties", "items")}
    validator_type = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    inlined = _inline_references(schema, schema.get("$defs", {}))
    return validator_type({key: item for key, item in inlined.items() if key != "$schema"})


def _inline_references(node: Any, definitions: dict[str, Any]) -> Any:
    """Replace each `$ref` by its target, so that every rule can be compiled alone."""
    if isinstance(node, list):
        return [_inline_references(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {
        key: _inline_references(item, definitions)
        for key, item in node.items()
        if key not in ("$ref", "$defs")
    }
    if "$ref" in node:
        return {**_inline_references(definitions[node["$ref"].rpartition("/")[2]], definitions), **inlined}
    return inlined


def _skip_valid_items(keyword: str) -> _KeywordValidator:
    """Return a validator of `keyword` that descends only into the items that jsonschema-rs rejects."""
    validate_all_items = Draft202012Validator.VALIDATORS[keyword]
    compiled_rules: dict[int, Callable[[Any], bool]] = {}

    def validate_keyword(validator: Any, rule: Any, instance: Any, parent: Any) -> Iterator[ValidationError]:
        is_uniform = parent.keys().isdisjoint(["properties", "patternProperties", "prefixItems"])
        if not (
            is_uniform
            and isinstance(rule, dict)
            and isinstance(instance, list if keyword == "items" else dict)
        ):
            yield from validate_all_items(validator, rule, instance, parent)
            return
        if id(rule) not in compiled_rules:
            compiled_rules[id(rule)] = jsonschema_rs.Draft202012Validator(rule).is_valid
        is_valid = compiled_rules[id(rule)]
        for key, item in instance.items() if isinstance(instance, dict) else enumerate(instance):
            if not is_valid(item):
                yield from validator.descend(item, rule, path=key)

    return validate_keyword
