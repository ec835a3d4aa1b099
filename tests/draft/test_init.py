import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import nbspec
from nbspec.common.account import Account
from nbspec.draft import draft_spec, profiling, reading
from nbspec.draft.reading import LabelledSource
from nbspec.errors import ErrorCode

ROWS = 3000


def test_numbers_get_bins_and_every_line_gets_a_reason(init, rng, y):
    columns = {"strong": rng.normal(y * 2), "noise": rng.normal(size=ROWS), "count": rng.poisson(3 + 4 * y)}
    spec, text, _ = init({**columns, "y": y})
    edge_counts = {name: len(spec["features"][name]["edges"]) for name in columns}
    assert edge_counts["noise"] < 10 < 30 < edge_counts["strong"] and spec["calibrate"] is True
    assert all(
        "  # " in line for line in text.splitlines() if line.startswith(tuple(f"  {n}:" for n in columns))
    )


def test_few_normal_rows_get_a_gaussian(rng, y):
    columns = {"normal": rng.normal(3 * y[:150])}
    assert draft_spec(columns, y=y[:150], account=Account()).to_dict()["features"]["normal"] == "gaussian"


def test_edges_include_the_class_boundaries(init, rng):
    x = rng.uniform(0, 1000, ROWS)
    edges = init({"x": x, "y": (x >= 213) & (x < 357) | (x >= 804)})[0]["features"]["x"]["edges"]
    assert all(np.abs(np.array(edges) - boundary).min() < 1 for boundary in (213, 357, 804))


def test_point_mass_gets_a_separate_bin(init, rng, y):
    x = np.where(rng.random(ROWS) < 0.4, 0, rng.lognormal(5 + y))
    assert 0 < init({"x": x, "y": y})[0]["features"]["x"]["edges"][0] < x[x > 0].min()


@pytest.mark.parametrize("row_count", [60, ROWS])
def test_any_finite_number_is_valid_under_a_draft(rng, y, row_count):
    y = y[:row_count]
    columns = {
        "skewed": rng.lognormal(9 + 2 * y, 1.2),
        "count": rng.poisson(1 + 4 * y),
        "flag": y ^ (rng.random(row_count) < 0.2),
    }
    model = draft_spec(columns, y=y).fit(columns, y).compile()
    assert np.isfinite(model.predict_proba({name: [0, -3.5, 1e12] for name in columns})).all()


def test_codes_are_levels_and_sentences_are_tokens(init, rng):
    code = rng.integers(200, size=ROWS)
    y = (rng.random(ROWS) < rng.choice([0.1, 0.9], 200)[code]).astype(int)
    sentences = [" ".join(f"word{n}" for n in rng.integers(30 * c, 100 + 30 * c, 8)) for c in y]
    plans = np.array(["pay by the month", "pay once a year"])[rng.integers(2, size=ROWS)]
    features = init({"zip": [f"{c * 37:05}" for c in code], "note": sentences, "plan": plans, "y": y})[0][
        "features"
    ]
    assert features["zip"] == features["plan"] == "categorical"
    assert features["note"]["type"] == "multinomial" and "tokens" in features["note"]


def test_leading_zeros_mark_codes_unless_order_predicts_better(init, rng, y):
    columns = {
        "zip": rng.choice(["01234", "02110", "10001", "90210"], ROWS),
        "amount": [f"{n:06.0f}" for n in rng.normal(900 + 200 * y, 100)],
    }
    features = init({**columns, "y": y})[0]["features"]
    assert features["zip"] == "categorical" and "edges" in features["amount"]


def test_data_row_read_as_header_emits_warning(cli):
    Path("d.csv").write_text("".join(f"ham,{n}.5\nspam,{n}.2\n" for n in range(20)))
    assert "--column-names" in cli("init", "d.csv", "-t", "ham").stderr
    assert "delimiter:" in cli("init", "d.csv", "-t", "ham", "--column-names", "ham,x").stdout
    assert 'warning: "ham" names' not in cli("init", "d.csv", "-t", "ham", "--column-names", "ham,x").stderr


def test_high_cardinality_column_is_included_only_if_predictive(init, rng, y):
    noise, predictive = rng.integers(300, size=ROWS), rng.integers(200, size=ROWS) + 100 * y
    columns = {"noise": [f"n{n}" for n in noise], "predictive": [f"t{n}" for n in predictive], "y": y}
    assert list(init(columns)[0]["features"]) == ["predictive"]


def test_unusable_columns_are_excluded_with_reason(init, rng, y):
    columns = {
        "row": (np.arange(ROWS), "an ID"),
        "customer_id": (rng.integers(10**6, size=ROWS), "an ID"),
        "token": ([f"{n:x}z" for n in rng.integers(2**60, size=ROWS)], "an ID"),
        "same": (7, "constant"),
        "blank": (None, "empty"),
        "day": (np.datetime64("2020-01-01") + rng.integers(300, size=ROWS), "dates"),
        "cost": ([f"{'$€'[n % 2]}{n:,}" for n in rng.integers(10**5, size=ROWS)], "cannot be parsed"),
        "stamp": (20200101 + 100 * rng.integers(12, size=ROWS) + rng.integers(28, size=ROWS), "dates"),
        "time": ([f"{n // 60}:{n % 60:02}" for n in rng.integers(1440, size=ROWS)], "dates"),
        "noted": ([f"see {n}x{n}" if n < 30 else n / 7 for n in range(ROWS)], "cannot be parsed"),
        "excluded": (rng.normal(size=ROWS), "excluded"),
    }
    data = {name: values for name, (values, _) in columns.items()}
    spec, text, stderr = init({**data, "x": rng.normal(y), "y": np.sort(y)}, "--exclude", "excluded")
    assert list(spec["features"]) == ["x"]
    assert all(text_part in stderr for text_part in ("several formats", "distinct strings"))
    assert "--decimal" not in stderr
    for name, (_, reason) in columns.items():
        assert any(line.startswith(f"  # {name}: ") and reason in line for line in text.splitlines())


@pytest.mark.parametrize(
    "date_format",
    ["%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%d%b%Y:%H:%M", "%Y.%m.%d", "%Y-%m", "%d %B %Y"],
)
def test_dates_are_excluded_in_every_format(init, rng, y, date_format):
    days = pd.date_range("2020-01-01", periods=ROWS, freq="9h").strftime(date_format)
    spec, text, _ = init({"when": days, "x": rng.normal(y), "y": np.sort(y)})
    assert list(spec["features"]) == ["x"]
    assert "# dates" in text


def test_repeated_ids_are_not_numeric_features(init, rng, y):
    y = np.sort(y)
    columns = {
        "row": np.r_[0:10, 0 : ROWS - 10],
        "seconds": 1_700_000_000 + np.sort(rng.integers(100 * ROWS, size=ROWS)),
        "customer_id": rng.integers(1500, size=ROWS),
        "store_id": rng.poisson(30 + 9 * y),
        "uv_index": rng.poisson(3 + 4 * y),
    }
    features = init({**columns, "y": y})[0]["features"]
    assert list(features) == ["store_id", "uv_index"]
    assert "categorical" in str(features["store_id"])
    assert "edges" not in features["store_id"]
    assert "edges" in features["uv_index"]


@pytest.mark.parametrize("alphanumeric_count", [3, 30])
def test_numbers_among_alphanumeric_codes_are_levels(init, rng, alphanumeric_count):
    codes = np.array([*(f"V{n}" for n in range(alphanumeric_count)), *map(str, range(100, 500))])
    indices = rng.integers(len(codes), size=4 * ROWS)
    _, text, stderr = init(
        {"diagnosis": codes[indices], "y": (indices % 2) ^ (rng.random(len(indices)) < 0.2)}
    )
    assert f"# {len(codes)} levels" in text
    assert "warning" not in stderr


def test_exclude_accepts_the_target(init, rng, y):
    assert list(init({"x": rng.normal(y), "y": y}, "--exclude", "y")[0]["features"]) == ["x"]


def test_missing_markers_are_detected_and_real_levels_kept(init, rng, y):
    def insert_marker(values, marker):
        return np.where(rng.random(ROWS) < 0.05, marker, values.astype(str))

    spec = init({
        "job": insert_marker(rng.choice(["cook", "nurse", "None"], ROWS), "?"),
        "region": rng.choice(["NA", "EU", "AS"], ROWS),
        "height": insert_marker(rng.normal(y + 9), "NA"),
        "width": insert_marker(rng.normal(y), "n.d."),
        "depth": insert_marker(rng.normal(y), "-999"),
        "y": insert_marker(y, "?"),
    })[0]  # fmt: skip
    features = spec["features"]
    assert spec["missing_values"] == ["?", "NA"]
    assert (features["job"], features["region"]["missing_values"]) == ("categorical", [])
    assert (features["width"]["missing_values"], features["depth"]["missing_values"]) == (["n.d."], [-999])
    assert nbspec.load("m.yaml").fitted.classes == (0, 1)


def test_init_warns_about_target_leakage(init, rng, y):
    columns = {
        "copy": np.array(["stayed", "left"])[y],
        "amount": y * 100 + rng.random(ROWS),
        "left_on": np.where(
            y, np.datetime64("2020-01-01") + rng.integers(5, size=ROWS), np.datetime64("NaT")
        ),
        "strong": rng.normal(3 * y),
    }
    _, text, stderr = init({**columns, "y": y})
    assert [name for name in columns if f'warning: "{name}' in stderr] == ["copy", "amount", "left_on"]
    assert text.count("# CHECK") == 3


def test_draft_accepts_unsampled_values(init, rng, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 2000)
    y = np.sort(rng.integers(2, size=60_000))
    columns = {
        name: rng.lognormal(2 * y, 1.2).astype(object) for name in ("clean", "zero", "marker", "outlier")
    }
    columns["count"] = rng.poisson(3 + 4 * y)
    for name, value in {"zero": 0, "marker": "lost", "outlier": 1e200, "count": -1}.items():
        columns[name][-1] = value
    features = init({**columns, "y": y})[0]["features"]
    assert features["marker"]["missing_values"] == ["lost"]
    assert all("edges" in features[name] for name in columns)


def profile_table(table):
    source = LabelledSource.from_memory(table, None, "y")
    return profiling.profile_dataset(source.iter_all_columns(Account()), "y", Account())


def test_sample_is_bounded_and_uniform_on_sorted_rows(monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 2000)
    x = np.arange(600_000)
    profile = profile_table({"x": x, "y": x >= 599_950})
    common, rare = (profile.sample.columns["x"].numbers[profile.sample.label_indices == i] for i in range(2))
    assert len(rare) == 50 and 1990 < len(common) < 2010
    np.testing.assert_allclose(np.quantile(common, [0.1, 0.5, 0.9]) / len(x), [0.1, 0.5, 0.9], atol=0.04)
    assert (profile.columns["x"].minimum, profile.columns["x"].maximum) == (0, 599_999)


def test_sample_of_repeated_rows_keeps_their_frequencies(rng, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 2000)
    x = rng.choice(3, 300_000, p=[0.7, 0.2, 0.1])
    numbers = profile_table({"x": x, "y": rng.integers(2, size=len(x))}).sample.columns["x"].numbers
    np.testing.assert_allclose(np.bincount(numbers.astype(int)), [1400, 400, 200], atol=10)


def test_sampled_draft_is_independent_of_row_order(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 2000)
    monkeypatch.setattr(reading, "_MAX_BATCH_CELLS", 1)
    y = rng.integers(2, size=9000)
    levels = [f"level {n}" if n else None for n in rng.integers(40, size=len(y)) + 9 * y]
    table = pd.DataFrame({"x": rng.normal(y).round(1), "level": levels, "y": y})
    assert draft_spec(table, "y").dumps() == draft_spec(table.sort_values("x"), "y").dumps()


def test_draft_is_independent_of_row_order_and_file_format(init, models):
    table = pd.read_csv(models / "penguins.csv").rename(columns={"species": "y"})
    table.to_parquet("d.parquet")
    table.to_json("d.jsonl", orient="records", lines=True)
    expected = init(table)[1]
    assert init(table.sample(frac=1, random_state=0))[1] == expected
    assert init(None, file="d.parquet")[1] == init(None, file="d.jsonl")[1] == expected


def test_input_options_are_recorded(init, rng, y):
    rows = "".join(f"{x:.3f} {c}\n" for x, c in zip(rng.normal(y), np.array(["é", "e"])[y], strict=True))
    Path("d.csv").write_bytes(f"a title\n{rows}".encode("latin-1"))
    options = ["--column-names", "x,y", "--delimiter", "space", "--skip-rows", 1, "--encoding", "latin-1"]
    recorded = {
        "column_names": ["x", "y"],
        "delimiter": " ",
        "decimal": ".",
        "skip_rows": 1,
        "encoding": "latin-1",
        "quote": None,
    }
    assert init(None, *options, "--quote", "none")[0]["input"] == recorded


def test_spreadsheet_export_with_title_and_decimal_commas(init, rng, y):
    body = pd.DataFrame({"x": rng.normal(y), "z": rng.normal(y), "Y": y}).to_csv(
        index=False, sep=";", decimal=","
    )
    Path("d.csv").write_text(f"\ufeffReport;2024;draft\n{body}", newline="\r\n")
    spec = init(None)[0]
    assert (spec["target"], spec["input"]) == ("Y", {"decimal": ","})
    assert all(len(spec["features"][name]["edges"]) > 8 for name in "xz")


def test_column_absent_from_one_file_is_excluded(cli, rng, y):
    table = pd.DataFrame({"x": rng.normal(y), "extra": rng.normal(y), "y": y})
    table.to_csv("a.csv", index=False)
    table[["y", "x"]].rename(columns=str.upper).to_csv("b.csv", index=False)
    Path("m.yaml").write_text(cli("init", "a.csv", "b.csv", "-t", "y").stdout)
    assert '# not in "b.csv"' in Path("m.yaml").read_text()
    assert "6,000 rows read" in cli("fit", "m.yaml", "a.csv", "b.csv").stderr


def test_existing_files_are_not_overwritten(cli, models):
    data = (models / "penguins.csv").read_text()
    for name in ("d.csv", "m.yaml", "nbspec.schema.json"):
        Path(name).write_text(data)
    assert "another kind" in cli("init", "d.csv", "-t", "species", "-o", "m.yaml", "--force", status=1).stderr
    assert "also an input" in cli("init", "d.csv", "-t", "species", "-o", "d.csv", "--force", status=1).stderr
    cli("init", "d.csv", "-t", "species", "-o", "new.yaml")
    assert "--force" in cli("init", "d.csv", "-t", "species", "-o", "new.yaml", status=1).stderr
    assert {Path(name).read_text() for name in ("d.csv", "m.yaml", "nbspec.schema.json")} == {data}


def test_json_draft_references_the_saved_schema(cli, models):
    cli(
        "init",
        "-",
        "-t",
        "species",
        "-o",
        "m.json",
        "--exclude",
        "sex",
        input=(models / "penguins.csv").read_text(),
    )
    value = json.loads(Path("m.json").read_text())
    assert Path(value["$schema"]).read_text() == cli("schema").stdout
    assert value["metadata"] == {"left_out": {"sex": "excluded"}}
    cli("fit", "m.json", models / "penguins.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,label\n1,a\n2,b\n", "not in the data"),
        ("1,a\n2,b\n", "--column-names"),
        ("0,0,a\n1,2,b\n", "--column-names"),
        ("x,y\n", "the data has no rows"),
        ("x,y\n1,a\n2,a\n", 'every row has the label "a"'),
        ("x,y\n1,\n2,?\n", "no row has a label"),
        ("x,y\n1,a\n1,b\n", '"x": constant'),
        ("y\na\nb\n", "the only column"),
        ("x,y\n" + "".join(f"{n % 3},{n / 7}\n" for n in range(50)), "looks continuous"),
        ("x,y\n" + "".join(f"{n % 3},k{n}\n" for n in range(50)), "is it the right target"),
    ],
)
def test_unusable_data_raises_error(cli, text, message):
    Path("d.csv").write_text(text)
    assert message in cli("init", "d.csv", "-t", "y", "-o", "m.yaml", status=1).stderr
    assert not Path("m.yaml").exists()


EDGE_CASE_CELLS = [
    "",
    "NA",
    "?",
    "none",
    "-",
    "inf",
    "1e999",
    "1e-320",
    "-999",
    "007",
    "1,5",
    "true",
    "a b",
    "é #: [x]",
    "two\nlines",
    "<0",
    ">1e999",
    "$",
    "0000-00-00",
]
CELLS = [
    st.integers(0, 3),
    st.integers(-(10**20), 10**20),
    st.floats(allow_nan=False, allow_infinity=False),
    st.floats(0.001, 100),
    st.sampled_from(EDGE_CASE_CELLS),
    st.builds(str.format, st.sampled_from(["${:,}", "${}.5", "<{}", "({})"]), st.integers(0, 3000)),
    st.integers(0, 200).map("{}%".format),
    st.dates(date(1990, 1, 1), date(2030, 1, 1)).map(str),
    st.dates(date(1990, 1, 1), date(2030, 1, 1)).map("{:%d/%m/%Y}".format),
    st.text("ab \u2028'\"", max_size=12),
]
NAMES = st.sampled_from(["x", "no", "1.10", "a: b # c", "line\nbreak", "'", "é\x85z", "k" * 300, "<<", "id"])


@settings(max_examples=60)
@given(st.data(), st.integers(2, 60), st.lists(NAMES, min_size=1, max_size=3, unique=True), st.booleans())
def test_draft_fits_its_source_file(tmp_path_factory, data, rows, names, as_lines):
    def draw_column():
        values = data.draw(st.lists(data.draw(st.sampled_from(CELLS)), min_size=rows, max_size=rows))
        values[-1] = data.draw(st.one_of(CELLS))
        return pd.Series(values, dtype=object)

    table = pd.DataFrame({name: draw_column() for name in names}).assign(valid=np.arange(rows) % 2 + 0.5)
    table["y"] = np.arange(rows) % data.draw(st.integers(2, 4))
    path = tmp_path_factory.getbasetemp() / ("d.jsonl" if as_lines else "d.csv")
    path.write_text(
        "\n".join(map(json.dumps, table.to_dict("records"))) if as_lines else table.to_csv(index=False)
    )
    spec = draft_spec(path, "y", account=Account())
    assert yaml.safe_load(spec.dumps()) == spec.to_dict()
    assert list(
        json.loads(draft_spec(path, "y", syntax="json", account=Account()).dumps())["features"]
    ) == list(spec.to_dict()["features"])
    assert len(spec.fit(path).compile().predict(path)) == rows


def test_late_json_lines_key_is_drafted(init, rng):
    y = rng.integers(2, size=90_000).tolist()
    records = [{"early": round(rng.normal(c), 6), "y": c} for c in y]
    for record in records[80_000:]:
        record["late"] = round(rng.normal(record["y"]), 6)
    Path("d.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert init(None, file="d.jsonl")[0]["features"].keys() >= {"early", "late"}


def test_json_lines_with_unique_keys_raises_data_error(cli):
    Path("d.jsonl").write_text("".join(f'{{"y": 1, "k{index}": 1}}\n' for index in range(20_000)))
    with pytest.raises(nbspec.DataError, match="20,001 different keys"):
        draft_spec("d.jsonl", "y")


@pytest.mark.parametrize(
    "convert",
    [lambda t: t, lambda t: t.to_dict("list"), lambda t: t.to_dict("records"), pl.from_pandas, pa.table],
)
def test_in_memory_data_gives_the_same_draft_as_its_file(cli, models, convert):
    table = pd.read_csv(models / "penguins.csv")
    table.to_csv("d.csv", index=False)
    assert (
        draft_spec(convert(table), target="species").dumps() == cli("init", "d.csv", "-t", "species").stdout
    )


def test_array_with_separate_labels(rng, y):
    array = np.c_[rng.normal(2 * y), rng.poisson(3 + 4 * y)]
    spec = draft_spec(array, y=y)
    assert list(spec.to_dict()) == ["nbspec", "calibrate", "features"] and spec.declaration.columns == (
        "x0",
        "x1",
    )
    assert spec.fit(array, y).fitted.rows.tolist() == np.bincount(y).tolist()


def test_columns_named_like_arguments_are_features(rng, y):
    columns = {"y": rng.normal(y), "sample_weight": rng.normal(y)}
    assert list(draft_spec(columns, y=y).to_dict()["features"]) == ["y", "sample_weight"]


def test_warnings_are_emitted_without_an_account(y):
    with pytest.warns(nbspec.NbspecWarning, match='"copy" determines the target'):
        draft_spec({"copy": y, "y": y}, "y")


def test_input_settings_are_applied_and_recorded(tmp_path, rng, y):
    np.savetxt(tmp_path / "d.csv", np.c_[rng.normal(y), y], "%g", " ")
    settings = {"column_names": ["x", "y"], "delimiter": " ", "decimal": "."}
    assert draft_spec(tmp_path / "d.csv", "y", input_settings=settings).to_dict()["input"] == settings
    with pytest.raises(nbspec.SpecError, match="delimiter"):
        draft_spec(tmp_path / "d.csv", "y", input_settings={"delimeter": " "})


@pytest.mark.parametrize(
    "arguments", [{}, {"target": [0, 1]}, {"y": [0, 1]}, {"target": "species", "syntax": "toml"}]
)
def test_invalid_arguments_raise_invalid_option(models, arguments):
    with pytest.raises(nbspec.NbspecError) as caught:
        draft_spec(models / "penguins.csv", **arguments)
    assert caught.value.code is ErrorCode.INVALID_OPTION
