import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbspec
from nbspec.cli import main
from tests.datasets import MIXED, format_csv, make_mixed_data

DATA = make_mixed_data()
FROZEN_SPEC = "nbspec: 1\nclasses: [a, b]\nprior: uniform\nfeatures:\n  x: {type: gaussian, mean: [0, 2], variance: [1, 1]}\n"


@pytest.fixture
def fitted(cli):
    Path("m.yaml").write_text(MIXED)
    Path("d.csv").write_text(format_csv(DATA), "utf-8")
    cli("fit", "m.yaml", "d.csv")
    return nbspec.load("m.yaml")


@pytest.fixture
def score(cli):
    Path("g.yaml").write_text(FROZEN_SPEC)
    return lambda *arguments, **options: cli("score", "g.yaml", *arguments, **options)


def parse_csv(text, **dialect):
    return list(csv.DictReader(io.StringIO(text, newline=""), **dialect))


READERS = {
    "csv": lambda path: parse_csv(path.read_text("utf-8")),
    "csv.gz": lambda path: parse_csv(gzip.decompress(path.read_bytes()).decode()),
    "tsv": lambda path: parse_csv(path.read_text("utf-8"), delimiter="\t"),
    "jsonl": lambda path: list(map(json.loads, path.read_text("utf-8").splitlines())),
    "parquet": lambda path: pq.read_table(path).to_pylist(),
}


@pytest.mark.parametrize("extension", READERS)
def test_scores_match_python_bitwise(cli, fitted, extension):
    cli("score", "m.yaml", "d.csv", "d.csv", "--keep", "city", "-o", f"out.{extension}")
    rows, model = READERS[extension](Path(f"out.{extension}")), fitted.compile()
    assert list(rows[0]) == ["city", "prediction", "p_c0", "p_c1", "p_c2"]
    assert [row["city"] or None for row in rows] == DATA["city"] * 2
    assert [row["prediction"] for row in rows] == model.predict(DATA).tolist() * 2
    assert [[float(row[f"p_c{c}"]) for c in range(3)] for row in rows] == model.predict_proba(
        "d.csv"
    ).tolist() * 2


@pytest.mark.parametrize("extension", READERS)
def test_empty_input_gives_empty_table(score, extension):
    score("-o", f"out.{extension}", input="x\n")
    assert READERS[extension](Path(f"out.{extension}")) == []


def test_kept_cells_are_unchanged(score):
    kept = ["007", " 1.50 ", 'a "b", c', "two\r\nlines", "NA", "", "TRUE", "1e3"]
    output = score(
        "--keep", "id", "--keep", "x", input=format_csv({"id": kept, "x": ["1.0"] * 8}, lineterminator="\r\n")
    )
    assert [(row["id"], row["x"]) for row in parse_csv(output.stdout_bytes.decode())] == [
        (cell, "1.0") for cell in kept
    ]


@pytest.mark.parametrize(("header", "keep"), [("X", "X"), ("x", "X"), (" X", "x")])
def test_feature_column_can_be_kept_under_name_variant(score, header, keep):
    assert score("--keep", keep, input=f"{header}\n1\n").stdout == f"{keep},prediction,p_a,p_b\n1,a,0.5,0.5\n"


def test_kept_columns_keep_their_types(score):
    source = pa.table(
        {"x": [1.0], "day": [datetime.date(2020, 1, 2)], "tags": [["a"]], "n": pa.array([7], pa.int8())}
    )
    pq.write_table(source, "d.parquet")
    keep = ["--keep", "day", "--keep", "tags", "--keep", "n"]
    score("d.parquet", *keep, "-o", "out.parquet")
    assert pq.read_table("out.parquet").select(["day", "tags", "n"]) == source.drop_columns("x")
    assert score("--input-format", "parquet", *keep, input=Path("d.parquet").read_bytes()).stdout.endswith(
        '2020-01-02,"[""a""]",7,a,0.5,0.5\n'
    )
    lines = [{"x": 1, "id": id} for id in (1, "007", None, 2**70, {"a": [1.5]}, 1.0)]
    output = score(
        "--input-format=jsonl", "--output-format=jsonl", "--keep=id", input="\n".join(map(json.dumps, lines))
    )
    assert repr([json.loads(line)["id"] for line in output.stdout.splitlines()]) == repr(
        [line["id"] for line in lines]
    )


@pytest.mark.parametrize("output_format", ["csv", "jsonl"])
def test_kept_json_numbers_keep_their_digits(score, output_format):
    ids = ["1.5"] * 300 + ["9007199254740993", "12345678901", "1.0"]
    data = "".join(f'{{"x": 1, "id": {id}}}\n' for id in ids)
    lines = score(
        "--input-format=jsonl", f"--output-format={output_format}", "--keep=id", input=data
    ).stdout.splitlines()
    assert [line.split(",")[0].split()[-1] for line in lines[-3:]] == ids[-3:]


def test_parquet_output_never_retypes_a_kept_column(score):
    pq.write_table(pa.table({"x": [1.0], "id": [5]}), "a.parquet")
    Path("b.csv").write_text("x,id\n1,007\n")
    assert (
        "changes from int64 to string"
        in score("a.parquet", "b.csv", "--keep=id", "-o", "o.parquet", status=1).stderr
    )


def test_partitioned_directory_provides_partition_columns(cli):
    pq.write_to_dataset(
        pa.table({"x": [1.0, 2, 3, 5], "y": [2, 2, 10, 10], "c": ["7", "a b"] * 2}), "d", ["y", "c"]
    )
    fitted = (
        nbspec.loads("nbspec: 1\ntarget: y\nfeatures: {x: gaussian, c: categorical}")
        .fit("d")
        .to_dict()["fitted"]
    )
    assert (fitted["classes"], list(fitted["features"]["c"]["counts"])) == ([2, 10], ["7", "a b"])


def test_spreadsheet_formulas_are_escaped(score):
    cells = ["=1+1", "@SUM(A1)", "-2+cmd|x", "+a!b", "-5", "+44 20", "-", "a=b"]
    data = format_csv({"=id": cells, "x": [-1] * 8})
    escaped = score("--keep", "=id", input=data)
    assert [row["'=id"] for row in parse_csv(escaped.stdout)] == [f"'{cell}" for cell in cells[:4]] + cells[
        4:
    ]
    assert "5 cells that a spreadsheet would run" in escaped.stderr
    assert [row["=id"] for row in parse_csv(score("--keep", "=id", "--verbatim", input=data).stdout)] == cells
    assert "'" not in score("--keep", "=id", "--output-format", "jsonl", input=data).stdout


def test_invalid_row_stops_run_or_is_left_blank(score):
    data = "id,x\n1,1\n2,one\n3,1e200\n4,\n"
    assert score(input=data, status=1).stderr.startswith('<stdin>:3: column "x": "one" is not a number')
    result = score("--on-error", "blank", input=data)
    rows = parse_csv(result.stdout)
    assert [(row["prediction"], row["p_a"]) for row in rows] == [
        ("a", "0.5"),
        ("", ""),
        ("", ""),
        ("a", "0.5"),
    ]
    assert [row["error"][:10] for row in rows] == ["", 'column "x"', "no class i", ""]
    assert "2 rows left blank" in result.stderr
    assert 'missing: "x" 1\n' in result.stderr


def test_run_summary_reports_missing_unseen_and_normalized_values(cli, fitted):
    data = make_mixed_data(row_count=4, missing_rate=0) | {"city": ["graz", "Bern", "Bern", None]}
    lines = cli("score", "m.yaml", input=format_csv(data)).stderr.splitlines()
    assert lines == [
        'missing: "city" 1',
        'unseen: "city" 2 ("Bern")',
        'note: "city": read "graz" as "Graz"',
        "4 rows read and scored",
    ]


def test_options_override_the_input_keys(score):
    Path("g.yaml").write_text(FROZEN_SPEC + "input: {delimiter: '|', skip_rows: 5}\n")
    options = [
        "--delimiter",
        "tab",
        "--skip-rows",
        "0",
        "--column-names",
        "id,x",
        "--decimal",
        ",",
        "--quote",
        "none",
    ]
    assert score(*options, "--encoding", "cp1252", input='"é\t1,000\n'.encode("cp1252")).stdout.endswith(
        "a,0.5,0.5\n"
    )


def test_validate_reports_each_invalid_spec(cli, fitted):
    Path("new.yaml").write_text(MIXED)
    Path("stale.yaml").write_text(fitted.dumps().replace("[30, 50]", "[30]", 1))
    Path("wrong.yaml").write_text(
        FROZEN_SPEC
        + "examples:\n- {row: {x: 3}, prediction: a}\n- {row: {}, prediction: a, min_probability: 0.6}\n"
    )
    Path("sums.yaml").write_text(FROZEN_SPEC + "  c: {type: categorical, probability: {u: [1, 0.5]}}\n")
    assert 'sum to 0.5 for class "b"' in cli("validate", "m.yaml", "new.yaml", "sums.yaml").stderr
    result = cli("validate", "stale.yaml", "wrong.yaml", "absent.yaml", "m.yaml", status=1)
    assert [line.split(" ")[0] for line in result.stderr.splitlines()] == [
        "stale.yaml:9:3:",
        "wrong.yaml:7:29:",
        "wrong.yaml:8:45:",
        "absent.yaml:",
    ]
    assert result.stdout.startswith("m.yaml: valid")


def test_output_extension_selects_syntax(cli, fitted):
    cli("fit", "m.yaml", "d.csv", "-o", "m.json")
    assert json.loads(Path("m.json").read_text("utf-8")) == fitted.to_dict()
    assert nbspec.loads(cli("export", "m.json", "--to", "yaml").stdout) == fitted
    assert json.loads(cli("export", "m.yaml", "--to", "json", "--frozen").stdout) == fitted.freeze().to_dict()


def test_schema_prints_the_file(cli):
    assert cli("schema").stdout == (Path(__file__).parents[2] / "schema/nbspec.schema.json").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    "arguments", [["score"], ["scores"], ["export", "m.yaml"], ["score", "m.yaml", "--delimiter", "ab"]]
)
def test_usage_error_exits_with_status_2(cli, arguments):
    assert "Usage" in cli(*arguments, status=2).stderr


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_help_has_an_example(cli, name):
    assert "nbspec " + name in cli(name, "--help").stdout.partition("Example")[2]


def test_startup_imports_only_required_modules(models):
    code = f"""
import sys, nbspec
from nbspec.cli import main
main(["--help"], standalone_mode=False)
assert not {{"numpy", "pyarrow", "jsonschema"}} & set(sys.modules)
model = nbspec.load({str(models / "iris.json")!r}).compile()
model.predict([[1.0, 2.0, 3.0, 4.0]]), model.predict_one({{}})
assert not {{"pyarrow", "pandas", "scipy", "sklearn", "onnx"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""
