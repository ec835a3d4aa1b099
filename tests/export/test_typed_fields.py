"""The numeric fields that replace formatted and date columns in C, ONNX and PMML, and level variants."""

import shutil

import numpy as np
import onnx
import pytest

from nbspec.engine.inputs import CategoricalInput
from nbspec.export import export
from nbspec.export.shared.level_codes import build_level_variants
from tests.export.runtimes import build_spec, compile_and_run, create_onnx_session

GAUSSIAN = {"type": "gaussian", "mean": [0, 1], "variance": [1, 2]}
MONEY = {"number_format": {"unit": "$", "thousands": ","}}
FEATURES = {
    "income": GAUSSIAN | MONEY,
    "income_number": GAUSSIAN,
    "rate": GAUSSIAN | {"number_format": {"unit": "%"}},
    "applied": {"type": "categorical", "date": {"part": "weekday"}, "scores": [[day, 0] for day in range(7)]},
    "tenure": GAUSSIAN | {"column": "applied", "date": {"since": "opened */"}},
    "pair": {
        "type": "pair",
        "axes": [{"column": "income", "edges": [1], **MONEY}, {"column": "home", "levels": ["rent"]}],
        "scores": [[[0, 1], [0, 0]], [[0, 0], [2, 0]]],
    },
    "postcode": {"type": "categorical", "weight": 0, "probability": {"75001": [0.1, 0.9]}},
}
FIELD_NAMES = [
    *["income_number_2", "income_number", "rate_fraction", "applied_weekday"],
    *["applied_days_since_opened */", "home"],
]


@pytest.fixture(scope="module")
def spec():
    return build_spec(FEATURES, nbspec=2)


def test_onnx_inputs_are_named_and_described(spec):
    inputs = onnx.load_from_string(export(spec, "onnx")).graph.input
    assert [tensor.name for tensor in inputs] == FIELD_NAMES
    assert inputs[2].doc_string == '"rate" as a fraction: 0.125 for 12.5%'


def test_date_part_outside_its_range_is_invalid(spec):
    weekdays = np.array([1, 7, 0, 1.5, 1.7e9])
    inputs = dict.fromkeys(FIELD_NAMES, np.ones(5)) | {
        "applied_weekday": weekdays,
        "home": np.array([""] * 5),
    }
    (is_valid,) = create_onnx_session(export(spec, "onnx")).run(["valid"], inputs)
    assert is_valid.tolist() == [True, True, False, False, False]


def test_c_member_comment_is_escaped(spec, require, tmp_path):
    require(shutil.which("gcc"), "gcc")
    header = export(spec, "c")
    assert 'double applied_weekday; /* "applied" as its weekday, 1 (Monday) to 7 (Sunday) */' in header
    main = (
        "int main(void) { model_row row = model_missing(); return !isnan(row.applied_days_since_opened); }\n"
    )
    assert compile_and_run(header + main, tmp_path) == ""


@pytest.mark.parametrize("to", ["c", "js", "pmml"])
def test_zero_weight_feature_is_omitted(spec, to):
    assert "75001" not in export(spec, to)


def test_level_variants_omit_ambiguous_spellings():
    levels = ("Caf\u00e9", "us", "US", "no")
    input = CategoricalInput(feature="x", columns=("x",), levels=levels, missing_values=frozenset(["NO"]))
    assert build_level_variants(input) == {
        **dict.fromkeys(["Cafe\u0301", "caf\u00e9", "cafe\u0301", "CAF\u00c9", "CAFE\u0301"], 0),
        "No": 3,
    }
