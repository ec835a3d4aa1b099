"""The validation of `export`'s arguments, in Python and in the command."""

import os
import subprocess
import sys

import pytest

import nbspec
from nbspec.cli.commands.export import command
from nbspec.export import export
from nbspec.export.registry import FORMATS


@pytest.fixture(scope="module")
def spec(models):
    return nbspec.load(models / "titanic.yaml")


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("sql", {}, 'to="sql" needs a `dialect`: "sqlite", "duckdb"'),
        ("sql", {"dialect": "postgress"}, 'unknown `dialect` "postgress"; did you mean "postgres"?'),
        ("sql", {"dialect": "oracle"}, 'unknown `dialect` "oracle"; choose from "sqlite"'),
        ("sql", {"dialect": None}, "`dialect` must be a string, got null"),
        ("sql", {"dialect": "sqlite", "table": 3}, "`table` must be a string, got 3"),
        ("sql", {"dialect": "sqlite", "keep": ["id", 3]}, "`keep` must be a column name or a list"),
        ("sql", {"dialect": "sqlite", "keep": 3}, "`keep` must be a column name or a list"),
        ("sql", {"dialet": "sqlite"}, 'to="sql" has no option `dialet`; did you mean "dialect"?'),
        ("json", {"indent": 2}, 'to="json" has no option `indent`; its options are "frozen"'),
        ("json", {"frozen": "false"}, '`frozen` must be True or False, got "false"'),
        ("c", {"prefix": "a"}, 'to="c" has no option `prefix`'),
        ("onnx", {"frozen": True}, '`frozen` is valid only with to="json" or to="yaml"'),
        ("PostgreSQL", {}, 'is a SQL dialect, not a format; use to="sql", dialect="postgres"'),
        ("shared", {}, 'unknown format "shared"; choose from "c", "js"'),
        (["c"], {}, 'unknown format ["c"]'),
    ],
)
def test_invalid_argument_raises_nbspec_error(spec, to, options, message):
    with pytest.raises(nbspec.NbspecError) as exception_info:
        export(spec, to, **options)
    assert message in str(exception_info.value)
    assert exception_info.value.code == "invalid_option"
    assert "--" not in str(exception_info.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to sql", '--to sql needs a --dialect: "sqlite", "duckdb"'),
        ("--to sql --dialect postgress", 'unknown --dialect "postgress"; did you mean "postgres"?'),
        ("--to onnx --frozen", "--frozen is valid only with --to json or --to yaml"),
        ("--to mariadb", "use --to sql --dialect mysql"),
        ("--to xml", 'unknown format "xml"; choose from "c", "js"'),
        ("", "pmml"),
    ],
)
def test_invalid_command_option_is_usage_error(cli, models, arguments, message):
    assert message in cli("export", models / "titanic.yaml", *arguments.split(), status=2).stderr


def test_first_argument_must_be_spec(spec, models):
    for argument, message in [
        (spec.compile(), "got Model; pass the spec"),
        (spec.to_dict(), "got dict; convert it with nbspec.Spec.from_dict"),
        (models / "titanic.yaml", "read the file with nbspec.load"),
        ("titanic.yaml", "got str; read the file with nbspec.load"),
        (None, "got NoneType"),
    ]:
        with pytest.raises(nbspec.NbspecError, match=f"`spec` must be a Spec, .*{message}"):
            export(argument, "json")


def test_aliases_and_letter_case_are_accepted(spec):
    assert export(spec, "JavaScript") == export(spec, "js")
    assert export(spec, "yml") == export(spec, "yaml")
    assert export(spec, "SQL", dialect="PostgreSQL") == export(spec, "sql", dialect="postgres")


def test_keep_accepts_one_name_or_any_iterable(spec):
    queries = {export(spec, "sql", dialect="sqlite", keep=keep) for keep in ("id", ["id"], iter(["id"]))}
    assert len(queries) == 1
    assert "`id`" in queries.pop()


@pytest.mark.parametrize("to", sorted(FORMATS.keys() - {"scorecard"}))
def test_is_binary_matches_result_type(spec, to):
    content = export(spec, to, **({"dialect": "sqlite"} if to == "sql" else {}))
    assert type(content) is (bytes if FORMATS[to].is_binary else str)


def test_command_has_every_registered_option():
    registered_names = {name for export_format in FORMATS.values() for name in export_format.option_fields}
    assert {parameter.name for parameter in command.params} == {"path", "to", "output", *registered_names}


def test_help_lists_formats_and_dialects(cli):
    help_text = cli("export", "--help").stdout
    assert "|".join(FORMATS) in help_text
    assert "sqlite|duckdb|postgres|" in help_text


def test_importing_command_loads_no_exporter():
    program = "import sys, nbspec.cli.commands.export; print('numpy' in sys.modules, 'onnx' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"False"] * 2


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_binary_format_is_not_written_to_terminal(models):
    controller, terminal = os.openpty()
    arguments = [sys.executable, "-m", "nbspec", "export", models / "titanic.yaml", "--to", "onnx"]
    try:
        result = subprocess.run(
            arguments, stdout=terminal, stderr=subprocess.PIPE, text=True, cwd=models.parent, timeout=60
        )
    finally:
        os.close(terminal)
        os.close(controller)
    assert result.returncode == 2
    assert "add -o model.onnx" in result.stderr
