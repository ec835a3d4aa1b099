"""A drift report as text for a terminal, and as a self-contained HTML page."""

from nbspec.common.formatting import format_count
from nbspec.review.drift.result import Change, DriftReport, FeatureDrift
from nbspec.review.report.markup import (
    Html,
    render_bar,
    render_class_label,
    render_document,
    render_note,
    render_panel,
    render_tag,
    render_text_table,
    render_tiles,
)
from nbspec.review.report.number_format import format_number, format_rate
from nbspec.review.terminal import align_columns, sanitize_text

_CONVENTIONAL_LIMIT = 0.25
_MAX_CARDS = 60
_PSI_NOTE = (
    "PSI is 0 where sampling noise explains the difference. "
    "By convention, above 0.1 is a moderate shift, and above 0.25 a large one."
)


def format_drift(report: DriftReport, max_rows: int | None = None) -> str:
    """Return the text that `nbspec drift` prints. `max_rows` limits the tables of features and classes."""
    feature_rows = [[sanitize_text(name), *_format_feature(drift)] for name, drift in report.features.items()]
    class_rows = [
        [sanitize_text(name), *map(format_rate, vars(shares).values())]
        for name, shares in report.classes.items()
    ]
    sections = [[format_count(report.rows, "row")]]
    for header, rows, alignments in (
        (
            ["feature", "PSI", "missing (fit → data)", "unseen (fit → data)", "moved most"],
            feature_rows,
            "<>>><",
        ),
        (["class", "prior", "mean probability", "predicted"], class_rows, "<>"),
    ):
        omitted_count = len(rows) - len(rows[:max_rows])
        sections.append(
            align_columns([header, *rows[:max_rows]], alignments)
            + [f"and {omitted_count:,} more; --json lists them"] * bool(omitted_count)
        )
    return "\n\n".join(map("\n".join, sections)) + "\n"


def render_drift_page(report: DriftReport) -> str:
    limit = _CONVENTIONAL_LIMIT if report.max_psi is None else report.max_psi
    drifts = report.features
    top_name, scale = next(iter(drifts)), max(2 * limit, 0.1)
    tiles = [
        ("rows", f"{report.rows:,}", "compared with the fit"),
        (
            f"features above {limit:g}",
            f"{sum((drift.psi or 0) > limit for drift in drifts.values()):,}",
            f"of {len(drifts):,}",
        ),
        ("highest PSI", _format_psi(drifts[top_name]), top_name),
    ]
    feature_rows = (
        (
            name,
            render_tag(
                "div.nb-alert" if (drift.psi or 0) > limit else "div",
                render_bar((drift.psi or 0) / scale, limit / scale),
            ),
            *_format_feature(drift)[:3],
        )
        for name, drift in drifts.items()
    )
    class_rows = (
        (
            render_class_label(name, index),
            render_bar(shares.mean_probability, shares.prior),
            *map(format_rate, vars(shares).values()),
        )
        for index, (name, shares) in enumerate(report.classes.items())
    )
    panels = (
        render_panel(
            "Population stability",
            render_text_table(["feature", "", "PSI", "missing", "unseen"], feature_rows, "nb-list.nb-bins"),
            note=_PSI_NOTE,
        ),
        render_panel(
            "Predictions",
            render_text_table(
                ["class", "", "prior", "mean probability", "predicted"], class_rows, "nb-list.nb-bins"
            ),
            note="Without drift, a calibrated model's mean probability is the prior.",
        ),
    )
    cards = (_render_card(name, drift, limit) for name, drift in list(drifts.items())[:_MAX_CARDS])
    return render_document(
        f"Drift of {report.title}",
        render_tag("header", render_tag("h1", f"Drift of {report.title}")),
        render_tiles(tiles),
        render_tag("div.nb-pair.nb-halves", panels),
        render_tag(
            "h2.nb-heading", "Features", render_tag("span.nb-note", "Bars are the data; ticks are the fit.")
        ),
        render_tag("div.nb-cards", cards),
    )


def _render_card(name: str, drift: FeatureDrift, limit: float) -> Html:
    changes = drift.statistics + tuple(change for change in drift.moved if change not in drift.statistics)
    max_share = max((max(change.fit, change.data) for change in changes if change.level), default=1)

    def render_change(change: Change) -> tuple[str | None, ...]:
        scale = 1.05 * (max_share if change.level else max(change.fit, change.data))
        bar = (
            render_bar(change.data / scale, change.fit / scale)
            if scale > 0 <= min(change.fit, change.data)
            else None
        )
        return (
            render_tag("span", change.level or change.statistic, title=change.level),
            bar,
            *_format_values(change),
        )

    return render_tag(
        "section.nb-panel" + ".nb-alert" * ((drift.psi or 0) > limit),
        render_tag("div.nb-title", render_tag("h3", name), render_tag("span", f"PSI {_format_psi(drift)}")),
        render_text_table(["", "", "fit", "data"], map(render_change, changes), "nb-list.nb-bins")
        if changes
        else render_note("nothing to compare"),
    )


def _format_feature(drift: FeatureDrift) -> list[str]:
    moved = (
        f"{sanitize_text(change.level or change.statistic, 30)}: {' → '.join(_format_values(change))}"
        for change in drift.moved[:2]
    )
    return [
        _format_psi(drift),
        _format_rates(drift.fit_missing_rate, drift.missing_rate),
        _format_rates(drift.fit_unseen_rate, drift.unseen_rate),
        "; ".join(moved) if round(drift.psi or 0, 3) else "",
    ]


def _format_psi(drift: FeatureDrift) -> str:
    return "–" if drift.psi is None else f"{drift.psi:.3f}"


def _format_rates(fit: float | None, data: float | None) -> str:
    return f"{format_rate(fit)} → {format_rate(data)}" if fit or data else ""


def _format_values(change: Change) -> list[str]:
    resolution = abs(change.fit - change.data) / 3
    return [
        format_rate(value) if change.level else format_number(value, resolution)
        for value in (change.fit, change.data)
    ]
