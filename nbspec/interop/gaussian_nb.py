"""Gaussian naive Bayes as two functions on arrays, with the conventions of scikit-learn's GaussianNB."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbspec.common.account import Account
from nbspec.common.types import Floats
from nbspec.data.columns import factorize_column
from nbspec.definition import compiler
from nbspec.definition.declaration import Declaration
from nbspec.engine.model import Model
from nbspec.errors import DataError, ErrorCode, SpecError
from nbspec.fitting.fit import compute_fit


def gaussian_nb_fit(X: ArrayLike, y: ArrayLike, var_smoothing: float = 1e-9) -> dict[str, NDArray[Any]]:
    """Fit a Gaussian naive Bayes model.

    Args:
        X: The features, of shape (rows, d).
        y: The labels, of shape (rows,).
        var_smoothing: The fraction of the largest feature variance that is added to every variance.

    Returns:
        For C classes: `classes` (C,), `priors` (C,), `means` (C, d) and the smoothed `vars` (C, d).
    """
    X, y = _to_matrix(X), np.asarray(y)
    if y.ndim != 1:
        raise DataError(f"y must have the shape (rows,), not {y.shape}", code=ErrorCode.INVALID_SHAPE)
    if not 0 <= var_smoothing < np.inf:
        raise SpecError(f"var_smoothing must be finite and not negative, not {var_smoothing}")
    classes, codes = _encode_labels(y)
    declaration = _build_declaration(X.shape[1], len(classes), float(var_smoothing))
    parameters = compiler.estimate_parameters(
        declaration, compute_fit(declaration, X, codes, None, Account())
    )
    means, variances = (
        np.array([arrays[key] for arrays in parameters.feature_parameters.values()]).T
        for key in ("mean", "variance")
    )
    return {
        "classes": classes,
        "priors": parameters.prior.copy(),
        "means": means.copy(),
        "vars": variances.copy(),
    }


def gaussian_nb_predict_proba(model: Mapping[str, ArrayLike], X: ArrayLike) -> Floats:
    """Return probabilities (rows, C) for a result of `gaussian_nb_fit` and `X` of shape (rows, d)."""
    priors, means, variances = (np.asarray(model[key], float) for key in ("priors", "means", "vars"))
    if means.ndim != 2 or variances.shape != means.shape or priors.shape != means.shape[:1]:
        raise SpecError("the model needs `priors` of shape (C,), and `means` and `vars` of shape (C, d)")
    return _compile_model(priors.tobytes(), means.tobytes(), variances.tobytes()).predict_proba(_to_matrix(X))


def _to_matrix(X: ArrayLike) -> NDArray[Any]:
    try:
        X = np.asarray(X)
    except ValueError:
        raise DataError("the rows of X differ in length", code=ErrorCode.INVALID_SHAPE) from None
    if X.ndim != 2 or not X.shape[1]:
        raise DataError(
            f"X must have the shape (rows, features), not {X.shape}", code=ErrorCode.INVALID_SHAPE
        )
    return X


def _encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `np.unique(y, return_inverse=True)`, without a sort if `y` holds integers."""
    if y.dtype.kind not in "iub":
        return np.unique(y, return_inverse=True)
    codes, values = factorize_column(y)
    is_used = np.bincount(codes, minlength=len(values)) > 0
    return np.array(values, y.dtype)[is_used], codes if is_used.all() else (np.cumsum(is_used) - 1)[codes]


@lru_cache(maxsize=8)
def _build_declaration(feature_count: int, class_count: int, var_smoothing: float) -> Declaration:
    features = dict.fromkeys(map(str, range(feature_count)), "gaussian")
    return Declaration.from_settings(
        {"classes": list(range(class_count)), "var_smoothing": var_smoothing, "features": features}
    )


@lru_cache(maxsize=8)
def _compile_model(priors: bytes, means: bytes, variances: bytes) -> Model:
    """The cache key is the arrays' bytes, because the caller can mutate them between calls."""
    prior = np.frombuffer(priors)
    mean, variance = (np.frombuffer(buffer).reshape(len(prior), -1).T for buffer in (means, variances))
    if not (np.isfinite(np.stack([mean, variance])).all() and (variance > 0).all() and (prior >= 0).all()):
        raise SpecError("`means` must be finite, `vars` above 0, and `priors` not negative")
    declaration = _build_declaration(len(mean), len(prior), 0.0)
    parameters = {
        str(index): {"mean": m, "variance": v}
        for index, (m, v) in enumerate(zip(mean, variance, strict=True))
    }
    classes, weights = tuple(range(len(prior))), dict.fromkeys(parameters, 1.0)
    return compiler.compile_model(
        declaration, compiler.ModelParameters(classes, prior, 0 * prior, parameters, weights, None)
    )
