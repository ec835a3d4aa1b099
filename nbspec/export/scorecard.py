"""A two-class model of tables as a scorecard: each bin's rows, weight of evidence and points."""

from collections.abc import Iterator
from dataclasses import asdict
from io import BytesIO
from typing import NamedTuple

import numpy as np

from nbspec.common.types import Floats
from nbspec.definition.cell_table import CellTable, build_cell_table
from nbspec.engine.cell_labels import MISSING_LABEL, OTHER_LABEL
from nbspec.engine.inputs import CategoricalInput, Input, NumericInput, PairInput
from nbspec.engine.points import PointsOptions, PointsScale, build_points_scale
from nbspec.errors import ErrorCode, Problem, SpecError, quote_value
from nbspec.export.scorecard_options import ScorecardOptions
from nbspec.spec import Spec

_ZERO_COUNT_ADJUSTMENT = 0.5


class ScorecardRow(NamedTuple):
    """One bin. Its statistics are those of the fit, and None if there is none."""

    feature: str
    bin: str
    rows: float | None
    event_rate: float | None
    woe: float | None
    iv: float | None
    points: float


@np.errstate(all="ignore")
def build_scorecard(spec: Spec, options: PointsOptions | None = None) -> list[ScorecardRow]:
    """Return the bins of every feature. A row's points are the sum of those of its bins.

    Raises:
        SpecError: If the model does not have two classes, or has a feature that is not a table.
    """
    term = spec.compile().term
    scale = build_points_scale(term, options)
    features = {feature.name: feature for feature in spec.declaration.features}
    fitted = spec.fitted and spec.fitted.reorder_classes(spec.parameters.classes)
    tables = [
        (component.input, build_cell_table(features[component.name], component, fitted))
        for component in term.components
    ]
    if problems := [_build_problem(input) for input, table in tables if table is None]:
        raise SpecError(problems)
    neutral_points = float(scale.compute_points(term.constant)) / len(tables)
    return [
        row for input, table in tables if table for row in _iter_rows(input, table, scale, neutral_points)
    ]


def export_scorecard(spec: Spec, options: ScorecardOptions) -> str:
    """Return the scorecard as CSV, with cells that a spreadsheet would evaluate escaped."""
    import pyarrow as pa

    from nbspec.data.output import open_table_writer

    names, stream = list(ScorecardRow._fields), BytesIO()
    columns = zip(*build_scorecard(spec, PointsOptions(**asdict(options))), strict=True)
    arrays = [
        pa.array(cells, pa.string() if index < 2 else pa.float64()) for index, cells in enumerate(columns)
    ]
    with open_table_writer(stream, "csv", names, verbatim=False, compress=False) as writer:
        writer.write(writer.encode_columns(arrays))
    return stream.getvalue().decode()


def _build_problem(input: Input) -> Problem:
    if isinstance(input, NumericInput) and input.value_count == 1:
        hint = "make it `type: categorical` with `edges`, as `nbspec init --monotonic` does, and refit"
    else:
        hint = "remove it, or declare each of its columns as a binned or categorical feature, and refit"
    message = f"{quote_value(input.feature)} is not a table of bins or levels, so a scorecard cannot hold it"
    return Problem(message, ("features", input.feature), True, code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint)


def _iter_rows(
    input: Input, table: CellTable, scale: PointsScale, neutral_points: float
) -> Iterator[ScorecardRow]:
    """Yield the table's cells, then the values that give no evidence, which get `neutral_points`."""
    axes = input.axes if isinstance(input, PairInput) else (input,)
    skips_missing = any(
        axis.on_missing != "error" and getattr(axis, "missing_index", None) is None for axis in axes
    )
    skips_unseen = isinstance(input, CategoricalInput) and input.on_unseen == "skip"
    labels = [*table.labels, *[MISSING_LABEL] * skips_missing, *[OTHER_LABEL] * skips_unseen]
    points = np.full(len(labels), neutral_points)
    points[: len(table.labels)] += scale.scale_difference(table.scores.T)
    statistics = np.full((4, len(labels)), np.nan)
    if table.counts is not None and table.skipped_counts is not None:
        counts = np.vstack([table.counts, table.skipped_counts, np.zeros(2)])[: len(labels)]
        statistics = _compute_bin_statistics(counts[:, scale.positive_index], counts[:, scale.negative_index])
    for label, values, bin_points in zip(labels, statistics.T.tolist(), points.tolist(), strict=True):
        rows, event_rate, woe, iv = (None if np.isnan(value) else value for value in values)
        yield ScorecardRow(input.feature, label, rows, event_rate, woe, iv, bin_points)


def _compute_bin_statistics(events: Floats, non_events: Floats) -> Floats:
    """Return the rows, event rate, weight of evidence and information value, of shape (4, bins)."""
    rows = events + non_events
    adjustment = _ZERO_COUNT_ADJUSTMENT * (events * non_events == 0)
    p, q = (non_events + adjustment) / non_events.sum(), (events + adjustment) / events.sum()
    woe = np.where(rows > 0, np.log(p / q), 0)
    return np.array([rows, events / rows, woe, (p - q) * woe + 0.0])
