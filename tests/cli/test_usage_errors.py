"""The examples in the help, and common usage errors."""

import json
import re
import shlex
import shutil
import subprocess
from glob import glob
from pathlib import Path

import click
import pytest

from nbspec.cli import main

ATTRIBUTES = json.dumps(
    {
        "attributes": [{"type": "bernoulli", "a": 0.2, "b": 0.7}] * 3,
        "prior": [0.5, 0.5],
        "classes": ["a", "b"],
    }
)
PMML = """<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4"><Header/><DataDictionary>
<DataField name="x" optype="categorical" dataType="string"/>
<DataField name="y" optype="categorical" dataType="string"/>
</DataDictionary><NaiveBayesModel functionName="classification" threshold="0.001">
<MiningSchema><MiningField name="x"/><MiningField name="y" usageType="target"/></MiningSchema>
<BayesInputs><BayesInput fieldName="x"><PairCounts value="p">{0}</PairCounts></BayesInput></BayesInputs>
<BayesOutput fieldName="y">{0}</BayesOutput></NaiveBayesModel></PMML>""".format(
    '<TargetValueCounts><TargetValueCount value="a" count="1"/><TargetValueCount value="b" count="2"/>'
    "</TargetValueCounts>"
)


@pytest.fixture
def files(cli, models):
    shutil.copy(models / "penguins.yaml", "model.yaml")
    shutil.copy(models / "penguins.csv", "train.csv")


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        ("fit train.csv model.yaml", "the spec comes first"),
        ("score train.csv", "`nbspec init` drafts one"),
        ("evaluate train.csv model.yaml", "the spec comes first"),
        ("score model.yaml train.csv -o other.yaml", "name it .csv"),
        ("show model.pkl", "from_sklearn"),
        ("import model.joblib", "from_sklearn"),
        ("train model.yaml train.csv", 'did you mean "fit"?'),
        ("predict model.yaml train.csv", 'did you mean "score"?'),
        ("exprot model.yaml", 'did you mean "export"?'),
        ("export model.yaml --to PostgreSQL", "--to sql --dialect postgres"),
        ("diff main model.yaml", "write main:./model.yaml"),
    ],
)
def test_usage_error_suggests_correct_command(cli, files, call, hint):
    assert hint in cli(*call.split(), status=2).stderr


@pytest.mark.parametrize(
    ("alias", "canonical"), [("JavaScript", "js"), ("SQL --dialect postgresql", "sql --dialect postgres")]
)
def test_format_and_dialect_aliases_are_accepted(cli, files, alias, canonical):
    first, second = (cli("export", "model.yaml", "--to", *name.split()).stdout for name in (alias, canonical))
    assert first == second != ""


def test_export_warns_about_case_folded_identifiers(cli, files):
    def get_export_messages(dialect, key):
        return cli(
            "export", "model.yaml", "--to", "sql", "--dialect", dialect, "--keep", key, "-o", "q.sql"
        ).stderr

    assert 'letter case of "birdID", so' in get_export_messages("postgres", "birdID")
    assert get_export_messages("postgres", "id") == get_export_messages("sqlite", "birdID") == "wrote q.sql\n"


def test_fit_reports_replacing_fit_on_different_rows(cli, files):
    Path("few.csv").write_text("\n".join(Path("train.csv").read_text().splitlines()[::2]))
    assert "replaces" not in cli("fit", "model.yaml", "train.csv").stderr
    assert "replaces a fit on 344 rows; --update" in cli("fit", "model.yaml", "few.csv").stderr
    assert "replaces" not in cli("fit", "model.yaml", "few.csv", "--update").stderr


def test_validate_skips_schema_file(cli, files):
    cli("init", "train.csv", "-t", "species", "-o", "draft.json")
    lines = cli("validate", *sorted(glob("*.json"))).stdout.splitlines()
    assert lines == ["draft.json: valid (not fitted yet)", "nbspec.schema.json: skipped, as it is the schema"]


def test_command_summaries_are_not_truncated(cli):
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize("name", ["", *main.list_commands(click.Context(main)), "git setup"])
def test_help_examples_run(cli, files, require, name):
    header, *rows = Path("train.csv").read_text().splitlines()
    for file in ("test.csv", "march.csv", "new.csv"):
        Path(file).write_text(f"id,{header}\n" + "".join(f"{n},{row}\n" for n, row in enumerate(rows)))
    Path("mislabelled.csv").write_text("\n".join([header, *rows[:3], ""]))
    Path("no-header.tsv").write_text("ham\tsee you, then\nspam\twin a prize\n" * 5)
    Path("models").mkdir()
    for file in ("north.yaml", "models/birds.yaml"):
        shutil.copy("model.yaml", file)
    cli("fit", "model.yaml", "train.csv", "-o", "south.yaml")
    if name in ("diff", "evaluate", "git", "git setup"):
        require(shutil.which("git"), "git")
        for call in (
            "init -qb main",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -qm a",
        ):
            subprocess.run(["git", *call.split()], check=True)
    if name == "import":
        Path("model.pmml").write_text(PMML)
        Path("attributes.json").write_text(ATTRIBUTES)
    examples = re.findall(r"^ +nbspec (.*)", cli(*name.split(), "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        if example.startswith("init"):
            Path("model.yaml").unlink()
        words = shlex.split(example.partition(" > ")[0])
        cli(*(path for word in words for path in (glob(word) if "*" in word else [word])))
