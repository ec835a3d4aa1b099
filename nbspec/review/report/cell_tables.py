"""A table feature as the model finally uses it: bins with event rates, effects by class, or a heat map."""

import numpy as np

from nbspec.common.types import Floats
from nbspec.definition.cell_table import CellTable
from nbspec.engine.cell_labels import MISSING_LABEL, OTHER_LABEL
from nbspec.review.report.context import ReportContext
from nbspec.review.report.markup import (
    Content,
    Html,
    get_color_class,
    render_bar,
    render_class_label,
    render_note,
    render_row,
    render_table,
    render_tag,
    render_text_table,
)
from nbspec.review.report.number_format import format_number, format_odds_ratio, format_rate

_MAX_ROWS = 70
_MAX_LABELLED_COLUMNS = 12


def render_bin_table(
    context: ReportContext, table: CellTable, data_counts: Floats | None, has_levels: bool = False
) -> Content:
    """Render each cell's rows, event rate and odds ratio in a two-class model.

    `data_counts` has shape (cells + 1, 2); its last row is for missing and unseen values.
    """
    index = context.positive_index
    assert index is not None and table.counts is not None and table.skipped_counts is not None
    fit_counts = np.vstack([table.counts, table.skipped_counts])
    sources = [fit_counts] if data_counts is None else [fit_counts, data_counts]
    totals = [counts.sum(axis=1) for counts in sources]
    rates = [counts[:, index] / total for counts, total in zip(sources, totals, strict=True)]
    log_odds = np.r_[table.scores[:, index] - table.scores[:, 1 - index], 0]
    last_label = "(missing or other)" if has_levels and data_counts is not None else MISSING_LABEL
    labels = [*table.labels, OTHER_LABEL if MISSING_LABEL in table.labels else last_label]
    cells, legend = _select_cells(totals[0][:-1])
    cells += [len(table.labels)] * any(total[-1] for total in totals)
    bar_scale = min(1, 1.1 * np.nanmax(np.r_[rates[0][cells], 1e-9]))

    def render_bin(cell: int) -> Html:
        observed = None if data_counts is None or not totals[1][cell] else rates[1][cell] / bar_scale
        bar = render_bar(np.nan_to_num(rates[0][cell]) / bar_scale, observed)
        texts = [
            text
            for total, rate in zip(totals, rates, strict=True)
            for text in (format_number(total[cell]), format_rate(rate[cell]))
        ]
        return render_row(
            render_tag("span", labels[cell], title=labels[cell]),
            render_tag(f"td.{get_color_class(index)}", bar),
            (render_tag("td", text) for text in (*texts[:2], format_odds_ratio(log_odds[cell]))),
            (render_tag("td.nb-muted", text) for text in texts[2:]),
        )

    headings = ["", "", "rows", "event rate", "odds", *["data rows", "data rate"] * (data_counts is not None)]
    return render_table("nb-list.nb-bins", headings, map(render_bin, cells)), render_note(legend)


def render_effect_table(context: ReportContext, table: CellTable) -> Html:
    """Render each cell's final factor on each class's probability, before normalisation over features."""
    marginal = np.logaddexp.reduce(table.scores + np.log(context.prior), axis=1, keepdims=True)
    cells, legend = _select_cells(
        np.ones(len(table.labels)) if table.counts is None else table.counts.sum(axis=1)
    )
    rows = (
        (table.labels[cell], *map(format_odds_ratio, table.scores[cell] - marginal[cell])) for cell in cells
    )
    headings = ["", *map(render_class_label, context.class_names, range(len(context.class_names)))]
    summary = render_tag("summary", "Final table: posterior ÷ prior, with corrections")
    return render_tag("details", summary, render_text_table(headings, rows), render_note(legend))


def render_heat_map(
    context: ReportContext, table: CellTable, axis_names: list[str], axis_labels: tuple[tuple[str, ...], ...]
) -> Content:
    """Render a pair. A cell has the colour of the class that it favours, by its margin over the next."""
    scores = np.where(context.prior > 0, table.scores, -np.inf)
    favoured = scores.argmax(axis=1)
    margins = np.nan_to_num(np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1), posinf=np.inf)
    scale = np.max(margins[np.isfinite(margins)], initial=0.1)
    grid = np.arange(len(table.labels)).reshape(tuple(map(len, axis_labels)))
    if grid.shape[1] > grid.shape[0]:  # labels are readable in rows, so the longer axis goes there
        grid, axis_names, axis_labels = grid.T, axis_names[::-1], axis_labels[::-1]
    row_counts = np.ones(grid.size) if table.counts is None else table.counts.sum(axis=1)
    rows, columns = (np.flatnonzero(row_counts[grid].any(axis=axis))[:_MAX_ROWS].tolist() for axis in (1, 0))
    is_labelled = len(columns) <= _MAX_LABELLED_COLUMNS

    def render_cell(cell: int) -> Html:
        ratio = format_odds_ratio(margins[cell])
        title = f"{table.labels[cell]}: {ratio} for {context.class_names[favoured[cell]]}"
        if table.counts is not None:
            title += f"; rows: {format_number(row_counts[cell])}"
        style = f"--intensity:{min(1, margins[cell] / scale):.2f}"
        text = ratio if is_labelled and row_counts[cell] else None
        return render_tag(f"td.{get_color_class(favoured[cell])}", text, style=style, title=title)

    body = (render_row(axis_labels[0][row], map(render_cell, grid[row, columns].tolist())) for row in rows)
    headings = ["", *(render_tag("span", axis_labels[1][column]) for column in columns)]
    legend = (
        render_class_label(context.class_names[index], index) for index in np.unique(favoured)[:10].tolist()
    )
    return (
        render_table("nb-heat" if is_labelled else "nb-heat.nb-dense", headings, body),
        render_tag("div.nb-legend", legend),
        render_note(
            f"rows: {axis_names[0]}; columns: {axis_names[1]}; the odds ratio that each combination adds"
        ),
    )


def _select_cells(row_counts: Floats) -> tuple[list[int], str | None]:
    """Return the cells with the most rows, in table order, and a note if others are omitted."""
    cells = np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_ROWS]).tolist()
    return cells, f"the {_MAX_ROWS} most frequent of {len(row_counts):,}" if len(
        row_counts
    ) > _MAX_ROWS else None
