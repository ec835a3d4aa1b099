import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import nbspec
from nbspec.review.evaluate import evaluate
from nbspec.review.evaluate.folds import assign_stratified_folds


def make_unfitted_spec(features=None, **settings):
    features = features or dict.fromkeys("abc", "gaussian")
    return nbspec.Spec.from_dict({"nbspec": 1, "features": features, **settings})


def generate_rows(seed, classes=3, rows=120, separation=1.0):
    """Return features, labels and weights. Features are rounded, so that probabilities tie."""
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(classes).repeat(3), rng.choice(classes, rows, p=rng.dirichlet(np.full(classes, 3)))]
    return (rng.normal(size=(len(y), 3)) + separation * y[:, None]).round(), y, rng.uniform(0.1, 4, len(y))


def assert_matches_sklearn(result, y, predicted, p, weights=None):
    labels, options = list(range(p.shape[1])), {"sample_weight": weights}
    scores = p[:, 1] if len(labels) == 2 else p
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted, **options),
        "balanced_accuracy": metrics.recall_score(y, predicted, labels=labels, average="macro", **options),
        "macro_f1": metrics.f1_score(y, predicted, labels=labels, average="macro", **options),
        "log_loss": metrics.log_loss(y, p, **options),
        "brier_score": metrics.brier_score_loss(y, scores, **options),
        "roc_auc": metrics.roc_auc_score(y, scores, multi_class="ovr", **options),
    }
    assert {name: getattr(result, name) for name in expected} == pytest.approx(expected, abs=1e-11)
    np.testing.assert_allclose(
        result.confusion, metrics.confusion_matrix(y, predicted, labels=labels, **options)
    )
    by_class = [[c.precision, c.recall, c.f1, c.support] for c in result.per_class.values()]
    np.testing.assert_allclose(
        np.array(by_class, float).T,
        metrics.precision_recall_fscore_support(y, predicted, labels=labels, zero_division=np.nan, **options),
    )


@given(st.integers(0, 999), st.integers(2, 5), st.booleans(), st.sampled_from([0, 1, 8]))
def test_metrics_and_baseline_match_sklearn(seed, classes, weighted, separation):
    x, y, weights = generate_rows(seed, classes, separation=separation)
    weights = weights if weighted else None
    spec = make_unfitted_spec().fit(x, y, weights)
    x = generate_rows(seed, classes, separation=1)[0]  # confident errors exercise the clipping of log loss
    result, model = evaluate(spec, x, y, weights), spec.compile()
    assert_matches_sklearn(result, y, model.predict(x), model.predict_proba(x), weights)
    dummy = DummyClassifier().fit(x, y, weights)
    assert_matches_sklearn(result.baseline, y, dummy.predict(x), dummy.predict_proba(x), weights)
    assert result.rows == len(y)


def test_metrics_over_many_batches_match_sklearn():
    x, y, weights = generate_rows(1, rows=150_000)
    spec = make_unfitted_spec().fit(x, y)
    model = spec.compile()
    assert_matches_sklearn(
        evaluate(spec, x, y, weights), y, model.predict(x), model.predict_proba(x), weights
    )


def test_reliability_matches_sklearn():
    x, y, _ = generate_rows(2, rows=900)
    spec = make_unfitted_spec().fit(x, y)
    result, p = evaluate(spec, x, y), spec.compile().predict_proba(x)
    accuracy, confidence = calibration_curve(p.argmax(axis=1) == y, p.max(axis=1), n_bins=10)
    np.testing.assert_allclose([b.accuracy for b in result.reliability], accuracy)
    np.testing.assert_allclose([b.confidence for b in result.reliability], confidence)
    sizes = np.histogram(p.max(axis=1), np.linspace(0, 1, 11))[0]
    assert result.expected_calibration_error == pytest.approx(
        np.average(abs(accuracy - confidence), weights=sizes[sizes > 0])
    )


def test_integer_weights_equal_repeated_rows():
    x, y, weights = generate_rows(3)
    spec, copies = make_unfitted_spec(thresholds=0.7).fit(x, y), weights.astype(int)
    a, b = evaluate(spec, x, y, copies), evaluate(spec, x.repeat(copies, axis=0), y.repeat(copies))
    for name in (
        "weight",
        "expected_calibration_error",
        "coverage",
        "covered_accuracy",
        "roc_auc",
        "log_loss",
    ):
        assert getattr(a, name) == pytest.approx(getattr(b, name))
    assert a.rows == np.count_nonzero(copies) < len(y)


def test_abstention_lowers_accuracy_and_coverage():
    x, y, _ = generate_rows(4)
    spec = make_unfitted_spec(thresholds=0.8).fit(x, y)
    predicted = np.array([-1 if name is None else name for name in spec.compile().predict(x)])
    result = evaluate(spec, x, y)
    assert_matches_sklearn(result, y, predicted, spec.compile().predict_proba(x))
    assert 0 < result.coverage == pytest.approx((predicted >= 0).mean()) != 1
    assert result.covered_accuracy == pytest.approx((predicted == y)[predicted >= 0].mean())
    assert [c.abstained for c in result.per_class.values()] == np.bincount(y[predicted < 0], None, 3).tolist()


def test_undefined_metric_is_none():
    spec = make_unfitted_spec({"a": "categorical"}, thresholds=1).fit({"a": ["u", "v"]}, ["x", "y"])
    value = json.loads(json.dumps(evaluate(spec, {"a": ["u"]}, ["x"]).to_dict(), allow_nan=False))
    assert (value["roc_auc"], value["covered_accuracy"], value["coverage"]) == (None, None, 0)
    assert value["per_class"]["y"] == dict(precision=None, recall=None, f1=None, support=0, abstained=0)  # noqa: C408
    single = evaluate(make_unfitted_spec({"a": "categorical"}).fit({"a": ["u"]}, ["x"]), {"a": ["u"]}, ["x"])
    assert (single.accuracy, single.brier_score, single.roc_auc) == (1, 0, None)


def test_macro_averages_exclude_absent_class():
    x, y, _ = generate_rows(5)
    spec = make_unfitted_spec().fit(x, y)
    x, y = x[y < 2], y[y < 2]
    result, p = evaluate(spec, x, y), spec.compile().predict_proba(x)
    assert result.roc_auc == pytest.approx(np.mean([metrics.roc_auc_score(y == c, p[:, c]) for c in (0, 1)]))
    assert result.balanced_accuracy == pytest.approx(
        np.mean([(p.argmax(1)[y == c] == c).mean() for c in (0, 1)])
    )


def test_baseline_uses_evaluated_frequencies_not_prior():
    data = {"a": list("uvuv"), "t": list("yyyx")}
    spec = make_unfitted_spec({"a": "categorical"}, target="t", prior="uniform", classes=["y", "x"]).fit(data)
    assert evaluate(spec, data).baseline.accuracy == 0.75
    assert evaluate(spec.freeze(), data).baseline.log_loss == pytest.approx(stats.entropy([1, 3]))


def test_labels_are_parsed_as_in_fit():
    spec = make_unfitted_spec({"a": "categorical"}, target="t", relabel={"x.": "x"}, missing_values=["?"])
    spec = spec.fit({"a": ["u", "v"], "t": ["x", "y"]})
    with pytest.warns(nbspec.NbspecWarning, match="1 row with no label"):
        result = evaluate(spec, {"a": ["u", "v", "v"], "t": ["x.", "y", "?"]})
    assert (result.rows, result.accuracy) == (2, 1)
    with pytest.raises(nbspec.DataError, match=r'row 1: .*"z" is not one of the classes.*fit with rows'):
        evaluate(spec, {"a": ["u", "v"], "t": ["x", "z"]})
    with pytest.raises(nbspec.DataError, match="none has both a label"):
        evaluate(spec, {"a": ["u"], "t": ["?"]})


@given(st.lists(st.integers(0, 4), min_size=7, max_size=80), st.integers(2, 7), st.integers(0, 99))
def test_folds_are_balanced_and_stratified(labels, folds, seed):
    y = np.array(labels)
    fold_indices = assign_stratified_folds(y, folds, seed)
    for rows in (fold_indices, *(fold_indices[y == c] for c in set(labels))):
        assert np.ptp(np.bincount(rows, minlength=folds)) <= 1


def test_seed_determines_folds():
    x, y, _ = generate_rows(6)
    a, b, c = (evaluate(make_unfitted_spec(), x, y, folds=4, seed=seed).to_dict() for seed in (1, 1, 2))
    assert a == b != c


def test_folds_match_sklearn():
    x, y, _ = generate_rows(7)
    x = x + np.random.default_rng(0).normal(size=x.shape)
    cv = PredefinedSplit(assign_stratified_folds(y, 5, 0))
    p = cross_val_predict(GaussianNB(), x, y, cv=cv, method="predict_proba")
    result = evaluate(make_unfitted_spec(var_smoothing=1e-9), x, y, folds=5)
    assert_matches_sklearn(result, y, p.argmax(axis=1), p)
    for fold, (_, rows) in zip(result.folds, cv.split(), strict=True):
        assert (fold.rows, fold.log_loss) == pytest.approx((len(rows), metrics.log_loss(y[rows], p[rows])))
    prior = DummyClassifier().fit(x, y).predict_proba(x)
    assert result.baseline.log_loss == pytest.approx(metrics.log_loss(y, prior))


def test_weighted_folds_of_a_sparse_matrix_match_sklearn():
    x, y, weights = generate_rows(8)
    x = sparse.csr_array(abs(x) * (1 + np.random.default_rng(0).random(x.shape)))
    cv, params = PredefinedSplit(assign_stratified_folds(y, 3, 0)), {"sample_weight": weights}
    p = cross_val_predict(MultinomialNB(), x, y, cv=cv, method="predict_proba", params=params)
    result = evaluate(make_unfitted_spec(dict.fromkeys("abc", "multinomial")), x, y, weights, folds=3)
    assert result.log_loss == pytest.approx(metrics.log_loss(y, p, sample_weight=weights))


def test_calibration_is_refitted_inside_each_fold():
    x, y, _ = generate_rows(9, rows=300)
    x[:, 1] = x[:, 2] = x[:, 0]
    spec, fold_indices, p = (
        make_unfitted_spec(calibrate=True),
        assign_stratified_folds(y, 3, 0),
        np.empty((len(y), 3)),
    )
    for rows in (fold_indices == fold for fold in range(3)):
        p[rows] = spec.fit(x[~rows], y[~rows]).compile().predict_proba(x[rows])
    result = evaluate(spec.fit(x, y), x, y, folds=3)
    assert result.log_loss == pytest.approx(metrics.log_loss(y, p))
    assert result.log_loss < evaluate(make_unfitted_spec(), x, y, folds=3).log_loss


def test_folds_exclude_held_out_rows_from_fit():
    data = {"id": [f"r{index}" for index in range(40)], "t": ["x", "y"] * 20}
    spec = make_unfitted_spec({"id": "categorical"}, target="t").fit(data)
    assert (evaluate(spec, data).accuracy, evaluate(spec, data, folds=4).accuracy) == (1, 0.5)


def test_singleton_class_keeps_its_index_in_folds(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,t\n" + "u,1\nv,2\n" * 6 + "w,other\n")
    spec = make_unfitted_spec({"a": "categorical"}, target="t", thresholds={"other": 0.9})
    with pytest.warns(nbspec.NbspecWarning, match="fewer rows than there are folds"):
        result = evaluate(spec, path, folds=3)
    assert result.classes == ("1", "2", "other")
    assert result.confusion.diagonal().tolist() == [6, 6, 0]


def test_folds_relabel_once():
    data = {"a": list("uuuvv") * 2, "t": list("xxxyy") * 2}
    spec = make_unfitted_spec({"a": "categorical"}, target="t", relabel={"x": "y", "y": "x"})
    assert evaluate(spec, data, folds=2).confusion.tolist() == [[4, 0], [0, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 1}, ">= 2"), ({"folds": 9}, "cannot make 9 folds"), ({}, "not fitted yet")],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(nbspec.NbspecError, match=message):
        evaluate(make_unfitted_spec({"a": "categorical"}), {"a": ["u", "v"]}, ["x", "y"], **options)
