"""Charts of a feature's class-conditional distribution, optionally over the data's histogram."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.common.types import Floats
from nbspec.definition.cell_table import CellTable, build_cell_table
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
from nbspec.review.ranking import FeatureImportance, compute_poisson_log_pmf, find_discriminative_values
from nbspec.review.report.axes import Ticks, compute_bin_edges, compute_ticks
from nbspec.review.report.cell_tables import render_bin_table, render_effect_table, render_heat_map
from nbspec.review.report.context import ReportContext
from nbspec.review.report.histograms import Histogram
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
)
from nbspec.review.report.number_format import format_number, format_percent, format_ratio

MAX_CHART_SERIES = 5
"""The number of classes, or of names, that fit side by side in a chart."""

_MAX_LISTED_ROWS = 12
_VIEW_WIDTH, _VIEW_HEIGHT = 1000, 100
_Z_GRID = np.array([0.2, 0.4, 0.6, 0.8, 1.05, 1.3, 1.6, 1.9, 2.2, 2.6, 3.1, 3.8])

Outline = tuple[Floats, Floats]
"""The x (from 0 to 1) and y coordinates of a curve."""


@dataclass(frozen=True)
class _Chart:
    """What a chart draws besides the distribution. `histogram` has `counts` as fractions of each class."""

    context: ReportContext
    feature: Feature
    histogram: Floats | None
    counts: Floats | None

    def build_table(self) -> CellTable:
        table = build_cell_table(
            self.feature, self.context.components[self.feature.name], self.context.fitted
        )
        assert table
        return table


@np.errstate(all="ignore")
def render_chart(
    context: ReportContext, importance: FeatureImportance, histogram: Histogram | None
) -> Content:
    """Render one feature's chart. `histogram` is its entry from `compute_histograms`."""
    feature, distribution = importance.feature, importance.distribution
    render = _RENDERERS.get_handler(distribution, feature.name)
    name_count = len(distribution.names) if isinstance(distribution, DiscreteDistribution) else None
    chart = _Chart(
        context, feature, histogram and histogram.get_fractions(name_count), histogram and histogram.counts
    )
    return render(distribution, chart)


def _render_normal(distribution: NormalDistribution, chart: _Chart) -> Content:
    edges = compute_bin_edges(distribution, chart.context.prior > 0)
    labels = [
        f"{format_number(mean, std / 3)} ± {format_number(std)}"
        for mean, std in zip(distribution.mean, distribution.std, strict=True)
    ]
    outlines = _build_normal_outlines(distribution, edges, chart)
    plot = _render_ridgeline(chart, outlines, distribution.mean, labels, compute_ticks(edges))
    return plot, _render_axis_note(chart, "mean ± standard deviation")


def _render_lognormal(distribution: LognormalDistribution, chart: _Chart) -> Content:
    edges, medians = (
        compute_bin_edges(distribution, chart.context.prior > 0),
        distribution.get_typical_values(),
    )
    outlines, ticks = _build_normal_outlines(distribution, edges, chart), compute_ticks(edges, is_log=True)
    plot = _render_ridgeline(chart, outlines, medians, list(map(format_number, medians)), ticks)
    return plot, _render_axis_note(chart, "median, on a log scale")


def _render_poisson(distribution: PoissonDistribution, chart: _Chart) -> Content:
    edges, rate = compute_bin_edges(distribution, chart.context.prior > 0), distribution.rate
    masses = np.exp(compute_poisson_log_pmf((edges[1:] + edges[:-1]) / 2, rate)) * (edges[1] - edges[0])
    outlines = [_build_histogram_outline(masses[:, index]) for index in chart.context.chart_classes]
    ticks = compute_ticks(edges, min_step=1)
    plot = _render_ridgeline(chart, outlines, rate, list(map(format_number, rate)), ticks)
    return plot, _render_axis_note(chart, "mean")


def _render_categorical(distribution: CategoricalDistribution, chart: _Chart) -> Content:
    context, feature, table = chart.context, chart.feature, chart.build_table()
    if len(context.class_names) == 2 and table.counts is not None:
        return render_bin_table(context, table, chart.counts, has_levels=feature.edges is None)
    if table.counts is None and not table.scores.any():  # placeholders, which do not identify the used bin
        return render_note("every bin gives the same evidence")
    is_corrected = (
        table.counts is not None and "scores" in context.spec.parameters.feature_parameters[feature.name]
    )
    effects = (
        render_effect_table(context, table)
        if is_corrected and len(context.prior) <= MAX_CHART_SERIES
        else None
    )
    if feature.edges:
        return effects, _render_bins(distribution, chart, feature.edges)
    return effects, _render_discrete(distribution, chart, "share of each class")


def _render_pair(distribution: PairDistribution, chart: _Chart) -> Content:
    axis_names = [" − ".join(axis.columns) for axis in chart.feature.axes]
    return render_heat_map(chart.context, chart.build_table(), axis_names, distribution.axis_labels)


def _render_bins(distribution: CategoricalDistribution, chart: _Chart, edges: tuple[float, ...]) -> Content:
    bin_count, class_indices = len(distribution.names), chart.context.chart_classes
    resolution = min((high - low for low, high in pairwise(edges)), default=0) / 10
    ticks = [((index + 1) / bin_count, format_number(edge, resolution)) for index, edge in enumerate(edges)]
    axis_characters = 30 if len(class_indices) > MAX_CHART_SERIES else 48
    stride = -(-bin_count * (max(len(label) for _, label in ticks) + 2) // axis_characters)
    mean_bins = np.arange(bin_count) @ normalize_columns(distribution.probabilities)
    outlines = [_build_histogram_outline(distribution.probabilities[:, index]) for index in class_indices]
    plot = _render_ridgeline(
        chart, outlines, mean_bins, None, ticks[min(stride // 2, len(ticks) - 1) :: stride]
    )
    return plot, render_note(
        "share of each class in each bin" + "; the last is for missing values" * (bin_count > len(edges) + 1)
    )


def _render_bernoulli(distribution: BernoulliDistribution, chart: _Chart) -> Content:
    if (
        len(chart.context.prior) == 2
        and not chart.feature.is_vector_valued
        and (table := chart.build_table()).counts is not None
    ):
        return render_bin_table(
            chart.context, table, None if chart.counts is None else chart.counts[[1, 0, 2]]
        )
    event = "true" if chart.feature.binarize is None else f"above {chart.feature.binarize:g}"
    return _render_discrete(distribution, chart, f"probability of being {event}")


def _render_multinomial(distribution: MultinomialDistribution, chart: _Chart) -> Content:
    return _render_discrete(distribution, chart, "share of each class's total")


_RENDERERS = HandlerTable[Callable[[Any, _Chart], Content]](
    "the HTML report",
    {
        NormalDistribution: _render_normal,
        LognormalDistribution: _render_lognormal,
        PoissonDistribution: _render_poisson,
        CategoricalDistribution: _render_categorical,
        PairDistribution: _render_pair,
        BernoulliDistribution: _render_bernoulli,
        MultinomialDistribution: _render_multinomial,
    },
)


def _render_axis_note(chart: _Chart, legend: str) -> Content:
    if chart.histogram is not None:
        outside_fraction = np.nanmax(np.r_[0, 1 - chart.histogram.sum(axis=0)])
        if np.nan_to_num(outside_fraction) > 0.005:
            legend += f"; up to {format_percent(outside_fraction)} of a class's data lies off the axis"
    return render_note(legend)


def _build_normal_outlines(distribution: NormalDistribution, edges: Floats, chart: _Chart) -> list[Outline]:
    z, class_indices = np.r_[-_Z_GRID[::-1], 0, _Z_GRID], chart.context.chart_classes
    density = np.exp(-(z**2) / 2) * (abs(z) < z[-1]) / np.sqrt(2 * np.pi)
    return [
        (
            (mean + z * std - edges[0]) / (edges[-1] - edges[0]),
            density * min((edges[1] - edges[0]) / std, 2.5),
        )
        for mean, std in zip(distribution.mean[class_indices], distribution.std[class_indices], strict=True)
    ]


def _build_histogram_outline(heights: Floats) -> Outline:
    x = (np.arange(len(heights))[:, None] + [0.06, 0.06, 0.94, 0.94]) / len(heights)
    return x.ravel(), (np.nan_to_num(heights)[:, None] * [0, 1, 1, 0]).ravel()


def _render_ridgeline(
    chart: _Chart, outlines: list[Outline], sort_keys: Floats, labels: list[str] | None, ticks: Ticks
) -> Html:
    """Render a ridgeline plot: one row per class, scaled to its peak. Many rows are sorted by `sort_keys`."""
    context, histogram = chart.context, chart.histogram
    rows = list(zip(context.chart_classes.tolist(), outlines, strict=True))
    if len(rows) > _MAX_LISTED_ROWS:
        rows.sort(key=lambda row: sort_keys[row[0]])
    ridges = []
    for index, outline in rows:
        layers = {} if histogram is None else {"nb-data": _build_histogram_outline(histogram[:, index])}
        layers["nb-model"] = outline
        peak = max(heights.max() for _, heights in layers.values()) or 1
        svg = render_tag(
            f"svg.{get_color_class(index)}",
            (render_tag(f"path.{name}", d=_format_svg_path(x, y / peak)) for name, (x, y) in layers.items()),
            viewBox=f"0 0 {_VIEW_WIDTH} {_VIEW_HEIGHT}",
            preserveAspectRatio="none",
            aria_hidden="true",
        )
        value = render_tag("span.nb-figure", labels and labels[index])
        ridges.append(
            render_tag("div.nb-ridge", render_class_label(context.class_names[index], index), svg, value)
        )
    tick_labels = (render_tag("span", label, style=f"left:{position:.1%}") for position, label in ticks)
    selector = "div.nb-ridges.nb-many" if len(rows) > MAX_CHART_SERIES else "div.nb-ridges.nb-few"
    selector += ".nb-has-data" * (histogram is not None)
    return render_tag("div.nb-scroll", render_tag(selector, ridges, render_tag("div.nb-axis", tick_labels)))


def _format_svg_path(x: Floats, y: Floats) -> str:
    points = np.nan_to_num(np.c_[x * _VIEW_WIDTH, _VIEW_HEIGHT - y * (_VIEW_HEIGHT - 6)])
    points = points.clip(-_VIEW_WIDTH, 2 * _VIEW_WIDTH)
    return "M" + " ".join(map(str, points.round().astype(int).ravel().tolist()))


def _render_discrete(distribution: DiscreteDistribution, chart: _Chart, legend: str) -> Content:
    if (
        chart.feature.tokens
        or min(len(distribution.names), len(chart.context.class_names)) > MAX_CHART_SERIES
    ):
        return _render_discriminative_values(distribution, chart)
    return _render_probability_table(distribution, chart, legend)


def _render_probability_table(distribution: DiscreteDistribution, chart: _Chart, legend: str) -> Content:
    """Render a bar per name and class. The columns are the classes if they fit, else the names."""
    context, histogram, probabilities = chart.context, chart.histogram, distribution.probabilities
    name_count = len(probabilities)
    name_indices: Iterable[int] = range(name_count)
    if name_count > _MAX_LISTED_ROWS:
        ranges = np.ptp(probabilities[:, context.prior > 0], axis=1)
        name_indices = np.argsort(-ranges, kind="stable")[:_MAX_LISTED_ROWS].tolist()
        legend += f"; the {_MAX_LISTED_ROWS} of {name_count:,} that differ most"
    scale = 1 if name_count <= 2 else min(1, 1.25 * probabilities.max()) or 1

    def render_cell(name_index: int, class_index: int) -> Html:
        probability = probabilities[name_index, class_index]
        observed = np.nan if histogram is None else histogram[name_index, class_index]
        bar = render_bar(probability / scale, None if np.isnan(observed) else observed / scale)
        return render_tag(
            f"td.{get_color_class(class_index)}",
            render_tag("div", render_tag("span", format_percent(probability)), bar),
            title=None if np.isnan(observed) else f"{format_percent(observed)} in the data",
        )

    names = {i: render_tag("span", distribution.names[i], title=distribution.names[i]) for i in name_indices}
    classes = {j: render_class_label(context.class_names[j], j) for j in context.chart_classes.tolist()}
    if len(classes) > MAX_CHART_SERIES or name_count == 1:
        headings, rows = names, [render_row(classes[j], (render_cell(i, j) for i in names)) for j in classes]
    else:
        headings, rows = classes, [render_row(names[i], (render_cell(i, j) for j in classes)) for i in names]
    css_class = "nb-probabilities.nb-inline" if len(headings) <= 2 else "nb-probabilities"
    return render_table(css_class, ["", *headings.values()], rows), render_note(legend)


def _render_discriminative_values(distribution: DiscreteDistribution, chart: _Chart) -> Content:
    context, feature = chart.context, chart.feature
    max_count = 12 if len(context.class_names) <= MAX_CHART_SERIES else 6
    values_by_class = find_discriminative_values(
        distribution, context.prior, context.chart_classes, max_count
    )
    rows = []
    for index, values in zip(context.chart_classes.tolist(), values_by_class, strict=True):
        chips = (
            render_tag("span.nb-chip", name, render_tag("small", format_ratio(ratio)))
            for name, ratio in values
        )
        rows += [
            render_class_label(context.class_names[index], index),
            render_tag(f"div.{get_color_class(index)}", chips),
        ]
    noun = "token" if feature.tokens else "column" if feature.is_vector_valued else "level"
    total = format_count(len(distribution.names), noun)
    legend = f"the most discriminative of {total}, with the likelihood ratio to the other classes"
    return render_tag("div.nb-scroll", render_tag("div.nb-discriminative", rows)), render_note(legend)
