"""Locations and messages of spec errors, and schema validation."""

import json
import pickle

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from nbspec.document import schema
from nbspec.document.schema_validator import build_validator
from nbspec.errors import ErrorCode
from tests.datasets import MIXED, make_mixed_data

SPEC_PREFIX = "nbspec: 1\nclasses: [a, b]\n"
FEATURE_PREFIX = SPEC_PREFIX + "features:\n  x: "


def get_error_lines(text, file="m.yaml"):
    with pytest.raises(nbspec.SpecError) as error_info:
        nbspec.loads(text, file).compile()
    return str(error_info.value).splitlines()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FEATURE_PREFIX + "gausian", '4:6: unknown type "gausian"; did you mean "gaussian"?'),
        (FEATURE_PREFIX + "\n    type: Normal", '5:11: unknown type "Normal"'),
        (
            FEATURE_PREFIX + "{type: gaussian, wieght: 2}",
            '4:23: unknown key "wieght" for a gaussian feature; did you mean "weight"?',
        ),
        (FEATURE_PREFIX + "{type: gaussian, mean: [0, 1]}", '4:23: "mean" needs "variance" too'),
        (FEATURE_PREFIX + "{type: poisson, rate: [1, 2, 3]}", "4:28: 3 numbers for 2 classes"),
        (FEATURE_PREFIX + "{type: poisson, rate: {a: 1, c: 2}}", '4:35: "c" is not a class'),
        (
            FEATURE_PREFIX + "{type: bernoulli, probability: [1, 1.5]}",
            '4:41: each item of "probability" must be at most 1',
        ),
        (FEATURE_PREFIX + "{type: categorical, edges: [2, 1]}", "4:37: edges must ascend, but 1 follows 2"),
        (
            FEATURE_PREFIX + "{type: bernoulli, column: a, columns: [b]}",
            '4:24: "column" cannot go with "columns"',
        ),
        (FEATURE_PREFIX + "{weight: 2}", '4:3: "x" needs the key "type"'),
        (FEATURE_PREFIX + "gaussian\n  x: poisson", '5:3: the key "x" is written twice'),
        (FEATURE_PREFIX + "gaussian\nprior: [0.5, 0.6]", "5:8: the prior must sum to 1, not 1.1"),
        (FEATURE_PREFIX + "gaussian\nalpha: .inf", "5:8: a number must be finite"),
        (
            FEATURE_PREFIX + "gaussian\nmissing_values: NA",
            '5:17: "missing_values" must be a list, not "NA"; write ["NA"]',
        ),
        (FEATURE_PREFIX + "gaussian\ntarget: x", '4:3: "x" reads the target column'),
        (
            FEATURE_PREFIX + "!!python/object/apply:os.getcwd []",
            '4:6: the tag "!!python/object/apply:os.getcwd" is not allowed',
        ),
        (FEATURE_PREFIX + "gaussian\n---\nnbspec: 1", "5:1: a spec is one YAML document"),
        (
            FEATURE_PREFIX + "gaussian\n<<<<<<< SPEC_PREFIX\nalpha: 1\n=======\n>>>>>>> other\n",
            "5:1: this is a git conflict marker",
        ),
        (FEATURE_PREFIX + "gaussian\nmetadata: &a [*a]", "5:15: no anchor &a is complete"),
        (
            FEATURE_PREFIX + "gaussian\nmetadata: " + "[" * 100 + "]" * 100,
            "5:74: values are nested more than 64 deep",
        ),
        (FEATURE_PREFIX + "gaussian\nname: 'open", "5:7: not valid YAML"),
        (FEATURE_PREFIX + "gaussian", "1:1: the spec is not fitted yet"),
        (SPEC_PREFIX + "features:\n\tx: gaussian", "4:1: not valid YAML: YAML is indented with spaces"),
        (
            "nbspec: 3\nfuture: 1",
            "1:9: this spec has format version 3, and this nbspec reads up to 2; upgrade",
        ),
        (
            "nbspec: 1\nclasses: [a, 1]\nfeatures: {x: gaussian}",
            '2:10: "classes" must be all text, all integers',
        ),
        (
            "nbspec: 1\nfeatures: {x: {type: poisson, rate: [1]}}",
            "2:31: vectors written by hand need `classes`",
        ),
        ("name: é".encode("cp1252"), "1:7: this is not UTF-8 text"),
        ("# nothing", "1:1: the spec is empty"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_yaml_error_reports_location_and_cause(text, expected):
    assert get_error_lines(text)[0].startswith(f"m.yaml:{expected}")


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('"alpha": NaN', "2:10: a number must be finite"),
        ('"metadata": [[1e999]]', "2:15: a number must be finite"),
        ('"alpha": ' + "9" * 5000, "2:10: a number must be finite"),
        ('"metadata": {"a": {"b": 1, "b": 2}}', '2:28: the key "b" is written twice'),
        ('"metadata": {"a": ["\\ud800"]}', "2:20: this text contains an unpaired surrogate"),
        ('"metadata": ' + "[" * 100_000, "2:76: values are nested"),
        ('"alpha": 1,', "2:12: not valid JSON: expected a key"),
        ('"alpha": "1"', '2:10: "alpha" must be a number'),
    ],
    ids=lambda value: value[:30],
)
def test_json_error_reports_location_and_cause(entry, expected):
    assert get_error_lines(f'{{"nbspec": 1, "features": {{"x": "gaussian"}},\n{entry}}}', "m.json")[
        0
    ].startswith(f"m.json:{expected}")


def test_all_problems_are_reported_with_locations():
    text = (
        SPEC_PREFIX
        + "prior: [1, 1]\nalpha: -1\nfeatures:\n  x: gausian\n  y: {type: poisson, rate: [1]}\nalpha: 2\n"
    )
    with pytest.raises(nbspec.SpecError) as error_info:
        nbspec.loads(text.replace("\n", "\r\n"), "m.yaml")
    error = pickle.loads(pickle.dumps(error_info.value))
    assert [problem.line for problem in error.problems] == [3, 4, 6, 7, 8]
    assert (error.file, error.line, error.column, error.path) == ("m.yaml", 3, 8, ("prior",))


def test_excessive_nesting_raises_spec_error():
    assert "nested more than 64 deep" in get_error_lines(FEATURE_PREFIX + "[" * 100_000)[0]


def test_excessive_alias_expansion_raises_spec_error():
    levels = "".join(f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(30))
    assert (
        "aliases expand to more than"
        in get_error_lines(f"{FEATURE_PREFIX}gaussian\nmetadata:\n  l0: &l0 x\n{levels}")[0]
    )


def test_values_follow_yaml_core_schema_and_keys_are_strings():
    text = (
        FEATURE_PREFIX
        + "gaussian\nmetadata: {007: 007, 1.10: 1e-9, true: no, on: 12:30, d: 2024-02-30, h: 0x1f, s: !!str 1}"
    )
    expected = {"007": "007", "1.10": 1e-9, "true": "no", "on": "12:30", "d": "2024-02-30", "h": 31, "s": "1"}
    assert nbspec.loads(text).to_dict()["metadata"] == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("target: label", "target: other", '`target` is "other", but was "label"'),
        ("edges: [30, 50]", "edges: [30, 60]", '"age": `edges` is [30, 60], but was [30, 50]'),
        ("height: gaussian", "height: lognormal", '"height": `type`'),
        ("height: gaussian", "tall: gaussian", '"tall" was not in the fit'),
        ("max_ngram: 2", "max_ngram: 1", '"note": `tokens`'),
        ("nbspec: 1", "nbspec: 1\nmissing_values: [x]", "`missing_values`"),
        ("nbspec: 1", "nbspec: 1\nclasses: [c0, c1]", "`classes` has changed"),
        ("nbspec: 1", "nbspec: 1\ncalibrate: true", "`calibrate` is on"),
    ],
)
def test_stale_fit_error_names_changed_setting(old, new, cause):
    (message,) = get_error_lines(nbspec.loads(MIXED).fit(make_mixed_data()).dumps().replace(old, new, 1))
    assert f"stale: {cause}" in message
    assert "refit" in message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nbspec: 1", "nbspec: 1\nalpha: 3\nprior: uniform\nclasses: [c2, c1, c0]\nmissing_values: []"),
        ("[car, bike]", "[bike, car]"),
        ("max_ngram: 2", "max_ngram: 2, lowercase: true"),
        ("height: gaussian", "height: {type: gaussian, column: height, weight: 2}"),
        ("  visits: poisson\n", ""),
    ],
)
def test_non_statistics_setting_change_needs_no_refit(old, new):
    stored = nbspec.loads(nbspec.loads(MIXED).fit(make_mixed_data()).dumps().replace(old, new, 1))
    refitted = nbspec.loads(MIXED.replace(old, new, 1)).fit(make_mixed_data())
    assert stored.compile().predict_proba(make_mixed_data()) == pytest.approx(
        refitted.compile().predict_proba(make_mixed_data())
    )


def test_schema_is_valid_and_describes_every_key():
    root = schema.load_schema()
    jsonschema.Draft202012Validator.check_schema(root)

    def iter_undescribed_keys(node):
        if isinstance(node, dict) and node.get("additionalProperties") is False:
            for key, rule in node["properties"].items():
                if "description" not in {
                    **root["$defs"].get(rule.get("$ref", "").split("/")[-1], {}),
                    **rule,
                }:
                    yield key
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from iter_undescribed_keys(child)

    assert list(iter_undescribed_keys(root)) == []


FITTED_SPECS = {count: nbspec.loads(MIXED).fit(make_mixed_data(class_count=count)) for count in (3, 20)}
REPLACEMENT_VALUES = [
    None,
    True,
    -1,
    0,
    2.5,
    1e308,
    "",
    "x",
    "gaussian",
    [],
    [1],
    [[1]],
    ["a", "a"],
    {},
    {"c0": 1},
    {"x": [1, 2, 3]},
]


@settings(max_examples=400)
@given(st.data(), st.sampled_from([3, 20]), st.booleans())
def test_mutated_value_validation_matches_jsonschema(data, class_count, is_frozen):
    value = (FITTED_SPECS[class_count].freeze() if is_frozen else FITTED_SPECS[class_count]).to_dict()
    node = value
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    if data.draw(st.integers(0, 3)):
        node[key] = data.draw(st.sampled_from(REPLACEMENT_VALUES))
    else:
        del node[key]
    if class_count == 3 or not is_frozen:
        assert jsonschema.Draft202012Validator(schema.load_schema()).is_valid(value) == (
            not schema.validate_schema(value)
        )
    try:
        probabilities = nbspec.loads(json.dumps(value)).compile().predict_proba(make_mixed_data(row_count=5))
    except nbspec.NbspecError:
        return
    assert probabilities.sum(axis=1) == pytest.approx(1)


@settings(max_examples=400)
@given(
    st.sampled_from(["yaml", "json"]),
    st.floats(0, 1),
    st.integers(0, 12),
    st.text(":-[]{},\"'#&*!|>?%\\\n\r\t 1ae\x00\x85", max_size=3),
)
def test_mutated_text_round_trips_or_raises_nbspec_error(syntax, position, deleted_length, inserted_text):
    text = FITTED_SPECS[3].dumps(syntax)
    index = int(position**3 * len(text))
    try:
        spec = nbspec.loads(text[:index] + inserted_text + text[index + deleted_length :], f"m.{syntax}").fit(
            make_mixed_data(1)
        )
        assert nbspec.loads(spec.dumps()) == spec
    except nbspec.NbspecError:
        pass


def test_from_dict_sorts_problems_in_document_order():
    names = [f"x{index}" for index in (7, 3, 9, 1, 8, 2, 5)]
    value = {"nbspec": 1, "alpha": -1, "features": dict.fromkeys(names, "unknown"), "ddof": -1}
    with pytest.raises(nbspec.SpecError) as error_info:
        nbspec.Spec.from_dict(value)
    expected = [("alpha",), *(("features", name) for name in names), ("ddof",)]
    assert [problem.path for problem in error_info.value.problems] == expected


@pytest.mark.parametrize(
    ("text", "code", "hint"),
    [
        (FEATURE_PREFIX + "gausian", ErrorCode.SCHEMA_VIOLATION, 'did you mean "gaussian"?'),
        (FEATURE_PREFIX + "gaussian\n  x: poisson", ErrorCode.INVALID_SYNTAX, "remove one"),
        (FEATURE_PREFIX + "[" * 100 + "]" * 100, ErrorCode.LIMIT_EXCEEDED, None),
        ("nbspec: 3", ErrorCode.UNSUPPORTED_VERSION, "upgrade nbspec"),
    ],
    ids=["schema", "syntax", "limit", "version"],
)
def test_spec_error_has_code_and_hint(text, code, hint):
    with pytest.raises(nbspec.SpecError) as error_info:
        nbspec.loads(text)
    assert (error_info.value.code, error_info.value.hint) == (code, hint)


@pytest.mark.parametrize(
    ("item_rule", "valid_items", "invalid_item"),
    [
        ({"type": "string", "pattern": "^a"}, [f"a{index}" for index in range(40)], "b20"),
        ({"type": "string", "maxLength": 3}, [f"a{index}" for index in range(40)], "long"),
        ({"type": "number", "multipleOf": 2}, list(range(0, 80, 2)), 41),
        ({"type": "integer", "minimum": 0}, list(range(40)), 20.5),
        ({"anyOf": [{"type": "number", "maximum": 0}, {"type": "number", "minimum": 9}]}, [0, 9] * 20, 4),
        ({"type": "array", "maxItems": 2}, [[0, index] for index in range(40)], [1, 2, 3]),
        ({"type": "array", "items": {"multipleOf": 2}}, [[0, 2 * index] for index in range(40)], [0, 3]),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_large_array_validation_finds_one_invalid_item(item_rule, valid_items, invalid_item):
    validator = build_validator({"items": item_rule})
    assert validator.is_valid(valid_items)
    items = [*valid_items[:30], invalid_item, *valid_items[30:]]
    assert [error.path[0] for error in validator.iter_errors(items)] == [30]
