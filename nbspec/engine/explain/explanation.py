"""The result of `Model.explain`. A push is a contribution to a row's log odds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.common.formatting import format_count
from nbspec.common.parallel import map_parallel
from nbspec.common.types import Class, Floats, Indices
from nbspec.engine.decision import select_top_k
from nbspec.engine.notebook import render_html_table
from nbspec.engine.values import CooMatrix, find_run_starts
from nbspec.errors import ErrorCode, NbspecError

_BLOCK_CONTRIBUTIONS = 1 << 17
_MAX_DISPLAYED_ROWS = 10
_MAX_DISPLAYED_REASONS = 3


@dataclass(frozen=True, eq=False)
class ContributionLabels:
    """The names of everything that can contribute.

    Attributes:
        features: The feature names.
        names: One label for each feature, followed by one for each token and grouped column.
        feature_indices: Each label's index in `features`.
    """

    features: tuple[str, ...]
    names: tuple[str, ...]
    feature_indices: Indices


@dataclass(frozen=True)
class RowExplanation:
    """The explanation of one row. `pushes` holds the non-zero pushes by label, in descending magnitude."""

    prediction: Class | None
    favoured: Class
    runner_up: Class | None
    log_odds: float
    prior: float
    pushes: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """For each row, `prior` plus the sum of `pushes` is `log_odds`, of `favoured` against `runner_up`.

    Indexing it, or iterating over it, gives a `RowExplanation`.

    Attributes:
        class_indices: Shape (3, rows): the prediction, the favoured class and the runner-up, or -1 for none.
        prior: The prior's log odds, of shape (rows,).
        dense: The contributions of the first `len(features)` labels, of shape (features, rows).
        sparse: The contributions of the other labels, of shape (rows, labels), sorted by row.
    """

    classes: tuple[Class, ...]
    labels: ContributionLabels
    class_indices: Indices
    prior: Floats
    dense: Floats
    sparse: CooMatrix

    @classmethod
    def from_blocks(cls, blocks: Sequence["Explanation"]) -> "Explanation":
        """Concatenate the explanations of one or more blocks."""
        if len(blocks) == 1:
            return blocks[0]
        starts = np.cumsum([0, *map(len, blocks)]).tolist()
        sparse = CooMatrix(
            np.concatenate([block.sparse.rows + start for block, start in zip(blocks, starts, strict=False)]),
            np.concatenate([block.sparse.columns for block in blocks]),
            np.concatenate([block._sparse_data for block in blocks]),
            (starts[-1], blocks[0].sparse.shape[1]),
        )
        return replace(
            blocks[0],
            class_indices=np.hstack([block.class_indices for block in blocks]),
            prior=np.hstack([block.prior for block in blocks]),
            dense=np.hstack([block.dense for block in blocks]),
            sparse=sparse,
        )

    @property
    def features(self) -> tuple[str, ...]:
        """The feature of each column of `pushes`."""
        return self.labels.features

    @property
    def prediction(self) -> NDArray[Any]:
        """Each row's predicted class, or None."""
        return self._class_labels[self.class_indices[0]]

    @property
    def favoured(self) -> NDArray[Any]:
        """Each row's predicted class or, where there is none, its most probable class."""
        return self._class_labels[self.class_indices[1]]

    @property
    def runner_up(self) -> NDArray[Any]:
        """Each row's most probable class other than `favoured`."""
        return self._class_labels[self.class_indices[2]]

    @cached_property
    def pushes(self) -> Floats:
        """Each feature's total push, of shape (rows, features)."""
        if not len(self._sparse_data):
            return self.dense.T
        flat_indices = self.labels.feature_indices[self.sparse.columns] * len(self) + self.sparse.rows
        totals = np.bincount(flat_indices, self._sparse_data, self.dense.size)
        return (self.dense + totals.reshape(self.dense.shape)).T

    @cached_property
    def log_odds(self) -> Floats:
        """The log odds of `favoured` against `runner_up`, of shape (rows,)."""
        return self.prior + self.pushes.sum(axis=1)

    def top(self, count: int) -> tuple[NDArray[Any], Floats]:
        """Return the labels and the values of each row's `count` largest pushes by magnitude.

        Both arrays have shape (rows, count). A row with fewer pushes is padded with None and 0.
        """
        if count < 1:
            raise NbspecError(f"`count` must be at least 1, not {count}", code=ErrorCode.INVALID_OPTION)
        with map_parallel(
            lambda block: block.select_top_contributions(count), self.iter_blocks(count)
        ) as results:
            label_indices, contributions, _ = zip(*results, strict=True)
        names = np.array([*self.labels.names, None], object)
        return names[np.hstack(label_indices).T], np.hstack(contributions).T

    def iter_blocks(self, count: int) -> Iterator["Explanation"]:
        """Yield at least one block of rows, sized for selecting `count` contributions within the cache."""
        block_size = max(64, _BLOCK_CONTRIBUTIONS // (len(self.features) + count))
        for start in range(0, len(self) or 1, block_size):
            rows = slice(start, start + block_size)
            entries = slice(*self.sparse.rows.searchsorted([rows.start, rows.stop]))
            sparse = CooMatrix(
                self.sparse.rows[entries] - start,
                self.sparse.columns[entries],
                self._sparse_data[entries],
                (len(self.prior[rows]), self.sparse.shape[1]),
            )
            class_indices, prior, dense = self.class_indices[:, rows], self.prior[rows], self.dense[:, rows]
            yield Explanation(self.classes, self.labels, class_indices, prior, dense, sparse)

    def select_top_contributions(
        self, count: int, only_positive: bool = False
    ) -> tuple[Indices, Floats, Floats]:
        """Select each row's `count` largest contributions by magnitude, or with `only_positive`, by value.

        Returns:
            Their label indices (-1 for none) and their values, both of shape (count, rows), and the sum of
            the other contributions, of shape (rows,).
        """
        sparse_label_indices, sparse_top, sparse_remainder = self._select_top_sparse(count, only_positive)
        row_count, feature_count = len(self), len(self.dense)
        dense = np.maximum(self.dense, 0) if only_positive else self.dense
        remainder = sparse_remainder + (np.minimum(self.dense, 0).sum(axis=0) if only_positive else 0)
        padding = np.zeros((max(0, count - feature_count - len(sparse_top)), row_count))
        candidates = np.concatenate([dense, sparse_top, padding])
        order = select_top_k(np.where(candidates != 0, np.abs(candidates), -1), count)
        flat_indices = order * row_count + np.arange(row_count)
        selected = candidates.take(flat_indices)
        candidates.put(flat_indices, 0)
        if len(sparse_top):
            sparse_order = sparse_label_indices.take(flat_indices - feature_count * row_count, mode="clip")
            order = np.where(order < feature_count, order, sparse_order)
        return np.where(selected != 0, order, -1), selected, remainder + candidates.sum(axis=0)

    def _select_top_sparse(self, count: int, only_positive: bool) -> tuple[Indices, Floats, Floats]:
        """Partial selection sort: each pass removes every row's largest entry, faster than a full sort."""
        rows, remaining = self.sparse.rows, self._sparse_data.copy()
        starts, magnitudes = (
            find_run_starts(rows),
            np.maximum(remaining, 0) if only_positive else np.abs(remaining),
        )
        lengths = np.diff(starts, append=len(rows))
        shape = min(count, int(lengths.max(initial=0))), len(self)
        label_indices, contributions = np.zeros(shape, np.intp), np.zeros(shape)
        for rank in range(shape[0]):
            maxima = np.maximum.reduceat(magnitudes, starts)
            entries = np.flatnonzero(magnitudes == np.repeat(np.where(maxima > 0, maxima, -1), lengths))
            entries = entries[find_run_starts(rows[entries])]
            label_indices[rank][rows[entries]] = self.sparse.columns[entries]
            contributions[rank][rows[entries]] = remaining[entries]
            magnitudes[entries] = remaining[entries] = 0
        return label_indices, contributions, np.bincount(rows, remaining, len(self)).astype(float)

    def __len__(self) -> int:
        return len(self.prior)

    def __iter__(self) -> Iterator[RowExplanation]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> RowExplanation:
        row = range(len(self))[row]
        entries = slice(*self.sparse.rows.searchsorted([row, row + 1]))
        label_indices = [*range(len(self.dense)), *self.sparse.columns[entries].tolist()]
        contributions = [*self.dense[:, row].tolist(), *self._sparse_data[entries].tolist()]
        pairs = sorted(zip(label_indices, contributions, strict=True), key=lambda pair: -abs(pair[1]))
        pushes = {self.labels.names[index]: push for index, push in pairs if push}
        prediction, favoured, runner_up = self._class_labels[self.class_indices[:, row]]
        log_odds, prior = float(self.log_odds[row]), float(self.prior[row])
        return RowExplanation(prediction, favoured, runner_up, log_odds, prior, pushes)

    @property
    def _sparse_data(self) -> Floats:
        assert self.sparse.data is not None
        return self.sparse.data

    @cached_property
    def _class_labels(self) -> NDArray[Any]:
        return np.array([*self.classes, None], object)

    def _repr_html_(self) -> str:
        caption = repr(self)[1:-1]
        if len(self) > _MAX_DISPLAYED_ROWS:
            caption += f" (first {_MAX_DISPLAYED_ROWS} rows)"
        header = ["prediction", "favoured", "runner_up", "log_odds", "prior", "largest pushes"]
        rows = []
        for row in islice(self, _MAX_DISPLAYED_ROWS):
            pushes = islice(row.pushes.items(), _MAX_DISPLAYED_REASONS)
            summary = ", ".join(f"{name} {push:+.3g}" for name, push in pushes)
            rows.append((row.prediction, row.favoured, row.runner_up, row.log_odds, row.prior, summary))
        return render_html_table(caption, header, rows)

    def __repr__(self) -> str:
        rows, features = format_count(len(self), "row"), format_count(len(self.features), "feature")
        return f"<Explanation of {rows} by {features}>"
