"""The keys of format version 2, through every kind of input, against the reference implementation."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.isotonic import isotonic_regression

import nbspec
from nbspec.data.cells import InvalidCellError
from nbspec.data.number_format import NumberFormat
from nbspec.engine.inputs import NumericInput
from nbspec.errors import ErrorCode
from nbspec.families.monotonic import fit_isotonic
from tests import exact, exact_values
from tests.random_models import KINDS, VERSION_2_KINDS, generate_random_rows, generate_random_spec

MONEY = {"unit": "$", "thousands": ","}
FEATURES = {
    "income": {"type": "categorical", "edges": [500, 2000], "number_format": MONEY, "on_missing": "level"},
    "size": {"type": "lognormal", "column": "income", "number_format": MONEY},
    "plan": {"type": "categorical", "on_missing": "level"},
    "month": {"type": "categorical", "column": "end", "date": {"format": "%d/%m/%Y", "part": "month"}},
    "days": {"type": "gaussian", "column": "end", "date": {"format": "%d/%m/%Y", "since": "start"}},
    "ratio": {"type": "categorical", "edges": [-1, 0, 1], "monotonic": {"1": "increasing"}},
    "both": {
        "type": "pair",
        "axes": [
            {"column": "plan", "levels": ["basic"], "on_missing": "level"},
            {"column": "end", "date": {"format": "%d/%m/%Y", "since": "start"}, "edges": [100]},
        ],
    },
}


def build_spec(features, **settings):
    return nbspec.Spec.from_dict({"nbspec": 2, "target": "y", "features": features, **settings})


def generate_typed_frame(row_count=120):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 365, row_count), "D")
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(7, 1, row_count).round(2),
            "plan": rng.choice(["basic", "plus", "pro"], row_count),
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(0, 200, row_count), "D"),
            "ratio": rng.normal(size=row_count),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1).assign(y=rng.integers(2, size=row_count))


def format_as_text(frame):
    income = frame["income"].map("${:,.2f}".format, na_action="ignore")
    return frame.assign(
        income=income, **{name: frame[name].dt.strftime("%d/%m/%Y") for name in ("start", "end")}
    )


def test_typed_and_text_inputs_match_reference(tmp_path):
    typed = generate_typed_frame()
    text = format_as_text(typed)
    text.to_csv(tmp_path / "text.csv", index=False)
    typed.to_parquet(tmp_path / "typed.parquet")
    records = pa.table(text).to_pylist()
    spec = nbspec.loads(build_spec(FEATURES).fit(typed).dumps())
    expected = [exact.score(spec.to_dict(), record)["probabilities"] for record in records[:20]]
    for data in typed, text, pa.table(text), records, tmp_path / "text.csv", tmp_path / "typed.parquet":
        assert spec.fit(data) == spec
        assert_allclose(spec.compile().predict_proba(data)[:20], expected, atol=1e-12)
    for model in spec.compile(), spec.freeze().compile(), spec.compile().to_spec().compile():
        for rows in records[:20], typed[:20].to_dict("records"):
            assert_allclose(
                [list(model.predict_proba_one(row).values()) for row in rows], expected, atol=1e-12
            )


def test_update_and_merge_match_full_fit():
    frame, spec = generate_typed_frame(), build_spec(FEATURES)
    first, second = spec.fit(frame[:50]), spec.fit(frame[50:])
    expected = spec.fit(frame).compile().predict_proba(frame)
    for combined in first.merge(second), first.update(frame[50:]):
        assert_allclose(combined.compile().predict_proba(frame), expected, atol=1e-12)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([0, 0.1]))
def test_random_models_match_reference(seed, class_count, zero_rate):
    mapping = generate_random_spec(seed, class_count, 9, zero_rate, VERSION_2_KINDS + KINDS[:2])
    scored = [(row, exact.score(mapping, row)) for row in generate_random_rows(mapping, seed, 6)]
    spec = nbspec.Spec.from_dict(mapping)
    for model in spec.compile(), spec.freeze().compile():
        for row, expected in scored:
            if "invalid" in expected:
                with pytest.raises(nbspec.DataError):
                    model.predict_proba_one(row)
                continue
            assert_allclose(model.predict_proba([row])[0], expected["probabilities"], atol=1e-9)
            assert_allclose(list(model.predict_proba_one(row).values()), expected["probabilities"], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("income", {"number_format": MONEY | {"censored": True}}),
        ("plan", {"on_missing": "skip"}),
        ("month", {"date": {"format": "%m/%d/%Y", "part": "month"}}),
        ("both", {"axes": [FEATURES["both"]["axes"][0] | {"levels": ["pro"]}, FEATURES["both"]["axes"][1]]}),
    ],
)
def test_changed_column_setting_makes_fit_stale(name, change):
    fitted = build_spec(FEATURES).fit(generate_typed_frame()).to_dict()["fitted"]
    with pytest.raises(nbspec.SpecError, match=f'"{name}": `{next(iter(change))}`') as caught:
        build_spec(FEATURES | {name: FEATURES[name] | change}, fitted=fitted).compile()
    assert caught.value.code == ErrorCode.STALE_FIT


def test_missing_bin_gives_expected_probability():
    data = {"x": [None] * 8 + [40, 60] + [None] * 2 + [40, 60] * 4, "y": [1] * 10 + [0] * 10}
    model = (
        build_spec({"x": {"type": "categorical", "edges": [50], "on_missing": "level"}}).fit(data).compile()
    )
    assert model.predict_proba_one({})[1] == pytest.approx(0.75)
    assert model.predict_proba(np.array([[np.nan]]))[0, 1] == pytest.approx(0.75)


@pytest.mark.parametrize("infinity", ["inf", np.inf, "Infinity"])
def test_infinity_falls_in_outer_bin(infinity):
    data = {"x": [0.5, 1.5, 3, infinity], "y": [0, 0, 1, 1]}
    model = build_spec({"x": {"type": "categorical", "edges": [2]}}).fit(data).compile()
    assert model.predict_proba_one({"x": infinity})[1] == pytest.approx(0.75)
    assert_allclose(model.predict_proba(np.array([[np.inf], [-np.inf]]))[:, 1], [0.75, 0.25])


@pytest.mark.parametrize("to_column", [list, pa.array])
@pytest.mark.parametrize("placeholder", ["1900-01-01", datetime.date(1900, 1, 1)])
def test_placeholder_date_is_missing(to_column, placeholder):
    feature = {"type": "gaussian", "date": {"part": "month"}, "mean": [1, 9], "variance": [1, 1]}
    spec = build_spec({"x": feature}, classes=[0, 1], prior="uniform", missing_values=["1900-01-01"])
    assert spec.compile().predict_proba({"x": to_column([placeholder])}).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    ("start", "message"), [(None, '"start": the cell is missing'), ("2024-01-09", "gives -8")]
)
def test_date_difference_error_names_cause(start, message):
    spec = build_spec({"end": {"type": "poisson", "date": {"since": "start"}, "on_missing": "error"}})
    with pytest.raises(nbspec.DataError, match=message):
        spec.fit({"end": ["2024-01-01"], "start": [start], "y": [0]})


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"$%()-+−<>=,. ", "1", "0", "12", "345", ",000", ".5"]), min_size=1, max_size=6
    ),
    st.sampled_from([",", ".", " "]),
    st.booleans(),
)
def test_formatted_cells_match_reference(parts, thousands, is_censored):
    options = {"unit": ["$", "%"], "thousands": thousands, "censored": is_censored}
    input, text = NumericInput(feature="x", columns=("x",), parser=NumberFormat(**options)), "".join(parts)
    try:
        actual = input.parse_cell(text)
    except InvalidCellError:
        actual = None
    assert actual == exact_values.to_number(text, number_format=options)


def test_pair_learns_exclusive_or():
    x = np.random.default_rng(0).integers(2, size=(400, 2))
    axes = [{"column": "a", "levels": [0]}, {"column": "b", "edges": [0.5]}]
    model = build_spec({"p": {"type": "pair", "axes": axes}}).fit(x, x[:, 0] ^ x[:, 1]).compile()
    assert (model.predict(x) == x[:, 0] ^ x[:, 1]).all()
    assert model.term.components[0].input.cell_labels[1:3] == ("0 & >= 0.5", "(other) & < 0.5")


@given(st.lists(st.tuples(st.floats(-5, 5), st.floats(0.01, 100)), min_size=1, max_size=20))
def test_isotonic_regression_matches_sklearn(points):
    values, weights = np.array(points).T
    assert_allclose(
        fit_isotonic(values, weights), isotonic_regression(values, sample_weight=weights), atol=1e-9
    )


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_monotonic_probabilities_hold_after_update(direction, sign):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(300, 1)), rng.integers(2, size=300)
    feature = {"type": "categorical", "edges": [-9, -2, -1, 0, 1, 2, 9], "monotonic": {"1": direction}}
    model = build_spec({"x": feature}).fit(x[:100], y[:100]).update(x[100:], y[100:]).compile()
    assert (sign * np.diff(model.predict_proba(np.linspace(-10, 10, 41)[:, None])[:, 1]) >= 0).all()


def test_monotonic_with_three_classes_raises_spec_error():
    spec = build_spec({"x": {"type": "categorical", "edges": [1], "monotonic": {"1": "increasing"}}})
    with pytest.raises(nbspec.SpecError, match="needs 2 classes, not 3"):
        spec.fit({"x": [0, 1, 2], "y": [0, 1, 2]})


def test_zero_weight_feature_is_not_required_or_frozen():
    data = {"zip": [1, 2, 3, 4], "x": [1, 1, 2, 2], "y": [0, 0, 1, 1]}
    examples = [{"row": {"zip": 1, "x": 1}, "prediction": 0}]
    features = {"zip": {"type": "categorical", "weight": 0}, "x": "categorical"}
    spec = build_spec(features, examples=examples).fit(data)
    assert spec.compile().columns == tuple(spec.freeze().to_dict()["features"]) == ("x",)
    for rows in {"x": [1]}, np.array([[1]]), np.array([[9, 1]]):
        assert_allclose(spec.compile().predict_proba(rows), [[0.75, 0.25]])
