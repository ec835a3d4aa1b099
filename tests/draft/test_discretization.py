"""Bin edges and leave-one-out gains, against brute force and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

from nbspec.draft import discretization, leave_one_out

FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(FLOATS, min_size=2, max_size=6, unique=True))
def test_edges_separate_any_values(numbers):
    values = np.sort(numbers)
    with np.errstate(all="ignore"):
        edges = discretization.compute_edges(values, np.arange(1, len(values)))
    assert np.searchsorted(edges, values, "right").tolist() == list(range(len(values)))


@pytest.mark.parametrize(
    ("values", "edge"),
    [
        ([0, 114], 50),
        ([2, 3], 2.5),
        ([0.29, 0.3], 0.295),
        ([0.28, 0.32], 0.295),
        ([31, 38], 35),
        ([-130, -70], -100),
    ],
)
def test_edge_is_a_short_decimal_between_values(values, edge):
    assert discretization.compute_edges(np.array(values, float), np.array([1])).tolist() == [edge]


@given(st.integers(0, 2**32), st.integers(0, 4), st.sampled_from([0.1, 1, 30]))
def test_float32_changes_no_bin_even_for_unseen_values(seed, decimals, scale):
    numbers = np.random.default_rng(seed).lognormal(np.log(scale) + 2, 0.5, 2000).round(decimals)
    values, counts = np.unique(numbers[:300], return_counts=True)
    edges = discretization.find_quantile_edges(values, counts, 32)
    assert not np.isin(edges, values).any()
    assert (
        np.searchsorted(edges, numbers, "right")
        == np.searchsorted(edges, numbers.astype(np.float32), "right")
    ).all()


def test_frequent_value_has_a_separate_bin():
    counts = np.r_[np.ones(100, int), 500, np.ones(100, int)]
    edges = discretization.find_quantile_edges(np.arange(201.0), counts, 9)
    assert {99.5, 100.5} <= set(edges) and len(edges) == 8


def test_mdl_cuts_find_steps_and_ignore_noise(rng):
    rates = np.repeat([0.1, 0.9, 0.1], [30, 20, 50])
    positives = rng.binomial(40, rates)
    assert discretization.find_mdl_cuts(np.c_[positives, 40 - positives]).tolist() == [30, 50]
    assert discretization.find_mdl_cuts(rng.poisson(20, (100, 2))).tolist() == []


def test_table_gain_equals_refitting_without_each_row(rng):
    cells = rng.integers(4, size=60)
    classes = (cells + (rng.random(60) < 0.3)) % 3
    priors = np.bincount(classes) / 60

    def compute_gain(strength):
        others = (np.delete(np.c_[cells, classes], row, axis=0) for row in range(60))
        matches = [rows[rows[:, 0] == cell, 1] for rows, cell in zip(others, cells, strict=True)]
        return sum(
            np.log((np.sum(match == c) + strength * priors[c]) / (len(match) + strength) / priors[c])
            for match, c in zip(matches, classes, strict=True)
        )

    expected = max(map(compute_gain, leave_one_out._PRIOR_ROW_COUNTS.ravel()))
    assert leave_one_out.compute_table_gain(
        leave_one_out.count_classes(cells, 4, classes, 3)
    ) == pytest.approx(expected)


def test_gaussian_gain_equals_sklearn_refits(rng, monkeypatch):
    monkeypatch.setattr(leave_one_out, "_TERM_WEIGHTS", np.ones((1, 1, 1)))
    classes = np.arange(40) % 2
    x = rng.normal(2 * classes).round(1)
    models = (
        GaussianNB(priors=[0.5, 0.5]).fit(np.delete(x, row)[:, None], np.delete(classes, row))
        for row in range(40)
    )
    expected = sum(
        np.log(2 * model.predict_proba([[x[row]]])[0, classes[row]]) for row, model in enumerate(models)
    )
    values, indices = np.unique(x, return_inverse=True)
    counts = leave_one_out.count_classes(indices, len(values), classes, 2)
    assert leave_one_out.compute_gaussian_gain(values, counts) == pytest.approx(expected)
