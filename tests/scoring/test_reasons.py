import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from nbspec.engine.points import PointsOptions
from tests.datasets import make_spec
from tests.random_models import KINDS, VERSION_2_KINDS, generate_random_rows, generate_random_spec

SCORECARD = make_spec(
    {
        "income": {
            "type": "categorical",
            "description": "Monthly income",
            "edges": [100],
            "probability": [[0.8, 0.2], [0.2, 0.8]],
        },
        "home": {"type": "categorical", "probability": {"rent": [0.6, 0.3], "own": [0.4, 0.7]}},
        "arrears": {"type": "bernoulli", "probability": [0.3, 0.1]},
    },
    classes=["bad", "good"],
    prior=[0.2, 0.8],
)


def test_toward_lists_only_reasons_for_that_class_with_their_cells():
    data = {"income": [50, 500, 500], "home": ["own", "rent", "own"], "arrears": [1, 0, None]}
    rows = SCORECARD.compile().score_table(data, explain=2, toward="bad").to_pylist()
    assert [(row["reason_1"], row["reason_2"]) for row in rows] == [
        ("Monthly income: < 100", "arrears: true"),
        ("home: rent", None),
        (None, None),
    ]
    assert [rows[0][name] for name in ("push_1", "push_2", "push_rest")] == pytest.approx(
        np.log([4, 3, 4 / 7])
    )
    assert rows[2]["log_odds"] == pytest.approx(math.log(rows[2]["p_bad"] / rows[2]["p_good"]))


def test_reason_of_a_pair_names_both_cells():
    axes = [{"column": "a", "levels": ["u", "v"]}, {"column": "b", "edges": [1]}]
    data = {"a": list("uuvv") * 9, "b": [0, 2, 0, 2] * 9}
    model = make_spec({"ab": {"type": "pair", "axes": axes}}, nbspec=2).fit(data, list("xyyx") * 9).compile()
    assert model.score_table(data, explain=1)["reason_1"].to_pylist()[1:3] == ["ab: u & >= 1", "ab: v & < 1"]


@settings(max_examples=25)
@given(st.integers(0, 9999), st.integers(2, 4), st.sampled_from([0, 0.15]))
def test_toward_pushes_are_positive_and_sum_to_the_log_odds(seed, class_count, zero_rate):
    mapping = generate_random_spec(seed, class_count, 8, zero_rate, VERSION_2_KINDS if seed % 2 else KINDS)
    model, records = nbspec.Spec.from_dict(mapping).compile(), generate_random_rows(mapping, seed)
    table = model.score_table(records, explain=3, toward=model.classes[-1], on_error="blank")
    for record, row in zip(records, table.to_pylist(), strict=True):
        if row["error"]:
            continue
        *other_logs, log_probability = model.predict_log_proba([record])[0]
        pushes = [push for rank in (1, 2, 3) if (push := row.get(f"push_{rank}")) is not None]
        assert pushes == sorted(filter(lambda push: push > 0, pushes), reverse=True)
        assert row["log_odds"] == pytest.approx(log_probability - max(other_logs))
        assert row["push_prior"] + sum(pushes) + row["push_rest"] == pytest.approx(row["log_odds"])


def test_toward_selects_tokens_by_sign():
    features = {"text": {"type": "multinomial", "tokens": {"normalize_length": True, "min_rows": 1}}}
    model = make_spec(features, nbspec=2).fit({"text": ["win win win", "noon"]}, ["spam", "ham"]).compile()
    (row,) = model.score_table({"text": ["win win win noon"]}, explain=2, toward="ham").to_pylist()
    assert (row["reason_1"], row["reason_2"]) == ("text: noon", None)
    assert row["push_1"] == pytest.approx(math.log((2 / 3) / (1 / 5)) / 2)


def test_points_follow_the_scaling(cli):
    SCORECARD.save("m.yaml")
    data = "income,home,arrears\n500,,\n"  # odds of 16 to 1 against "bad"
    header, row = cli("score", "m.yaml", "--points", input=data).stdout.splitlines()
    assert header == "prediction,p_bad,p_good,points"
    assert float(row.split(",")[-1]) == pytest.approx(600 + 20 * math.log2(16 / 50))
    output = cli("score", "m.yaml", "--points", "--base-odds", 4, "--pdo", 50, input=data).stdout
    assert float(output.split(",")[-1]) == pytest.approx(700)
    record = {"income": 500, "home": None, "arrears": None}
    table = SCORECARD.compile().score_table([record], points=PointsOptions("good", 0, 1, 1))
    assert table["points"].to_pylist() == pytest.approx([-4])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--pdo", 5], 2, "needs --points"),
        (["--toward", "bad"], 2, "needs --explain"),
        (["--toward", "bda", "--explain", 1], 1, '"bad"'),
    ],
)
def test_invalid_options_are_reported(cli, options, status, message):
    SCORECARD.save("m.yaml")
    assert message in cli("score", "m.yaml", *options, input="income\n1\n", status=status).stderr
