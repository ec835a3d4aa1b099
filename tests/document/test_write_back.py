"""Rendering of specs, and write-back of `fitted`."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import nbspec
from nbspec.document.document import parse_document, render_document

FIRST_DATA = {"x": [1, 2, 4], "c": ["no", "k" * 1200, "a\u2028b"], "y": [0, 0, 1]}
SECOND_DATA = {"x": [1e-9, 3, 5], "c": ["~", "<<", "="], "y": [0, 1, 1]}
BLOCK_YAML = "# top é😀\nnbspec: 1\ntarget: y   # why\nfeatures:\n  x: gaussian\n  c: categorical\n"
SPEC_VALUE = {"nbspec": 1, "target": "y", "features": {"x": "gaussian", "c": "categorical"}}

LAYOUTS = {
    "block": BLOCK_YAML,
    "no last line break": BLOCK_YAML.rstrip(),
    "a last comment": BLOCK_YAML + "# end",
    "byte-order mark and CRLF": "\ufeff" + BLOCK_YAML.replace("\n", "\r\n"),
    "CR": BLOCK_YAML.replace("\n", "\r"),
    "document markers": f"%YAML 1.2\n---\n{BLOCK_YAML}...\n# after\n",
    "a closing document marker": f"---\n{BLOCK_YAML}---\n",
    "indented": "".join(f"   {line}\n" for line in BLOCK_YAML.splitlines()),
    "anchors": "nbspec: 1\ntarget: y\nfeatures:\n  x: &g {type: gaussian, weight: 2}\n  c: {<<: *g, type: categorical}\n",
    "a last block scalar": BLOCK_YAML + "description: |\n  text",
    "a kept block scalar": BLOCK_YAML + "description: |+\n  text\n\n",
    "a last empty value": BLOCK_YAML + "metadata:",
    "flow": "{nbspec: 1, target: y, # why\n features: {x: gaussian, c: categorical}, } # end",
    "json": json.dumps(SPEC_VALUE, indent=4) + "\n",
    "json with tabs and CRLF": "\ufeff" + json.dumps(SPEC_VALUE, indent="\t").replace("\n", "\r\n"),
    "minified json": json.dumps(SPEC_VALUE, separators=",:"),
}


def get_inserted_text(old, new):
    """Return the text inserted into `old`, asserting that the insertion is contiguous."""
    start = next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    assert new.endswith(old[start:])
    return new[start : len(new) - len(old) + start]


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_write_back_preserves_bytes_outside_fitted(text):
    unfitted_spec = nbspec.loads(text)
    first = unfitted_spec.fit(FIRST_DATA).dumps()
    second = nbspec.loads(first).fit(SECOND_DATA).dumps()
    assert "itted" in get_inserted_text(text, first)
    assert second == unfitted_spec.fit(SECOND_DATA).dumps()
    assert nbspec.loads(first) == nbspec.Spec.from_dict(unfitted_spec.to_dict()).fit(FIRST_DATA)
    assert "\n" not in second.replace("\r\n", "") or "\r" not in text


@pytest.mark.parametrize("old", ["\n  classes: [0]  # removed\n  rows:\n  - 1", " {classes: [0], rows: [1]}"])
def test_write_back_replaces_fitted_between_other_keys(old):
    above, below = (
        "nbspec: 1\n# above\nfitted:",
        "  # beside\n\n# below\ntarget: y\nfeatures: {x: gaussian}\n",
    )
    text = nbspec.loads(above + old + below).fit(FIRST_DATA).dumps()
    assert text.startswith(above)
    assert text.endswith(below)
    assert "removed" not in text


def test_comments_inside_fitted_persist_until_a_value_changes():
    text = (
        nbspec.loads(BLOCK_YAML)
        .fit(SECOND_DATA)
        .dumps()
        .replace("rows: [1, 2]", "rows: {1: 2.0, 0: 1}  # user comment", 1)
    )
    assert nbspec.loads(text).fit(SECOND_DATA).dumps() == text
    assert "user comment" not in nbspec.loads(text).fit(FIRST_DATA).dumps()


def test_alias_into_fitted_raises_spec_error():
    text = "fitted: {classes: &c [0, 1], rows: [1, 1]}\nclasses: *c\n" + BLOCK_YAML
    with pytest.raises(nbspec.SpecError, match="anchors"):
        nbspec.loads(text).fit(FIRST_DATA).dumps()


def test_vector_and_number_formatting():
    text = nbspec.loads(BLOCK_YAML).fit(SECOND_DATA, sample_weight=[1, 0.5, 1.5]).dumps()
    assert "      mean: [1.0e-09, 4.5]\n" in text
    assert '        "<<": [0, 0.5]\n        "=": [0, 1.5]\n        "~": [1, 0]\n' in text
    sparse_text = (
        nbspec.loads(BLOCK_YAML).fit({"x": range(9), "c": list("aabbbbbbb"), "y": range(9)}).dumps("json")
    )
    assert '"a": {"0": 1, "1": 1},\n' in sparse_text


texts = st.text(max_size=6) | st.sampled_from(
    ["y", "No", "1e3", "0o7", "1_0", "12:30", ".5", "- a", "a: b", "a #b", "é" * 600]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3)
)


@given(st.dictionaries(texts, values, min_size=1, max_size=4))
def test_rendered_value_round_trips_through_every_parser(value):
    as_yaml, as_json = render_document(value, "yaml"), render_document(value, "json")
    for parsed in (
        parse_document(as_yaml)[1].value,
        yaml.safe_load(as_yaml),
        parse_document(as_json)[1].value,
        json.loads(as_json),
    ):
        assert repr(parsed) == repr(value)
