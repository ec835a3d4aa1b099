import json
import os
from collections import Counter
from dataclasses import replace
from typing import Any

import click

from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import add_data_options, build_files, print_stderr, track_progress, write_result
from nbspec.common.formatting import format_count
from nbspec.errors import quote_value


@click.command("diff")
@click.argument("old_name", metavar="OLD")
@click.argument("new_name", metavar="NEW")
@click.option("--data", multiple=True, metavar="DATA", help="Score these rows with both. May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON, for programs.")
@click.option("--markdown", is_flag=True, help="Write Markdown, for a pull request.")
@click.option(
    "--top", type=click.IntRange(1), default=10, metavar="N", help="Entries in a list.  [default: 10]"
)
@click.option(
    "--examples",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Quote up to N rows whose prediction flips.",
)
@click.option(
    "--min-rows",
    type=click.IntRange(0),
    default=5,
    metavar="N",
    help="Name only the levels and tokens that have N rows.  [default: 5]",
)
@add_data_options
def command(
    old_name: str,
    new_name: str,
    data: tuple[str, ...],
    as_json: bool,
    markdown: bool,
    top: int,
    examples: int,
    min_rows: int,
    **options: Any,
) -> None:
    """Compare the settings and parameters of two models.

    OLD and NEW are files, or REV:PATH in git. With --data, it also counts the predictions that flip and,
    if the data has labels, measures both models.

    \b
    Example:
      nbspec diff main:model.yaml model.yaml --data test.csv
    """
    from nbspec.git.repository import load_revision
    from nbspec.review.diff import diff_specs, format_diff_markdown, format_diff_text

    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown")
    if ":" not in old_name and not os.path.splitext(old_name)[1] and not os.path.exists(old_name):
        raise click.UsageError(
            f"there is no file {old_name}; for a version in git, write {old_name}:./{new_name}"
        )
    old, new = load_revision(old_name), load_revision(new_name)
    if data:
        files = build_files(data, **options)
        with track_progress(files, "scoring") as (files, account):
            diff = diff_specs(old, new, files, examples=examples, min_rows=min_rows, account=account)
        if not examples:  # the summary would quote cells
            unseen_notes = [
                f"{quote_value(name)} is unseen in {format_count(count, 'row')}"
                for name, count in account.unseen.most_common(top)
            ]
            account = replace(
                account, unseen=Counter(), normalized_matches={}, notes=account.notes + unseen_notes
            )
        print_stderr(*format_run_summary(account))
    else:
        diff = diff_specs(old, new, min_rows=min_rows)
    if as_json:
        text = json.dumps(diff.to_dict(), indent=2, ensure_ascii=False) + "\n"
    else:
        text = (
            format_diff_markdown(diff, old_name, new_name, top) if markdown else format_diff_text(diff, top)
        )
    write_result(text.encode(errors="backslashreplace"), None)
