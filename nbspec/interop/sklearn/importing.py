"""Import scikit-learn's fitted naive Bayes estimators as specs with the same probabilities."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline

from nbspec.common.formatting import format_count, format_values
from nbspec.common.types import Floats
from nbspec.data.arrow import from_text
from nbspec.definition.serialization import serialize_arrays
from nbspec.definition.settings import FEATURE_SETTINGS, select_statistics_settings
from nbspec.engine.text.identifiers import find_identifiers
from nbspec.errors import NbspecWarning, SpecError
from nbspec.families.statistics import NamedTable, Statistics, get_vectors
from nbspec.interop.sklearn.classifier import NBSpecClassifier
from nbspec.interop.sklearn.column_types import get_default_column_names
from nbspec.interop.sklearn.vectorizer import (
    build_token_options,
    build_unsupported_option_error,
    find_vocabulary_limits,
    list_tokens,
)
from nbspec.spec import Spec

_SUPPORTED_ESTIMATORS = (GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB, ComplementNB)
_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class _ImportedFeature:
    """A feature's settings, its sufficient statistics, and the parameters that the estimator scores with."""

    name: str
    settings: dict[str, Any]
    statistics: Statistics
    parameters: Statistics


def from_sklearn(
    estimator: BaseEstimator,
    columns: str | Sequence[str] | None = None,
    *,
    target: str | None = None,
    vectorizer: CountVectorizer | None = None,
) -> Spec:
    """Return a spec with the same probabilities as a fitted scikit-learn estimator.

    Args:
        estimator: A naive Bayes estimator, a pipeline of a CountVectorizer and one, or a search over either.
        columns: The names of the estimator's columns, or of the one text column.
        target: The name of the label column, for later fits from files.
        vectorizer: A fitted CountVectorizer that is not in a pipeline.

    Raises:
        SpecError: A step or an option has no equivalent in a spec.
    """
    if isinstance(estimator, str | PathLike):
        raise SpecError(
            "`estimator` must be an estimator, not a path; if you trust the file, use joblib.load"
        )
    if not isinstance(target, str | None):
        raise SpecError(f"`target` must be the name of the label column, got a {type(target).__name__}")
    *transformers, model = [*_flatten_steps(vectorizer), *_flatten_steps(estimator)] or [estimator]
    if isinstance(model, NBSpecClassifier) and not transformers and hasattr(model, "spec_"):
        return model.spec_
    _validate_steps(transformers, model)
    vectorizer = transformers[0] if transformers else None
    column_names = _resolve_column_names(model, vectorizer, columns)
    classes = [int(name) if isinstance(name, float) else name for name in np.array(model.classes_).tolist()]
    version = 2 if vectorizer and vectorizer.analyzer != "word" else 1
    settings = {"nbspec": version, **({"target": target} if target else {}), "classes": classes}
    if type(model) is CategoricalNB:  # as in scikit-learn, so that text in place of a code is not ignored
        settings["on_unseen"] = "error"
    with np.errstate(all="ignore"):
        features = _import_features(model, vectorizer, column_names)
        candidates = _iter_fitted_specs(settings, model, features)
        spec = next((spec for spec in candidates if _has_same_parameters(spec, model, features)), None)
    if spec is None:
        fixed_features = {f.name: f.settings | serialize_arrays(f.parameters, classes) for f in features}
        spec = Spec.from_dict({**settings, "prior": _get_scoring_prior(model), "features": fixed_features})
        message = "no smoothing of the counts reproduces this model, so its parameters are fixed in the spec"
        warnings.warn(f"{message}, which cannot be updated", NbspecWarning, stacklevel=2)
    elif vectorizer and (limits := find_vocabulary_limits(vectorizer)):
        message = f"a later fit will add the tokens that {format_values(limits)} excluded"
        warnings.warn(f"the probabilities are the same, but {message}", NbspecWarning, stacklevel=2)
    if vectorizer and find_identifiers(from_text(list_tokens(vectorizer))).any():
        message = "the vocabulary has long numbers or codes, which may identify people"
        warnings.warn(f"{message}; refit the spec on the texts to drop them", NbspecWarning, stacklevel=2)
    return spec


def _flatten_steps(estimator: BaseEstimator | str | None) -> list[BaseEstimator]:
    """Return the steps of nested pipelines and searches, without "passthrough"."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [step for _, inner in estimator.steps for step in _flatten_steps(inner)]
    return [] if isinstance(estimator, str | None) else [estimator]


def _validate_steps(transformers: list[BaseEstimator], model: BaseEstimator) -> None:
    """Require exact types: a subclass, such as TfidfVectorizer, computes something else."""
    model_name = type(model).__name__
    if type(model) not in _SUPPORTED_ESTIMATORS:
        supported = ", ".join(estimator_type.__name__ for estimator_type in _SUPPORTED_ESTIMATORS)
        raise SpecError(f"cannot import a {model_name}, only a fitted {supported}")
    for index, step in enumerate(transformers):
        if index or type(step) is not CountVectorizer or type(model) in (GaussianNB, CategoricalNB):
            raise SpecError(
                f"the {type(step).__name__} before the {model_name} has no equivalent in a spec; "
                f"import the {model_name} alone, and score the output of the steps before it"
            )
    for step, fitted_attribute in [
        (model, "class_count_"),
        *((step, "vocabulary_") for step in transformers),
    ]:
        if not hasattr(step, fitted_attribute):
            raise SpecError(f"the {type(step).__name__} is not fitted; call its fit first")
    if transformers and (token_count := len(transformers[0].vocabulary_)) != model.n_features_in_:
        raise SpecError(
            f"the CountVectorizer has {format_count(token_count, 'token')} and the {model_name} "
            f"{format_count(model.n_features_in_, 'column')}, so they were not fitted together"
        )


def _resolve_column_names(
    model: BaseEstimator, vectorizer: CountVectorizer | None, columns: str | Sequence[str] | None
) -> tuple[str, ...]:
    if vectorizer:
        defaults: Sequence[str] = ["text"]
    else:
        defaults = getattr(model, "feature_names_in_", get_default_column_names(model.n_features_in_))
    names = tuple(
        map(str, defaults if columns is None else [columns] if isinstance(columns, str) else columns)
    )
    if not len(names) == len(set(names)) == len(defaults):
        expected = format_count(len(defaults), "distinct name")
        raise SpecError(f"`columns` must have {expected}, got {format_values(names)}")
    return names


def _import_features(
    model: BaseEstimator, vectorizer: CountVectorizer | None, column_names: tuple[str, ...]
) -> list[_ImportedFeature]:
    class_counts = np.array(model.class_count_, float)
    if type(model) is GaussianNB:
        epsilon = _get_variance_epsilon(model)
        means, variances = np.array(model.theta_, float).T, np.array(model.var_, float).T
        return [
            _ImportedFeature(
                name,
                {"type": "gaussian"},
                {
                    "rows": class_counts,
                    "mean": mean,
                    "variance": np.maximum(variance - epsilon, 0),
                },
                {"mean": mean, "variance": variance},
            )
            for name, mean, variance in zip(column_names, means, variances, strict=True)
        ]
    if type(model) is CategoricalNB:
        tables = zip(column_names, model.category_count_, model.feature_log_prob_, strict=True)
        return [
            _import_table(name, {"type": "categorical"}, list(map(str, range(counts.shape[1]))), counts, logs)
            for name, counts, logs in tables
        ]
    is_bernoulli, is_complement = type(model) is BernoulliNB, type(model) is ComplementNB
    settings: dict[str, Any] = {"type": "bernoulli" if is_bernoulli else "multinomial"}
    settings |= {"complement": True} if is_complement else {}
    if vectorizer:
        name, keys = column_names[0], list_tokens(vectorizer)
        settings["tokens"] = build_token_options(vectorizer)
        if is_bernoulli and not (vectorizer.binary if model.binarize is None else model.binarize < 1):
            raise build_unsupported_option_error("binarize", model.binarize, "BernoulliNB")
    else:
        name, keys = "flags" if is_bernoulli else "counts", list(column_names)
        settings["columns"] = keys
        if is_bernoulli and model.binarize is not None:
            settings["binarize"] = model.binarize
        elif is_bernoulli and (model.feature_log_prob_ > _RELATIVE_TOLERANCE).any():
            raise SpecError("BernoulliNB's `binarize` is None, but its data was not all 0 and 1")
    log_probabilities = -model.feature_log_prob_ if is_complement else model.feature_log_prob_
    feature = _import_table(name, settings, keys, model.feature_count_, log_probabilities)
    if is_bernoulli:
        feature = replace(feature, statistics={"rows": class_counts, **feature.statistics})
    return [feature]


def _get_variance_epsilon(model: GaussianNB) -> float:
    """Return the smoothing within each variance. After partial_fit, a variance can be below `epsilon_`."""
    return float(min(model.epsilon_, model.var_[model.class_count_ > 0].min()))


def _import_table(
    name: str, settings: dict[str, Any], keys: list[str], counts: Floats, log_probabilities: Floats
) -> _ImportedFeature:
    """`counts` and `log_probabilities` have shape (classes, keys)."""
    probabilities = np.minimum(np.exp(np.array(log_probabilities, float)), 1)
    return _ImportedFeature(
        name,
        settings,
        {"counts": NamedTable(tuple(keys), np.array(counts, float).T)},
        {"probability": NamedTable(tuple(keys), probabilities.T)},
    )


def _get_scoring_prior(model: BaseEstimator) -> Floats:
    """Return the prior that the estimator scores with. ComplementNB ignores its prior."""
    if type(model) is ComplementNB:
        return _normalize_prior(np.ones(len(model.classes_)))
    return _normalize_prior(
        model.class_prior_ if type(model) is GaussianNB else np.exp(model.class_log_prior_)
    )


def _get_prior_setting(model: BaseEstimator) -> Floats | str:
    """Return the spec's `prior` that corresponds to the estimator's hyperparameters."""
    fixed_prior = model.priors if type(model) is GaussianNB else model.class_prior
    if type(model) is ComplementNB or (fixed_prior is None and not getattr(model, "fit_prior", True)):
        return "uniform"
    return "empirical" if fixed_prior is None else _normalize_prior(fixed_prior)


def _normalize_prior(weights: ArrayLike) -> Floats:
    prior = np.array(weights, float)
    return prior if abs(prior.sum() - 1) < 1e-14 else prior / prior.sum()


def _iter_fitted_specs(
    settings: dict[str, Any], model: BaseEstimator, features: list[_ImportedFeature]
) -> Iterator[Spec]:
    """Yield specs with the estimator's statistics, under each smoothing that may give its parameters."""
    classes = settings["classes"]
    fitted: dict[str, Any] = {key: settings[key] for key in ("target", "classes") if key in settings}
    fitted |= serialize_arrays({"rows": np.array(model.class_count_, float)}, classes)
    fitted["features"] = {
        feature.name: select_statistics_settings(FEATURE_SETTINGS, feature.settings)
        | serialize_arrays(feature.statistics, classes)
        for feature in features
    }
    declared = {f.name: f.settings if len(f.settings) > 1 else f.settings["type"] for f in features}

    def build_spec(**smoothing: float) -> Spec:
        prior = _get_prior_setting(model)
        return Spec.from_dict(
            {**settings, **smoothing, "prior": prior, "features": declared, "fitted": fitted}
        )

    with suppress(SpecError):  # statistics that no spec can hold or smooth; the caller fixes the parameters
        if type(model) is not GaussianNB:
            if len(alphas := np.unique(model.alpha)) == 1:
                yield build_spec(alpha=alphas[0] if model.force_alpha else max(alphas[0], 1e-10))
            return
        yield build_spec(var_smoothing=model.var_smoothing)
        # GaussianNB computes epsilon_ from the unweighted rows of the last batch, so solve for it.
        smoothed = build_spec(var_smoothing=1).parameters.feature_parameters[features[0].name]
        unit_epsilon = (smoothed["variance"] - features[0].statistics["variance"])[
            model.class_count_.argmax()
        ]
        yield build_spec(var_smoothing=_get_variance_epsilon(model) / unit_epsilon)


def _has_same_parameters(spec: Spec, model: BaseEstimator, features: list[_ImportedFeature]) -> bool:
    """Return whether the spec's parameters equal the estimator's, in every class with a prior above 0."""
    try:
        parameters = spec.parameters
    except SpecError:
        return False
    prior = _get_scoring_prior(model)
    actual, expected = [parameters.prior[None]], [prior[None]]
    for feature in features:
        for key, expected_values in feature.parameters.items():
            values = parameters.feature_parameters[feature.name][key]
            if isinstance(expected_values, NamedTable):
                values = values.select_rows(expected_values.names)
            actual.append(np.atleast_2d(values))
            expected.append(np.atleast_2d(get_vectors(expected_values)))
    is_possible = (prior > 0) | (parameters.prior > 0)
    tolerance = max(_RELATIVE_TOLERANCE, 4 * float(np.finfo(model.class_count_.dtype).eps))  # may be float32
    return np.allclose(np.vstack(actual)[:, is_possible], np.vstack(expected)[:, is_possible], tolerance, 0)
