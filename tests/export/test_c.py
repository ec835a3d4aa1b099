import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbspec
from nbspec.data.cells import to_level
from nbspec.export import export
from nbspec.export.c.syntax import assign_member_names
from tests.export.runtimes import build_spec, compile_and_run, run_c
from tests.random_models import generate_random_spec

POISSON_FEATURE = {"type": "poisson", "rate": [1, 2]}


@pytest.fixture
def gcc(require):
    return require(shutil.which("gcc"), "gcc")


def test_member_names_follow_documented_rules():
    columns = ["Sepal.Length", "a b", "a-b", "a_b", "int", "int_", "2nd", "Größe", "价格", "价", "__proto__"]
    assert list(assign_member_names(columns).values()) == [
        *["sepal_length", "a_b_2", "a_b_3", "a_b", "int_2", "int_", "column_2nd", "grosse"],
        *["column", "column_2", "proto"],
    ]


@given(st.lists(st.text("aA_2 é", min_size=1, max_size=4), unique=True, max_size=40))
def test_member_names_are_distinct_identifiers(columns):
    names = list(assign_member_names(columns).values())
    assert len(set(names)) == len(columns)
    assert all(re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*_?", name) for name in names)


@pytest.mark.parametrize("compiler", [["gcc", "-std=gnu11", "-O3"], ["g++", "-std=c++20", "-O2"]])
def test_two_headers_compile_together_with_optimization(require, tmp_path, compiler):
    require(shutil.which(compiler[0]), compiler[0])
    all_families = generate_random_spec(1, features=11, zeros=0.3) | {"thresholds": {"c0": 0.5}}
    (tmp_path / "a.h").write_text(export(nbspec.Spec.from_dict(all_families), "c"))
    features = dict.fromkeys(["linux", "class", "errno", "EOF"], POISSON_FEATURE)
    (tmp_path / "b.h").write_text(export(build_spec(features, name="Late parcels", prior=[0.25, 0.75]), "c"))
    source = r"""
#include <errno.h>
#include <stdio.h>
#include "a.h"
#include "b.h"
#include "a.h"
#include "b.h"
int main(void) {
    model_row first = model_missing();
    late_parcels_row second = late_parcels_missing();
    double p[MODEL_CLASSES], q[LATE_PARCELS_CLASSES];
    const char *name = late_parcels_class(late_parcels_predict(&second, q));
    printf("%s %.2f %d ", name ? name : "none", q[0], model_predict(&first, p) != MODEL_INVALID);
    second.linux_ = -1;
    printf("%d %d", late_parcels_predict(&second, q) == LATE_PARCELS_INVALID, !late_parcels_class(2));
    return 0;
}
"""
    assert compile_and_run(source, tmp_path, compiler) == "b 0.25 1 1 1"


def test_duplicate_model_name_fails_to_compile(gcc, tmp_path):
    for name, rate in ("a", 2), ("b", 3):
        (tmp_path / f"{name}.h").write_text(
            export(build_spec({"x": POISSON_FEATURE | {"rate": [1, rate]}}), "c")
        )
    with pytest.raises(AssertionError, match="conflicting types"):
        compile_and_run('#include "a.h"\n#include "b.h"\nint main(void) { return 0; }\n', tmp_path)


def test_fast_math_fails_to_compile(gcc, tmp_path):
    with pytest.raises(AssertionError, match="without -ffast-math"):
        compile_and_run(export(build_spec({"x": POISSON_FEATURE}), "c"), tmp_path, [gcc, "-ffast-math"])


def test_level_parsing_matches_python_for_all_short_strings(gcc, tmp_path):
    letters = ["", "-", "0", "1", ".", " ", "\xa0"]
    texts = sorted({a + b + c + d for a in letters for b in letters for c in letters for d in letters})
    levels = sorted({to_level(text) for text in texts} - {None})
    table = {level: [(index + 1) / 2000, 0.5] for index, level in enumerate(levels)}
    spec = build_spec({"x": {"type": "categorical", "probability": table}})
    (results,) = run_c([(spec, [{"x": text} for text in texts])], tmp_path)
    expected = [table.get(to_level(text), [1, 1]) for text in texts]
    assert [result.probabilities[0] for result in results] == pytest.approx(
        [a / (a + b) for a, b in expected]
    )


def test_documented_example_matches_python(gcc, cli, models, tmp_path):
    cli("export", models / "penguins.yaml", "--to", "c", "-o", "penguins.h")
    page = (models.parent / "docs" / "exports.md").read_text("utf-8")
    output = compile_and_run(re.search(r"```c\n(.*?)```", page, re.S)[1], tmp_path)
    model = nbspec.load(models / "penguins.yaml").compile()
    probability = model.predict_proba_one({"island": "Biscoe", "flipper_length_mm": 220})["Gentoo"]
    assert output == f"Gentoo {probability:.3f}\n"
