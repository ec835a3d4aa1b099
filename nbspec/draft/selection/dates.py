"""Select features from date columns: cyclic parts, and the days between two dates.

An absolute date is never a feature, because new rows do not repeat it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats
from nbspec.data.dates import DateFormat, compute_date_part, count_days_between
from nbspec.draft.cross_validation import CATEGORICAL
from nbspec.draft.leave_one_out import compute_table_gain
from nbspec.draft.missing_markers import is_numeric_marker
from nbspec.draft.selection.decision import (
    ColumnSample,
    ExclusionReason,
    FactorizedValues,
    FeatureDecision,
    exclude_column,
    include_feature,
)
from nbspec.draft.selection.ordered import (
    compute_binned_gain,
    compute_missingness_gain,
    select_ordered_feature,
)
from nbspec.errors import quote_value

_MIN_GAIN = 4.0  # nats
_MAX_PAIRED_COLUMNS = 12
_MIN_SPAN_DAYS = {"month": 330, "weekday": 13, "hour": 2}  # over less, a part is an absolute date


@dataclass(frozen=True)
class DateColumn:
    """A sampled column of dates. `seconds` has shape (rows,), with NaN where a date is missing."""

    sample: ColumnSample
    format: DateFormat
    alternative: DateFormat | None
    seconds: Floats
    markers: Sequence[str]


def select_date_features(columns: Sequence[DateColumn]) -> dict[str, list[tuple[str, FeatureDecision]]]:
    """Return the suggested name and the decision of each feature, by the column that it follows."""
    usable = [column for column in columns if column.alternative is None]
    features: dict[str, list[tuple[str, FeatureDecision]]] = {column.sample.name: [] for column in columns}
    differenced_names: set[str] = set()
    for end, start, decision in _select_differences(usable):
        features[end.sample.name].append((f"days from {start.sample.name} to {end.sample.name}", decision))
        differenced_names |= {end.sample.name, start.sample.name}
    for column in columns:
        name, is_monotonic = column.sample.name, column.sample.monotonic_class is not None
        if column.alternative:
            features[name].append((name, _exclude_ambiguous_column(column.format, column.alternative)))
        elif not (is_monotonic and name in differenced_names):
            features[name] += _iter_parts(column, needs_presence=name not in differenced_names)
        if not features[name] and name not in differenced_names:
            comment = "dates, of which no month, weekday, hour or difference predicts"
            features[name].append((name, exclude_column(ExclusionReason.DATE, comment)))
    return features


def _exclude_ambiguous_column(format: DateFormat, alternative: DateFormat) -> FeatureDecision:
    formats = f"{quote_value(format.format)} or {quote_value(alternative.format)}"
    warning = (
        f"is excluded: its day and month are ambiguous ({formats}); to use it, state `date: {{format: ...}}`"
    )
    return exclude_column(ExclusionReason.DATE, "dates whose day and month are ambiguous", warning)


def _select_differences(
    columns: Sequence[DateColumn],
) -> Iterator[tuple[DateColumn, DateColumn, FeatureDecision]]:
    """Yield the predictive differences, best first, except those that earlier ones sum to (Kruskal)."""
    columns = [column for column in columns if column.format.has_year][:_MAX_PAIRED_COLUMNS]
    candidates = []
    for end, start in combinations(columns, 2):
        days = count_days_between(end.seconds, start.seconds)
        if np.count_nonzero(days < 0) > np.count_nonzero(days > 0):
            end, start, days = start, end, 0 - days
        factorized = FactorizedValues.from_numbers(days)
        if (
            len(factorized.values) > 1
            and (gain := compute_binned_gain(end.sample.count_classes(factorized))[0]) > _MIN_GAIN
        ):
            candidates.append((gain, end, start, factorized))
    groups = {column.sample.name: {column.sample.name} for column in columns}
    for _, end, start, factorized in sorted(candidates, key=lambda candidate: -candidate[0]):
        end_group, start_group = groups[end.sample.name], groups[start.sample.name]
        is_monotonic = end.sample.monotonic_class is not None  # its columns cannot be in another feature
        if end_group is start_group or (is_monotonic and len(end_group | start_group) > 2):
            continue
        decision = select_ordered_feature(end.sample, factorized, is_bounded=True)
        if decision.is_included:
            groups |= dict.fromkeys(merged := end_group | start_group, merged)
            date = {**_get_format_setting(end), "since": start.sample.name}
            if start.format != end.format:
                date["since_format"] = start.format.format or "%Y-%m-%d"
            yield (
                end,
                start,
                _attach_date(replace(decision, comment=f"days, {decision.comment}"), date, [end, start]),
            )


def _iter_parts(column: DateColumn, needs_presence: bool) -> Iterator[tuple[str, FeatureDecision]]:
    """Yield the parts that predict and, if `needs_presence`, whether the date is present if that does."""
    sample, format = column.sample, column.format
    span_days = (np.fmax.reduce(column.seconds) - np.fmin.reduce(column.seconds)) / 86400
    is_available = {"month": format.has_month, "weekday": format.has_date, "hour": format.has_time}
    parts = [part for part in is_available if is_available[part]]
    for part in parts:
        if format.has_year and not span_days >= _MIN_SPAN_DAYS[part]:
            continue
        factorized = FactorizedValues.from_numbers(compute_date_part(column.seconds, part))
        counts = sample.count_classes(factorized)
        gain = max(compute_table_gain(counts), compute_binned_gain(counts)[0])
        if gain > _MIN_GAIN and (part != "month" or _repeats_yearly(column, factorized)):
            decision = include_feature(sample, CATEGORICAL, f"the {part}", factorized, gain)
            yield (
                f"{sample.name} {part}",
                _attach_date(decision, {**_get_format_setting(column), "part": part}, [column]),
            )
    if needs_presence and parts and sample.is_flag_predictive(is_missing := np.isnan(column.seconds)):
        factorized = FactorizedValues(np.zeros(1), -is_missing.astype(np.intp))
        gain = compute_missingness_gain(sample, sample.count_classes(factorized))
        decision = include_feature(
            sample, {**CATEGORICAL, "edges": [], "on_missing": "level"}, "any date", factorized, gain
        )
        date = {**_get_format_setting(column), "part": parts[0]}
        yield f"{sample.name} present", _attach_date(replace(decision, factorized=None), date, [column])


def _repeats_yearly(column: DateColumn, months: FactorizedValues) -> bool:
    """Return whether odd and even years agree on the effect of `months`. If not, it is a change over time."""
    is_odd = (column.seconds - np.fmin.reduce(column.seconds)) // (365.25 * 86400) % 2 == 1
    odd_year_counts, even_year_counts = (
        column.sample.count_classes(replace(months, indices=np.where(mask, months.indices, -1)))
        for mask in (is_odd, ~is_odd)
    )
    return compute_table_gain(odd_year_counts + even_year_counts) > 0.6 * (
        compute_table_gain(odd_year_counts) + compute_table_gain(even_year_counts)
    )


def _get_format_setting(column: DateColumn) -> dict[str, str]:
    return {"format": column.format.format} if column.format.format else {}


def _attach_date(
    decision: FeatureDecision, date: Mapping[str, str], columns: list[DateColumn]
) -> FeatureDecision:
    """Return `decision` as a feature of the first of `columns`, with the `date` setting."""
    markers = sorted({marker for column in columns for marker in column.markers})
    warning = decision.warning
    if unusual_markers := [marker for marker in markers if not is_numeric_marker(marker)]:
        warning = warning or f"reads dates, so {format_values(unusual_markers, 4)} will be read as missing"
    settings = {
        "type": decision.settings["type"],
        "column": columns[0].sample.name,
        "date": date,
        **decision.settings,
    }
    return replace(decision, settings=settings, missing_markers=markers, warning=warning)
