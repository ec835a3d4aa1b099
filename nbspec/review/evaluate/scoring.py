"""Scoring labelled rows, with a stored fit or with the fits of cross-validation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account, map_tasks
from nbspec.common.types import Class
from nbspec.data.batch import LazyBatch
from nbspec.data.cells import to_level
from nbspec.data.sources import DataSource, map_batches
from nbspec.definition.declaration import Declaration
from nbspec.engine.inputs import CategoricalInput, Input
from nbspec.engine.model import Model, get_predictor
from nbspec.errors import ErrorCode, SpecError
from nbspec.families import FAMILIES
from nbspec.fitting.accumulator import StatisticsAccumulator
from nbspec.fitting.fit import build_no_rows_error
from nbspec.fitting.labelled_batches import LabelledBatch, LabelReader
from nbspec.review.evaluate.folds import iter_fold_fits
from nbspec.review.evaluate.groups import GroupColumn, read_group_column
from nbspec.review.evaluate.predictions import LabelledPredictions
from nbspec.spec import Spec


@dataclass(frozen=True, eq=False)
class LabelledData:
    """The arguments of `evaluate` that define the rows. `declaration` defines their labels and weights."""

    declaration: Declaration
    data: DataSource
    y: ArrayLike | None
    sample_weight: ArrayLike | None
    fold_count: int | None
    seed: int


@dataclass(frozen=True, eq=False)
class ScoredData:
    """The non-empty batches of each fold, or of one split. `group_columns` is parallel to `batches`."""

    classes: tuple[Class, ...]
    splits: list[list[LabelledPredictions]] = field(default_factory=list)
    group_columns: list[GroupColumn] = field(default_factory=list)

    @property
    def batches(self) -> list[LabelledPredictions]:
        return list(chain.from_iterable(self.splits))

    def add_split(self, results: Iterable[tuple[LabelledPredictions, GroupColumn | None]]) -> None:
        non_empty = [result for result in results if len(result[0])]
        self.splits.append([predictions for predictions, _ in non_empty])
        self.group_columns.extend(column for _, column in non_empty if column)


def score_labelled_data(
    spec: Spec,
    labelled: LabelledData,
    account: Account,
    by: str | None = None,
    classes: tuple[Class, ...] | None = None,
) -> ScoredData:
    """Return the predictions of `spec` for the rows that have a label and a weight > 0.

    Args:
        spec: The model or, with `labelled.fold_count`, the declaration to fit.
        labelled: The rows.
        account: Receives row counts and warnings.
        by: A column to read for grouping.
        classes: The classes of the result, if they are those of another model.
    """
    if labelled.fold_count:
        return _cross_validate(spec, labelled, account, by, classes)
    model = spec.compile()
    scored = ScoredData(classes or model.classes)
    reader = LabelReader(labelled.declaration, scored.classes)
    inputs = [component.input for component in model.term.components]
    batches = _iter_batches(reader, labelled, inputs, by, account, get_predictor(model).plan.sparse_width)
    score_batch = _build_batch_scorer(model, scored.classes, by)
    with map_batches(
        lambda batch, task: score_batch(reader.read_labels(batch, task), task), batches, account
    ) as results:
        scored.add_split(results)
    if not scored.batches:
        raise build_no_rows_error(account, "measure")
    return scored


def _cross_validate(
    spec: Spec, labelled: LabelledData, account: Account, by: str | None, classes: tuple[Class, ...] | None
) -> ScoredData:
    assert labelled.fold_count
    declaration = spec.declaration
    for key in ("target", "relabel", "sample_weight"):
        if declaration.get_setting(key) != labelled.declaration.get_setting(key):
            message = f"the two specs differ in `{key}`, so they cannot be cross-validated on the same folds"
            raise SpecError(
                message, code=ErrorCode.INVALID_OPTION, hint="compare their fits on held-out rows"
            )
    reader = LabelReader(labelled.declaration)
    inputs = [FAMILIES[feature.type].build_input(feature) for feature in declaration.features]
    width = StatisticsAccumulator(declaration).sparse_width
    with map_batches(
        reader.read_labels, _iter_batches(reader, labelled, inputs, by, account, width), account
    ) as results:
        batches = [batch for batch in results if len(batch.codes)]
    if not batches:
        raise build_no_rows_error(account, "measure")
    labels = tuple(dict.fromkeys(label for batch in batches for label in batch.labels))
    scored = ScoredData(classes or reader.resolve_classes(labels))
    for fitted, held_out in iter_fold_fits(
        spec, batches, scored.classes, labelled.fold_count, labelled.seed, account
    ):
        with map_tasks(
            _build_batch_scorer(fitted.compile(), scored.classes, by), held_out, account
        ) as predictions:
            scored.add_split(predictions)
    return scored


def _iter_batches(
    reader: LabelReader,
    labelled: LabelledData,
    inputs: Sequence[Input],
    by: str | None,
    account: Account,
    sparse_width: int,
) -> Iterable[LazyBatch]:
    if by:
        inputs = [*inputs, CategoricalInput(feature=by, columns=(by,))]
    return reader.iter_lazy_batches(
        labelled.data, labelled.y, labelled.sample_weight, inputs, account, sparse_width
    )


def _build_batch_scorer(
    model: Model, classes: tuple[Class, ...], by: str | None
) -> Callable[[LabelledBatch, Account], tuple[LabelledPredictions, GroupColumn | None]]:
    """Return a function that scores over `classes`. A class that `model` lacks gets probability 0."""
    indices_by_level = {to_level(name): index for index, name in enumerate(classes)}
    class_indices = np.array([indices_by_level.get(to_level(name), -1) for name in model.classes])
    if (class_indices < 0).all():
        raise SpecError("the two specs have no class in common", code=ErrorCode.INVALID_OPTION)
    dtype = np.min_scalar_type(-len(classes) - 1)

    def score_batch(
        labelled: LabelledBatch, account: Account
    ) -> tuple[LabelledPredictions, GroupColumn | None]:
        scored = get_predictor(model).score_batch(labelled.batch)
        account.add(replace(scored.account, rows=0))  # `read_labels` has counted the rows
        probabilities, predicted_indices = scored.probabilities, scored.predicted_indices
        if model.classes != classes:
            padded = np.zeros((len(classes) + 1, len(labelled.codes)))  # index -1 discards a removed class
            padded[class_indices] = probabilities
            probabilities, predicted_indices = padded[:-1], np.append(class_indices, -1)[predicted_indices]
        true_indices = labelled.encode_labels(classes).astype(dtype)
        predictions = LabelledPredictions(
            true_indices, predicted_indices.astype(dtype), probabilities, labelled.weights
        )
        return predictions, read_group_column(labelled.batch, by) if by else None

    return score_batch
