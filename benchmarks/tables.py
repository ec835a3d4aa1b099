"""A mixed model on frames, single records and files, beside scikit-learn, onnxruntime and DuckDB."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import nbspec
from benchmarks import mixed_peer
from benchmarks.arrays import build_onnx_scorer
from benchmarks.mixed_peer import FLAGS, LEVELS, NUMBERS
from benchmarks.timing import (
    assert_close,
    format_duration,
    format_ratio,
    measure_min_time,
    measure_process,
    print_header,
    print_row,
)
from nbspec.export import export

FEATURES = (
    dict.fromkeys(NUMBERS, "gaussian")
    | dict.fromkeys(LEVELS, "categorical")
    | dict.fromkeys(FLAGS, "bernoulli")
)
SPEC = nbspec.Spec.from_dict({"nbspec": 1, "target": "label", "features": FEATURES})
CITIES = pa.array(["Graz", "Linz", "Wien", "Salzburg", "Innsbruck", "Klagenfurt", "Villach", "Wels"])


def make_table(row_count: int, missing_rate: float) -> Any:
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=row_count)

    def mask_randomly(values: Any) -> Any:
        return pa.array(values, mask=rng.random(row_count) < missing_rate)

    columns = {name: mask_randomly(rng.normal(50 + 2 * y, 10).round(3)) for name in NUMBERS}
    columns |= {name: CITIES.take(mask_randomly(rng.binomial(7, 0.4 + y / 10))) for name in LEVELS}
    columns |= {name: mask_randomly(rng.binomial(1, 0.3 + y / 10)) for name in FLAGS}
    return pa.table(columns | {"label": pa.array(["low", "mid", "top"]).take(y)})


def benchmark_frames() -> None:
    print_header("10 mixed features", "nbspec", "peer", "its time", "ratio")
    complete_frame = make_table(20_000, 0).to_pandas()
    model, peer_models = SPEC.fit(complete_frame).compile(), mixed_peer.fit(complete_frame)
    assert_close(model.predict_proba(complete_frame), mixed_peer.predict_proba(peer_models, complete_frame))
    table = make_table(1_000_000, 0.1)
    frame = table.to_pandas()
    peer_seconds = measure_min_time(partial(mixed_peer.predict_proba, peer_models, frame), min_runs=2)[0]
    for name, data in {"pandas": frame, "Polars": pl.from_arrow(table), "Arrow": table}.items():
        seconds = measure_min_time(partial(model.predict_proba, data))[0]
        print_row(
            f"1M rows of {name}, 10% missing",
            format_duration(seconds),
            "scikit-learn",
            format_duration(peer_seconds),
            format_ratio(peer_seconds / seconds),
        )
    record = complete_frame.iloc[0].to_dict()
    seconds, record_probabilities = measure_min_time(partial(model.predict_proba_one, record))
    encoder, *estimators = peer_models
    encoded = [
        complete_frame[NUMBERS].to_numpy()[:1],
        encoder.transform(complete_frame[LEVELS][:1]),
        complete_frame[FLAGS].to_numpy()[:1],
    ]
    session = onnxruntime.InferenceSession(export(SPEC.fit(complete_frame), "onnx"))
    feed = {name: np.array([record[name]], object if name in LEVELS else float) for name in FEATURES}
    assert_close(list(record_probabilities.values()), session.run(["probabilities"], feed)[0][0])
    float32_inputs = [
        X.astype(dtype) for X, dtype in zip(encoded, (np.float32, np.int64, np.float32), strict=True)
    ]
    graphs = [
        build_onnx_scorer(estimator, X) for estimator, X in zip(estimators, float32_inputs, strict=True)
    ]
    peers = {
        "scikit-learn, already encoded": lambda: [
            p.predict_joint_log_proba(X) for p, X in zip(estimators, encoded, strict=True)
        ],
        "onnxruntime, skl2onnx's three models": lambda: [
            graph(X) for graph, X in zip(graphs, float32_inputs, strict=True)
        ],
        "onnxruntime, nbspec's export": partial(session.run, ["probabilities"], feed),
    }
    for name, job in peers.items():
        peer_seconds = measure_min_time(job)[0]
        print_row(
            "one record",
            format_duration(seconds),
            name,
            format_duration(peer_seconds),
            format_ratio(peer_seconds / seconds),
        )


def build_duckdb_query(spec: nbspec.Spec, source: str) -> str:
    """Return a minimal scoring query: log space and a softmax, without input validation."""
    frozen = spec.freeze().to_dict()
    classes, scores = frozen["classes"], []
    for c, prior in enumerate(frozen["prior"]):
        terms = [f"{np.log(prior):.17e}"]
        for name, feature in frozen["features"].items():
            if name in NUMBERS:
                m, v = feature["mean"][c], feature["variance"][c]
                deviation = f"({name} - {m:.17e})"
                term = f"{-0.5 * np.log(2 * np.pi * v):.17e} - {deviation} * {deviation} * {0.5 / v:.17e}"
            else:
                p = feature["probability"]
                cases = {1: p[c], 0: 1 - p[c]} if name in FLAGS else {repr(level): p[level][c] for level in p}
                term = (
                    f"CASE {name} {' '.join(f'WHEN {k} THEN {np.log(q):.17e}' for k, q in cases.items())} END"
                )
            terms.append(f"COALESCE({term}, 0)")
        scores.append(f"{' + '.join(terms)} AS s{c}")
    class_indices = range(len(classes))
    branches = " ".join(f"WHEN s{c} THEN {classes[c]!r}" for c in class_indices)
    return (
        f"SELECT CASE m {branches} END AS prediction, "
        + ", ".join(
            f"e{c} / ({' + '.join(f'e{k}' for k in class_indices)}) AS p_{classes[c]}" for c in class_indices
        )
        + f" FROM (SELECT *, {', '.join(f'exp(s{c} - m) AS e{c}' for c in class_indices)}"
        + f" FROM (SELECT *, greatest({', '.join(f's{c}' for c in class_indices)}) AS m"
        + f" FROM (SELECT {', '.join(scores)} FROM '{source}')))"
    )


def write_table(table: Any, path: Path) -> Path:
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=122_880)
    else:
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return path


def read_probabilities(path: Path) -> Any:
    table = pq.read_table(path) if path.suffix == ".parquet" else csv.read_csv(path)
    return np.column_stack(table.columns[1:])


def benchmark_files(directory: Path) -> None:
    print_header("whole process", "nbspec", "peak memory", "peer", "its time", "its memory", "ratio")

    def print_comparison(
        job: str, nbspec_result: tuple[float, float], peer: str, peer_result: tuple[float, float]
    ) -> None:
        cells = [
            format_duration(nbspec_result[0]),
            f"{nbspec_result[1]:.0f} MB",
            peer,
            format_duration(peer_result[0]),
            f"{peer_result[1]:.0f} MB",
        ]
        print_row(job, *cells, format_ratio(peer_result[0] / nbspec_result[0]))

    spec, pickle_path, table = directory / "m.yaml", directory / "m.pickle", make_table(3_000_000, 0.1)
    SPEC.save(spec)
    for extension, name in {"csv": "CSV", "parquet": "Parquet"}.items():
        data, output_path, peer_output_path = (
            write_table(table, directory / f"d.{extension}"),
            directory / f"out.{extension}",
            directory / f"other.{extension}",
        )
        nbspec_result = measure_process("-m", "nbspec", "fit", spec, data)
        print_comparison(
            f"`fit`, 3M rows of {name}",
            nbspec_result,
            "pandas, scikit-learn",
            measure_process(mixed_peer.__file__, "fit", pickle_path, data, runs=1),
        )
        nbspec_result, job = (
            measure_process("-m", "nbspec", "score", spec, data, "-o", output_path),
            f"`score`, {name} to {name}",
        )
        print_comparison(
            job,
            nbspec_result,
            "pandas, scikit-learn",
            measure_process(mixed_peer.__file__, "score", pickle_path, data, peer_output_path, runs=1),
        )
        query = f"COPY ({build_duckdb_query(nbspec.load(spec), str(data))}) TO '{peer_output_path}'"
        print_comparison(
            job, nbspec_result, "DuckDB", measure_process("-c", f"import duckdb; duckdb.sql({query!r})")
        )
        assert_close(read_probabilities(output_path), read_probabilities(peer_output_path))
        function = "read_csv" if extension == "csv" else "read_table"
        code = f"from pyarrow.{extension} import {function}; {function}({str(data)!r})"
        print_comparison(job, nbspec_result, "pyarrow, reading only", measure_process("-c", code))
    small = write_table(table[:100], directory / "small.csv")
    peer_result = measure_process(
        mixed_peer.__file__, "score", pickle_path, small, directory / "other.csv", runs=5
    )
    print_comparison(
        "`score`, 100 rows",
        measure_process("-m", "nbspec", "score", spec, small, runs=5),
        "pandas, scikit-learn",
        peer_result,
    )


def benchmark_scaling(directory: Path) -> None:
    print_header("whole process", "1M rows", "10M rows", "time grows by")
    spec, table = directory / "m.yaml", make_table(1_000_000, 0.1)
    SPEC.save(spec)
    for extension, name in {"csv": "CSV", "parquet": "Parquet"}.items():
        paths = [write_table(pa.concat_tables([table] * n), directory / f"{n}.{extension}") for n in (1, 10)]
        for job, options in {"fit": [], "score": ["-o", directory / f"out.{extension}"]}.items():
            small, large = (
                measure_process("-m", "nbspec", job, spec, path, *options, runs=2) for path in paths
            )
            cells = [f"{format_duration(seconds)}, {peak:.0f} MB" for seconds, peak in (small, large)]
            print_row(f"`{job}`, {name}", *cells, format_ratio(large[0] / small[0]))


def benchmark_formatted_columns(directory: Path) -> None:
    """Score money, percentages and dates as exported, and the same values as plain numbers."""
    print_header("whole process", "plain", "formatted", "ratio")
    table, rng = make_table(1_000_000, 0.1), np.random.default_rng(1)
    amounts = rng.lognormal(7, 1.5, len(table)).round(2)
    dates = rng.integers(5000, 20000, (2, len(table))).astype("M8[D]")
    ratios = rng.integers(1000, size=len(table)) / 1000
    plain = {"dollars": amounts, "euros": amounts, "ratio": ratios, "end": (dates[0] - dates[1]).astype(int)}
    formatted = {
        "dollars": [f"${x:,.2f}" for x in amounts],
        "euros": [f"{x:,.2f} €".translate(str.maketrans(",.", ".,")) for x in amounts],
        "ratio": [f"{x:.1%}" for x in ratios],
        "end": [date.strftime("%d/%m/%Y") for date in dates[0].tolist()],
        "start": dates[1].astype(str),
    }
    formats = {
        "dollars": {"number_format": {"unit": "$", "thousands": ","}},
        "euros": {"number_format": {"unit": "€", "thousands": "."}},
        "ratio": {"number_format": {"unit": "%"}},
        "end": {"date": {"format": "%d/%m/%Y", "since": "start"}},
    }
    other_features = {name: FEATURES[name] for name in [*LEVELS, *FLAGS, NUMBERS[0]]}
    durations = []
    for name, columns in {"plain": plain, "formatted": formatted}.items():
        data, spec = directory / f"{name}.csv", directory / f"{name}.yaml"
        pl.from_dict({key: table[key] for key in [*other_features, "label"]} | columns).write_csv(data)
        features = {
            key: {"type": "gaussian", **(formats[key] if name == "formatted" else {})} for key in formats
        }
        settings = {"nbspec": 2, "target": "label", "features": other_features | features}
        nbspec.Spec.from_dict(settings).fit(data).save(spec)
        durations.append(
            measure_process("-m", "nbspec", "score", spec, data, "-o", directory / f"{name}.out.csv")[0]
        )
    assert_close(*(read_probabilities(directory / f"{name}.out.csv") for name in ("plain", "formatted")))
    cells = [*map(format_duration, durations), f"{durations[1] / durations[0]:.2f} ×"]
    print_row("`score`, 1M rows of CSV, 4 of 10 features formatted", *cells)


def main() -> None:
    benchmark_frames()
    for job in benchmark_files, benchmark_formatted_columns, benchmark_scaling:
        with tempfile.TemporaryDirectory() as directory:
            job(Path(directory))
