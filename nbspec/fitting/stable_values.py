"""Keeping stored values that a refit would change by rounding error alone, so that files do not change."""

from dataclasses import replace

import numpy as np

from nbspec.common.types import Floats
from nbspec.data.cells import to_level
from nbspec.definition.calibration import Calibration
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import FeatureStatistics, Fitted
from nbspec.families import FAMILIES
from nbspec.families.statistics import RELATIVE_TOLERANCE, NamedTable, get_vectors
from nbspec.families.token_pruning import is_consistent_with_refit, is_pruned

_REMOVAL_TOLERANCE_FACTOR = 1e7  # subtraction may cancel 9 digits, of which the usual tolerance covers 3


def preserve_unchanged_fit(declaration: Declaration, new: Fitted, old: Fitted | None) -> Fitted:
    """Like `preserve_unchanged_values`, but take the new ledger if it shows other rows than the old one."""
    fitted = preserve_unchanged_values(declaration, new, old)
    if fitted is not old or not old.ledger or not new.ledger:
        return fitted
    is_comparable = old.ledger.is_fully_sketched and new.ledger.is_fully_sketched and not old.ledger.age
    has_other_rows = is_comparable and old.ledger.total_digest != new.ledger.total_digest
    return replace(old, ledger=new.ledger) if has_other_rows else old


def preserve_unchanged_values(
    declaration: Declaration, new: Fitted, old: Fitted | None, tolerance_factor: float = 1
) -> Fitted:
    """Return `new` with the values of `old` wherever they agree within rounding error.

    If all values and settings agree, the result is the object `old` itself. Ledgers are not compared.
    `tolerance_factor` widens the tolerance of statistics other than whole counts.
    """
    if old is None:
        return new
    selector, aligned = _UnchangedValueSelector(tolerance_factor), old.reorder_classes(new.classes)
    features = {
        name: selector.select_statistics(entry, aligned.features.get(name))
        for name, entry in new.features.items()
    }
    rows = selector.select_values(new.rows, aligned.rows, np.minimum(RELATIVE_TOLERANCE * new.rows, 0.5))
    calibration = selector.select_calibration(new.calibration, aligned.calibration)
    has_same_classes = set(map(repr, old.classes)) == set(map(repr, new.classes))
    has_same_shape = has_same_classes and old.features.keys() == features.keys()
    if has_same_shape and not selector.has_changes and not any(old.find_setting_changes(declaration)):
        return old
    return replace(new, rows=rows, features=features, calibration=calibration)


def has_same_statistics(declaration: Declaration, refit: Fitted, stored: Fitted) -> bool:
    """Return whether updates, removals and merges of the rows of `refit` could have given `stored`."""
    spellings = {to_level(name): name for name in stored.classes}
    levels = list(map(to_level, refit.classes))
    is_one_to_one = len(spellings) == len(stored.classes) == len(levels) and spellings.keys() == set(levels)
    if is_one_to_one and isinstance(stored.classes[0], str):
        refit = replace(refit, classes=tuple(spellings[level] for level in levels))
    ledger = stored.resolve_ledger()
    has_same_rows = ledger.total_digest == refit.resolve_ledger().total_digest
    features = dict(refit.features)
    if has_same_rows or len(ledger.digests) > 1 or ledger.unlisted:
        aligned = stored.reorder_classes(refit.classes).features
        for name, entry in refit.features.items():
            if is_pruned(entry.feature) and is_consistent_with_refit(
                entry.feature, aligned[name].statistics, entry.statistics
            ):
                features[name] = aligned[name]
    refit, stored = replace(refit, features=features, calibration=None), replace(stored, calibration=None)
    return (
        preserve_unchanged_values(
            declaration, refit, stored, _REMOVAL_TOLERANCE_FACTOR if has_same_rows else 1
        )
        is stored
    )


class _UnchangedValueSelector:
    """Selects the old value where the new one is within tolerance, and records whether any was not."""

    def __init__(self, tolerance_factor: float) -> None:
        self._tolerance_factor, self.has_changes = tolerance_factor, False

    def select_values(self, new: Floats | float, old: Floats | float, tolerance: Floats | float) -> Floats:
        if self._tolerance_factor != 1:
            tolerance = np.where((new % 1 == 0) & (old % 1 == 0), 1, self._tolerance_factor) * tolerance
        is_unchanged = np.abs(new - old) <= tolerance
        self.has_changes |= not is_unchanged.all()
        return np.where(is_unchanged, old, new)

    def select_statistics(self, new: FeatureStatistics, old: FeatureStatistics | None) -> FeatureStatistics:
        if old is None or old.feature.statistics_settings != new.feature.statistics_settings:
            self.has_changes = True
            return new
        self.has_changes |= old.statistics.keys() != new.statistics.keys()
        statistics = dict(new.statistics)
        for key in statistics.keys() & old.statistics.keys():
            computed, stored = new.statistics[key], old.statistics[key]
            if isinstance(computed, NamedTable):
                names = computed.names
                self.has_changes |= len(stored.names) != len(names) or set(stored.names) != set(names)
                stored = stored.select_rows(names)
            tolerance = FAMILIES[new.feature.type].compute_tolerance(new.statistics, key)
            vectors = self.select_values(get_vectors(computed), stored, tolerance)
            statistics[key] = NamedTable(names, vectors) if isinstance(computed, NamedTable) else vectors
        return FeatureStatistics(new.feature, statistics)

    def select_calibration(self, new: Calibration | None, old: Calibration | None) -> Calibration | None:
        is_unchanged = new.is_close(old) if new and old else new is old
        self.has_changes |= not is_unchanged
        return old if is_unchanged else new
