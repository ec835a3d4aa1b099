"""An evaluation as HTML: metric tiles, plots and tables."""

from collections.abc import Iterator

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.common.types import format_key
from nbspec.review.evaluate import Evaluation
from nbspec.review.report.context import MAX_CHART_CLASSES, ReportContext
from nbspec.review.report.markup import (
    Content,
    Html,
    render_class_label,
    render_panel,
    render_row,
    render_table,
    render_tag,
    render_text_table,
    render_tiles,
)
from nbspec.review.report.number_format import format_number, format_percent, format_rate
from nbspec.review.report.plots import Plot
from nbspec.review.report.positive_class import render_cutoff_table, render_decile_table, render_ranking_plots

_MAX_TABLE_CLASSES = 8
_MAX_CONFUSIONS = 8


def render_performance(context: ReportContext, evaluation: Evaluation) -> Content:
    """Lead with ranking for a positive class, with coverage under abstention, and else with accuracy."""
    heading = render_tag("h2.nb-heading", f"On {format_count(evaluation.rows, 'labelled row')}")
    confusion = _render_confusion(context, evaluation)
    if (scores := evaluation.positive_scores) is None:
        panels = (
            confusion,
            _render_reliability(evaluation),
            _render_coverage(evaluation),
            _render_class_metrics(context, evaluation),
        )
        return (
            heading,
            render_tiles(_iter_multiclass_tiles(context, evaluation)),
            render_tag("div.nb-pair.nb-halves", panels),
        )
    tables = (
        render_decile_table(evaluation),
        render_cutoff_table(evaluation),
        confusion,
        _render_class_metrics(context, evaluation),
    )
    return (
        heading,
        render_tiles(_iter_positive_class_tiles(context, evaluation)),
        render_tag("div.nb-pair.nb-halves", render_ranking_plots(context, evaluation, scores), tables),
    )


def _iter_positive_class_tiles(
    context: ReportContext, evaluation: Evaluation
) -> Iterator[tuple[str, str, str]]:
    assert evaluation.positive is not None
    name, observed = format_key(evaluation.positive), format_rate(evaluation.observed_rate)
    if evaluation.gini is not None:
        yield "ROC AUC", f"{(evaluation.gini + 1) / 2:.3f}", f"Gini {evaluation.gini:.3f}"
        yield "KS", f"{evaluation.ks:.3f}", "0 is chance"
        yield (
            "average precision",
            f"{evaluation.average_precision:.3f}",
            f"baseline {evaluation.observed_rate:.3f}",
        )
    yield f"predicted rate of {name}", format_rate(evaluation.predicted_rate), f"observed {observed}"
    yield _build_log_loss_tile(evaluation)
    class_metrics, threshold = evaluation.per_class[evaluation.positive], context.positive_threshold
    yield (
        "threshold in use" + " (default)" * (not context.thresholds),
        "most probable" if threshold is None else f"{threshold:.4g}",
        f"recall {format_rate(class_metrics.recall)}, precision {format_rate(class_metrics.precision)}",
    )


def _iter_multiclass_tiles(context: ReportContext, evaluation: Evaluation) -> Iterator[tuple[str, str, str]]:
    baseline, top_k = evaluation.baseline, evaluation.top_k_accuracy
    auc = (
        []
        if evaluation.roc_auc is None
        else [("ROC AUC", f"{evaluation.roc_auc:.3f}", "mean of one against the rest")]
    )
    if evaluation.coverage < 1:
        yield "covered accuracy", format_rate(evaluation.covered_accuracy), "of rows with a prediction"
        yield "coverage", format_percent(evaluation.coverage), "rows with a prediction"
    elif not context.thresholds:  # thresholds trade accuracy for cost, so it would mislead
        yield "accuracy", format_percent(evaluation.accuracy), f"baseline {format_percent(baseline.accuracy)}"
    yield from auc
    yield "macro F1", f"{evaluation.macro_f1:.3f}", f"baseline {baseline.macro_f1:.3f}"
    if 5 in top_k:
        yield (
            "top-3 accuracy",
            format_percent(top_k[3]),
            f"baseline {format_percent(baseline.top_k_accuracy[3])}",
        )
    yield _build_log_loss_tile(evaluation)
    yield "calibration error", format_percent(evaluation.calibration_error), "0% is best"


def _build_log_loss_tile(evaluation: Evaluation) -> tuple[str, str, str]:
    return "log loss", f"{evaluation.log_loss:.3f}", f"baseline {evaluation.baseline.log_loss:.3f}"


def _render_coverage(evaluation: Evaluation) -> Html:
    rows = (
        (str(point.threshold), format_rate(point.coverage), format_rate(point.accuracy))
        for point in evaluation.coverage_curve
    )
    table = render_text_table(["threshold", "coverage", "accuracy"], rows)
    return render_panel("Coverage", table, note="The rows whose highest probability reaches a threshold.")


def _render_class_metrics(context: ReportContext, evaluation: Evaluation) -> Html:
    per_class = list(evaluation.per_class.values())
    rows = (
        (
            render_class_label(context.class_names[index], index),
            *map(format_rate, (per_class[index].precision, per_class[index].recall, per_class[index].f1)),
            format_number(per_class[index].support),
        )
        for index in context.chart_classes.tolist()
    )
    return render_panel("By class", render_text_table(["class", "precision", "recall", "F1", "rows"], rows))


def _render_confusion(context: ReportContext, evaluation: Evaluation) -> Html:
    """Render a table or, for many classes, a heat map and the largest off-diagonal cells."""
    names = context.class_names
    labels = [render_class_label(name, index) for index, name in enumerate(names)]
    support = np.array([metrics.support or 1 for metrics in evaluation.per_class.values()])
    counts = evaluation.confusion
    note = "A row for each true class, and a column for each prediction."
    if len(labels) <= _MAX_TABLE_CLASSES:
        headings: list[Content] = ["", *labels]
        if evaluation.coverage < 1:
            counts = np.c_[counts, [metrics.abstained for metrics in evaluation.per_class.values()]]
            headings.append("none")

        def render_cell(true: int, predicted: int) -> Html:
            count = counts[true, predicted]
            style = f"--intensity:{(count / support[true]) ** 0.5:.2f}"
            return render_tag(f"td.{_get_cell_class(true, predicted)}", format_number(count), style=style)

        rows = (
            render_row(label, [render_cell(true, predicted) for predicted in range(counts.shape[1])])
            for true, label in enumerate(labels)
        )
        return render_panel("Confusion", render_table("nb-confusion", headings, rows), note=note)
    top_cells = [
        (labels[true], labels[predicted], format_number(counts[true, predicted]))
        for true, predicted in evaluation.find_top_confusions(_MAX_CONFUSIONS)
    ]
    table = (
        render_text_table(["true class", "predicted", "rows"], top_cells, "nb-errors") if top_cells else None
    )
    if len(labels) > 3 * MAX_CHART_CLASSES:
        return render_panel("Confusion", table, note="The most frequent confusions.")
    squares = (
        render_tag(
            f"rect.{_get_cell_class(true, predicted)}",
            render_tag(
                "title", f"{names[true]} as {names[predicted]}: {format_number(counts[true, predicted])}"
            ),
            x=predicted,
            y=true,
            width=1,
            height=1,
            opacity=f"{0.2 + 0.8 * (counts[true, predicted] / support[true]) ** 0.5:.2f}",
        )
        for true, predicted in np.argwhere(counts).tolist()
    )
    view_box = f"0 0 {len(labels)} {len(labels)}"
    heat_map = render_tag(
        "svg.nb-matrix", squares, viewBox=view_box, role="img", aria_label="Confusion matrix"
    )
    return render_panel("Confusion", heat_map, table, note=note)


def _get_cell_class(true_index: int, predicted_index: int) -> str:
    return "nb-correct" if true_index == predicted_index else "nb-incorrect"


def _render_reliability(evaluation: Evaluation) -> Html:
    plot, bins = Plot("confidence", "accuracy"), evaluation.reliability
    points = (
        plot.render_point(
            bin_.confidence,
            bin_.accuracy,
            f"{format_count(round(bin_.weight, 2), 'row')}: confidence {format_percent(bin_.confidence)}, "
            f"accuracy {format_percent(bin_.accuracy)}",
            radius=2 + 8 * (bin_.weight / evaluation.weight) ** 0.5,
        )
        for bin_ in bins
    )
    trend = plot.render_line("nb-trend", [bin_.confidence for bin_ in bins], [bin_.accuracy for bin_ in bins])
    svg = plot.render_svg("Reliability plot", plot.render_diagonal(), trend, points)
    return render_panel("Reliability", svg, note="Below the diagonal, the model is overconfident.")
