"""Run exports on their real engines.

Each runner takes jobs, which are (spec, records) pairs, and yields a list of results for each job.
A result is None for an invalid row.
"""

import json
import math
import re
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import nbspec
from nbspec.export import export
from nbspec.export.shared.typed_model import TypedModel
from tests.export import databases

WARNING_FLAGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class RowResult(NamedTuple):
    probabilities: list
    prediction: str | None
    unseen_count: int


def approximate_result(result):
    return result and result._replace(probabilities=pytest.approx(result.probabilities, abs=1e-9, rel=0))


def build_spec(features, **settings):
    return nbspec.Spec.from_dict(
        {"nbspec": 1, "classes": ["a", "b"], "prior": "uniform", "features": features, **settings}
    )


def format_class(label):
    return None if label is None else str(label).lower() if isinstance(label, bool) else str(label)


def get_level_columns(spec):
    features = [axis for feature in spec.declaration.features for axis in feature.axes or [feature]]
    return {f.columns[0] for f in features if f.type == "categorical" and f.edges is None}


def get_text_columns(spec):
    return get_level_columns(spec) | {f.columns[0] for f in spec.declaration.features if f.tokens is not None}


def create_onnx_session(content):
    import onnx
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def run_onnx(jobs):
    """A batch with no missing value takes another branch of the graph, so each row is also scored alone."""
    for spec, rows in jobs:
        session = create_onnx_session(export(spec, "onnx"))
        results = _score_with_onnx(session, rows)
        for row, result in zip(rows, results, strict=True):
            assert _score_with_onnx(session, [row]) == [approximate_result(result)], row
        assert _score_with_onnx(session, []) == []
        yield results


def _score_with_onnx(session, rows):
    inputs = {
        tensor.name: np.array([row.get(tensor.name) or "" for row in rows], object)
        if tensor.type == "tensor(string)"
        else np.array([row.get(tensor.name) for row in rows], float)
        for tensor in session.get_inputs()
    }
    results = []
    outputs = session.run(["prediction", "probabilities", "valid", "n_unseen"], inputs)
    for prediction, probabilities, valid, unseen in zip(*outputs, strict=True):
        assert valid or (prediction == "" and np.isnan(probabilities).all())
        results.append(RowResult(probabilities.tolist(), prediction or None, unseen) if valid else None)
    return results


_RUN_MODEL_TEMPLATE = """
#include "{index}.h"
static void run_{index}(void) {{
    static const {model}_row rows[] = {{{rows}}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {{
        double p[{MODEL}_CLASSES];
        int unseen, choice = {model}_score(&rows[i], p, &unseen);
        print_result(choice, {model}_class(choice), unseen, p, {MODEL}_CLASSES);
    }}
}}
"""
_PRINT_RESULT_SOURCE = r"""
#include <stdio.h>
static void print_result(int choice, const char *name, int unseen, const double *p, int class_count) {
    printf("%d x", choice);
    while (name && *name) printf("%02x", (unsigned char)*name++);
    printf(" %d", unseen);
    for (int k = 0; k < class_count; k++) printf(" %.17g", p[k]);
    puts("");
}
"""


def run_c(jobs, directory):
    """Compile all the models into one program, each with a distinct prefix."""

    def render_literal(cell, is_level):
        if is_level:
            return "NULL" if cell is None else '"' + "".join(f"\\x{b:02x}" for b in cell.encode()) + '"'
        cell = math.nan if cell is None else float(cell)
        return cell.hex().replace("inf", "INFINITY").replace("nan", "NAN")

    source = _PRINT_RESULT_SOURCE
    for index, (spec, rows) in enumerate(jobs):
        mapping = spec.to_dict()
        header = export(nbspec.Spec.from_dict(mapping | {"name": f"{mapping.get('name', '')} {index}"}), "c")
        (directory / f"{index}.h").write_text(header, "ascii")
        model, levels = re.search(r"^} (\w+)_row;", header, re.M)[1], get_level_columns(spec)
        cells = [
            [render_literal(row.get(c), c in levels) for c in TypedModel(spec.compile(), "C").columns]
            for row in rows
        ]
        table = ",\n".join("{" + ", ".join(row) + "}" for row in cells)
        source += _RUN_MODEL_TEMPLATE.format(index=index, model=model, MODEL=model.upper(), rows=table)
    source += "int main(void) {" + "".join(f"run_{index}();" for index in range(len(jobs))) + "}\n"
    lines = iter(compile_and_run(source, directory).splitlines())
    for _, rows in jobs:
        results = []
        for _ in rows:
            choice, name, unseen, *numbers = next(lines).split()
            probabilities = list(map(float, numbers))
            assert (choice == "-2") == all(map(math.isnan, probabilities))
            prediction = None if choice == "-1" else bytes.fromhex(name[1:]).decode()
            results.append(None if choice == "-2" else RowResult(probabilities, prediction, int(unseen)))
        yield results


def compile_and_run(source, directory, compiler=("gcc", "-std=c99", *SANITIZER_FLAGS)):
    (directory / "main.c").write_text(source)
    for command in [*compiler, *WARNING_FLAGS, "main.c", "-o", "main", "-lm"], [directory / "main"]:
        completed = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stderr[:4000]
    return completed.stdout


def run_pmml(jobs, load_evaluator):
    """`load_evaluator` takes a document, and returns a function from a record to its output fields."""
    for spec, rows in jobs:
        evaluate, model = load_evaluator(export(spec, "pmml")), spec.compile()
        results = []
        for row in rows:
            cells = {column: row.get(column) for column in TypedModel(model, "PMML").columns}
            outputs = evaluate({c: float(v) if isinstance(v, int) else v for c, v in cells.items()})
            probabilities = [outputs.get(f"p_{format_class(name)}") for name in model.classes]
            prediction = outputs["prediction"]
            if all(p is None or math.isnan(p) for p in probabilities):
                assert prediction is None and outputs["n_unseen"] is None
                results.append(None)
            else:
                assert prediction is None or type(prediction) is type(model.classes[0])
                results.append(RowResult(probabilities, format_class(prediction), outputs["n_unseen"]))
        yield results


def run_javascript(jobs, directory):
    """Rows are passed as JSON, so they cannot hold NaN or an infinity."""
    for index, (spec, _) in enumerate(jobs):
        (directory / f"{index}.mjs").write_text(export(spec, "js"), "utf-8")
    script = """
        import { readFileSync } from "node:fs";
        for (const [index, rows] of JSON.parse(readFileSync(0, "utf8")).entries()) {
            const { classes, predict } = await import(`./${index}.mjs`);
            const toList = (r) => r && [classes.map((c) => r.probabilities[c]), r.prediction, r.unseen];
            console.log(JSON.stringify(rows.map(predict).map(toList)));
        }"""
    rows_json = json.dumps([rows for _, rows in jobs]).encode()
    output = subprocess.check_output(
        ["node", "--input-type=module", "-e", script], input=rows_json, cwd=directory
    )
    for line in output.splitlines():
        yield [
            result and RowResult(result[0], format_class(result[1]), result[2]) for result in json.loads(line)
        ]


def run_sql(jobs):
    """Run the queries on DuckDB."""
    with databases.open_database("duckdb") as database:
        for spec, rows in jobs:
            model, text_columns = spec.compile(), get_text_columns(spec)
            database.load_rows({c: "TEXT" if c in text_columns else "DOUBLE" for c in model.columns}, rows)
            outputs = database.run_query(export(spec, "sql", dialect="duckdb", keep="id"))
            names = [f"p_{format_class(label)}" for label in model.classes]
            yield [
                None
                if row["n_unseen"] is None
                else RowResult(
                    [row[name] for name in names], format_class(row["prediction"]), row["n_unseen"]
                )
                for row in sorted(outputs, key=lambda row: row["id"])
            ]
