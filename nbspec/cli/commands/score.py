from typing import Any

import click

from nbspec.cli.output_guard import FileKind, protect_output
from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import (
    DATA_FORMAT,
    add_data_options,
    build_files,
    open_output,
    print_stderr,
    track_progress,
    validate_spec_path,
)
from nbspec.common.formatting import format_count

_UNSUPPORTED_EXTENSIONS = (
    ".xlsx",
    ".xlsm",
    ".xls",
    ".ods",
    ".zip",
    ".bz2",
    ".xz",
    ".zst",
    ".parquet.gz",
    ".yaml",
    ".yml",
)

_SCALING_OPTIONS = ("positive", "base_points", "base_odds", "pdo")


@click.command("score")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.argument("data", nargs=-1, metavar="[DATA]...")
@click.option("-o", "--output", metavar="OUT", help="Write to this file instead of standard output.")
@click.option("--keep", multiple=True, metavar="COL", help="Copy this column to the output. May be repeated.")
@click.option("--top", type=click.IntRange(1), metavar="K", help="Write only the K most probable classes.")
@click.option(
    "--explain",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Add the N features or tokens with the largest pushes (log-odds contributions).",
)
@click.option("--toward", metavar="CLASS", help="With --explain, list only the reasons that favour CLASS.")
@click.option("--points", is_flag=True, help="Add scorecard points, for a model of two classes.")
@click.option("--positive", metavar="CLASS", help="The class that lowers the points.  [default: the rarer]")
@click.option("--base-points", type=float, metavar="X", help="The points at the base odds.  [default: 600]")
@click.option(
    "--base-odds", type=float, metavar="X", help="The odds against the positive class.  [default: 50]"
)
@click.option("--pdo", type=float, metavar="X", help="The points that double the odds.  [default: 20]")
@click.option(
    "--on-error",
    type=click.Choice(["stop", "blank"]),
    default="stop",
    show_default=True,
    help="blank leaves an invalid row's result empty, with a message in an error column.",
)
@click.option("--output-format", type=DATA_FORMAT, help="For output with no known extension.  [default: csv]")
@click.option("--verbatim", is_flag=True, help="Do not escape CSV cells that look like formulas.")
@add_data_options
def command(
    path: str,
    data: tuple[str, ...],
    output: str | None,
    keep: tuple[str, ...],
    top: int | None,
    explain: int | None,
    toward: str | None,
    points: bool,
    on_error: str,
    output_format: str | None,
    verbatim: bool,
    **options: Any,
) -> None:
    """Write each row's prediction and probabilities.

    DATA is CSV, TSV, JSON Lines or Parquet; - or none is standard input.

    \b
    Example:
      nbspec score model.yaml new.csv --keep id -o scores.csv
      nbspec score model.yaml new.csv --top 2 --explain 3
      nbspec score model.yaml new.csv --explain 4 --toward Gentoo
    """
    from nbspec.data.output import open_table_writer
    from nbspec.data.sources import detect_format, enable_line_responses
    from nbspec.engine.points import PointsOptions
    from nbspec.scoring.result_table import ResultTable
    from nbspec.spec import load

    scaling = {name: value for name in _SCALING_OPTIONS if (value := options.pop(name)) is not None}
    if scaling and not points:
        raise click.UsageError(f"--{next(iter(scaling)).replace('_', '-')} needs --points")
    if toward is not None and not explain:
        raise click.UsageError("--toward needs --explain N")
    files = build_files(data, **options)
    file_format = detect_format(output or "") or output_format or "csv"
    compress = (output or "").lower().endswith(".gz")
    if (output or "").lower().endswith(_UNSUPPORTED_EXTENSIONS):
        raise click.UsageError(
            f"cannot write {output}; name it .csv, .tsv, .jsonl (each also .gz) or .parquet"
        )
    protect_output(output, FileKind.SCORES, [path, *files.paths])
    points_options = PointsOptions(**scaling) if points else False
    result_table = ResultTable(load(path).compile(), keep, top, explain, on_error, toward, points_options)
    with (
        track_progress(enable_line_responses(files), "scoring") as (files, account),
        open_output(output) as stream,
        open_table_writer(stream, file_format, result_table.names, verbatim, compress) as writer,
    ):
        result_table.write_rows(files, writer, account)
    if writer.escaped_formula_count:
        account.notes.append(
            f"{format_count(writer.escaped_formula_count, 'cell')} that a spreadsheet would run got a "
            "leading apostrophe; --verbatim turns this off"
        )
    print_stderr(*format_run_summary(account), f"{format_count(account.rows, 'row')} read and scored")
