"""Python runs the whole conformance suite."""

import json
from pathlib import Path

import pytest

import nbspec

SUITE = Path(__file__).parents[1] / "schema" / "conformance"


def list_cases(refused):
    files = [file for file in sorted(SUITE.glob("*.json")) if (file.stem == "refused") == refused]
    return [
        pytest.param(case, id=f"{file.stem}/{case['name']}")
        for file in files
        for case in json.loads(file.read_text("utf-8"))
    ]


@pytest.mark.parametrize("case", list_cases(refused=False))
def test_scores_match_expected(case):
    spec = nbspec.loads(json.dumps(case["spec"]))
    for model in spec.compile(), nbspec.loads(spec.freeze().dumps("yaml")).compile():
        for row in case["rows"]:
            records = [dict.fromkeys(model.columns) | row["row"]]
            if row.get("invalid"):
                with pytest.raises(nbspec.DataError):
                    model.predict_proba(records)
                with pytest.raises(nbspec.DataError):
                    model.predict_proba_one(row["row"])
                continue
            expected = pytest.approx(row["probabilities"], abs=1e-9, rel=0)
            assert model.predict_proba(records)[0].tolist() == expected
            assert list(model.predict_proba_one(row["row"]).values()) == expected
            assert model.predict(records).tolist() == [row["prediction"]]
            assert model.predict_one(row["row"]) == row["prediction"]


@pytest.mark.parametrize("case", list_cases(refused=True))
def test_invalid_spec_raises_located_error(case):
    with pytest.raises(nbspec.SpecError) as caught:
        nbspec.loads(json.dumps(case["spec"], indent=1)).compile()
    assert caught.value.line is not None
