"""The table of export formats, and the validation of a format's name and options.

Importing this module loads no exporter, so `nbspec --help` needs neither NumPy nor an optional package.
"""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, TypeVar

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.errors import quote_value
from nbspec.export.options import (
    ExportOptionError,
    ExportOptions,
    JavaScriptOptions,
    NoOptions,
    SpecOptions,
    format_choices,
    parse_option_value,
)
from nbspec.export.scorecard_options import ScorecardOptions
from nbspec.export.sql_options import SqlOptions, load_dialect_names

if TYPE_CHECKING:
    from nbspec.spec import Spec

_Options = TypeVar("_Options", bound=ExportOptions, contravariant=True)


class Exporter(Protocol[_Options]):
    """A format's entry point. It raises SpecError, naming each feature that the format cannot express."""

    def __call__(self, spec: "Spec", options: _Options, /) -> str | bytes: ...


class ArgumentFormatter(Protocol):
    """Writes arguments for an error message in the caller's syntax. A value of None gives the name alone."""

    def __call__(self, arguments: Mapping[str, str | None], /) -> str: ...


def format_keywords(arguments: Mapping[str, str | None]) -> str:
    """Return `arguments` in Python's keyword syntax."""
    return ", ".join(
        f"`{name}`" if value is None else f"{name}={quote_value(value)}" for name, value in arguments.items()
    )


@dataclass(frozen=True)
class ExportFormat:
    """One export format.

    Attributes:
        name: The value of `to`.
        entry_point: The `Exporter`, as `module:function` within `nbspec.export`. It is imported on first use.
        options_type: The dataclass of the options that the exporter takes.
        aliases: Other accepted names.
        is_binary: Whether the exporter returns bytes rather than text.
    """

    name: str
    entry_point: str
    options_type: type[ExportOptions] = NoOptions
    aliases: tuple[str, ...] = ()
    is_binary: bool = False

    @property
    def option_fields(self) -> dict[str, Field[object]]:
        return {option.name: option for option in fields(self.options_type)}

    def load_exporter(self) -> Exporter[ExportOptions]:
        """Import and return the format's entry point."""
        return resolve_name(f"nbspec.export.{self.entry_point}")

    def parse_options(
        self, values: Mapping[str, object], format_arguments: ArgumentFormatter = format_keywords
    ) -> ExportOptions:
        """Return `values` as an `options_type`. Raise ExportOptionError for a missing or invalid option."""
        parsed_values = {}
        for name, value in values.items():
            if name not in self.option_fields:
                raise self._build_unknown_option_error(name, format_arguments)
            label = format_arguments({name: None})
            parsed_values[name] = parse_option_value(self.option_fields[name], value, label)
        for name, option in self.option_fields.items():
            if option.default is MISSING and name not in values:
                message = f"{format_arguments({'to': self.name})} needs a {format_arguments({name: None})}"
                raise ExportOptionError(f"{message}: {format_choices(option)}".removesuffix(": "))
        return self.options_type(**parsed_values)

    def _build_unknown_option_error(
        self, name: str, format_arguments: ArgumentFormatter
    ) -> ExportOptionError:
        label = format_arguments({name: None})
        if formats := [other.name for other in FORMATS.values() if name in other.option_fields]:
            alternatives = " or ".join(format_arguments({"to": to}) for to in formats)
            return ExportOptionError(f"{label} is valid only with {alternatives}")
        hint = build_suggestion_hint(name, self.option_fields) or (
            f"its options are {format_values(self.option_fields)}" if self.option_fields else None
        )
        return ExportOptionError(f"{format_arguments({'to': self.name})} has no option {label}", hint)


FORMATS = {
    export_format.name: export_format
    for export_format in (
        ExportFormat("c", "c:export_c"),
        ExportFormat("js", "js:export_javascript", JavaScriptOptions, aliases=("javascript",)),
        ExportFormat("json", "spec_text:export_json", SpecOptions),
        ExportFormat("onnx", "onnx:export_onnx", is_binary=True),
        ExportFormat("pmml", "pmml:export_pmml"),
        ExportFormat("scorecard", "scorecard:export_scorecard", ScorecardOptions),
        ExportFormat("sql", "sql:export_sql", SqlOptions),
        ExportFormat("verticapy", "verticapy:export_verticapy"),
        ExportFormat("yaml", "spec_text:export_yaml", SpecOptions, aliases=("yml",)),
    )
}


def get_format(name: object, format_arguments: ArgumentFormatter = format_keywords) -> ExportFormat:
    """Return the format with this name or alias, in any letter case. Raise ExportOptionError otherwise."""
    key = name.lower() if isinstance(name, str) else ""
    for export_format in FORMATS.values():
        if key in (export_format.name, *export_format.aliases):
            return export_format
    if dialect := load_dialect_names().get(key):
        arguments = format_arguments({"to": "sql", "dialect": dialect})
        raise ExportOptionError(f"{quote_value(name)} is a SQL dialect, not a format", f"use {arguments}")
    choices = format_values(FORMATS, len(FORMATS))
    raise ExportOptionError(f"unknown format {quote_value(name)}", f"choose from {choices}")
