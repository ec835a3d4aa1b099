"""The generated SQL of every dialect, without a database, and the export command."""

import json

import pytest
import sqlglot
from sqlglot import exp

import nbspec
from nbspec.cli.commands.export import command
from nbspec.export import export
from nbspec.export.sql.dialects import DIALECTS
from tests.random_models import generate_random_spec

SPECIAL_STRINGS = [
    "o'clock",
    'say "hi"',
    "end\\",
    "\\'; --",
    "`tick`",
    "*/ 100%",
    "two\n  lines",
    "cr\r\nlf",
    "цена 价格",
]


def parse_export(spec, dialect, **options):
    """sqlglot has no Vertica dialect; the query uses only syntax that Vertica shares with PostgreSQL."""
    sql = export(nbspec.Spec.from_dict(spec), "sql", dialect=dialect, **{"identifiers": "quoted"} | options)
    [tree] = sqlglot.parse(sql, read=dialect.replace("vertica", "postgres"))
    return tree


def evaluate_string(node):
    """Return the value of a string literal, or of a concatenation of literals."""
    node = node.unnest()
    if isinstance(node, exp.DPipe):
        return evaluate_string(node.this) + evaluate_string(node.expression)
    return chr(int(node.expressions[0].name)) if isinstance(node, exp.Chr) else node.name


@pytest.mark.parametrize("dialect", DIALECTS)
def test_query_parses_for_every_feature_type(dialect):
    spec = generate_random_spec(0, 3, 11, zeros=0.2) | {
        "thresholds": {"c1": 0.3},
        "missing_values": [-1, "absent", 2.5],
    }
    spec["features"]["zip"] = {
        "type": "categorical",
        "probability": {f"z{index}": [0.1, 0.2, 0.3] for index in range(70)},
    }
    tree = parse_export(spec, dialect, table='a."b c"', keep=["id"])
    assert tree.named_selects == ["id", "prediction", "p_c0", "p_c1", "p_c2", "n_unseen"]
    assert ("a", "b c") in {(table.db, table.name) for table in tree.find_all(exp.Table)}


@pytest.mark.parametrize("dialect", ["snowflake", "vertica"])
def test_special_characters_are_escaped_in_parse_only_dialects(dialect):
    features = {
        text: {"type": "categorical", "probability": {text: [0.5, 0.2] * 4 + [1]}} for text in SPECIAL_STRINGS
    }
    spec = {
        "nbspec": 1,
        "name": "\n*/ x\\",
        "classes": SPECIAL_STRINGS,
        "prior": "uniform",
        "features": features,
    }
    tree = parse_export(spec, dialect)
    assert tree.named_selects == ["prediction", *(f"p_{text}" for text in SPECIAL_STRINGS), "n_unseen"]
    assert {column.name for column in tree.find_all(exp.Column) if column.table} == set(SPECIAL_STRINGS)
    expressions_by_alias = {alias.alias: alias.this for alias in tree.find_all(exp.Alias)}
    expressions_by_alias |= {
        field.name: field.expression
        for field in tree.find_all(exp.PropertyEQ)
        if field.expression.args.get("ifs")
    }
    assert [
        evaluate_string(branch.args["true"]) for branch in expressions_by_alias["choice"].args["ifs"]
    ] == SPECIAL_STRINGS
    assert [
        evaluate_string(expressions_by_alias[f"c{index + 1}"].this.args["ifs"][0].this)
        for index in range(len(SPECIAL_STRINGS))
    ] == SPECIAL_STRINGS


def test_spark_query_has_no_variable_substitution():
    feature = {"type": "categorical", "column": "x", "probability": {"${a}": [0.1, 0.2]}}
    spec = {"nbspec": 1, "name": "${b}", "classes": [0, 1], "prior": "uniform", "features": {"${c}": feature}}
    assert "${" not in export(nbspec.Spec.from_dict(spec), "sql", dialect="spark")
    with pytest.raises(nbspec.NbspecError, match="rename"):
        parse_export(spec, "spark", keep=["${d}"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_query_length_is_linear_in_parameter_count(dialect):
    def measure_length(class_count, feature_count):
        spec = generate_random_spec(0, class_count, feature_count) | {"thresholds": 0.5}
        return len(export(nbspec.Spec.from_dict(spec), "sql", dialect=dialect))

    assert measure_length(200, 11) < 4.2 * measure_length(50, 11)
    assert measure_length(3, 440) < 4.4 * measure_length(3, 110)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "postgress"}, 'did you mean "postgres"'),
        ({"keep": ["Prediction"]}, "are the same identifier in sqlite"),
        ({"keep": ["a\0"]}, "does not allow"),
        ({"table": "a..b"}, "empty table or column name"),
        ({"table": '"a'}, "cannot parse the table name"),
        ({"keep": list(map(str, range(2000)))}, "allows 2,000"),
    ],
)
def test_invalid_option_raises_error(models, options, message):
    with pytest.raises(nbspec.NbspecError, match=message):
        export(nbspec.load(models / "titanic.yaml"), "sql", **{"dialect": "sqlite"} | options)


def test_unsupported_features_are_reported_by_name():
    features = {
        "large_weight": {"type": "bernoulli", "probability": [0.1, 0.2], "weight": 1e200},
        "nul": {"type": "categorical", "probability": {"a\0b": [0.1, 0.2]}},
        "words": {"type": "multinomial", "tokens": {}, "probability": {"hello": [0.1, 0.2]}},
    }
    text = json.dumps({"nbspec": 1, "classes": [0, 1], "prior": "uniform", "features": features}, indent=1)
    with pytest.raises(nbspec.SpecError) as raised:
        export(nbspec.loads(text), "sql", dialect="sqlite")
    assert [(problem.path[-1], bool(problem.line)) for problem in raised.value.problems] == [
        (name, True) for name in features
    ]


def test_export_command_passes_sql_options(cli, models):
    path = models / "penguins.yaml"
    result = cli(
        "export", path, "--to", "sql", "--dialect", "duckdb", "--table", "t", "--keep", "a", "--keep", "b"
    )
    assert result.stdout == export(nbspec.load(path), "sql", dialect="duckdb", table="t", keep=["a", "b"])
    assert (
        "empty table or column name"
        in cli("export", path, "--to", "sql", "--dialect", "duckdb", "--table", "", status=1).stderr
    )
    assert "needs a --dialect" in cli("export", path, "--to", "sql", status=2).stderr
    assert "only with --to sql" in cli("export", path, "--to", "json", "--table", "t", status=2).stderr
    assert next(list(option.type.choices) for option in command.params if option.name == "dialect") == [
        *DIALECTS
    ]


def test_snowflake_folds_names_unless_they_are_quoted(models):
    spec = nbspec.load(models / "titanic.yaml")
    query = export(spec, "sql", dialect="snowflake", table='sales."raw".people', keep=["my id"])
    assert all(name in query for name in ('"SALES"."raw"."PEOPLE"', 't."AGE"', 't."my id"', '"PREDICTION"'))
    assert 't."age"' in export(spec, "sql", dialect="snowflake", identifiers="quoted")


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ({"date": {"since": "y", "format": "%Y-%d-%m"}}, {}, "would misread"),
        ({"date": {"since": "y", "format": "%H:%M %z %d/%m/%Y"}}, {}, "a field after"),
        ({"number_format": {"decimal": ","}}, {"dialect": "vertica"}, "decimal comma"),
        ({}, {"toward": 1}, "needs the option `explain`"),
        ({}, {"pdo": 10}, "needs the option `points`"),
        ({}, {"weights_table": "w", "weights_script": True}, "no text feature"),
    ],
)
def test_unsupported_format_or_option_raises_error(feature, options, message):
    features = {"x": {"type": "gaussian", "mean": [0, 1], "variance": [1, 1]} | feature}
    spec = nbspec.Spec.from_dict({"nbspec": 2, "classes": [0, 1], "prior": "uniform", "features": features})
    with pytest.raises(nbspec.NbspecError, match=message):
        export(spec, "sql", **{"dialect": "duckdb"} | options)
