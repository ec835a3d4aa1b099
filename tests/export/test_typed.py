"""Behaviour common to the ONNX, C and PMML exports: unsupported specs and deterministic output."""

import json
import os
import subprocess
import sys

import pytest

import nbspec
from nbspec.export import export
from tests.export.runtimes import build_spec
from tests.random_models import generate_random_spec

POISSON_FEATURE = {"type": "poisson", "rate": [1, 2]}
parametrize_formats = pytest.mark.parametrize("to", ["onnx", "c", "pmml"])


@parametrize_formats
def test_token_feature_error_reports_name_and_line(cli, models, to, tmp_path):
    spec = nbspec.load(models / "tickets.yaml")
    (name,) = [feature.name for feature in spec.declaration.features if feature.tokens]
    message = cli("export", models / "tickets.yaml", "--to", to, "-o", "out", status=1).stderr
    line = int(message.split("tickets.yaml:")[1].split(":")[0])
    assert spec.dumps().splitlines()[line - 1].strip().startswith(f"{name}:")
    assert f'cannot express "{name}": it reads text' in message
    assert not (tmp_path / "out").exists()


@parametrize_formats
def test_error_lists_every_unsupported_feature(to):
    text = {"type": "multinomial", "tokens": {}, "probability": {"hello": [0.5, 0.1]}}
    level = {"type": "categorical", "column": "n", "probability": {"1": [0.5, 0.1]}}
    with pytest.raises(nbspec.SpecError) as exception_info:
        export(build_spec({"title": text, "n": POISSON_FEATURE, "level": level, "body": text}), to)
    assert [problem.path[1] for problem in exception_info.value.problems] == ["title", "n", "body"]
    assert {problem.code for problem in exception_info.value.problems} == {"unsupported_feature"}


@pytest.mark.parametrize(("to", "column"), [("onnx", "valid"), ("pmml", "p_a"), ("pmml", "prediction")])
def test_column_with_result_name_raises_spec_error(to, column):
    with pytest.raises(nbspec.SpecError, match=f'column "{column}" has the name of a result'):
        export(build_spec({"x": POISSON_FEATURE | {"column": column}}), to)


@pytest.mark.parametrize(
    ("to", "character"), [("c", "\0"), ("pmml", "\0"), ("pmml", "\x1b"), ("pmml", "\uffff")]
)
def test_forbidden_character_raises_spec_error(to, character):
    name = f"a{character}b"
    table = {"type": "categorical", "probability": {"u": [0.5, 0.1]}}
    for spec in (
        build_spec({"x": table | {"probability": {name: [0.5, 0.1]}}}),
        build_spec({"x": table | {"missing_values": [name]}}),
        build_spec({name: table}),
        build_spec({"x": table}, classes=[name, "b"]),
    ):
        with pytest.raises(nbspec.SpecError, match=rf"U\+{ord(character):04X}"):
            export(spec, to)


@pytest.mark.parametrize("to", ["onnx", "pmml"])
def test_empty_class_name_raises_spec_error(to):
    with pytest.raises(nbspec.SpecError, match="empty text"):
        export(build_spec({"x": POISSON_FEATURE}, classes=["", "b"]), to)


def test_output_is_independent_of_hash_seed():
    program = """
import sys
import nbspec
from nbspec.export import export

spec = nbspec.loads(sys.stdin.read())
print([export(spec, to) for to in ("onnx", "c", "pmml")])
"""
    mapping = generate_random_spec(0, features=11) | {"missing_values": ["x", "y", "z", -1, -2, True]}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program],
            input=json.dumps(mapping).encode(),
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for seed in "12"
    )
    assert first == second
