"""The ONNX, C and PMML exports, executed by their engines, match the conformance suite and Python."""

import json
import math
import re
import shutil
import unicodedata
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

import nbspec
from nbspec.data.cells import InvalidCellError, normalize_text, to_level
from nbspec.engine.inputs import NumericInput
from nbspec.export import export
from nbspec.export.shared.support_checks import list_leaf_inputs
from nbspec.export.shared.typed_model import TypedModel
from tests.export.runtimes import (
    RowResult,
    approximate_result,
    build_spec,
    format_class,
    get_level_columns,
    run_c,
    run_onnx,
    run_pmml,
)
from tests.random_models import KINDS, VERSION_2_KINDS, generate_random_rows, generate_random_spec

CONFORMANCE_DIRECTORY = Path(__file__).parents[2] / "schema" / "conformance"
CONFORMANCE_FILES = [
    file.stem for file in sorted(CONFORMANCE_DIRECTORY.glob("*.json")) if file.stem != "refused"
]

# The cases that docs/exports.md lists as unsupported, other than text features.
UNSUPPORTED_CASES = {
    "one column as a number and as a level": ("onnx", "c", "pmml"),
    "columns named like results": ("onnx", "pmml"),
    "one class": ("pmml",),
}


@pytest.fixture(params=["onnx", "c", "jpmml", "pypmml"])
def engine(request):
    return request.param


@pytest.fixture
def to(engine):
    return "pmml" if engine.endswith("pmml") else engine


@pytest.fixture
def run_jobs(engine, to, request, require, tmp_path):
    if to == "onnx":
        require(find_spec("onnx") and find_spec("onnxruntime"), "onnxruntime")
        return run_onnx
    if to == "c":
        require(shutil.which("gcc"), "gcc")
        return partial(run_c, directory=tmp_path)
    return partial(run_pmml, load_evaluator=request.getfixturevalue(engine))


def assert_jobs_match(run_jobs, jobs):
    """Each job is a tuple (label, spec, records, expected results)."""
    job_results = run_jobs([(spec, rows) for _, spec, rows, _ in jobs]) if jobs else []
    for (label, _, rows, expected), results in zip(jobs, job_results, strict=True):
        for row, expected_result, result in zip(rows, expected, results, strict=True):
            assert result == approximate_result(expected_result), (label, row)


def build_job(label, spec, rows):
    """Return a job whose expected results come from the Python engine."""
    model, results = spec.compile(), []
    for row in rows:
        (result,) = model.score_records([row])
        probabilities, prediction = result["probabilities"], format_class(result["prediction"])
        results.append(
            probabilities and RowResult(list(probabilities.values()), prediction, result["unseen_count"])
        )
    return label, spec, rows, results


def is_listed_spelling(cell, levels, to):
    """Whether docs/exports.md promises that the export reads the text `cell` as Python does."""
    level = to_level(cell) or ""
    if to == "onnx" and not re.fullmatch(rf"[ \t]?{re.escape(level)}|( ?{re.escape(level)}(\.0)? ?)", cell):
        return False
    similar = [other for other in levels if normalize_text(other) == normalize_text(level)]
    cases = [case(other) for other in similar for case in (str, str.lower, str.upper, str.title)]
    return len(similar) != 1 or level in [unicodedata.normalize(f, c) for c in cases for f in ("NFC", "NFD")]


def convert_row(row, spec, to):
    """Return the record as the export's typed fields, or None if they cannot hold it."""
    model, fields = spec.compile(), {}
    components = zip(model.term.components, TypedModel(model, to).components, strict=True)
    for input, typed in (
        p for a, b in components for p in zip(*map(list_leaf_inputs, (a.input, b.input)), strict=True)
    ):
        if getattr(input, "parser", None):  # the caller computes the number
            settings = {name: getattr(input, name) for name in ("feature", "parser", "missing_values")}
            column_groups = [input.columns] if input.is_derived else [(column,) for column in input.columns]
            for name, columns in zip(typed.columns, column_groups, strict=True):
                try:
                    fields[name] = NumericInput(columns=columns, **settings).parse_record(row)
                except InvalidCellError:
                    return None
            continue
        for column in input.columns:
            cell = fields[column] = row.get(column)
            if hasattr(input, "levels"):
                is_typed = type(cell) is str and is_listed_spelling(cell, input.levels, to)
            else:
                is_typed = type(cell) in (int, float) and (abs(cell) <= 1.8e308 or type(cell) is float)
            if cell is not None and not is_typed:
                return None
    return fields


@pytest.mark.parametrize("file", CONFORMANCE_FILES)
def test_conformance_suite_passes(run_jobs, to, file):
    jobs = []
    for case in json.loads((CONFORMANCE_DIRECTORY / f"{file}.json").read_text("utf-8")):
        spec = nbspec.Spec.from_dict(case["spec"])
        if any(f.tokens for f in spec.declaration.features) or to in UNSUPPORTED_CASES.get(case["name"], ()):
            with pytest.raises(nbspec.SpecError, match=r"cannot express|needs at least two"):
                export(spec, to)
            continue
        pairs = [(convert_row(row["row"], spec, to), row) for row in case["rows"]]
        pairs = [(fields, row) for fields, row in pairs if fields is not None]
        assert len(pairs) == len(case["rows"]) or file.startswith(("parsing", "level-matching")), case["name"]
        expected = [
            None
            if row.get("invalid")
            else RowResult(row["probabilities"], format_class(row["prediction"]), row["unseen"])
            for _, row in pairs
        ]
        if pairs:
            jobs.append((case["name"], spec, [fields for fields, _ in pairs], expected))
    assert_jobs_match(run_jobs, jobs)


def test_random_models_match_python(run_jobs):
    jobs = []
    for seed in range(12):
        mapping = generate_random_spec(
            seed,
            classes=[2, 3, 5, 40][seed % 4],
            features=13,
            zeros=[0, 0.05, 0.2][seed % 3],
            kinds=KINDS + VERSION_2_KINDS * (seed % 5 > 1),
        )
        mapping |= [{}, {"thresholds": 0.7}, {"thresholds": {"c0": 0.9, "c1": 0.2}}, {}, {}][seed % 5]
        mapping |= [
            {},
            {},
            {},
            {"on_unseen": "error"},
            {"missing_values": [0.5, "red"]},
            {"on_missing": "error"},
        ][seed % 6]
        rows = generate_random_rows(mapping, seed, missing=0.03 if "on_missing" in mapping else 0.15)
        numeric_columns = [c for c in rows[0] if c not in get_level_columns(nbspec.Spec.from_dict(mapping))]
        for index, cell in enumerate([-1.0, 0.0, -0.0, 2.0, math.inf, -math.inf, math.nan, 5e-324] * 3):
            rows.append(rows[index % 20] | {numeric_columns[(seed + 5 * index) % len(numeric_columns)]: cell})
        jobs.append(build_job(seed, nbspec.Spec.from_dict(mapping), rows))
    results = [result for *_, expected in jobs for result in expected]
    assert 0.1 < results.count(None) / len(results) < 0.6
    assert any(result and result.prediction is None for result in results)
    assert_jobs_match(run_jobs, jobs)


def test_special_floats_match_python_in_every_family(run_jobs):
    cells = [math.inf, -math.inf, math.nan, -0.0, 0.0, 1.0, -1.0, 5e-324, 1e150, -1e200, 1e300]
    features = [
        {"type": "gaussian", "mean": [0, 1], "variance": [1, 2]},
        {"type": "lognormal", "mean": [0, 1], "variance": [1, 2]},
        {"type": "poisson", "rate": [0, 2]},
        {"type": "bernoulli", "probability": [0, 1]},
        {"type": "bernoulli", "binarize": -0.5, "probability": [0.2, 1]},
        {"type": "bernoulli", "binarize": 0, "probability": [0.2, 0.7]},
        {"type": "multinomial", "probability": [0.2, 0.7], "missing_values": [0]},
        {"type": "categorical", "edges": [0], "probability": [[0.2, 0], [0.8, 1]]},
        {"type": "categorical", "edges": [], "on_missing": "level", "scores": [[0, 1], [2, 0]]},
        {"type": "gaussian", "mean": [0, 1], "variance": [1e-9, 2], "min_density": 0.01},
        {"type": "lognormal", "mean": [0, 1], "variance": [1, 2], "min_density": 0.01},
        {"type": "poisson", "rate": [0, 2], "min_density": 0.01},
    ]
    rows = [{"x": cell} for cell in cells]
    assert_jobs_match(
        run_jobs,
        [
            build_job(f, build_spec({"x": f | {"weight": w}}, nbspec=2), rows)
            for f in features
            for w in (1, 0)
        ],
    )


def test_impossible_class_ranks_below_any_finite_score(run_jobs):
    spec = build_spec(
        {
            "x": {"type": "gaussian", "mean": [0, 0], "variance": [1, 0.5]},
            "y": {"type": "categorical", "probability": {"u": [0, 1]}},
        }
    )
    assert_jobs_match(
        run_jobs, [("extreme value", spec, [{"x": 1e153, "y": "u"}], [RowResult([0, 1], "b", 0)])]
    )


@pytest.mark.parametrize("edge_count", [1, 2, 3, 4, 7, 8, 33])
def test_binary_search_finds_every_bin(run_jobs, edge_count):
    table = [[(index + 1) / 40, 0.5] for index in range(edge_count + 1)]
    spec = build_spec({"x": {"type": "categorical", "edges": list(range(edge_count)), "probability": table}})
    cells = [x for edge in range(edge_count) for x in (math.nextafter(edge, -1), float(edge))]
    assert_jobs_match(run_jobs, [build_job(edge_count, spec, [{"x": x} for x in cells])])


def test_alternative_level_formats_match_python(run_jobs, to):
    levels = ["true", "false", "12", "-3", "0", "007", "1.5", "à", *map(str, range(100, 390))]
    table = {level: [(index + 1) / 400, 0.5] for index, level in enumerate(levels)}
    spec = build_spec({"x": {"type": "categorical", "probability": table, "missing_values": [-9]}})
    cells = [*levels[::7], "True", "FALSE", "tRuE", "12.0", "-3.0", "0.0", "-9.0", "007.0", "1.50", "12.", ""]
    cells += ["-0", "tru", "truer", "-", ".0", "12.01", "12 .0", "à"]
    cells += ["12.00", "12.000000", "-0.0", "12\t", "à\r", "\tà", "À", "A\u0300", "True\r\n"]
    if to != "onnx":
        cells += [" 12.000\t", "-0.0", "\xa0à\xa0", " \r\n", "\xa0", " TRUE ", "12\u2028", "\u200312"]
    assert_jobs_match(run_jobs, [build_job("levels", spec, [{"x": cell} for cell in cells])])


def test_column_names_do_not_collide_with_generated_names(run_jobs):
    names = ["_0", "_Concat1", "__1", "nb_likeliest", "nb_x_1", "row", "scores", "x", "errno", "linux", "NAN"]
    spec = build_spec({name: {"type": "poisson", "rate": [index + 1, 5]} for index, name in enumerate(names)})
    assert_jobs_match(
        run_jobs, [build_job("names", spec, [{name: index for index, name in enumerate(names)}])]
    )


def test_fitted_model_matches_python(run_jobs, models):
    import pyarrow.csv

    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    rows = pyarrow.csv.read_csv(models / "penguins.csv", convert_options=options).to_pylist()[::4]
    assert_jobs_match(run_jobs, [build_job("penguins", nbspec.load(models / "penguins.yaml"), rows)])
