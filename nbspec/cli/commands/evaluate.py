import json
from typing import Any

import click

from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import (
    add_data_options,
    build_files,
    print_stderr,
    track_progress,
    validate_spec_path,
    write_result,
)


@click.command("evaluate")
@click.argument("path", metavar="SPEC", callback=validate_spec_path)
@click.argument("data", nargs=-1, metavar="DATA...")
@click.option(
    "--folds",
    type=click.IntRange(2),
    metavar="K",
    help="Cross-validate the declaration: score each of K folds with a fit of the others.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    help="The seed of the fold assignment.  [default: 0]",
)
@click.option(
    "--positive",
    metavar="CLASS",
    help="The class for Gini, KS, deciles and cut-offs.  [default: the rarer of two]",
)
@click.option("--cost-fp", type=float, metavar="X", help="The cost of a false positive.")
@click.option(
    "--cost-fn",
    type=float,
    metavar="X",
    help="The cost of a false negative. With both, print the `thresholds` line.",
)
@click.option("--by", metavar="COL", help="Split the metrics by this column. Dates are grouped by month.")
@click.option("--against", metavar="OLD", help="Measure this file or REV:PATH too, as `previous`.")
@click.option(
    "--require",
    multiple=True,
    metavar="CONDITION",
    help="Fail unless this holds: 'accuracy>=0.9', 'recall[spam]>0.8', 'log_loss<baseline', "
    "'roc_auc>=previous-0.01'. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Write every metric as JSON, at full precision.")
@add_data_options
def command(
    path: str,
    data: tuple[str, ...],
    folds: int | None,
    seed: int | None,
    positive: str | None,
    cost_fp: float | None,
    cost_fn: float | None,
    by: str | None,
    against: str | None,
    require: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Measure a model on labelled data.

    The baseline always predicts the class frequencies of DATA. SPEC is never changed. DATA is
    CSV, TSV, JSON Lines or Parquet; - is standard input.

    \b
    Example:
      nbspec evaluate model.yaml test.csv
      nbspec evaluate model.yaml train.csv --folds 5 --require 'accuracy>=0.9'
      nbspec evaluate model.yaml test.csv --against main:model.yaml --require 'roc_auc>=previous'
    """
    from nbspec.git.repository import load_revision
    from nbspec.review.evaluate import RequirementError, evaluate
    from nbspec.review.evaluate.rendering import format_evaluation
    from nbspec.spec import load

    if seed is not None and not folds:
        raise click.UsageError("--seed sets the fold assignment, so it needs --folds")
    if (cost_fp is None) != (cost_fn is None):
        raise click.UsageError("give both --cost-fp and --cost-fn")
    previous = load_revision(against) if against else None
    files = build_files(data, **options)
    try:
        with track_progress(files, "evaluating") as (files, account):
            evaluation = evaluate(
                load(path),
                files,
                folds=folds,
                seed=seed or 0,
                positive=positive,
                cost_fp=cost_fp,
                cost_fn=cost_fn,
                by=by,
                against=previous,
                require=require,
                account=account,
            )
    except RequirementError as error:
        raise click.BadParameter(str(error), param_hint="--require") from None
    text = (
        json.dumps(evaluation.to_dict(), ensure_ascii=False) + "\n"
        if as_json
        else format_evaluation(evaluation)
    )
    write_result(text, None)
    print_stderr(*format_run_summary(account), *map(str, evaluation.requirements))
    if not evaluation.passed:
        raise click.exceptions.Exit(1)
