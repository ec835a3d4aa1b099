import json
from pathlib import Path

import pytest

SPEC = "nbspec: 1\ntarget: t\nfeatures: {a: categorical}\n"
ROWS = "a,t\n" + "u,x\n" * 5 + "v,y\n" * 4 + "u,y\n"


@pytest.fixture
def fitted_paths(cli):
    Path("m.yaml").write_text(SPEC)
    Path("d.csv").write_text(ROWS)
    cli("fit", "m.yaml", "d.csv")
    return "m.yaml", "d.csv"


def test_json_output(cli, fitted_paths):
    value = json.loads(cli("evaluate", *fitted_paths, "--json", "--require", "rows>=10").stdout)
    assert (value["rows"], value["accuracy"], value["classes"]) == (10, 0.9, ["x", "y"])
    assert str(value["confusion"]) == "[[5, 0], [1, 4]]"
    assert value["requirements"] == [{"requirement": "rows>=10", "value": 10, "limit": 10, "met": True}]


def test_text_output(cli, fitted_paths):
    lines = [line.split() for line in cli("evaluate", *fitted_paths).stdout.splitlines()]
    assert ["accuracy", "0.9000", "0.5000"] in lines
    assert ["y", "1.0000", "0.8000", "0.8889", "5"] in lines
    assert lines[-1] == ["y", "1", "4"]


def test_many_classes_print_top_confusions(cli):
    Path("m.yaml").write_text(SPEC)
    rows = "a,t\n" + "".join(f"v{index},c{index}\n" * 3 for index in range(50)) + "v1,c2\nv1,c2\nv3,\x1b[2J\n"
    cli("fit", "m.yaml", "-", input=rows)
    text = cli("evaluate", "m.yaml", input=rows).stdout
    assert text.splitlines()[-2].split() == ["c1", "as", "c2", "3"]
    assert "\x1b" not in text


@pytest.mark.parametrize("folds", [(), ("--folds", 4, "--seed", 3)])
def test_stdin_and_other_dialects_give_same_output(cli, models, folds):
    spec, data = models / "penguins.yaml", models / "penguins.csv"
    before = spec.read_bytes()
    expected = cli("evaluate", spec, data, "--json", *folds).stdout
    for text in (data.read_text(), data.read_text().replace(",", ";").replace(".", ",")):
        assert cli("evaluate", spec, "-", "--json", *folds, input=text).stdout == expected
    assert spec.read_bytes() == before


@pytest.mark.parametrize("folds", [(), ("--folds", 2)])
def test_invalid_cell_error_reports_location(cli, models, folds):
    text = (models / "penguins.csv").read_text().replace("39.5", "long", 1)
    result = cli("evaluate", models / "penguins.yaml", *folds, input=text, status=1)
    assert result.stderr.startswith('<stdin>:3: column "bill_length_mm": "long"')
    assert not result.stdout


def test_weights_are_read_from_column(cli):
    Path("m.yaml").write_text(SPEC + "sample_weight: w\n")
    rows = "a,t,w\nu,x,3\nv,y,4\nu,y,1\nu,other,0\n"
    cli("fit", "m.yaml", "-", input=rows)
    value = json.loads(cli("evaluate", "m.yaml", "--json", input=rows).stdout)
    assert (value["rows"], value["weight"], value["accuracy"]) == (3, 8, 7 / 8)


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("accuracy>=0.9", 0),
        ("accuracy>0.9", 1),
        (" Accuracy >= 90% ", 0),
        ("accuracy<=.89", 1),
        ("log-loss<baseline", 0),
        ("roc_auc<baseline", 1),
        ("recall[y]>=0.8", 0),
        ("precision[x]>0.9", 1),
        ("precision[y]>baseline", 1),
    ],
)
def test_requirement_sets_exit_status(cli, fitted_paths, condition, status):
    result = cli("evaluate", *fitted_paths, "--require", "coverage>=1", "--require", condition, status=status)
    assert ("not met" in result.stderr) == bool(status)
    assert "balanced accuracy" in result.stdout


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("accuracy", "in quotes"),
        ("acuracy>0.5", 'did you mean "accuracy"'),
        ("accuracy<=90", "0.9 or 90%"),
        ("recall>0.5", "needs a class"),
        ("accuracy[x]>0.5", "takes no class"),
        ("recall[z]>0.5", "unknown class"),
        ("log_loss<1e999", "finite"),
    ],
)
def test_invalid_requirement_is_usage_error(cli, fitted_paths, condition, message):
    assert message in cli("evaluate", *fitted_paths, "--require", condition, status=2).stderr


def test_empty_data_and_missing_target_fail(cli, fitted_paths, models):
    assert "nothing to measure" in cli("evaluate", "m.yaml", input="a,t\n", status=1).stderr
    assert "add `target" in cli("evaluate", models / "titanic.yaml", "d.csv", status=1).stderr
