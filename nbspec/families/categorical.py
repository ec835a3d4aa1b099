"""Categorical: one of a set of levels or, with `edges`, of bins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from nbspec.common.types import Class, Floats, Indices, Mask
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import Table
from nbspec.engine.inputs import BinnedInput, CategoricalInput, TableInput
from nbspec.engine.readers.levels import CategoricalReader
from nbspec.engine.readers.numbers import BinnedReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import KeyPath, Problem, quote_value
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import CategoricalDistribution, convert_scores, normalize_columns
from nbspec.families.family import (
    EstimationContext,
    Family,
    FitContext,
    LearnedFeatures,
    is_within_rows,
    require_values,
)
from nbspec.families.feature import Feature
from nbspec.families.statistics import (
    ArrayOrTable,
    NamedTable,
    Parameters,
    Statistics,
    get_vectors,
    map_vectors,
    safe_divide,
)


class Categorical(Family[BinnedReader | CategoricalReader]):
    name = "categorical"
    parameter_keys = ("probability",)

    def has_levels(self, feature: Feature) -> bool:
        return feature.edges is None

    def build_input(self, feature: Feature) -> BinnedInput | CategoricalInput:
        return build_table_input(feature)

    def compute_statistics(
        self, reader: BinnedReader | CategoricalReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        if isinstance(reader, BinnedReader):
            return count_cells(reader.read(errors.batch, errors), reader.inputs, aggregator)
        codes, names = reader.read_with_vocabulary(errors.batch, errors)
        return {"counts": NamedTable(names, aggregator.count_codes(codes, len(names)))}

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        counts = statistics["counts"]
        if not isinstance(counts, NamedTable):
            yield from split_cells(counts, features)
            return
        row_indices: dict[int, dict[str, int]] = defaultdict(dict)
        for row_index in np.flatnonzero(counts.vectors.any(axis=1)).tolist():
            feature_index, level = counts.names[row_index]
            if level is not None or features[feature_index].on_missing == "level":
                row_indices[feature_index][level or ""] = row_index
        for level_rows in map(row_indices.__getitem__, range(len(features))):
            levels = tuple(sorted(level_rows))
            yield {"counts": NamedTable(levels, counts.vectors[[level_rows[level] for level in levels]])}

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Apply additive smoothing. An empty bin gets probability 1, so that it acts as an unseen level."""
        for feature, statistics in learned:
            counts = get_vectors(statistics["counts"])
            totals = counts.sum(axis=0)
            if not totals.all():
                require_values(feature, totals)
                context.warn_if_empty(feature, totals == 0, "all levels are equally likely there")
            is_used: Mask | None = None if feature.edges is None else counts.any(axis=1)
            size = len(counts) if is_used is None else np.count_nonzero(is_used)
            probability = safe_divide(counts + feature.alpha, totals + feature.alpha * size, 1 / size)
            if is_used is None:
                yield {"probability": NamedTable(statistics["counts"].names, probability)}
            else:
                yield {"probability": np.where(is_used[:, None], probability, 1.0)}

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        scores = get_scores(parameters)
        levels = scores.names if isinstance(scores, NamedTable) else ()
        return TermComponent(build_table_input(feature, levels), Table(get_vectors(scores)))

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> CategoricalDistribution:
        """Return the distribution of the counts, without corrections. Fixed `scores` are normalised."""
        if "probability" in parameters:
            table = parameters["probability"]
        else:
            table = map_vectors(parameters, convert_scores)["scores"]
        if isinstance(table, NamedTable):
            labels = build_table_input(feature, table.names).cell_labels
            return CategoricalDistribution(
                labels, table.vectors, parameter_table=NamedTable(labels, table.vectors)
            )
        labels = build_table_input(feature).cell_labels
        is_used, p = _find_used_bins(table, context.statistics.get(feature.name) if context else None)
        return CategoricalDistribution(labels, p, parameter_table=NamedTable(labels, p).filter_rows(is_used))

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        return is_within_rows(get_vectors(increment["counts"]).sum(axis=0), added_rows, total_rows)

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(get_vectors(statistics["counts"]).any())

    def validate_feature(self, feature: Feature, arrays: Statistics) -> Iterator[Problem]:
        return validate_edges(feature)

    def find_warnings(self, feature: Feature, classes: Sequence[Class]) -> Iterator[Problem]:
        table = (feature.fixed_parameters or {}).get("probability")
        if isinstance(table, NamedTable):
            for name, total in zip(classes, table.vectors.sum(axis=0), strict=True):
                if abs(total - 1) > 1e-6:
                    message = f"these levels sum to {total:.9g} for class {quote_value(name)}, not 1"
                    yield Problem(message, ("probability",), at_key=True)


def build_table_input(
    feature: Feature, levels: tuple[str, ...] = (), on_unseen: str | None = None
) -> BinnedInput | CategoricalInput:
    """Return the input of a categorical feature or an axis. `on_unseen` overrides the feature's setting."""
    if feature.edges is not None:
        return BinnedInput(**feature.numeric_arguments, edges=feature.edges)
    return CategoricalInput(
        **feature.input_arguments, levels=levels, on_unseen=on_unseen or feature.on_unseen
    )


def get_scores(parameters: Parameters) -> ArrayOrTable:
    """Return the table of a categorical or pair feature in log space."""
    return parameters["scores"] if "scores" in parameters else map_vectors(parameters, np.log)["probability"]


def count_cells(codes: Indices, inputs: Sequence[TableInput], aggregator: ClassAggregator) -> Statistics:
    """Count `codes`, of shape (inputs, rows). Each input's cells are followed by a row for no evidence."""
    offsets = np.cumsum([0, *(input.cell_count + 1 for input in inputs)])
    return {"counts": aggregator.count_codes(codes + offsets[:-1, None], offsets[-1])}


def split_cells(counts: Floats, features: Sequence[Feature]) -> Iterator[Statistics]:
    """Split the counts of `count_cells` into each feature's statistics."""
    ends = np.cumsum([prod(feature.table_shape) + 1 for feature in features])
    return ({"counts": cells[:-1]} for cells in np.split(counts, ends[:-1]))


def validate_edges(feature: Feature, path: KeyPath = ()) -> Iterator[Problem]:
    """Yield the errors in the `edges` of a feature, or of the axis at `path`."""
    if feature.edges == () and feature.on_missing != "level":
        yield Problem('"edges" cannot be empty without `on_missing: level`', (*path, "edges"))
    for index, (low, high) in enumerate(pairwise(feature.edges or ()), 1):
        if low >= high:
            previous, current = feature.edge_labels[index - 1 : index + 1]
            yield Problem(f"edges must ascend, but {current} follows {previous}", (*path, "edges", index))


def _find_used_bins(table: Floats, statistics: Statistics | None) -> tuple[Mask, Floats]:
    """Return the mask of non-empty bins, and `table` with probability 0 in the others.

    A fit gives each empty bin probability 1, so without `statistics` they show as a column sum of 2 or more.
    """
    if statistics is None:
        is_used = ~((table == 1).all(axis=1) & (table.sum(axis=0) > 1.5).all())
    else:
        is_used = statistics["counts"].any(axis=1)
    if not is_used.any():  # one bin has all the rows, and the table does not identify it
        return ~is_used, normalize_columns(table)
    return is_used, table * np.expand_dims(is_used, 1)
