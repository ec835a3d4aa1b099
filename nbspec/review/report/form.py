"""The form in which a reader scores one row, and its script, which embeds the JavaScript export."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from nbspec.data.cells import InvalidCellError, to_level
from nbspec.data.number_format import NumberFormat
from nbspec.definition.freezing import build_frozen_mapping
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.parsers import DateDifference, DatePart
from nbspec.engine.tokens import CHAR_PREFIX
from nbspec.export import js
from nbspec.families.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiscreteDistribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PoissonDistribution,
)
from nbspec.families.feature import Feature
from nbspec.review.ranking import FeatureImportance, find_discriminative_values
from nbspec.review.report.context import ReportContext
from nbspec.review.report.markup import Html, read_asset, render_note, render_panel, render_tag
from nbspec.review.report.number_format import format_number

_MAX_OPTIONS = 60
_MAX_EXAMPLES = 6
_MAX_TYPICAL_ROWS = 3
_MAX_TYPICAL_TOKENS = 4
_EXAMPLE_DATE = datetime(2024, 12, 31, 13, 30, tzinfo=UTC)


def render_form(context: ReportContext) -> Html:
    features_by_column = defaultdict(list)
    for importance in context.ranking:
        for column in importance.feature.columns:
            features_by_column[column].append(importance)
    fields = (_render_field(column, features) for column, features in features_by_column.items())
    examples = context.spec.declaration.examples[:_MAX_EXAMPLES]
    rows: dict[str, Mapping[str, object]] = {
        f"Example {number}": example.row for number, example in enumerate(examples, 1)
    } or {
        f"Typical {context.class_names[index]}": _build_typical_row(context, index)
        for index in context.select_top_classes(_MAX_TYPICAL_ROWS)
    }
    rows["Clear"] = {}
    buttons = (
        render_tag("button", name, type="button", data_row=_serialize_row(row)) for name, row in rows.items()
    )
    return render_panel(
        "Try a row",
        render_tag(
            "form",
            render_tag("div.nb-scroll", render_tag("div.nb-fields", fields)),
            render_tag("div.nb-buttons", buttons),
            autocomplete="off",
        ),
        render_tag("div", render_note("Scoring needs JavaScript."), id="result", aria_live="polite"),
        note="An empty field is missing. Nothing leaves this page.",
    )


def render_script(context: ReportContext) -> Html:
    frozen = build_frozen_mapping(context.spec.declaration, context.spec.parameters, sparse_tokens=True)
    return Html(js.render_module(frozen | {"classes": context.class_names}) + read_asset("form.js"))


def _build_typical_row(context: ReportContext, class_index: int) -> dict[str, object]:
    """Return a synthetic row of a class: its means, median bins, modal levels and discriminative tokens."""
    row: dict[str, object] = {}
    for importance in context.ranking:
        feature, distribution = importance.feature, importance.distribution
        cells: Sequence[object]
        if feature.axes or isinstance(feature.parser, DatePart | DateDifference):
            continue
        if feature.tokens and isinstance(distribution, DiscreteDistribution):
            (tokens,) = find_discriminative_values(
                distribution, context.prior, np.array([class_index]), _MAX_TYPICAL_TOKENS
            )
            cells = [" ".join(token.removeprefix(CHAR_PREFIX) for token, _ in tokens)]
        else:
            cells = _CELL_BUILDERS.get_handler(distribution, feature.name)(distribution, class_index, feature)
        if isinstance(feature.parser, NumberFormat):
            cells = [_format_cell(cell).replace(".", feature.parser.decimal or ".") for cell in cells]
        row.update(zip(feature.columns, cells, strict=True))
    return row


def _build_normal_cells(distribution: NormalDistribution, index: int, _: Feature) -> list[str]:
    return [format_number(distribution.mean[index], distribution.std[index] / 3).replace(",", "")]


@np.errstate(over="ignore")
def _build_lognormal_cells(distribution: LognormalDistribution, index: int, _: Feature) -> list[str]:
    return [format_number(distribution.get_typical_values()[index]).replace(",", "")]


def _build_poisson_cells(distribution: PoissonDistribution, index: int, _: Feature) -> list[float]:
    return [distribution.rate[index].round()]


def _build_categorical_cells(
    distribution: CategoricalDistribution, index: int, feature: Feature
) -> list[object]:
    probabilities = distribution.probabilities[:, index]
    if feature.edges is None:
        name = distribution.names[probabilities.argmax()] if distribution.names else None
        return [None if name == MISSING_LABEL else name]
    values = (feature.edges[0] - 1, *feature.edges) if feature.edges else (0,)
    cumulative = probabilities[: len(values)].cumsum()
    return [values[(cumulative >= cumulative[-1] / 2).argmax()]]


def _build_bernoulli_cells(distribution: BernoulliDistribution, index: int, feature: Feature) -> list[object]:
    modes = distribution.probabilities[:, index] > 0.5
    return (modes if feature.binarize is None else feature.binarize + modes).tolist()


def _build_multinomial_cells(distribution: MultinomialDistribution, index: int, _: Feature) -> list[float]:
    return (distribution.total * distribution.probabilities[:, index]).round().tolist()


_CELL_BUILDERS = HandlerTable[Callable[[Any, int, Feature], Sequence[object]]](
    "the HTML report",
    {
        NormalDistribution: _build_normal_cells,
        LognormalDistribution: _build_lognormal_cells,
        PoissonDistribution: _build_poisson_cells,
        CategoricalDistribution: _build_categorical_cells,
        BernoulliDistribution: _build_bernoulli_cells,
        MultinomialDistribution: _build_multinomial_cells,
    },
)


def _render_field(column: str, features: list[FeatureImportance]) -> Html:
    """Render the control for `column`, which all of `features` read."""
    features = [importance for importance in features if not importance.feature.axes] or features
    feature, distribution = features[0].feature, features[0].distribution
    options: tuple[str, ...] = ()
    if isinstance(distribution, CategoricalDistribution) and feature.edges is None and not feature.axes:
        options = tuple(name for name in distribution.names if name != MISSING_LABEL)
    elif isinstance(distribution, BernoulliDistribution) and feature.binarize is None:
        options = ("true", "false")
    key = json.dumps(column)  # an HTML parser would normalise a bare carriage return
    if feature.tokens:
        control = render_tag("textarea", rows=2, data_column=key)
    elif len(features) == 1 and 0 < len(options) <= _MAX_OPTIONS:
        elements = (render_tag("option", level, value=level) for level in ("", *options))
        control = render_tag("select", elements, data_column=key)
    else:
        control = render_tag("input", data_column=key, placeholder=_get_date_pattern(column, feature))
    selector = "label.nb-wide" if feature.tokens else "label"
    return render_tag(selector, render_tag("span", column, title=column), control)


def _get_date_pattern(column: str, feature: Feature) -> str | None:
    """Return an example of the date format that `feature` reads `column` with, if it is a date."""
    for axis in feature.axes or (feature,):
        if column in axis.columns and (date := axis.settings["date"]):
            date_format = date.get("format" if column == axis.columns[0] else "since_format")
            return _EXAMPLE_DATE.strftime(date_format or "%Y-%m-%d")
    return None


def _serialize_row(row: Mapping[str, object]) -> str:
    return json.dumps([(column, _format_cell(value)) for column, value in row.items()])


def _format_cell(value: object) -> str:
    try:
        return to_level(value) or ""
    except InvalidCellError:
        return ""
