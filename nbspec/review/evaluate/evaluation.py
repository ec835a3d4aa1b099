"""The result of evaluating a spec."""

from dataclasses import asdict, dataclass, field
from typing import Any

from nbspec.common.formatting import format_count
from nbspec.common.types import format_key
from nbspec.review.evaluate.class_scores import Cutoff, Decile
from nbspec.review.evaluate.costs import CostAnalysis
from nbspec.review.evaluate.metrics import OVERALL_METRICS, POSITIVE_CLASS_METRICS, Metrics
from nbspec.review.evaluate.rendering import format_evaluation
from nbspec.review.evaluate.requirements import RequirementResult
from nbspec.review.terminal import PreformattedDisplay

_COUNT_KEYS = ("weight", "support", "abstained", "confusion", "events")


@dataclass(frozen=True)
class FoldMetrics:
    """The metrics of one cross-validation fold."""

    rows: int
    accuracy: float
    log_loss: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Metrics, PreformattedDisplay):
    """The metrics of the `rows` rows that have a label and a weight > 0. `str` formats them as tables.

    Attributes:
        baseline: The metrics of the best constant prediction: the class frequencies of these rows.
        previous: The metrics of the spec given as `against`, on the same rows.
        folds: Empty without cross-validation.
        deciles, cutoffs: Empty without a positive class.
        costs: The threshold for the given error costs.
        by: The column whose values are the keys of `groups`.
        requirements: One result per condition in `require`.
    """

    baseline: Metrics
    previous: Metrics | None = None
    folds: tuple[FoldMetrics, ...] = ()
    deciles: tuple[Decile, ...] = ()
    cutoffs: tuple[Cutoff, ...] = ()
    costs: CostAnalysis | None = None
    by: str | None = None
    groups: dict[str, Metrics] = field(default_factory=dict)
    requirements: tuple[RequirementResult, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every requirement is met."""
        return all(result.met for result in self.requirements)

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `nbspec evaluate --json` prints."""
        value = {
            "rows": self.rows,
            "weight": self.weight,
            "positive": self.positive,
            **_select_scalar_metrics(self),
            "baseline": _select_scalar_metrics(self.baseline),
            "previous": self.previous and _select_scalar_metrics(self.previous),
            "classes": list(self.classes),
            "per_class": {format_key(name): asdict(metrics) for name, metrics in self.per_class.items()},
            "confusion": self.confusion.tolist(),
            **{
                key: list(map(asdict, getattr(self, key)))
                for key in ("reliability", "coverage_curve", "deciles", "cutoffs", "folds", "requirements")
            },
            "costs": self.costs and asdict(self.costs),
            "by": self.by,
            "groups": {
                name: {"rows": metrics.rows, "weight": metrics.weight, **_select_scalar_metrics(metrics)}
                for name, metrics in self.groups.items()
            },
        }
        return _convert_integer_counts(value)

    def __str__(self) -> str:
        tables = format_evaluation(self)
        return "\n".join([tables, *map(str, self.requirements)]).rstrip("\n")

    def __repr__(self) -> str:
        summary = f"accuracy {self.accuracy:.4f}, log loss {self.log_loss:.4f}"
        return f"<Evaluation of {format_count(self.rows, 'row')}: {summary}>"


def _select_scalar_metrics(metrics: Metrics) -> dict[str, Any]:
    names = OVERALL_METRICS + (() if metrics.positive is None else POSITIVE_CLASS_METRICS)
    top_k = {str(k): accuracy for k, accuracy in metrics.top_k_accuracy.items()}
    return {name: getattr(metrics, name) for name in names} | {"top_k_accuracy": top_k}


def _convert_integer_counts(value: Any, is_count: bool = False) -> Any:
    """Return the JSON `value` with integral floats under `_COUNT_KEYS` converted to int."""
    if isinstance(value, dict):
        return {key: _convert_integer_counts(item, key in _COUNT_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_integer_counts(item, is_count) for item in value]
    return int(value) if is_count and value.is_integer() and value < 2**53 else value
