"""Merging stored fits, and checking that they can be merged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbspec.common.account import Account
from nbspec.common.formatting import format_values
from nbspec.data.cells import to_level
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.definition.ledger import Ledger
from nbspec.definition.settings_diff import diff_settings
from nbspec.errors import KeyPath, SpecError, quote_value
from nbspec.fitting.arithmetic import (
    REFIT_HINT,
    add_fits,
    align_classes,
    build_fit_problem,
    remove_fit,
    scale_fit,
    subtract_fit,
)
from nbspec.fitting.ledger_merging import (
    LedgerChange,
    SharedBatchesError,
    express_as_update,
    merge_ledgers,
    shift_ages,
)

_MAX_REPORTED_DIFFERENCES = 20
_NO_CALIBRATION = "`calibrate` is on, but the fit has no calibration", ("calibrate",)
_FEATURES_REMOVED_WARNING = (
    "a feature was removed since the fit, so batches added before are no longer recognised if given again; "
    "a fit on all the rows renews the ledger"
)


def validate_mergeable(declaration: Declaration, fitted: Fitted) -> None:
    """Raise SpecError unless `fitted` has every statistic that `declaration` needs.

    The declaration may list more `classes` than the fit has.
    """
    covers_fitted_classes = set(map(repr, fitted.classes)) <= set(map(repr, declaration.classes or ()))
    problems = [
        build_fit_problem(f"this fit cannot be extended: {cause}", path)
        for cause, path in fitted.find_setting_changes(declaration)
        if not (covers_fitted_classes and path == ("classes",))
    ]
    if declaration.calibrate and not problems:
        calibration = fitted.calibration
        causes = calibration.find_setting_changes(declaration) if calibration else [_NO_CALIBRATION]
        problems = [
            build_fit_problem(f"this fit cannot be extended: {cause}", path) for cause, path in causes
        ]
    if problems:
        raise SpecError(problems)


def validate_same_declaration(first: Declaration, other: Declaration, first_name: str) -> None:
    """Raise SpecError, with paths in `other`, unless both declare the same model.

    Messages refer to `first` as `first_name`.
    """
    first_features, other_features = ({feature.name for feature in side.features} for side in (first, other))
    differences: list[tuple[str, KeyPath]] = []
    for name in sorted(first_features - other_features):
        differences.append((f"{quote_value(name)} is in {first_name}, but not here", ("features",)))
    for name in sorted(other_features - first_features):
        differences.append((f"{quote_value(name)} is here, but not in {first_name}", ("features", name)))
    for feature, key, before, after in diff_settings(first, other):
        message = f"`{key}` is {quote_value(after)} here, but {quote_value(before)} in {first_name}"
        if feature is None:
            differences.append((message, (key,)))
        else:
            differences.append((f"{quote_value(feature)}: {message}", ("features", feature)))
    if differences:
        raise SpecError(
            [
                build_fit_problem(message, path, "only fits of one declaration can be merged")
                for message, path in differences[:_MAX_REPORTED_DIFFERENCES]
            ]
        )


@dataclass(frozen=True)
class NamedFit:
    """A fit, and its name in messages."""

    name: str
    fitted: Fitted


def merge_fits(
    declaration: Declaration, sides: Sequence[NamedFit], base: Fitted | None, account: Account
) -> Fitted:
    """Return the fit of the rows of all `sides`, in which each batch that they share counts once.

    With `base`, each side's changes from it are applied to it, removals included. Raises SpecError if the
    ledgers do not determine the result.
    """
    merged, *others = sides
    for other in others:
        try:
            fitted = _merge_pair(declaration, merged, other, base, account)
        except SharedBatchesError as error:
            if base:
                raise
            shared = Counter(merged.fitted.resolve_ledger().digests) & Counter(
                other.fitted.resolve_ledger().digests
            )
            ancestors = (
                side.fitted for side in sides if Counter(side.fitted.resolve_ledger().digests) == shared
            )
            if (ancestor := next(ancestors, None)) is None:
                hint = "give their common ancestor as the base, or " + REFIT_HINT
                raise SpecError(error.message, code=error.code, hint=hint) from None
            fitted = _merge_pair(declaration, merged, other, ancestor, account)
        merged = NamedFit(f"the merge up to {other.name}", fitted)
    return merged.fitted


def get_comparable_ledger(declaration: Declaration, fitted: Fitted, account: Account) -> Ledger:
    """Return the ledger of `fitted`, without sketches if `declaration` now hashes rows differently."""
    ledger = fitted.resolve_ledger()
    if len(fitted.features) == len(declaration.learned_features):
        return ledger
    if fitted.ledger and _FEATURES_REMOVED_WARNING not in account.warnings:
        account.warnings.append(_FEATURES_REMOVED_WARNING)
    return ledger.drop_sketches()


def _merge_pair(
    declaration: Declaration, ours: NamedFit, theirs: NamedFit, base: Fitted | None, account: Account
) -> Fitted:
    changes = [_describe_change(declaration, side, base, account) for side in (ours, theirs)]
    for side, change, other in zip((ours, theirs), changes, changes[::-1], strict=True):
        if other.is_included_in(change):
            if other.net_digest:
                account.notes.append(f"{change.name} already has the rows of {other.name}, which count once")
            else:
                express_as_update(change)  # raises if the base is not an ancestor
            [aligned] = align_classes(declaration, [side.fitted])
            return replace(
                add_fits(declaration, [aligned]), calibration=aligned.calibration, ledger=change.ledger
            )
    base_age = changes[0].base.age
    age = max(base_age, *(change.ledger.age for change in changes))
    if base is None:
        changes = [replace(change, ledger=shift_ages(change.ledger, age)) for change in changes]
    ledger = merge_ledgers(*changes)
    coefficients = [2 ** (change.ledger.age - age) for change in changes]
    fits = align_classes(declaration, [ours.fitted, theirs.fitted, *([base] if base else [])])
    total = add_fits(declaration, list(map(scale_fit, fits, coefficients)))
    if base:
        coefficients.append(-(2 ** (base_age - age)))
        total = remove_fit(declaration, total, scale_fit(fits[2], -coefficients[2]))
    operands = list(zip(coefficients, fits, strict=True))
    return replace(attach_calibration(declaration, total, operands), ledger=ledger)


def _describe_change(
    declaration: Declaration, side: NamedFit, base: Fitted | None, account: Account
) -> LedgerChange:
    fitted, ledger = side.fitted, get_comparable_ledger(declaration, side.fitted, account)
    if base is None:
        return LedgerChange(side.name, ledger, Ledger(), False, lambda: None)
    base_ledger = get_comparable_ledger(declaration, base, account)
    if fitted.features.keys() != base.features.keys():  # a refit on the same rows has other hashes
        digests = {add_fits(declaration, [fit]).statistics_digest for fit in (fitted, base)}
        ledger = base_ledger if len(digests) == 1 else ledger
    is_legacy = not (base.ledger and fitted.ledger)
    return LedgerChange(
        side.name, ledger, base_ledger, is_legacy, lambda: subtract_fit(declaration, fitted, base)
    )


def attach_calibration(
    declaration: Declaration, total: Fitted, operands: Sequence[tuple[float, Fitted]]
) -> Fitted:
    """Return `total`, the sum of `operands` times their coefficients, with their combined calibration."""
    if not declaration.calibrate:
        return total
    from nbspec.fitting.calibration.combining import combine_calibrations

    return replace(total, calibration=combine_calibrations(declaration, total, operands))


def report_class_changes(old: Fitted, new: Fitted, account: Account) -> None:
    """Report new classes and a changed class type to `account`, since a mistyped label causes both."""
    old_levels = set(map(to_level, old.classes))
    if added := [name for name in new.classes if to_level(name) not in old_levels]:
        account.notes.append(f"new {'classes' if added[1:] else 'class'}: {format_values(added)}")
    if type(old.classes[0]) is not type(new.classes[0]):
        account.warnings.append(
            f"the classes were {format_values(old.classes, 4)} and are now text, "
            "as the labels are of mixed types"
        )
