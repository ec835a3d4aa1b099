"""Changes in what a feature adds to the scores that its distribution does not show.

These come from cell corrections, monotonic constraints, pair interactions and calibration offsets.
"""

import math
import sys
from collections.abc import Container, Sequence

import numpy as np

from nbspec.common.types import Class, Floats
from nbspec.definition.compiler import ModelParameters
from nbspec.families.categorical import build_table_input, get_scores
from nbspec.families.feature import Feature
from nbspec.families.pair import Pair
from nbspec.families.statistics import NamedTable, get_vectors
from nbspec.review.diff.result import ScoreChange

OFFSET_LABEL = "(offset)"

_MAX_CHANGES_PER_FEATURE = 3
_MIN_SCORE = math.log(sys.float_info.min)  # stands for an impossible class
_SCORE_TOLERANCE = 1e-9


def diff_scores(
    sides: Sequence[tuple[Feature, ModelParameters, list[int]]],
    classes: Sequence[Class],
    rare_names: Container[str],
) -> list[ScoreChange]:
    """Return the cells of one feature whose log odds changed most. A rare level has the cell None.

    Args:
        sides: For the old and the new spec: the feature, the parameters, and the indices of `classes`.
        classes: The classes that both specs have.
        rare_names: The levels that must not be named.
    """
    has_scores = any("scores" in parameters.feature_parameters[f.name] for f, parameters, _ in sides)
    old, new = (_compute_log_odds(*side, has_scores) for side in sides)
    cells = tuple(dict.fromkeys(new.names + old.names))
    before, after = old.select_rows(cells), new.select_rows(cells)
    differences = np.abs(after - before).round(12)
    class_indices = len(classes) - 1 - differences[:, ::-1].argmax(axis=1)  # of two classes, the second
    magnitudes = differences.max(axis=1)
    rows = np.flatnonzero(magnitudes > _SCORE_TOLERANCE)
    rows = rows[np.argsort(-magnitudes[rows], kind="stable")]
    named_rows = [row for row in rows.tolist() if cells[row] not in rare_names]
    return [
        ScoreChange(
            sides[1][0].name,
            cells[row] if named_rows else None,
            classes[class_indices[row]],
            *(float(side[row, class_indices[row]]) for side in (before, after)),
        )
        for row in named_rows[:_MAX_CHANGES_PER_FEATURE] or rows[:1].tolist()
    ]


def _compute_log_odds(
    feature: Feature, model: ModelParameters, class_indices: list[int], has_scores: bool
) -> NamedTable:
    """Return the offset and, with `has_scores`, each cell, as log odds against the other classes' mean."""
    parameters = model.feature_parameters[feature.name]
    labels: tuple[str, ...] = (OFFSET_LABEL,)
    scores: Floats = parameters.get("offset", np.zeros(len(model.classes)))[None]
    if has_scores:
        with np.errstate(divide="ignore"):
            table = get_scores(parameters)
        levels = table.names if isinstance(table, NamedTable) else ()
        input = Pair().build_input(feature) if feature.axes else build_table_input(feature, levels)
        labels += input.cell_labels
        scores = np.vstack([scores, model.weights[feature.name] * np.maximum(get_vectors(table), _MIN_SCORE)])
    scores, class_count = scores[:, class_indices], len(class_indices)
    return NamedTable(
        labels, (scores - scores.mean(axis=1, keepdims=True)) * class_count / max(class_count - 1, 1)
    )
