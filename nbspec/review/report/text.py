"""The report as text for a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats, Indices
from nbspec.engine.forms import Table
from nbspec.engine.handlers import HandlerTable
from nbspec.families.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiscreteDistribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PairDistribution,
    PoissonDistribution,
    normalize_columns,
)
from nbspec.families.feature import Feature
from nbspec.review.ranking import FeatureImportance, find_discriminative_values
from nbspec.review.report.context import ReportContext, format_family
from nbspec.review.report.excluded_columns import find_excluded_columns
from nbspec.review.report.number_format import format_number, format_percent
from nbspec.review.terminal import align_columns, sanitize_text
from nbspec.spec import Spec

_BAR_WIDTH = 12
_MAX_SUMMARY_ITEMS = 3
_MAX_TOKENS = 7


def format_report(spec: Spec, max_rows: int | None = None) -> str:
    """Return the text that `nbspec show` prints. `max_rows` limits the tables of classes and of features."""
    context = ReportContext(spec)
    class_count = len(context.class_names)
    class_indices = context.select_top_classes(max_rows or class_count)
    ranking = context.ranking[:max_rows]
    heading = [f"{sanitize_text(context.title)}: {', '.join(map(sanitize_text, context.summary_items))}"]
    heading += [sanitize_text(line, 1000) for line in context.description.splitlines()]
    sections = [
        heading,
        _format_table(_iter_class_rows(context, class_indices), "<>>>", class_count - len(class_indices)),
        _format_table(_iter_feature_rows(context, ranking), "<<>><<", len(context.ranking) - len(ranking)),
        [f"Evidence is in bits, for each feature alone; the prior entropy is {context.entropy:.3f}."],
    ]
    if excluded := find_excluded_columns(spec):
        sections.append([f"Left out: {format_values(excluded, max_rows or len(excluded))}."])
    for importance in ranking:
        feature, distribution = importance.feature, importance.distribution
        if isinstance(distribution, DiscreteDistribution) and feature.tokens:
            rows = [["class", f"discriminative tokens in {sanitize_text(feature.name)}"]]
            tokens_by_class = find_discriminative_values(
                distribution, context.prior, class_indices, _MAX_TOKENS
            )
            for index, tokens in zip(class_indices, tokens_by_class, strict=True):
                token_list = ", ".join(sanitize_text(token) for token, _ in tokens)
                rows.append([sanitize_text(context.class_names[index]), token_list])
            sections.append(_format_table(rows, "<<"))
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _iter_class_rows(context: ReportContext, class_indices: Indices) -> Iterator[list[str]]:
    row_counts = context.class_row_counts
    yield ["class", "prior", "rows", "threshold"]
    for index in class_indices:
        threshold = context.thresholds.get(index)
        yield [
            sanitize_text(context.class_names[index]),
            format_percent(context.prior[index]),
            "" if row_counts is None else format_number(row_counts[index]),
            "" if threshold is None else f"{threshold:g}",
        ]


def _iter_feature_rows(context: ReportContext, ranking: list[FeatureImportance]) -> Iterator[list[str]]:
    has_weights = context.has_weights
    yield ["feature", "family", "weight", "evidence", "", "class summary"]
    for importance in ranking:
        full_cells, eighths = divmod(round(context.get_relative_evidence(importance) * _BAR_WIDTH * 8), 8)
        yield [
            sanitize_text(importance.feature.name),
            format_family(importance.feature),
            context.format_weight(importance) if has_weights else "",
            f"{importance.bits:.3f}",
            ("█" * full_cells + " ▏▎▍▌▋▊▉"[eighths]).strip(),
            _summarize_classes(context, importance) if round(importance.bits, 3) else "",
        ]


@np.errstate(all="ignore")
def _summarize_classes(context: ReportContext, importance: FeatureImportance) -> str:
    """Return a short description of how the feature differs between classes."""
    summarize = _SUMMARIZERS.get_handler(importance.distribution, importance.feature.name)
    return summarize(importance.distribution, context, importance.feature)


def _summarize_normal(distribution: NormalDistribution, context: ReportContext, _: Feature) -> str:
    values = distribution.get_typical_values()
    resolution = float(np.ptp(values)) / 10
    return _format_class_values(context, values, lambda value: format_number(value, resolution))


def _summarize_poisson(distribution: PoissonDistribution, context: ReportContext, _: Feature) -> str:
    return _format_class_values(context, distribution.rate, format_number)


def _summarize_columns(distribution: DiscreteDistribution, context: ReportContext, feature: Feature) -> str:
    if not feature.is_vector_valued:
        return _format_class_values(context, distribution.probabilities[0], format_percent)
    return "" if feature.tokens else _summarize_names(distribution, context, feature)


def _summarize_cells(distribution: CategoricalDistribution, context: ReportContext, feature: Feature) -> str:
    """Summarise the final table, which differs from the counts for a pair and with corrections."""
    if "scores" in context.spec.parameters.feature_parameters[feature.name]:
        form = context.components[feature.name].weighted_form
        assert isinstance(form, Table)
        posterior = np.nan_to_num(
            normalize_columns((np.exp(form.rows - form.rows.max(axis=1, keepdims=True)) * context.prior).T)
        ).T
        joint = posterior * (distribution.probabilities @ context.prior)[:, None]
        distribution = replace(distribution, probabilities=normalize_columns(joint))
    return _summarize_names(distribution, context, feature)


def _summarize_names(distribution: DiscreteDistribution, context: ReportContext, _: Feature) -> str:
    class_indices = _select_possible_classes(context)
    values_by_class = find_discriminative_values(distribution, context.prior, class_indices, 1)
    candidates = [
        (ratio, f"{sanitize_text(name)} → {sanitize_text(context.class_names[index])}")
        for index, values in zip(class_indices, values_by_class, strict=True)
        for name, ratio in values
    ]
    candidates.sort(key=lambda candidate: -candidate[0])
    return ", ".join(text for _, text in candidates[:_MAX_SUMMARY_ITEMS])


_SUMMARIZERS = HandlerTable[Callable[[Any, ReportContext, Feature], str]](
    "the text report",
    {
        NormalDistribution: _summarize_normal,
        LognormalDistribution: _summarize_normal,
        PoissonDistribution: _summarize_poisson,
        CategoricalDistribution: _summarize_cells,
        PairDistribution: _summarize_cells,
        BernoulliDistribution: _summarize_columns,
        MultinomialDistribution: _summarize_columns,
    },
)


def _select_possible_classes(context: ReportContext) -> Indices:
    return context.chart_classes[context.prior[context.chart_classes] > 0]


def _format_class_values(context: ReportContext, values: Floats, format_value: Callable[[float], str]) -> str:
    """List each class's value in ascending order or, for many classes, the minimum and the maximum."""
    class_indices = _select_possible_classes(context)
    items = [
        f"{sanitize_text(context.class_names[index])}: {format_value(values[index])}"
        for index in class_indices[np.argsort(values[class_indices])]
    ]
    return ", ".join(items) if len(items) <= _MAX_SUMMARY_ITEMS else f"{items[0]}, …, {items[-1]}"


def _format_table(rows: Iterable[Sequence[str]], alignments: str, omitted_count: int = 0) -> list[str]:
    """Return the table's lines, without the columns that are empty below the header."""
    rows = list(rows)
    is_used = [any(cells[1:]) for cells in zip(*rows, strict=True)]
    lines = align_columns(
        [list(compress(row, is_used)) for row in rows], "".join(compress(alignments, is_used))
    )
    return [*lines, f"and {omitted_count:,} more; --all lists them"] if omitted_count else lines
