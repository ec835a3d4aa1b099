"""The adapter and the `spark` SQL dialect, on a local cluster of two executor processes."""

import datetime
import json
import os
import re
import shutil
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import GaussianNB

import nbspec
from benchmarks.spark import start_local_cluster
from tests.export import test_sql_engines, test_sql_features

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore:PySpark does not yet")]

FEATURES = {
    "large_mean": "gaussian",
    "size": "lognormal",
    "visits": "poisson",
    "colour": "categorical",
    "band": {"type": "categorical", "column": "size", "edges": [0.5, 2]},
    "flag": "bernoulli",
    "basket": {"type": "multinomial", "columns": ["visits", "buys"]},
    "missing_bin": {"type": "categorical", "column": "visits", "edges": [1], "on_missing": "level"},
    "price": {"type": "gaussian", "number_format": {"unit": "$", "thousands": ","}},
    "weekday": {"type": "categorical", "column": "day", "date": {"part": "weekday"}},
    "colour and size": {
        "type": "pair",
        "axes": [{"column": "colour", "levels": ["red", "blue"]}, {"column": "size", "edges": [1]}],
    },
    "note": {"type": "multinomial", "tokens": {"max_ngram": 2}},
}


def make_spec(features=FEATURES, **spec_settings):
    return nbspec.Spec.from_dict({"nbspec": 2, "target": "label", **spec_settings, "features": features})


def make_rows(row_count):
    """Return a table sorted by class, in which the last class has three rows."""
    rng = np.random.default_rng(0)
    label = np.sort(np.r_[rng.integers(2, size=row_count - 3), 2, 2, 2])
    words = np.array(["red", "green", "blue", "007", "日本"])
    columns = {
        "large_mean": 1e9 + rng.normal(label),
        "size": rng.lognormal(label / 2),
        "visits": rng.poisson(1 + label),
        "buys": rng.poisson(2, row_count),
        "colour": words[rng.integers(3, size=row_count) + label],
        "flag": rng.random(row_count) < 0.3 + label / 4,
        "price": [f"${price:,.2f}" for price in rng.normal(2000 + 300 * label, 400)],
        "day": np.datetime64("2024-01-01") + rng.integers(4, size=row_count) + label,
        "note": [" ".join(rng.choice(words[class_index:], 3)) for class_index in label],
    }
    with_missing = {
        name: pa.array(values, mask=rng.random(row_count) < 0.1) for name, values in columns.items()
    }
    labels = pa.array(np.array(["a", "b", "rare"])[label], mask=np.arange(row_count) % 50 == 1)
    return pa.table(
        {
            "id": np.arange(row_count),
            **with_missing,
            "weight": rng.integers(4, size=row_count) / 2,
            "label": labels,
        }
    )


ROWS = make_rows(600)


@pytest.fixture(scope="module")
def session(require, tmp_path_factory):
    require(find_spec("pyspark") and shutil.which("java"), "Spark")
    with start_local_cluster(tmp_path_factory.mktemp("spark")) as session:
        session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 128)
        yield session


@pytest.fixture(scope="module")
def spark(session):
    from nbspec.interop import spark

    return spark


@pytest.fixture(scope="module")
def df(session):
    return session.createDataFrame(ROWS).coalesce(2).cache()


def assert_same_fit(distributed, local, rows):
    """A refit preserves every stored value that differs only by rounding, so equal fits give equal specs."""
    assert distributed.fit(rows).to_dict() == distributed.to_dict()
    assert distributed.fitted.rows.tolist() == local.fitted.rows.tolist()
    assert distributed.to_dict()["fitted"]["ledger"] == local.to_dict()["fitted"]["ledger"]


def test_cluster_has_two_executor_processes(session):
    parent_pids = session.sparkContext.parallelize(range(8), 8).map(lambda _: os.getppid()).collect()
    assert len(set(parent_pids)) == 2


PARTITIONINGS = {
    "one": lambda df: df.coalesce(1),
    "by class, most empty": lambda df: df.repartition(7, "label"),
    "more than MAX_MERGE_TASKS": lambda df: df.repartitionByRange(19, "id"),
}


@pytest.mark.parametrize("partitioning", PARTITIONINGS)
@pytest.mark.parametrize("calibrate", [False, True])
def test_fit_matches_local_fit_for_any_partitioning(spark, df, partitioning, calibrate):
    spec = make_spec(sample_weight="weight", calibrate=calibrate)
    distributed_account, local_account = nbspec.Account(), nbspec.Account()
    distributed = spark.fit(spec, PARTITIONINGS[partitioning](df), account=distributed_account)
    assert_same_fit(distributed, spec.fit(ROWS, account=local_account), ROWS)
    assert (
        distributed_account.rows,
        distributed_account.unlabelled_row_count,
        distributed_account.missing,
    ) == (600, 12, local_account.missing)
    assert distributed_account.warnings == local_account.warnings


def test_large_fit_matches_sklearn(spark, session):
    columns = ["id % 3 AS label", "RANDN(1) + id % 3 AS x", "RAND(2) AS y"]
    df = session.range(400_000, numPartitions=2).selectExpr(*columns)
    session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 10_000)
    spec = spark.fit(make_spec({"x": "gaussian", "y": "gaussian"}), df)
    table = spark.score(spec, df).toArrow()
    session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 128)
    x, y, label, prediction, *probabilities = (
        table[name].to_numpy() for name in ["x", "y", "label", *table.schema.names[3:]]
    )
    reference = GaussianNB().fit(np.c_[x, y], label)
    assert_allclose(np.transpose(probabilities), reference.predict_proba(np.c_[x, y]), rtol=0, atol=1e-9)
    assert (prediction == reference.predict(np.c_[x, y])).all()


def test_driver_receives_bounded_partial_fits(spark, session, monkeypatch):
    df = session.range(40_000, numPartitions=20).selectExpr("id % 2 AS label", "RAND(1) AS x")
    received, collect = [], type(df).collect
    monkeypatch.setattr(type(df), "collect", lambda df: received.extend(rows := collect(df)) or rows)
    session.conf.set("spark.sql.adaptive.enabled", False)  # otherwise one task merges all partial fits
    try:
        spec = spark.fit(make_spec({"x": "gaussian"}), df)
    finally:
        session.conf.unset("spark.sql.adaptive.enabled")
    assert spec.fitted.rows.tolist() == [20_000, 20_000]
    assert 1 < len(received) <= spark.MAX_MERGE_TASKS
    assert max(len(row.payload) for row in received) < 40_000  # of which the ledger's 2,048 hashes take most


@pytest.mark.parametrize("options", [{}, {"top": 2, "explain": 2, "toward": "b"}], ids=str)
def test_scores_match_score_command(spark, df, cli, options):
    spec = make_spec(thresholds=0.8).fit(ROWS)
    spec.save("spec.yaml")
    pq.write_table(ROWS, "rows.parquet")
    cli(
        "score",
        "spec.yaml",
        "rows.parquet",
        "-o",
        "out.parquet",
        *(f"--{name}={value}" for name, value in options.items()),
    )
    expected = pq.read_table("out.parquet")
    scored = spark.score(spec, df.repartition(7, "label"), **options).toArrow().sort_by("id")
    assert scored.schema.names == ROWS.schema.names + expected.schema.names
    assert scored.select(ROWS.schema.names).to_pydict() == ROWS.to_pydict()
    assert scored["prediction"].null_count
    for name in expected.schema.names:
        assert scored[name].to_pylist() == pytest.approx(expected[name].to_pylist(), abs=1e-9), name


def test_special_column_names_and_types(spark, session):
    rows = pa.table(
        {
            "a.b `c`": [Decimal("1.10"), Decimal("2.50"), None, Decimal("4.00")],
            "${x} ": [datetime.date(2020, 1, day) for day in (1, 1, 2, 3)],
            "C0": pa.array([0.1, 0.1, 0.2, np.nan], pa.float32()),
            "_": pa.array([1, 2, 2, None], pa.int8()),
            "kept": [{"list": [1]}] * 4,
            "label": ["x.y", "x.y", "`z`", "`z`"],
        }
    )
    spec = make_spec({"a.b `c`": "gaussian", "${x}": "categorical", "c0": "categorical", "_": "poisson"})
    df = session.createDataFrame(rows).coalesce(1)
    fitted = spark.fit(spec, df)
    assert_same_fit(fitted, spec.fit(rows), rows)
    scored = spark.score(fitted, df).toArrow()
    assert scored.schema.names == [*rows.schema.names, "prediction", "p_`z`", "p_x.y"]
    assert scored["kept"].to_pylist() == rows["kept"].to_pylist()
    assert_allclose(scored["p_x.y"], fitted.compile().predict_proba(rows)[:, 1], rtol=0, atol=1e-9)


def test_invalid_cell_error_reports_column_and_value(spark, session):
    from pyspark.errors import PythonException

    rows = pa.table({"x": ["1", "2", "heavy", "4"], "label": [True, False, True, False]})
    df, spec = session.createDataFrame(rows).coalesce(2), make_spec({"x": "gaussian"})
    with pytest.raises(nbspec.DataError, match=r'^column "x": "heavy" is not a number') as raised:
        spark.fit(spec, df)
    assert (raised.value.column, raised.value.value) == ("x", "heavy")

    spec = spark.fit(spec, df.filter("x <> 'heavy'"))
    scored = spark.score(spec, df)  # lazy, so it does not raise yet
    with pytest.raises(PythonException, match='DataError: column "x": "heavy" is not a number'):
        scored.collect()
    blank_rows = spark.score(spec, df, on_error="blank").collect()
    assert [row.prediction for row in blank_rows] == [True, False, None, False]
    assert [row.p_true is None for row in blank_rows] == [bool(row.error) for row in blank_rows]
    assert blank_rows[2].error.startswith('column "x": "heavy"')


def test_usage_errors_report_cause(spark, df):
    spec = make_spec().fit(ROWS)
    for function in spark.fit, spark.score:
        with pytest.raises(nbspec.DataError, match='column "colour": not in the data; did you mean "color"'):
            function(spec, df.withColumnRenamed("colour", "color"))
        with pytest.raises(nbspec.DataError, match="expected a Spark DataFrame"):
            function(spec, ROWS)
    with pytest.raises(nbspec.DataError, match='column "Prediction": a result column has the same name'):
        spark.score(spec, df.withColumnRenamed("id", "Prediction"))
    with pytest.raises(nbspec.SpecError, match="nothing to learn"):
        spark.fit(spec.freeze(), df)
    with pytest.raises(nbspec.SpecError, match="not fitted"):
        spark.score(make_spec(), df)
    with pytest.raises(nbspec.SpecError, match="add `target"):
        spark.fit(nbspec.Spec.from_dict({"nbspec": 2, "features": FEATURES}), df)
    with pytest.raises(nbspec.NbspecError, match="`on_error`"):
        spark.score(spec, df, on_error="skip")


def test_empty_dataframe(spark, df):
    assert spark.score(make_spec().fit(ROWS), df.filter("id < 0")).collect() == []
    for empty in df.limit(0), df.filter("id < 0"):
        with pytest.raises(nbspec.DataError, match="the data has 0 rows"):
            spark.fit(make_spec(), empty)


def test_score_accepts_streaming_dataframe(spark, session, df, tmp_path):
    spec = make_spec().fit(ROWS)
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    stream = spark.score(spec, session.readStream.schema(df.schema).parquet(str(tmp_path)))
    stream.writeStream.format("memory").queryName("scored").trigger(
        availableNow=True
    ).start().awaitTermination()
    predictions = session.table("scored").toArrow().sort_by("id")["prediction"]
    assert predictions.to_pylist() == spec.compile().predict(ROWS).tolist()


def test_documentation_examples(session, models, tmp_path, monkeypatch):
    """The examples need the cluster, so they are `py` blocks, which the general docs test skips."""
    shutil.copytree(models, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "spark.md").read_text("utf-8")
    code = "".join(re.findall(r"^```py\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    exec(code.replace('csv("models', f'csv("{tmp_path}/models'), {"session": session})
    assert Path("penguins.yaml").read_bytes() == (models / "penguins.yaml").read_bytes()


class SparkDatabase:
    """The interface of `databases.Database`, on a Spark session."""

    engine = name = "spark"

    def __init__(self, session):
        self.session = session

    def load_rows(self, column_types, rows):
        arrow_types = {
            "TEXT": pa.string(),
            "BOOLEAN": pa.bool_(),
            "DATE": pa.date32(),
            "TIMESTAMP": pa.timestamp("us"),
            "DECIMAL(12, 2)": pa.decimal128(12, 2),
            test_sql_engines.DOUBLE: pa.float64(),
        }
        columns = {"id": list(range(len(rows)))}
        for name, column_type in column_types.items():
            cells = [row.get(name) for row in rows]
            cells = [
                float(cell) if column_type == test_sql_engines.DOUBLE and cell is not None else cell
                for cell in cells
            ]
            columns[name] = pa.array(cells, arrow_types[column_type])
        self.session.createDataFrame(pa.table(columns)).coalesce(1).createOrReplaceTempView("data")

    def run_query(self, query):
        return self.session.sql(query).toArrow().to_pylist()

    run_statement = run_query


@pytest.mark.parametrize("file", ["names", "edges"])
def test_sql_conformance(session, file):
    db = SparkDatabase(session)
    for case in test_sql_engines.load_cases(test_sql_engines.CONFORMANCE_DIRECTORY / f"{file}.json"):
        if "tokens" in json.dumps(case["spec"]):
            continue
        if case["name"].startswith("punctuation as c") or case["name"].endswith("differ in case"):
            with pytest.raises(nbspec.NbspecError, match="rename"):
                test_sql_engines.score_in_database(db, case["spec"], [])
            if case["name"].endswith("case"):
                continue
            case = json.loads(json.dumps(case).replace("${", "$ {"))  # not allowed in identifiers
        rows = [row["row"] for row in case["rows"]]
        assert list(
            map(test_sql_engines.get_expected_result, case["rows"])
        ) == test_sql_engines.score_in_database(db, case["spec"], rows), case["name"]


def test_sql_on_every_family_and_column_type(session):
    db = SparkDatabase(session)
    test_sql_engines.test_random_models_match_python(db, 4, 22, 0.1, 0.6)
    test_sql_engines.test_extreme_values_do_not_abort_query(db, "lognormal")
    test_sql_engines.test_lookup_finds_every_level(db, 257)
    for column_type in "TEXT", "DECIMAL(12, 2)":
        test_sql_engines.test_column_type_matches_exact(db, column_type)


def test_sql_on_version_2_features(session):
    db, tests = SparkDatabase(session), test_sql_features
    tests.test_version_2_features_match_python(db)
    tests.test_censored_value_at_edge_falls_in_bin_that_it_means(db)
    tests.test_formatted_numbers_match_python(db, {"unit": "$", "thousands": ","}, ["($1,200.50)"])
    tests.test_text_dates_match_python(db, "weekday", "%d/%m/%Y", ["29/02/2024", "1/3/1900"])
    tests.test_typed_dates_match_python(db, typed=True)
    tests.test_levels_match_in_any_case_and_unicode_form(db)
    tests.test_points_and_reasons_match_python(db, 4, {"c2": 0.1}, {"explain": 2})


def test_sql_on_text(session, monkeypatch):
    db = SparkDatabase(session)
    for options in test_sql_features.TOKEN_OPTIONS[:3:2]:
        test_sql_features.test_text_matches_python(db, options, "multinomial")
    test_sql_features.test_weights_script_creates_table_that_query_reads(db, monkeypatch)
