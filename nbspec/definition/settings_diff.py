"""The settings in which two declarations differ."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nbspec.common.types import format_key
from nbspec.definition.declaration import Declaration
from nbspec.definition.serialization import serialize_scores
from nbspec.definition.settings import FEATURE_SETTINGS, SPEC_SETTINGS, Affects, Setting, select_settings
from nbspec.families.feature import Feature
from nbspec.families.read_only import to_mutable
from nbspec.families.statistics import ArrayOrTable, NamedTable

_MODEL_STAGES = (Affects.STATISTICS, Affects.PARAMETERS, Affects.PREDICTION)


class SettingChange(NamedTuple):
    """A setting's normalised JSON values in two declarations. `feature` is None at the top level."""

    feature: str | None
    key: str
    before: Any
    after: Any


def diff_settings(old: Declaration, new: Declaration) -> list[SettingChange]:
    """Return the changes that affect the model, at the top level and in the features that both have.

    A top-level default for features is reported once, and only if a feature that uses it inherits it.
    """
    changes = list(_diff_values(None, SPEC_SETTINGS, _get_spec_values(old), _get_spec_values(new)))
    reported_keys = {change.key for change in changes}
    for old_feature, new_feature in _pair_features(old, new):
        values = _get_feature_values(old_feature, old), _get_feature_values(new_feature, new)
        for change in _diff_values(new_feature.name, FEATURE_SETTINGS, *values):
            is_explicit = change.key in old_feature.raw_settings or change.key in new_feature.raw_settings
            if is_explicit or not _is_inherited(change.key):
                changes.append(change)
            elif change.key not in reported_keys:
                reported_keys.add(change.key)
                changes.append(change._replace(feature=None))
    return changes


def diff_metadata(old: Declaration, new: Declaration) -> list[SettingChange]:
    """Return the changes that do not affect the model, at the top level and in the common features."""

    def get_values(table: Mapping[str, Setting], source: Declaration | Feature) -> dict[str, Any]:
        settings = select_settings(table, Affects.METADATA)
        return {setting.key: setting.get_normalized(source.raw_settings) for setting in settings}

    changes = list(_diff_values(None, SPEC_SETTINGS, *(get_values(SPEC_SETTINGS, d) for d in (old, new))))
    for pair in _pair_features(old, new):
        before, after = (get_values(FEATURE_SETTINGS, feature) for feature in pair)
        changes += _diff_values(pair[1].name, FEATURE_SETTINGS, before, after)
    return changes


def _pair_features(old: Declaration, new: Declaration) -> list[tuple[Feature, Feature]]:
    old_features = {feature.name: feature for feature in old.features}
    return [(old_features[feature.name], feature) for feature in new.features if feature.name in old_features]


def _is_inherited(key: str) -> bool:
    return key in FEATURE_SETTINGS and FEATURE_SETTINGS[key].is_inherited


def _diff_values(
    feature_name: str | None, table: Mapping[str, Setting], old: dict[str, Any], new: dict[str, Any]
) -> Iterator[SettingChange]:
    for key, before in old.items():
        if key in new and not (table[key].is_equal(before, new[key]) if key in table else before == new[key]):
            yield SettingChange(feature_name, key, to_mutable(before), to_mutable(new[key]))


def _get_spec_values(declaration: Declaration) -> dict[str, Any]:
    values = {
        setting.key: setting.get_normalized(declaration.raw_settings)
        for setting in select_settings(SPEC_SETTINGS, *_MODEL_STAGES)
        if setting.affects is Affects.STATISTICS or not _is_inherited(setting.key)
    }
    if not isinstance(declaration.prior, str):
        values["prior"] = _key_by_class(declaration.prior, declaration)
    return values


def _get_feature_values(feature: Feature, declaration: Declaration) -> dict[str, Any]:
    """Return normalised settings and fixed parameters, without inherited settings that have no effect."""
    values: dict[str, Any] = {}
    is_fixed = feature.fixed_parameters is not None
    for setting in select_settings(FEATURE_SETTINGS, *_MODEL_STAGES):
        is_estimation_only = is_fixed and not setting.keep_in_frozen
        if setting.is_inherited and (is_estimation_only or not setting.is_applicable(feature.raw_settings)):
            continue
        value = setting.get_normalized(feature.settings)
        if setting.children:
            values[setting.key] = value is not None
            values |= {f"{setting.key}.{key}": value.get(key) for key in setting.children} if value else {}
        else:
            values[setting.key] = value
    parameters = (feature.fixed_parameters or {}).items()
    return (
        values | {"given": is_fixed} | {key: _key_by_class(value, declaration) for key, value in parameters}
    )


def _key_by_class(value: ArrayOrTable, declaration: Declaration) -> Any:
    """Return a JSON value whose vectors are mappings, so that the class order does not matter."""
    if isinstance(value, NamedTable):
        return dict(zip(value.names, _key_by_class(value.vectors, declaration), strict=True))
    if value.ndim > 1:
        return [_key_by_class(vector, declaration) for vector in value]
    return dict(
        zip(
            map(format_key, declaration.classes or ()),
            serialize_scores(value),
            strict=True,
        )
    )
