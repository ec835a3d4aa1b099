from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from nbspec.cli.output_guard import FileKind, protect_output
from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import (
    add_data_options,
    build_files,
    print_stderr,
    track_progress,
    validate_spec_path,
    write_result,
)
from nbspec.common.formatting import format_count

if TYPE_CHECKING:
    from nbspec.fitting.fit import ErrorPolicy
    from nbspec.spec import Spec


@click.command("fit")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.argument("data", nargs=-1, metavar="DATA...")
@click.option("-o", "--output", metavar="OUT", help="Write the whole spec here, and leave SPEC alone.")
@click.option("--update", is_flag=True, help="Add these rows to the stored fit, unless it holds them.")
@click.option("--remove", is_flag=True, help="Subtract these rows from the stored fit.")
@click.option(
    "--decay",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="F",
    help="With --update, first multiply the stored rows' weights by F.",
)
@click.option("--allow-repeats", is_flag=True, help="Count rows that repeat earlier ones.")
@click.option(
    "--on-error",
    type=click.Choice(["stop", "skip"]),
    default="stop",
    show_default=True,
    help="At an invalid row: stop, or leave it out and report it.",
)
@click.option("--check", is_flag=True, help="Write nothing; fail, and say how, if the counts would change.")
@add_data_options
def command(
    path: str,
    data: tuple[str, ...],
    output: str | None,
    update: bool,
    remove: bool,
    decay: float | None,
    allow_repeats: bool,
    on_error: "ErrorPolicy",
    check: bool,
    **options: Any,
) -> None:
    """Learn from data, and write the result into the spec.

    Only the `fitted` key changes. DATA is CSV, TSV, JSON Lines, Parquet or Excel; - is standard input.

    \b
    Example:
      nbspec fit model.yaml train.csv
      nbspec fit model.yaml march.csv --update
      nbspec fit model.yaml train.csv march.csv --check
      nbspec fit model.yaml mislabelled.csv --remove
    """
    from nbspec.spec import load

    if check and output:
        raise click.UsageError("--check writes nothing, so it takes no --output")
    if update and remove:
        raise click.UsageError(
            "give --update or --remove, not both; to correct rows, run one after the other"
        )
    if decay is not None and not update:
        raise click.UsageError("--decay applies to a stored fit, so it needs --update")
    files = build_files(data, **options)
    protect_output(output, FileKind.SPEC, files.paths)
    old = load(path)
    operation = partial(old.update, decay=decay or 1) if update else old.remove if remove else old.fit
    with track_progress(files, "fitting") as (files, account):
        new = operation(files, on_error=on_error, allow_repeats=allow_repeats, account=account)
    rows_read = f"{format_count(account.rows, 'row')} read"
    account = replace(account, invalid_row_count=0)  # a warning lists those rows
    if check:
        print_stderr(*format_run_summary(account))
        _report_check(old, new, f"{rows_read}; {path}")
        return
    assert new.fitted
    if output == "-":
        write_result(new.dumps(), None)
    else:
        new.save(output or path)
    row_count = new.fitted.rows.sum()
    if old.fitted and not (update or remove or output) and (old_count := old.fitted.rows.sum()) != row_count:
        account.notes.append(
            f"this replaces a fit on {format_count(old_count, 'row')}; --update adds to a fit"
        )
    result = f"{path} is unchanged" if new.fitted is old.fitted and not output else f"wrote {output or path}"
    classes = format_count(len(new.fitted.classes), "class")
    features = format_count(len(new.fitted.features), "feature")
    total = f" on {format_count(row_count, 'row')} in all" if update or remove else ""
    print_stderr(
        *format_run_summary(account), f"{rows_read}; fitted {classes} and {features}{total}; {result}"
    )


def _report_check(stored: "Spec", refitted: "Spec", subject: str) -> None:
    from nbspec.git.fit_check import FitCheck

    if result := FitCheck(stored, refitted):
        print_stderr(f"{subject} is what this data gives")
        return
    write_result(f"{result}\n", None)
    print_stderr(
        f"{subject} is not what this data gives; run the same command without --check, and commit the result"
    )
    raise click.exceptions.Exit(1)
