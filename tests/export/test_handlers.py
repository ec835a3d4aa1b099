"""Every combination of input, domain, transforms and form either matches exact arithmetic or is rejected."""

import math
import shutil
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from typing import ClassVar, get_args

import pytest

import nbspec
from nbspec.engine.domains import (
    BOOLEAN,
    EXTENDED_REALS,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Domain,
    Interval,
    ValueSet,
)
from nbspec.engine.forms import Form
from nbspec.engine.readers import READERS
from nbspec.engine.transforms import TRANSFORM_FUNCTIONS, Binarize, Log, Transform
from nbspec.export import export
from nbspec.export.registry import FORMATS
from nbspec.export.sql_options import load_dialect_names
from nbspec.families import FAMILIES
from tests import exact
from tests.export import runtimes
from tests.export.runtimes import RowResult, approximate_result

build_spec = partial(runtimes.build_spec, nbspec=2)

NUMBERS = [-2.5, -1.0, 0.0, 0.25, 1.0, 2.0, 3.0, 7.5, 40.0, None]
TEXTS = ["aa", "bb", "aa bb aa", "cc", None]

# Each has a domain, transforms, and the same function written independently, which gives None outside it.
PIPELINES = {
    "identity": (FINITE, (), lambda x: x),
    "extended": (EXTENDED_REALS, (), lambda x: x),
    "count": (NON_NEGATIVE, (), lambda x: x if x >= 0 else None),
    "flag": (BOOLEAN, (), lambda x: x if x in (0, 1) else None),
    "interval": (Interval(2.0, True), (), lambda x: x if x >= 2 else None),
    "value set": (ValueSet((2.0, 3.0)), (), lambda x: x if x in (2, 3) else None),
    "log": (POSITIVE, (Log(),), lambda x: math.log(x) if x > 0 else None),
    "binarize": (FINITE, (Binarize(1.0),), lambda x: float(x > 1)),
    "log, binarize": (POSITIVE, (Log(), Binarize(1.0)), lambda x: float(math.log(x) > 1) if x > 0 else None),
}
FLAG_PIPELINES = ["flag", "binarize", "log, binarize"]

# Each has a feature, and the pipelines whose output that feature's form accepts.
NUMERIC_FEATURES = {
    "quadratic": ({"type": "gaussian", "mean": [0, 1], "variance": [9, 16]}, PIPELINES),
    "linear": ({"type": "poisson", "rate": [1, 1.5]}, ["count", "interval", "value set", *FLAG_PIPELINES]),
    "floored quadratic": (
        {"type": "gaussian", "mean": [0, 1], "variance": [1, 4], "min_density": 0.01},
        PIPELINES,
    ),
    "floored poisson": (
        {"type": "poisson", "rate": [1, 4], "min_density": 0.01},
        ["count", "interval", "binarize"],
    ),
    "linear with zeros": ({"type": "bernoulli", "probability": [0.3, 1]}, FLAG_PIPELINES),
    "table": (
        {"type": "categorical", "edges": [0.5, 2.5], "probability": [[0.1, 0.5], [0.3, 0.4], [0.6, 0.1]]},
        PIPELINES,
    ),
}
TABLE = {"aa": [0.5, 0.1], "bb": [0.2, 0.6]}
TEXT_FEATURES = {
    "level": {"type": "categorical", "probability": TABLE},
    "token counts": {"type": "multinomial", "tokens": {}, "probability": TABLE},
    "token presence": {"type": "bernoulli", "tokens": {}, "probability": TABLE},
}

# YAML, JSON and the scorecard describe the model, and compute nothing.
TRANSLATING_FORMATS = sorted(FORMATS.keys() - {"json", "yaml", "scorecard"})
EXPORT_ARGUMENTS = [(to, {}) for to in TRANSLATING_FORMATS if to != "sql"]
EXPORT_ARGUMENTS += [("sql", {"dialect": name}) for name in sorted(set(load_dialect_names().values()))]


@dataclass(frozen=True)
class SquareRoot:
    output_domain: ClassVar[Domain] = NON_NEGATIVE


@pytest.fixture
def patch_components(monkeypatch):
    """Return a function that makes every family pass its components through `modify`."""

    def apply_patch(modify):
        originals = {type(family): type(family).build_component for family in FAMILIES.values()}
        for family_type, build in originals.items():
            monkeypatch.setattr(family_type, "build_component", lambda *args, f=build: modify(f(*args)))

    return apply_patch


def apply_named_pipeline(component):
    """A feature that has the name of a pipeline reads its column through that pipeline."""
    if component.name not in PIPELINES:
        return component
    domain, transforms, _ = PIPELINES[component.name]
    return replace(component, input=replace(component.input, domain=domain, transforms=transforms))


def score_exactly(spec, cell):
    result = exact.score(spec.to_dict(), {"x": cell})
    return (
        None
        if result.get("invalid")
        else RowResult(*map(result.get, ("probabilities", "prediction", "unseen")))
    )


def iter_cases():
    """Yield the label, spec, rows and expected results of each combination."""
    for form_name, (feature, pipeline_names) in NUMERIC_FEATURES.items():
        for name in pipeline_names:
            spec, function = build_spec({name: feature | {"column": "x"}}), PIPELINES[name][2]
            expected = [
                None
                if x is not None and function(x) is None
                else score_exactly(spec, x if x is None else function(x))
                for x in NUMBERS
            ]
            yield f"{form_name} of {name}", spec, [{"x": x} for x in NUMBERS], expected
    axes = [{"column": "x", "edges": [1]}, {"column": "x", "edges": [0], "on_missing": "level"}]
    spec = build_spec(
        {
            "pair": {
                "type": "pair",
                "axes": axes,
                "scores": [[[0, 1], [2, 0], [0, 0]], [[0, 0], [0, 3], [0, 0]]],
            }
        }
    )
    yield "pair", spec, [{"x": x} for x in NUMBERS], [score_exactly(spec, x) for x in NUMBERS]
    for label, feature in TEXT_FEATURES.items():
        spec = build_spec({label: feature | {"column": "x"}})
        yield label, spec, [{"x": text} for text in TEXTS], [score_exactly(spec, text) for text in TEXTS]


def create_runner(to, request, require, directory):
    if to == "pmml":
        return partial(runtimes.run_pmml, load_evaluator=request.getfixturevalue("jpmml"))
    is_available, run_jobs = {
        "c": (shutil.which("gcc"), partial(runtimes.run_c, directory=directory)),
        "js": (shutil.which("node"), partial(runtimes.run_javascript, directory=directory)),
        "onnx": (find_spec("onnxruntime"), runtimes.run_onnx),
        "sql": (find_spec("duckdb"), runtimes.run_sql),
    }[to]
    require(is_available, f"the runtime of {to}")
    return run_jobs


def test_cases_cover_every_engine_type(patch_components):
    patch_components(apply_named_pipeline)
    components = [spec.compile().term.components[0] for _, spec, _, _ in iter_cases()]
    assert {type(component.input) for component in components} == set(READERS.handlers)
    assert {type(component.form) for component in components} == set(get_args(Form))
    assert {type(domain) for domain, _, _ in PIPELINES.values()} == set(get_args(Domain))
    transform_types = {type(transform) for _, transforms, _ in PIPELINES.values() for transform in transforms}
    assert transform_types == set(get_args(Transform)) == set(TRANSFORM_FUNCTIONS.handlers)


@pytest.mark.parametrize("to", [to for to in TRANSLATING_FORMATS if to != "verticapy"])
def test_every_combination_matches_oracle_or_is_rejected(to, patch_components, request, require, tmp_path):
    run_jobs = create_runner(to, request, require, tmp_path)
    patch_components(apply_named_pipeline)
    cases, rejected_labels = [], set()
    for label, spec, rows, expected in iter_cases():
        try:
            export(spec, to, **({"dialect": "duckdb"} if to == "sql" else {}))
        except nbspec.SpecError as error:
            assert f'cannot express "{spec.declaration.features[0].name}"' in str(error)
            rejected_labels.add(label)
        else:
            cases.append((label, spec, rows, expected))
    for (label, _, _, expected), results in zip(cases, run_jobs([case[1:3] for case in cases]), strict=True):
        assert results == list(map(approximate_result, expected)), label
    assert not rejected_labels & {"quadratic of identity", "linear of count", "table of extended", "level"}
    if to != "js":  # it is written from the spec, which does not have these pipelines
        assert rejected_labels <= {"token counts", "token presence"}


@pytest.mark.parametrize(("to", "options"), EXPORT_ARGUMENTS)
@pytest.mark.parametrize("form_name", NUMERIC_FEATURES)
def test_unknown_transform_is_rejected(to, options, form_name, patch_components):
    patch_components(
        lambda component: replace(component, input=replace(component.input, transforms=(SquareRoot(),)))
    )
    with pytest.raises(nbspec.SpecError) as exception_info:
        export(build_spec({"amount": NUMERIC_FEATURES[form_name][0]}), to, **options)
    error = exception_info.value
    assert (error.code, error.path) == ("unsupported_feature", ("features", "amount"))
    assert {"js": "javascript"}.get(to, to) + ' cannot express "amount"' in error.message.lower()
    if form_name == "quadratic":  # a format may reject another form before it reaches the transform
        assert "SquareRoot" in error.message


def copy_as_subclass(value):
    """Return a copy of `value` whose type is a new subclass, for which no format has a handler."""
    subclass = type("Unknown", (type(value),), {})
    return subclass(**{field.name: getattr(value, field.name) for field in fields(value)})


@pytest.mark.parametrize("to", ["c", "onnx", "pmml", "sql"])
@pytest.mark.parametrize("form_name", ["quadratic", "linear", "table"])
@pytest.mark.parametrize(
    "modify",
    [
        lambda c: replace(c, input=copy_as_subclass(c.input)),
        lambda c: replace(c, form=copy_as_subclass(c.form)),
        lambda c: replace(c, input=replace(c.input, domain=copy_as_subclass(c.input.domain))),
    ],
    ids=["input", "form", "domain"],
)
def test_subclass_does_not_inherit_handler(to, form_name, modify, patch_components):
    patch_components(modify)
    spec = build_spec({"amount": NUMERIC_FEATURES[form_name][0]})
    with pytest.raises(nbspec.SpecError, match='cannot express "amount": it uses Unknown'):
        export(spec, to, **({"dialect": "duckdb"} if to == "sql" else {}))
