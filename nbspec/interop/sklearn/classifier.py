"""A spec as a scikit-learn estimator."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, validate_data

from nbspec.common.atomic_write import FilePath
from nbspec.common.types import Floats
from nbspec.data.batch import find_columns
from nbspec.data.columns import Column, select_rows
from nbspec.data.memory import get_column_labels, get_frame_column, read_all_columns
from nbspec.draft import draft_spec
from nbspec.engine.model import Model
from nbspec.errors import DataError, ErrorCode, SpecError, quote_value
from nbspec.interop.sklearn.column_types import get_default_column_names, infer_spec
from nbspec.interop.sklearn.errors import EstimatorNotFittedError, convert_validation_errors
from nbspec.interop.sklearn.labels import LabelMapping, to_target_column
from nbspec.spec import Spec, load

SpecSource = Spec | Mapping[str, Any] | FilePath
Table = Any
"""A pandas, Polars or Arrow table, or a dense or sparse array, of shape (rows, columns)."""

_OVERRIDE_KEYS = ("alpha", "var_smoothing", "calibrate")


class NBSpecClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes over columns of mixed types, with missing and unseen values.

    Parameters
    ----------
    spec : "auto", Spec, path or mapping, default=None
        The declaration; a fit that it holds is ignored (see `from_fitted`). "auto" drafts a calibrated spec
        from the training rows, as `nbspec init` does. With None, numbers are gaussian, booleans bernoulli,
        and text and categories categorical. With either, a sparse matrix is one multinomial.
    alpha, var_smoothing, calibrate : default=None
        Each replaces the spec's top-level key of that name, unless it is None.

    Attributes
    ----------
    spec_ : Spec
        The fitted model, to save, export or explain.
    classes_ : ndarray
        The labels as `y` has them, sorted. The columns of `predict_proba` follow it.
    n_features_in_, feature_names_in_
        As in any estimator.
    """

    def __init__(
        self,
        spec: SpecSource | None = None,
        *,
        alpha: float | None = None,
        var_smoothing: float | str | None = None,
        calibrate: bool | None = None,
    ) -> None:
        self.spec = spec
        self.alpha = alpha
        self.var_smoothing = var_smoothing
        self.calibrate = calibrate

    @classmethod
    def from_fitted(cls, spec: SpecSource) -> Self:
        """Return an estimator that predicts with the spec's stored fit, which `partial_fit` extends."""
        estimator, spec = cls(spec), _resolve_spec(spec)
        estimator.n_features_in_ = len(spec.declaration.columns)
        estimator._column_names = spec.declaration.columns
        estimator._fitted_header, estimator._accepts_any_frame = (), True
        return estimator._set_fitted_state(spec, LabelMapping())

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Replace any fit. X has shape (rows, columns); `y` and `sample_weight` have shape (rows,)."""
        self.__dict__.pop("spec_", None)
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(
        self, X: Table, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit, with arguments as in `fit`. Without `classes`, any batch may add a class."""
        target, is_fitted = to_target_column(y), self.__sklearn_is_fitted__()
        if is_fitted:
            spec, data, mapping = (
                self._apply_overrides(self.spec_),
                self._validate_input(X),
                self._label_mapping,
            )
        elif sample_weight is not None and not np.any(np.asarray(sample_weight)):
            raise DataError(
                "every weight is zero; at least one must be > 0",
                code=ErrorCode.NO_ROWS,
                column="sample_weight",
            )
        else:
            spec, data = self._prepare_first_fit(X, target, getattr(y, "name", None), sample_weight)
            mapping = LabelMapping()
        if classes is not None:
            mapping = mapping.with_labels(to_target_column(classes), spec.declaration, close=True)
        mapping = mapping.with_labels(target, spec.declaration)
        fit_rows = partial(spec.update, allow_repeats=True) if is_fitted else spec.fit
        return self._set_fitted_state(fit_rows(data, target, sample_weight), mapping)

    def predict(self, X: Table) -> NDArray[Any]:
        """Return each row's label, shape (rows,); None where the spec's `thresholds` abstain."""
        data = self._validate_input(X)
        indices = self._model.predict(data)
        if indices.dtype.kind == "O":
            abstains = np.equal(indices, np.array(None))
            labels = self.classes_.take(np.where(abstains, 0, indices).astype(np.intp))
            return np.where(abstains, np.array(None), labels) if abstains.any() else labels
        return self.classes_.take(indices)

    def predict_proba(self, X: Table) -> Floats:
        """Return probabilities, shape (rows, classes)."""
        data = self._validate_input(X)
        return self._reorder_by_label(self._model.predict_proba(data), 0.0)

    def predict_log_proba(self, X: Table) -> Floats:
        """Return log probabilities, shape (rows, classes)."""
        data = self._validate_input(X)
        return self._reorder_by_label(self._model.predict_log_proba(data), -np.inf)

    def predict_joint_log_proba(self, X: Table) -> Floats:
        """Return the log prior plus the log-likelihood, shape (rows, classes)."""
        data = self._validate_input(X)
        return self._reorder_by_label(self._model.predict_joint_log_proba(data), -np.inf)

    def __sklearn_is_fitted__(self) -> bool:
        return "spec_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _prepare_first_fit(
        self, X: Table, target: Column, target_name: object, sample_weight: ArrayLike | None
    ) -> tuple[Spec, Table]:
        """Return the spec to fit, and X in the form that it reads. Record the columns that X must have."""
        is_auto = isinstance(self.spec, str) and self.spec == "auto"
        spec = None if self.spec is None or is_auto else _resolve_spec(self.spec)
        spec_columns = spec.declaration.columns if spec else ()
        X = _check_columns(self, _to_table(X, is_auto or len(spec_columns) == 1), reset=True)
        if not all(X.shape):
            raise DataError(f"X must have rows and columns, got shape {X.shape}", code=ErrorCode.NO_ROWS)
        self._fitted_header, self._accepts_any_frame = tuple(getattr(self, "feature_names_in_", ())), False
        self._column_names = (
            self._fitted_header or spec_columns or get_default_column_names(self.n_features_in_)
        )
        data = self._align_columns(X, spec_columns or self._column_names)
        if spec:
            return self._apply_overrides(spec), data
        name = (
            target_name
            if isinstance(target_name, str) and target_name not in ("", *self._column_names)
            else None
        )
        if is_auto and not issparse(data):
            spec = self._apply_overrides(_draft_from_rows(data, target, name, sample_weight))
            return spec, self._align_columns(X, spec.declaration.columns)
        settings = ({"target": name} if name else {}) | self._get_overrides()
        return infer_spec(data, self._column_names, settings), data

    def _get_overrides(self) -> dict[str, object]:
        return {key: value for key in _OVERRIDE_KEYS if (value := getattr(self, key)) is not None}

    def _apply_overrides(self, spec: Spec) -> Spec:
        settings, overrides = spec.declaration.to_dict(), self._get_overrides()
        if all(settings.get(key) == value for key, value in overrides.items()):
            return spec
        return replace(Spec.from_dict({**settings, **overrides}), fitted=spec.fitted)

    def _set_fitted_state(self, spec: Spec, label_mapping: LabelMapping) -> Self:
        model = spec.compile()
        self.classes_, label_indices = label_mapping.sort_labels(model.classes)
        thresholds = model.thresholds
        if isinstance(thresholds, Mapping):
            thresholds = {
                label_indices[model.classes.index(name)]: value for name, value in thresholds.items()
            }
        # The classes of `_model` are indices into `classes_`, whose labels need not be valid in a spec.
        self._model = Model(replace(model.term, classes=tuple(label_indices)), thresholds)
        self._has_label_order = label_indices == list(range(len(self.classes_)))
        self._accepts_arrays = self._column_names == spec.declaration.columns and not self._fitted_header
        self._label_mapping, self.spec_ = label_mapping, spec
        return self

    def _validate_input(self, X: Table) -> Table:
        """Check X against the fit, and return it in the form that the model reads."""
        if not self.__sklearn_is_fitted__():
            hint = "call fit or, for a spec's stored fit, NBSpecClassifier.from_fitted(spec)"
            raise EstimatorNotFittedError(
                f"This {type(self).__name__} is not fitted yet", code=ErrorCode.NOT_FITTED, hint=hint
            )
        is_array = type(X) is np.ndarray or issparse(X)
        if is_array and self._accepts_arrays and X.shape[1:] == (self.n_features_in_,):
            return X  # scikit-learn's checks would take longer than scoring a few rows
        X = _to_table(X, self.n_features_in_ == 1)
        if (header := _get_header(X)) is not None and (
            header == self._fitted_header
            or (self._accepts_any_frame and all(isinstance(name, str) for name in header))
        ):
            return X
        return self._align_columns(_check_columns(self, X, reset=False), self.spec_.declaration.columns)

    def _align_columns(self, X: Table, model_columns: tuple[str, ...]) -> Table:
        """Return X, whose columns are `_column_names` in order, for a model that reads `model_columns`."""
        names = self._column_names
        if (header := _get_header(X)) is None:
            return X if names == model_columns else X[:, list(find_columns(model_columns, names).values())]
        if header == names:
            return X
        if len(header) == len(names):
            return {name: get_frame_column(X, index) for index, name in enumerate(names)}
        return np.asarray(X)

    def _reorder_by_label(self, scores: Floats, fill_value: float) -> Floats:
        """Return `scores` with one column per label in `classes_`; `fill_value` for a label with no class."""
        if self._has_label_order:
            return scores
        reordered = np.full((len(self.classes_), len(scores)), fill_value)
        reordered[np.array(self._model.classes)] = scores.T
        return reordered.T


def _draft_from_rows(
    data: Table, target: Column, target_name: str | None, sample_weight: ArrayLike | None
) -> Spec:
    """Draft from the rows whose weight is not 0, so that masked rows cannot affect the model."""
    batch = read_all_columns(data)
    if sample_weight is not None and np.shape(sample_weight) == (len(batch),) == (len(target),):
        rows = np.flatnonzero(np.asarray(sample_weight))
        batch, target = batch.select_rows(rows), select_rows(target, rows)
    return draft_spec(batch, target_name, y=target)


def _resolve_spec(source: SpecSource) -> Spec:
    if isinstance(source, Spec):
        return source
    if isinstance(source, Mapping):
        return Spec.from_dict(source)
    if isinstance(source, str | os.PathLike):
        return load(source)
    message = f'`spec` must be "auto", a Spec, a path, a mapping or None, got {quote_value(source)}'
    raise SpecError(message, code=ErrorCode.INVALID_OPTION)


def _check_columns(estimator: NBSpecClassifier, X: Table, reset: bool) -> Table:
    """Record the names and the count of X's columns or, without `reset`, compare them with the fit's."""
    with convert_validation_errors():
        return validate_data(estimator, X, reset=reset, skip_check_array=True)


def _to_table(X: Table, accepts_texts: bool) -> Table:
    """Return a frame or a 2-D array with unconverted cells. With `accepts_texts`, 1-D text is a column."""
    if _is_frame(X) or (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        return X
    if isinstance(X, list | tuple):  # NumPy would convert the numbers of a mixed row to text
        X = np.array(X, object)
    if (
        accepts_texts
        and getattr(X, "ndim", 1) == 1
        and hasattr(X, "__iter__")
        and any(isinstance(cell, str) for cell in X)
    ):
        return np.asarray(X, object)[:, None]
    if isinstance(X, np.ma.MaskedArray):
        X = np.array(X.tolist(), object)
    with convert_validation_errors():
        return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def _is_frame(X: Table) -> bool:
    return hasattr(X, "columns") and hasattr(X, "shape")


def _get_header(X: Table) -> tuple[object, ...] | None:
    """Return a frame's column labels, or None for an array."""
    return tuple(get_column_labels(X) or ()) if _is_frame(X) else None
