"""The prior of a table feature's calibrated cells: smoothed counts as its mean, and a smooth basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from nbspec.common.types import Floats, Indices

# By the number of axes: kernel bandwidths as fractions of an axis, and pseudo-counts for each class.
_BANDWIDTHS = {1: (0.0, 0.02, 0.05, 0.1), 2: (0.0, 0.06, 0.12)}
_PSEUDO_COUNTS = {1: (0.1, 0.5, 2.0), 2: (2.0,)}
_MIN_PAIR_MEAN_COUNT = 4  # sparser pairs add up better when all are smooth, whatever each prefers alone
_MAX_SMOOTHED_BINS = 512

_COSINE_COUNT = 16
_PAIR_COSINE_COUNT = 5
_MAX_BASIS_SIZE = 128
_MISSING_SCALE = 2.0
LEVEL_SCALE = 2**0.5
"""The prior standard deviation of a level's correction, relative to that of a linear trend over bins."""


@dataclass(frozen=True)
class AxisLayout:
    """The cells of one column: levels if `edges` is None, otherwise bins and perhaps a last missing cell."""

    cell_count: int
    edges: tuple[float, ...] | None = None

    @property
    def bin_count(self) -> int:
        """The number of ordered cells. Two bins have no order to exploit, so they count as levels."""
        return len(self.edges) + 1 if self.edges and len(self.edges) > 1 else 0

    def smooth_counts(self, counts: Floats, bandwidth: float) -> Floats:
        """Apply a Gaussian kernel with a peak of 1 along the first axis of `counts`."""
        size = self.bin_count
        if not (bandwidth and 0 < size <= _MAX_SMOOTHED_BINS):
            return counts
        kernel = _build_kernel(size, bandwidth)
        smoothed = counts.copy()
        smoothed[:size] = (kernel @ counts[:size].reshape(size, -1)).reshape(counts[:size].shape)
        return smoothed

    @lru_cache(maxsize=256)  # noqa: B019 (a layout is a small value)
    def build_basis(self, cosine_count: int) -> Floats:
        """Return B, of shape (cells, components), such that B Bᵀ is the prior covariance of the cells.

        Bins get the leading Karhunen-Loève components of a random walk, and a trend in the column's value.
        """
        size = self.bin_count
        if not size:
            return np.eye(self.cell_count) * LEVEL_SCALE
        frequencies = np.arange(1, min(size, cosine_count + 1))
        basis = np.zeros((self.cell_count, len(frequencies) + 1 + self.cell_count - size))
        angles = np.pi * (np.arange(size)[:, None] + 0.5) * frequencies / size
        basis[:size, : len(frequencies)] = np.cos(angles) / frequencies
        edges = np.array(self.edges)
        edges /= np.abs(edges).max()
        bounds = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
        centres = bounds[1:] + bounds[:-1]
        basis[:size, len(frequencies)] = np.clip((centres - centres.mean()) / centres.std(), -4, 4)
        basis[size:, -1] = _MISSING_SCALE
        return basis

    def build_centred_basis(self, cosine_count: int, cell_counts: Floats) -> Floats:
        """Return the basis with a mean of 0 over rows, so that a product of two has no main effects."""
        basis = self.build_basis(cosine_count)
        return basis - cell_counts @ basis / max(cell_counts.sum(), 1e-300)


class CellTable:
    """A table feature's counts, smoothed into log-likelihood ratios.

    Args:
        axes: One axis, or the two of a pair.
        counts: Effective row counts, of shape (cells, classes).

    Attributes:
        log_ratios: log((n / q + m) / (Σ n + m)) for smoothed counts n, the class probabilities q that are
            expected without this feature, and a pseudo-count m. Its shape is (cells, classes).
    """

    def __init__(self, axes: Sequence[AxisLayout], counts: Floats) -> None:
        self.axes, self.counts = axes, counts
        class_totals = counts.sum(axis=0)
        self._is_observed = class_totals > 0
        shares = np.where(self._is_observed, class_totals, 1) / (class_totals.sum() or 1)
        self._smoothed, self._expected, self._pseudo_count = self._select_smoothing(shares)
        self._log_totals = np.log(self._smoothed.sum(axis=1) + self._pseudo_count)
        log_counts = np.log(self._smoothed / self._expected + self._pseudo_count)
        self.log_ratios = (log_counts - self._log_totals[:, None]) * self._is_observed

    @cached_property
    def basis(self) -> Floats | None:
        """The basis of the corrections, of shape (cells, components); None for independent cells."""
        if not any(axis.bin_count for axis in self.axes):
            return None
        if len(self.axes) == 1:
            return self.axes[0].build_basis(_COSINE_COUNT)
        sizes = [_PAIR_COSINE_COUNT + 2 if axis.bin_count else axis.cell_count for axis in self.axes]
        if sizes[0] * sizes[1] > _MAX_BASIS_SIZE:
            return None
        first, second = self.axes
        joint = self.counts.sum(axis=1).reshape(first.cell_count, second.cell_count)
        return np.kron(
            first.build_centred_basis(_PAIR_COSINE_COUNT, joint.sum(axis=1)),
            second.build_centred_basis(_PAIR_COSINE_COUNT, joint.sum(axis=0)),
        ).astype(float, copy=False)

    def compute_holdout_terms(
        self, cells: Indices, class_indices: Indices, amounts: Floats | float
    ) -> Floats:
        """Return the leave-one-out terms, of shape (classes, rows).

        Args:
            cells: Each row's cell, or the number of cells if the row has no evidence.
            class_indices: Each row's class.
            amounts: What each row contributes to `counts`, and is removed for its own term.
        """
        terms = gather_cells(self.log_ratios.T, cells)
        rows = np.flatnonzero(cells < len(self.counts))
        row_cells, row_classes = cells[rows], class_indices[rows]
        flat_indices = row_cells * self.counts.shape[1] + row_classes
        remainder = np.maximum(
            self._smoothed.take(flat_indices) - np.broadcast_to(amounts, len(cells))[rows], 0
        )
        expected = self._expected.take(flat_indices)
        terms[row_classes, rows] = (
            np.log(remainder / expected + self._pseudo_count) - self._log_totals[row_cells]
        )
        return terms

    def _select_smoothing(self, shares: Floats) -> tuple[Floats, Floats, float]:
        """Return the smoothed counts, expected probabilities and pseudo-count of best leave-one-out loss."""
        bandwidths, pseudo_counts = _BANDWIDTHS[len(self.axes)], _PSEUDO_COUNTS[len(self.axes)]
        if not any(axis.bin_count for axis in self.axes):
            bandwidths = bandwidths[:1]
        elif len(self.axes) == 2 and self.counts.mean() < _MIN_PAIR_MEAN_COUNT:
            bandwidths = bandwidths[-1:]
        smoothed = np.array([self._smooth_counts(bandwidth) for bandwidth in bandwidths])
        expected = self._compute_expected(smoothed, shares)
        added = np.array(pseudo_counts)[:, None, None, None] * self._is_observed.sum()
        totals = np.maximum(smoothed.sum(axis=2, keepdims=True) - 1, 0) + added
        probabilities = (np.maximum(smoothed - 1, 0) + added * expected) / totals
        # Rounding keeps ties independent of the order of summation.
        likelihoods = (np.log(probabilities + 1e-300) * self.counts).sum(axis=(2, 3)).round(6)
        count_index, index = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        return smoothed[index], expected[index], max(added[count_index].item(), 1e-9)

    def _smooth_counts(self, bandwidth: float) -> Floats:
        counts = self.counts.reshape(*(axis.cell_count for axis in self.axes), -1)
        for index, axis in enumerate(self.axes):
            counts = axis.smooth_counts(counts.swapaxes(0, index), bandwidth).swapaxes(0, index)
        return counts.reshape(self.counts.shape)

    def _compute_expected(self, smoothed: Floats, shares: Floats) -> Floats:
        """Return the class shares or, for a pair, what naive Bayes gives from the margins of `smoothed`."""
        if len(self.axes) == 1:
            return np.broadcast_to(shares, smoothed.shape)
        joint = smoothed.reshape(len(smoothed), *(axis.cell_count for axis in self.axes), -1)
        first, second = (joint.sum(axis, keepdims=True) + self._is_observed.sum() * shares for axis in (2, 1))
        expected = (first * second / shares).reshape(smoothed.shape) + 1e-100
        return expected / ((expected * self._is_observed).sum(axis=2, keepdims=True) + 1e-100)


@lru_cache(maxsize=64)
def _build_kernel(size: int, bandwidth: float) -> Floats:
    positions = np.arange(size) / (bandwidth * size)
    return np.exp(-0.5 * np.minimum((positions[:, None] - positions) ** 2, 200))


def gather_cells(table: Floats, cells: Indices) -> Floats:
    """Index the last axis of `table` with `cells`. The index one past its end gives 0."""
    return np.concatenate([table, np.zeros((len(table), 1))], axis=1).take(cells, axis=1)


def sum_by_cell(values: Floats, cells: Indices, cell_count: int) -> Floats:
    """Sum `values`, of shape (outputs, rows), over the rows of each cell. The transpose of `gather_cells`."""
    sums = np.empty((len(values), cell_count + 1))
    for index, row in enumerate(values):
        sums[index] = np.bincount(cells, row, cell_count + 1)
    return sums[:, :cell_count]
