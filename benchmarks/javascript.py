"""Rows per second of the JavaScript export under Node, beside Python scoring the same records one by one."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import nbspec
from nbspec.export import export

ROW_COUNT = 5000
TIMING_SCRIPT = """
import { readFileSync } from "node:fs";
import { classes, predict } from "./model.mjs";
const rows = JSON.parse(readFileSync(0, "utf8"));
let results, minDuration = Infinity;
for (const end = performance.now() + 1500; performance.now() < end; ) {
  const start = performance.now();
  results = rows.map(predict);
  minDuration = Math.min(minDuration, performance.now() - start);
}
const probabilities = results.map((result) => classes.map((name) => result.probabilities[name]));
console.log(JSON.stringify({ seconds: minDuration / 1000, probabilities }));
"""


def iter_jobs(rng):
    def fit_spec(features, columns, class_count):
        records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        labels = [f"c{label}" for label in rng.integers(class_count, size=ROW_COUNT)]
        return nbspec.Spec.from_dict({"nbspec": 1, "features": features}).fit(records, labels), records

    def fit_table_spec(gaussian_count, categorical_count, class_count):
        columns = {f"x{i}": rng.normal(size=ROW_COUNT).tolist() for i in range(gaussian_count)}
        columns |= {
            f"l{i}": rng.choice(["red", "green", "blue"], ROW_COUNT).tolist()
            for i in range(categorical_count)
        }
        features = {name: "gaussian" if name[0] == "x" else "categorical" for name in columns}
        return fit_spec(features, columns, class_count)

    texts = {"text": [" ".join(f"Word{n % 5000}" for n in rng.zipf(1.2, 15)) for _ in range(ROW_COUNT)]}
    tokens = {"text": {"type": "multinomial", "tokens": {}}}
    yield "4 numbers and 2 levels, 3 classes", *fit_table_spec(4, 2, 3)
    yield "100 numbers, 10 classes", *fit_table_spec(100, 0, 10)
    yield "15 words, 2 classes", *fit_spec(tokens, texts, 2)
    yield "15 words, 77 classes", *fit_spec(tokens, texts, 77)


def main():
    print("| model | Node, rows per second | Python `predict_proba_one` | ratio |\n|---|--:|--:|--:|")
    for name, spec, records in iter_jobs(np.random.default_rng(0)):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "model.mjs").write_text(export(spec, "js"), "utf-8")
            command = ["node", "--input-type=module", "-e", TIMING_SCRIPT]
            node_result = json.loads(
                subprocess.check_output(command, input=json.dumps(records).encode(), cwd=directory)
            )
        model = spec.compile()
        np.testing.assert_allclose(
            node_result["probabilities"], model.predict_proba(records), rtol=0, atol=1e-9
        )
        durations = []
        for _ in range(3):
            start = time.perf_counter()
            for record in records:
                model.predict_proba_one(record)
            durations.append(time.perf_counter() - start)
        node_rate, python_rate = ROW_COUNT / node_result["seconds"], ROW_COUNT / min(durations)
        print(f"| {name} | {node_rate:,.0f} | {python_rate:,.0f} | {node_rate / python_rate:.1f} |")


if __name__ == "__main__":
    main()
