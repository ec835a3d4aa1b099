"""No command replaces a file with one of another kind."""

import shutil
from pathlib import Path

import pytest

import nbspec

COMMANDS = {
    "spec": ["fit", "m.yaml", "d.csv", "-o"],
    "draft": ["init", "d.csv", "--target", "y", "--force", "-o"],
    "merge": ["merge", "m.yaml", "n.yaml", "-o"],
    "import": ["import", "m.pmml", "-o"],
    "frozen": ["export", "m.yaml", "--to", "json", "--frozen", "-o"],
    "scores": ["score", "m.yaml", "d.csv", "-o"],
    "html": ["show", "m.yaml", "--html"],
    "sql": ["export", "m.yaml", "--to", "sql", "--dialect", "sqlite", "-o"],
    **{name: ["export", "m.yaml", "--to", name, "-o"] for name in ("c", "js", "onnx", "pmml", "verticapy")},
}
SPEC_WRITERS = {"spec", "draft", "merge", "import", "frozen"}
PMML = """<PMML version="4.3"><DataDictionary><DataField name="x" optype="continuous" dataType="double"/>
<DataField name="y" optype="categorical" dataType="string"/></DataDictionary>
<NaiveBayesModel functionName="classification" threshold="0">
<MiningSchema><MiningField name="x"/><MiningField name="y" usageType="target"/></MiningSchema><BayesInputs><BayesInput fieldName="x"><TargetValueStats>
<TargetValueStat value="a"><GaussianDistribution mean="0" variance="1"/></TargetValueStat>
<TargetValueStat value="b"><GaussianDistribution mean="8" variance="1"/></TargetValueStat>
</TargetValueStats></BayesInput></BayesInputs><BayesOutput fieldName="y"><TargetValueCounts>
<TargetValueCount value="a" count="9"/><TargetValueCount value="b" count="1"/>
</TargetValueCounts></BayesOutput></NaiveBayesModel></PMML>"""


@pytest.fixture(autouse=True)
def working_directory(cli):
    Path("m.yaml").write_text("# A comment.\nnbspec: 1\ntarget: y\nfeatures: {x: gaussian}\n")
    Path("m.pmml").write_text(PMML)
    Path("d.csv").write_text("x,y\n" + "1.5,a\n2.5,a\n4.5,b\n6.5,b\n" * 5)
    cli("fit", "m.yaml", "-o", "n.yaml", input="x,y\n7,a\n8,b\n")
    cli("fit", "m.yaml", "d.csv")


def assert_refused(cli, name, path):
    before = Path(path).read_bytes()
    assert "not replaced" in cli(*COMMANDS[name], path, status=1).stderr, (name, path)
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("name", COMMANDS)
def test_command_replaces_only_same_kind(cli, name):
    for _ in range(2):
        cli(*COMMANDS[name], "output")
    other_name = "sql" if name in SPEC_WRITERS else "spec"
    assert_refused(cli, other_name, "output")
    shutil.copy("d.csv", "train.csv")
    Path("notes.txt").write_text("keep")
    Path("compose.yaml").write_text("services: {}\n")
    Path("README.md").write_text("# Usage\n\nWrite this:\n\n```\nnbspec: 1\n```\n")
    for path in "README.md", "train.csv", "notes.txt", *["compose.yaml"] * (name != "scores"):
        assert_refused(cli, name, path)


@pytest.mark.parametrize("name", ["import", "frozen", "html", "sql"])
def test_unrelated_spec_is_not_replaced(cli, name):
    Path("other.yaml").write_text("nbspec: 1\ntarget: churn\nfeatures: {plan: categorical}\n")
    assert_refused(cli, name, "other.yaml")


def test_frozen_export_does_not_replace_counts(cli):
    assert_refused(cli, "frozen", "n.yaml")


@pytest.mark.parametrize("output", ["s.csv", "s.tsv.gz", "s.jsonl", "s.parquet"])
def test_scores_replace_scores_in_every_format(cli, output):
    for options in [], ["--keep", "y", "--top", "1"], []:
        cli(*COMMANDS["scores"], output, *options)


def test_save_replaces_only_a_spec():
    spec, before = nbspec.load("m.yaml"), Path("d.csv").read_bytes()
    Path("d.json").write_text('[{"x": 1}]')
    for path in "d.csv", "d.json", "m.pmml":
        with pytest.raises(nbspec.NbspecError, match="not replaced"):
            spec.save(path)
    assert Path("d.csv").read_bytes() == before
    Path("empty").touch()
    for path in "n.yaml", "empty", "empty", "n.json", "n.json":
        spec.save(path)
        assert nbspec.load(path).to_dict() == spec.to_dict()


def test_export_keeps_a_spec_that_shares_few_features(cli):
    Path("other.yaml").write_text(
        "nbspec: 1\ntarget: y\nfeatures: {x: gaussian, z: {type: gaussian, column: x}}\n"
    )
    cli("fit", "other.yaml", "d.csv")
    assert "not replaced" in cli("export", "m.yaml", "--to", "yaml", "-o", "other.yaml", status=1).stderr


def test_scores_keep_data_with_a_prediction_column(cli):
    Path("study.csv").write_text("id,prediction,p_value,points\n1,2,0.03,4\n")
    assert_refused(cli, "scores", "study.csv")
