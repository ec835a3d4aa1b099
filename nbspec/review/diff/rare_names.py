"""The levels and tokens that a diff must not name, because too few rows are known to have them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from nbspec.common.types import Floats
from nbspec.data.batch import Batch
from nbspec.data.cells import InvalidCellError
from nbspec.data.columns import factorize_column
from nbspec.engine.inputs import CategoricalInput
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import CooMatrix
from nbspec.families.categorical import build_table_input
from nbspec.families.feature import Feature
from nbspec.families.named_counts import build_token_input
from nbspec.families.pair import Pair
from nbspec.families.statistics import NamedTable
from nbspec.review.diff.levels import get_named_table
from nbspec.spec import Spec

DEFAULT_MIN_ROWS = 5

_MAX_AUTHORED_LEVELS = 20
_MIN_ASSUMED_REPEATS = 5
_TOLERANCE = 1e-9


class RareNames:
    """The names of one feature that neither the specs nor the rows seen so far show in `min_rows` rows."""

    def __init__(self, sides: Sequence[tuple[Spec, Feature]], min_rows: int) -> None:
        self._min_rows = min_rows - _TOLERANCE
        self._data_rows: Counter[str] = Counter()
        bounds = [_compute_row_bounds(spec, feature) for spec, feature in sides]
        frequent = {name for side in bounds for name, rows in side.items() if rows >= self._min_rows}
        self._names = tuple(sorted(set().union(*bounds) - frequent - {""}))
        self.feature = feature = sides[-1][1]
        self._token_reader = (
            TokenReader([build_token_input(feature, self._names)]) if feature.tokens else None
        )

    def add_batch(self, batch: Batch) -> None:
        """Count the rows of `batch` that have each name, whatever their weights."""
        if self._names and self._token_reader:
            counts = self._token_reader.read(batch, RowErrorCollector(batch)).x
            assert isinstance(counts, CooMatrix)
            row_counts = np.bincount(counts.sum_duplicates().columns)
            self._data_rows.update({self._names[i]: int(row_counts[i]) for i in np.flatnonzero(row_counts)})
        elif self._names and self.feature.type == "categorical" and self.feature.edges is None:
            input = build_table_input(self.feature)
            assert isinstance(input, CategoricalInput)
            codes, cells = factorize_column(batch.get_column(input.columns[0]))
            row_counts = np.bincount(codes, minlength=len(cells))
            for cell, row_count in zip(cells, row_counts.tolist(), strict=True):
                with suppress(InvalidCellError):
                    self._data_rows[input.parse_level(cell) or ""] += row_count

    def to_set(self) -> set[str]:
        return {name for name in self._names if self._data_rows[name] < self._min_rows}


def _compute_row_bounds(spec: Spec, feature: Feature) -> Mapping[str, float]:
    """Return a lower bound on the training rows of each level, token or cell of a pair.

    A given table could come from a frozen fit, so its bounds are 0 unless it is a short table of levels.
    """
    if not (feature.tokens or feature.is_table):
        return {}
    if feature.fixed_parameters is not None:
        if (table := get_named_table(feature.fixed_parameters)) is None:
            return {}
        is_authored = not feature.tokens and len(table.names) <= _MAX_AUTHORED_LEVELS
        return dict.fromkeys(table.names, np.inf if is_authored else 0)
    entry = spec.fitted and spec.fitted.features.get(feature.name)
    counts = entry.statistics.get("counts") if entry else None
    if feature.axes and isinstance(counts, np.ndarray):
        return _compute_pair_bounds(spec, feature, counts)
    if not (entry and isinstance(counts, NamedTable)):
        return {}
    bounds = _compute_count_bounds(spec, entry.feature, counts.vectors)
    return dict(zip(counts.names, bounds.tolist(), strict=True))


def _compute_pair_bounds(spec: Spec, feature: Feature, counts: Floats) -> Mapping[str, float]:
    """Return, by the label of a pair's cell, the bound of the rarer level that the label contains."""
    table = counts.reshape(*feature.table_shape, -1)
    first, second = (
        np.where(
            np.arange(len(margin)) < len(axis.levels), _compute_count_bounds(spec, feature, margin), np.inf
        )
        for axis, margin in zip(feature.axes, (table.sum(axis=1), table.sum(axis=0)), strict=True)
    )
    labels = Pair().build_input(feature).cell_labels
    return dict(zip(labels, np.minimum.outer(first, second).ravel().tolist(), strict=True))


def _compute_count_bounds(spec: Spec, feature: Feature, counts: Floats) -> Floats:
    """Return a lower bound on the rows behind each row of `counts`, which has shape (names, classes)."""
    assert spec.fitted
    fitted, class_counts = spec.fitted, np.count_nonzero(counts, axis=1).astype(float)
    is_decayed = bool(fitted.ledger and fitted.ledger.age)  # decay only lowers counts
    has_fractions = not is_decayed and any((values % 1).any() for values in (counts, fitted.rows))
    counts_repeats = feature.tokens and not (feature.tokens["binary"] or feature.type == "bernoulli")
    if has_fractions or fitted.settings.get("sample_weight"):  # one row can have any count
        return np.maximum(class_counts, feature.tokens["min_rows"] if feature.tokens else 0)
    mean_weight = 1.0
    if fitted.calibration and fitted.calibration.rows is not None and fitted.calibration.rows.any():
        mean_weight = max(1.0, float(fitted.rows.sum() / fitted.calibration.rows.sum()))
    bounds = counts.sum(axis=1) / mean_weight
    if counts_repeats:  # assume that no row repeats a token more often than an average row has tokens
        bounds = np.ceil(bounds / max(_MIN_ASSUMED_REPEATS, counts.sum() / fitted.rows.sum()))
    return np.maximum(class_counts, bounds)
