import csv
import io

import numpy as np
import pandas as pd
import pytest

import nbspec
from nbspec.export import export
from tests.datasets import make_spec

INCOME = {"type": "categorical", "edges": [35.5, 45.5, 55.5], "on_missing": "level"}

# Rows, event rate, WoE, IV and points from optbinning 1.0.0, for `make_applications` and the same bins, with
# `pdo_odds` scaling and naive Bayes as the estimator: every coefficient -1, and the prior log odds.
OPTBINNING = {
    ("income", "< 35.5"): (143, 0.49650350, -1.06340509, 0.19461676, 228.42152441),
    ("income", "[35.5, 45.5)"): (242, 0.29752066, -0.21825902, 0.01213139, 252.80728546),
    ("income", "[45.5, 55.5)"): (308, 0.18181818, 0.42668606, 0.05006272, 271.41646680),
    ("income", ">= 55.5"): (243, 0.10699588, 1.04440948, 0.19689470, 289.24019705),
    ("income", "(missing)"): (64, 0.45312500, -0.88933910, 0.05981369, 233.44400720),
    ("home", "owner"): (550, 0.15090909, 0.65009732, 0.19453103, 277.86275293),
    ("home", "rent"): (450, 0.38000000, -0.58784311, 0.17590247, 242.14334271),
    ("home", "(missing)"): (0, np.nan, 0, 0, 259.10490944),
    ("home", "(other)"): (0, np.nan, 0, 0, 259.10490944),
}


def make_applications():
    rng = np.random.RandomState(0)
    is_bad = rng.rand(1000) < 0.25
    income = rng.normal(50 - 10 * is_bad, 12).round()
    income[rng.rand(1000) < 0.05 + 0.1 * is_bad] = np.nan
    home = np.where(rng.rand(1000) < 0.6 - 0.3 * is_bad, "owner", "rent")
    return pd.DataFrame({"income": income, "home": home, "status": np.where(is_bad, "bad", "good")})


def fit_applications(features, **spec_settings):
    return make_spec(features, nbspec=2, target="status", **spec_settings).fit(make_applications())


def read_scorecard(spec, **options):
    _, *rows = csv.reader(io.StringIO(export(spec, "scorecard", **options)))
    return {
        (feature, label): tuple(float(cell or "nan") for cell in cells) for feature, label, *cells in rows
    }


@pytest.mark.parametrize("classes", [["bad", "good"], ["good", "bad"]])
def test_scorecard_matches_optbinning(classes):
    actual = read_scorecard(
        fit_applications({"income": INCOME, "home": "categorical"}, alpha=0, classes=classes)
    )
    assert list(actual) == list(OPTBINNING)
    np.testing.assert_allclose(list(actual.values()), list(OPTBINNING.values()), atol=1e-7)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_bin_points_sum_to_scaled_log_odds(is_frozen):
    axes = [{"column": "income", "edges": [45]}, {"column": "home", "levels": ["rent"]}]
    features = {
        "income": {"type": "categorical", "edges": [40, 50]},
        "home": "categorical",
        "high": {"type": "bernoulli", "column": "income", "binarize": 60},
        "both": {"type": "pair", "axes": axes},
    }
    spec = fit_applications(features, calibrate=True)
    spec = spec.freeze() if is_frozen else spec
    scorecard = read_scorecard(spec, positive="good", base_points=500, base_odds=2, pdo=40)
    for row, labels in [
        ({"income": 70, "home": "rent"}, [">= 50", "rent", "> 60", ">= 45 & rent"]),
        ({"income": 40, "home": "boat"}, ["[40, 50)", "(other)", "<= 60", "< 45 & (other)"]),
        ({}, ["(missing)"] * 4),
    ]:
        p = spec.compile().predict_proba_one(row)
        points = sum(
            scorecard[key][-1] for key in zip(features, labels, strict=True) if key[0] in spec.compile().terms
        )
        assert points == pytest.approx(500 + 40 * np.log2(p["bad"] / p["good"] / 2))


def test_skipped_missing_values_are_counted():
    scorecard = read_scorecard(fit_applications({"income": INCOME | {"on_missing": "skip"}}))
    assert scorecard["income", "(missing)"][:4] == pytest.approx(OPTBINNING["income", "(missing)"][:4])


def test_level_stays_text_and_pure_bin_is_finite():
    spec = make_spec({"x": "categorical"}).fit({"x": ["=1+1", "a", "a"]}, [0, 0, 1])
    assert read_scorecard(spec)["x", "'=1+1"][2] == pytest.approx(np.log((1.5 / 2) / (0.5 / 1)))


@pytest.mark.parametrize(
    ("feature", "spec_settings", "options", "message"),
    [
        ("gaussian", {}, {}, '"income" is not a table.*`edges`'),
        (INCOME, {"classes": ["bad", "good", "closed"]}, {}, "2 classes"),
        (INCOME, {"prior": "uniform"}, {}, "--positive"),
        (INCOME, {}, {"pdo": 0}, "pdo"),
    ],
)
def test_unsupported_model_or_scale_raises(feature, spec_settings, options, message):
    with pytest.raises(nbspec.NbspecError, match=message):
        export(fit_applications({"income": feature}, **spec_settings), "scorecard", **options)


def test_nearly_balanced_classes_need_positive():
    data = {"x": ["a", "b"] * 50, "y": ["bad"] * 51 + ["good"] * 49}
    spec = nbspec.Spec.from_dict({"nbspec": 2, "target": "y", "features": {"x": "categorical"}}).fit(data)
    with pytest.raises(nbspec.NbspecError, match="similar priors"):
        export(spec, "scorecard")
    assert export(spec, "scorecard", positive="bad").splitlines()[1].startswith("x,a,50,0.52,")
