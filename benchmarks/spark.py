"""Fit and score on Spark beside MLlib's NaiveBayes: python -m benchmarks.spark [ROWS].

Both read the same Parquet files on a local cluster of two executor processes, and score into Spark's
`noop` sink. MLlib is timed with the VectorAssembler that it needs, and with the same outputs.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nbspec

FEATURE_COUNT, CLASS_COUNT, FILE_COUNT = 20, 3, 4
COLUMNS = [f"x{index}" for index in range(FEATURE_COUNT)]


@contextmanager
def start_local_cluster(directory):
    """Yield a session with two executor processes, which listens only on the loopback address."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=os.path.dirname(pyspark.__file__),
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_LOCAL_DIRS=str(directory),
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(Path(directory, "warehouse")),
        "spark.executorEnv.PYTHONPATH": str(Path(nbspec.__file__).parents[1]),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
    }
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


def make_spec(family, **spec_settings):
    features = dict.fromkeys(COLUMNS, family)
    return nbspec.Spec.from_dict({"nbspec": 1, "target": "label", **spec_settings, "features": features})


def write_rows(directory, family, row_count):
    rng = np.random.default_rng(0)
    means = rng.uniform(1, 2, (FEATURE_COUNT, CLASS_COUNT))
    directory.mkdir()
    for file_index in range(FILE_COUNT):
        label = rng.integers(CLASS_COUNT, size=row_count // FILE_COUNT)
        sample_values = rng.normal if family == "gaussian" else rng.poisson
        columns = {
            name: sample_values(class_means[label]) for name, class_means in zip(COLUMNS, means, strict=True)
        }
        pq.write_table(pa.table({**columns, "label": label}), directory / f"{file_index}.parquet")


def measure_interleaved(*jobs, run_count=3):
    """Return each job's minimum time after a warm-up run. Runs are interleaved, to equalise other load."""
    times = np.empty((1 + run_count, len(jobs)))
    for run, index in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[index]()
        times[run, index] = time.perf_counter() - start
    return times[1:].min(axis=0)


def write_to_noop_sink(df):
    df.write.format("noop").mode("overwrite").save()


def compare_with_mllib(session, directory, family):
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.feature import VectorAssembler

    from nbspec.export import export
    from nbspec.interop import spark

    df = session.read.parquet(str(directory))
    df.createOrReplaceTempView("rows")
    pipeline = Pipeline(
        stages=[VectorAssembler(inputCols=COLUMNS, outputCol="features"), NaiveBayes(modelType=family)]
    )
    spec, peer = spark.fit(make_spec(family), df), pipeline.fit(df)
    query = export(spec, "sql", dialect="spark", table="rows", keep=df.columns, typed=True)

    # MLlib smooths its prior too, which moves a probability by about 1 / rows.
    sample = spark.score(spec, df.limit(1000)).withColumnRenamed("prediction", "nbspec_prediction")
    for row in peer.transform(sample).collect():
        probabilities = [row[f"p_{name}"] for name in range(CLASS_COUNT)]
        np.testing.assert_allclose(probabilities, row.probability.toArray(), rtol=0, atol=1e-5)

    fit_seconds = measure_interleaved(lambda: spark.fit(spec, df), lambda: pipeline.fit(df))
    score_seconds = measure_interleaved(
        lambda: write_to_noop_sink(spark.score(spec, df)),
        lambda: write_to_noop_sink(peer.transform(df).drop("features", "rawPrediction")),
    )
    (sql_seconds,) = measure_interleaved(lambda: write_to_noop_sink(session.sql(query)), run_count=1)
    for job, nbspec_seconds, peer_seconds in [
        ("fit", *fit_seconds),
        ("score", *score_seconds),
        ("score by SQL export, `--typed`", sql_seconds, score_seconds[1]),
    ]:
        ratio = peer_seconds / nbspec_seconds
        print(f"| {family} | {job} | {nbspec_seconds:.2f} | {peer_seconds:.2f} | {ratio:.2f} × |", flush=True)


def print_message_sizes(session, directory):
    """Print the size of one partition's partial fit, which is bounded independently of its row count."""
    from nbspec.fitting.fit import Fitter
    from nbspec.interop.spark import _MESSAGE_SCHEMA, _FitTasks

    df = session.read.parquet(str(directory / "0.parquet")).coalesce(1)
    print("\n| spec | bytes sent by a partition |\n|---|--:|")
    for calibrate in (False, True):
        job = _FitTasks(Fitter(make_spec("gaussian", calibrate=calibrate).declaration))
        size = len(
            df.select(*job.fitter.columns).mapInArrow(job.fit_partition, _MESSAGE_SCHEMA).first().payload
        )
        print(f"| `calibrate: {str(calibrate).lower()}` | {size:,} |")


def main(row_count=10_000_000):
    print(f"{row_count:,} rows, {FEATURE_COUNT} features, {CLASS_COUNT} classes\n")
    print("| family | job | nbspec, s | MLlib, s | ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, start_local_cluster(directory) as session:
        for family in ("gaussian", "multinomial"):
            write_rows(Path(directory, family), family, row_count)
            compare_with_mllib(session, Path(directory, family), family)
        print_message_sizes(session, Path(directory, "gaussian"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
