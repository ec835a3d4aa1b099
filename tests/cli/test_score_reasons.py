import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbspec


def read_table(path):
    if path.endswith("jsonl"):
        return pd.DataFrame(map(json.loads, Path(path).read_text().splitlines()))
    return pd.read_parquet(path) if path.endswith("parquet") else pd.read_csv(path, sep=None, engine="python")


def save_fitted_spec(features, data, y, **settings):
    nbspec.Spec.from_dict({"nbspec": 1, "features": features, **settings}).fit(data, y).save("m.yaml")


FORMATS = pytest.mark.parametrize("output", ["o.csv", "o.tsv", "o.jsonl", "o.parquet"])


@FORMATS
@pytest.mark.parametrize("name", ["penguins", "tickets"])
def test_top_and_explain_agree_with_python(cli, models, name, output):
    spec, data = models / f"{name}.yaml", models / f"{name}.csv"
    cli("score", spec, data, "--top", 2, "--explain", 3, "-o", output)
    model, table = nbspec.load(spec).compile(), read_table(output)
    explanation, probabilities = model.explain(data), model.predict_proba(data)
    assert table.class_1.tolist() == explanation.favoured.tolist()
    assert table.class_2.tolist() == table.runner_up.tolist() == explanation.runner_up.tolist()
    np.testing.assert_allclose(
        table[["probability_1", "probability_2"]], -np.sort(-probabilities)[:, :2], atol=1e-12
    )
    np.testing.assert_allclose(table.filter(like="push_").astype(float).sum(axis=1), table.log_odds)
    reasons = table.filter(like="reason_").fillna("").to_numpy().tolist()
    for reason, label in zip(np.ravel(reasons), explanation.top(3)[0].ravel(), strict=True):
        assert reason == (label or "") or reason.startswith(f"{label}: ")
    assert ("favoured" in table) == (name == "tickets")


def test_explain_adds_to_the_plain_output(cli, models):
    arguments = "score", models / "penguins.yaml", models / "penguins.csv", "--keep", "year"
    plain, explained = cli(*arguments, "-o", "a.csv"), cli(*arguments, "--explain", 1, "-o", "b.csv")
    pd.testing.assert_frame_equal(read_table("a.csv"), read_table("b.csv").iloc[:, :5], check_exact=True)
    assert plain.stderr == explained.stderr


@FORMATS
def test_infinite_odds_and_invalid_rows(cli, output):
    data = {"a": ["u", "v", "w"] * 2, "n": [1, 2, 3, 2, 4, 6]}
    save_fitted_spec({"a": "categorical", "n": "gaussian"}, data, [1, 2, 3] * 2, alpha=0)
    options = "--top", 9, "--explain", 9, "--on-error", "blank", "-o", output
    result = cli("score", "m.yaml", *options, input="a,n\nv,\nu,many\nu,1e300\n")
    table = read_table(output)
    first = table.iloc[0]
    assert (first.prediction, first.class_3, first.reason_1) == (2, 3, "a: v")
    assert (float(first.log_odds), float(first.push_1), first.push_rest) == (np.inf, np.inf, 0)
    assert table.iloc[1:, :-1].isna().all(axis=None)
    assert table.error.notna().tolist() == [False, True, True]
    assert not {"class_4", "reason_3"} & set(table)
    assert "2 rows left blank" in result.stderr
    assert "<stdin>:3" in cli("score", "m.yaml", "--top", 1, input="a,n\nv,\nu,many\n", status=1).stderr


@pytest.mark.parametrize("top", [5, 20])
def test_top_ranks_classes_when_probabilities_underflow(cli, top):
    save_fitted_spec(
        {"n": "gaussian"}, {"n": [100 * (index // 2) + index % 2 for index in range(40)]}, np.arange(40) // 2
    )
    cli("score", "m.yaml", "--top", top, "-o", "o.csv", input="n\n1900\n")
    assert read_table("o.csv").filter(like="class_").iloc[0].tolist() == list(range(19, 19 - top, -1))


def test_an_abstention_is_explained(cli, models):
    arguments = "score", models / "tickets.yaml", "--explain", 1, "--output-format", "jsonl"
    row = json.loads(cli(*arguments, input="message,channel,amount\norder,,\n").stdout)
    assert (row["prediction"], row["reason_1"]) == (None, "message: order")
    assert row["log_odds"] == pytest.approx(
        np.log(row[f"p_{row['favoured']}"] / row[f"p_{row['runner_up']}"])
    )


def test_one_class(cli):
    save_fitted_spec({"a": "categorical"}, {"a": ["u"]}, ["x"])
    assert cli("score", "m.yaml", "--explain", 2, input="a\nu\n").stdout.splitlines()[1] == "x,1,,inf,inf,,,0"


@FORMATS
def test_no_rows(cli, models, output):
    cli(
        "score",
        models / "tickets.yaml",
        "--top",
        1,
        "--explain",
        1,
        "-o",
        output,
        input="message,channel,amount\n",
    )
    assert len(read_table(output)) == 0


def test_reason_is_escaped_against_formula_injection(cli):
    save_fitted_spec({"=a": "categorical"}, {"=a": ["u", "v"]}, ["x", "y"])
    assert ",'=a: u," in cli("score", "m.yaml", "--explain", 1, input="=a\nu\n").stdout


def test_rows_with_no_possible_class_are_blank_in_a_long_file(cli):
    features = {"a": "categorical", "b": "categorical", "t": {"type": "bernoulli", "tokens": {}}}
    save_fitted_spec(
        features, {"a": list("uvw"), "b": list("uvw"), "t": ["uu", "vv", "ww"]}, list("xyz"), alpha=0
    )
    options = "--top", 2, "--explain", 3, "--on-error", "blank", "-o", "o.csv"
    cli("score", "m.yaml", *options, input="a,b,t\n" + "u,u,uu\nw,v,ww vv\n" * 300)
    table = read_table("o.csv")
    assert table.iloc[1::2, :-1].isna().all(axis=None)
    assert (table.log_odds[::2] == np.inf).all()
