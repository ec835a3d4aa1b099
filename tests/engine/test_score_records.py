import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from tests import exact
from tests.datasets import make_spec
from tests.random_models import generate_random_rows, generate_random_spec


@pytest.fixture(scope="module")
def model():
    data = {"city": ["Graz", "Linz", "Graz", "Linz"], "age": [20, 30, 25, 40]}
    return make_spec({"city": "categorical", "age": "gaussian"}).fit(data, list("abab")).compile()


@settings(max_examples=20)
@given(st.integers(0, 9999), st.sampled_from([3, 70]), st.sampled_from([None, 0.6]))
def test_results_match_exact_arithmetic(seed, row_count, thresholds):
    mapping = generate_random_spec(seed, 3, 6, 0.05) | ({"thresholds": thresholds} if thresholds else {})
    records = generate_random_rows(mapping, seed, row_count)
    results = nbspec.Spec.from_dict(mapping).compile().score_records(records)
    for record, result in zip(records[:8], results, strict=False):
        expected = exact.score(mapping, record)
        assert bool(result["error"]) == ("invalid" in expected)
        if not result["error"]:
            assert result["prediction"] == expected["prediction"]
            assert list(result["probabilities"].values()) == pytest.approx(
                expected["probabilities"], abs=1e-9
            )


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_each_record_is_scored_as_if_alone(model, repeat_count):
    records = [
        {"city": "Graz", "age": 22},
        {"city": "Wien"},
        {"city": "Linz", "age": "old"},
        {"CITY": "linz", "Age": "33"},
        {"city": ["Graz"]},
        None,
        {},
        {"city": 3, "age": 1e300},
    ]
    expected = [model.score_records([record])[0] for record in records]
    assert [result["unseen_count"] for result in expected] == [0, 1, None, 0, None, None, 0, None]
    assert expected[2]["error"].startswith('column "age": "old" is not a number')
    assert expected[3]["probabilities"] == pytest.approx(model.predict_proba_one({"city": "Linz", "age": 33}))
    for result, alone in zip(
        model.score_records(records * repeat_count), expected * repeat_count, strict=True
    ):
        assert result == alone | {"probabilities": pytest.approx(alone["probabilities"], abs=1e-12)}


def test_function_term_receives_one_record_at_a_time(model):
    term = nbspec.Term.from_function("size", "ab", lambda data: np.tile([0.0, len(data)], (len(data), 1)))
    results = nbspec.Model(model.prior + term).score_records([{}, {}])
    assert [result["probabilities"]["b"] for result in results] == pytest.approx([np.e / (1 + np.e)] * 2)


@pytest.mark.parametrize("data", [{"age": 1}, "rows.csv", pd.DataFrame({"age": [1]})])
def test_other_containers_raise_data_error(model, data):
    with pytest.raises(nbspec.DataError, match="score_table"):
        model.score_records(data)
