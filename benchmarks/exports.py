"""The ONNX export beside skl2onnx's under onnxruntime, and the C export in rows per second, on one thread."""

import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.naive_bayes import GaussianNB

import nbspec
from nbspec.export import export

ONNX_JOBS = [(1, 4, 3), (1, 50, 10), (1_000, 20, 3), (100_000, 4, 3), (100_000, 20, 2), (50_000, 50, 10)]
C_JOBS = [(4, 0, 3), (20, 0, 2), (50, 0, 10), (6, 8, 2), (0, 20, 2)]
C_ROW_COUNT = 20_000

C_MAIN = r"""
#include <stdio.h>
#include <time.h>
#include "model.h"

enum { ROWS = %(rows)d, NUMBERS = %(numbers)d, LEVELS = %(levels)d };
static model_row rows[ROWS];
static double probabilities[ROWS][MODEL_CLASSES];
static char texts[ROWS][LEVELS + 1][12];
volatile int sink;

int main(void) {
    for (int i = 0; i < ROWS; i++) {
        double x[NUMBERS + 1];
        if (fread(x, 8, NUMBERS, stdin) != NUMBERS || fread(texts[i], 12, LEVELS, stdin) != LEVELS) return 1;
        %(assignments)s
    }
    double min_seconds = HUGE_VAL;
    for (int repeat = 0; repeat < 20; repeat++) {
        clock_t start = clock();
        for (int i = 0; i < ROWS; i++) sink = model_predict(&rows[i], probabilities[i]);
        min_seconds = fmin(min_seconds, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    fwrite(&min_seconds, 8, 1, stdout);
    fwrite(probabilities, sizeof probabilities, 1, stdout);
    return 0;
}
"""


def build_fitted_spec(row_count, gaussian_count, categorical_count, class_count):
    """Return a fitted spec, and its training columns and labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    gaussian = {
        f"x{i}": rng.normal(size=row_count) + rng.normal(0, 0.3, class_count)[y]
        for i in range(gaussian_count)
    }
    names = np.array([f"level_{i}" for i in range(12)])
    categorical = {
        f"c{i}": names[(rng.binomial(11, 0.5, row_count) + y) % 12] for i in range(categorical_count)
    }
    features = dict.fromkeys(gaussian, "gaussian") | dict.fromkeys(categorical, "categorical")
    columns = gaussian | categorical
    spec = nbspec.Spec.from_dict({"nbspec": 1, "target": "y", "features": features})
    return spec.fit(columns | {"y": y}), columns, y


def measure_onnx(content, inputs):
    """Return the minimum time of a run that computes every output, and the probabilities."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, options)
    timer = timeit.Timer(lambda: session.run(None, inputs))
    call_count = max(1, int(0.02 / min(timer.repeat(2, 1))))
    return min(timer.repeat(5, call_count)) / call_count, session.run(["probabilities"], inputs)[0]


def benchmark_onnx(row_count, gaussian_count, class_count):
    spec, columns, y = build_fitted_spec(max(row_count, 2000), gaussian_count, 0, class_count)
    x = np.column_stack(list(columns.values()))
    peer = GaussianNB().fit(x, y)
    expected = peer.predict_proba(x[:row_count])
    nbspec_seconds, probabilities = measure_onnx(
        export(spec, "onnx"), {name: c[:row_count] for name, c in columns.items()}
    )
    np.testing.assert_allclose(probabilities, expected, atol=1e-9, rtol=0)
    cells = [f"{row_count:,} × {gaussian_count}, {class_count} classes", f"{nbspec_seconds * 1e3:.3g}"]
    for dtype in np.float64, np.float32:
        x_cast = x[:row_count].astype(dtype)
        content = to_onnx(peer, x_cast[:1], options={"zipmap": False}, target_opset=17).SerializeToString()
        peer_seconds, probabilities = measure_onnx(content, {"X": x_cast})
        np.testing.assert_allclose(probabilities, expected, atol=1e-4, rtol=0)
        cells.append(f"{peer_seconds * 1e3:.3g} ({peer_seconds / nbspec_seconds:.1f}×)")
    return cells


def benchmark_c(gaussian_count, categorical_count, class_count):
    spec, columns, _ = build_fitted_spec(C_ROW_COUNT, gaussian_count, categorical_count, class_count)
    assignments = [f"rows[i].x{i} = x[{i}];" for i in range(gaussian_count)]
    assignments += [f"rows[i].c{i} = texts[i][{i}];" for i in range(categorical_count)]
    records = np.rec.fromarrays(
        list(columns.values()), formats=["f8"] * gaussian_count + ["S12"] * categorical_count
    )
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "model.h").write_text(export(spec, "c"))
        sizes = {"rows": C_ROW_COUNT, "numbers": gaussian_count, "levels": categorical_count}
        (directory / "main.c").write_text(C_MAIN % {**sizes, "assignments": " ".join(assignments)})
        subprocess.run(["gcc", "-std=c99", "-O2", "main.c", "-o", "main", "-lm"], cwd=directory, check=True)
        completed = subprocess.run(
            [directory / "main"], input=records.tobytes(), capture_output=True, check=True
        )
    output = np.frombuffer(completed.stdout)
    expected = spec.compile().predict_proba(columns)
    np.testing.assert_allclose(output[1:].reshape(expected.shape), expected, atol=1e-9, rtol=0)
    return [
        f"{gaussian_count} gaussian, {categorical_count} categorical, {class_count} classes",
        f"{C_ROW_COUNT / output[0] / 1e6:.3g}",
    ]


def print_table(titles, lines):
    for cells in [titles, ["---"] * len(titles), *lines]:
        print("|", " | ".join(cells), "|")


def main():
    titles = [
        "rows × gaussian features",
        "nbspec float64, ms",
        "skl2onnx float64, ms",
        "skl2onnx float32, ms",
    ]
    print_table(titles, [benchmark_onnx(*job) for job in ONNX_JOBS])
    print()
    print_table(["C, gcc -O2", "million rows per second"], [benchmark_c(*job) for job in C_JOBS])


if __name__ == "__main__":
    main()
