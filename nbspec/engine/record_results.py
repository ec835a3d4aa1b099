"""Scores independent records, as a service receives them: an invalid record affects no other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

import numpy as np

from nbspec.common.parallel import limit_blas_threads
from nbspec.common.types import Class, Indices
from nbspec.data.batch import Batch
from nbspec.data.columns import factorize_column
from nbspec.data.memory import from_records
from nbspec.engine.inputs import CategoricalInput
from nbspec.engine.predictor import Predictor
from nbspec.engine.record_scorer import Record, RecordScorer, compute_softmax, find_argmax
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.tokens import TokenInput
from nbspec.errors import DataError, ErrorCode

_MAX_FAST_PATH_RECORDS = 64  # above this, one batch is faster than a loop over the records


class RecordResult(TypedDict):
    """The result of one record. If `error` is not None, the other values are None.

    `prediction` is also None if no class reaches its threshold. `unseen_count` is the number of features
    whose level, or every token, the model does not know.
    """

    prediction: Class | None
    probabilities: dict[Class, float] | None
    unseen_count: int | None
    error: str | None


class RecordResultBuilder:
    """Implements `Model.score_records`."""

    def __init__(self, predictor: Predictor, record_scorer: RecordScorer, classes: tuple[Class, ...]) -> None:
        self._predictor, self._record_scorer, self._classes = predictor, record_scorer, classes
        self._labels = (*classes, None)  # index -1 is no prediction
        inputs = (component.input for component in predictor.plan.components)
        self._vocabulary_inputs = list(
            dict.fromkeys(input for input in inputs if isinstance(input, CategoricalInput | TokenInput))
        )

    def score_records(self, records: Iterable[Record]) -> list[RecordResult]:
        if isinstance(records, Mapping | str | bytes) or hasattr(records, "columns"):
            raise DataError(
                f"`records` must be a list of mappings, not a {type(records).__name__}",
                code=ErrorCode.INVALID_SHAPE,
                hint="pass one record as [record], and a table or file to score_table",
            )
        records = list(records)
        results: list[RecordResult | None] = [None] * len(records)
        if len(records) <= _MAX_FAST_PATH_RECORDS:
            results = list(map(self._score_with_fast_path, records))
        pending = [index for index, result in enumerate(results) if result is None]
        if len(pending) > 1 and not self._predictor.plan.functions:  # a function must see each record alone
            with limit_blas_threads():
                batch_results = self._score_batch([records[index] for index in pending])
            for index, result in zip(pending, batch_results, strict=True):
                # An error is recomputed alone, because a column's dtype can change how it quotes the value.
                results[index] = None if result["error"] else result
        return [
            result or self._score_batch([record])[0] for result, record in zip(results, records, strict=True)
        ]

    def _score_with_fast_path(self, record: Record) -> RecordResult | None:
        if (scores := self._record_scorer.compute_scores(record)) is None:
            return None
        if self._predictor.thresholds is None:
            class_index = find_argmax(scores)
        else:
            collector = RowErrorCollector(Batch(range(1), {}))
            class_index = int(self._predictor.predict_class_indices(np.array(scores)[:, None], collector)[0])
        unseen_count = sum(
            [input.is_unseen(record.get(input.columns[0])) for input in self._vocabulary_inputs]
        )
        return self._build_result(class_index, compute_softmax(scores), unseen_count)

    def _score_batch(self, records: Sequence[Record]) -> list[RecordResult]:
        """Score `records` with the plan. If they do not form a batch, each half is scored separately."""
        plan = self._predictor.plan
        try:
            batch = from_records(records, plan.request.columns, allow_missing_columns=True)
            blocks = plan.split_block(plan.build_block(batch, records))
        except DataError as error:
            if len(records) == 1:
                return [_build_error_result(error)]
            middle = len(records) // 2
            return self._score_batch(records[:middle]) + self._score_batch(records[middle:])
        results: list[RecordResult] = []
        for block in blocks:
            scored = self._predictor.score_block(block, collect_all_errors=True)
            start = len(results)
            results += map(
                self._build_result,
                scored.predicted_indices.tolist(),
                scored.compute_probabilities().T.tolist(),
                self._count_unseen(block.batch).tolist(),
            )
            for row, row_error in scored.errors.items():
                results[start + row] = _build_error_result(row_error)
        return results

    def _count_unseen(self, batch: Batch) -> Indices:
        counts, collector = np.zeros(len(batch), np.intp), RowErrorCollector(batch)
        for input in self._vocabulary_inputs:
            codes, cells = factorize_column(batch.get_column(input.columns[0]))
            is_unseen = collector.parse_distinct_cells(input.is_unseen, cells, codes, input.columns[0])
            counts += np.array(is_unseen, bool).take(codes)
        return counts

    def _build_result(self, class_index: int, probabilities: list[float], unseen_count: int) -> RecordResult:
        return {
            "prediction": self._labels[class_index],
            "probabilities": dict(zip(self._classes, probabilities)),  # noqa: B905
            "unseen_count": unseen_count,
            "error": None,
        }


def _build_error_result(error: DataError) -> RecordResult:
    return {"prediction": None, "probabilities": None, "unseen_count": None, "error": error.reason}
