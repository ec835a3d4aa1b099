"""NaiveBayes, compared with the example in VerticaPy's manual and with its product-of-densities formula."""

import json
import math
import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import sqlglot

import nbspec
from nbspec import NaiveBayes
from nbspec.export import export
from nbspec.export.sql.dialects import DIALECTS
from tests.export import databases
from tests.random_models import generate_random_rows, generate_random_spec

db = databases.db

PROBABILITIES = {"C": 0.771666666666667, "Q": 0.910714285714286, "S": 0.878216123499142}
ATTRIBUTES = [
    {
        "type": "gaussian",
        "C": {"mu": 63.9878308300395, "sigma_sq": 7281.87598377196},
        "Q": {"mu": 13.0217386792453, "sigma_sq": 211.626862330204},
        "S": {"mu": 27.6928120412844, "sigma_sq": 1428.57067393938},
    },
    {"type": "multinomial", **PROBABILITIES},
    {"type": "bernoulli", **PROBABILITIES},
    {
        "type": "categorical",
        "C": {"female": 0.407843137254902, "male": 0.592156862745098},
        "Q": {"female": 0.416666666666667, "male": 0.583333333333333},
        "S": {"female": 0.406666666666667, "male": 0.593333333333333},
    },
]
COLUMN_NAMES = ["age", "pclass", "survived", "sex"]
ROWS = [
    [40.0, 1, True, "male"],
    [60.0, 3, True, "male"],
    [15.0, 2, True, "female"],
    [15.0, 2, False, "female"],
]
PUBLISHED_PROBABILITIES = [
    [0.64564673, 0.12105224, 0.23330103],
    [0.74783083, 0.00570541, 0.24646376],
    [0.34471925, 0.49592024, 0.15936051],  # printed for False, which VerticaPy reads as the true text "False"
    [0.59055922, 0.28149456, 0.12794622],  # from the SQL on the same page
]
FEATURE_TYPES = ("gaussian", "multinomial", "bernoulli", "categorical")


@pytest.fixture
def model():
    return NaiveBayes(ATTRIBUTES, [0.8, 0.1, 0.1], ["C", "Q", "S"])


def generate_unweighted_spec(*arguments, **options):
    spec = generate_random_spec(*arguments, **options)
    for feature in spec["features"].values():
        del feature["weight"]
    return spec


def score_in_database(db, model, columns, column_types, rows):
    """Return the predictions and probabilities that the SQL expressions give for `rows`."""
    db.load_rows(column_types, [dict(zip(column_types, row, strict=True)) for row in rows])
    results = [model.predict_sql(columns, db.name), *model.predict_proba_sql(columns, dialect=db.name)]
    rows = db.run_query(
        f"SELECT {', '.join(f'{sql} AS r{index}' for index, sql in enumerate(results))} FROM data ORDER BY id"
    )
    return [row["r0"] for row in rows], np.array([list(row.values())[1:] for row in rows], float)


@pytest.mark.parametrize("convert", [list, np.array, lambda rows: np.array(rows, object), pd.DataFrame])
def test_published_example(model, convert):
    np.testing.assert_allclose(model.predict_proba(convert(ROWS)), PUBLISHED_PROBABILITIES, atol=5e-9, rtol=0)
    predictions = model.predict(convert(ROWS))
    assert (predictions.tolist(), predictions.dtype) == (["C", "C", "Q", "C"], np.dtype("<U1"))


def test_get_and_set_attributes(model):
    assert (model.object_type, repr(model)) == ("NaiveBayes", "<NaiveBayes>")
    attributes = model.get_attributes()
    assert list(attributes) == ["attributes", "prior", "classes"]
    assert attributes["attributes"] == model.attributes_ == ATTRIBUTES
    assert (model.prior_.tolist(), model.classes_.tolist()) == ([0.8, 0.1, 0.1], ["C", "Q", "S"])
    attributes["attributes"].clear()
    assert model.attributes_ == ATTRIBUTES

    model.set_attributes(prior=[0, 0, 5])
    assert model.predict_proba(ROWS[:1]).tolist() == [[0, 0, 1]]
    model.prior_ = [0, 1, 0]
    with pytest.raises(nbspec.SpecError):
        model.set_attributes(prior=[0.5, 0.5])
    assert pickle.loads(pickle.dumps(model)).predict(ROWS[:1]).tolist() == ["Q"]


@pytest.mark.parametrize("classes", [[1, 0], [True, False], [2.5, 1.0], [3.0, 1.0], ["b", "a"]])
@databases.exclude_bigquery
def test_class_label_types_are_preserved(db, classes):
    model = NaiveBayes(
        [{"type": "bernoulli", classes[0]: 0.9, classes[1]: 0.2}], np.array([0.5, 0.5]), classes
    )
    for variant in (
        model,
        NaiveBayes(**json.loads(json.dumps(model.get_attributes(), default=np.ndarray.tolist))),
    ):
        assert repr(variant.predict([[1], [0]]).tolist()) == repr(classes)
    assert score_in_database(db, model, ["x"], {"x": "INTEGER"}, [[1], [0]])[0] == classes


@pytest.mark.parametrize("row", [[None, 1, True, "male"], [40, 1, True, "other"]])
def test_missing_value_or_unseen_level_raises_data_error(model, row):
    with pytest.raises(nbspec.DataError, match="is error"):
        model.predict([row])


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda a: a[0].update(type="gausian"), 'attributes.0. .* did you mean "gaussian"'),
        (lambda a: a[1].pop("Q"), 'attributes.1. .* the key "Q"'),
        (lambda a: a[0]["S"].pop("mu"), r'attributes.0.\["S"\] .* the key "mu"'),
        (lambda a: a[3]["C"].pop("male"), r'attributes.3.\["C"\] .* the key "male"'),
        (lambda a: a[2].update(C=1.5), "x3.probability"),
        (lambda a: a.clear(), "`attributes` must be a list"),
    ],
)
def test_invalid_attribute_error_reports_path(mutate, message):
    mutate(attributes := deepcopy(ATTRIBUTES))
    with pytest.raises(nbspec.SpecError, match=message):
        NaiveBayes(attributes, [0.8, 0.1, 0.1], ["C", "Q", "S"])


def test_spec_round_trip(model, models):
    spec = model.to_spec(COLUMN_NAMES)
    expected = nbspec.load(models / "titanic.yaml").to_dict() | {"on_missing": "error", "on_unseen": "error"}
    assert (
        spec.freeze().to_dict()["features"] == nbspec.Spec.from_dict(expected).freeze().to_dict()["features"]
    )
    assert NaiveBayes.from_spec(spec).attributes_ == ATTRIBUTES


def test_export_matches_verticapy_formula():
    spec = generate_unweighted_spec(
        3, 3, 12, kinds=(*FEATURE_TYPES, "bernoulli columns", "multinomial columns")
    )
    exported = json.loads(export(nbspec.Spec.from_dict(spec), "verticapy"))
    factors = {
        "gaussian": lambda p, x: math.exp(-((x - p["mu"]) ** 2) / 2 / p["sigma_sq"]) / p["sigma_sq"] ** 0.5,
        "multinomial": lambda p, x: p**x,
        "bernoulli": lambda p, x: p if x else 1 - p,
        "categorical": lambda p, x: p[x],
    }
    for row in generate_random_rows(spec, 0, 5, missing=0):
        row = {column: "red" if isinstance(x, str) else x for column, x in row.items()}
        pairs = list(zip(exported["attributes"], row.values(), strict=True))
        scores = np.array(
            [
                math.prod(factors[attribute["type"]](attribute[label], x) for attribute, x in pairs)
                for label in exported["classes"]
            ]
        )
        scores *= exported["prior"]
        np.testing.assert_allclose(
            nbspec.Spec.from_dict(spec).compile().predict_proba([row])[0], scores / scores.sum()
        )


def test_unsupported_settings_are_reported_by_name():
    spec = generate_unweighted_spec(
        0, 2, 7, kinds=("lognormal", "poisson", "edges", "binarize", "complement")
    )
    spec["features"]["f5"] = {"type": "bernoulli", "probability": [0.1, 0.2], "weight": 2}
    spec["features"]["f6"] = {"type": "gaussian", "mean": [0, 1], "variance": [1, 1], "missing_values": [-9]}
    with pytest.raises(nbspec.SpecError) as raised:
        NaiveBayes.from_spec(nbspec.Spec.from_dict(spec | {"thresholds": 0.6}))
    assert [problem.path[-1] for problem in raised.value.problems] == [*spec["features"], "thresholds"]


def test_calibration_is_reported_once_and_hint_resolves_it():
    x = np.random.default_rng(0).normal(size=200) + np.arange(200) % 2
    settings = {"nbspec": 1, "calibrate": True, "features": {"x": "gaussian", "duplicate": "gaussian"}}
    spec = nbspec.Spec.from_dict(settings).fit({"x": x, "duplicate": x}, np.arange(200) % 2)
    with pytest.raises(nbspec.SpecError, match="set `calibrate: false`") as raised:
        NaiveBayes.from_spec(spec)
    assert [problem.path for problem in raised.value.problems] == [("calibrate",)]
    uncalibrated = nbspec.Spec.from_dict(spec.to_dict() | {"calibrate": False})
    np.testing.assert_allclose(
        NaiveBayes.from_spec(uncalibrated).predict_proba([[1, 2]]),
        uncalibrated.compile().predict_proba([[1, 2]]),
    )


def test_published_example_in_sql(db, model):
    column_types = dict(zip(COLUMN_NAMES, ["DOUBLE PRECISION", "INTEGER", "BOOLEAN", "TEXT"], strict=True))
    outlier_rows = [
        [1e6, 1, True, "male"],
        [1e-310, 100000, False, "male"],
    ]  # the products of densities are 0 here
    invalid_rows = [
        [None, 1, True, "male"],
        [1, -1, True, "male"],
        [1, 1, None, "male"],
        [1, 1, True, "other"],
    ]
    invalid_rows += [[1e300, 1, True, "male"]]
    predictions, probabilities = score_in_database(
        db, model, COLUMN_NAMES, column_types, ROWS + outlier_rows + invalid_rows
    )
    assert predictions == [*model.predict(ROWS + outlier_rows), *[None] * len(invalid_rows)]
    np.testing.assert_allclose(probabilities[:6], model.predict_proba(ROWS + outlier_rows), atol=1e-9, rtol=0)
    assert np.isnan(probabilities[6:]).all()


@databases.exclude_bigquery
def test_sql_accepts_expressions_and_text_columns(db, model):
    columns = ["a", "3 - 2 -- a comment", "b = 'it''s\n  so' OR 1 = 2", "c"]
    rows = [[age, "it's\n  so", "male"] for age in ("40", "forty", "", "1e999")]
    predictions, probabilities = score_in_database(db, model, columns, dict.fromkeys("abc", "TEXT"), rows)
    assert predictions == ["C", None, None, None]
    np.testing.assert_allclose(probabilities[0], PUBLISHED_PROBABILITIES[0], atol=5e-9, rtol=0)


@pytest.mark.parametrize(("class_count", "zeros"), [(1, 0), (2, 0.05), (6, 0.1)])
@databases.exclude_bigquery
def test_random_models_in_sql(db, class_count, zeros):
    spec = generate_unweighted_spec(class_count, class_count, 8, zeros, FEATURE_TYPES)
    model = NaiveBayes.from_spec(nbspec.Spec.from_dict(spec))
    records = generate_random_rows(spec, 0, 60, missing=0)
    column_types = {
        name: "TEXT" if isinstance(x, str) else "DOUBLE PRECISION" for name, x in records[0].items()
    }
    rows = [list(record.values()) for record in records]
    predictions, probabilities = score_in_database(db, model, list(column_types), column_types, rows)
    assert any(predictions)
    for row, prediction, row_probabilities in zip(rows, predictions, probabilities, strict=True):
        if prediction is None:
            assert np.isnan(row_probabilities).all()
            with pytest.raises(nbspec.DataError):
                model.predict([row])
        else:
            assert [prediction] == model.predict([row]).tolist()
            np.testing.assert_allclose(row_probabilities, model.predict_proba([row])[0], atol=1e-9, rtol=0)


def test_tie_predicts_first_class_in_sql(db):
    attributes = [{"type": "bernoulli", "a": p, "b": q} for p, q in [(0.1, 0.3), (0.7, 0.1), (0.3, 0.7)]]
    for classes in ["a", "b"], ["b", "a"]:
        model = NaiveBayes(attributes, [0.5, 0.5], classes)
        assert score_in_database(db, model, ["x"] * 3, {"x": "INTEGER"}, [[1]])[0] == classes[:1]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_expressions_parse(model, dialect):
    for sql in model.predict_sql(COLUMN_NAMES, dialect), *model.predict_proba_sql(COLUMN_NAMES, dialect):
        tree = sqlglot.parse_one(sql, read=dialect.replace("vertica", "postgres"))
        names = {column.name for column in tree.find_all(sqlglot.exp.Column)}
        assert names - {"C"} == set(COLUMN_NAMES)  # "C" is a collation
        assert not tree.find(sqlglot.exp.Select)


def test_default_dialect_is_vertica(model):
    assert model.predict_sql(COLUMN_NAMES) == model.predict_sql(COLUMN_NAMES, "vertica")
    with pytest.raises(nbspec.NbspecError, match="4 columns"):
        model.predict_proba_sql(COLUMN_NAMES[:3])


def test_import_and_export(cli, model, tmp_path):
    text = json.dumps(model.get_attributes(), default=np.ndarray.tolist)
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        (tmp_path / "in.json").write_text(text, encoding)
        cli("import", "in.json", "--columns", ", ".join(COLUMN_NAMES), "-o", "model.yaml")
        assert json.loads(cli("export", "model.yaml", "--to", "verticapy").stdout) == json.loads(text)
    scores = cli("score", "model.yaml", input="age,pclass,survived,sex\n15,2,False,female\n").stdout
    assert scores.splitlines()[1].startswith("C,0.5905592")
    result = cli("import", "-", input=text)
    assert nbspec.loads(result.stdout) == model.to_spec()
    assert "--columns" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{'prior': array([1.])}", "in.json:1:2: this is neither PMML nor JSON"),
        ("", "in.json:1:1: this is neither"),
        ("[" * 100_000, "in.json: this is neither"),
        ('{"nbspec": 1}', "in.json: VerticaPy's get_attributes() has the keys"),
        ('{"attributes": [3], "prior": [1], "classes": ["a"]}', "in.json: attributes[0] must be a mapping"),
        ('{"attributes": [3], "prior": [NaN], "classes": ["a"]}', "in.json: `prior` must"),
    ],
    ids=range(6),
)
def test_import_rejects_invalid_json(cli, tmp_path, content, message):
    (tmp_path / "in.json").write_text(content)
    assert cli("import", "in.json", "-o", "out.yaml", status=1).stderr.startswith(message)
    assert not (tmp_path / "out.yaml").exists()


def test_import_validates_paths_and_options(cli, tmp_path):
    assert "cannot read" in cli("import", "absent.json", status=1).stderr
    (tmp_path / "in.json").write_text("\n<PMML/>")
    assert "also an input" in cli("import", "in.json", "-o", "in.json", status=1).stderr
    assert "PMML names its own" in cli("import", "in.json", "--columns", "a", status=2).stderr


@pytest.mark.parametrize(
    ("feature", "name"),
    [
        ({"number_format": {"unit": "$"}}, "number_format"),
        ({"date": {"since": "start"}}, "date"),
        ({"min_density": 0.01}, "min_density"),
        ({"offset": [0, 1]}, "offset"),
        ({"type": "categorical", "scores": {"a": [0, 1]}}, "scores"),
        (
            {"type": "categorical", "on_missing": "level", "probability": {"": [0.1, 0.2]}},
            "on_missing: level",
        ),
    ],
)
def test_version_2_settings_are_rejected_by_name(feature, name):
    if "type" not in feature:
        feature = feature | {"type": "gaussian", "mean": [0, 1], "variance": [1, 1]}
    spec = nbspec.Spec.from_dict(
        {"nbspec": 2, "classes": [0, 1], "prior": "uniform", "features": {"x": feature}}
    )
    with pytest.raises(nbspec.SpecError, match=f'"x": it has `{name}`'):
        export(spec, "verticapy")
