"""The options of each export format. A field is a keyword of `export` and an option of the command."""

from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, dataclass, field
from numbers import Integral, Real
from typing import Any

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.errors import ErrorCode, NbspecError, quote_value


class ExportOptionError(NbspecError, ValueError):
    """The format or an option of an export is missing, unknown or invalid."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, code=ErrorCode.INVALID_OPTION, hint=hint)


def declare_option(
    help_text: str,
    default: object = MISSING,
    metavar: str | None = None,
    load_choices: Callable[[], dict[str, str]] | None = None,
) -> Any:
    """Return a field of an options class. `load_choices` gives the canonical value of each accepted name."""
    metadata = {"help": help_text, "metavar": metavar, "load_choices": load_choices}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The base class of each format's options."""


@dataclass(frozen=True, kw_only=True)
class NoOptions(ExportOptions):
    """The options of a format that has none."""


@dataclass(frozen=True, kw_only=True)
class SpecOptions(ExportOptions):
    frozen: bool = declare_option("write final parameters, for readers in other languages.", False)


@dataclass(frozen=True, kw_only=True)
class JavaScriptOptions(ExportOptions):
    types: bool = declare_option("write the module's TypeScript declarations.", False)


def load_choices(option: Field[object]) -> dict[str, str]:
    """Return the canonical value for each accepted name, or an empty mapping if any value is accepted."""
    return (option.metadata["load_choices"] or dict)()


def parse_option_value(option: Field[object], value: object, label: str) -> object:
    """Return `value` as the type of `option`. Raise ExportOptionError, which names the option as `label`."""
    if value is None and option.default is None:
        return None
    expected, parse_value = _PARSERS[option.type]
    if (parsed := parse_value(value)) is None:
        raise ExportOptionError(f"{label} must be {expected}, got {quote_value(value)}")
    if not (choices := load_choices(option)):
        return parsed
    if (choice := choices.get(str(parsed).lower())) is None:
        hint = build_suggestion_hint(value, choices) or f"choose from {format_choices(option)}"
        raise ExportOptionError(f"unknown {label} {quote_value(value)}", hint)
    return choice


def format_choices(option: Field[object]) -> str:
    """Return the option's canonical values as a list for a message."""
    return format_values(dict.fromkeys(load_choices(option).values()), 20)


def _parse_names(value: object) -> tuple[str, ...] | None:
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def _is_number(value: object, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


# By field type: its description, and a parser that returns None for an invalid value.
_PARSERS: dict[object, tuple[str, Callable[[Any], object]]] = {
    bool: ("True or False", lambda value: value if isinstance(value, bool) else None),
    str: ("a string", lambda value: value if isinstance(value, str) else None),
    int: (
        "an integer >= 0",
        lambda value: int(value) if _is_number(value, Integral) and value >= 0 else None,
    ),
    float: ("a number", lambda value: float(value) if _is_number(value, Real) else None),
    str | int | None: ("a class", lambda value: value if isinstance(value, str | int) else None),
    tuple[str, ...]: ("a column name or a list of column names", _parse_names),
}
