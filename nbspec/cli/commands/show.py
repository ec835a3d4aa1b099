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

_MAX_LISTED_ROWS = 25


@click.command("show")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.option("--data", metavar="DATA", help="Labelled rows to measure the model on; - is standard input.")
@click.option(
    "--html", metavar="FILE", help="Write one self-contained page, with charts and a form to try a row."
)
@click.option(
    "--all", "list_all", is_flag=True, help=f"List more than {_MAX_LISTED_ROWS} features and classes."
)
@click.option("--positive", metavar="CLASS", help="The class of the event.  [default: the rarer of two]")
@add_data_options
def command(
    path: str, data: str | None, html: str | None, list_all: bool, positive: str | None, **options: Any
) -> None:
    """Show what a model has learned.

    Its features are ranked by the evidence that they carry.

    \b
    Examples:
      nbspec show model.yaml
      nbspec show model.yaml --data test.csv --html report.html
    """
    from nbspec.review.evaluate import evaluate
    from nbspec.review.evaluate.rendering import format_evaluation
    from nbspec.review.report import format_report, page_html
    from nbspec.spec import load

    if data is None and (unused := [name for name, value in options.items() if value is not None]):
        raise click.UsageError(f"--{unused[0].replace('_', '-')} says how to read data, so it needs --data")
    protect_output(html, FileKind.HTML, [path] if data is None else [path, data])
    spec, max_rows = load(path), None if list_all else _MAX_LISTED_ROWS
    spec.compile()
    if data is None:
        write_result(page_html(spec, positive=positive) if html else format_report(spec, max_rows), html)
    else:
        files = build_files([data], **options)
        with track_progress(files, "evaluating") as (files, account):
            if html:
                content = page_html(spec, files, positive=positive, account=account)
            else:
                evaluation = evaluate(spec, files, positive=positive, account=account)
                content = f"{format_report(spec, max_rows)}\n{format_evaluation(evaluation)}"
        write_result(content, html)
        print_stderr(*format_run_summary(account))
    if html not in (None, "-"):
        print_stderr(f"wrote {html}")
