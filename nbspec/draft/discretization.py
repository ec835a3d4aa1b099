"""Bin edges for a numeric column: equal-frequency, minimum description length (MDL) and monotonic.

`values` are sorted, distinct and finite, of shape (values,). A cut is the index of the first value of a bin.
"""

import math

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.families.monotonic import fit_isotonic

_MIN_BIN_ROWS = 3
_QUANTILE_TOLERANCE = 0.3  # in bins: how far an edge may move to be a shorter decimal
_FLOAT32_TOLERANCE = 2e-7
_MAX_MDL_CUTS = 8
_MAX_MONOTONIC_BINS = 8
_MIN_MONOTONIC_GAIN = 1.0  # nats per edge


def compute_bin_widths(value_counts: Indices, bin_count: int) -> Floats:
    """Return the fraction of an equal-frequency bin that each value fills. A frequent value fills 1."""
    rows_per_bin = value_counts.sum() / bin_count
    while (is_frequent := value_counts >= rows_per_bin).any() and not is_frequent.all():
        remainder = value_counts[~is_frequent].sum() / max(bin_count - np.count_nonzero(is_frequent), 1)
        if (remainder := max(remainder, _MIN_BIN_ROWS)) >= rows_per_bin:
            break
        rows_per_bin = remainder
    return np.minimum(value_counts / max(rows_per_bin, _MIN_BIN_ROWS), 1)


def find_quantile_cuts(widths: Floats) -> Indices:
    """Return the cuts at which the running total of `widths` is nearest to an integer."""
    bins = (np.cumsum(widths) - widths / 2).astype(np.intp)
    return np.flatnonzero(bins[1:] > bins[:-1]) + 1


def find_quantile_edges(
    values: Floats, value_counts: Indices, bin_count: int, fixed_cuts: Indices | None = None
) -> Floats:
    """Return the edges of about `bin_count` equal-frequency bins, as short decimals between values.

    Each of `fixed_cuts` gets an edge too, which replaces any within half a bin.
    """
    if len(values) == 1:
        return np.empty(0)
    widths = compute_bin_widths(value_counts, bin_count)
    cuts, ends = find_quantile_cuts(widths), np.cumsum(widths)
    if fixed_cuts is None or not len(fixed_cuts):
        fixed_cuts = np.array([] if len(cuts) else [len(values) // 2], np.intp)
    if len(fixed_cuts):
        cuts = cuts[np.abs(ends[cuts - 1, None] - ends[fixed_cuts - 1]).min(axis=1) >= 0.5]
    tolerances = _QUANTILE_TOLERANCE * (np.maximum(widths[cuts - 1], widths[cuts]) < 1)
    first_cuts = np.searchsorted(ends, ends[cuts - 1] - tolerances) + 1
    last_cuts = np.searchsorted(ends, ends[cuts - 1] + tolerances, "right").clip(max=len(values) - 1)
    return compute_edges(
        values, np.concatenate([first_cuts, fixed_cuts]), np.concatenate([last_cuts, fixed_cuts])
    )


def compute_edges(values: Floats, first_cuts: Indices, last_cuts: Indices | None = None) -> Floats:
    """Return one short decimal in each range of cuts, at which rounding to float32 changes no bin.

    An edge is never one of `values`. Nor is it a number such as 0.3, which float32 cannot represent, if the
    column's precision allows a later row to have it.
    """
    quarter_steps = np.diff(values / 4)

    def find_edges(first: Indices, last: Indices) -> Floats:
        return find_shortest_decimals(
            values[first - 1] + quarter_steps[first - 1], values[last] - quarter_steps[last - 1]
        )

    edges = find_edges(first_cuts, first_cuts if last_cuts is None else last_cuts)
    tolerances = _FLOAT32_TOLERANCE * np.abs(edges)
    cuts = np.clip(np.searchsorted(values, edges - tolerances), 1, len(values) - 1)
    if (is_near_value := np.abs(values[cuts] - edges) <= tolerances).any():
        edges[is_near_value] = find_edges(cuts[is_near_value], cuts[is_near_value])
    if (is_inexact := edges.astype(np.float32) != edges).any() and (scale := _find_decimal_scale(values)):
        shifted = (np.rint(edges * scale) - 0.5) / scale
        is_possible_value = np.rint(edges * scale) / scale == edges
        edges = np.where(is_inexact & is_possible_value & (shifted > values[cuts - 1]), shifted, edges)
    cuts = np.clip(np.searchsorted(values, edges), 1, len(values) - 1)
    edges = np.where(edges > values[cuts - 1], edges, values[cuts])  # adjacent floats have none between them
    return edges[np.unique(cuts, return_index=True)[1]]


def find_shortest_decimals(lower: Floats, upper: Floats) -> Floats:
    """Return the number with the fewest digits in each closed interval, preferring a final 5."""
    midpoints = lower / 2 + upper / 2
    exponents = np.floor(np.log10(upper - lower))
    powers = 10.0 ** np.abs(exponents)
    units = np.where(exponents < 0, midpoints * powers, midpoints / powers)
    for step in (1, 5, 10):
        multiples = np.rint(units / step) * step
        decimals = np.where(exponents < 0, multiples / powers, multiples * powers)
        midpoints = np.where((lower <= decimals) & (decimals <= upper), decimals, midpoints)
    return midpoints + 0.0  # not -0.0


def merge_edges(values: Floats, edges: Floats, preferred_edges: Floats) -> Floats:
    """Return both sets of edges, sorted. Where two separate the same values, keep the preferred one."""
    edges = np.concatenate([preferred_edges, edges])
    return edges[np.unique(np.searchsorted(values, edges), return_index=True)[1]]


def find_mdl_cuts(counts: Indices) -> Indices:
    """Return the cuts of recursive entropy splitting with Fayyad and Irani's MDL stopping rule (1993).

    `counts` has shape (values, classes). The cuts with the largest gains are made first.
    """
    sums = np.concatenate([np.zeros((counts.shape[1], 1), np.intp), np.cumsum(counts.T, axis=1)], axis=1)
    row_sums = sums.sum(axis=0)
    x_log_x = np.arange(row_sums[-1] + 1) * np.log(np.arange(row_sums[-1] + 1).clip(1))

    def find_best_cut(start: int, stop: int) -> list[tuple[float, int, int, int]]:
        if stop - start < 2:
            return []
        left, total = sums[:, start + 1 : stop + 1] - sums[:, start, None], sums[:, stop] - sums[:, start]
        left_rows = row_sums[start + 1 : stop + 1] - row_sums[start]
        losses = x_log_x[left_rows] + x_log_x[left_rows[-1] - left_rows]
        losses -= (x_log_x[left] + x_log_x[total[:, None] - left]).sum(axis=0)
        gain = losses[-1] - losses[index := int(losses[:-1].argmin())]
        cost = math.log(stop - start) + math.log(3) * np.count_nonzero(total)
        return [(gain, start, start + 1 + index, stop)] if gain > cost else []

    cuts: list[int] = []
    candidates = find_best_cut(0, len(counts))
    while candidates and len(cuts) < _MAX_MDL_CUTS:
        candidates.sort()
        _, start, cut, stop = candidates.pop()
        cuts.append(cut)
        candidates += find_best_cut(start, cut) + find_best_cut(cut, stop)
    return np.array(sorted(cuts), np.intp)


def find_monotonic_cuts(counts: Indices, min_rows: float) -> tuple[Indices, bool]:
    """Return the cuts of a few bins with monotonic class rates, and whether the rate of class 1 increases.

    Isotonic regression pools the cells in each direction, and the least informative edges are then removed.

    Args:
        counts: The row counts of ordered cells, shape (cells, 2).
        min_rows: The minimum row count of a bin.
    """
    results = []
    for is_increasing in (True, False):
        row_counts = counts.sum(axis=1)
        rates = fit_isotonic(counts[:, int(is_increasing)] / row_counts, row_counts * 1.0)
        starts = np.r_[0, np.flatnonzero(np.diff(rates)) + 1]
        while True:
            bins = np.add.reduceat(counts, starts)
            losses = _compute_entropies(bins)
            costs = _compute_entropies(bins[1:] + bins[:-1]) - losses[1:] - losses[:-1]
            if len(bins) > 1 and bins[smallest := bins.sum(axis=1).argmin()].sum() < min_rows:
                first = max(0, smallest - 1)
                starts = np.delete(starts, 1 + first + costs[first : smallest + 1].argmin())
            elif len(bins) > _MAX_MONOTONIC_BINS or (len(bins) > 2 and costs.min() < _MIN_MONOTONIC_GAIN):
                starts = np.delete(starts, 1 + costs.argmin())
            else:
                break
        results.append((losses.sum(), starts[1:], is_increasing))
    return min(results, key=lambda result: result[0])[1:]


def find_point_masses(value_counts: Indices) -> Indices:
    """Return the indices of the values with 10% of the rows, and far more than their neighbours."""
    if len(value_counts) <= 4 or not (is_frequent := value_counts >= 0.1 * value_counts.sum()).any():
        return np.empty(0, np.intp)
    neighbour_counts = np.maximum(np.r_[0, value_counts[:-1]], np.r_[value_counts[1:], 0])
    return np.flatnonzero(
        is_frequent & (value_counts >= np.maximum(5 * np.median(value_counts), 3 * neighbour_counts))
    )


def simplify_number(value: float) -> float:
    """Return an integral `value` as an int, so that it is written without `.0`."""
    return int(value) if value % 1 == 0 and abs(value) < 1e15 else value


def _find_decimal_scale(values: Floats) -> float | None:
    """Return the least power of 10, up to 10^6, that makes `values` integers to float32's precision."""
    scales = 10.0 ** np.arange(7)
    scaled = np.outer(scales, values[:: len(values) // 50 + 1])
    is_integral = (np.abs(scaled - np.rint(scaled)) <= _FLOAT32_TOLERANCE * np.abs(scaled)).all(axis=1)
    return float(scales[is_integral.argmax()]) if is_integral.any() else None


def _compute_entropies(counts: Indices) -> Floats:
    """Return the total log loss of each bin's class fractions, given `counts` of shape (bins, classes)."""
    return (counts * np.log(counts.sum(axis=1, keepdims=True) / counts.clip(1))).sum(axis=1)
