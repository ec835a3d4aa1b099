import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field
from functools import partial
from typing import TYPE_CHECKING

import click

from nbspec.cli.shared import print_stderr, validate_spec_path, write_result
from nbspec.common.formatting import format_values
from nbspec.export import export
from nbspec.export.options import ExportOptionError, load_choices
from nbspec.export.registry import FORMATS, get_format
from nbspec.export.sql_options import SqlOptions

if TYPE_CHECKING:
    from nbspec.spec import Spec

_CLICK_TYPES: dict[object, type] = {int: int, float: float}


class _RegistryChoice(click.Choice[str]):
    """Choices for help and shell completion, loaded on first use. The registry validates the value."""

    def __init__(self, load_names: Callable[[], Iterable[str]]) -> None:
        self._load_names = load_names
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(self._load_names()))

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value


def _add_format_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of each format's options class. An absent one is None or ()."""
    options = {name: option for item in FORMATS.values() for name, option in item.option_fields.items()}
    for name, option in reversed(options.items()):
        formats = ", ".join(item.name for item in FORMATS.values() if name in item.option_fields)
        value_type: type | _RegistryChoice | None = _CLICK_TYPES.get(option.type)
        if option.metadata["load_choices"]:
            value_type = _RegistryChoice(partial(_list_choices, option))
        function = click.option(
            _format_command_options({name: None}),
            type=value_type,
            default=None,
            is_flag=option.type is bool,
            multiple=option.type == tuple[str, ...],
            metavar=option.metadata["metavar"],
            help=f"{formats}: {option.metadata['help']}",
        )(function)
    return function


def _list_choices(option: Field[object]) -> Iterable[str]:
    return load_choices(option).values()


def _format_command_options(arguments: Mapping[str, str | None]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value or ''}".rstrip() for name, value in arguments.items())


@click.command("export")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.option("--to", type=_RegistryChoice(FORMATS.keys), required=True, help="The format.")
@click.option("-o", "--output", metavar="OUT", help="Write to this file instead of standard output.")
@_add_format_options
def command(path: str, to: str, output: str | None, **option_values: object) -> None:
    """Write a spec in another format.

    \b
    Examples:
      nbspec export model.yaml --to json --frozen -o model.json
      nbspec export model.yaml --to sql --dialect postgres --table parcels --keep id
    """
    from nbspec.spec import load

    option_values = {name: value for name, value in option_values.items() if value not in (None, ())}
    try:
        export_format = get_format(to, _format_command_options)
        options = export_format.parse_options(option_values, _format_command_options)
    except ExportOptionError as error:
        raise click.UsageError(str(error)) from None
    is_stdout = output in (None, "-")
    if export_format.is_binary and is_stdout and sys.stdout.isatty():
        name = export_format.name
        raise click.UsageError(f"{name} is binary, and standard output is a terminal; add -o model.{name}")
    spec = load(path)
    write_result(export(spec, to, **option_values), output, [path])
    if isinstance(options, SqlOptions):
        _print_case_folding_note(spec, options)
    if not is_stdout:
        print_stderr(f"wrote {output}")


def _print_case_folding_note(spec: "Spec", options: SqlOptions) -> None:
    """Print the column names that PostgreSQL would change if CREATE TABLE did not quote them."""
    if options.dialect != "postgres" or options.identifiers:
        return
    columns = dict.fromkeys([*options.keep, *spec.compile().columns])
    if folded_columns := [column for column in columns if column.lower() != column]:
        print_stderr(
            f"note: the query keeps the letter case of {format_values(folded_columns, 3)}, "
            "so the table must too: put these names in double quotes in its CREATE TABLE, "
            "or pass --identifiers unquoted"
        )
