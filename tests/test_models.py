"""The example models."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import nbspec

SPECS = sorted(
    path for path in (Path(__file__).parents[1] / "models").iterdir() if path.suffix in (".yaml", ".json")
)


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_examples_pass_and_refit_is_unchanged(cli, path):
    assert "passed" in cli("validate", path).stdout
    if path.with_suffix(".csv").exists():
        cli("fit", path, path.with_suffix(".csv"), "-o", path.name)
        assert Path(path.name).read_bytes() == path.read_bytes()


def test_spec_has_notebook_representation(models):
    spec = nbspec.load(models / "penguins.yaml")
    assert "bill_length_mm" in spec._repr_html_()


def test_iris_matches_sklearn(models):
    X, y = load_iris(return_X_y=True)
    actual = nbspec.load(models / "iris.json").compile().predict_proba(X)
    np.testing.assert_allclose(actual, GaussianNB().fit(X, y).predict_proba(X), atol=1e-12)


def test_titanic_matches_published_verticapy_probabilities(models):
    rows = [[40.0, 1, True, "male"], [60.0, 3, True, "male"], [15.0, 2, True, "female"]]
    published = [
        [0.64564673, 0.12105224, 0.23330103],
        [0.74783083, 0.00570541, 0.24646376],
        [0.34471925, 0.49592024, 0.15936051],
    ]
    np.testing.assert_allclose(
        nbspec.load(models / "titanic.yaml").compile().predict_proba(rows), published, atol=1e-8
    )
