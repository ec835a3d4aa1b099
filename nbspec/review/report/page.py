"""The report as HTML: a complete page, or a fragment for a notebook."""

from contextlib import nullcontext

from nbspec.common.account import Account
from nbspec.common.types import Class
from nbspec.data.sources import DataSource
from nbspec.data.spooling import spool_data
from nbspec.errors import SpecError
from nbspec.review.evaluate import evaluate
from nbspec.review.ranking import FeatureImportance
from nbspec.review.report.charts import MAX_CHART_SERIES, render_chart
from nbspec.review.report.context import ReportContext, format_family
from nbspec.review.report.excluded_columns import find_excluded_columns
from nbspec.review.report.form import render_form, render_script
from nbspec.review.report.histograms import Histogram, compute_histograms
from nbspec.review.report.markup import (
    Html,
    get_color_class,
    read_asset,
    render_bar,
    render_class_label,
    render_document,
    render_note,
    render_panel,
    render_row,
    render_table,
    render_tag,
    render_text_table,
)
from nbspec.review.report.number_format import format_number, format_percent
from nbspec.review.report.performance import render_performance
from nbspec.spec import Spec

_MAX_CHART_ROWS = 6000  # features × classes; more would make the page slow to open
_MAX_EXPANDED_CHARTS = 24
_MAX_NOTEBOOK_CHARTS, _MAX_NOTEBOOK_FEATURES = 6, 50


def page_html(
    spec: Spec,
    data: DataSource | None = None,
    *,
    positive: Class | None = None,
    account: Account | None = None,
) -> str:
    """Return the report as one self-contained HTML page.

    Args:
        spec: A fitted or frozen spec.
        data: Rows with the target column, as for `Spec.fit`. They add metrics and histograms.
        positive: The class of the event. The default is the rarer of two.
        account: Receives row counts and warnings; without it, warnings go to `warnings`.
    """
    evaluation, histograms = None, {}
    with spool_data(data) if data is not None else nullcontext() as source:  # the data is read repeatedly
        if source is not None:
            evaluation = evaluate(spec, source, positive=positive, account=account)
        context = ReportContext(spec, evaluation.positive if evaluation else positive)
        charted = context.ranking[: _MAX_CHART_ROWS // len(context.chart_classes)]
        if source is not None:
            histograms = compute_histograms(context, charted, source)
        excluded_columns = find_excluded_columns(spec, source)
    cards = [
        _render_card(context, importance, histograms.get(importance.feature.name), f"f{index}")
        for index, importance in enumerate(charted)
    ]
    collapsed = cards[_MAX_EXPANDED_CHARTS:]
    notes = ["Colour is the model; grey bars and ticks are the data."] if histograms else []
    if len(context.class_names) == 2 and context.positive_index is not None and spec.fitted:
        name = context.class_names[context.positive_index]
        notes.append(f"The event is {name}; “odds” is the model's final factor on its odds.")
    if len(charted) < len(context.ranking):
        notes.append(f"The {len(charted):,} features with the most evidence are drawn.")
    if len(context.chart_classes) < len(context.class_names):
        notes.append(f"The {len(context.chart_classes)} classes with the highest priors are drawn.")
    summary = _render_ranking(context, context.ranking, len(charted)), _render_classes(context)
    cards_selector = "div.nb-cards" + ".nb-halves" * (len(context.class_names) == 2)
    details = render_tag("summary", f"{len(collapsed):,} more"), render_tag(cards_selector, collapsed)
    return render_document(
        context.title,
        _render_header(context),
        render_performance(context, evaluation) if evaluation else None,
        render_tag("h2.nb-heading", "The model") if evaluation else None,
        render_tag("div.nb-pair", render_tag("div.nb-stack", summary), render_form(context)),
        render_tag("h2.nb-heading", "Features", render_tag("span.nb-note", " ".join(notes))),
        render_tag(cards_selector, cards[:_MAX_EXPANDED_CHARTS]),
        render_tag("details", details) if collapsed else None,
        _render_excluded_columns(excluded_columns),
        script=render_script(context),
    )


def render_notebook_html(spec: Spec) -> str:
    """Return a fragment with scoped styles and no script or ID, or the error if `spec` does not compile."""
    try:
        spec.compile()
    except SpecError as error:
        return str(render_tag("pre", f"{spec!r}\n{error}"))
    context = ReportContext(spec)
    cards = (_render_card(context, importance) for importance in context.ranking[:_MAX_NOTEBOOK_CHARTS])
    summary = _render_ranking(context, context.ranking[:_MAX_NOTEBOOK_FEATURES]), _render_classes(context)
    content = _render_header(context), render_tag("div.nb-pair", summary), render_tag("div.nb-cards", cards)
    style = render_tag("style", read_asset("report.css"))
    # The `*_ignore` classes keep MathJax from typesetting a name that holds dollar signs.
    return str(render_tag("div.nbspec.tex2jax_ignore.mathjax_ignore", style, content))


def _render_header(context: ReportContext) -> Html:
    return render_tag(
        "header",
        render_tag("h1", context.title),
        render_tag("p", context.description) if context.description else None,
        render_tag("div.nb-summary", (render_tag("span.nb-chip", item) for item in context.summary_items)),
    )


def _render_ranking(context: ReportContext, ranking: list[FeatureImportance], link_count: int = 0) -> Html:
    """Render the evidence table. The first `link_count` features link to their charts."""
    has_weights = context.has_weights

    def render_feature(index: int, importance: FeatureImportance) -> Html:
        name = importance.feature.name
        return render_tag(
            "tr",
            render_tag(
                "th", render_tag("a", name, href=f"#f{index}") if index < link_count else name, title=name
            ),
            render_tag("td", render_bar(context.get_relative_evidence(importance))),
            render_tag("td", f"{importance.bits:.3f}"),
            render_tag("td", context.format_weight(importance)) if has_weights else None,
        )

    headings = ["feature", "", "bits", *["weight"] * has_weights]
    return render_panel(
        "Evidence",
        render_table("nb-list", headings, map(render_feature, range(len(ranking)), ranking)),
        _render_omitted_count(len(context.ranking) - len(ranking)),
        note=f"The information in each feature alone. The prior entropy is {context.entropy:.2f} bits.",
    )


def _render_classes(context: ReportContext) -> Html:
    row_counts, has_thresholds = context.class_row_counts, bool(context.thresholds)
    bar_scale = 1 if len(context.class_names) <= MAX_CHART_SERIES else context.prior.max()

    def render_class(index: int) -> Html:
        threshold = context.thresholds.get(index)
        return render_row(
            render_class_label(context.class_names[index], index),
            render_tag(f"td.{get_color_class(index)}", render_bar(context.prior[index] / bar_scale)),
            render_tag("td", format_percent(context.prior[index])),
            None if row_counts is None else render_tag("td", format_number(row_counts[index])),
            render_tag("td", None if threshold is None else format_percent(threshold))
            if has_thresholds
            else None,
        )

    headings = ["class", "", "prior", *["rows"] * (row_counts is not None), *["threshold"] * has_thresholds]
    table = render_table("nb-list", headings, map(render_class, context.chart_classes.tolist()))
    omitted_count = len(context.class_names) - len(context.chart_classes)
    return render_panel("Classes", table, _render_omitted_count(omitted_count))


def _render_excluded_columns(reasons: dict[str, str]) -> Html | None:
    table = render_text_table(["column", "reason"], reasons.items(), "nb-reasons")
    return render_panel("Columns left out", table) if reasons else None


def _render_omitted_count(count: int) -> Html | None:
    return render_note(f"and {count:,} more") if count else None


def _render_card(
    context: ReportContext,
    importance: FeatureImportance,
    histogram: Histogram | None = None,
    element_id: str | None = None,
) -> Html:
    feature = importance.feature
    details = [format_family(feature), f"{importance.bits:.3f} bits"]
    details += ["given"] * (feature.fixed_parameters is not None and context.class_row_counts is not None)
    if context.is_corrected(feature):
        details.append("corrected")
    elif importance.weight != 1:
        details.append(f"weight {importance.weight:.2f}")
    return render_tag(
        "section.nb-panel.nb-wide" if feature.tokens else "section.nb-panel",
        render_tag("div.nb-title", render_tag("h3", feature.name), render_tag("span", " · ".join(details))),
        render_note(feature.description),
        render_chart(context, importance, histogram),
        id=element_id,
    )
