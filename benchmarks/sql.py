"""The SQL export against VerticaPy-style expressions, on a million rows in DuckDB and PostgreSQL.

Both compute the prediction and every probability. Each result is read through an aggregate, so that neither
the network nor the disk is timed. Run from the repository root: python -m benchmarks.sql [ROWS]
"""

import math
import sys
import time
from typing import Any

import nbspec
from nbspec.export import export
from tests.export import databases
from tests.random_models import generate_random_spec

MIXED_TYPES = ("gaussian", "multinomial", "bernoulli", "categorical")
COLUMN_GENERATORS = {  # expressions that generate a column of the natural SQL type
    "gaussian": "CAST(4 * RANDOM() - 2 AS FLOAT8)",
    "multinomial": "CAST(3 * RANDOM() AS INTEGER)",
    "bernoulli": "RANDOM() < 0.4",
}


def build_models() -> dict[str, nbspec.Spec]:
    def generate_spec(class_count: int, feature_count: int, kinds: tuple[str, ...]) -> nbspec.Spec:
        spec = generate_random_spec(0, class_count, feature_count, kinds=kinds)
        for feature in spec["features"].values():
            del feature["weight"]
        return nbspec.Spec.from_dict(spec)

    return {
        "titanic: 4 mixed, 3 classes": nbspec.load("models/titanic.yaml"),
        "8 mixed, 2 classes": generate_spec(2, 8, MIXED_TYPES),
        "4 gaussian, 2 classes": generate_spec(2, 4, ("gaussian",)),
        "4 categorical, 2 classes": generate_spec(2, 4, ("categorical",)),
        "4 mixed, 6 classes": generate_spec(6, 4, MIXED_TYPES),
    }


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def render_product_query(spec: nbspec.Spec) -> str:
    """Return the expressions of VerticaPy's manual, with CASE for DECODE and doubles for slower decimals."""
    frozen = spec.freeze().to_dict()

    def render_double(value: float) -> str:
        return f"CAST('{value!r}' AS FLOAT8)"

    def render_factor(column: str, feature: dict[str, Any], class_index: int) -> str:
        if feature["type"] == "gaussian":
            mean, twice_variance = feature["mean"][class_index], 2 * feature["variance"][class_index]
            normalizer = render_double(1 / math.sqrt(math.pi * twice_variance))
            square = f"POWER({column} - {render_double(mean)}, 2)"
            return f"{normalizer} * EXP(- {square} / {render_double(twice_variance)})"
        probability = feature["probability"]
        if feature["type"] == "multinomial":
            return f"POWER({render_double(probability[class_index])}, {column})"
        if feature["type"] == "bernoulli":
            if_true, if_false = map(render_double, (probability[class_index], 1 - probability[class_index]))
            return f"(CASE WHEN {column} THEN {if_true} ELSE {if_false} END)"
        branches = [
            f"WHEN {quote_string(level)} THEN {render_double(vector[class_index])}"
            for level, vector in probability.items()
        ]
        return f"(CASE {column} {' '.join(branches)} END)"

    features, classes = frozen["features"], frozen["classes"]
    scores = [
        " * ".join(
            [
                *(render_factor(column, feature, class_index) for column, feature in features.items()),
                render_double(prior),
            ]
        )
        for class_index, prior in enumerate(frozen["prior"])
    ]
    branches = [
        f"WHEN {' AND '.join(f'{scores[class_index]} >= {other}' for other in scores[:class_index])} "
        f"THEN {quote_string(classes[class_index])}"
        for class_index in range(len(classes) - 1, 0, -1)
    ]
    any_missing = " OR ".join(f"{column} IS NULL" for column in features)
    prediction = f"WHEN {any_missing} THEN NULL {' '.join(branches)}"
    if len(classes) == 2:  # VerticaPy special-cases binary classification
        prediction = f"WHEN ({scores[1]}) / ({' + '.join(scores)}) > 0.5 THEN {quote_string(classes[1])}"
    results = [f"CASE {prediction} ELSE {quote_string(classes[0])} END AS prediction"]
    results += [
        f'({score}) / ({" + ".join(scores)}) AS "p_{label}"'
        for label, score in zip(classes, scores, strict=True)
    ]
    return f"SELECT {', '.join(results)} FROM data"


def populate_table(db: databases.Database, spec: nbspec.Spec, row_count: int) -> None:
    columns = []
    for name, feature in spec.freeze().to_dict()["features"].items():
        if not (value := COLUMN_GENERATORS.get(feature["type"])):
            levels = list(map(quote_string, feature["probability"]))
            value = f"(ARRAY[{', '.join(levels)}])[1 + CAST(FLOOR({len(levels)} * RANDOM()) AS INTEGER)]"
        columns.append(f"{value} AS {name}")
    db.run_query("DROP TABLE IF EXISTS data")
    db.run_query(f"CREATE TABLE data AS SELECT {', '.join(columns)} FROM GENERATE_SERIES(1, {row_count})")
    db.run_query("ANALYZE data")


def measure_query(db: databases.Database, spec: nbspec.Spec, sql: str) -> tuple[float, list[float]]:
    """Return the minimum time of up to five runs, and the aggregates of the result."""
    classes = spec.compile().classes
    totals = [f'SUM("p_{name}") AS "{name}"' for name in classes]
    totals.append(
        f"SUM(CASE WHEN prediction = {quote_string(str(classes[0]))} THEN 1 ELSE 0 END) AS first_class_count"
    )
    durations: list[float] = []
    while len(durations) < 5 and sum(durations) < 1.5:
        start = time.perf_counter()
        [row] = db.run_query(f"SELECT {', '.join(totals)} FROM ({sql}) AS results")
        durations.append(time.perf_counter() - start)
    return min(durations), list(row.values())


def main(row_count: int = 1_000_000) -> None:
    print("| database | model | VerticaPy-style, s | nbspec, s | speedup | `--typed`, s | speedup |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, setting in ("duckdb", ""), ("postgres", ""), ("postgres", "SET jit = off"):
        if not databases.is_available(name):
            continue
        with databases.open_database(name) as db:
            if setting:
                db.run_query(setting)
            for title, spec in build_models().items():
                populate_table(db, spec, row_count)
                peer_seconds, peer_totals = measure_query(db, spec, render_product_query(spec))
                cells = [f"{name}, `{setting}`" if setting else name, title, f"{peer_seconds:.3f}"]
                for typed in False, True:
                    seconds, totals = measure_query(
                        db, spec, str(export(spec, "sql", dialect=name, typed=typed))
                    )
                    assert all(map(math.isclose, totals, peer_totals)), (totals, peer_totals)
                    cells += [f"{seconds:.3f}", f"{peer_seconds / seconds:.2f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
