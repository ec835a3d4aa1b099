"""A file gives the same result as its well-formed equivalent, or an error that names the cause."""

import bz2
import csv
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from nbspec.data import delimited, json_lines, text_stream
from nbspec.data.batch import ReadRequest
from nbspec.data.sources import Files, iter_batches
from tests.datasets import MIXED, format_csv, make_mixed_data, make_spec, to_records

COLUMNS = make_mixed_data()
CLEAN_CSV = format_csv(COLUMNS)
SPEC = nbspec.loads(nbspec.loads(MIXED).fit(COLUMNS).dumps())
HEADER, BODY = CLEAN_CSV.split("\n", 1)
JSON_LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in to_records(COLUMNS)) + "\n"


def map_cells(transform):
    return {name: [transform(cell) for cell in column] for name, column in COLUMNS.items()}


def format_with_decimal_commas(delimiter):
    return format_csv(
        map_cells(lambda c: str(c).replace(".", ",") if isinstance(c, float) else c), delimiter=delimiter
    )


FILE_VARIANTS = {
    "byte-order mark.csv": "\ufeff" + format_csv(COLUMNS, quoting=csv.QUOTE_ALL),
    "CRLF.csv": format_csv(COLUMNS, lineterminator="\r\n"),
    "CR.csv": format_csv(COLUMNS, lineterminator="\r"),
    "no last line break.csv": CLEAN_CSV.rstrip(),
    "blank lines.csv": "\n \n" + CLEAN_CSV.replace("\n", "\n\n  \n") + ",,\n",
    "doubled CR.csv": format_csv(COLUMNS, lineterminator="\r\r\n"),
    "trailing delimiter on rows.csv": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter on header.csv": f"{HEADER},\n{BODY}",
    "key case that changes.jsonl": JSON_LINES[:5000] + JSON_LINES[5000:].replace('"city"', '"CITY"'),
    "semicolons.csv": format_csv(COLUMNS, delimiter=";"),
    "pipes.txt": format_csv(COLUMNS, delimiter="|"),
    "tabs.csv": format_csv(COLUMNS, delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None),
    "quoted tabs.tsv": format_csv(COLUMNS, delimiter="\t", quoting=csv.QUOTE_NONNUMERIC),
    "titles.csv": f'sep=,\nlabel\nReport on "height, by city\n,,,,,,,,,,,\n\n{CLEAN_CSV}',
    "header case.csv": f" {HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "extra columns.csv": format_csv(
        {"x\ny": ["a\r\nb"] * 60, "": [1] * 60} | dict(reversed(COLUMNS.items()))
    ),
    "spaces.csv": re.sub(
        '","',
        '" , "',
        format_csv(map_cells(lambda c: f" {'' if c is None else c}\xa0"), quoting=csv.QUOTE_ALL),
    ),
    "boolean words.csv": format_csv(
        map_cells(
            lambda c: ("Yes" if c else "F") if isinstance(c, bool) else float(c) if isinstance(c, int) else c
        )
    ),
    "decimal commas.csv": format_with_decimal_commas(";"),
    "quoted decimal commas.csv": format_with_decimal_commas(","),
    "gzip.csv.gz": gzip.compress(CLEAN_CSV.encode()),
    "multi-member gzip.csv": gzip.compress(CLEAN_CSV[:99].encode()) + gzip.compress(CLEAN_CSV[99:].encode()),
    "byte-order mark and CRLF.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "CR.jsonl": JSON_LINES.replace("\n", "\r"),
    "key case.ndjson": JSON_LINES.replace('"city"', '"City "'),
    "numbers as text.jsonl": re.sub(r'("height": )(1[67][\d.]+)', r'\1"\2"', JSON_LINES),
    "array.json": json.dumps(to_records(COLUMNS)),
    "indented array.json": "\ufeff\n" + json.dumps(to_records(COLUMNS), indent=2, ensure_ascii=False) + "\n",
    "json without an extension": JSON_LINES,
    "separator line and row count.csv": f"{HEADER}\n{re.sub('[^,]', '-', HEADER)}\n{BODY}\n(60 rows affected)\n",
    "qualtrics.csv": f"{HEADER}\n"
    + "Why?," * 11
    + "How?\n"
    + ",".join(['"{""ImportId"":""Q""}"'] * 12)
    + f"\n{BODY}",
    "orange.tab": format_csv(COLUMNS, delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None).replace(
        "\n", "\n" + "c\t" * 11 + "d\n" + "\t" * 11 + "class\n", 1
    ),
    "trailing separator rows.csv": CLEAN_CSV + ("," * 11 + "\n") * 200,
    "row names.csv": f"{HEADER}\n" + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.splitlines(), 1)),
    "gzip.jsonl.gz": gzip.compress(JSON_LINES.encode()),
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="d.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


@pytest.fixture(params=[None, 64], ids=["one batch", "small batches"])
def batch_bytes(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(delimited, "compute_batch_bytes", lambda column_count: request.param)
        monkeypatch.setattr(delimited, "_LOOKAHEAD_BYTES", 128)
        monkeypatch.setattr(json_lines, "BATCH_BYTES", 600)
        monkeypatch.setattr(json_lines, "_SAMPLE_ROWS", 2)


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_matches_clean_file(write_file, batch_bytes, name):
    path = write_file(FILE_VARIANTS[name], name)
    assert SPEC.fit(path).dumps() == SPEC.dumps()
    assert SPEC.compile().predict_proba(path) == pytest.approx(
        SPEC.compile().predict_proba(COLUMNS), abs=1e-13
    )


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN_CSV.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (BODY, {"column_names": list(COLUMNS)}),
        (CLEAN_CSV, {"column_names": list(reversed(COLUMNS))}),
        ("title\n\n" + BODY, {"column_names": list(COLUMNS), "skip_rows": 2}),
        (format_csv(COLUMNS, delimiter=" ", quotechar="'"), {"delimiter": " ", "quote": "'"}),
        (format_with_decimal_commas("|"), {"decimal": ","}),
        (format_csv(COLUMNS, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"), {"escape": "\\"}),
        (f"{HEADER}\ncm,euros{',' * 10}\n{BODY}", {"non_data_rows": "skip"}),
        (CLEAN_CSV, {"non_data_rows": "skip", "row_names": True}),
        (f"{HEADER}\n" + "".join(f"r,{row}\n" for row in BODY.splitlines()), {"row_names": True}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_input_settings_match_clean_file(write_file, batch_bytes, content, settings):
    assert SPEC.fit(Files((str(write_file(content)),), None, settings)).dumps() == SPEC.dumps()


VALID_ROWS = "x,c,y\n" + '1,"two\nlines",a\n\n' * 10  # the next line is 32


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (VALID_ROWS + "2,b,c,d\n", ":32: this row has 4 cells, but the file has 3 columns"),
        (VALID_ROWS + "2,b", ":32: this row has 2 cells"),
        (VALID_ROWS + '2,b,"c\n3,b,c\n', ":32: a quote that opens on this line is never closed"),
        (
            VALID_ROWS + '2,b,"c\n3,b,"c\n',
            ":32: a quote that opens on this line is not closed where its cell ends",
        ),
        (VALID_ROWS + "two,b,c\n", ':32: column "x": "two" is not a number; .* `missing_values`'),
        ((VALID_ROWS + "two,b,c\n").replace("\n", "\r"), ':32: column "x"'),
        (VALID_ROWS + "x,c,y\n", ":32: this line repeats the header"),
        (VALID_ROWS + '"X","C","Y"\n', ":32: this line repeats the header"),
        (bz2.compress(b"x"), ": only gzip is read"),
        ((VALID_ROWS + "2,é,c\n").encode("cp1252"), ":32: this is not UTF-8 text; set `encoding`"),
        (VALID_ROWS.encode("utf-16"), ":1: this is not UTF-8 text; set `encoding`"),
        (VALID_ROWS.encode("utf-16-le"), ":1: this is not UTF-8 text; set `encoding`"),
        ("x;c;y\n1,234;b;c\n", ':2: column "x": "1,234" may have .* `decimal: ","`'),
        ("x;c;y\n1,5;b;c\n1.234;b;c\n", ':3: column "x": "1.234" .* `decimal`'),
        ("x;c;y\n950;b;c\n1.200;b;c\n", ':3: column "x": "1.200" may have .* `decimal: "."`'),
        ("x;c;y\n3.200;b;c\n", ':2: column "x": "3.200" may have .* `number_format'),
        ("x\tc\ty\n3.200\tb\tc\n", ':2: column "x": "3.200" may have'),
        ("x;c;y;p;q\n3.200;b;c;0,5;0.5\n", ':2: column "x": "3.200" may have'),
        ('x,c,y\n1,"say \\"a\\", b",c\n', ":2: a quote .* backslash .* `escape"),
        (
            '"x","c","y"\n"1",9,"b",\n"2",8,"b",\n',
            ":2: this row has 4 cells, but the header has 3.*`row_names",
        ),
        (
            "x,c,y\ncm,Which plan?,Did you cancel?\n" + "1,a,b\n" * 9,
            ":2: line 2 looks like .*`non_data_rows`",
        ),
        ("c,x,y\na,1,b\nb,4,b\nTotal,2.5,\n", ":4: line 4 looks like a total.*`non_data_rows`"),
        ("x,c,x,y\n1,b,2,c\n", ':1: column "x": it appears more than once, as columns 1 and 3'),
        ("x,cc,y\n1,b,c\n", ':1: column "c": not in the data'),
        ("1,b,d\n", ":1: .* `column_names`"),
        ('{"x": 1}\n', ":1: .* looks like JSON"),
        ("", ": the file is empty"),
        (b"PK\x03\x04", ": this is a spreadsheet"),
        (b"ARROW1\0\0", ": this is a Feather file"),
        (gzip.compress(VALID_ROWS.encode())[:-9], ": the gzip data is damaged"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_malformed_csv_error_reports_line(write_file, batch_bytes, content, expected):
    with pytest.raises(nbspec.DataError, match=r"d\.csv" + expected):
        make_spec({"x": "gaussian", "c": "categorical"}, target="y").fit(write_file(content))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"x": "two", "y": 1}', ':302: column "x": "two" is not a number'),
        ('{"x": 1, "y": 1', ":302: not valid JSON"),
        ('{"x": 1, "x": 2, "y": 1}', ':302: not valid JSON: the key "x" is written twice'),
        ('{"x": 1, "y": 1} {"x": 1, "y": 1}', ":302: not valid JSON"),
        ('{"x": [1], "y": 1}', ':302: column "x": .* not a single value'),
        ("[1, 2]", ":302: this is not a JSON object"),
    ],
)
def test_malformed_json_lines_error_reports_line(write_file, batch_bytes, line, expected):
    with pytest.raises(nbspec.DataError, match=expected):
        make_spec({"x": "gaussian"}, target="y").fit(
            write_file('{"x": 1, "y": 0}\n' * 300 + f"\n{line}\n", "d.jsonl")
        )


def test_json_key_must_occur_in_some_record(write_file, batch_bytes):
    unfitted_spec, leading_lines = make_spec({"x": "categorical"}, target="y"), '{"y": 0}\n' * 300
    fitted = unfitted_spec.fit(
        write_file(leading_lines + '{"y": 1, "x": "2020-01-01"}', "d.jsonl")
    ).to_dict()["fitted"]
    assert fitted["features"]["x"]["counts"] == {"2020-01-01": [0, 1]}
    with pytest.raises(nbspec.DataError, match='"x": not in the data'):
        unfitted_spec.fit(write_file(leading_lines, "d.jsonl"))


def test_decimal_comma_is_detected_after_first_batch(write_file, batch_bytes):
    path = write_file("x;y\n" + "1;a\n" * 100 + "0,5;b\n" + "1;a\n" * 100 + "1,234;b\n")
    assert make_spec({"x": "gaussian"}, target="y").fit(path).to_dict()["fitted"]["features"]["x"][
        "mean"
    ] == [
        1,
        0.867,
    ]


def test_oversized_row_raises_data_error(write_file, monkeypatch):
    monkeypatch.setattr(text_stream, "MAX_ROW_BYTES", 4_000_000)
    with pytest.raises(nbspec.DataError, match=":3: this row is longer than 4 MB"):
        make_spec({"x": "gaussian"}, target="y").fit(write_file('x,y\n1,a\n2,"b\n' + "3,c\n" * 2_000_000))


def read_cells(path, names):
    batches = [parse_batch() for parse_batch in iter_batches(path, ReadRequest(names))]
    return [
        [batch.columns[name][row].as_py() or "" for name in names]
        for batch in batches
        for row in range(len(batch))
    ]


@settings(max_examples=150)
@given(
    rows=st.lists(st.lists(st.text('a0 ,;"\r\né\ufeff', max_size=6), min_size=2, max_size=2), max_size=25),
    delimiter=st.sampled_from(",;"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_cells_round_trip_through_csv_module(write_file, batch_bytes, rows, delimiter, line_terminator):
    columns = {"p": [row[0] for row in rows], "q": [row[1] for row in rows]}
    text = format_csv(columns, delimiter=delimiter, lineterminator=line_terminator, quoting=csv.QUOTE_ALL)
    assert read_cells(write_file(text), ("p", "q")) == rows


def test_row_resembling_header_is_not_dropped(write_file):
    with pytest.raises(nbspec.DataError, match=":2: this row has 2 cells"):
        read_cells(write_file("p\nhi, there\nP\nhi\n"), ("p",))
    headerless_spec = make_spec({"n": "categorical"}, target="y", input={"column_names": ["n", "y"]})
    assert headerless_spec.fit(write_file("n,n\ny,y\nn,y\ny,n\n")).fitted.rows.sum() == 4


def test_title_line_containing_column_name_is_skipped(write_file):
    assert read_cells(write_file("p,in mm\n\nid,p,z\n1,5,3\n"), ("p",)) == [["5"]]


@pytest.mark.parametrize("marker", ["-999,9", -999.9])
def test_missing_marker_matches_with_decimal_comma(write_file, marker):
    fitted = make_spec({"x": "gaussian"}, target="y", missing_values=[marker]).fit(
        write_file("x;y\n1,5;a\n-999,9;a\n")
    )
    assert fitted.to_dict()["fitted"]["features"]["x"]["mean"] == [1.5]


def test_quote_inside_unquoted_cell_is_literal(write_file, batch_bytes):
    assert (
        read_cells(write_file("p,q\n" + '5" disk,a"\n"b,",c\n' * 20), ("p", "q"))
        == [['5" disk', 'a"'], ["b,", "c"]] * 20
    )


def test_path_list_is_read_in_order(write_file):
    paths = [write_file(CLEAN_CSV, "a.csv"), write_file(JSON_LINES, "b.jsonl")]
    model = SPEC.compile()
    assert model.predict(paths).tolist() == model.predict(COLUMNS).tolist() * 2
    paths[0] = write_file(format_csv(make_mixed_data(seed=1)), "a.csv")
    assert SPEC.fit([str(path) for path in paths]).fitted.rows.tolist() == (2 * SPEC.fitted.rows).tolist()
    with pytest.raises(nbspec.DataError, match="not of single values"):
        model.predict(["see a.csv", "hello"])


def test_blank_lines_in_single_column_file_are_rows(write_file, batch_bytes):
    assert read_cells(write_file("p\r\n" + "\r\na\r\n\r\n" * 40), ("p",)) == [[""], ["a"], [""]] * 40


@settings(max_examples=300)
@given(
    extension=st.sampled_from(["csv", "jsonl"]),
    position=st.floats(0, 1),
    deleted_length=st.integers(0, 30),
    inserted_bytes=st.binary(max_size=2) | st.text(',;"\n\r\t{}[]:\\-.e9', max_size=4).map(str.encode),
)
def test_mutated_file_returns_result_or_raises_nbspec_error(
    write_file, batch_bytes, extension, position, deleted_length, inserted_bytes
):
    content = (CLEAN_CSV if extension == "csv" else JSON_LINES).encode()[:2400].rpartition(b"\n")[0]
    offset = int(position**2 * len(content))
    path = write_file(
        content[:offset] + inserted_bytes + content[offset + deleted_length :], f"d.{extension}"
    )
    try:
        assert SPEC.compile().predict_proba(path).sum(axis=1) == pytest.approx(1)
        SPEC.fit(path).dumps()
    except nbspec.NbspecError:
        pass
