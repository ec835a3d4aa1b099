import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import nbspec
from nbspec.errors import ErrorCode
from tests.datasets import MIXED, format_csv, make_array_spec, make_mixed_data, make_spec, to_records

DATA = make_mixed_data(row_count=500)


@pytest.fixture(scope="module")
def model():
    return nbspec.loads(MIXED).fit(DATA).compile()


def assert_bitwise_equal_to_predict_proba(model, data):
    expected = model.predict_proba(data)
    for explain in None, 2:
        table = model.score_table(data, explain=explain)
        assert_array_equal(np.transpose([table[f"p_{label}"] for label in model.classes]), expected)
        assert table["prediction"].to_pylist() == model.predict(data).tolist()
        table = model.score_table(data, top=1, explain=explain)
        assert_array_equal(table["probability_1"], expected.max(axis=1))


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, to_records, None])
def test_top_and_explain_do_not_change_probability_bits(model, convert, tmp_path):
    (path := tmp_path / "rows.csv").write_text(format_csv(DATA), "utf-8")
    assert_bitwise_equal_to_predict_proba(model, convert(DATA) if convert else path)


def test_probability_bits_match_across_many_blocks():
    X = np.random.default_rng(0).normal(size=(30_000, 30))
    model = make_array_spec("gaussian", 30).fit(X, np.arange(len(X)) % 3).compile()
    assert_bitwise_equal_to_predict_proba(model, X)


def test_table_equals_command_output(cli, models):
    spec, data, account = models / "tickets.yaml", models / "tickets.csv", nbspec.Account()
    options = "--keep", "channel", "--top", 2, "--explain", 3, "--on-error", "blank"
    cli("score", spec, data, *options, "-o", "out.parquet")
    model = nbspec.load(spec).compile()
    table = model.score_table(data, keep="channel", top=2, explain=3, on_error="blank", account=account)
    assert table.equals(pq.read_table("out.parquet"))
    assert account.rows == len(table) == 30


def test_invalid_row_is_blank_or_raises():
    model = make_spec({"x": "gaussian"}).fit({"x": [1, 2, 5, 7]}, list("aabb")).compile()
    data = {"id": ["r1", "r2"], "x": ["many", "6"]}
    invalid, valid = model.score_table(data, keep=["id"], on_error="blank").to_pylist()
    assert invalid.pop("error").startswith('column "x": "many" is not a number')
    assert invalid == {"id": "r1", "prediction": None, "p_a": None, "p_b": None}
    assert (valid["prediction"], valid["error"]) == ("b", None)
    with pytest.raises(nbspec.DataError) as raised:
        model.score_table(data)
    assert (raised.value.row, raised.value.code) == (0, ErrorCode.INVALID_CELL)
    assert "missing_values" in raised.value.hint


def test_kept_column_may_change_type_between_blocks():
    model = make_spec({"x": "gaussian"}).fit({"x": [1, 2, 5, 7]}, list("aabb")).compile()
    table = model.score_table({"x": np.ones(70_001), "id": [7] * 70_000 + ["last"]}, keep="id")
    assert table["id"].to_pylist()[-2:] == ["7", "last"]


def test_function_term_is_included(model):
    term = nbspec.Term.from_function("custom", model.classes, lambda _: np.tile([0, 0, 99.0], (500, 1)))
    table = nbspec.Model(model.term + term).score_table(DATA, explain=1)
    assert (set(table["prediction"].to_pylist()), set(table["reason_1"].to_pylist())) == ({"c2"}, {"custom"})


@pytest.mark.parametrize("option", [{"top": -1}, {"explain": 1.5}, {"on_error": "skip"}, {"keep": 3}])
def test_invalid_option_is_named(model, option):
    with pytest.raises(nbspec.NbspecError, match=f"`{next(iter(option))}` must be"):
        model.score_table(DATA, **option)


@pytest.mark.parametrize("data", [np.ones((2, 1)), [[1]], {"x0": [1]}])
def test_keeping_an_absent_column_raises_data_error(data):
    model = make_array_spec("gaussian", 1).fit([[1], [2]], [0, 1]).compile()
    with pytest.raises(nbspec.DataError, match='"id"'):
        model.score_table(data, keep="id")


def test_row_of_separators_gets_an_empty_result(cli):
    make_spec({"x": "gaussian"}, on_missing="error").fit({"x": [1, 2, 5, 7]}, list("aabb")).save("m.yaml")
    result = cli("score", "m.yaml", "--top", 1, input="id,x\n1,1\n,\n3,6\n")
    assert [line[:2] for line in result.stdout.splitlines()[1:]] == ["a,", ",,", "b,"]
    assert "1 row of only separators" in result.stderr
