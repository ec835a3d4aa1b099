"""Export a spec for another runtime. `registry` lists the formats."""

from os import PathLike
from typing import TYPE_CHECKING

from nbspec.errors import ErrorCode, NbspecError
from nbspec.export.registry import get_format

if TYPE_CHECKING:
    from nbspec.spec import Spec

__all__ = ["export"]


def export(spec: "Spec", to: str, **options: object) -> str | bytes:
    """Return `spec` in another format: bytes for ONNX, and text otherwise.

    Args:
        spec: A fitted or frozen spec. For yaml and json without `frozen`, any spec.
        to: One of c, js, json, onnx, pmml, scorecard, sql, verticapy and yaml.
        **options: The command's options, with underscores: `frozen` for yaml and json, `types` for js, and
            the fields of `ScorecardOptions` and `SqlOptions`.

    Raises:
        SpecError: The format cannot express the spec. Each unsupported feature is named.
        NbspecError: `spec` is not a Spec, or `to` or an option is missing, unknown or invalid.
    """
    from nbspec.spec import attach_source_locations

    _validate_spec_argument(spec)
    export_format = get_format(to)
    parsed_options = export_format.parse_options(options)
    with attach_source_locations(spec):
        return export_format.load_exporter()(spec, parsed_options)


def _validate_spec_argument(spec: object) -> None:
    from nbspec.engine.model import Model
    from nbspec.spec import Spec

    if isinstance(spec, Spec):
        return
    if isinstance(spec, Model):
        hint = "pass the spec that it was compiled from, or model.to_spec()"
    elif isinstance(spec, dict):
        hint = "convert it with nbspec.Spec.from_dict(mapping)"
    elif isinstance(spec, str | PathLike):
        hint = "read the file with nbspec.load(path)"
    else:
        hint = "nbspec.load(path) returns one"
    raise NbspecError(
        f"`spec` must be a Spec, got {type(spec).__name__}", code=ErrorCode.INVALID_OPTION, hint=hint
    )
