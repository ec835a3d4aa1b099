"""Comparison of the predictions and metrics of two models on the same rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.formatting import format_count
from nbspec.common.types import Class, Indices
from nbspec.data.batch import Batch, ColumnIndex, ReadRequest
from nbspec.data.cells import to_text
from nbspec.data.columns import Column, as_column, get_cell
from nbspec.data.sources import DataSource, iter_batches, map_batches
from nbspec.data.spooling import spool_data
from nbspec.engine.model import get_predictor
from nbspec.engine.predictor import BatchPredictions
from nbspec.errors import quote_value
from nbspec.fitting.labelled_batches import LabelReader
from nbspec.review.diff.class_matching import match_classes
from nbspec.review.diff.rare_names import RareNames
from nbspec.review.diff.result import BeforeAfter, ChangedRow, PredictionChange, PredictionComparison
from nbspec.review.evaluate.predictions import MetricTotals
from nbspec.review.optional_columns import add_optional_column
from nbspec.spec import Spec

_ABSTAINED, _INVALID = -1, -2
_TRANSITIONS_PER_EXAMPLE = 20

Transition = tuple[int, int]
"""A row's old and new predictions, each an index in the union of classes, `_ABSTAINED` or `_INVALID`."""


def compare_predictions(
    old: Spec,
    new: Spec,
    data: DataSource,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    max_examples: int,
    account: Account,
    rare_names: Collection[RareNames],
) -> PredictionComparison:
    """Score `data` with both models. Labels, weights and `input` settings follow `new`.

    A row that only one model can score is a changed prediction, and a misclassification by the other model.
    A row that neither can score raises DataError. Each batch is also added to `rare_names`.
    """
    comparer = _PredictionComparer(old, new, max_examples)
    reader, columns = comparer.label_reader, set(comparer.columns)
    rare_names = [names for names in rare_names if columns.issuperset(names.feature.columns)]
    arguments = [("y", reader.target, y), ("sample_weight", reader.weight_column, sample_weight)]
    extra_columns = {name: as_column(values, key) for key, name, values in arguments if values is not None}
    with spool_data(data) as source:  # the columns are probed before the rows are read
        request = comparer.build_request(source, extra_columns, account)
        layouts = [ColumnIndex(comparer.columns)]
        batches = iter_batches(source, request, account, layouts=layouts, extra_columns=extra_columns)
        with map_batches(comparer.score_batch, batches, account) as results:
            for scores in results:
                comparer.add_scores(scores)
                for names in rare_names:
                    names.add_batch(scores.batch)
    if account.unlabelled_row_count:
        account.warnings.append(
            f"{format_count(account.unlabelled_row_count, 'row')} with no label left unmeasured"
        )
    return comparer.build_result()


@dataclass(frozen=True)
class _PairedScores:
    """One batch under both models. `predicted_indices` is (2, rows), coded as in a `Transition`."""

    batch: Batch
    sides: list[BatchPredictions]
    predicted_indices: Indices
    totals: list[MetricTotals]


class _PredictionComparer:
    """Scores batches with two models on any thread, and accumulates their differences on one."""

    def __init__(self, old: Spec, new: Spec, max_examples: int) -> None:
        self.predictors = [get_predictor(spec.compile()) for spec in (old, new)]
        self.max_examples = max_examples
        self.classes, old_indices = match_classes(old.parameters.classes, new.parameters.classes)
        self.union_indices = [np.array(old_indices), np.arange(len(new.parameters.classes))]
        self.columns = tuple(dict.fromkeys(new.compile().columns + old.compile().columns))
        self.targets = list(dict.fromkeys(filter(None, (new.declaration.target, old.declaration.target))))
        self.label_reader = LabelReader((new if new.declaration.target else old).declaration, self.classes)
        self.is_labelled = False
        self.row_count = 0
        self.transition_counts: Counter[Transition] = Counter()
        self.examples: dict[Transition, list[ChangedRow]] = defaultdict(list)
        self.totals = [MetricTotals(), MetricTotals()]

    def build_request(
        self, data: DataSource, extra_columns: Mapping[str, Column], account: Account
    ) -> ReadRequest:
        """Return a request for both models' columns, with the labels and weights if `data` has them."""
        old, new = (predictor.plan.request for predictor in self.predictors)
        numeric = old.numeric | new.numeric
        request = ReadRequest(self.columns, numeric, (old.levels | new.levels) - numeric, new.settings)
        if (target := self.label_reader.target) not in extra_columns:
            if len(self.targets) != 1:
                if self.targets:
                    account.notes.append("the two specs have different targets, so neither is measured")
                return request
            if not (labelled := add_optional_column(data, request, target)):
                account.notes.append(
                    f"there is no column {quote_value(target)}, so neither model is measured"
                )
                return request
            request = labelled
        self.is_labelled = True
        if (weight := self.label_reader.declaration.sample_weight) and weight not in extra_columns:
            if weighted := add_optional_column(data, request, weight, is_numeric=True):
                return weighted
            account.notes.append(f"there is no column {quote_value(weight)}, so every row has a weight of 1")
        return request

    def score_batch(self, batch: Batch, account: Account) -> _PairedScores:
        sides = [predictor.score_batch(batch, collect_all_errors=True) for predictor in self.predictors]
        if invalid_in_both := sides[0].errors.keys() & sides[1].errors.keys():
            raise sides[1].errors[min(invalid_in_both)]
        predicted_indices = np.empty((2, len(batch)), np.intp)
        for predicted, side, union_indices in zip(predicted_indices, sides, self.union_indices, strict=True):
            predicted[:] = np.append(union_indices, _ABSTAINED)[side.predicted_indices]
            predicted[list(side.errors)] = _INVALID
        account.add(replace(sides[1].account, invalid_row_count=0))
        totals = list(self._iter_totals(batch, sides, predicted_indices, account)) if self.is_labelled else []
        account.rows = len(batch)  # scoring and `read_labels` have both counted the rows
        return _PairedScores(batch, sides, predicted_indices, totals)

    def add_scores(self, scores: _PairedScores) -> None:
        self.row_count += len(scores.batch)
        for side, totals in enumerate(scores.totals):
            self.totals[side] += totals
        rows = np.flatnonzero(scores.predicted_indices[0] != scores.predicted_indices[1])
        before, after = scores.predicted_indices[:, rows] - _INVALID
        codes = before * (len(self.classes) - _INVALID) + after
        groups = np.array(np.unique(codes, return_index=True, return_counts=True))
        # In descending order of count, because only a limited number of transitions keep examples.
        for code, first, count in groups.T[np.argsort(-groups[2], kind="stable")].tolist():
            transition = (int(before[first]) + _INVALID, int(after[first]) + _INVALID)
            self.transition_counts[transition] += count
            if (
                transition in self.examples
                or len(self.examples) < _TRANSITIONS_PER_EXAMPLE * self.max_examples
            ):
                examples = self.examples[transition]
                example_rows = rows[codes == code][: self.max_examples - len(examples)]
                examples += [self._build_example(scores, row, transition) for row in example_rows.tolist()]

    def build_result(self) -> PredictionComparison:
        """Return the comparison. Its examples are taken round-robin from the most frequent transitions."""
        counts = self.transition_counts
        transitions = sorted(counts, key=lambda transition: (-counts[transition], transition))
        examples = chain.from_iterable(zip_longest(*(self.examples.get(key, []) for key in transitions)))
        old, new = self.totals
        return PredictionComparison(
            self.row_count,
            counts.total(),
            tuple(PredictionChange(*self._decode_transition(key), counts[key]) for key in transitions),
            tuple(islice(filter(None, examples), self.max_examples)),
            new.row_count,
            BeforeAfter(old.accuracy, new.accuracy) if new.row_count else None,
            BeforeAfter(old.log_loss, new.log_loss) if new.row_count else None,
        )

    def _iter_totals(
        self, batch: Batch, sides: list[BatchPredictions], predicted_indices: Indices, account: Account
    ) -> Iterator[MetricTotals]:
        labelled = self.label_reader.read_labels(batch, account)
        if not labelled.labels:
            return
        rows = np.arange(len(batch))
        if labelled.batch is not batch:
            rows = np.searchsorted(batch.row_indices, labelled.batch.row_indices)
        true_indices = labelled.encode_labels(self.classes)
        for side, union_indices, predicted in zip(sides, self.union_indices, predicted_indices, strict=True):
            model_indices = np.full(len(self.classes), -1)  # -1 for a class that this model lacks
            model_indices[union_indices] = np.arange(len(union_indices))
            probabilities = np.fmax(side.probabilities[model_indices[true_indices], rows], 0)  # NaN to 0
            probabilities[model_indices[true_indices] < 0] = 0
            yield MetricTotals.from_rows(predicted[rows] == true_indices, probabilities, labelled.weights)

    def _build_example(self, scores: _PairedScores, row: int, transition: Transition) -> ChangedRow:
        def get_text(column: str) -> str | None:
            return to_text(get_cell(scores.batch.get_column(column), row))

        location = scores.batch.build_error(row, "")
        probabilities = (
            None if (index := side.predicted_indices[row]) < 0 else float(side.probabilities[index, row])
            for side in scores.sides
        )
        return ChangedRow(
            location.file,
            location.line,
            location.row,
            *self._decode_transition(transition),
            BeforeAfter(*probabilities),
            get_text(self.label_reader.target) if self.is_labelled else None,
            {column: get_text(column) for column in self.columns},
        )

    def _decode_transition(self, transition: Transition) -> tuple[Class | None, Class | None, str | None]:
        """Return the old class, the new class, and the side on which the row is invalid."""
        before, after = (self.classes[index] if index >= 0 else None for index in transition)
        return (
            before,
            after,
            ("before", "after")[transition.index(_INVALID)] if _INVALID in transition else None,
        )
