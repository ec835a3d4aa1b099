"""Computing sufficient statistics per batch, merging them, and converting the total to a fit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from nbspec.common.types import Class, Floats
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import FeatureStatistics, Fitted
from nbspec.engine.readers import create_reader, group_inputs
from nbspec.engine.readers.reader import Reader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, ErrorCode, quote_value
from nbspec.families import FAMILIES
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.family import Family
from nbspec.families.feature import Feature
from nbspec.families.statistics import (
    MAX_CELLS,
    NamedTable,
    Statistics,
    get_vectors,
    map_vectors,
    select_classes,
    subtract_with_tolerance,
)
from nbspec.families.token_pruning import retain_stored_tokens
from nbspec.fitting.labelled_batches import LabelledBatch, LabelReader
from nbspec.fitting.labels import Label, infer_classes, match_stored_classes

MAX_LEVELS = 1_000_000


@dataclass(frozen=True)
class SufficientStatistics:
    """The statistics of a set of rows. The last axis of every array follows `labels`.

    Attributes:
        labels: The distinct labels.
        rows: The total row weight of each label, of shape (labels,).
        groups: The statistics of each feature group of the accumulator.
    """

    labels: tuple[Label, ...]
    rows: Floats
    groups: tuple[Statistics, ...]

    def reindex_classes(self, labels: tuple[Label, ...], indices: list[int]) -> "SufficientStatistics":
        """Return the statistics at `indices` under new `labels`. Index -1 gives a label with no rows."""
        select = partial(select_classes, positions=indices)
        groups = tuple(map_vectors(group, select) for group in self.groups)
        return SufficientStatistics(labels, select(self.rows), groups)

    def select_labels(self, labels: tuple[Label, ...]) -> "SufficientStatistics":
        """Return the statistics of `labels`, in that order. An absent label has no rows."""
        indices = {label: index for index, label in enumerate(self.labels)}
        return self.reindex_classes(labels, [indices.get(label, -1) for label in labels])


@dataclass(frozen=True)
class _FeatureGroup:
    """Features of one family that share a reader."""

    family: Family[Any]
    features: list[Feature]
    reader: Reader

    def split_statistics(self, statistics: Statistics, rows: Floats) -> list[FeatureStatistics]:
        by_feature = self.family.split_statistics(self.features, statistics, rows)
        return [FeatureStatistics(*pair) for pair in zip(self.features, by_feature, strict=True)]


class StatisticsAccumulator:
    """Computes and merges the statistics of a declaration's learned features. Picklable and thread-safe."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self.label_reader = LabelReader(declaration)
        features = declaration.learned_features
        self.inputs = [FAMILIES[feature.type].build_input(feature) for feature in features]
        self._groups = [
            _FeatureGroup(
                FAMILIES[features[indices[0]].type],
                [features[index] for index in indices],
                create_reader([self.inputs[index] for index in indices]),
            )
            for indices in group_inputs(self.inputs, [feature.type for feature in features])
        ]
        self.sparse_width = sum(
            len(group.reader.columns) for group in self._groups if not group.reader.keeps_sparse
        )

    @np.errstate(all="ignore")
    def accumulate_batch(
        self, labelled: LabelledBatch, errors: RowErrorCollector | None = None
    ) -> SufficientStatistics | None:
        """Return one batch's statistics, or None if it has no rows. Raises DataError for an invalid row.

        `errors` is a collector for `labelled.batch`, if the caller needs what the readers report.
        """
        if not labelled.labels:
            return None
        aggregator = ClassAggregator(labelled.codes, len(labelled.labels), labelled.weights)
        errors = errors or RowErrorCollector(labelled.batch)
        groups = tuple(
            group.family.compute_statistics(group.reader, errors, aggregator) for group in self._groups
        )
        errors.raise_first_error()
        return SufficientStatistics(labelled.labels, aggregator.rows, groups)

    def merge_all(self, items: Iterable[SufficientStatistics | None]) -> SufficientStatistics | None:
        """Merge by pairwise summation, which limits rounding error and copies of a growing vocabulary."""
        stack: list[tuple[int, SufficientStatistics]] = []
        for statistics in filter(None, items):
            leaf_count = 1
            while stack and stack[-1][0] == leaf_count:
                leaf_count, statistics = 2 * leaf_count, self._merge_pair(stack.pop()[1], statistics)
            stack.append((leaf_count, statistics))
        subtotals = [statistics for _, statistics in reversed(stack)]
        return reduce(lambda right, left: self._merge_pair(left, right), subtotals) if stack else None

    def subtract_statistics(
        self, total: SufficientStatistics, subset: SufficientStatistics
    ) -> SufficientStatistics | None:
        """Return the statistics of the rows outside `subset`, or None if rounding error hides them.

        Both arguments have the same labels.
        """
        differences = [
            group.family.subtract_statistics(*pair)
            for group, *pair in zip(self._groups, total.groups, subset.groups, strict=True)
        ]
        groups = tuple(difference for difference in differences if difference is not None)
        if len(groups) < len(differences):
            return None
        return SufficientStatistics(total.labels, subtract_with_tolerance(total.rows, subset.rows), groups)

    def build_fitted(self, total: SufficientStatistics, stored: Fitted | None = None) -> Fitted:
        """Convert the statistics of all rows to a fit without calibration.

        `stored` is the fit that these rows will be added to or removed from. Labels then take the spelling
        of its classes, and its tokens are exempt from pruning.
        """
        declaration = self.declaration
        if stored and not declaration.classes:
            label_classes = match_stored_classes(total.labels, stored.classes)
        else:
            label_classes = infer_classes(total.labels)
        classes = declaration.classes or tuple(sorted(set(label_classes)))
        total = self._merge_labels_by_class(total, label_classes, classes)
        self._validate_table_sizes(total, len(classes))
        by_name = {}
        for group, statistics in zip(self._groups, total.groups, strict=True):
            if stored and (feature := group.features[0]).tokens:
                statistics = retain_stored_tokens(statistics, stored.features[feature.name].statistics)
            entries = group.split_statistics(statistics, total.rows)
            by_name.update({entry.feature.name: entry for entry in entries})
            if not _is_finite(statistics):
                entry = next((entry for entry in entries if not _is_finite(entry.statistics)), entries[0])
                name = quote_value(entry.feature.name)
                raise _build_limit_error(
                    f"the values of {name} are too large to sum in float64", "rescale its column"
                )
        if not np.isfinite(sum(total.rows.tolist())):
            raise _build_limit_error("the weights are too large to sum in float64", "rescale them")
        features = {feature.name: by_name[feature.name] for feature in declaration.learned_features}
        return Fitted(declaration.statistics_settings, classes, total.rows, features)

    @np.errstate(all="ignore")
    def _merge_pair(self, left: SufficientStatistics, right: SufficientStatistics) -> SufficientStatistics:
        if left.labels != right.labels:
            labels = tuple(dict.fromkeys(left.labels + right.labels))
            self.label_reader.validate_labels(labels)
            self._validate_table_sizes(left, len(labels))
            left, right = left.select_labels(labels), right.select_labels(labels)
        groups = tuple(
            group.family.merge_statistics(*pair)
            for group, *pair in zip(self._groups, left.groups, right.groups, strict=True)
        )
        total = SufficientStatistics(left.labels, left.rows + right.rows, groups)
        self._validate_table_sizes(total, len(total.labels))
        return total

    def _merge_labels_by_class(
        self, total: SufficientStatistics, label_classes: Sequence[Class], classes: tuple[Class, ...]
    ) -> SufficientStatistics:
        """Return the statistics with one label per class. A class may have several, such as 7 and 7.0."""
        layers: list[dict[Class, int]] = []  # layer n holds the index of each class's n-th label
        label_counts: Counter[Class] = Counter()
        for index, name in enumerate(label_classes):
            if label_counts[name] == len(layers):
                layers.append({})
            layers[label_counts[name]][name] = index
            label_counts[name] += 1
        labels = tuple(map(Label.from_class, classes))
        return reduce(
            self._merge_pair,
            (total.reindex_classes(labels, [layer.get(name, -1) for name in classes]) for layer in layers),
        )

    def _validate_table_sizes(self, total: SufficientStatistics, class_count: int) -> None:
        """Raise DataError if a feature has too many levels or tokens for `class_count` classes."""
        for group, statistics in zip(self._groups, total.groups, strict=True):
            limit, noun, hint = MAX_CELLS // class_count, "tokens", "lower `max_ngram`"
            if not group.features[0].tokens:
                limit, noun = min(MAX_LEVELS, limit), "levels"
                hint = "remove an ID, give a number `edges`, or read text as `tokens`"
            if len(get_table_names(statistics)) > limit:  # the group's table holds those of all its features
                for entry in group.split_statistics(statistics, total.rows):
                    if len(get_table_names(entry.statistics)) > limit:
                        name = quote_value(entry.feature.name)
                        raise _build_limit_error(f"{name} has more than {limit:,} {noun}", hint)


@lru_cache(maxsize=2)
def get_accumulator(declaration: Declaration) -> StatisticsAccumulator:
    """Return a cached accumulator. Building its readers can cost more than a small update."""
    return StatisticsAccumulator(declaration)


def get_table_names(statistics: Statistics) -> tuple[str, ...]:
    """Return the levels, tokens or columns of the largest table in `statistics`, if it has a table."""
    tables = (table for table in statistics.values() if isinstance(table, NamedTable))
    return max((table.names for table in tables), key=len, default=())


def _build_limit_error(message: str, hint: str) -> DataError:
    return DataError(message, code=ErrorCode.LIMIT_EXCEEDED, hint=hint)


def _is_finite(statistics: Statistics) -> bool:
    return all(np.isfinite(get_vectors(value)).all() for value in statistics.values())
