"""Formats, dates, text, points, reasons and typed columns in the exported query, run on real databases."""

import datetime
import math
import random
from decimal import Decimal
from itertools import product

import pytest

import nbspec
from nbspec.engine.points import PointsOptions
from nbspec.export import export
from nbspec.export.sql import token_weights
from nbspec.export.sql.tokens import TEXT_SYNTAXES
from tests.export import databases
from tests.export.test_sql_engines import (
    DOUBLE,
    NUMERIC_FEATURES,
    assert_matches_exact,
    make_categorical_spec,
    make_single_feature_spec,
    score_in_database,
    score_in_python,
)
from tests.random_models import VERSION_2_KINDS, generate_random_rows, generate_random_spec

db = databases.db

# The log odds are linear in x, so a probability reveals the parsed number.
LINEAR_GAUSSIAN = {"type": "gaussian", "mean": [-1000, 1000], "variance": [2e6, 2e6]}


def make_version_2_spec(feature, **spec_settings):
    return make_single_feature_spec(feature, nbspec=2, **spec_settings)


def assert_matches_python(db, spec, values, column_type="TEXT", **options):
    rows = [{"x": value} for value in values]
    actual = score_in_database(db, spec, rows, {"x": column_type}, **options)
    for value, expected, result in zip(values, score_in_python(spec, rows), actual, strict=True):
        assert expected == result, value


def mutate_texts(texts, characters):
    """Return `texts`, and seeded variants with one character inserted, replaced or deleted."""
    rng, variants = random.Random(0), []
    for text in texts * 8:
        index = rng.randrange(len(text))
        variants.append(text[:index] + rng.choice(["", *characters]) + text[index + rng.randrange(2) :])
    return [*texts, *variants, None, "", "n/a", "absent"]


def test_version_2_features_match_python(db):
    spec = generate_random_spec(1, 3, len(VERSION_2_KINDS), kinds=VERSION_2_KINDS)
    rows = generate_random_rows(spec, 1, 30)
    assert score_in_python(spec, rows) == score_in_database(db, spec, rows)


@pytest.mark.parametrize(
    ("number_format", "texts"),
    [
        (
            {"unit": ["$", "US$"], "thousands": ","},
            ["$1,200.50", "(US$ 3)", "1,00,000-", "-$.5", "1,234,567e-3"],
        ),
        (
            {"unit": ["€", "%"], "thousands": ".", "censored": True},
            ["1.200,5 €", "<= 85,2%", "≥10", "10+", "1e3%"],
        ),
        ({"unit": "m2", "thousands": " ", "decimal": ","}, ["1\u202f200 m2", "−2 000,25", "12m2"]),
    ],
)
def test_formatted_numbers_match_python(db, number_format, texts):
    spec = make_version_2_spec(
        LINEAR_GAUSSIAN | {"number_format": number_format}, missing_values=["absent", 3]
    )
    assert_matches_python(db, spec, mutate_texts(texts, "01,. -+()%$<"))
    assert_matches_python(db, spec, [1.234, -1200.5, 3.0, None], DOUBLE)


def test_censored_value_at_edge_falls_in_bin_that_it_means(db):
    table = [[0.1, 0.4], [0.2, 0.3], [0.3, 0.2], [0.4, 0.1]]
    feature = {"type": "categorical", "edges": [0, 0.852, 100], "probability": table}
    spec = make_version_2_spec(feature | {"number_format": {"unit": "%", "censored": True}})
    values = ["<0", "0", "85.2%", "<85.2%", "<100", ">100", "100+", "inf", "-Infinity", "1e-320%"]
    assert_matches_exact(db, spec, values, "TEXT")


def make_date_part_spec(part, date_format=None):
    count = {"month": 12, "weekday": 7, "hour": 24}[part]
    table = [[(index + 1) / 100, 0.1] for index in range(count)]
    date = {"part": part} | ({"format": date_format} if date_format else {})
    return make_version_2_spec(
        {"type": "categorical", "date": date, "probability": table}, missing_values=["absent"]
    )


@pytest.mark.parametrize(
    ("part", "date_format", "texts"),
    [
        ("weekday", "%d/%m/%Y", ["29/02/2024", "1/3/1900", "31/12/0001", "28/2/2100", "2000-02-29"]),
        ("weekday", "%b %d, %y", ["Jan 5, 68", "SEPTEMBER  30, 69", "may 31, 00"]),
        ("hour", "%m/%d/%Y %I:%M %p", ["1/2/2024 12:00 AM", "11/22/2024 12:59 pm", "1/2/2024 9:05 PM"]),
        ("month", "%Y%m%d", ["20240131", "19991201"]),
    ],
)
def test_text_dates_match_python(db, part, date_format, texts):
    assert_matches_python(db, make_date_part_spec(part, date_format), mutate_texts(texts, "0139/ "))


@pytest.mark.parametrize("typed", [False, True])
def test_typed_dates_match_python(db, typed):
    times = [datetime.datetime(1971, 1, 1) + datetime.timedelta(hours=14407 * step) for step in range(30)]
    assert_matches_python(db, make_date_part_spec("hour"), [*times, None], "TIMESTAMP", typed=typed)
    spec = make_version_2_spec(LINEAR_GAUSSIAN | {"date": {"format": "%d/%m/%Y", "since": "start"}})
    rows = [{"x": time.date(), "start": (time - datetime.timedelta(37 * time.hour)).date()} for time in times]
    actual = score_in_database(db, spec, rows, {"x": "DATE", "start": "DATE"}, typed=typed)
    assert score_in_python(spec, rows) == actual


def test_typed_query_matches_python(db):
    spec = generate_random_spec(3, 3, 11)
    rows = generate_random_rows(spec, 1, 30)
    assert score_in_python(spec, rows) == score_in_database(db, spec, rows, typed=True)
    assert_matches_python(
        db, make_single_feature_spec(NUMERIC_FEATURES["flag"]), [True, False, None], "BOOLEAN", typed=True
    )
    spec = make_single_feature_spec(NUMERIC_FEATURES["gaussian"])
    assert_matches_python(db, spec, [Decimal("1.25"), None], "DECIMAL(12, 2)", typed=True)
    assert_matches_python(db, spec, [1.5] + [math.nan] * (db.name != "mysql"), DOUBLE, typed=True)


def test_typed_query_never_reads_text_as_number(db):
    spec = make_version_2_spec(LINEAR_GAUSSIAN | {"number_format": {"thousands": "."}})
    if db.name in ("duckdb", "postgres", "bigquery"):
        with pytest.raises(Exception, match=r"\+"):
            score_in_database(db, spec, [{"x": "1.200"}], typed=True)
    else:
        assert score_in_database(db, spec, [{"x": "1.200"}], typed=True) == [{"invalid": True}]


def test_levels_match_in_any_case_and_unicode_form(db):
    spec = make_categorical_spec(
        "Dream", "Café", "ΟΔΟΣ", "Straße", "van", "Van", "istanbul", "İzmir", "na", missing_values=["NA"]
    )
    values = [
        "dream",
        " dREAM\t",
        "CAFÉ",
        "cafe\u0301",
        "CAFE\u0301",
        "cafe",
        "οδος",
        "Οδος",
        "STRASSE",
        "VAN",
        "Van",
    ]
    assert_matches_exact(db, spec, [*values, "İSTANBUL", "ISTANBUL", "İZMIR", "izmir", "NA", "Na"], "TEXT")


@pytest.mark.parametrize(
    ("column_type", "values"),
    [
        ("FLOAT", [1234564, 1234560, 0.5, 1]),
        ("BIT(1)", [1, 0]),
        ("INT ZEROFILL", [1, 1234564]),
        ("DECIMAL(9, 2) ZEROFILL", [0.5, 1]),
    ],
)
def test_mysql_column_types_match_exact(db, column_type, values):
    if db.name != "mysql":
        pytest.skip("these types are MySQL's")
    bins = NUMERIC_FEATURES["bins"] | {"edges": [1, 1234562]}
    for spec in make_single_feature_spec(bins), make_categorical_spec("0", "1", "0.5", "1234564", "1234560"):
        assert_matches_exact(db, spec, values, column_type)


def test_long_cell_does_not_abort_query(db):
    values = ["1" + " " * 300_000 + "1", "1" * 300_000, "1\u2028", "1\x85"]
    column_type = "MEDIUMTEXT" if db.name == "mysql" else "TEXT"
    for spec in make_single_feature_spec(NUMERIC_FEATURES["gaussian"]), make_categorical_spec("1", "a"):
        assert_matches_python(db, spec, values, column_type)


@pytest.mark.parametrize(
    ("class_count", "thresholds", "options"),
    [
        (2, {"c1": 0.3}, {"points": True, "positive": "c1", "pdo": 40, "explain": 3, "toward": "c1"}),
        (4, {"c2": 0.1}, {"explain": 2}),
        (3, 0.9, {"explain": 20, "toward": "c0"}),
    ],
)
def test_points_and_reasons_match_python(db, class_count, thresholds, options):
    kinds = ("gaussian", "categorical", "edges", "bernoulli", "pair", "missing level", "binarize")
    settings = generate_random_spec(2, class_count, len(kinds), kinds=kinds) | {"thresholds": thresholds}
    settings["features"]["f1"]["description"] = "The applicant's colour"
    spec, rows = nbspec.Spec.from_dict(settings), generate_random_rows(settings, 1, 25)
    rows[0]["f3"] = 7.0  # invalid
    score_in_database(db, settings, rows)  # loads the table
    actual = db.run_query(export(spec, "sql", dialect=db.name, keep=["id"], **options))
    points = "points" in options and PointsOptions(options["positive"], pdo=options["pdo"])
    expected = (
        spec.compile()
        .score_table(
            rows, on_error="blank", explain=options["explain"], toward=options.get("toward"), points=points
        )
        .to_pylist()
    )
    assert {"reason_1", "push_2"} <= actual[0].keys() and any(row["reason_2"] for row in actual)
    for row in actual:
        expected_row = expected[row.pop("id")]
        del row["n_unseen"]
        assert row == pytest.approx({name: expected_row[name] for name in row}, abs=1e-9)


TEXTS = [
    "My card isn't in the ATM! the card, the CARD",
    "Café CAFE\u0301 İstanbul ΟΔΟΣ Привет мир ǅ",
    "我的银行卡 丢了 한국어 \u1112\u1161\u11ab",
    "win 💰💰 now👍🏽 🇫🇷 so\xadft\u200bware",
    " a  b\t\tc\u3000d\nनमस्ते दुनिया x_1 ² ",
    "it's 100% \\ ${x} <a> @b",
]
TOKEN_OPTIONS = [
    {"max_ngram": 3, "stop_words": ["the", "мир"], "normalize_length": True},
    {"word_rules": 1, "lowercase": False, "min_length": 1, "binary": True},
    {"char_ngrams": [2, 4], "min_length": 3},
    {"char_ngrams": [4, 5], "words": False, "char_scope": "word"},
    {"char_ngrams": [3, 3], "words": False, "char_scope": "text", "binary": True},
]


def fit_text_spec(options, family="multinomial"):
    feature = {"type": family, "weight": 0.05, "tokens": options | {"min_rows": 1}}
    spec = nbspec.Spec.from_dict({"nbspec": 2, "missing_values": ["none"], "features": {"x": feature}})
    return spec.fit({"x": TEXTS}, ["a", "b", "c"] * 2).to_dict()


@pytest.mark.parametrize(
    ("options", "family"), [*product(TOKEN_OPTIONS, ["multinomial"]), ({}, "bernoulli")], ids=str
)
def test_text_matches_python(db, options, family):
    spec = fit_text_spec(options, family)
    if db.name not in TEXT_SYNTAXES:
        with pytest.raises(nbspec.SpecError, match=f'"x": it reads text, which {db.name} cannot'):
            score_in_database(db, spec, [])
        return
    variants = [function(text) for text in TEXTS for function in (str, str.upper, lambda text: text[3:-2])]
    assert_matches_python(db, spec, [*variants, TEXTS[0], None, "", " ", "none", "?!", "a", "zzz", "\u200b"])


def test_weights_script_creates_table_that_query_reads(db, monkeypatch):
    if db.name not in TEXT_SYNTAXES:
        pytest.skip("the dialect has no text features")
    monkeypatch.setattr(token_weights, "MAX_STATEMENT_LENGTH", 1000)
    settings = fit_text_spec({"max_ngram": 2})
    spec, options = nbspec.Spec.from_dict(settings), {"dialect": db.name, "weights_table": "weights"}
    with pytest.raises(nbspec.SpecError, match="--weights-table"):
        export(spec, "sql", dialect=db.name)
    *statements, last_statement, _ = export(spec, "sql", weights_script=True, **options).split(";\n")
    assert len(statements) > 2
    for statement in statements:
        db.run_statement(statement)
    assert score_in_database(db, settings, [{"x": "card"}], weights_table="weights") == [{"invalid": True}]
    db.run_statement(last_statement)
    assert_matches_python(db, settings, TEXTS, weights_table="weights")
    with pytest.raises(Exception, match="weights_"):
        score_in_database(db, fit_text_spec({}), [], weights_table="weights")


def test_unquoted_identifiers_match_table_created_without_quotes(db):
    if db.name != "postgres":
        pytest.skip("only PostgreSQL and Snowflake change the case of names")
    spec = nbspec.Spec.from_dict(make_single_feature_spec(NUMERIC_FEATURES["flag"] | {"column": "IsLate"}))
    db.run_query("CREATE TABLE Parcels AS SELECT TRUE AS IsLate")
    query = export(spec, "sql", dialect=db.name, table="Parcels", identifiers="unquoted")
    assert db.run_query(f"SELECT Prediction FROM ({query}) AS q") == [{"prediction": "b"}]
