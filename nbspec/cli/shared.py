"""Shared by the commands: options for data files, output handling and progress."""

import errno
import glob
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from nbspec.cli.output_guard import protect_output_from
from nbspec.common.account import Account
from nbspec.common.atomic_write import write_atomically

if TYPE_CHECKING:
    from nbspec.data.sources import Files

Command = TypeVar("Command", bound=Callable[..., Any])

DATA_FORMAT = click.Choice(["csv", "tsv", "jsonl", "parquet"])
_CHARACTER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}


def validate_spec_path(ctx: click.Context, argument: click.Parameter, path: str) -> str:
    """Return `path`, or raise UsageError if it names a data file or a pickle. The callback of SPEC."""
    from nbspec.data.sources import detect_format

    if detect_format(path) and not path.lower().endswith(".json"):
        raise click.UsageError(
            f"{path} is data, but the spec comes first; `nbspec init` drafts one from data"
        )
    reject_pickle(path)
    return path


def reject_pickle(path: str) -> None:
    if path.lower().endswith((".pkl", ".pickle", ".joblib")):
        raise click.UsageError(
            f"{path} is a pickle, which can run code, so no command opens it. If you trust it, in Python:\n"
            "  from nbspec.interop.sklearn import from_sklearn\n"
            '  from_sklearn(joblib.load(PATH), target=COLUMN).save("model.yaml")'
        )


def _parse_character(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is None or (option.name == "quote" and value.lower() in ("none", "null", "")):
        return value and ""
    value = _CHARACTER_ALIASES.get(value, value)
    if len(value) != 1 or not (value == "\t" or " " <= value <= "~"):
        raise click.BadParameter(f"expected one ASCII character, got {value!r}")
    return value


def add_data_options(command: Command) -> Command:
    """Add `--input-format` and an option for each `input` key. Pass their values to `build_files`."""
    for option in (
        click.option("--sheet", metavar="NAME", help="The sheet of an Excel workbook."),
        click.option(
            "--non-data-rows",
            type=click.Choice(["skip", "keep"]),
            help="For rows that look like descriptions or totals.",
        ),
        click.option(
            "--row-names", type=bool, metavar="true|false", help="Whether a row's extra cell is its first."
        ),
        click.option(
            "--escape",
            type=click.Choice(["backslash", "\\"]),
            metavar="backslash",
            help='Quoted cells write a quote as \\".',
        ),
        click.option("--column-names", metavar="A,B,...", help="The columns of a file with no header."),
        click.option("--skip-rows", type=click.IntRange(0), metavar="N", help="Lines to skip at the top."),
        click.option("--encoding", metavar="NAME", help="The text encoding, if it is not UTF-8."),
        click.option(
            "--quote", metavar="CHAR", callback=_parse_character, help='The quote around cells, or "none".'
        ),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option(
            "--delimiter",
            metavar="CHAR",
            callback=_parse_character,
            help='Between cells: a character, or "tab".',
        ),
        click.option(
            "--input-format",
            type=click.Choice([*DATA_FORMAT.choices, "xlsx"]),
            help="For data with no known extension.  [default: csv]",
        ),
    ):
        command = option(command)
    return command


def build_files(paths: Iterable[str], input_format: str | None, **options: Any) -> "Files":
    from nbspec.data.sources import Files

    paths = tuple(match for path in paths for match in expand_wildcards(path))
    if not paths and sys.stdin.isatty():
        raise click.UsageError("name a data file, or pipe one in")
    settings = {key: value for key, value in options.items() if value is not None}
    if "column_names" in settings:
        settings["column_names"] = [name.strip() for name in settings["column_names"].split(",")]
    if settings.get("quote") == "":
        settings["quote"] = None
    if "escape" in settings:
        settings["escape"] = "\\"
    return Files(paths or ("-",), input_format, settings)


def expand_wildcards(path: str) -> list[str]:
    """Return the paths that `path` matches on Windows, whose shells do not expand wildcards."""
    if sys.platform != "win32" or os.path.exists(path):
        return [path]
    return sorted(glob.glob(os.path.expanduser(path))) or [path]


@contextmanager
def open_output(output: str | None) -> Iterator[BinaryIO]:
    """Yield standard output, or a file that replaces `output` only if the block succeeds."""
    if output is None or output == "-":
        try:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        except OSError as error:
            if sys.platform == "win32" and error.errno == errno.EINVAL:  # how Windows reports a closed pipe
                raise BrokenPipeError from error
            raise
    else:
        with write_atomically(output) as stream:
            yield stream


def write_result(content: str | bytes, output: str | None, inputs: Iterable[str] = ()) -> None:
    """Write `content` to standard output or to `output`, which must not be an input or of another kind."""
    content = content.encode() if isinstance(content, str) else content
    protect_output_from(content, output, inputs)
    with open_output(output) as stream:
        stream.write(content)


def print_stderr(*lines: str) -> None:
    for line in lines:
        click.echo(line, err=True)


@contextmanager
def track_progress(files: "Files", label: str) -> Iterator[tuple["Files", Account]]:
    """Yield `files`, with a progress bar if standard error is a terminal, and an Account for the run."""
    from nbspec.cli.progress import ProgressBar

    with ProgressBar(label, files.paths) as bar:
        yield replace(files, on_progress=bar.add_bytes if sys.stderr.isatty() else None), Account()
