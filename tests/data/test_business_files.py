"""Workbooks, table directories, non-data rows, pipes and spreadsheet-safe output."""

import datetime
import io
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import nbspec
from nbspec.data.batch import ReadRequest
from nbspec.data.columns import factorize_column, get_cell
from nbspec.data.output import TableWriter
from nbspec.data.sources import Files, iter_batches
from nbspec.errors import ErrorCode
from tests.datasets import MIXED, make_mixed_data, make_spec

pytestmark = pytest.mark.usefixtures("cli")  # it changes to a temporary directory

MODEL_SPEC = make_spec({"x": {"type": "poisson", "rate": [1, 9]}}, classes=["a", "b"], prior=[0.6, 0.4])


def read_rows(path, request=None, account=None, **settings):
    files = Files((path,), settings=settings)
    batches = [parse() for parse in iter_batches(files, request or ReadRequest(all_columns=True), account)]
    return [
        {name: get_cell(column, row) for name, column in batch.columns.items()}
        for batch in batches
        for row in range(len(batch))
    ]


def write_workbook(**rows_by_sheet):
    with xlsxwriter.Workbook("d.xlsx", {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return "d.xlsx"


def test_workbook_matches_in_memory_data():
    columns, account = make_mixed_data(), nbspec.Account()
    total = ["Total", None, sum(filter(None, columns["visits"]))]
    rows = [["Report"], [], list(columns), *zip(*columns.values(), strict=True), [], total]
    path = write_workbook(Notes=[["Exported on Monday"]], Data=rows)
    model = nbspec.loads(MIXED).fit(path, account=account).compile()
    expected = nbspec.loads(MIXED).fit(columns).compile().predict_proba(columns)
    assert model.predict_proba(path) == pytest.approx(expected, abs=1e-13)
    assert account.notes == [
        'd.xlsx: the sheet "Data" is read',
        "d.xlsx: line 65 looks like a total; skipped",
    ]


def test_workbook_cells_keep_their_types():
    path = write_workbook(Data=[["id", "code", "x", "day"], [7, "007", 1.017, datetime.date(2024, 1, 31)]])
    assert read_rows(path, decimal=",") == [{"id": 7, "code": "007", "x": 1.017, "day": "2024-01-31"}]


def test_workbook_with_several_matching_sheets_needs_sheet_setting():
    path = write_workbook(Train=[["x", "y"], [1, "a"]], Test=[["x", "y"], [2, "b"], ["many", "b"]])
    spec = make_spec({"x": "gaussian"}, target="y")
    with pytest.raises(nbspec.DataError, match=r'"Train", "Test" .* `sheet`'):
        spec.fit(path)
    assert spec.fit(Files((path,), settings={"sheet": "train"})).fitted.rows.tolist() == [1]
    with pytest.raises(nbspec.DataError, match=r'd\.xlsx:3: column "x": "many"'):
        spec.fit(Files((path,), settings={"sheet": "Test"}))
    with pytest.raises(nbspec.DataError, match='did you mean "Test"'):
        spec.fit(Files((path,), settings={"sheet": "Tests"}))


@pytest.mark.parametrize(
    "marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize("path", ["lake", "lake/table", "lake/table/data"])
def test_table_format_directory_is_refused(marker, path):
    for name in marker, "data/0.parquet":
        Path("lake/table", name).parent.mkdir(parents=True)
        pq.write_table(pa.table({"x": [1]}), f"lake/table/{name}")
    with pytest.raises(nbspec.DataError, match=r"this is an? (Delta|Hudi|Iceberg) table"):
        read_rows(path)


def test_header_is_first_line_that_names_the_target():
    Path("d.csv").write_text("v1,v2,,,\nham,see you,,,\nspam,win,now,call us,\nham,lunch,,,\n")
    rows = read_rows("d.csv", ReadRequest(all_columns=True, header_hint="v1"))
    assert [row["v1"] for row in rows] == ["ham", "spam", "ham"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (" x | y \n---+---\n 1 | 2\n 3 | 4\n(2 rows)\n\n", "line 5 looks like a row count"),
        (
            "+---+---+\n| x | y |\n+---+---+\n| 1 | 2 |\n| 3 | 4 |\n+---+---+\n",
            "line 6 looks like a separator line",
        ),
        ('"x" "y"\n"a" 1 2\n"b" 3 4\n'.replace(" ", ","), "row name"),
        ("id,x,y\n,Response,Response\n5,1,2\n6,3,4\n", "line 2 looks like column descriptions"),
        ('n,x,y\na,1,2\nb,3,4\nGrand Total,"$4.00",6\n,,\n', "line 4 looks like a total"),
    ],
)
def test_non_data_rows_are_skipped_and_reported(content, note):
    Path("d.csv").write_text(content)
    account = nbspec.Account()
    rows = read_rows("d.csv", ReadRequest(("x", "y")), account)
    assert [int(cell) for row in rows for cell in row.values()] == [1, 2, 3, 4]
    assert note in "".join(account.notes)


@pytest.mark.parametrize("row_count", [6, 5000])
def test_unlabelled_total_is_skipped(row_count):
    Path("d.csv").write_text("n,x,y\n" + "a,1.5,2\n" * row_count + f",{1.5 * row_count},{2 * row_count}\n")
    assert len(read_rows("d.csv")) == row_count


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("brand,x,y\nShell,1,a\nBP,2,b\nTotal,3,a\n", {}),
        ("brand,x\nTotal,1\nBP,2\nTotal,3\n", {}),
        ("brand,x\nShell,1\nBP,2\nTotal,3\n", {"non_data_rows": "keep"}),
        ("n,x\n" + "a,1\n" * 8 + ",2\n", {}),
        ("x,y,z\nunknown,unknown,a\n" + "1,2,a\n" * 8, {}),
        ("x,y\nrare,new\n" + "a,b\n" * 8, {}),
    ],
)
def test_data_rows_that_resemble_non_data_rows_are_kept(content, settings):
    Path("d.csv").write_text(content)
    assert len(read_rows("d.csv", **settings)) == content.count("\n") - 1


def test_other_columns_decide_an_ambiguous_mark():
    Path("d.csv").write_text("x;y;other\n3.200;a;0.5\n")
    fitted = make_spec({"x": "gaussian"}, target="y").fit("d.csv").to_dict()["fitted"]
    assert fitted["features"]["x"]["mean"] == [3.2]


def test_only_rows_of_bare_delimiters_are_empty():
    Path("d.csv").write_text("id,x,y\n1,,\n,,\n,\n2,5,\n,,\n")
    batch = next(iter_batches("d.csv", ReadRequest(("x",))))()
    assert (len(batch), batch.find_empty_rows()) == (4, [1, 2])
    assert batch.select_rows(slice(2, 4)).find_empty_rows() == [0]


@pytest.mark.parametrize(
    ("name", "content"), [("d.csv", "x,y\n1,2\n1,2,3\n3,4\n"), ("d.jsonl", '\n{"x": 1}\n{"x"\n{"x": 3}\n')]
)
def test_malformed_rows_can_be_skipped(name, content):
    Path(name).write_text(content)
    batch = next(iter_batches(name, ReadRequest(("x",), skip_malformed_rows=True)))()
    assert [error.line for error in batch.skipped_row_errors] == [3]
    assert [batch.build_error(row, "").line for row in range(len(batch))] == [2, 4]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('[\n{"x": 1},\n{"x":\n"a"}]', 3),
        ('[{"x": 1},\n{"x": 1}', 2),
        ('[{"x": 1},\n5]', 2),
        ('[{"x": 1}]\n[]', 2),
    ],
)
def test_json_array_error_reports_line(content, line):
    Path("d.json").write_text(content)
    with pytest.raises(nbspec.DataError) as error_info:
        MODEL_SPEC.compile().predict("d.json")
    assert error_info.value.line == line
    assert error_info.value.code in (ErrorCode.MALFORMED_FILE, ErrorCode.INVALID_CELL)


@pytest.mark.parametrize(
    ("text", "is_escaped"),
    [
        *(
            (text, True)
            for text in ["=1", "+1+1", "-2+3", "@SUM(A1)", "-A1", "\t=1", " +cmd|x", "＝1", "-1*2"]
        ),
        *((text, False) for text in ["-1", "+1.5e-3", "-$1,200.00", "-5%", "-", "+", "+/-", "a=b", "1+1"]),
    ],
)
def test_formula_cells_are_escaped(text, is_escaped):
    batch = TableWriter(io.BytesIO(), "csv", ["x"], False).encode_columns([pa.array([text, None])])
    assert batch.escaped_formula_count == is_escaped
    assert bytes(batch.content).startswith(b"'") == is_escaped


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.floats(0, 1)), min_size=1),
    st.sampled_from(["csv", "tsv", "jsonl"]),
)
def test_written_floats_read_back_exactly(rows, file_format):
    writer = TableWriter(io.BytesIO(), file_format, ["x", "p"], False)
    lines = bytes(writer.encode_columns(list(map(pa.array, zip(*rows, strict=True)))).content).splitlines()
    cells = [
        json.loads(line).values() if file_format == "jsonl" else re.split(b"[,\t]", line) for line in lines
    ]
    assert [tuple(map(float, row)) for row in cells] == rows


@given(st.lists(st.sampled_from([None, "0", "1", "y", "", "no", "é"]), min_size=1, max_size=4))
def test_factorized_flags_decode_to_their_cells(cells):
    codes, values = factorize_column(pa.array(cells * 300, pa.string())[1:])
    assert [values[code] for code in codes] == (cells * 300)[1:]


@pytest.mark.parametrize("options", [[], ["--input-format", "jsonl"]])
def test_score_answers_each_json_line_on_a_pipe(options):
    MODEL_SPEC.save("m.yaml")
    command = [sys.executable, "-m", "nbspec", "score", "m.yaml", "--output-format", "jsonl", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        timer = threading.Timer(60, process.kill)
        timer.start()
        try:
            for request, expected in (b"{}\n", "a"), (b'{"x": 9}\n{"x"', "b"), (b": 0}\n", "a"):
                process.stdin.write(request)
                assert json.loads(process.stdout.readline())["prediction"] == expected
        finally:
            timer.cancel()
    assert process.returncode == 0


@pytest.mark.parametrize("line", [b'{"x"', b"null", b"[1]", b'{"x": 1, "x": 2}', b'{"x": "\xff"}', b"{}{}"])
@pytest.mark.parametrize("index", [0, 250])
def test_malformed_json_line_gets_an_error_result(line, index):
    lines = [b'{"id": %d, "x": 9}' % number for number in range(300)]
    lines[index] = line
    Path("d.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    model, account = MODEL_SPEC.compile(), nbspec.Account()
    rows = model.score_table("d.jsonl", keep="id", on_error="blank", account=account).to_pylist()
    assert [row["id"] for row in rows] == [None if number == index else number for number in range(300)]
    assert [bool(row["error"]) for row in rows] == [row["prediction"] is None for row in rows]
    assert rows[index]["error"]
    assert (account.rows, account.invalid_row_count, account.notes) == (300, 1, [])
    with pytest.raises(nbspec.DataError) as error_info:
        model.predict("d.jsonl")
    assert error_info.value.line == index + 1


def test_score_continues_after_a_malformed_line_on_a_pipe():
    MODEL_SPEC.save("m.yaml")
    options = ["--input-format", "jsonl", "--output-format", "jsonl", "--on-error", "blank"]
    command = [sys.executable, "-m", "nbspec", "score", "m.yaml", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        timer = threading.Timer(60, process.kill)
        timer.start()
        try:
            for request, expected in (b"x=9\n", None), (b'{"x": 9}\n', "b"), (b'{"x"\n', None):
                process.stdin.write(request)
                result = json.loads(process.stdout.readline())
                assert (result["prediction"], bool(result["error"])) == (expected, expected is None)
        finally:
            timer.cancel()
    assert process.returncode == 0


@pytest.mark.parametrize("units", ["-,-,-", "kg,-,-", "[-],[-],[-]", "kg,kg,–", "mass,size,-\nkg,-,-"])
def test_units_row_with_dashes_needs_a_setting(units):
    Path("d.csv").write_text(f"x,z,y\n{units}\n" + "1,2,a\n3,4,b\n" * 5, encoding="utf-8")
    with pytest.raises(nbspec.DataError, match="non_data_rows"):
        read_rows("d.csv")
    assert len(read_rows("d.csv", non_data_rows="skip")) == 10


@pytest.mark.parametrize("rows", ["-,-,a\n1,2,a\n", "-,-,-\n1,2,a\n-,-,-\n"])
def test_dashes_that_mark_missing_values_are_data(rows):
    Path("d.csv").write_text(f"x,z,y\n{rows}" + "1,2,a\n3,4,b\n" * 5)
    assert len(read_rows("d.csv")) == 10 + rows.count("\n")


TABLE = "id,x,y\n" + "".join(f"r{index},{index}.5,{'ab'[index % 2]}\n" for index in range(10))


@pytest.mark.parametrize(
    "footer",
    [
        ",50,Total",
        "Total,50,Total",
        "Total for March,50,",
        "All,50,All",
        "Total,50,\nAverage,5,\nMax,9.5,",
        "Total,50,\n,,\nGenerated on Monday,,\nDo not distribute",
    ],
)
def test_total_with_any_label_position_or_footnotes_is_skipped(footer):
    Path("d.csv").write_text(f"{TABLE}{footer}\n")
    assert [row["id"] for row in read_rows("d.csv")] == [f"r{index}" for index in range(10)]


@pytest.mark.parametrize("row", ["All,7,a", "Total Wine,7,", "Average,7,", "r10,,", "r10,50,Total"])
def test_last_row_that_is_not_a_total_is_kept(row):
    Path("d.csv").write_text(f"{TABLE}{row}\n")
    assert len(read_rows("d.csv")) == 11


@pytest.mark.parametrize(
    "content",
    [
        TABLE + "Generated on Monday,,\n",
        TABLE.replace("\n", "\nTotal,50,\n", 1),
        TABLE.replace("\n", "\n,,\n,EUR,flag\n", 1),
    ],
)
def test_possible_non_data_row_needs_a_setting(content):
    Path("d.csv").write_text(content)
    with pytest.raises(nbspec.DataError, match="non_data_rows"):
        read_rows("d.csv")
    assert len(read_rows("d.csv", non_data_rows="skip")) == 10


def test_workbook_errors_are_read_as_in_csv():
    errors = ["#DIV/0!", "#N/A", "#REF!", "#VALUE!"]
    with xlsxwriter.Workbook("d.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        for index, error in enumerate(errors, 1):
            sheet.write_formula(index, 0, "=1/0", None, error)
            sheet.write(index, 1, "a")
    Path("d.csv").write_text("x,y\n" + "".join(f"{error},a\n" for error in errors))
    assert read_rows("d.xlsx") == read_rows("d.csv") == [{"x": error, "y": "a"} for error in errors]
