import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbspec
from tests import exact
from tests.datasets import MIXED, format_csv, make_array_spec, make_mixed_data, to_records

seeds = st.integers(0, 10_000)


def fit_and_reload(data, **options):
    """Return the fit after a round trip through text, which a refit within rounding error leaves unchanged."""
    return nbspec.loads(nbspec.loads(MIXED).fit(data, **options).dumps())


@given(seeds, st.integers(25, 55))
def test_update_equals_single_fit(seed, split_index):
    rows = sorted(to_records(make_mixed_data(seed)), key=lambda row: row["label"])
    updated = nbspec.loads(fit_and_reload(rows[:split_index]).update(rows[split_index:]).dumps())
    assert updated.fit(rows).dumps() == updated.dumps()


@given(seeds)
def test_weights_equal_repeated_rows(seed):
    rows, weights = to_records(make_mixed_data(seed)), np.random.default_rng(seed).integers(4, size=60)
    repeated = fit_and_reload([row for row, weight in zip(rows, weights, strict=True) for _ in range(weight)])
    assert repeated.fit(rows, sample_weight=weights).dumps() == repeated.dumps()


@given(seeds, st.booleans())
def test_refit_on_shuffled_rows_is_byte_identical(seed, weighted):
    rng, rows = np.random.default_rng(seed), to_records(make_mixed_data(seed))
    weights, order = rng.lognormal(size=60) if weighted else np.ones(60), rng.permutation(60)
    first = fit_and_reload(rows, sample_weight=weights)
    assert first.fit([rows[index] for index in order], sample_weight=weights[order]).dumps() == first.dumps()


@pytest.mark.parametrize("class_count", [3, 70])
def test_refit_on_sorted_ill_conditioned_rows_is_byte_identical(class_count):
    rng = np.random.default_rng(0)
    row_count = 300_000
    X = np.column_stack(
        [
            rng.normal(1e9, 1, row_count),
            rng.standard_cauchy(row_count),
            np.full(row_count, 0.1),
            rng.normal(size=row_count),
        ]
    )
    X[rng.random(X.shape) < 0.1] = np.nan
    y, weights = rng.integers(class_count, size=row_count), rng.lognormal(size=row_count)
    first = nbspec.loads(make_array_spec("gaussian", 4).fit(X, y, weights).dumps())
    constant = first.to_dict()["fitted"]["features"]["x2"]
    assert (constant["mean"], constant["variance"]) == ([0.1] * class_count, [0] * class_count)
    for order in np.argsort(X[:, 0]), np.argsort(X[:, 1]), np.argsort(y):
        assert first.fit(X[order], y[order], weights[order]).dumps() == first.dumps()


@given(seeds, st.sampled_from([2, 3, 10]))
def test_serialization_and_freeze_preserve_probabilities(seed, class_count):
    data = make_mixed_data(seed, class_count=class_count)
    spec = nbspec.loads(MIXED).fit(data)
    expected = spec.compile().predict_proba(data)
    assert_allclose(expected.sum(axis=1), 1)
    for copy in (
        nbspec.loads(spec.dumps()),
        nbspec.loads(spec.dumps("json")),
        nbspec.Spec.from_dict(spec.to_dict()),
    ):
        assert copy == spec
        assert_array_equal(copy.compile().predict_proba(data), expected)
    assert_array_equal(pickle.loads(pickle.dumps(spec.compile())).predict_proba(data), expected)
    assert_array_equal(pickle.loads(pickle.dumps(spec)).compile().predict_proba(data), expected)
    assert_allclose(spec.freeze().compile().predict_proba(data), expected, atol=1e-12)
    assert spec.freeze().freeze() == spec.freeze()
    for row, probabilities in zip(to_records(data)[:3], expected, strict=False):
        assert_allclose(probabilities, exact.score(spec.to_dict(), row)["probabilities"], atol=1e-11)


def make_file_writer(name, write):
    def write_file(data, directory):
        write(data, directory / name)
        return directory / name

    return write_file


def write_parquet_directory(data, path):
    path.mkdir()
    table = pa.table(data)
    for index, part in enumerate([table[:20], table[20:]]):
        pq.write_table(part, path / f"part-{index}.parquet")
    (path / "_SUCCESS").touch()


DATA_CONVERTERS = {
    "records": lambda data, _: to_records(data),
    "records without missing keys": lambda data, _: [
        {k: v for k, v in row.items() if v is not None} for row in to_records(data)
    ],
    "arrays": lambda data, _: {name: np.array(column, object) for name, column in data.items()},
    "pandas": lambda data, _: pd.DataFrame(data, index=range(5, 5 + len(data["label"]))),
    "pandas objects": lambda data, _: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data, _: pd.DataFrame(data).convert_dtypes(),
    "pandas on arrow": lambda data, _: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
    "pandas categories": lambda data, _: pd.DataFrame(data).astype("category"),
    "polars": lambda data, _: pl.DataFrame(data),
    "polars categories": lambda data, _: pl.DataFrame(data).cast(
        {"city": pl.Categorical, "label": pl.Categorical}
    ),
    "polars decimals": lambda data, _: (
        pl.DataFrame(data)
        .cast({"height": pl.String})
        .cast({"height": pl.Decimal(10, 2), "age": pl.Decimal(10, 2)})
    ),
    "polars lazy": lambda data, _: pl.LazyFrame(data),
    "arrow chunks": lambda data, _: pa.concat_tables([pa.table(data)[:7], pa.table(data)[7:]]),
    "arrow batch": lambda data, _: pa.record_batch(data),
    "csv": make_file_writer("d.csv", lambda data, path: path.write_text(format_csv(data), "utf-8")),
    "json lines": make_file_writer(
        "d.jsonl", lambda data, path: path.write_text("\n".join(map(json.dumps, to_records(data))))
    ),
    "parquet": make_file_writer(
        "d.parquet", lambda data, path: pq.write_table(pa.table(data), path, row_group_size=50)
    ),
    "parquet directory": make_file_writer("d", write_parquet_directory),
}


@pytest.mark.parametrize("row_count", [60, 5000])
@pytest.mark.parametrize("source_type", DATA_CONVERTERS)
def test_fit_and_scores_are_independent_of_source_type(source_type, row_count, tmp_path):
    data = make_mixed_data(row_count=row_count)
    spec, other = fit_and_reload(data), DATA_CONVERTERS[source_type](data, tmp_path)
    assert spec.fit(other).dumps() == spec.dumps()
    assert_allclose(spec.compile().predict_proba(other), spec.compile().predict_proba(data), atol=1e-13)


def test_positional_rows_and_single_records_match_columns():
    data = make_mixed_data()
    spec = fit_and_reload(data)
    model, expected = spec.compile(), spec.compile().predict_proba(data)
    rows = [[row[name] for name in model.columns] for row in to_records(data)]
    assert spec.fit(rows, data["label"]).dumps() == spec.dumps()
    assert_array_equal(model.predict_proba(rows), expected)
    assert_array_equal(model.predict_proba(np.array(rows, object)), expected)
    assert_allclose(
        [list(model.predict_proba_one(row).values()) for row in to_records(data)], expected, atol=1e-13
    )


@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "poisson", "multinomial", "bernoulli", "categorical"]
)
def test_inputs_are_never_modified(family):
    X = np.array([[1, 1, np.nan], [1, np.nan, 1], [1, 1, 1]] * 3)
    X.flags.writeable = False
    for data in X, X[2:3]:
        model = make_array_spec(family, 3, missing_values=[-1]).fit(X, [0, 1, 1] * 3).compile()
        assert not np.isnan(model.predict_proba(data)).any()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("class_count", [2, 9])
def test_fit_is_independent_of_memory_layout(family, class_count):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((3000, 68)), rng.normal(1e9, 1, 3000), np.full(3000, 0.1)])
    y, weights = rng.integers(class_count, size=3000), rng.lognormal(size=3000)
    spec = make_array_spec(family, 70).fit(X, y, weights)
    assert spec.fit(np.asfortranarray(X), y, weights).fitted is spec.fitted


def test_results_are_independent_of_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60_000, 40)), rng.integers(7, size=60_000)
    results = set()
    for thread_count in "1", "2", "5":
        monkeypatch.setenv("NBSPEC_NUM_THREADS", thread_count)
        spec = make_array_spec("gaussian", 40).fit(X, y)
        results.add((spec.dumps(), spec.compile().predict_proba(X).tobytes()))
    assert len(results) == 1
