"""Adding rows to a stored fit, and removing rows from it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.data.records import is_scalar, match_keys
from nbspec.data.sources import DataSource
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.errors import DataError, ErrorCode, NbspecError, SpecError, quote_value
from nbspec.fitting import merging
from nbspec.fitting.arithmetic import add_fits, align_classes, remove_fit, scale_fit
from nbspec.fitting.batch_recording import RemovalRecorder
from nbspec.fitting.fit import ErrorPolicy, Fitter, PartialFit, TrainingData, read_new_rows


def validate_decay(decay: float) -> None:
    if not (isinstance(decay, Real) and 0 < decay <= 1):
        message = f"the decay must be a number above 0 and at most 1, got {quote_value(decay)}"
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION)


def build_training_data(
    declaration: Declaration,
    data: DataSource,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    on_error: ErrorPolicy,
) -> TrainingData:
    """Convert one record, alone or in a list, to a list of one record that has every feature's column."""
    record = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if isinstance(record, Mapping) and all(is_scalar(value) for value in record.values()):
        absent_names = [name for name, keys in match_keys(declaration.columns, record).items() if not keys]
        if len(absent_names) == len(declaration.columns):  # more likely the wrong record than an empty one
            absent_names = []
        data = [dict.fromkeys(absent_names) | dict(record)]
        y, sample_weight = _wrap_scalar(y), _wrap_scalar(sample_weight)
    return TrainingData(data, y, sample_weight, on_error)


def update_fit(
    declaration: Declaration,
    old: Fitted,
    training: TrainingData,
    decay: float,
    allow_repeats: bool,
    account: Account,
) -> Fitted:
    """Return the fit of the rows of `old`, with their weights multiplied by `decay`, and those of `training`.

    If every batch is one that `old` holds, the result is `old`, without decay.
    """
    merging.validate_mergeable(declaration, old)
    ledger = merging.get_comparable_ledger(declaration, old, account)
    fitter = Fitter(declaration, hash_arrays=bool(ledger.added_sketches) and not allow_repeats)
    ledger = replace(ledger, age=ledger.age - math.log2(decay))
    total, recorder = read_new_rows(fitter, training, ledger, allow_repeats, account)
    if total is None and (decay == 1 or recorder.has_skipped_batches):
        return old
    if decay != 1:
        old = merging.attach_calibration(declaration, scale_fit(old, decay), [(decay, old)])
    if total is None:
        return replace(old, ledger=ledger)
    combined = add_fits(declaration, [old, fitter.accumulator.build_fitted(total.statistics, old)])
    return replace(_update_calibration(fitter, old, combined, total, 1, account), ledger=recorder.ledger)


def remove_rows(
    declaration: Declaration, old: Fitted, training: TrainingData, allow_repeats: bool, account: Account
) -> Fitted:
    """Return `old` without the rows of `training`. Raise DataError if it cannot hold them."""
    ledger = merging.get_comparable_ledger(declaration, old, account)
    fitter = Fitter(declaration, hash_arrays=bool(ledger.added_sketches))
    recorder = RemovalRecorder(ledger, allow_repeats)
    total = fitter.fit_sources(
        training, account, lambda file, rows: recorder.record_rows(fitter.describe_rows(training, file, rows))
    )
    if total is None or recorder.age is None:
        return old
    removed = fitter.accumulator.build_fitted(total.statistics, old)
    try:
        remainder = remove_fit(declaration, old, scale_fit(removed, 2 ** (recorder.age - ledger.age)))
    except SpecError as error:
        hint = (
            error.hint
            if error.code is ErrorCode.LIMIT_EXCEEDED
            else "give rows that it holds, and not all of them"
        )
        message = f"these rows cannot be removed from the fit: {error.message}"
        raise DataError(message, code=ErrorCode.ROWS_NOT_HELD, hint=hint) from None
    return replace(_update_calibration(fitter, old, remainder, total, -1, account), ledger=recorder.ledger)


def _update_calibration(
    fitter: Fitter, old: Fitted, combined: Fitted, rows: PartialFit, sign: int, account: Account
) -> Fitted:
    if not (fitter.sampler and rows.sample):
        return combined
    from nbspec.fitting.calibration.calibrator import update_calibration

    declaration, sample = fitter.accumulator.declaration, fitter.sampler.compact_sample(rows.sample)
    old, _ = align_classes(declaration, [old, combined])
    return replace(
        combined, calibration=update_calibration(declaration, old, combined, sample, sign, account)
    )


def _wrap_scalar(value: ArrayLike | None) -> ArrayLike | None:
    return np.array([value], object) if value is not None and is_scalar(value) else value
