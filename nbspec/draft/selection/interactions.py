"""Draft pair features: build coarse axes from the single features, and render the pairs that help."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.draft.discretization import find_quantile_edges, simplify_number
from nbspec.draft.leave_one_out import compute_prior_loss
from nbspec.draft.selection.decision import FactorizedValues, FeatureDecision
from nbspec.draft.selection.pairs import Axis, find_pairs
from nbspec.fitting.row_hashing import mix_splitmix64

_MAX_FEATURES = 96
_MAX_AXIS_BINS = 12
_MAX_AXIS_LEVELS = 12
_MAX_MAIN_LEVELS = 128
_MIN_LEVEL_ROWS = 5
_MIN_ROWS_PER_CELL = 8
_AXIS_KEYS = ("number_format", "date", "on_missing", "missing_values")


def iter_pair_features(
    decisions: Mapping[str, FeatureDecision], class_indices: Indices, class_count: int
) -> Iterator[tuple[str, FeatureDecision]]:
    """Yield the suggested name and the decision of each pair of `decisions` that helps, best first."""
    values_by_name = {name: d.factorized for name, d in decisions.items() if d.is_included and d.factorized}
    best_names = set(sorted(values_by_name, key=lambda name: -decisions[name].gain)[:_MAX_FEATURES])
    names = [name for name in values_by_name if name in best_names]
    bin_count = int(np.clip(np.sqrt(len(class_indices) / _MIN_ROWS_PER_CELL), 4, _MAX_AXIS_BINS))
    main_axes, axes, axis_settings = [], [], []
    for name in names:
        settings, factorized = decisions[name].settings, values_by_name[name]
        has_missing_cell = settings.get("on_missing") == "level"
        cells: dict[str, Any]
        if factorized.is_ordered:
            value_counts = np.bincount(factorized.indices + 1)[1:]
            edges = find_quantile_edges(factorized.values, value_counts, bin_count, factorized.fixed_cuts)
            axes.append(_build_binned_axis(factorized, edges, has_missing_cell))
            main_edges = np.array(settings.get("edges", edges), float)
            main_axes.append(_build_binned_axis(factorized, main_edges, has_missing_cell))
            cells = {"edges": list(map(simplify_number, edges.tolist()))}
        else:
            main_axes.append(_build_level_axis(factorized, _MAX_MAIN_LEVELS, has_missing_cell)[0])
            axis, levels = _build_level_axis(factorized, _MAX_AXIS_LEVELS, has_missing_cell)
            axes.append(axis)
            cells = {"levels": levels}
        shared = {key: settings[key] for key in _AXIS_KEYS if key in settings}
        axis_settings.append({"column": settings.get("column", name), **shared, **cells})

    # A hash of each row's cells gives an order that is pseudo-random, and independent of the input's.
    hashes = class_indices.astype(np.uint64)
    for axis in (*main_axes, *axes):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + axis.cell_indices.astype(np.uint64)
    order = np.argsort(mix_splitmix64(hashes))
    main_axes, axes = (
        [replace(axis, cell_indices=axis.cell_indices[order]) for axis in group]
        for group in (main_axes, axes)
    )
    prior_loss = compute_prior_loss(np.bincount(class_indices))
    for pair in find_pairs(axes, main_axes, class_indices[order], class_count):
        first, second = sorted([pair.first, pair.second])
        settings = {"type": "pair", "axes": [axis_settings[first], axis_settings[second]]}
        comment = f"these two predict jointly; {pair.gain / prior_loss:.2%} beyond the features above"
        yield f"{names[first]} and {names[second]}", FeatureDecision(settings, comment)


def _build_binned_axis(factorized: FactorizedValues, edges: Floats, has_missing_cell: bool) -> Axis:
    cells = np.append(np.searchsorted(edges, factorized.values, "right"), len(edges) + 1)
    return Axis(cells[factorized.indices], len(edges) + 1 + has_missing_cell, edges.tolist())


def _build_level_axis(
    factorized: FactorizedValues, max_levels: int, has_missing_cell: bool
) -> tuple[Axis, list[str]]:
    """Return the axis of the most frequent levels, with one more cell for all others, and those levels."""
    level_counts = np.bincount(factorized.indices + 1)[1:]
    level_count = int(np.clip(np.count_nonzero(level_counts >= _MIN_LEVEL_ROWS), 1, max_levels))
    selected = np.sort(np.argsort(-level_counts, kind="stable")[:level_count])
    cells = np.append(np.full(len(level_counts), level_count), level_count + 1)
    cells[selected] = np.arange(level_count)
    axis = Axis(cells[factorized.indices], level_count + 1 + has_missing_cell, None)
    return axis, factorized.values[selected].tolist()
