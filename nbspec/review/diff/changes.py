"""Comparison of the settings and parameters of two specs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.types import Class
from nbspec.data.sources import DataSource
from nbspec.definition.declaration import Declaration
from nbspec.definition.settings_diff import SettingChange, diff_metadata, diff_settings
from nbspec.errors import DataError, ErrorCode, NbspecError, SpecError
from nbspec.families import FAMILIES
from nbspec.families.distributions import Distribution
from nbspec.families.family import FitContext
from nbspec.families.feature import Feature
from nbspec.families.statistics import map_vectors, select_classes
from nbspec.fitting.stable_values import preserve_unchanged_values
from nbspec.review.diff.class_matching import match_classes
from nbspec.review.diff.distribution_shift import compute_shift, is_comparable
from nbspec.review.diff.levels import diff_levels
from nbspec.review.diff.prediction_changes import compare_predictions
from nbspec.review.diff.rare_names import DEFAULT_MIN_ROWS, RareNames
from nbspec.review.diff.result import (
    CHANGE_TOLERANCE,
    RARE_LABEL,
    BatchChanges,
    BeforeAfter,
    ClassChange,
    Diff,
    ScoreChange,
    SetDifference,
)
from nbspec.review.diff.score_changes import diff_scores
from nbspec.spec import Spec, collect_warnings

_TABLE_KEYS = ("probability", "scores", "counts")


def diff_specs(
    old: Spec,
    new: Spec,
    data: DataSource | None = None,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    examples: int = 0,
    min_rows: int = DEFAULT_MIN_ROWS,
    account: Account | None = None,
) -> Diff:
    """Compare two specs by meaning, as `nbspec diff` does. Formatting and rounding are not changes.

    Args:
        old: The spec before the change.
        new: The spec after the change.
        data: Rows to score with both models, as for `Spec.fit`. Labels are optional.
        y: The labels of in-memory `data`, of shape (rows,), in place of the target column.
        sample_weight: The weights of in-memory `data`, of shape (rows,).
        examples: The maximum number of rows with a changed prediction to quote.
        min_rows: A level or token is named only if a spec or `data` shows that this many rows have it.
        account: Receives row counts and warnings; without it, warnings go to `warnings`.
    """
    for name, value in ("examples", examples), ("min_rows", min_rows):
        if not (isinstance(value, int | np.integer) and value >= 0):
            raise NbspecError(
                f"`{name}` must be an integer >= 0, got {value!r}", code=ErrorCode.INVALID_OPTION
            )
    if data is None and not (y is None and sample_weight is None):
        raise DataError("`y` and `sample_weight` need `data`")
    old_features = {feature.name: feature for feature in old.declaration.features}
    counters = {
        feature.name: RareNames([(old, old_features[feature.name]), (new, feature)], min_rows)
        for feature in new.declaration.features
        if feature.name in old_features
    }
    comparison = None
    if data is not None:
        with collect_warnings(new, account) as run_account:
            comparison = compare_predictions(
                old, new, data, y, sample_weight, examples, run_account, counters.values()
            )
    rare_names = {name: counter.to_set() for name, counter in counters.items()}
    result = Diff(
        BeforeAfter(get_compile_error(old), get_compile_error(new)),
        tuple(
            _remove_rare_names(change, rare_names)
            for change in _diff_declarations(old.declaration, new.declaration)
        ),
        _diff_names(*([feature.name for feature in spec.declaration.features] for spec in (old, new))),
    )
    if not (result.state.before or result.state.after):
        stable_fit = new.fitted and preserve_unchanged_values(new.declaration, new.fitted, old.fitted)
        result = _add_parameter_changes(result, old, Spec(new.declaration, stable_fit), rare_names)
    return replace(result, data=comparison)


def get_compile_error(spec: Spec) -> str | None:
    """Return the reason why `spec` does not compile, or None if it does."""
    try:
        _ = spec.parameters
    except SpecError as error:
        return error.problems[0].message if spec.fitted or spec.declaration.is_frozen else "not fitted"
    return None


def _diff_names(old: Sequence[Class], new: Sequence[Class]) -> SetDifference:
    old_names, new_names = set(old), set(new)
    return SetDifference(
        tuple(name for name in new if name not in old_names),
        tuple(name for name in old if name not in new_names),
    )


def _diff_declarations(old: Declaration, new: Declaration) -> Iterator[SettingChange]:
    yield from diff_settings(old, new)
    shared_columns = set(old.columns) & set(new.columns)
    old_order, new_order = (
        [column for column in side.columns if column in shared_columns] for side in (old, new)
    )
    if old_order != new_order:
        yield SettingChange(None, "column order", old_order, new_order)
    yield from diff_metadata(old, new)


def _remove_rare_names(change: SettingChange, rare_names: Mapping[str, set[str]]) -> SettingChange:
    """Return `change` with a count in place of the rare entries of a given table."""
    if change.feature is None or change.key not in _TABLE_KEYS or not (names := rare_names[change.feature]):
        return change

    def remove_entries(table: object) -> object:
        if not isinstance(table, dict):
            return table
        kept = {name: row for name, row in table.items() if name not in names}
        return kept | {RARE_LABEL: len(table) - len(kept)}

    return change._replace(before=remove_entries(change.before), after=remove_entries(change.after))


def _build_distribution(spec: Spec, feature: Feature, class_indices: list[int]) -> Distribution:
    """Return the feature's distribution in some classes. Its counts tell an empty bin from a full one."""
    parameters, context = spec.parameters.feature_parameters[feature.name], None
    if spec.fitted and feature.fixed_parameters is None and feature.edges is not None:
        statistics = spec.fitted.features[feature.name].statistics
        context = FitContext.from_statistics([(feature, statistics)], float(spec.fitted.rows.sum()))
    selected = map_vectors(parameters, partial(select_classes, positions=class_indices))
    return FAMILIES[feature.type].build_distribution(feature, selected, context)


def _add_parameter_changes(result: Diff, old: Spec, new: Spec, rare_names: Mapping[str, set[str]]) -> Diff:
    old_classes, new_classes = old.parameters.classes, new.parameters.classes
    classes, union_indices = match_classes(old_classes, new_classes)
    # For each class in both models, in the new order: its new index to its old index.
    shared = {new_index: old_index for old_index, new_index in enumerate(union_indices)}
    shared = {index: shared[index] for index in range(len(new_classes)) if index in shared}
    shared_classes = [new_classes[index] for index in shared]
    old_features = {feature.name: feature for feature in old.declaration.features}
    levels, shifts, score_changes, compared_keys = {}, [], [], set()
    for feature in new.declaration.features:
        if (name := feature.name) not in old_features or not is_comparable(old_features[name], feature):
            continue
        levels[name] = diff_levels((old, old_features[name]), (new, feature), rare_names[name])
        if not shared:
            continue
        sides = [(old, old_features[name], list(shared.values())), (new, feature, list(shared))]
        parameters = [spec.parameters.feature_parameters[name] for spec in (old, new)]
        if not feature.is_table or all("probability" in side for side in parameters):
            before, after = (_build_distribution(*side) for side in sides)
            prior = new.parameters.prior[list(shared)]
            comparison = before.compare_parameters(after)
            shifts.append(compute_shift(feature, comparison, shared_classes, prior, rare_names[name]))
        score_sides = [(side_feature, spec.parameters, indices) for spec, side_feature, indices in sides]
        if cell_changes := diff_scores(score_sides, shared_classes, rare_names[name]):
            score_changes.append(cell_changes)
        compared_keys |= {(name, key) for side in parameters for key in side}
    changes = [change for change in result.declaration if (change.feature, change.key) not in compared_keys]
    shared_in_old_order = [old_classes[index] for index in sorted(shared.values())]
    has_class_change = any((change.feature, change.key) == (None, "classes") for change in changes)
    if repr(shared_in_old_order) != repr(shared_classes) and not has_class_change:  # repr, as 1 == True
        changes.append(SettingChange(None, "classes", list(old_classes), list(new_classes)))
    old_weights, new_weights = _get_calibration_weights(old), _get_calibration_weights(new)
    return replace(
        result,
        declaration=tuple(changes),
        classes=_diff_names([classes[index] for index in union_indices], new_classes),
        priors=tuple(_iter_class_changes(old, new, classes, union_indices)),
        levels={name: difference for name, difference in levels.items() if difference},
        calibration={
            name: BeforeAfter(old_weights.get(name), new_weights.get(name))
            for name in new_weights | old_weights
            if old_weights.get(name) != new_weights.get(name)
        },
        batches=_diff_ledgers(old, new),
        scores=tuple(chain.from_iterable(sorted(score_changes, key=_get_largest_change, reverse=True))),
        moved=tuple(sorted(filter(None, shifts), key=lambda shift: -shift.distance)),
    )


def _diff_ledgers(old: Spec, new: Spec) -> BatchChanges | None:
    if not (old.fitted and old.fitted.ledger and new.fitted and new.fitted.ledger):
        return None
    before, after = old.fitted.resolve_ledger(), new.fitted.resolve_ledger()
    if (before.total_digest, before.age) == (after.total_digest, after.age):
        return None
    old_digests, new_digests = Counter(before.digests), Counter(after.digests)
    return BatchChanges(
        (new_digests - old_digests).total(),
        (old_digests - new_digests).total(),
        after.total_rows - before.total_rows,
        2 ** min(before.age - after.age, 0),
    )


def _get_largest_change(changes: Sequence[ScoreChange]) -> float:
    return abs(changes[0].after - changes[0].before)


def _get_calibration_weights(spec: Spec) -> dict[str, float]:
    calibration = spec.fitted and spec.declaration.calibrate and spec.fitted.calibration
    return dict(calibration.weights) if calibration else {}


def _iter_class_changes(
    old: Spec, new: Spec, classes: tuple[Class, ...], union_indices: list[int]
) -> Iterator[ClassChange]:
    before = dict(zip(union_indices, _iter_class_values(old), strict=True))
    after, absent = dict(enumerate(_iter_class_values(new))), (None, None, None)
    for index, name in enumerate(classes):
        pairs = [
            BeforeAfter(*values)
            for values in zip(before.get(index, absent), after.get(index, absent), strict=True)
        ]
        if any(map(_is_changed, pairs)):
            yield ClassChange(name, *pairs)


def _iter_class_values(spec: Spec) -> Iterator[tuple[float | None, ...]]:
    """Yield each class's row count, prior and calibration offset."""
    parameters = spec.parameters
    absent = [None] * len(parameters.classes)
    counts = spec.fitted.reorder_classes(parameters.classes).rows.tolist() if spec.fitted else absent
    return zip(
        [
            int(count) if count is not None and count.is_integer() and count < 2**53 else count
            for count in counts
        ],
        parameters.prior.tolist(),
        parameters.offset.tolist() if spec.declaration.calibrate else absent,
        strict=True,
    )


def _is_changed(pair: BeforeAfter[float | None]) -> bool:
    if pair.before is None or pair.after is None:
        return pair.before is not pair.after
    return abs(pair.before - pair.after) > CHANGE_TOLERANCE * abs(pair.after)
