"""The model as one ES module: reader.js, followed by the frozen spec."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from nbspec.definition.freezing import build_frozen_mapping
from nbspec.definition.settings import get_scoring_keys
from nbspec.document.render import to_json
from nbspec.errors import ErrorCode, Problem, SpecError
from nbspec.export.options import JavaScriptOptions
from nbspec.export.shared.support_checks import validate_spec_transforms
from nbspec.spec import Spec

_MAX_SAFE_INTEGER = 2**53 - 1
# These characters could end a template literal or a <script> element.
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "`$<"}


def export_javascript(spec: Spec, options: JavaScriptOptions) -> str:
    """Return the module or, with `options.types`, its TypeScript declarations."""
    if options.types:
        return _render_declarations(spec)
    validate_spec_transforms(spec, "JavaScript")
    frozen_spec = build_frozen_mapping(spec.declaration, spec.parameters, sparse_tokens=True)
    if labels := list(filter(_is_unsafe_integer, frozen_spec["classes"])):
        message = f"the class {labels[0]} is too large an integer for JavaScript"
        hint = "write the classes in quotes"
        raise SpecError(Problem(message, ("classes",), code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint))
    return render_module(frozen_spec)


def render_module(frozen_spec: Mapping[str, Any]) -> str:
    """Return the module for a frozen spec. It has only what scoring needs, and is safe inside a <script>."""
    scoring_spec = {key: frozen_spec[key] for key in get_scoring_keys() if key in frozen_spec}
    scoring_spec["features"] = {
        name: _build_scoring_feature(feature) for name, feature in frozen_spec["features"].items()
    }
    return (
        f"{_read_resource('reader.js')}\n"
        "// The model. It is parsed as JSON because an object literal would lose a key named __proto__.\n"
        "export const { classes, columns, predict, explain } = load(JSON.parse(String.raw`\n"
        f"{to_json(scoring_spec).translate(_ESCAPES)}\n`));\n"
    )


def _render_declarations(spec: Spec) -> str:
    class_type = " | ".join(json.dumps(label) for label in spec.parameters.classes)
    declarations = "".join(
        f'export const {member}: Model<Class>["{member}"];\n'
        for member in ("classes", "columns", "predict", "explain")
    )
    return f"{_read_resource('reader.d.ts')}\nexport type Class = {class_type};\n{declarations}"


def _build_scoring_feature(feature: Mapping[str, Any]) -> dict[str, Any]:
    """Return a feature or axis without its description. Integers that JavaScript would round become text."""
    settings = {key: value for key, value in feature.items() if key != "description"}
    for key in settings.keys() & {"missing_values", "levels"}:
        settings[key] = [str(value) if _is_unsafe_integer(value) else value for value in settings[key]]
    if "axes" in settings:
        settings["axes"] = list(map(_build_scoring_feature, settings["axes"]))
    return settings


def _is_unsafe_integer(value: object) -> bool:
    return isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER


def _read_resource(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")
