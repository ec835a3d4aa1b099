import json
from typing import Any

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
from nbspec.common.formatting import format_values

_MAX_LISTED_ROWS = 40


@click.command("drift")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.argument("data", nargs=-1, metavar="DATA...")
@click.option(
    "--max-psi",
    type=click.FloatRange(0),
    metavar="X",
    help="Fail if a feature's PSI exceeds X, such as 0.25.",
)
@click.option("--json", "as_json", is_flag=True, help="Write every figure as JSON, at full precision.")
@click.option("--html", metavar="FILE", help="Also write one self-contained page with charts.")
@add_data_options
def command(
    path: str, data: tuple[str, ...], max_psi: float | None, as_json: bool, html: str | None, **options: Any
) -> None:
    """Compare new data with the training distribution.

    It needs no labels and no reference data. For each feature, it reports the population stability index
    (PSI), the missing and unseen rates, and what moved most.

    \b
    Example:
      nbspec drift model.yaml march.csv --max-psi 0.25 --html drift.html
    """
    from nbspec.review.drift import measure_drift
    from nbspec.review.drift.rendering import format_drift
    from nbspec.spec import load

    if as_json and html == "-":
        raise click.UsageError("--json and --html - both write to standard output; give --html a file")
    files = build_files(data, **options)
    protect_output(html, FileKind.HTML, [path, *files.paths])
    with track_progress(files, "comparing") as (files, account):
        report = measure_drift(load(path), files, max_psi=max_psi, account=account)
    if html:
        write_result(report.to_html(), html)
    if html != "-":
        text = (
            json.dumps(report.to_dict(), ensure_ascii=False) + "\n"
            if as_json
            else format_drift(report, _MAX_LISTED_ROWS)
        )
        write_result(text, None)
    print_stderr(*format_run_summary(account), *[f"wrote {html}"] * (html not in (None, "-")))
    if not report.passed:
        print_stderr(f"PSI exceeds {max_psi:g} for {format_values(report.exceeded, 10)}")
        raise click.exceptions.Exit(1)
