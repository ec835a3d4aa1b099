"""In-memory tables and values from other libraries."""

from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import nbspec


def test_arrow_stream_matches_data_frame(models):
    model, frame = nbspec.load(models / "penguins.yaml").compile(), pd.read_csv(models / "penguins.csv")
    for stream in duckdb.from_df(frame), pa.Table.from_pandas(frame).to_reader(100):
        assert (model.predict_proba(stream) == model.predict_proba(frame)).all()


def test_unsupported_table_type_raises_data_error(models):
    class Sheet:
        columns = ("island",)

    with pytest.raises(nbspec.DataError, match="cannot read a Sheet; data is a path"):
        nbspec.load(models / "penguins.yaml").compile().predict(Sheet())


def test_column_name_passed_as_y_raises_data_error(models):
    with pytest.raises(nbspec.DataError, match=r'"y": expected a list .* not "species"$'):
        nbspec.load(models / "penguins.yaml").fit(pd.read_csv(models / "penguins.csv"), "species")


def test_from_dict_accepts_pandas_index():
    words = {"type": "multinomial", "columns": pd.Index(["a", "b"])}
    spec = nbspec.Spec.from_dict({"nbspec": 1, "features": {"words": words}})
    assert spec.to_dict()["features"]["words"]["columns"] == ["a", "b"]


def test_from_dict_converts_decimal_to_float():
    spec = nbspec.Spec.from_dict({"nbspec": 1, "alpha": Decimal("0.2"), "features": {"x": "bernoulli"}})
    assert spec.to_dict()["alpha"] == 0.2


def test_missing_column_shared_by_features_is_reported_once():
    features = {"a": "gaussian", "b": {"type": "poisson", "column": "a"}}
    with pytest.raises(nbspec.DataError, match='column "a": not in the data; its other'):
        nbspec.Spec.from_dict({"nbspec": 1, "features": features}).fit([{"zzz": 1}], [0])
