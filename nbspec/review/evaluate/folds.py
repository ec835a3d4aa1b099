"""Stratified k-fold cross-validation of rows that are held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from nbspec.common.account import Account
from nbspec.common.formatting import format_count, format_values
from nbspec.common.types import Class, Indices
from nbspec.data.batch import LazyBatch
from nbspec.errors import DataError, ErrorCode
from nbspec.fitting.fit import Fitter
from nbspec.fitting.labelled_batches import LabelledBatch
from nbspec.spec import Spec, replace_fit


def assign_stratified_folds(class_indices: Indices, fold_count: int, seed: int) -> Indices:
    """Return each row's fold index. Fold sizes differ by at most 1, overall and within each class."""
    order = np.random.RandomState(seed).permutation(len(class_indices))  # stable across NumPy versions
    order = order[class_indices[order].argsort(kind="stable")]
    fold_indices = np.empty(len(class_indices), np.min_scalar_type(fold_count))
    fold_indices[order] = np.arange(len(class_indices)) % fold_count
    return fold_indices


def iter_fold_fits(
    spec: Spec,
    batches: Sequence[LabelledBatch],
    classes: tuple[Class, ...],
    fold_count: int,
    seed: int,
    account: Account,
) -> Iterator[tuple[Spec, Iterator[LabelledBatch]]]:
    """For each fold, yield `spec` fitted on the other folds, and the fold's rows."""
    class_indices = np.concatenate([batch.encode_labels(classes).astype(np.int32) for batch in batches])
    if len(class_indices) < fold_count:
        message = f"{format_count(len(class_indices), 'labelled row')} cannot make {fold_count:,} folds"
        raise DataError(message, code=ErrorCode.INVALID_OPTION, hint="use fewer folds")
    class_sizes = np.bincount(class_indices, minlength=len(classes))
    if rare_classes := [
        name for name, size in zip(classes, class_sizes, strict=True) if 0 < size < fold_count
    ]:
        account.warnings.append(f"a class has fewer rows than there are folds: {format_values(rare_classes)}")
    offsets = np.cumsum([len(batch.codes) for batch in batches])[:-1]
    fold_indices = np.split(assign_stratified_folds(class_indices, fold_count, seed), offsets)
    # With declared classes, every fit has the same class indices, even if a class is absent from its rows.
    unfitted = Spec(spec.declaration.with_settings(classes=list(classes)))
    for fold in range(fold_count):
        training_batches = (
            partial(batch.batch.select_rows, np.flatnonzero(indices != fold))
            for batch, indices in zip(batches, fold_indices, strict=True)
        )
        fit_account = Account()
        try:
            fitted = _fit_batches(unfitted, training_batches, fit_account)
        except DataError as error:
            if error.line is not None or error.row is not None:
                raise
            raise DataError(
                f"without fold {fold + 1} of {fold_count}, {error.reason}", code=error.code
            ) from None
        if fold == 0:  # the other fits would repeat these messages
            account.notes += [f"in the first fold, {note}" for note in fit_account.notes]
            account.warnings += [f"in the first fold, {warning}" for warning in fit_account.warnings]
        held_out_rows = [np.flatnonzero(indices == fold) for indices in fold_indices]
        yield fitted, map(LabelledBatch.select_rows, batches, held_out_rows)


def _fit_batches(spec: Spec, batches: Iterable[LazyBatch], account: Account) -> Spec:
    fitter = Fitter(spec.declaration, hash_rows=False)
    return replace_fit(spec, fitter.finalize_fit(fitter.fit_batches(batches, account), account), account)
