"""Evaluation of a spec's stored fit or, by cross-validation, of its declaration."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.formatting import format_count, format_values
from nbspec.common.types import Class, Floats
from nbspec.data.sources import DataSource
from nbspec.data.spooling import spool_data
from nbspec.engine.points import find_class_index
from nbspec.errors import ErrorCode, NbspecError, SpecError, quote_value
from nbspec.review.evaluate.costs import analyze_costs
from nbspec.review.evaluate.evaluation import Evaluation, FoldMetrics
from nbspec.review.evaluate.groups import split_groups
from nbspec.review.evaluate.metrics import Metrics, compute_metrics
from nbspec.review.evaluate.predictions import LabelledPredictions, MetricTotals
from nbspec.review.evaluate.requirements import RequirementError, check_requirement, parse_requirement
from nbspec.review.evaluate.scoring import LabelledData, ScoredData, score_labelled_data
from nbspec.spec import Spec, attach_source_locations, collect_warnings


def evaluate(
    spec: Spec,
    data: DataSource,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    folds: int | None = None,
    seed: int = 0,
    positive: Class | None = None,
    cost_fp: float | None = None,
    cost_fn: float | None = None,
    by: str | None = None,
    against: Spec | None = None,
    require: str | Iterable[str] = (),
    account: Account | None = None,
) -> Evaluation:
    """Compute the metrics of `spec` on labelled data.

    Args:
        spec: A fitted or frozen spec or, with `folds`, a spec whose features are all learned.
        data: The rows, as for `Spec.fit`.
        y: Labels of shape (rows,). The default is the `target` column.
        sample_weight: Weights of shape (rows,). The default is the `sample_weight` column, or 1.
        folds: Ignore any stored fit, and use stratified cross-validation with this many folds.
        seed: The seed of the fold assignment.
        positive: The class for Gini, KS, deciles and cut-offs. The default is the rarer of two in `data`.
        cost_fp: The cost of a false positive. With `cost_fn`, the result has the threshold to use.
        cost_fn: The cost of a false negative.
        by: A column to split the metrics by. Dates are grouped by month.
        against: An earlier spec to measure on the same rows, as `previous`.
        require: Conditions such as "accuracy>=0.9". The result's `passed` tells whether all are met.
        account: Receives row counts and warnings; without it, warnings go to `warnings`.
    """
    requirements = list(map(parse_requirement, [require] if isinstance(require, str) else require))
    if against is None and any(requirement.reference == "previous" for requirement in requirements):
        raise RequirementError(
            "`previous` needs a model", hint="name it with --against (in Python, `against`)"
        )
    costs = _parse_costs(cost_fp, cost_fn)
    with collect_warnings(spec, account) as account, ExitStack() as stack:
        _validate_specs(spec, against, y, folds)
        source = data if against is None else stack.enter_context(spool_data(data))
        labelled = LabelledData(spec.declaration, source, y, sample_weight, folds, seed)
        scored = score_labelled_data(spec, labelled, account, by)
        if unlabelled_count := account.unlabelled_row_count:
            account.warnings.append(f"{format_count(unlabelled_count, 'row')} with no label left out")
        classes, support = scored.classes, _compute_support(scored)
        if positive is not None:
            positive_index: int | None = find_class_index(classes, positive)
        else:
            positive_index = int(support[1] <= support[0]) if len(classes) == 2 else None
        previous = None
        if against is not None:
            with attach_source_locations(against):
                old_batches = score_labelled_data(against, labelled, Account(), classes=classes).batches
            previous = _compute_summary(classes, old_batches, positive_index)
            del old_batches
    metrics = compute_metrics(classes, scored.batches, positive_index)
    baseline = _compute_summary(classes, [_predict_baseline(support)], positive_index)
    groups = split_groups(scored.batches, scored.group_columns, by) if by else {}
    references = {"baseline": baseline, "previous": previous}
    evaluation = Evaluation(
        **vars(metrics),
        baseline=replace(baseline, rows=metrics.rows),
        previous=previous,
        folds=tuple(map(_compute_fold_metrics, scored.splits)) if folds else (),
        by=by,
        groups={name: _compute_summary(classes, batches, positive_index) for name, batches in groups.items()},
        requirements=tuple(
            check_requirement(requirement, metrics, references) for requirement in requirements
        ),
    )
    if positive_index is None or (scores := metrics.positive_scores) is None:
        if costs:
            hint = "name one with --positive (in Python, `positive`)"
            raise NbspecError("error costs need a positive class", code=ErrorCode.INVALID_OPTION, hint=hint)
        return evaluation
    return replace(
        evaluation,
        deciles=scores.deciles,
        cutoffs=scores.compute_cutoffs(),
        costs=costs
        and analyze_costs(scores, metrics.confusion, positive_index, classes[positive_index], costs),
    )


def _parse_costs(cost_fp: float | None, cost_fn: float | None) -> tuple[float, float] | None:
    if cost_fp is None and cost_fn is None:
        return None
    for error_name, cost in (("false positive", cost_fp), ("false negative", cost_fn)):
        if not (isinstance(cost, Real) and 0 < float(cost) < 1e100):
            message = f"the cost of a {error_name} must be a number > 0, got {quote_value(cost)}"
            raise NbspecError(message, code=ErrorCode.INVALID_OPTION, hint="give both costs")
    assert cost_fp and cost_fn
    return float(cost_fp), float(cost_fn)


def _validate_specs(spec: Spec, against: Spec | None, y: ArrayLike | None, folds: int | None) -> None:
    if folds is not None and not (isinstance(folds, int | np.integer) and folds >= 2):
        raise NbspecError(f"`folds` must be an integer >= 2, got {folds!r}", code=ErrorCode.INVALID_OPTION)
    if not isinstance(against, Spec | None):
        message = f"`against` must be a Spec, got {type(against).__name__}"
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION, hint="read a file with `nbspec.load`")
    if y is None and not spec.declaration.target:
        hint = "add `target: COLUMN` to the spec (or, in Python, pass y)"
        raise SpecError("an evaluation needs labels", code=ErrorCode.MISSING_TARGET, hint=hint)
    for candidate in filter(None, (spec, against)):
        declaration = candidate.declaration
        fixed_names = [f.name for f in declaration.features if f.fixed_parameters is not None and f.weight]
        with attach_source_locations(candidate):
            if folds and (fixed_names or declaration.is_frozen):
                raise SpecError(
                    f"cross-validation cannot refit {format_values(fixed_names) or 'a frozen spec'}, "
                    "whose parameters are given and may come from these rows",
                    code=ErrorCode.UNSUPPORTED_FEATURE,
                    hint="evaluate without folds on held-out rows, or remove the parameters",
                )
            if not (folds or candidate.fitted or declaration.is_frozen):
                hint = "run `nbspec fit`, or cross-validate it with --folds 5 (in Python, folds=5)"
                raise SpecError("the spec is not fitted yet", code=ErrorCode.NOT_FITTED, hint=hint)


def _compute_summary(
    classes: tuple[Class, ...], batches: Sequence[LabelledPredictions], positive_index: int | None
) -> Metrics:
    """Return the metrics without the sorted probabilities, which hold memory for each row."""
    return replace(compute_metrics(classes, batches, positive_index), positive_scores=None)


@np.errstate(over="ignore")
def _compute_support(scored: ScoredData) -> Floats:
    counts = [np.bincount(batch.true_indices, batch.weights, len(scored.classes)) for batch in scored.batches]
    return np.sum(counts, axis=0, dtype=float)


def _predict_baseline(support: Floats) -> LabelledPredictions:
    """Return the predictions of the class frequencies, as one weighted row per class."""
    true_indices, frequencies = np.flatnonzero(support), support / support.sum()
    probabilities = np.broadcast_to(frequencies[:, None], (len(support), len(true_indices)))
    predicted_indices = np.full(len(true_indices), frequencies.argmax())
    return LabelledPredictions(true_indices, predicted_indices, probabilities, support[true_indices])


def _compute_fold_metrics(batches: Sequence[LabelledPredictions]) -> FoldMetrics:
    totals = sum((batch.compute_totals() for batch in batches), MetricTotals())
    return FoldMetrics(totals.row_count, totals.accuracy, totals.log_loss)
