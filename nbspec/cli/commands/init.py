import os
from typing import Any

import click

from nbspec.cli.output_guard import FileKind, protect_output
from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import (
    add_data_options,
    build_files,
    print_stderr,
    track_progress,
    write_result,
)
from nbspec.common.atomic_write import write_atomically
from nbspec.common.formatting import format_count
from nbspec.errors import ErrorCode, NbspecError


@click.command("init")
@click.argument("data", nargs=-1, metavar="DATA...")
@click.option("-t", "--target", required=True, metavar="COL", help="The column to predict.")
@click.option("-o", "--output", metavar="SPEC", help="Write the draft here, not to standard output.")
@click.option("--exclude", multiple=True, metavar="COL", help="Exclude this column. Can be repeated.")
@click.option(
    "--monotonic", is_flag=True, help="Draft a few monotonic bins for each number, as for a scorecard."
)
@click.option("--force", is_flag=True, help="Replace SPEC if it exists.")
@add_data_options
def command(
    data: tuple[str, ...],
    target: str,
    output: str | None,
    exclude: tuple[str, ...],
    monotonic: bool,
    force: bool,
    **options: Any,
) -> None:
    """Draft a commented spec from data.

    Each column gets the distribution that best predicts held-out rows. With -o, the schema that
    editors use is saved beside the spec, unless it is there already.

    \b
    Examples:
      nbspec init train.csv --target species -o model.yaml
      nbspec init no-header.tsv --column-names label,text --target label -o model.yaml
    """
    from nbspec.document.document import detect_syntax
    from nbspec.document.schema import read_schema_text
    from nbspec.draft import SCHEMA_FILE, draft_spec

    files = build_files(data, **options)
    output = None if output == "-" else output

    def reject_existing_output() -> None:
        if output and not force and os.path.isfile(output):
            hint = "choose another name, or replace it with --force"
            raise NbspecError(f"{output}: this file exists", code=ErrorCode.WRITE_FAILED, hint=hint)

    protect_output(output, FileKind.SPEC, files.paths)
    reject_existing_output()
    with track_progress(files, "reading") as (files, account):
        spec = draft_spec(
            files,
            target,
            exclude=exclude,
            monotonic=monotonic,
            syntax=detect_syntax(output) or "yaml",
            account=account,
        )
    feature_count = format_count(len(spec.declaration.features), "feature")
    summary = f"{format_count(account.rows, 'row')} read; drafted {feature_count}"
    if output is None:
        write_result(spec.dumps(), None)
    else:
        # The schema is written first, so that no error can follow the replacement of the spec.
        schema_path = os.path.join(os.path.dirname(output), SCHEMA_FILE)
        is_file = os.path.isfile(output) or not os.path.exists(output)
        needs_schema = (
            is_file and os.path.isdir(os.path.dirname(output) or ".") and not os.path.lexists(schema_path)
        )
        if needs_schema:
            write_result(read_schema_text(), schema_path)
        with write_atomically(output, reject_existing_output) as stream:
            stream.write(spec.dumps().encode())
        summary += f"; wrote {output}" + f", and {schema_path} for editors" * needs_schema
    print_stderr(*format_run_summary(account), summary)
