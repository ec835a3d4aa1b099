"""The settings table matches the schema, and drives staleness, diffs, freezing and versions."""

from dataclasses import replace

import pytest

import nbspec
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    VERSION_2_PARAMETER_KEYS,
    Affects,
    select_settings,
)
from nbspec.definition.settings_diff import diff_metadata, diff_settings
from nbspec.document.schema import load_schema
from nbspec.errors import ErrorCode
from nbspec.families import FAMILIES

SCHEMA = load_schema()
DATA = {"x": ["a", "b", "a"], "z": ["c", "d", "d"], "y": [0, 1, 1]}


def resolve_reference(rule):
    return SCHEMA["$defs"][rule["$ref"].rpartition("/")[2]] | rule if "$ref" in rule else rule


def assert_table_matches(table, properties):
    assert table.keys() == properties.keys()
    for key, setting in table.items():
        rule = resolve_reference(properties[key])
        assert setting.default == rule.get("default", setting.default), key
        if setting.children:
            assert_table_matches(setting.children, rule["properties"])


def build_spec(feature=None, **settings):
    features = {"x": {"type": "categorical", **(feature or {})}}
    return nbspec.Spec.from_dict({"nbspec": 2, "target": "y", "features": features, **settings})


def test_top_level_settings_match_schema():
    assert_table_matches(SPEC_SETTINGS, SCHEMA["properties"])


@pytest.mark.parametrize("family", FAMILIES)
def test_feature_settings_match_schema(family):
    properties = SCHEMA["$defs"][family]["properties"]
    table = {key: s for key, s in FEATURE_SETTINGS.items() if s.families is None or family in s.families}
    array_keys = {*FAMILIES[family].parameter_keys, *VERSION_2_PARAMETER_KEYS}
    assert set(FAMILIES[family].parameter_keys) <= properties.keys()
    assert_table_matches(table, {k: v for k, v in properties.items() if k not in array_keys})


@pytest.mark.parametrize("family", FAMILIES)
def test_fitted_entry_accepts_exactly_the_statistics_settings(family):
    entry = SCHEMA["$defs"].get(f"{family}_entry", SCHEMA["$defs"]["moments_entry"])
    settings = select_settings(FEATURE_SETTINGS, Affects.STATISTICS)
    expected = {setting.key for setting in settings if setting.families is None or family in setting.families}
    assert entry["properties"].keys() & FEATURE_SETTINGS.keys() - {"on_missing"} == expected


@pytest.mark.parametrize(
    ("feature", "is_stale"),
    [
        ({"column": "z"}, True),
        ({"missing_values": ["b"]}, True),
        ({"column": "x", "missing_values": []}, False),
        ({"alpha": 2, "weight": 3, "on_unseen": "error", "description": "text"}, False),
    ],
)
def test_only_statistics_settings_make_fit_stale(feature, is_stale):
    edited = build_spec(feature, fitted=build_spec().fit(DATA).to_dict()["fitted"])
    codes = [problem.code for problem in edited.fitted.find_stale_settings(edited.declaration)]
    assert codes == [ErrorCode.STALE_FIT] * is_stale


def test_diff_separates_model_settings_from_metadata():
    old, new = build_spec().declaration, build_spec({"weight": 2, "description": "text"}, alpha=3).declaration
    assert diff_settings(old, new) == [("x", "weight", 1, 2), (None, "alpha", 1, 3)]
    assert diff_metadata(old, new) == [("x", "description", None, "text")]


def test_with_settings_resolves_inherited_defaults_and_validates():
    declaration = build_spec(alpha=3).declaration
    assert declaration.with_settings(alpha=5).features[0].alpha == 5
    assert declaration.with_settings(alpha=None).features[0].alpha == 1
    for invalid in {"alpha": -1}, {"target": "x"}, {"unknown": 1}:
        with pytest.raises(nbspec.SpecError):
            declaration.with_settings(**invalid)


def test_frozen_spec_has_lowest_sufficient_version(monkeypatch):
    spec = build_spec(thresholds=0.6).fit(DATA)
    assert spec.freeze().to_dict()["nbspec"] == 1
    monkeypatch.setitem(SPEC_SETTINGS, "thresholds", replace(SPEC_SETTINGS["thresholds"], min_version=2))
    assert spec.freeze().to_dict()["nbspec"] == 2
    with pytest.raises(nbspec.SpecError, match="`thresholds` needs format version 2; set `nbspec: 2`"):
        nbspec.Spec.from_dict(spec.to_dict() | {"nbspec": 1})
