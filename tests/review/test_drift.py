import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import nbspec
from nbspec.review.drift import measure_drift
from nbspec.review.drift.summaries import Moments
from tests.datasets import MIXED, make_mixed_data, make_spec

FEATURES = {
    "skewed": "gaussian",
    "centred": "gaussian",
    "income": "lognormal",
    "visits": "poisson",
    "postcode": "categorical",
    "region": "categorical",
    "age": {"type": "categorical", "edges": list(range(20, 70, 2))},
    "member": "bernoulli",
    "note": {"type": "multinomial", "tokens": {}},
}


def generate_customers(seed, row_count):
    rng = np.random.default_rng(seed)
    y = rng.random(row_count) < 0.3
    words = np.char.add("w", np.minimum(rng.zipf(1.4, (row_count, 6)), 99_999).astype(str))
    columns = {
        "skewed": rng.lognormal(0.3 * y, 1.2),
        "centred": rng.normal(0.1 * y),
        "income": rng.lognormal(10 - y / 2, 0.5),
        "visits": rng.negative_binomial(0.5, 0.1, row_count),
        "postcode": rng.integers(2000, size=row_count).astype(str),
        "region": rng.choice(["north", "south", "east", "west"], row_count, p=[0.6, 0.3, 0.09, 0.01]),
        "age": np.where(rng.random(row_count) < 0.05, np.nan, rng.normal(45 - 5 * y, 10)),
        "member": rng.random(row_count) < 0.2,
        "note": list(map(" ".join, words)),
    }
    return pd.DataFrame(columns | {"y": y})


@pytest.fixture(scope="module")
def spec():
    return make_spec(FEATURES, nbspec=2, target="y").fit(generate_customers(0, 3000))


def list_alarms(spec, data):
    return measure_drift(spec, data, max_psi=0.1).exceeded


@pytest.mark.parametrize("row_count", [1, 12, 50, 400, 5000])
def test_fresh_rows_raise_no_alarm(spec, row_count):
    for seed in range(1, 5):
        assert list_alarms(spec, generate_customers(seed, row_count).drop(columns="y")) == []


def test_training_rows_have_no_drift(spec):
    assert (
        max(drift.raw_psi for drift in measure_drift(spec, generate_customers(0, 3000)).features.values())
        < 0.01
    )


@pytest.mark.parametrize("column", ["skewed", "centred", "income", "visits", "age"])
def test_rescaled_column_is_only_alarm(spec, column):
    data = generate_customers(1, 1000)
    assert list_alarms(spec, data.assign(**{column: data[column] / 100})) == [column]


@pytest.mark.parametrize("column", list(FEATURES))
def test_emptied_column_is_only_alarm(spec, column):
    report = measure_drift(spec, generate_customers(1, 200).assign(**{column: None}), max_psi=0.25)
    assert (report.exceeded, report.features[column].missing_rate) == ([column], 1)
    assert "(missing)" in [change.level for change in report.features[column].moved]


def test_psi_matches_jeffreys_divergence(spec):
    fit, data = generate_customers(0, 3000), generate_customers(1, 3000)
    data.loc[:1000, "region"] = "east"
    expected, observed = (frame["region"].value_counts(normalize=True).sort_index() for frame in (fit, data))
    drift = measure_drift(spec, data).features["region"]
    assert drift.raw_psi == pytest.approx(
        stats.entropy(expected, observed) + stats.entropy(observed, expected)
    )
    assert drift.psi == pytest.approx(drift.raw_psi, rel=0.01)
    assert (drift.moved[0].level, drift.moved[0].data) == ("east", pytest.approx(observed["east"]))


def test_unseen_rates_match_estimates_and_detect_new_values(spec):
    data = generate_customers(1, 3000)
    features = measure_drift(spec, data).features
    assert features["postcode"].unseen_rate == pytest.approx(
        (~data["postcode"].isin(generate_customers(0, 3000)["postcode"])).mean()
    )
    for name in "postcode", "note":
        assert features[name].fit_unseen_rate == pytest.approx(features[name].unseen_rate, rel=0.4)
    report = measure_drift(spec, data.assign(region="Nord", note="ganz neue Wörter w1"), max_psi=0.25)
    assert set(report.exceeded) == {"region", "note"}
    assert (report.features["region"].unseen_rate, report.features["note"].unseen_rate) == (1, 0.75)


def test_class_shares_match_predictions(spec):
    data = generate_customers(1, 500)
    shares, model = measure_drift(spec, data).classes["true"], spec.compile()
    expected = model.predict_proba(data)[:, 1].mean(), model.predict(data).mean()
    assert (shares.mean_probability, shares.predicted) == pytest.approx(expected)


def test_merged_moments_match_scipy():
    def summarize_values(x):
        return Moments(*np.array([len(x), x.min(), x.mean(), *stats.moment(x, [2, 3, 4])])[:, None])

    x = np.sort(np.random.default_rng(0).lognormal(size=100))
    actual = summarize_values(x[:30]) + summarize_values(x[30:])
    np.testing.assert_allclose(list(vars(actual).values()), list(vars(summarize_values(x)).values()))


def test_frozen_spec_is_refused(spec):
    with pytest.raises(nbspec.SpecError, match=r"frozen spec .*use the fitted spec"):
        measure_drift(spec.freeze(), generate_customers(1, 10))


@pytest.mark.parametrize(
    ("sigma", "nonzero_rate", "outlier_rate"), [(2, 1, 0), (2.5, 1, 0), (1.5, 0.1, 0), (1, 1, 0.005)]
)
def test_heavy_tailed_column_alarms_only_when_rescaled(sigma, nonzero_rate, outlier_rate):
    def generate_amounts(row_count):
        x = rng.lognormal(0, sigma, row_count) * (rng.random(row_count) < nonzero_rate)
        return np.where(rng.random(row_count) < outlier_rate, 1e5 * x, x)

    rng = np.random.default_rng(0)
    spec = make_spec({"x": "gaussian"}, target="y").fit({"x": generate_amounts(3000), "y": [0, 1] * 1500})
    samples = [generate_amounts(300) for _ in range(20)]
    assert not any(list_alarms(spec, {"x": x}) for x in samples)
    for factor in () if outlier_rate else (0.01, 100):
        assert sum(bool(list_alarms(spec, {"x": x * factor})) for x in samples) >= 17


def test_every_family_gives_valid_json():
    spec = nbspec.loads(MIXED).fit(make_mixed_data(0, 600))
    report = measure_drift(spec, make_mixed_data(1, 300), max_psi=0.1)
    value = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (len(value["features"]), value["exceeded"]) == (9, [])
    assert "nan" not in str(report)


def test_sparse_matrix_matches_dense():
    x = np.random.default_rng(0).poisson(1, (400, 3))
    spec = make_spec({"a": "poisson", "b": "multinomial", "c": "multinomial"}).fit(x, x[:, 0] > 1)
    dense, sparse_report = (
        measure_drift(spec, convert(x * [1, 3, 1])) for convert in (np.array, sparse.csr_array)
    )
    assert sparse_report.features["b"].psi == pytest.approx(dense.features["b"].psi) != 0


def test_given_prior_corrects_undersampling():
    data = generate_customers(0, 6000).assign(member=lambda frame: frame["y"] & (frame.index % 4 > 0))
    undersampled = data[data["y"] | (data.index % 10 == 0)]
    spec = make_spec(FEATURES, target="y", classes=[False, True], prior=[0.7, 0.3]).fit(undersampled)
    assert list_alarms(spec, data) == list_alarms(spec, undersampled) == []
    assert "member" in list_alarms(make_spec(FEATURES, target="y").fit(undersampled), data)


def test_weights_are_applied():
    data = {"x": ["a", "b"] * 200, "y": [0, 0, 1, 1] * 100, "w": [9, 1] * 200}
    spec = make_spec({"x": "categorical"}, target="y", sample_weight="w").fit(data)
    assert list_alarms(spec, data) == []
    with pytest.warns(nbspec.NbspecWarning, match='no column "w"'):
        assert list_alarms(spec, {"x": data["x"]}) == ["x"]


def test_command_gates_and_writes_page(cli, models):
    spec, frame = models / "penguins.yaml", pd.read_csv(models / "penguins.csv").drop(columns="species")
    cli("drift", spec, "--max-psi", 0.1, input=frame.to_csv(index=False))
    text = frame.assign(body_mass_g=frame["body_mass_g"] / 1000).to_csv(index=False)
    result = cli(
        "drift", spec, "-", "--max-psi", 0.25, "--json", "--html", "drift.html", input=text, status=1
    )
    assert json.loads(result.stdout)["features"]["body_mass_g"]["psi"] > 1
    assert 'PSI exceeds 0.25 for "body_mass_g"' in result.stderr
    assert Path("drift.html").read_text("utf-8").count("<h3>") == 6
    assert "mean: 4,202 → 4.2" in cli("drift", spec, input=text).stdout
    assert "no rows" in cli("drift", spec, input=text.partition("\n")[0], status=1).stderr


def test_names_of_few_rows_are_hidden_despite_weights_and_repeats():
    data = pd.DataFrame({"job": "clerk", "note": "usual words", "w": 1, "y": [0, 1] * 500})
    data.loc[:1, ["job", "note", "w"]] = "private", "private " * 200, 20
    features = {"job": "categorical", "note": {"type": "multinomial", "tokens": {}}}
    spec = make_spec(features, nbspec=2, target="y", sample_weight="w").fit(data)
    report = measure_drift(spec, data)
    names = {change.level for drift in report.features.values() for change in drift.statistics}
    assert {"clerk", "usual"} <= names and "private" not in json.dumps(report.to_dict())


@pytest.mark.filterwarnings("ignore:the fit is weighted")
@pytest.mark.parametrize("weight", [0.001, 2000])
def test_calibrated_fit_size_is_independent_of_weight_scale(weight):
    def generate_rows(seed, row_count):
        data = generate_customers(seed, row_count)
        return data.assign(postcode=data.postcode.astype(int) % 150 + 100 * data.y)

    settings = {"nbspec": 2, "target": "y", "calibrate": True, "sample_weight": "w"}
    spec = make_spec({"postcode": "categorical"}, **settings).fit(generate_rows(0, 600).assign(w=weight))
    assert list_alarms(spec, generate_rows(1, 3000)) == []
    assert list_alarms(spec, generate_rows(1, 3000).assign(postcode=120)) == ["postcode"]
