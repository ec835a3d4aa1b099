"""An evaluation as text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from statistics import stdev
from typing import TYPE_CHECKING

from nbspec.common.formatting import format_count
from nbspec.common.types import Class, format_key
from nbspec.review.evaluate.costs import CostAnalysis
from nbspec.review.evaluate.metrics import OVERALL_METRICS, PER_CLASS_METRICS, POSITIVE_CLASS_METRICS, Metrics
from nbspec.review.terminal import align_columns, get_display_width, sanitize_text

if TYPE_CHECKING:
    from nbspec.review.evaluate.evaluation import Evaluation

_METRIC_TITLES = {
    "roc_auc": "ROC AUC",
    "brier_score": "Brier score",
    "macro_f1": "macro F1",
    "gini": "Gini",
    "ks": "KS",
}
_MAX_LINE_WIDTH = 110
_MAX_CONFUSIONS = 10


def format_evaluation(evaluation: "Evaluation") -> str:
    """Return the metrics as aligned tables."""
    heading = format_count(evaluation.rows, "row")
    if evaluation.weight != evaluation.rows:
        heading += f" of total weight {_format_weight(evaluation.weight)}"
    if evaluation.folds:
        heading += f", cross-validated in {len(evaluation.folds)} folds"
    if evaluation.positive is not None:
        heading += f"; the positive class is {_format_class(evaluation.positive)}"
    sections = [
        heading,
        _format_table(_iter_overall_rows(evaluation)),
        _format_table(_iter_decile_rows(evaluation)) if evaluation.deciles else "",
        _format_table(
            _iter_cutoff_rows(evaluation) if evaluation.cutoffs else _iter_coverage_rows(evaluation)
        ),
        _format_table(_iter_class_rows(evaluation)),
        _format_confusion(evaluation),
        _format_table(_iter_group_rows(evaluation)) if evaluation.groups else "",
        _format_costs(evaluation.costs) if evaluation.costs else "",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _iter_overall_rows(evaluation: "Evaluation") -> Iterator[list[str]]:
    columns = {"model": evaluation, "previous": evaluation.previous, "baseline": evaluation.baseline}
    models = {title: metrics for title, metrics in columns.items() if metrics}
    yield ["", *models, "sd over folds" if evaluation.folds else ""]
    hidden_names = (
        {"coverage", "covered_accuracy"} if all(m.coverage == 1 for m in models.values()) else set()
    )
    if evaluation.calibration_error == evaluation.expected_calibration_error:
        hidden_names.add("expected_calibration_error")
    for name in OVERALL_METRICS + (() if evaluation.positive is None else POSITIVE_CLASS_METRICS):
        if name not in hidden_names:
            fold_values = [getattr(fold, name) for fold in evaluation.folds if hasattr(fold, name)]
            values = (_format_metric(getattr(metrics, name)) for metrics in models.values())
            yield [_get_title(name), *values, _format_metric(stdev(fold_values)) if fold_values else ""]
    for k in list(evaluation.top_k_accuracy)[1:]:
        yield [
            f"top-{k} accuracy",
            *(_format_metric(metrics.top_k_accuracy[k]) for metrics in models.values()),
            "",
        ]


def _iter_decile_rows(evaluation: "Evaluation") -> Iterator[list[str]]:
    yield ["decile", "from", "to", "rows", "events", "predicted", "observed", "lift", "cumulative recall"]
    for decile in evaluation.deciles:
        yield [
            str(decile.decile),
            *map(_format_metric, (decile.low, decile.high)),
            *map(_format_weight, (decile.weight, decile.events)),
            *map(_format_metric, (decile.predicted, decile.observed)),
            "-" if decile.lift is None else f"{decile.lift:.2f}",
            _format_metric(decile.recall),
        ]


def _iter_cutoff_rows(evaluation: "Evaluation") -> Iterator[list[str]]:
    yield ["cut-off", "flagged", "precision", "recall", "false positive rate", "event rate of the rest"]
    for threshold, *values in map(astuple, evaluation.cutoffs):
        yield [str(threshold), *map(_format_metric, values)]


def _iter_coverage_rows(metrics: Metrics) -> Iterator[list[str]]:
    yield ["threshold", "coverage", "covered accuracy"]
    for point in metrics.coverage_curve:
        yield [str(point.threshold), _format_metric(point.coverage), _format_metric(point.accuracy)]


def _iter_group_rows(evaluation: "Evaluation") -> Iterator[list[str]]:
    names = ["accuracy", "log_loss", "roc_auc"]
    names += (
        ["macro_f1", "calibration_error"]
        if evaluation.positive is None
        else ["ks", "observed_rate", "predicted_rate"]
    )
    yield [sanitize_text(evaluation.by or ""), "rows", *map(_get_title, names)]
    for group, metrics in evaluation.groups.items():
        yield [
            sanitize_text(group),
            f"{metrics.rows:,}",
            *(_format_metric(getattr(metrics, name)) for name in names),
        ]


def _format_costs(costs: CostAnalysis) -> str:
    lines = [
        f"With costs of {costs.false_positive:g} for a false positive and {costs.false_negative:g} for a "
        f"false negative,\na row costs {costs.current_cost:.4g} now, and {costs.cost:.4g} with:",
        costs.setting,
    ]
    if costs.threshold != costs.bayes_threshold:
        lines.append(f"A calibrated model would use {costs.bayes_threshold}, which costs more on these rows.")
    return "\n".join(lines)


def _get_title(metric_name: str) -> str:
    return _METRIC_TITLES.get(metric_name, metric_name.replace("_", " "))


def _iter_class_rows(metrics: Metrics) -> Iterator[list[str]]:
    yield ["class", *PER_CLASS_METRICS, "support"]
    for name, class_metrics in metrics.per_class.items():
        values = (_format_metric(getattr(class_metrics, key)) for key in PER_CLASS_METRICS)
        yield [_format_class(name), *values, _format_weight(class_metrics.support)]


def _format_confusion(metrics: Metrics) -> str:
    """Return the confusion matrix or, if it exceeds `_MAX_LINE_WIDTH`, its largest off-diagonal cells."""
    names, matrix = list(map(_format_class, metrics.classes)), metrics.confusion
    if 3 * len(names) < _MAX_LINE_WIDTH:
        rows = [["true \\ predicted", *names, "(none)"]]
        for name, counts, class_metrics in zip(
            names, matrix.tolist(), metrics.per_class.values(), strict=True
        ):
            rows.append([name, *map(_format_weight, [*counts, class_metrics.abstained])])
        text = _format_table(row if metrics.coverage < 1 else row[:-1] for row in rows)
        if get_display_width(text.partition("\n")[0]) <= _MAX_LINE_WIDTH:
            return text
    rows = [
        [f"{names[true]} as {names[predicted]}", _format_weight(matrix[true, predicted])]
        for true, predicted in metrics.find_top_confusions(_MAX_CONFUSIONS)
    ]
    return _format_table([["top confusions (all are in --json and `confusion`)", ""], *rows]) if rows else ""


def _format_table(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(align_columns(list(rows), "<>"))


def _format_class(name: Class) -> str:
    return sanitize_text(format_key(name))


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if 1e-12 < value < 1e-4 else f"{value:z.4f}"


def _format_weight(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= value < 1e15 else f"{value:,.6g}"
