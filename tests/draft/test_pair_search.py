import numpy as np
import pytest
from scipy.special import expit

from nbspec.draft.selection.pairs import Axis, find_pairs

EDGES = np.linspace(-1.5, 1.5, 9).tolist()


def search_pairs(columns, log_odds, rng):
    axes = [Axis(np.searchsorted(EDGES, column), len(EDGES) + 1, EDGES) for column in columns]
    class_indices = (rng.random(len(log_odds)) < expit(log_odds)).astype(np.intp)
    return [(choice.first, choice.second) for choice in find_pairs(axes, axes, class_indices, 2)]


@pytest.mark.parametrize("seed", range(3))
def test_additive_model_gets_no_pair(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(6, 3000))
    assert search_pairs(columns, columns[0] + np.abs(columns[1]), rng) == []


def test_interaction_is_found_once_despite_a_duplicated_column():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(5, 3000))
    columns[4] = columns[1]
    assert search_pairs(columns, 2 * columns[0] * columns[1] + columns[2], rng) in ([(0, 1)], [(0, 4)])
