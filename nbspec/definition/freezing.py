"""Frozen specs: mappings that give every parameter and every default, and need no fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Class, Floats, format_key
from nbspec.definition.compiler import ComponentSource, ModelParameters
from nbspec.definition.declaration import Declaration
from nbspec.definition.serialization import serialize_arrays
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    Affects,
    RawSettings,
    Setting,
    get_min_version,
    select_settings,
)
from nbspec.engine.model import Model
from nbspec.errors import ErrorCode, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.families.feature import Feature
from nbspec.families.read_only import to_mutable
from nbspec.families.statistics import Parameters, map_vectors, select_classes

# Only the order comes from here. Any other setting follows these, in table order.
_LEADING_KEYS = (
    "type",
    "description",
    "column",
    "columns",
    "weight",
    "missing_values",
    "on_missing",
    "on_unseen",
)
_FEATURE_SETTINGS = [FEATURE_SETTINGS[key] for key in dict.fromkeys([*_LEADING_KEYS, *FEATURE_SETTINGS])]
_SPARSE_TABLE_KEYS = ("counts", "smoothing", "total")


class _FrozenFeature(NamedTuple):
    feature: Feature
    parameters: Parameters
    weight: float


def build_frozen_mapping(
    declaration: Declaration, parameters: ModelParameters, sparse_tokens: bool = False
) -> dict[str, Any]:
    """Return the JSON value of a frozen spec, in the lowest format version that expresses it.

    Token tables are sparse if the spec or the result has version 2. `sparse_tokens` makes them always so.
    """
    settings, prior = dict(declaration.raw_settings), parameters.prior
    features = {
        f.name: _FrozenFeature(f, parameters.feature_parameters[f.name], parameters.weights[f.name])
        for f in parameters.select_active_features(declaration)
    }
    if "examples" in settings:
        columns = {
            declaration.target,
            *(column for item in features.values() for column in item.feature.columns),
        }
        settings["examples"] = [
            {**example, "row": {key: cell for key, cell in example["row"].items() if key in columns}}
            for example in settings["examples"]
        ]
    if parameters.offset.any():
        prior = prior * np.exp(np.minimum(parameters.offset - parameters.offset[prior > 0].max(), 0))
        prior = prior / prior.sum()
    return _assemble_mapping(
        settings, parameters.classes, prior, features, sparse_tokens or declaration.version > 1
    )


def build_mapping_from_model(model: Model) -> dict[str, Any]:
    """Return the JSON value of a frozen spec with the probabilities and predictions of `model`.

    The weights of repeated terms add up. Different features with one name get numeric suffixes.

    Raises:
        SpecError: If the model has a function term, a negative weight, or no feature.
    """
    term = model.term
    if unsupported := [component.name for component in term.functions]:
        message = f"a spec cannot express the function term {format_values(dict.fromkeys(unsupported))}"
        raise SpecError(message, code=ErrorCode.UNSUPPORTED_FEATURE, hint="leave it out of the model")
    weighted_sources = _sum_weights_by_source(model)
    sources = [source for source, _ in weighted_sources]
    features = {}
    for name, (source, weight) in zip(_iter_unique_names(sources), weighted_sources, strict=True):
        indices = {repr(label): index for index, label in enumerate(source.classes)}
        reorder = partial(select_classes, positions=[indices[repr(label)] for label in term.classes])
        parameters = dict(map_vectors(source.parameters, reorder))
        if "offset" in parameters:
            parameters["offset"] = parameters["offset"] * weight
        features[name] = _FrozenFeature(source.feature, parameters, weight * source.folded_weight)
    settings = _get_common_settings([source.declaration for source in sources])
    if term.settings:
        settings["input"] = dict(term.settings)
    if isinstance(model.thresholds, Mapping):
        settings["thresholds"] = {format_key(label): value for label, value in model.thresholds.items()}
    is_sparse = any(source.declaration.version > 1 for source in sources)
    prior = np.exp(term.constant - term.constant.max())
    return _assemble_mapping(settings, term.classes, prior / prior.sum(), features, is_sparse)


def _sum_weights_by_source(model: Model) -> list[tuple[ComponentSource, float]]:
    """Return each distinct source with its total weight, in the order of the model's columns."""
    totals: dict[int, tuple[ComponentSource, float]] = {}
    for component in model.term.components:
        if not isinstance(source := component.source, ComponentSource):
            message = f"the term {quote_value(component.name)} was not compiled from a spec"
            raise SpecError(message, code=ErrorCode.UNSUPPORTED_FEATURE)
        _, total = totals.get(id(source), (source, 0.0))
        totals[id(source)] = source, total + component.weight
    if not totals:
        raise SpecError("a spec needs at least one feature", hint="add a feature's term to the prior")
    for source, weight in totals.values():
        if weight < 0:
            message = (
                f"the weight of {quote_value(source.feature.name)} must be >= 0 in a spec, got {weight:g}"
            )
            raise SpecError(message, code=ErrorCode.UNSUPPORTED_FEATURE)
    column_indices = {column: index for index, column in enumerate(model.columns)}
    return sorted(totals.values(), key=lambda pair: max(column_indices[c] for c in pair[0].feature.columns))


def _iter_unique_names(sources: Sequence[ComponentSource]) -> Iterator[str]:
    reserved_names, used_names = {source.feature.name for source in sources}, set()
    for source in sources:
        if (name := source.feature.name) in used_names:
            candidates = (f"{source.feature.name}_{number}" for number in count(2))
            name = next(c for c in candidates if c not in reserved_names and c not in used_names)
        used_names.add(name)
        yield name


def _get_common_settings(declarations: Sequence[Declaration]) -> dict[str, Any]:
    """Return the settings for reading labels, if all declarations agree on them, so that `evaluate` works."""
    settings = [s for s in select_settings(SPEC_SETTINGS, Affects.STATISTICS) if s.keep_in_frozen]
    first, *others = (declaration.raw_settings for declaration in dict.fromkeys(declarations))
    if all(
        s.is_equal(s.get_normalized(first), s.get_normalized(other)) for s in settings for other in others
    ):
        return {setting.key: first[setting.key] for setting in settings if setting.key in first}
    return {}


def _assemble_mapping(
    settings: RawSettings,
    classes: Sequence[Class],
    prior: Floats,
    features: Mapping[str, _FrozenFeature],
    sparse_tokens: bool,
) -> dict[str, Any]:
    values = {**settings, "classes": list(classes), "prior": prior.tolist(), "nbspec": 1, "features": {}}
    if "relabel" in values:  # a frozen spec declares its classes, so every label must map to one
        class_keys = set(map(format_key, classes))
        values["relabel"] = {
            k: name for k, name in values["relabel"].items() if format_key(name) in class_keys
        }
    mapping = {
        key: to_mutable(values[key])
        for key, setting in SPEC_SETTINGS.items()
        if key in values and setting.keep_in_frozen
    }
    for version in (1, 2):
        is_sparse = sparse_tokens or version > 1
        mapping["features"] = {
            name: _freeze_feature(item, version, is_sparse) for name, item in features.items()
        }
        mapping["nbspec"] = get_min_version(mapping)
        if mapping["nbspec"] <= version:
            break
    for item, frozen in zip(features.values(), mapping["features"].values(), strict=True):
        arrays = {key: value for key, value in frozen.items() if key not in FEATURE_SETTINGS}
        frozen |= serialize_arrays(arrays, classes, item.feature)
    return mapping


def _freeze_feature(item: _FrozenFeature, version: int, sparse_tokens: bool) -> dict[str, Any]:
    """Return the feature's mapping, with its parameters still as arrays."""
    feature, parameters, weight = item
    applicable = [setting for setting in _FEATURE_SETTINGS if setting.is_applicable(feature.raw_settings)]
    settings = _freeze_settings(applicable, {**feature.settings, "weight": weight}, version)
    keys = FAMILIES[feature.type].parameter_keys
    if "scores" in parameters:
        keys = ("scores",)
    elif "counts" in parameters and (sparse_tokens or "probability" not in parameters):
        keys = _SPARSE_TABLE_KEYS
    return settings | {key: parameters[key] for key in (*keys, "offset") if key in parameters}


def _freeze_settings(settings: Iterable[Setting], values: RawSettings, version: int) -> dict[str, Any]:
    """Return the values that a frozen spec keeps. A key that `version` lacks is omitted at its default."""
    return {
        setting.key: _freeze_settings(setting.children.values(), value, version)
        if setting.children
        else to_mutable(value)
        for setting in settings
        if setting.keep_in_frozen
        and (value := values.get(setting.key)) is not None
        and (setting.min_version <= version or value != setting.default)
    }
