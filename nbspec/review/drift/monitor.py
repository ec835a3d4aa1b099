"""One streaming pass that scores the data and summarises the values that the model reads."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from operator import add

import numpy as np

from nbspec.common.account import Account, map_tasks
from nbspec.common.formatting import format_values
from nbspec.common.types import Floats, format_key
from nbspec.data.sources import DataSource
from nbspec.data.spooling import spool_data
from nbspec.engine.domains import NON_NEGATIVE
from nbspec.engine.inputs import NumericInput
from nbspec.engine.model import get_predictor
from nbspec.engine.plan import Block, LazyBlocks, Plan
from nbspec.engine.predictor import Predictor
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, ErrorCode, NbspecError, SpecError, quote_value
from nbspec.review.drift.features import compare_features
from nbspec.review.drift.result import ClassDrift, DriftReport
from nbspec.review.drift.summaries import Moments, Summary, summarize_step
from nbspec.review.optional_columns import add_optional_column
from nbspec.review.report.context import ReportContext
from nbspec.spec import Spec, collect_warnings


@dataclass(frozen=True, eq=False)
class _DataSummary:
    """`weight_sums` is (rows, Σw, Σw²), and `class_sums` the (probabilities, predictions) of each class."""

    weight_sums: Floats
    class_sums: Floats
    steps: list[list[Summary]]

    def __add__(self, other: "_DataSummary") -> "_DataSummary":
        steps = [list(map(add, *pair)) for pair in zip(self.steps, other.steps, strict=True)]
        return _DataSummary(self.weight_sums + other.weight_sums, self.class_sums + other.class_sums, steps)


def measure_drift(
    spec: Spec, data: DataSource, *, max_psi: float | None = None, account: Account | None = None
) -> DriftReport:
    """Compare `data` with the training distribution of each feature, as `nbspec drift` does.

    Args:
        spec: A fitted spec.
        data: The rows, as for `Model.predict`. The `sample_weight` column is optional.
        max_psi: The limit for the result's `passed` and `exceeded`.
        account: Receives row counts and warnings; without it, warnings go to `warnings`.
    """
    if max_psi is not None and not (isinstance(max_psi, Real) and 0 <= float(max_psi) < np.inf):
        raise NbspecError(
            f"`max_psi` must be a number >= 0, got {quote_value(max_psi)}", code=ErrorCode.INVALID_OPTION
        )
    model = spec.compile()
    if not spec.fitted:
        raise SpecError(
            "drift needs the row counts and missing rates under `fitted`, which a frozen spec does not have",
            code=ErrorCode.NOT_FITTED,
            hint="use the fitted spec that it was made from",
        )
    with collect_warnings(spec, account) as account:
        run_account = Account()  # the comparison needs the counts of this data alone
        total = _summarize_data(get_predictor(model), data, spec.declaration.sample_weight, run_account)
        account.add(run_account)
        row_count, weight, squared_weight = total.weight_sums.tolist()
        summaries = dict(_iter_feature_summaries(get_predictor(model).plan, total))
        features = compare_features(spec, summaries, run_account, weight, squared_weight / weight)
        if unmeasured := [name for name, drift in features.items() if drift.psi is None]:
            message = (
                f"the spec has no training distribution of {format_values(unmeasured)}, so there is no PSI"
            )
            if max_psi is not None:
                hint = "delete their given parameters and refit, or omit `max_psi`"
                raise NbspecError(message, code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint)
            account.warnings.append(message)
    shares = zip(spec.parameters.prior.tolist(), *(total.class_sums / weight).tolist(), strict=True)
    return DriftReport(
        ReportContext(spec).title,
        int(row_count),
        features,
        {format_key(name): ClassDrift(*values) for name, values in zip(model.classes, shares, strict=True)},
        max_psi,
    )


def _summarize_data(
    predictor: Predictor, data: DataSource, weight_column: str | None, account: Account
) -> _DataSummary:
    request, weight_reader = predictor.plan.request, None
    with ExitStack() as stack:
        if weight_column:
            data = stack.enter_context(spool_data(data))
            if weighted := add_optional_column(data, request, weight_column, is_numeric=True):
                input = NumericInput(
                    feature=weight_column, columns=(weight_column,), domain=NON_NEGATIVE, on_missing="error"
                )
                request, weight_reader = weighted, NumericReader([input])
            else:
                account.warnings.append(
                    f"the fit is weighted, but the data has no column {quote_value(weight_column)}"
                )
        tasks = predictor.plan.iter_lazy_blocks(data, request, account)
        with map_tasks(partial(_summarize_blocks, predictor, weight_reader), tasks, account) as results:
            summaries = (summary for task_summaries in results for summary in task_summaries)
            first = next(summaries, None)
            total = first and reduce(add, summaries, first)
    if not (total and total.weight_sums[1]):
        raise DataError("the data has no rows to compare", code=ErrorCode.NO_ROWS)
    return total


def _summarize_blocks(
    predictor: Predictor, weight_reader: NumericReader | None, parse_blocks: LazyBlocks, account: Account
) -> list[_DataSummary]:
    def summarize_block(block: Block) -> _DataSummary:
        batch, weights = block.batch, None
        if weight_reader:
            weights = weight_reader.read(batch, errors := RowErrorCollector(batch)).x[:, 0].astype(float)
            errors.raise_first_error()
        scored, row_weights = (
            predictor.score_block(block, account, keep_values=True),
            np.ones(len(batch)) if weights is None else weights,
        )
        predictions = np.bincount(scored.predicted_indices + 1, weights, len(scored.scores) + 1)[1:]
        return _DataSummary(
            np.array([len(batch), row_weights.sum(), row_weights @ row_weights]),
            np.array([scored.compute_probabilities() @ row_weights, predictions]),
            [
                summarize_step(step, values, batch, weights)
                for step, values in zip(predictor.plan.steps, scored.values, strict=True)
            ],
        )

    summaries = (summarize_block(block) for block in parse_blocks() if len(block.batch))
    first = next(summaries, None)
    return [reduce(add, summaries, first)] if first else []


def _iter_feature_summaries(plan: Plan, total: _DataSummary) -> Iterator[tuple[str, Summary]]:
    for step, summaries in zip(plan.steps, total.steps, strict=True):
        start = 0
        for index, component in enumerate(step.components):
            if isinstance(moments := summaries[0], Moments):
                yield (
                    component.name,
                    moments.select_columns(slice(start, start := start + component.input.value_count)),
                )
            else:
                yield component.name, summaries[index]
