"""The spec itself, as YAML or JSON text with no byte order mark."""

from typing import Literal

from nbspec.export.options import SpecOptions
from nbspec.spec import Spec


def export_json(spec: Spec, options: SpecOptions) -> str:
    """Return the spec, or its frozen form, as JSON."""
    return _serialize_spec(spec, "json", options)


def export_yaml(spec: Spec, options: SpecOptions) -> str:
    """Return the spec, or its frozen form, as YAML."""
    return _serialize_spec(spec, "yaml", options)


def _serialize_spec(spec: Spec, syntax: Literal["json", "yaml"], options: SpecOptions) -> str:
    return (spec.freeze() if options.frozen else spec).dumps(syntax).removeprefix("\ufeff")
