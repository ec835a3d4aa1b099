"""The exported query, run on real databases."""

import json
import math
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from nbspec.common.types import format_key
from nbspec.export import export
from nbspec.export.sql.dialects import DIALECTS
from nbspec.export.sql.limits import IMPOSSIBLE_SCORE
from nbspec.export.sql.tokens import TEXT_SYNTAXES
from tests import exact
from tests.export import databases
from tests.random_models import generate_random_rows, generate_random_spec

db = databases.db

CONFORMANCE_DIRECTORY = Path(__file__).parents[2] / "schema" / "conformance"
PARSING_FILES = sorted(file.stem for file in CONFORMANCE_DIRECTORY.glob("parsing*.json"))
BIGQUERY_FILES = ("bernoulli", "level-matching", "missing", "names", "pairs")
DOUBLE = "DOUBLE PRECISION"
REJECTING_ENGINES = {
    "columns that differ in case": {"sqlite", "duckdb", "mysql", "bigquery"},
    "classes that differ in case": {"sqlite", "duckdb", "mysql", "bigquery"},
    "punctuation as classes": {"bigquery"},
    "punctuation as columns": {"bigquery"},
    "long column names": {"postgres"},
    "other scripts as classes": {"mysql"},
    "other scripts as columns": {"mysql"},
}
# SQLite and MySQL store booleans as 1 and 0. PostgreSQL cannot cast a boolean to a double.
INTEGER_BOOLEAN_CASES = {("booleans as levels", "BOOLEAN"), ("markers are compared as levels", "BIGINT")}
BOOLEAN_CAST_CASES = {
    ("booleans as numbers", "BOOLEAN"),
    ("counts in text", "BOOLEAN"),
    ("bins from text", "BOOLEAN"),
    ("cells inside columns", "TEXT", "BOOLEAN", "TEXT", "BOOLEAN"),
}
KNOWN_DIFFERENCES = {
    "sqlite": INTEGER_BOOLEAN_CASES,
    "mysql": INTEGER_BOOLEAN_CASES,
    "postgres": BOOLEAN_CAST_CASES,
    "duckdb": set(),
}


def score_in_database(db, spec, rows, column_types=None, **options):
    """Run the exported query on `rows`, and return the results in the format of the conformance suite."""
    spec = nbspec.Spec.from_dict(spec)
    model = spec.compile()
    sql = export(spec, "sql", dialect=db.name, keep=["id"], **options)
    text_columns = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    db.load_rows(
        {name: "TEXT" if name in text_columns else DOUBLE for name in model.columns} | (column_types or {}),
        rows,
    )
    results = []
    for row in sorted(db.run_query(sql), key=lambda row: row["id"]):
        names = [f"p_{format_key(name)}" for name in model.classes]
        assert list(row) == ["id", "prediction", *names, "n_unseen"]
        if row["n_unseen"] is None:
            assert set(row.values()) == {row["id"], None}
            results.append({"invalid": True})
        else:
            probabilities = pytest.approx([row[name] for name in names], abs=1e-9, rel=0)
            results.append(
                {"probabilities": probabilities, "prediction": row["prediction"], "unseen": row["n_unseen"]}
            )
    return results


def score_in_python(spec, rows):
    results = nbspec.Spec.from_dict(spec).compile().score_records(rows)
    return [
        {"invalid": True}
        if result["error"]
        else {
            "probabilities": list(result["probabilities"].values()),
            "prediction": result["prediction"],
            "unseen": result["unseen_count"],
        }
        for result in results
    ]


def is_overflow_difference(db, value, result):
    """MySQL cannot cast text that overflows, so it is invalid there, and not in an outer bin."""
    return db.name == "mysql" and value in ("1e999", "-1e999") and result == {"invalid": True}


def assert_matches_exact(db, spec, values, column_type):
    """Compare the query with exact arithmetic on a column of `column_type` that contains `values`."""
    spec = nbspec.Spec.from_dict(spec).freeze().to_dict()
    results = score_in_database(db, spec, [{"x": value} for value in values], {"x": column_type})
    for value, result in zip(values, results, strict=True):
        if is_overflow_difference(db, value, result):
            continue
        assert exact.score(spec, {"x": float(value) if isinstance(value, Decimal) else value}) == result, (
            value
        )


def make_single_feature_spec(feature, **spec_settings):
    return {
        "nbspec": 1,
        "classes": ["a", "b"],
        "prior": [0.4, 0.6],
        "features": {"x": feature},
    } | spec_settings


def make_categorical_spec(*levels, **settings):
    table = {level: [1 / (index + 2), 0.3] for index, level in enumerate(levels)}
    return make_single_feature_spec({"type": "categorical", "probability": table} | settings)


def load_cases(file):
    return json.loads(file.read_text("utf-8"))


def is_text_unsupported(db, spec):
    has_text = any(isinstance(feature, dict) and "tokens" in feature for feature in spec["features"].values())
    return has_text and db.name not in TEXT_SYNTAXES


def get_expected_result(row):
    return {key: value for key, value in row.items() if key != "row"}


@pytest.mark.parametrize(
    "file", sorted({f.stem for f in CONFORMANCE_DIRECTORY.glob("*.json")} - {"refused", *PARSING_FILES})
)
def test_conformance(db, file):
    if db.name == "bigquery" and file not in BIGQUERY_FILES:
        pytest.skip("ZetaSQL is too slow for every file")
    for case in load_cases(CONFORMANCE_DIRECTORY / f"{file}.json"):
        spec, rows = case["spec"], [row["row"] for row in case["rows"]]
        if is_text_unsupported(db, spec):
            with pytest.raises(nbspec.SpecError, match="reads text"):
                score_in_database(db, spec, rows)
        elif db.name in REJECTING_ENGINES.get(case["name"], ()):
            with pytest.raises(nbspec.NbspecError, match="rename"):
                score_in_database(db, spec, rows)
        elif (db.name, case["name"]) != ("mysql", "long column names"):  # MySQL rejects these columns
            assert list(map(get_expected_result, case["rows"])) == score_in_database(db, spec, rows), case[
                "name"
            ]


@pytest.mark.parametrize("file", PARSING_FILES)
@databases.exclude_bigquery
def test_parsing_conformance(db, file):
    """Rows are grouped into tables by value type. Lists and mappings have no column type, and are skipped."""
    sql_types = {str: "TEXT", bool: "BOOLEAN", int: "BIGINT", float: DOUBLE, type(None): "TEXT"}
    for case in load_cases(CONFORMANCE_DIRECTORY / f"{file}.json"):
        if is_text_unsupported(db, case["spec"]):
            continue
        tables = {}
        for row in case["rows"]:
            if all(type(value) in sql_types for value in row["row"].values()):
                tables.setdefault(
                    tuple((name, sql_types[type(value)]) for name, value in row["row"].items()), []
                ).append(row)
        for column_types, rows in tables.items():
            if (case["name"], *dict(column_types).values()) in KNOWN_DIFFERENCES[db.name]:
                continue
            results = score_in_database(db, case["spec"], [row["row"] for row in rows], dict(column_types))
            for row, result in zip(rows, results, strict=True):
                if not is_overflow_difference(db, row["row"].get("x"), result):
                    assert get_expected_result(row) == result, (case["name"], row["row"])


@pytest.mark.parametrize(
    ("class_count", "feature_count", "zeros", "thresholds"),
    [
        (1, 11, 0, None),
        (2, 11, 0, None),
        (2, 11, 0.1, {"c1": 0.2}),
        (4, 22, 0.1, 0.6),
        (50, 11, 0.05, {"c7": 0.01}),
    ],
)
@databases.exclude_bigquery
def test_random_models_match_python(db, class_count, feature_count, zeros, thresholds):
    spec = generate_random_spec(class_count, class_count, feature_count, zeros) | (
        {"thresholds": thresholds} if thresholds else {}
    )
    rows = generate_random_rows(spec, 1, 40)
    results = score_in_python(spec, rows)
    assert sum("invalid" not in result for result in results) > 10
    assert results == score_in_database(db, spec, rows)


@databases.exclude_bigquery
def test_980_features_match_python(db):
    spec = generate_random_spec(
        5, 2, 980, kinds=("gaussian", "gaussian", "poisson", "categorical", "bernoulli")
    )
    for feature in spec["features"].values():
        feature["weight"] *= 0.01  # otherwise every probability is 0 or 1
    rows = generate_random_rows(spec, 2, 4)
    column_types = {
        name: "VARCHAR(9)" for name, feature in spec["features"].items() if feature["type"] == "categorical"
    }
    if db.engine == "mysql":
        # Store each step in InnoDB, as for many rows. The text columns of `data` would not fit in it.
        db.run_query("SET big_tables = 1, default_storage_engine = MyISAM")
    assert score_in_python(spec, rows) == score_in_database(db, spec, rows, column_types)
    if db.engine == "mysql":
        db.run_query("SET big_tables = 0, default_storage_engine = InnoDB")


def test_tie_predicts_first_class(db):
    """Both classes have the same factors in a different order, so their sums can differ in the last bit."""
    probability_pairs = [[0.1, 0.3], [0.7, 0.1], [0.3, 0.7]]
    for step in 1, -1:
        features = {
            f"f{index}": {"type": "bernoulli", "column": "x", "probability": probabilities[::step]}
            for index, probabilities in enumerate(probability_pairs)
        }
        for thresholds in {}, {"thresholds": 0.5}:
            spec = make_single_feature_spec(None, prior="uniform", features=features, **thresholds)
            assert [result["prediction"] for result in score_in_database(db, spec, [{"x": 1}, {"x": 0}])] == [
                "a",
                "a",
            ]


def test_extreme_gaussian_outliers_match_exact(db):
    spec = make_single_feature_spec({"type": "gaussian", "mean": [0, 0.0001], "variance": [1, 1]})
    assert_matches_exact(db, spec, [1000.0, -2000.0, 3000.0], DOUBLE)
    spec = make_single_feature_spec({"type": "gaussian", "mean": [0, 1], "variance": [1, 2]})
    assert_matches_exact(db, spec, [5e3, -1e6, 1e100], DOUBLE)


NUMERIC_FEATURES = {
    "gaussian": {"type": "gaussian", "mean": [0, 1], "variance": [1, 2]},
    "tiny variance": {"type": "gaussian", "mean": [0, 1], "variance": [1e-300, 2]},
    "huge variance": {"type": "gaussian", "mean": [1e-200, 1e100], "variance": [1e250, 2e250]},
    "lognormal": {"type": "lognormal", "mean": [0, 1], "variance": [1, 2]},
    "poisson": {"type": "poisson", "rate": [0, 0.999999]},
    "multinomial": {"type": "multinomial", "probability": [0.999999, 0.5]},
    "bins": {"type": "categorical", "edges": [0, 2.5], "probability": [[0.1, 0.2], [0.3, 0.7], [0.6, 0.1]]},
    "binarize": {"type": "bernoulli", "binarize": 0, "probability": [0.2, 0.7]},
    "flag": {"type": "bernoulli", "probability": [0.2, 0.7]},
}
VALUES_BY_COLUMN_TYPE = {
    "INTEGER": [0, 1, 2, -1, 12, None],
    "BOOLEAN": [True, False, None],
    "DECIMAL(12, 2)": [*map(Decimal, ["0.00", "1.00", "2.50", "0.60", "12.00", "-1.00"]), None],
    "CHAR(8)": ["1", "2.5", "yes", "", None],
    "TEXT": [
        "1",
        " 0 ",
        "2.5",
        "12.0",
        "",
        "NA",
        "abc",
        "1x",
        "1,5",
        "TRUE",
        "n",
        "1e999",
        "1e-999",
        "-",
        None,
    ],
}


@pytest.mark.parametrize("column_type", VALUES_BY_COLUMN_TYPE)
@databases.exclude_bigquery
def test_column_type_matches_exact(db, column_type):
    for name in "flag", "binarize", "gaussian", "lognormal", "poisson", "bins":
        if (db.name, column_type) == ("postgres", "BOOLEAN") and NUMERIC_FEATURES[name][
            "type"
        ] != "bernoulli":
            with pytest.raises(Exception, match="cannot cast type boolean"):
                score_in_database(
                    db, make_single_feature_spec(NUMERIC_FEATURES[name]), [], {"x": column_type}
                )
        else:
            assert_matches_exact(
                db,
                make_single_feature_spec(NUMERIC_FEATURES[name]),
                VALUES_BY_COLUMN_TYPE[column_type],
                column_type,
            )
    levels = ("true", "false") if column_type == "BOOLEAN" else ("0", "1", "12", "2.5", "yes", "true")
    assert_matches_exact(
        db,
        make_categorical_spec(*levels, missing_values=[-1]),
        VALUES_BY_COLUMN_TYPE[column_type],
        column_type,
    )


@pytest.mark.parametrize("name", NUMERIC_FEATURES)
@databases.exclude_bigquery
def test_extreme_values_do_not_abort_query(db, name):
    tiny_values = [5e-324, 1e-310, 1e-200, 1e-160, 1e-101, 0.0]
    non_finite = {"mysql": [], "sqlite": [math.inf]}.get(db.name, [math.inf, math.nan])
    values = [sign * x for x in [*tiny_values, 1e139, *non_finite] for sign in (1, -1)]
    spec = make_single_feature_spec(NUMERIC_FEATURES[name])
    rows = [{"x": x} for x in values]
    assert score_in_python(spec, rows) == score_in_database(db, spec, rows)

    rows = [{"x": x} for x in (1e141, 1e200, -1e300, 1.7e308, -1.7976931348623157e308)]
    rows += [
        {"x": x}
        for x in ("9" * 400, "0." + "0" * 20000 + "1", "1e" + "9" * 30, "1e-99999", "1" + " " * 9000 + "1")
    ]
    for row_subset in rows[:5], rows[5:]:
        for actual, expected in zip(
            score_in_database(db, spec, row_subset), score_in_python(spec, row_subset), strict=True
        ):
            assert actual == {"invalid": True} or expected == actual


def test_floats_and_long_integers_as_levels(db):
    spec = make_categorical_spec("0.1", "1e-05", "1000000000000000", "9007199254740992", "0")
    non_finite = {"mysql": [], "sqlite": [math.inf]}.get(db.name, [math.inf, math.nan])
    assert_matches_exact(db, spec, [0.1, 1e-5, 1e15, 2.0**53, -0.0, 0.10000000000000002, *non_finite], DOUBLE)
    for column_type in "BIGINT", "DECIMAL(20, 0)":
        assert_matches_exact(db, spec, [2**53, 2**53 + 1], column_type)


@pytest.mark.parametrize("levels", [("1", "0"), ("Yes", "No")])
def test_boolean_column_matches_boolean_like_levels(db, levels):
    spec, rows = make_categorical_spec(*levels), [{"x": level} for level in levels]
    results = score_in_database(db, spec, [{"x": True}, {"x": False}], {"x": "BOOLEAN"})
    if db.name in ("sqlite", "mysql") and "Yes" in levels:  # they store booleans as 1 and 0
        assert [result["unseen"] for result in results] == [1, 1]
    else:
        assert score_in_python(spec, rows) == results


TEXT_FRAGMENTS = [*"0127.eE+- \t\xa0,x'\\%", "00", ".0", "true", "NA", "no", "\u0661", "\u2028"]


@databases.exclude_bigquery
@settings(max_examples=6)
@given(
    st.lists(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=4).map("".join), min_size=100, max_size=100)
)
def test_random_text_cells_match_exact(db, cells):
    for spec in (
        make_single_feature_spec(NUMERIC_FEATURES["bins"]),
        make_single_feature_spec(NUMERIC_FEATURES["flag"]),
        make_categorical_spec("0", "1", "12", "1.2", "true", "x"),
    ):
        assert_matches_exact(db, spec | {"missing_values": [7, "no"]}, cells, "TEXT")


def test_level_matching_ignores_column_collation(db):
    column_types = {
        "sqlite": "TEXT COLLATE NOCASE",
        "duckdb": "TEXT COLLATE NOCASE",
        "mysql": "TEXT CHARSET latin1",
    }
    assert_matches_exact(
        db,
        make_categorical_spec("van", "Van", "ván"),
        ["van", "Van", "VAN", "ván"],
        column_types.get(db.name, "TEXT"),
    )


def test_string_literals_are_independent_of_server_settings(db):
    set_statement, reset_statement = {
        "postgres": ("SET standard_conforming_strings = off", "RESET standard_conforming_strings"),
        "mysql": (
            "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES', collation_connection = 'utf8mb4_unicode_ci'",
            "SET sql_mode = DEFAULT, collation_connection = 'utf8mb4_general_ci'",
        ),
    }.get(db.name, ("SELECT 1", "SELECT 1"))
    texts = ["end\\", "\\'; --", "a\r\nb", "100%", "日本", "@ <keys> {x}", "plain", "7", "true"]
    table = {text: [0.9 if other == text else 0.1 for other in texts] for text in texts}
    spec = make_single_feature_spec(
        {"type": "categorical", "probability": table}, classes=texts, prior="uniform"
    )
    db.load_rows({"x": "TEXT"}, [{"x": text} for text in texts])
    db.run_query(set_statement)
    try:
        rows = db.run_query(export(nbspec.Spec.from_dict(spec), "sql", dialect=db.name, keep=["x"]))
    finally:
        db.run_query(reset_statement)
    assert [row["prediction"] for row in rows] == [row["x"] for row in rows] == texts


@databases.exclude_bigquery
def test_query_runs_in_create_table_as(db):
    """In CREATE TABLE AS, MariaDB escalates a cast warning to an error."""
    values = ["abc", "1e999", "1e-999", "9" * 400, "1", ""]
    db.load_rows({"x": "TEXT"}, [{"x": value} for value in values])
    sql = export(
        nbspec.Spec.from_dict(make_single_feature_spec(NUMERIC_FEATURES["gaussian"])),
        "sql",
        dialect=db.name,
        keep=["id"],
    )
    db.run_query(f"CREATE TABLE results AS {sql}")
    assert [row["prediction"] for row in db.run_query("SELECT * FROM results ORDER BY id")] == [
        None,
        None,
        "a",
        None,
        "b",
        "b",
    ]


def test_unknown_column_raises_database_error(db):
    db.load_rows({"y": "TEXT"}, [{"y": "red"}])
    with pytest.raises(Exception, match="x"):
        db.run_query(export(nbspec.Spec.from_dict(make_categorical_spec("red", "x")), "sql", dialect=db.name))


@pytest.mark.parametrize("level_count", [64, 65, 257])
@databases.exclude_bigquery
def test_lookup_finds_every_level(db, level_count):
    levels = [f"{('b', 'É', 'B', '語', '𝒳', 'ｚ', '')[index % 7]}{index}" for index in range(level_count)]
    levels[-4:] = ["it's", 'a "b", \\', "@<keys>", "a\nb"]
    other_values = [None, "", "absent", "!", "b", "𝒳𝒳", " b7 ", "6.00", "B7", "é1", "E\u03018", "B14"]
    numbers = [None, -1, 0.5, *range(level_count + 1)]
    for spec, values in (
        (make_categorical_spec(*levels, missing_values=["absent", "b14"]), levels + other_values),
        (make_categorical_spec(*map(str, range(level_count))), numbers),
    ):
        rows = [{"x": value} for value in values]
        assert score_in_python(spec, rows) == score_in_database(db, spec, rows)


def test_level_equal_to_sentinel_literal_does_not_change_expressions(db):
    def render_probability(level):
        attribute = {"type": "categorical", "a": {level: 0.2, "v": 0.8}, "b": {level: 0.6, "v": 0.4}}
        return nbspec.NaiveBayes([attribute], [0.5, 0.5], ["a", "b"]).predict_proba_sql(["x"], db.name)[0]

    level = DIALECTS[db.name].render_double(IMPOSSIBLE_SCORE)
    assert "e+302" not in render_probability(level)  # the guard of an impossible class
    db.load_rows({"x": "TEXT"}, [{"x": level}])
    assert db.run_query(f"SELECT {render_probability(level)} AS p FROM data") == [{"p": pytest.approx(0.25)}]
