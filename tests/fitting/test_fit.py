import numpy as np
import pandas as pd
import pytest

import nbspec
from nbspec.fitting import accumulator
from tests.datasets import make_array_spec, make_spec


def fit_classes(labels, **settings):
    return (
        make_array_spec("gaussian", 1, **settings)
        .fit(np.arange(len(labels))[:, None], labels)
        .compile()
        .classes
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("10 2.0 2", (2, 10)),
        ("007 7", ("007", "7")),
        ("TRUE false True", (False, True)),
        ("True Maybe 2.0", ("2.0", "Maybe", "True")),
        ("-1 1 -0", (-1, 0, 1)),
    ],
)
def test_classes_are_inferred_from_csv_labels(tmp_path, labels, expected):
    (tmp_path / "d.csv").write_text(
        "x,y\n" + "".join(f"{index},{label}\n" for index, label in enumerate(labels.split()))
    )
    assert repr(make_spec({"x": "gaussian"}, target="y").fit(tmp_path / "d.csv").compile().classes) == repr(
        expected
    )


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["10", "2"], {}, ("10", "2")),
        ([10.0, 2.0, None], {}, (2, 10)),
        (np.array([True, False]), {}, (False, True)),
        ([0.5, 1.5], {}, ("0.5", "1.5")),
        ([">50K.", ">50K", "?"], {"relabel": {">50K.": ">50K"}, "missing_values": ["?"]}, (">50K",)),
        (["yes", "no"], {"relabel": {"yes": 1, "no": 0}}, (0, 1)),
        ([1, 2], {"classes": ["2", "1"]}, ("2", "1")),
        (["1.0", "2"], {"classes": [2, 1]}, (2, 1)),
    ],
)
def test_classes_are_inferred_from_typed_labels(labels, settings, expected):
    assert repr(fit_classes(labels, **settings)) == repr(expected)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["cat", "dgo"], {"classes": ["cat", "dog"]}, 'row 1: column "y": "dgo" is not one of the classes'),
        (np.linspace(0, 1, 50), {}, "looks continuous"),
        (np.arange(10_001), {}, "more than 10,000 different labels"),
        ([None, None], {}, "none has both a label and a weight"),
    ],
)
def test_invalid_labels_raise_data_error(labels, settings, message):
    with pytest.raises(nbspec.DataError, match=message):
        fit_classes(labels, **settings)


@pytest.mark.parametrize("weight", [-1, np.inf, None, "heavy"])
def test_invalid_weight_error_reports_location(weight):
    with pytest.raises(nbspec.DataError) as error_info:
        make_spec({"x": "gaussian"}, target="y", sample_weight="w").fit(
            {"x": [1, 2], "y": [0, 1], "w": [1, weight]}
        )
    assert (error_info.value.row, error_info.value.column) == (1, "w")


def test_unlabelled_and_zero_weight_rows_are_not_validated():
    data = {"x": [1, 2, "invalid", "invalid"], "y": ["a", "b", "unknown", None], "w": [1, 1, 0, None]}
    fitted = make_spec({"x": "gaussian"}, target="y", sample_weight="w", classes=["a", "b"]).fit(data).fitted
    assert fitted.rows.tolist() == [1, 1]


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial", "bernoulli", "categorical"])
def test_all_missing_feature_raises_data_error(family):
    with pytest.raises(nbspec.DataError, match='no labelled row has a value for "x1"'):
        make_array_spec(family, 2).fit([[1, None], [0, None]], [0, 1])


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial"])
def test_overflow_error_names_feature(family):
    with pytest.raises(nbspec.NbspecError, match=r'"x1".*too large'):
        make_array_spec(family, 2).fit([[1, 1.7e308], [0, 1.6e308], [0, 0]], [0, 0, 0])


def test_zero_variance_without_smoothing_raises_spec_error():
    with pytest.raises(nbspec.SpecError, match="var_smoothing"):
        make_array_spec("gaussian", 1, var_smoothing=0).fit([[1], [1], [2], [3]], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("feature", "x", "message"),
    [
        ("gaussian", [1, 1, 2, 3], 'one value only in class "a"'),
        ("gaussian", [None, None, 2, 3], 'no data for class "a"'),
        ("multinomial", [1, 2, 3, 4], "try `poisson`"),
        ("categorical", ["Male", "male", "f", "f"], '"Male" and "male"'),
        ("categorical", ["007", "7", "8", "8"], '"007" and "7"'),
        ("categorical", ["Graz", "Graz.", "f", "f"], '"Graz" and "Graz."'),
        ("categorical", ["é", "e\u0301", "f", "f"], "Unicode form"),
        ("categorical", ["NA", "x", "x", "x"], "add it to `missing_values`"),
        ("categorical", [f"id{index}" for index in range(200)], "if it is an ID"),
    ],
)
def test_suspicious_feature_emits_warning(feature, x, message):
    with pytest.warns(nbspec.NbspecWarning, match=message):
        make_spec({"x": feature}).fit({"x": x}, np.repeat(["a", "b"], len(x) // 2))


def test_level_limit_raises_data_error(monkeypatch):
    monkeypatch.setattr(accumulator, "MAX_LEVELS", 100)
    with pytest.raises(nbspec.DataError, match='"x1" has more than 100 levels'):
        make_array_spec("categorical", 2).fit([["a", f"id{index}"] for index in range(101)], [0] * 101)


def test_account_counts_missing_values_by_feature():
    account = nbspec.Account()
    features = {"n": "gaussian", "c": "categorical", "pair": {"type": "multinomial", "columns": ["n", "m"]}}
    data = {"n": [None, 1, 2, 3], "m": [None, None, 1, 1], "c": ["", "a", "a", None], "y": [0, 0, 1, None]}
    make_spec(features, target="y").fit(data, account=account)
    assert (account.rows, account.unlabelled_row_count, account.missing) == (
        4,
        1,
        {"n": 1, "c": 1, "pair": 3},
    )


def test_pandas_intervals_and_periods_become_text_levels():
    frame = pd.DataFrame(
        {"band": pd.cut([1, 3], [0, 2, 4]), "month": pd.period_range("2020-01", periods=2, freq="M")}
    )
    entries = (
        make_spec(dict.fromkeys(frame, "categorical")).fit(frame, [0, 1]).to_dict()["fitted"]["features"]
    )
    assert [list(entry["counts"]) for entry in entries.values()] == [
        ["(0, 2]", "(2, 4]"],
        ["2020-01", "2020-02"],
    ]


def test_record_keys_match_case_insensitively():
    fitted = make_spec({"x": "gaussian"}).fit([{"x": 1, "X": 9}, {"X": 3}], [0, 0]).to_dict()["fitted"]
    assert fitted["features"]["x"]["mean"] == [2]


def test_table_size_limit_raises_data_error():
    with pytest.raises(nbspec.DataError, match="an ID"):
        make_spec({"x": "categorical"}).fit({"x": np.arange(9000)}, np.arange(9000))


def test_freeze_drops_fit_only_settings():
    settings = {
        "sample_weight": "w",
        "relabel": {"q": "other"},
        "examples": [{"row": {"x": 1, "w": 2}, "prediction": "a"}],
    }
    frozen = (
        make_spec({"x": "gaussian"}, **settings)
        .fit({"x": [1, 2], "w": [1, 1]}, ["a", "b"])
        .freeze()
        .to_dict()
    )
    assert (frozen["relabel"], frozen["examples"][0]["row"]) == ({}, {"x": 1})


def test_fixed_parameters_are_not_fitted():
    features = {"g": {"type": "bernoulli", "probability": [0.9, 0.2]}, "l": "categorical"}
    fitted = make_spec(features, classes=["b", "a"]).fit({"l": ["u", "v", "v"]}, ["a", "b", "b"])
    assert list(fitted.to_dict()["fitted"]["features"]) == ["l"]
    b, a = 2 / 3 * 0.9 * 1 / 4, 1 / 3 * 0.2 * 2 / 3
    assert fitted.compile().predict_proba_one({"g": 1, "l": "u"}) == pytest.approx(
        {"b": b / (a + b), "a": a / (a + b)}
    )


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (np.ones((3, 2)), [0, 1], "has 2 values, but the data has 3 rows"),
        (np.ones((2, 3)), [0, 1], "has 3 columns, but 2 are read"),
        (np.ones(2), [0, 1], "2-D array"),
        ([[1, 2], [3]], [0, 1], "row 1: expected a list of 2 values"),
        (np.ones((2, 2)), None, "needs labels"),
        ({"x0": [1], "x_1": [2]}, [0], 'did you mean "x_1"'),
        (42, [0], "cannot read"),
    ],
)
def test_invalid_arguments_raise_nbspec_error(data, y, message):
    with pytest.raises(nbspec.NbspecError, match=message):
        make_array_spec("gaussian", 2).fit(data, y)
