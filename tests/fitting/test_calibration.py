import pickle
import random
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

import nbspec
from nbspec.common.account import Account
from nbspec.data.batch import ColumnIndex
from nbspec.data.memory import to_batch
from nbspec.fitting.calibration import optimizer, sampler
from nbspec.fitting.calibration.cross_fitting import FOLD_COUNT, assign_fold_weights
from nbspec.fitting.fit import Fitter, TrainingData
from nbspec.spec import replace_fit
from tests.random_models import generate_random_rows, generate_random_spec

MIXED = {
    "size": "gaussian",
    "price": "lognormal",
    "visits": "poisson",
    "colour": "categorical",
    "band": {"type": "categorical", "column": "size", "edges": [0, 1]},
    "flag": "bernoulli",
    "basket": {"type": "multinomial", "columns": ["a", "b"]},
    "note": {"type": "multinomial", "tokens": {}},
}


def build_spec(features, **spec_settings):
    if isinstance(features, int):
        features = {f"x{index}": "gaussian" for index in range(features)}
    return nbspec.Spec.from_dict(
        {"nbspec": 2, "target": "y", "calibrate": True, "features": features, **spec_settings}
    )


def get_calibration_weights(spec):
    calibration = spec.fitted.calibration
    return [weight for _, weight in sorted(calibration.weights.items())]


def assert_same_calibration(a, b):
    assert a.fitted.calibration.is_close(b.fitted.calibration)


def make_mixed_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=row_count)
    words = np.array(["red", "green", "blue", "grün"])

    def draw_words():
        return words[y + rng.integers(2, size=row_count)]

    table = {
        "size": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(y, 1.5).round(2)),
        "price": rng.lognormal(y / 2).round(3) + 1 / 8,
        "visits": rng.poisson(y + 1),
        "colour": draw_words(),
        "flag": rng.random(row_count) < 0.2 + y / 4,
        "a": rng.poisson(y + 1),
        "b": rng.poisson(2, row_count),
        "note": [f"{a} {b}" for a, b in zip(draw_words(), draw_words(), strict=True)],
    }
    return pd.DataFrame(table).assign(y=y)


def make_blobs(row_count, column_count, class_count=2, separation=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    centres = np.random.default_rng(99).normal(size=(class_count, column_count)) * separation
    return centres[y] + rng.normal(size=(row_count, column_count)), y


@pytest.fixture(params=["complete", "subsampled"])
def sample_capacity(request, monkeypatch):
    if request.param == "subsampled":
        monkeypatch.setattr(sampler, "MAX_ROWS", 90)
        monkeypatch.setattr(sampler, "_MIN_ROWS", 90)


def test_optimizer_matches_scipy():
    rng = np.random.default_rng(0)
    true_labels, row_weights = rng.integers(3, size=200), rng.uniform(0.5, 2, 200)
    signal = np.arange(3)[:, None] == true_labels
    terms = rng.normal(size=(4, 3, 200)) + np.array([1, 0.5, -1, 2])[:, None, None] * signal
    fixed = rng.normal(size=(3, 200))

    def compute_loss(point):
        w, b = point[:4], point[4:]
        scores = fixed + b[:, None] + np.tensordot(w, terms, 1)
        penalty = (
            optimizer._DEFAULT_SHRINKAGE * 4 * w.var()
            + optimizer._MEAN_WEIGHT_PENALTY * (w.mean() - 1) ** 2
            + optimizer._OFFSET_PENALTY * b @ b
        )
        return row_weights @ (logsumexp(scores, axis=0) - scores.T[signal.T]) + penalty / 2

    bounds = [(0, None)] * 4 + [(None, None)] * 3
    expected = minimize(compute_loss, np.ones(7), bounds=bounds, tol=1e-14).x
    actual = replace(
        optimizer.LogLoss.from_default_prior(terms, fixed, true_labels), row_weights=row_weights
    ).minimize_loss(np.ones(7), 1e-12)
    assert actual[2] == 0
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_duplicated_feature_shares_one_weight():
    y = np.arange(6000) % 2
    X = np.random.default_rng(0).normal(y[:, None], size=(6000, 2))
    weights = build_spec(4).fit(X[:, [0, 0, 0, 1]], y).fitted.calibration.weights
    assert list(weights.values()) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1], rel=0.1)


def test_calibration_reduces_log_loss_on_real_data():
    X, y = load_breast_cancer(return_X_y=True)
    plain, calibrated = (
        build_spec(30, calibrate=calibrate).fit(X[::2], y[::2]).compile() for calibrate in (False, True)
    )
    assert (
        log_loss(y[1::2], calibrated.predict_proba(X[1::2]))
        < log_loss(y[1::2], plain.predict_proba(X[1::2])) / 3
    )


@pytest.mark.parametrize("rows_per_level", [1, 10, 200])
def test_high_cardinality_noise_gets_low_weight(rows_per_level):
    rng = np.random.default_rng(1)
    data = {
        "code": rng.integers(1000, size=1000 * rows_per_level),
        "y": rng.integers(2, size=1000 * rows_per_level),
    }
    assert build_spec({"code": "categorical"}).fit(data).fitted.calibration.weights["code"] < 0.25


def test_aggregated_rows_are_calibrated():
    data = {"flag": [0, 1, 0, 1], "y": [0, 0, 1, 1]}
    spec = build_spec({"flag": "bernoulli"}).fit(data, sample_weight=[8000, 2000, 3000, 7000])
    assert spec.compile().predict_proba_one({"flag": 1})[1] == pytest.approx(7 / 9, abs=0.005)


def test_calibration_is_independent_of_row_order(sample_capacity):
    table = make_mixed_frame(400)
    spec = build_spec(MIXED).fit(table)
    assert spec.fit(table.sample(frac=1, random_state=0)).fitted is spec.fitted


def test_calibration_is_independent_of_feature_and_class_order():
    table = make_mixed_frame(300)
    a, b = (
        build_spec(MIXED).fit(table),
        build_spec(dict(reversed(MIXED.items())), classes=[2, 0, 1]).fit(table),
    )
    np.testing.assert_allclose(
        a.compile().predict_proba(table)[:, [2, 0, 1]], b.compile().predict_proba(table), atol=1e-5
    )


def test_calibration_is_independent_of_source_type(sample_capacity, tmp_path):
    table, spec = make_mixed_frame(400), build_spec(MIXED)
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    table.to_parquet(tmp_path / "a.parquet")
    frames = [pl.from_pandas(table), pa.table(table), table.astype({"colour": "category"})]
    for data in [
        *frames,
        table.to_dict("records"),
        *(tmp_path / name for name in ("a.csv", "b.csv", "a.parquet")),
    ]:
        assert_same_calibration(spec.fit(data), spec.fit(table))


def test_arrays_and_sparse_matrices_agree(sample_capacity):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    X = rng.poisson(0.5 + y[:, None] * rng.random(6)).astype(float)
    X[3, 0] = X[7, 4] = np.nan
    features = {
        "a": "poisson",
        "b": "gaussian",
        "c": "categorical",
        "m": {"type": "multinomial", "columns": list("def")},
    }
    spec = build_spec(features)
    for data in (
        sparse.csr_array(X),
        X.astype("f4"),
        np.asfortranarray(X),
        pd.DataFrame(X, columns=list("abcdef")),
    ):
        assert_same_calibration(spec.fit(data, y), spec.fit(X, y))


def test_integer_weights_equal_repeated_rows(sample_capacity):
    table, row_weights = make_mixed_frame(300), np.random.default_rng(0).choice([0, 1, 1, 2, 3, 40], 300)
    spec = build_spec(MIXED)
    assert_same_calibration(
        spec.fit(table, sample_weight=row_weights), spec.fit(table.loc[table.index.repeat(row_weights)])
    )


@pytest.mark.parametrize("seed", range(3))
def test_pickled_partial_fits_merge_in_any_tree(sample_capacity, seed):
    table, spec, rng = make_mixed_frame(300), build_spec(MIXED), random.Random(seed)
    table = pd.concat([table, table[:100]]).sort_values("y")
    fitter = pickle.loads(pickle.dumps(Fitter(spec.declaration)))
    bounds = [0, *sorted(rng.sample(range(400), 12)), 400]
    parts = [
        table[a:b] if index % 2 else pa.table(table[a:b]) for index, (a, b) in enumerate(pairwise(bounds))
    ]
    partial_fits = [
        fitter.fit_batch(to_batch(part, tuple(table), [ColumnIndex(())]), Account()) for part in parts
    ]
    while len(partial_fits) > 1:
        pair = [partial_fits.pop(rng.randrange(len(partial_fits))) for _ in range(2)]
        partial_fits.append(pickle.loads(pickle.dumps(fitter.merge_all(pair))))
    assert_same_calibration(
        replace_fit(spec, fitter.finalize_fit(partial_fits[0], Account())), spec.fit(table)
    )


def test_the_sample_is_bounded_and_keeps_a_rare_class(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_ROWS", 20_000)
    rng = np.random.default_rng(0)
    y = (rng.random(300_000) < 0.001).astype(int)
    X = (rng.normal(size=len(y)) + 2 * y)[:, None].repeat(3, axis=1)
    fitter = Fitter(build_spec(3).declaration)
    chunk = fitter.sampler.compact_sample(fitter.fit_sources(TrainingData(X, y), Account()).sample).chunks[0]
    assert sorted(np.bincount(chunk.codes)) == [y.sum(), 10_000]
    assert build_spec(3).fit(X, y).compile().predict_proba(X)[:, 1].mean() == pytest.approx(
        y.mean(), rel=0.25
    )


@pytest.mark.parametrize("value", range(3))
def test_subsample_is_unbiased_with_dominant_weight(monkeypatch, value):
    monkeypatch.setattr(sampler, "MAX_ROWS", 4000)
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.05).astype(int)
    X, row_weights = (
        np.r_[rng.normal(y), value / 100, value / 100][:, None],
        np.r_[np.ones(len(y)), 5000, 150],
    )
    y = np.r_[y, 0, 1]
    p = (
        build_spec({"x": {"type": "categorical", "edges": [-1, 0, 0.5, 1, 2]}})
        .fit(X, y, row_weights)
        .compile()
        .predict_proba(X)
    )
    assert np.average(p[:, 1], weights=row_weights) == pytest.approx(
        np.average(y, weights=row_weights), rel=0.15
    )


def test_small_sample_loss_is_near_uncalibrated_loss():
    X_test, true_labels = make_blobs(2000, 5, separation=0.6, seed=100)
    losses = [
        [
            log_loss(
                true_labels,
                build_spec(5, calibrate=calibrate)
                .fit(*make_blobs(50, 5, separation=0.6, seed=s))
                .compile()
                .predict_proba(X_test),
            )
            for s in range(10)
        ]
        for calibrate in (False, True)
    ]
    assert np.mean(losses[1]) < 1.1 * np.mean(losses[0])


@pytest.mark.parametrize("separation", [10, 1e6])
def test_separable_classes_get_finite_weights(separation):
    X, y = make_blobs(60, 3, separation=separation)
    spec = build_spec(3).fit(X, y)
    assert max(get_calibration_weights(spec)) < 3
    assert spec.compile().predict_proba(X)[np.arange(60), y].min() > 0.999


@pytest.mark.parametrize("row_count", [1, 2, 4])
def test_tiny_class_does_not_lower_weights(row_count):
    X, y = make_blobs(600, 3)
    y[:row_count], account = 2, Account()
    spec = build_spec(3).fit(X, y, account=account)
    assert min(spec.fitted.calibration.weights.values()) > 0.5
    assert "calibration leaves out class 2, with under 5 rows" in account.notes


def test_calibration_weight_is_robust_to_outlier():
    X, y = make_blobs(2000, 1, separation=2)
    X[y == 0] *= 0.5
    X[0] = 25
    assert build_spec(1).fit(X, y).fitted.calibration.weights["x0"] > 0.3


def test_many_independent_features_do_not_overfit():
    (X, y), (X_test, true_labels) = (
        make_blobs(600, 300, separation=0.12),
        make_blobs(3000, 300, separation=0.12, seed=1),
    )
    plain, spec = build_spec(300, calibrate=False).fit(X, y), build_spec(300).fit(X, y)
    losses = [log_loss(true_labels, candidate.compile().predict_proba(X_test)) for candidate in (plain, spec)]
    assert losses[1] < 1.02 * losses[0]
    assert_same_calibration(spec, build_spec(300).fit(X[::-1], y[::-1]))


def test_calibration_with_many_classes():
    (X, y), (X_test, true_labels) = make_blobs(77 * 20, 6, 77, 1.5), make_blobs(77 * 20, 6, 77, 1.5, seed=1)
    duplicate_columns = partial(np.repeat, repeats=2, axis=1)
    ideal, calibrated = (
        build_spec(6, calibrate=False).fit(X, y).compile(),
        build_spec(12).fit(duplicate_columns(X), y).compile(),
    )
    assert log_loss(true_labels, calibrated.predict_proba(duplicate_columns(X_test))) < 1.02 * log_loss(
        true_labels, ideal.predict_proba(X_test)
    )


def test_too_few_rows_give_identity_calibration():
    assert get_calibration_weights(build_spec(1).fit([[0], [1], [5], [6]], [0, 0, 1, 1])) == [1]


def test_calibration_is_independent_of_prior_and_feature_weights():
    table = make_mixed_frame(200)
    weighted = {**MIXED, "size": {"type": "gaussian", "weight": 3}}
    specs = build_spec(weighted, prior="uniform"), build_spec(MIXED)
    assert get_calibration_weights(specs[0].fit(table)) == get_calibration_weights(specs[1].fit(table))


def test_fixed_feature_is_not_reweighted_or_double_counted():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    features = {
        "known": {"type": "gaussian", "column": "x", "mean": [0, 2], "variance": [1, 1]},
        "x": "gaussian",
        "unweighted": {"type": "gaussian", "column": "x", "weight": 0},
    }
    weights = (
        build_spec(features, classes=[0, 1]).fit({"x": rng.normal(2 * y), "y": y}).fitted.calibration.weights
    )
    assert weights == {"x": pytest.approx(0, abs=0.1), "unweighted": 1}


def test_a_fold_may_lack_a_feature_or_a_variance():
    data = {"rare": [None] * 19 + [1.0], "flat": [0, 0] * 8 + [1, 1, 0, 0], "y": [0, 1] * 10}
    assert np.isfinite(
        get_calibration_weights(
            build_spec({"rare": "categorical", "flat": "gaussian"}, var_smoothing=0).fit(data)
        )
    ).all()


def test_calibration_reads_stdin_once(cli, tmp_path):
    table = make_mixed_frame(100)
    build_spec(MIXED).save(tmp_path / "m.yaml")
    cli("fit", "m.yaml", "-", input=table.to_csv(index=False))
    assert_same_calibration(nbspec.load("m.yaml"), build_spec(MIXED).fit(table))


def test_calibration_size_limit_raises_data_error():
    with pytest.raises(nbspec.DataError, match="3,000 classes and 20 features are too many to calibrate"):
        build_spec(20).fit(*make_blobs(6000, 20, 3000))


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0.01, 1e6) | st.just(1.0)), min_size=1, max_size=60))
def test_folds_preserve_weights_and_are_stratified(rows):
    classes, weights = map(np.array, zip(*rows, strict=True))
    row_hashes = np.arange(len(rows), dtype=np.uint64)
    fold_weights = assign_fold_weights(classes, row_hashes, weights)
    assert fold_weights.shape == (FOLD_COUNT, len(rows)) and fold_weights.min() >= 0
    np.testing.assert_allclose(fold_weights.sum(axis=0), weights)
    single = assign_fold_weights(classes, row_hashes, np.ones(len(rows)))
    assert all(np.ptp(single[:, classes == c].sum(axis=1)) <= 1 for c in range(3))


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([0, 1]), st.integers(12, 80))
def test_random_declaration_calibrates_in_any_row_order(seed, alpha, count):
    frozen = generate_random_spec(seed)
    parameter_keys = ("mean", "variance", "rate", "probability")
    features = {
        name: {key: item for key, item in feature.items() if key not in parameter_keys}
        | ({"alpha": 1} if "complement" in feature else {})
        for name, feature in frozen["features"].items()
    }
    rows = [{**row, "y": index % 2} for index, row in enumerate(generate_random_rows(frozen, seed, count))]
    spec = build_spec(features, alpha=alpha)
    assert_same_calibration(spec.fit(rows), spec.fit(rows[::-1]))
    assert min(get_calibration_weights(spec.fit(rows))) >= 0
