"""Cell corrections, offsets, sample weights and staleness, against known true probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

import nbspec
from nbspec.errors import ErrorCode
from nbspec.fitting.calibration.backfitting import compute_prior_gradient, solve_posterior
from nbspec.fitting.calibration.cell_tables import LEVEL_SCALE, AxisLayout, CellTable

EDGES = np.linspace(-2, 2, 15).round(2).tolist()
FEATURES = {
    "a": {"type": "categorical", "edges": EDGES},
    "b": {"type": "categorical", "edges": EDGES},
    "c": {"type": "categorical", "edges": EDGES},
    "region": "categorical",
    "size": "gaussian",
}


def build_spec(features=FEATURES, **settings):
    return nbspec.Spec.from_dict(
        {"nbspec": 2, "target": "y", "calibrate": True, "features": features, **settings}
    )


def make_frame(row_count, seed=0):
    """Return correlated columns, with each row's true probability in `p`. `b` suppresses `a`."""
    rng = np.random.default_rng(seed)
    a, noise, c, size = rng.normal(size=(4, row_count))
    b, region = 0.8 * a + 0.6 * noise, rng.integers(40, size=row_count)
    p = expit(2 * a - 1.2 * b + 0.6 * c**2 + 0.5 * np.sin(region) + 0.5 * size - 1.5)
    return pd.DataFrame(
        {"a": a, "b": b, "c": c, "size": size, "region": region, "p": p, "y": (rng.random(row_count) < p) * 1}
    )


TRAIN, TEST = make_frame(4000), make_frame(10_000, seed=1)


def compute_loss(spec, frame=TEST):
    return log_loss(frame["y"], spec.compile().predict_proba(frame))


@pytest.fixture(scope="module")
def refit():
    return build_spec().fit(TRAIN)


def test_corrections_approach_the_true_probabilities(refit):
    optimum = log_loss(TEST["y"], TEST["p"])
    assert compute_loss(refit) < 1.05 * optimum
    assert compute_loss(build_spec(nbspec=1).fit(TRAIN)) > 1.08 * optimum


def test_saved_and_frozen_specs_give_the_same_probabilities(refit):
    expected = refit.compile().predict_proba(TEST[:200])
    for spec in (nbspec.loads(refit.dumps()), refit.freeze()):
        np.testing.assert_allclose(spec.compile().predict_proba(TEST[:200]), expected, rtol=1e-9)


@pytest.mark.parametrize("layout", [AxisLayout(7), AxisLayout(7, (0.0, 1.0, 2.0, 5.0, 9.0))])
def test_posterior_matches_gaussian_process_regression(layout):
    rng = np.random.default_rng(0)
    information, response = rng.uniform(0, 9, (3, 7)), rng.normal(size=(3, 7))
    basis = CellTable([layout], np.ones((7, 3))).basis
    covariance = 0.3 * (np.eye(7) * LEVEL_SCALE**2 if basis is None else basis @ basis.T) + 1
    expected = [
        covariance @ np.linalg.solve(np.eye(7) + h[:, None] * covariance, s)
        for h, s in zip(information, response, strict=True)
    ]
    mean = solve_posterior(basis, 0.3, information, response).mean
    np.testing.assert_allclose(mean, expected, atol=1e-10)
    np.testing.assert_allclose(
        compute_prior_gradient(basis, 0.3, mean), response - information * mean, atol=1e-8
    )


def test_leave_one_out_term_matches_a_table_without_the_row():
    counts = np.array([[30.0, 2], [10, 10], [1, 25]])
    table = CellTable([AxisLayout(3)], counts)
    [term] = table.compute_holdout_terms(np.array([2]), np.array([0]), 1).T
    shares, pseudo_count = counts.sum(axis=0) / counts.sum(), table._pseudo_count
    assert term[0] - term[1] == pytest.approx(np.log(pseudo_count / (25 / shares[1] + pseudo_count)))


@pytest.mark.parametrize("version", [1, 2])
def test_row_without_evidence_gets_the_class_shares(version):
    frame = TRAIN.assign(note=np.where(TRAIN["p"] > 0.5, "late again", "paid in full"))
    spec = build_spec({**FEATURES, "note": {"type": "multinomial", "tokens": {}}}, nbspec=version).fit(frame)
    probabilities = spec.compile().predict_proba_one({"region": "elsewhere", "note": "unbekannt"})
    assert probabilities[1] == pytest.approx(frame["y"].mean(), abs=1e-12)


def test_unsupported_feature_is_dropped():
    frame = TRAIN.assign(postcode=np.random.default_rng(1).integers(600, size=len(TRAIN)))
    assert "postcode" not in build_spec({**FEATURES, "postcode": "categorical"}).fit(frame).compile().terms


@pytest.mark.parametrize("weight", [0.001, 5, 2000])
@pytest.mark.parametrize("names", [list(FEATURES), ["a", "region"]])
def test_constant_sample_weight_changes_nothing(names, weight):
    spec, frame = build_spec({name: FEATURES[name] for name in names}), TRAIN[:800]
    weighted = spec.fit(frame, sample_weight=np.full(len(frame), weight))
    assert compute_loss(weighted) == pytest.approx(compute_loss(spec.fit(frame)), rel=0.01)


@pytest.mark.parametrize("names", [list(FEATURES), ["a", "region"]])
def test_survey_weights_and_oversampling_calibrate_like_plain_rows(names):
    spec, frame = build_spec({name: FEATURES[name] for name in names}), TRAIN[:1500]
    rng, expected = np.random.default_rng(0), compute_loss(spec.fit(frame))
    assert (
        compute_loss(spec.fit(frame, sample_weight=2000 * rng.lognormal(0, 0.5, len(frame))))
        < 1.03 * expected
    )
    assert compute_loss(spec.fit(frame.sample(frac=6, replace=True, random_state=0))) < 1.03 * expected


def test_aggregated_rows_calibrate_like_their_rows():
    frame = make_frame(30_000).assign(a=lambda f: f["a"].round(), b=lambda f: f["b"].round())
    spec = build_spec({"a": "categorical", "b": "categorical"})
    aggregated = frame.value_counts(["a", "b", "y"]).reset_index()
    actual = spec.fit(aggregated, sample_weight=aggregated["count"]).compile().predict_proba(aggregated)
    np.testing.assert_allclose(actual, spec.fit(frame).compile().predict_proba(aggregated), atol=1e-3)


@pytest.mark.parametrize(
    "edit",
    [
        lambda mapping: mapping["features"]["a"].update(weight=0),
        lambda mapping: mapping.update(alpha=50),
        lambda mapping: mapping.update(var_smoothing=0.5),
        lambda mapping: mapping["features"].pop("b"),
        lambda mapping: mapping["features"].update(
            d={"type": "gaussian", "mean": [0, 1], "variance": [1, 1]}
        ),
    ],
)
def test_edit_that_changes_a_term_makes_the_fit_stale(edit):
    mapping = build_spec(classes=[0, 1]).fit(TRAIN[:200]).to_dict()
    edit(mapping)
    with pytest.raises(nbspec.SpecError) as raised:
        nbspec.Spec.from_dict(mapping).compile()
    assert raised.value.code == ErrorCode.STALE_FIT


def test_prior_and_thresholds_can_be_edited(refit):
    edited = nbspec.Spec.from_dict(refit.to_dict() | {"prior": "uniform", "thresholds": 0.6})
    assert edited.compile().predict_proba_one({}) == {0: 0.5, 1: 0.5}


@pytest.mark.parametrize("first_count, batch_count", [(8, 1), (8, 40), (1000, 15)])
def test_updates_stay_near_a_refit(refit, first_count, batch_count):
    spec = build_spec().fit(TRAIN[:first_count])
    for rows in np.array_split(np.arange(first_count, len(TRAIN)), batch_count):
        spec = spec.update(TRAIN.iloc[rows])
    assert compute_loss(spec) < 1.03 * compute_loss(refit)


def test_batches_selected_by_class_do_not_bias_the_calibration(refit):
    spec, rest = build_spec().fit(TRAIN[:1500]), TRAIN[1500:]
    is_first = (rest["y"] == 0) | (rest.index % 20 == 0)
    for batches in ([rest[rest["y"] == 0], rest[rest["y"] == 1]], [rest[is_first], rest[~is_first]]):
        assert compute_loss(spec.update(batches[0]).update(batches[1])) < 1.03 * compute_loss(refit)
    removed = rest[rest["y"] == 1]
    assert compute_loss(refit.remove(removed)) < 1.03 * compute_loss(
        build_spec().fit(TRAIN.drop(removed.index))
    )


def test_batches_selected_by_a_feature_stay_near_a_refit(refit):
    first, *others = (rows for _, rows in TRAIN.groupby(np.digitize(TRAIN["a"], [-0.29, 0.57])))
    spec = build_spec().fit(first)
    for rows in others:
        spec = spec.update(rows)
    assert compute_loss(spec) < 1.05 * compute_loss(refit)


def test_fits_of_one_class_each_are_tempered():
    spec = build_spec({name: {"type": "gaussian", "column": "a"} for name in "wxyz"}, classes=[0, 1])
    first, second = (rows for _, rows in TRAIN.groupby("y"))
    for combined in (spec.fit(first).update(second), spec.fit(first).merge(spec.fit(second))):
        assert set(combined.fitted.calibration.weights.values()) == {0.5}


def test_merges_stay_near_a_refit(refit):
    parts = [TRAIN[start : start + 1000] for start in range(0, 4000, 1000)]
    base, *others = (build_spec().fit(part) for part in parts)
    assert compute_loss(base.merge(*others)) < 1.03 * compute_loss(refit)
    left, *branches = (base.update(part) for part in parts[1:])
    assert compute_loss(left.merge(*branches, base=base)) < 1.03 * compute_loss(refit)


@pytest.mark.parametrize("remaining_count", [400, 2000, 3990])
def test_removal_stays_near_a_refit(refit, remaining_count):
    expected = compute_loss(build_spec().fit(TRAIN[:remaining_count]))
    assert compute_loss(refit.remove(TRAIN[remaining_count:])) < 1.03 * expected


def test_removing_a_mislabelled_update_restores_the_model(refit):
    mislabelled = make_frame(300, seed=2).assign(y=lambda frame: 1 - frame["y"])
    updated = refit.update(mislabelled)
    assert compute_loss(updated.remove(mislabelled)) < 1.012 * compute_loss(refit) < compute_loss(updated)


def test_small_updates_of_many_correlated_features_are_stable():
    X, y = load_breast_cancer(return_X_y=True)
    edges = np.quantile(X, np.linspace(0.1, 0.9, 9), axis=0).T.tolist()
    spec = build_spec({f"x{index}": {"type": "categorical", "edges": edges[index]} for index in range(30)})
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [300])
    updated = spec
    for rows in np.array_split(train, 12):
        updated = updated.update(X[rows], y[rows])
    losses = [
        log_loss(y[test], fit.compile().predict_proba(X[test]))
        for fit in (updated, spec.fit(X[train], y[train]))
    ]
    assert losses[0] < 1.2 * losses[1]


def test_update_with_a_new_class_stays_near_a_refit():
    train, test = (frame.assign(y=np.where(frame["c"] > 1, 2, frame["y"])) for frame in (TRAIN, TEST))
    is_first = (train["y"] < 2) & (train.index < 500)
    updated = build_spec().fit(train[is_first]).update(train[~is_first])
    assert compute_loss(updated, test) < 1.05 * compute_loss(build_spec().fit(train), test)


def test_monotonic_feature_holds_after_an_update():
    spec = build_spec({**FEATURES, "c": {**FEATURES["c"], "monotonic": {"1": "increasing"}}})
    model = spec.fit(TRAIN[:1000]).update(TRAIN[1000:]).compile()
    probabilities = [model.predict_proba_one({"c": value})[1] for value in np.linspace(-3, 3, 60)]
    assert np.diff(probabilities).min() >= -1e-12 and probabilities[-1] > probabilities[0] + 0.2
