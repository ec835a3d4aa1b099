"""Ranking metrics, deciles, cut-offs, costs, groups and the comparison with a previous model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import nbspec
from nbspec import evaluate
from tests.datasets import make_spec


def generate_events(seed=0, row_count=2000, event_rate=0.2):
    rng = np.random.default_rng(seed)
    is_event = rng.random(row_count) < event_rate
    is_event[:4] = [True, True, False, False]
    columns = {"x": rng.normal(1.5 * is_event), "noise": rng.normal(size=row_count)}
    return pd.DataFrame(columns | {"y": np.where(is_event, "bad", "good")})


def fit_gaussian(frame, column="x", **spec_settings):
    return make_spec({column: "gaussian"}, target="y", **spec_settings).fit(frame)


@settings(max_examples=20)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 5]), st.sampled_from(["bad", "good"]))
def test_ranking_metrics_match_sklearn_and_scipy(seed, is_weighted, decimals, positive):
    spec, frame = fit_gaussian(generate_events()), generate_events(seed, 200).round(decimals)
    weights = np.random.default_rng(seed).uniform(0.1, 3, len(frame)) if is_weighted else None
    result = evaluate(spec, frame, sample_weight=weights, positive=positive)
    p, y = spec.compile().predict_proba(frame)[:, int(positive == "good")], frame["y"] == positive
    options = {"sample_weight": weights}
    false_rates, true_rates, _ = metrics.roc_curve(y, p, **options)
    assert result.gini == pytest.approx(2 * metrics.roc_auc_score(y, p, **options) - 1)
    assert result.average_precision == pytest.approx(metrics.average_precision_score(y, p, **options))
    expected_ks = (
        abs(true_rates - false_rates).max() if is_weighted else stats.ks_2samp(p[y], p[~y]).statistic
    )
    assert result.ks == pytest.approx(expected_ks)
    assert result.predicted_rate == pytest.approx(np.average(p, weights=weights))
    assert sum(decile.weight for decile in result.deciles) == pytest.approx(result.weight)
    cutoff = result.cutoffs[len(result.cutoffs) // 2]
    expected = metrics.precision_recall_fscore_support(y, p >= cutoff.threshold, average="binary", **options)
    assert (cutoff.precision, cutoff.recall) == pytest.approx(expected[:2])


def test_deciles_match_pandas():
    frame = generate_events()
    spec = fit_gaussian(frame)
    result = evaluate(spec, frame)
    frame = frame.assign(p=spec.compile().predict_proba(frame)[:, 0], event=frame["y"] == "bad")
    expected = frame.groupby(pd.qcut(frame["p"], 10), observed=True)[["p", "event"]].mean()[::-1]
    assert result.positive == "bad"
    np.testing.assert_allclose([(decile.predicted, decile.observed) for decile in result.deciles], expected)
    assert result.deciles[0].lift == pytest.approx(expected["event"].iloc[0] / frame["event"].mean())


def test_top_k_and_coverage_match_definitions():
    rng = np.random.default_rng(0)
    y = rng.integers(6, size=500)
    data = {"x": rng.normal(y, 0.8)}
    spec = make_spec({"x": "gaussian"}).fit(data, y)
    result, p = evaluate(spec, data, y, require="top_2_accuracy>0.8"), spec.compile().predict_proba(data)
    assert result.top_k_accuracy == pytest.approx(
        {k: metrics.top_k_accuracy_score(y, p, k=k) for k in (1, 2, 3, 5)}
    )
    assert result.passed and result.gini is None
    for point in result.coverage_curve[:4]:
        is_covered = p.max(axis=1) >= point.threshold
        expected = is_covered.mean(), (p.argmax(axis=1) == y)[is_covered].mean()
        assert (point.coverage, point.accuracy) == pytest.approx(expected)


def test_calibration_error_is_relative_for_rare_class():
    train, test = (generate_events(seed, 30_000, 0.01) for seed in (1, 2))
    assert evaluate(fit_gaussian(train), test).calibration_error < 0.02
    result = evaluate(fit_gaussian(train, classes=["bad", "good"], prior=[0.0029, 0.9971]), test)
    assert result.expected_calibration_error < 0.01
    assert result.calibration_error > 0.4


def test_undersampled_fit_does_not_beat_baseline():
    spec, test = fit_gaussian(generate_events(1, event_rate=0.5)), generate_events(2, 5000, 0.01)
    result = evaluate(spec, test, require="log_loss<baseline")
    assert result.baseline.log_loss == pytest.approx(stats.entropy(test["y"].value_counts()))
    assert not result.passed


@pytest.mark.parametrize("training_rate", [0.05, 0.5])
def test_threshold_line_gives_reported_cost(training_rate):
    spec, test = fit_gaussian(generate_events(1, 5000, training_rate)), generate_events(2, 5000, 0.05)
    costs = evaluate(spec, test, cost_fp=1, cost_fn=9).costs
    assert (costs.threshold == costs.bayes_threshold == 0.1) == (training_rate == 0.05)
    is_flagged = nbspec.loads(f"{spec.dumps()}{costs.setting}\n").compile().predict(test) == "bad"
    is_event = test["y"] == "bad"
    assert costs.cost == pytest.approx(np.mean((is_flagged & ~is_event) + 9 * (~is_flagged & is_event)))
    assert costs.cost <= costs.current_cost


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d", "%d/%m/%Y"])
def test_groups_equal_separate_evaluations(date_format):
    frame, dates = generate_events(), pd.Series(pd.date_range("2024-11-01", periods=2000, freq="h"))
    spec = fit_gaussian(frame)
    frame["opened"] = (dates.dt.strftime(date_format) if date_format else dates).mask(dates.index < 5)
    groups = evaluate(spec, frame, by="opened").groups
    assert list(groups) == ["2024-11", "2024-12", "2025-01", "(missing)"]
    assert groups["2024-12"].ks == evaluate(spec, frame[dates.dt.month == 12]).ks
    assert sum(group.rows for group in evaluate(spec, frame, by="opened", folds=2).groups.values()) == 2000


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("roc_auc>=previous", 1),
        ("roc_auc>=previous-0.01", 1),
        ("roc_auc >= previous - 50%", 0),
        ("log_loss<previous*2", 0),
    ],
)
def test_gate_against_previous_model(cli, condition, status):
    frame = generate_events(row_count=300)
    fit_gaussian(frame).save("old.yaml")
    fit_gaussian(frame, "noise").save("new.yaml")
    arguments = ("evaluate", "new.yaml", "-", "--against", "old.yaml", "--require", condition)
    assert "previous" in cli(*arguments, input=frame.to_csv(index=False), status=status).stdout


def test_previous_model_may_lack_a_class():
    frame = generate_events(row_count=300)
    old = fit_gaussian(frame)
    frame.loc[200:, "y"] = "closed"
    previous = evaluate(fit_gaussian(frame), frame, against=old).previous
    assert previous.accuracy == pytest.approx((old.compile().predict(frame) == frame["y"]).mean())


def test_previous_declaration_is_cross_validated_on_same_folds():
    frame = generate_events(row_count=300)
    old, new = fit_gaussian(frame), fit_gaussian(frame, "noise")
    assert (
        evaluate(new, frame, against=old, folds=3).previous.log_loss == evaluate(old, frame, folds=3).log_loss
    )


def test_folds_reject_given_parameters():
    frame = generate_events(row_count=50)
    frozen = fit_gaussian(frame).freeze().to_dict() | {"target": "y"}
    partly_given = frozen | {"features": frozen["features"] | {"noise": "gaussian"}}
    for mapping in frozen, partly_given:
        with pytest.raises(nbspec.SpecError, match='cannot refit "x"'):
            evaluate(nbspec.Spec.from_dict(mapping), frame, folds=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "bda"}, "unknown class"),
        ({"cost_fp": 1}, "both costs"),
        ({"by": "region"}, "not in the data"),
        ({"by": "noise"}, "more than 1,000"),
        ({"require": "ks>=previous"}, "--against"),
        ({"require": "ks>="}, "invalid requirement"),
        ({"require": "ks>=baseline 0.1"}, "invalid requirement"),
    ],
)
def test_invalid_options_raise(options, message):
    frame = generate_events()
    with pytest.raises(nbspec.NbspecError, match=message):
        evaluate(fit_gaussian(frame), frame, **options)
