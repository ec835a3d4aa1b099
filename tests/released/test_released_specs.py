"""Specs saved by earlier releases open whole, and score as they did then.

Each `version_N` directory holds specs, `rows.jsonl`, and in `scores.jsonl` the release's results for those rows.
Commit 769936e wrote `version_1`, and 93f4f93 `version_2`. Never regenerate these files.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import nbspec


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.fixture(
    params=[
        pytest.param((path.with_name(scores["spec"]), scores), id=f"{path.parent.name}/{scores['spec']}")
        for path in sorted(Path(__file__).parent.glob("version_*/scores.jsonl"))
        for scores in read_json_lines(path)
    ]
)
def released(request):
    return request.param


def test_released_spec_is_saved_unchanged(released, tmp_path):
    path, _ = released
    nbspec.load(path).save(tmp_path / path.name)
    assert (tmp_path / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_released_spec_gives_recorded_scores(released, is_frozen):
    path, expected = released
    spec, rows = nbspec.load(path), read_json_lines(path.with_name("rows.jsonl"))
    model = (spec.freeze() if is_frozen else spec).compile()
    assert model.predict(rows).tolist() == expected["predictions"]
    np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], rtol=0, atol=1e-12)


def test_released_spec_validates(cli, released):
    assert "valid" in cli("validate", released[0]).stdout
