"""A diff as text or as Markdown. User-supplied text appears only in `_CodeCell` cells."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from nbspec.common.formatting import format_count, format_values
from nbspec.errors import quote_value
from nbspec.review.diff.result import (
    CHANGE_TOLERANCE,
    RARE_LABEL,
    BatchChanges,
    BeforeAfter,
    ChangedRow,
    ClassChange,
    Diff,
    DistributionShift,
    LevelDifference,
    PredictionChange,
    PredictionComparison,
    ScoreChange,
    SetDifference,
)
from nbspec.review.terminal import align_columns

_MAX_PARAMETER_ROWS = 3
_MAX_EXAMPLE_VALUES = 6
_MAX_CELL_LENGTH = 60
_UNQUOTED_NAME = re.compile(r"[^\s\"]([^\"]{0,58}[^\s\"])?")

Row = Sequence[str]


class _CodeCell(str):
    """One printable line that contains user-supplied text."""


@dataclass(frozen=True)
class _Table:
    title: str
    header: Row = ()
    rows: Sequence[Row] = ()
    omitted_count: int = 0


def format_diff_text(diff: Diff, top: int = 10) -> str:
    """Return `diff` as aligned tables. Each has at most `top` entries, except that of the declaration."""
    blocks = []
    for table in _iter_tables(diff, top):
        lines = align_columns([table.header, *table.rows] if table.rows else [])
        lines += [f"and {table.omitted_count:,} more"] * bool(table.omitted_count)
        blocks.append("\n  ".join([table.title, *lines]))
    return "\n\n".join(blocks) + "\n"


def format_diff_markdown(diff: Diff, old_name: str, new_name: str, top: int = 10) -> str:
    """Return the tables of `format_diff_text` as Markdown, under a heading that names both specs."""
    old_cell, new_cell = (
        _escape_markdown(_format_name(name), in_table=False) for name in (old_name, new_name)
    )
    blocks = [f"### Model changes from {old_cell} to {new_cell}"]
    for table in _iter_tables(diff, top):
        blocks.append(f"**{table.title}**" if table.rows else table.title)
        if table.rows:
            rows = [table.header, ["---"] * len(table.header), *table.rows]
            blocks.append("\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows))
        blocks += [f"And {table.omitted_count:,} more."] * bool(table.omitted_count)
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(cell: str, in_table: bool = True) -> str:
    """Wrap a `_CodeCell` in a code span, which, unlike backslashes, disables links, mentions and emoji."""
    if not isinstance(cell, _CodeCell) or not cell:
        return cell
    fence = "`" * (1 + max(map(len, re.findall("`+", cell)), default=0))
    padding = " " if "`" in cell else ""
    return fence + padding + (cell.replace("|", "\\|") if in_table else cell) + padding + fence


def _build_truncated_table(title: str, header: Row, rows: Sequence[Row], top: int) -> _Table:
    return _Table(title, header, rows[:top], max(0, len(rows) - top))


def _iter_tables(diff: Diff, top: int) -> Iterator[_Table]:
    if not diff.changed:
        yield _Table("No change in the declarations." if diff.state.before else "No change in the model.")
    error_rows = [(side, _CodeCell(error)) for side, error in vars(diff.state).items() if error]
    setting_rows = [
        ("" if feature is None else _format_name(feature), key, *_format_setting_values(before, after))
        for feature, key, before, after in diff.declaration
    ]
    name_rows = [*_iter_name_rows(diff.classes, "class"), *_iter_name_rows(diff.features, "feature")]
    for feature, difference in diff.levels.items():
        name_rows += _iter_name_rows(difference, "level", _format_name(feature))
    weight_rows = [
        (_format_name(name), _format_change(pair))
        for name, pair in sorted(
            diff.calibration.items(), key=lambda item: -abs((item[1].after or 0) - (item[1].before or 0))
        )
    ]
    tables = [
        _Table("Only the declarations can be compared", ("side", "reason"), error_rows),
        _Table("Declaration", ("feature", "setting", "before", "after"), setting_rows),
        _build_truncated_table("Added and removed", ("what", "of", "names"), name_rows, top),
        _build_batch_table(diff.batches if diff.changed else None),
        _build_class_table(diff.priors, top),
        _Table(
            "Features that moved (distance 0 is the same distribution, 1 is no overlap)",
            ("feature", "distance", "class", "parameter", "change"),
            [row for shift in diff.moved[:top] for row in _iter_shift_rows(shift)],
            max(0, len(diff.moved) - top),
        ),
        _build_truncated_table("Calibration", ("feature", "weight"), weight_rows, top),
        _build_score_table(diff.scores, top),
    ]
    yield from (table for table in tables if table.rows)
    if diff.data:
        yield from _iter_prediction_tables(diff.data, top)


def _build_batch_table(changes: BatchChanges | None) -> _Table:
    if changes is None:
        return _Table("Training data")
    decay = "none" if changes.decay == 1 else f"{changes.decay:.6g}"
    row = (f"{changes.added:,}", f"{changes.removed:,}", f"{changes.rows:+z,.12g}", decay)
    return _Table("Training data", ("batches added", "batches removed", "rows", "decay"), [row])


def _build_class_table(changes: Sequence[ClassChange], top: int) -> _Table:
    if len(changes) > top:
        changes = sorted(changes, key=_get_prior_change_magnitude, reverse=True)
    has_offsets = any(change.offset.before or change.offset.after for change in changes)
    columns = ("rows", "prior", *["offset"] * has_offsets)
    rows = [
        (_format_name(change.class_), *(_format_change(getattr(change, column)) for column in columns))
        for change in changes
    ]
    return _build_truncated_table("Classes", ("class", *columns), rows, top)


def _build_score_table(changes: Sequence[ScoreChange], top: int) -> _Table:
    groups = [list(group) for _, group in groupby(changes, attrgetter("feature"))]
    rows = [
        (
            "" if index else _format_name(change.feature),
            RARE_LABEL if change.cell is None else _format_name(change.cell),
            _format_name(change.class_),
            _format_change(BeforeAfter(change.before, change.after)),
        )
        for group in groups[:top]
        for index, change in enumerate(group)
    ]
    header = ("feature", "cell", "class", "log odds")
    return _Table("Final scores that changed most", header, rows, max(0, len(groups) - top))


def _get_prior_change_magnitude(change: ClassChange) -> tuple[bool, float]:
    """Return a sort key in which an added or removed class exceeds every other change."""
    before, after = change.prior.before, change.prior.after
    return before is None or after is None, abs((after or 0) - (before or 0))


def _iter_prediction_tables(comparison: PredictionComparison, top: int) -> Iterator[_Table]:
    percentage = f" ({100 * comparison.flipped / comparison.rows:.3g}%)" if comparison.flipped else ""
    yield _build_truncated_table(
        f"Predictions that flip: {comparison.flipped:,} of {comparison.rows:,}{percentage}",
        ("before", "after", "rows"),
        [(*_format_predictions(change), f"{change.rows:,}") for change in comparison.flips],
        top,
    )
    if comparison.examples:
        has_labels = bool(comparison.labelled)
        header = ("row", "before", "after", "probability", *["label"] * has_labels, "values")
        yield _Table("Examples", header, [_format_example(row, has_labels) for row in comparison.examples])
    if comparison.accuracy and comparison.log_loss:
        yield _Table(
            f"Measures on {format_count(comparison.labelled, 'labelled row')}",
            ("measure", "before", "after", "change"),
            [
                (name, f"{pair.before:.4f}", f"{pair.after:.4f}", f"{pair.after - pair.before:+z.4f}")
                for name, pair in (("accuracy", comparison.accuracy), ("log loss", comparison.log_loss))
            ],
        )


def _format_example(example: ChangedRow, has_labels: bool) -> Row:
    location = (
        f"{example.file}:{example.line}"
        if example.line
        else f"{example.file or ''} row {example.row}".lstrip()
    )
    values = [
        f"{_format_name(column)}={_format_name(text)}"
        for column, text in example.values.items()
        if text is not None
    ]
    return (
        _format_name(
            location if len(location) <= _MAX_CELL_LENGTH else "..." + location[3 - _MAX_CELL_LENGTH :]
        ),
        *_format_predictions(example),
        _format_change(example.probability, resolve_difference=False),
        *["" if example.label is None else _format_name(example.label)] * has_labels,
        _CodeCell(", ".join(values[:_MAX_EXAMPLE_VALUES] + ["..."] * (len(values) > _MAX_EXAMPLE_VALUES))),
    )


def _format_predictions(change: PredictionChange | ChangedRow) -> Iterator[str]:
    for side, name in (("before", change.before), ("after", change.after)):
        yield "(invalid)" if change.invalid == side else "(none)" if name is None else _format_name(name)


def _iter_name_rows(difference: SetDifference, noun: str, feature: str = "") -> Iterator[Row]:
    rare_counts = (
        (difference.rare_added, difference.rare_removed)
        if isinstance(difference, LevelDifference)
        else (0, 0)
    )
    for verb, names, rare_count in zip(
        ("added", "removed"), (difference.added, difference.removed), rare_counts, strict=True
    ):
        if names or rare_count:
            what = f"{format_count(len(names) + rare_count, noun)} {verb}"
            what += f" ({rare_count:,} not named)" if rare_count else ""
            yield what, feature, _CodeCell(format_values(names))


def _iter_shift_rows(shift: DistributionShift) -> Iterator[Row]:
    if not shift.shifts:
        yield _format_name(shift.feature), f"{shift.distance:#.2g}", "", RARE_LABEL, ""
    for index, change in enumerate(shift.shifts[:_MAX_PARAMETER_ROWS]):
        yield (
            *(("", "") if index else (_format_name(shift.feature), f"{shift.distance:#.2g}")),
            _format_name(change.class_),
            change.parameter if change.level is None else _CodeCell(f"P({_format_name(change.level)})"),
            _format_change(BeforeAfter(change.before, change.after)),
        )


def _format_setting_values(before: Any, after: Any) -> Iterator[str]:
    """Format two JSON values. Long mappings lose their equal items, and long lists their common prefix."""
    values = [before, after]
    is_long = any(len(str(value)) > _MAX_CELL_LENGTH for value in values)
    if is_long and type(before) is type(after) is dict:
        values = [
            {key: item for key, item in value.items() if key not in other or other[key] != item}
            for value, other in (values, values[::-1])
        ]
    elif is_long and type(before) is type(after) is list:
        mismatches = (index for index, (old, new) in enumerate(zip(*values, strict=False)) if old != new)
        start = next(mismatches, min(map(len, values)))
        values = [["..."] * bool(start) + value[start:] for value in values]
    return ("not set" if value is None else _CodeCell(quote_value(value)) for value in values)


def _format_name(name: object) -> _CodeCell:
    is_unquoted = isinstance(name, str) and name.isprintable() and _UNQUOTED_NAME.fullmatch(name)
    return _CodeCell(name if is_unquoted else quote_value(name))


def _format_change(pair: BeforeAfter[float | None], resolve_difference: bool = True) -> str:
    """Use 4 significant digits or, with `resolve_difference`, enough to show 2 digits of the difference."""
    values = (pair.before, pair.after)
    magnitude, digits = max(abs(value or 0) for value in values), 4
    if resolve_difference and pair.before is not None and pair.after is not None:
        difference = abs(pair.after - pair.before)
        if CHANGE_TOLERANCE * magnitude < difference < magnitude:
            digits = max(digits, math.floor(math.log10(magnitude)) - math.floor(math.log10(difference)) + 2)
    if 1 <= magnitude < 1e15:
        digits = max(digits, len(str(int(magnitude))))
    before, after = ("none" if value is None else f"{value:,.{min(digits, 17)}g}" for value in values)
    return before if resolve_difference and before == after else f"{before} -> {after}"
