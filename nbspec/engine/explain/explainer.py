"""Explains scored blocks from the values that the plan has already read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbspec.common.types import Class, Indices
from nbspec.engine.components import TermComponent
from nbspec.engine.decision import LOWEST_FLOAT, argmax_with_tolerance
from nbspec.engine.explain.contributions import (
    DENSE_CONTRIBUTIONS,
    ClassContrast,
    DenseContributions,
    SparseContributions,
)
from nbspec.engine.explain.explanation import ContributionLabels, Explanation
from nbspec.engine.forms import Linear
from nbspec.engine.plan import Plan
from nbspec.engine.predictor import BlockScores
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import CooMatrix, InputMatrix, InputValues


@dataclass(frozen=True)
class _Selection:
    """Some columns of the values of one step of the plan. `columns` is None for all of them."""

    step_index: int
    columns: slice | Indices | None

    def select_values(self, step_values: Sequence[InputValues]) -> InputValues:
        values = step_values[self.step_index]
        if self.columns is None:
            return values
        assert isinstance(values, InputMatrix)
        return values.select_columns(self.columns)


@dataclass(frozen=True)
class _DenseGroup:
    """The single-column components of one step."""

    selection: _Selection
    contributions: DenseContributions
    feature_indices: list[int]


@dataclass(frozen=True)
class _SparseGroup:
    """One component with tokens or several columns. `label_indices` has the label of each of those."""

    selection: _Selection
    contributions: SparseContributions
    feature_index: int
    label_indices: Indices


class Explainer:
    """Decomposes the scores of a plan that was built with `joint=False`.

    Attributes:
        labels: The name of everything that can contribute.
    """

    @np.errstate(all="ignore")
    def __init__(self, plan: Plan, classes: tuple[Class, ...]) -> None:
        self._plan, self._classes = plan, classes
        features = tuple(dict.fromkeys(plan.feature_names))
        self._feature_indices = {name: index for index, name in enumerate(features)}
        self._dense_groups: list[_DenseGroup] = []
        self._sparse_groups: list[_SparseGroup] = []
        item_indices: dict[tuple[int, str], int] = {}  # by feature index and token or column
        for component in plan.components:
            for name in _get_item_names(component) or ():
                item_indices.setdefault((self._feature_indices[component.name], name), len(item_indices))
        for step_index in range(len(plan.steps)):
            self._add_groups(step_index, item_indices)
        names = [*features, *(f"{features[index]}: {name}" for index, name in item_indices)]
        for group in self._sparse_groups:
            if group.contributions.scores_absence:
                names[group.feature_index] = f"{features[group.feature_index]}: (absent)"
        feature_indices = np.array([*range(len(features)), *(index for index, _ in item_indices)], np.intp)
        self.labels = ContributionLabels(features, tuple(names), feature_indices)

    def _add_groups(self, step_index: int, item_indices: dict[tuple[int, str], int]) -> None:
        step, start = self._plan.steps[step_index], 0
        dense_forms, dense_columns, dense_features = [], [], []
        for component, form in zip(step.components, step.forms, strict=True):
            feature_index = self._feature_indices[component.name]
            columns = slice(start, start := start + component.input.value_count)
            if (names := _get_item_names(component)) is None:
                dense_forms.append(form)
                dense_columns.append(columns.start)
                dense_features.append(feature_index)
                continue
            assert isinstance(form, Linear)
            selection = _Selection(step_index, columns if len(step.components) > 1 else None)
            label_indices = np.array([item_indices[feature_index, name] for name in names], np.intp)
            label_indices += len(self._feature_indices)
            self._sparse_groups.append(
                _SparseGroup(selection, SparseContributions(form), feature_index, label_indices)
            )
        if dense_forms:
            is_whole_step = len(dense_forms) == len(step.components)
            selection = _Selection(step_index, None if is_whole_step else np.array(dense_columns))
            contributions = DENSE_CONTRIBUTIONS.get_handler(dense_forms[0], step.components[0].name)(
                dense_forms
            )
            self._dense_groups.append(_DenseGroup(selection, contributions, dense_features))

    @np.errstate(all="ignore")
    def explain_block(self, scored: BlockScores, toward_index: int | None = None) -> Explanation:
        """Explain a block that was scored with `keep_values=True`.

        With `toward_index`, each row's log odds are of that class against the best other class.
        """
        contrast = self._select_contrast(scored, toward_index)
        # Contributions need a possible target class. Otherwise they are those of the reverse, negated.
        is_reversed = np.isneginf(scored.scores[toward_index]) if toward_index is not None else np.False_
        if not is_reversed.any():
            return self._explain_contrast(scored, contrast)
        pairs = np.array([contrast.target_indices, contrast.reference_indices])
        explanation = self._explain_contrast(
            scored, ClassContrast(*np.where(is_reversed, pairs[::-1], pairs))
        )
        signs, sparse = np.where(is_reversed, -1.0, 1.0), explanation.sparse
        return replace(
            explanation,
            class_indices=np.vstack([scored.predicted_indices, pairs]),
            prior=signs * explanation.prior,
            dense=signs * explanation.dense,
            sparse=replace(sparse, data=signs[sparse.rows] * sparse.data),
        )

    def _explain_contrast(self, scored: BlockScores, contrast: ClassContrast) -> Explanation:
        row_count = len(scored.predicted_indices)
        dense = np.zeros((len(self._feature_indices), row_count))
        sparse_matrices, sparse_shape = [], (row_count, len(self.labels.names))
        for dense_group in self._dense_groups if row_count else ():
            values = dense_group.selection.select_values(scored.values)
            contributions = dense_group.contributions.compute_contributions(values, contrast)
            for feature_index, row in zip(dense_group.feature_indices, contributions, strict=True):
                dense[feature_index] += row
        for group in self._sparse_groups if row_count else ():
            values = group.selection.select_values(scored.values)
            assert isinstance(values, InputMatrix)
            absent_total, items = group.contributions.compute_contributions(values, contrast)
            dense[group.feature_index] += absent_total
            label_indices = group.label_indices[items.columns]
            sparse_matrices.append(CooMatrix(items.rows, label_indices, items.data, sparse_shape))
        for function, scores in zip(self._plan.functions, scored.block.function_scores, strict=True):
            dense[self._feature_indices[function.name]] += contrast.compute_row_difference(scores)
        dense[:, list(scored.errors)] = 0  # invalid rows may hold NaN, which cannot be ranked
        class_indices = np.array(
            [scored.predicted_indices, contrast.target_indices, contrast.reference_indices]
        )
        prior = contrast.compute_difference(self._plan.constant[:, 0])
        if len(self._classes) == 1:  # there is no runner-up, and the prior is already certain
            class_indices[2], prior[:] = -1, np.inf
        sparse = _add_sparse_matrices(sparse_matrices, sparse_shape)
        return Explanation(self._classes, self.labels, class_indices, prior, dense, sparse)

    def _select_contrast(self, scored: BlockScores, toward_index: int | None) -> ClassContrast:
        """Contrast `toward_index`, the prediction or the most probable class with the best other class."""
        scores, target = scored.scores, scored.predicted_indices
        if toward_index is not None:
            target = np.full(len(target), toward_index)
        elif target.min(initial=0) < 0:
            target = np.where(target < 0, argmax_with_tolerance(scores, scores.max(axis=0)), target)
        if len(scores) <= 2:
            return ClassContrast(target, len(scores) - 1 - target)
        # Among impossible classes, prefer one that the row excludes to one that the prior excludes.
        other_scores = np.maximum(
            scores, np.where(self._plan.constant > -np.inf, LOWEST_FLOAT / 2, LOWEST_FLOAT)
        )
        other_scores[target, np.arange(len(target))] = -np.inf
        return ClassContrast(target, argmax_with_tolerance(other_scores, other_scores.max(axis=0)))


def _get_item_names(component: TermComponent) -> tuple[str, ...] | None:
    """Return the tokens or columns that contribute separately, or None if the component has one value."""
    if isinstance(component.input, TokenInput):
        return component.input.vocabulary
    is_vector_valued = isinstance(component.form, Linear) and component.input.value_count > 1
    return component.input.columns if is_vector_valued else None


def _add_sparse_matrices(matrices: list[CooMatrix], shape: tuple[int, int]) -> CooMatrix:
    if not matrices:
        return CooMatrix(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), shape)
    if len(matrices) == 1:
        return matrices[0]
    triples = ((matrix.rows, matrix.columns, matrix.data) for matrix in matrices)
    rows, columns, data = map(np.concatenate, zip(*triples, strict=True))
    return CooMatrix(rows, columns, data, shape).sum_duplicates()
