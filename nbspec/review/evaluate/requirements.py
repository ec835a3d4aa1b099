"""Conditions on an evaluation, such as `accuracy>=0.9` or `recall[spam]>0.95`, for use as a CI gate."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from nbspec.common.formatting import format_suggestion, format_values
from nbspec.common.types import format_key
from nbspec.data.cells import NUMBER_PATTERN, to_level
from nbspec.errors import NbspecError, quote_value
from nbspec.review.evaluate.metrics import (
    OVERALL_METRICS,
    PER_CLASS_METRICS,
    POSITIVE_CLASS_METRICS,
    TOP_K_VALUES,
    Metrics,
)

_PATTERN = re.compile(
    r"\s*([\w -]+?)\s*(?:\[(.+)\])?\s*(>=|<=|>|<)\s*"
    rf"(?:(baseline|previous)\s*|(?=\S))(?:(?(4)([-+*])\s*)({NUMBER_PATTERN})\s*(%)?)?\s*",
    re.DOTALL,
)
_TOP_K_METRICS = {f"top_{k}_accuracy": k for k in TOP_K_VALUES}
_METRIC_NAMES = ("rows", *OVERALL_METRICS, *POSITIVE_CLASS_METRICS, *_TOP_K_METRICS, *PER_CLASS_METRICS)
_FRACTION_METRICS = {*_METRIC_NAMES} - {"rows", "log_loss", "brier_score"}
_RELATIVE_TOLERANCE = 1e-12


class RequirementError(NbspecError, ValueError):
    """A requirement is malformed, or names an unknown metric or class."""


@dataclass(frozen=True)
class RequirementResult:
    """`value` is None where the metric is undefined, which fails every requirement."""

    requirement: str
    value: float | None
    limit: float | None
    met: bool

    def __str__(self) -> str:
        value = "undefined" if self.value is None else f"{self.value:.12g}"
        has_reference = self.limit is not None and parse_requirement(self.requirement).reference
        limit = f"; the limit is {self.limit:.12g}" if has_reference else ""
        return f"{'met' if self.met else 'not met'}: {self.requirement} (it is {value}{limit})"


@dataclass(frozen=True)
class Requirement:
    """A parsed condition. Its limit is `factor` × the value of the `reference` model, if any, + `addend`."""

    text: str
    metric: str
    class_name: str | None
    operator: str
    reference: str | None
    factor: float
    addend: float


def parse_requirement(text: str) -> Requirement:
    """Parse `METRIC OPERATOR LIMIT` or `METRIC[CLASS] OPERATOR LIMIT`, or raise RequirementError."""
    if not (match := _PATTERN.fullmatch(text)):
        raise RequirementError(
            f"invalid requirement {quote_value(text)}; expected a metric, >=, <=, > or <, and a limit, "
            "as in 'accuracy>=0.9' (in quotes, as a shell reads > and < as redirections)"
        )
    metric, class_name, operator, reference, margin_operator, number, percent_sign = match.groups()
    metric = re.sub("[ -]", "_", metric.lower())
    if metric not in _METRIC_NAMES:
        choices = f"; the metrics are {format_values(_METRIC_NAMES, len(_METRIC_NAMES))}"
        hint = format_suggestion(metric, _METRIC_NAMES) or choices
        raise RequirementError(f"unknown metric {quote_value(metric)}{hint}")
    if (metric in PER_CLASS_METRICS) != bool(class_name):
        hint = "takes no class" if class_name else f"needs a class, as in {metric}[CLASS]"
        raise RequirementError(f"{quote_value(metric)} {hint}")
    if reference and metric == "rows":
        raise RequirementError(f'"rows" has no {reference} value; compare it with a number')
    value = float(number or 0) / (100 if percent_sign else 1)
    is_fraction = metric in _FRACTION_METRICS and margin_operator != "*"
    if not 0 <= value <= (1 if is_fraction else 1e300):
        constraint = "from 0 to 1; write 0.9 or 90%" if is_fraction else "finite and >= 0"
        raise RequirementError(
            f"in {quote_value(text)}, the {'margin' if reference else 'limit'} must be {constraint}"
        )
    factor, addend = {"*": (value, 0.0), "-": (1.0, -value)}.get(margin_operator, (1.0, value))
    return Requirement(text.strip(), metric, class_name, operator, reference, factor, addend)


def check_requirement(
    requirement: Requirement, metrics: Metrics, references: Mapping[str, Metrics | None]
) -> RequirementResult:
    """Compare a metric with its limit. Values within a relative 1e-12 count as equal."""
    value, limit = _get_metric(requirement, metrics), requirement.addend
    if reference := references.get(requirement.reference or ""):
        if (reference_value := _get_metric(requirement, reference)) is None:
            return RequirementResult(requirement.text, value, None, False)
        limit += requirement.factor * reference_value
    if value is None:
        is_met = False
    elif math.isclose(value, limit, rel_tol=_RELATIVE_TOLERANCE):
        is_met = "=" in requirement.operator
    else:
        is_met = (value > limit) == (">" in requirement.operator)
    return RequirementResult(requirement.text, value, limit, is_met)


def _get_metric(requirement: Requirement, metrics: Metrics) -> float | None:
    if requirement.metric in _TOP_K_METRICS:
        return metrics.top_k_accuracy.get(_TOP_K_METRICS[requirement.metric], 1.0)
    if requirement.metric in POSITIVE_CLASS_METRICS and metrics.positive is None:
        message = f"{quote_value(requirement.metric)} needs a positive class"
        raise RequirementError(message, hint="name one with --positive (in Python, `positive`)")
    if (class_name := requirement.class_name) is None:
        return getattr(metrics, requirement.metric)
    per_class = {format_key(name): class_metrics for name, class_metrics in metrics.per_class.items()}
    class_metrics = per_class.get(class_name) or per_class.get(to_level(class_name) or "")
    if class_metrics is None:
        hint = (
            format_suggestion(class_name, per_class) or f"; the classes are {format_values(metrics.classes)}"
        )
        raise RequirementError(
            f"unknown class {quote_value(class_name)} in {quote_value(requirement.text)}{hint}"
        )
    return getattr(class_metrics, requirement.metric)
