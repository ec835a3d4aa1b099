"""Predictions with per-row errors and run statistics, for callers that process batches themselves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch
from nbspec.engine import decision
from nbspec.engine.plan import Block, Plan
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import InputValues
from nbspec.errors import DataError, ErrorCode, SpecError


@dataclass(frozen=True)
class BlockScores:
    """A scored block.

    Attributes:
        block: The rows, and the scores of the plan's functions.
        scores: Shape (classes, rows), with 0 in invalid rows.
        predicted_indices: Each row's class index, or -1 for an invalid row or no prediction.
        errors: The error of each invalid row, by index in the block.
        values: The values that each of the plan's steps read, if they were kept.
    """

    block: Block
    scores: Floats
    predicted_indices: Indices
    errors: dict[int, DataError]
    values: Sequence[InputValues]

    @np.errstate(all="ignore")
    def compute_probabilities(self) -> Floats:
        """Return probabilities of shape (classes, rows), with NaN in invalid rows."""
        probabilities = decision.compute_probabilities(
            self.scores.copy(), RowErrorCollector(self.block.batch)
        )
        probabilities[:, list(self.errors)] = np.nan
        return probabilities


@dataclass(frozen=True)
class BatchPredictions:
    """A scored batch.

    Attributes:
        probabilities: Shape (classes, rows), with NaN in invalid rows.
        predicted_indices: Each row's class index, or -1 for an invalid row or no prediction.
        errors: The error of each invalid row, by index in the batch.
        account: The batch's row, missing and unseen counts.
    """

    probabilities: Floats
    predicted_indices: Indices
    errors: dict[int, DataError]
    account: Account


@dataclass(frozen=True, eq=False)
class Predictor:
    """A plan and its decision rule. `thresholds` has shape (classes,), with NaN for no threshold."""

    plan: Plan
    thresholds: Floats | None = None

    def predict_class_indices(self, scores: Floats, collector: RowErrorCollector) -> Indices:
        """Return each row's class index, or -1 for no prediction, from scores of shape (classes, rows)."""
        return decision.predict_class_indices(scores, collector, self.thresholds)

    def score_block(
        self,
        block: Block,
        account: Account | None = None,
        collect_all_errors: bool = False,
        keep_values: bool = False,
    ) -> BlockScores:
        """Score one block on the calling thread.

        Args:
            block: A block from the plan's `split_block` or `iter_lazy_blocks`.
            account: Receives the row, missing and unseen counts.
            collect_all_errors: Return the errors of invalid rows. If False, the first one raises.
            keep_values: Return the values that were read, which an explanation needs.
        """
        collector = RowErrorCollector(block.batch, account, collect_all_errors)
        values = self.plan.read_values(block.batch, collector) if keep_values else []
        scores, predicted_indices = self.plan.score_block(
            block,
            lambda scores, _: (scores, self.predict_class_indices(scores, collector)),
            collector,
            values,
        )
        errors = collector.build_errors()
        scores[:, list(errors)], predicted_indices[list(errors)] = 0, -1
        if account:
            account.rows += len(block.batch)
            account.invalid_row_count += len(errors)
        return BlockScores(block, scores, predicted_indices, errors, values)

    def score_batch(self, batch: Batch, collect_all_errors: bool = False) -> BatchPredictions:
        """Score a batch of any size on the calling thread. `collect_all_errors` is as in `score_block`."""
        if self.plan.functions:
            raise SpecError(
                "a function term cannot score in batches",
                code=ErrorCode.UNSUPPORTED_FEATURE,
                hint="use predict_proba",
            )
        probabilities = np.empty((len(self.plan.constant), len(batch)))
        predicted_indices = np.empty(len(batch), np.intp)
        account, errors, start = Account(), {}, 0
        for block in self.plan.split_block(Block(batch)):
            scored = self.score_block(block, account, collect_all_errors)
            errors.update({start + row: error for row, error in scored.errors.items()})
            rows = slice(start, start := start + len(block.batch))
            probabilities[:, rows] = scored.compute_probabilities()
            predicted_indices[rows] = scored.predicted_indices
        return BatchPredictions(probabilities, predicted_indices, errors, account)
