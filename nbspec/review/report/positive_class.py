"""The plots and tables of an evaluation that has a positive class."""

from dataclasses import astuple

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.common.types import Floats
from nbspec.review.evaluate import Evaluation
from nbspec.review.evaluate.class_scores import ClassScores
from nbspec.review.report.context import ReportContext
from nbspec.review.report.markup import (
    Content,
    Html,
    get_color_class,
    render_class_label,
    render_panel,
    render_tag,
    render_text_table,
)
from nbspec.review.report.number_format import format_number, format_rate
from nbspec.review.report.plots import Plot, find_axis_limit

_CURVE_POINTS = 200
_HISTOGRAM_BINS = 25


@np.errstate(all="ignore")
def render_ranking_plots(context: ReportContext, evaluation: Evaluation, scores: ClassScores) -> Content:
    """Render the ROC and precision-recall curves, the score distribution and the calibration by decile."""
    if not scores.has_both_sides:
        return _render_calibration(evaluation)
    samples = [
        side.values[np.linspace(0, len(side.values) - 1, _CURVE_POINTS).astype(int)] for side in scores.sides
    ]
    thresholds = np.unique(np.concatenate(samples))[::-1]
    true, false = (side.sum_weights_from(thresholds) for side in scores.sides)
    index = context.positive_index
    assert index is not None
    hits, flagged = evaluation.confusion[index, index], evaluation.confusion[:, index].sum()
    recall, event_rate = hits / true[-1], true[-1] / scores.total_weight
    roc, precision_recall = Plot("false positive rate", "recall"), Plot("recall", "precision")
    roc_marks = (
        roc.render_diagonal(),
        roc.render_line("nb-trend", np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]),
        roc.render_point((flagged - hits) / false[-1], recall, "the threshold in use"),
    )
    precision_marks = (
        precision_recall.render_line("nb-ideal", [0, 1], [event_rate] * 2),
        precision_recall.render_line("nb-trend", true / true[-1], true / (true + false)),
        precision_recall.render_point(recall, hits / flagged, "the threshold in use") if flagged else None,
    )
    return (
        render_panel(
            "ROC curve",
            roc.render_svg("ROC curve", roc_marks),
            note=f"AUC {scores.compute_roc_auc():.3f}. The point is the threshold in use.",
        ),
        render_panel(
            "Precision-recall curve",
            precision_recall.render_svg("Precision-recall curve", precision_marks),
            note=f"The dashed line is the event rate, {format_rate(event_rate)}.",
        ),
        _render_score_distribution(context, scores, index),
        _render_calibration(evaluation),
    )


def render_decile_table(evaluation: Evaluation) -> Html:
    rows = (
        (
            str(decile.decile),
            *map(format_number, (decile.weight, decile.events)),
            *map(format_rate, (decile.predicted, decile.observed)),
            "" if decile.lift is None else f"{decile.lift:.2f}",
        )
        for decile in evaluation.deciles
    )
    table = render_text_table(["decile", "rows", "events", "predicted", "observed", "lift"], rows)
    return render_panel("Deciles", table, note="From the highest probabilities down.")


def render_cutoff_table(evaluation: Evaluation) -> Html:
    rows = ((str(cutoff.threshold), *map(format_rate, astuple(cutoff)[1:])) for cutoff in evaluation.cutoffs)
    table = render_text_table(["cut-off", "flagged", "precision", "recall", "FPR", "rate of the rest"], rows)
    return render_panel("Cut-offs", table, note="A row is flagged if its probability reaches the cut-off.")


def _render_score_distribution(context: ReportContext, scores: ClassScores, index: int) -> Html:
    threshold = context.positive_threshold
    max_x = find_axis_limit(
        max(scores.find_quantile(0.999), float(np.quantile(scores.positives.values, 0.9)))
    )
    edges = np.linspace(0, max_x, _HISTOGRAM_BINS + 1)
    fractions: list[Floats] = [
        np.diff(side.sum_weights_below(np.r_[edges[:-1], np.inf])) / side.total_weight
        for side in scores.sides
    ]
    plot = Plot(
        "predicted probability", "fraction of the class", max_x, find_axis_limit(float(np.max(fractions)))
    )
    other_index = 1 - index if len(context.class_names) == 2 else (index + 1) % len(context.class_names)
    marks = [
        plot.render_line(
            f"nb-model.{get_color_class(class_index)}", edges.repeat(2), np.r_[0, heights.repeat(2), 0]
        )
        for class_index, heights in zip((index, other_index), fractions, strict=True)
    ]
    note = "The last bin includes higher probabilities." if max_x < 1 else ""
    if threshold is not None and threshold <= max_x:
        marks.append(plot.render_line("nb-ideal", [threshold] * 2, [0, plot.max_y]))
        note = f"The dashed line is the threshold in use. {note}"
    other_name = context.class_names[other_index] if len(context.class_names) == 2 else "other classes"
    labels = (
        render_class_label(context.class_names[index], index),
        render_class_label(other_name, other_index),
    )
    svg = plot.render_svg("Score distribution", marks)
    return render_panel("Score distribution", svg, render_tag("div.nb-legend", labels), note=note)


def _render_calibration(evaluation: Evaluation) -> Html:
    predicted, observed = zip(
        *((decile.predicted, decile.observed) for decile in evaluation.deciles), strict=True
    )
    limit = find_axis_limit(max(*predicted, *observed))
    plot = Plot("predicted rate", "observed rate", limit, limit)
    points = (
        plot.render_point(
            decile.predicted,
            decile.observed,
            f"{format_count(round(decile.weight, 2), 'row')}: predicted {format_rate(decile.predicted)}, "
            f"observed {format_rate(decile.observed)}",
        )
        for decile in evaluation.deciles
    )
    marks = plot.render_diagonal(), plot.render_line("nb-trend", predicted, observed), points
    note = "Above the diagonal, the model predicts too few events."
    return render_panel("Calibration by decile", plot.render_svg("Calibration by decile", marks), note=note)
