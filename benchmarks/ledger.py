"""The ledger: which overlaps it detects, how large it grows, and what it adds to the time of a fit."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import nbspec
from benchmarks.timing import format_duration, measure_min_time, print_header, print_row
from nbspec.fitting.fit import Fitter, TrainingData

TRIAL_COUNT = 100
SPEC = nbspec.loads("nbspec: 2\ntarget: y\nfeatures: {x: gaussian}")


def generate_rows(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"x": x, "y": (x * 1000).astype(int) % 2}


def is_rejected(spec: nbspec.Spec, x: np.ndarray) -> bool:
    try:
        spec.update(generate_rows(x))
    except nbspec.DataError:
        return True
    return False


def benchmark_detection(rng: np.random.Generator) -> None:
    fractions = 0.05, 0.1, 0.2, 0.3, 0.5
    print_header("rows in each batch", *(f"{fraction:.0%} shared" for fraction in fractions))
    for row_count in 100, 10_000:
        detected_counts = np.zeros(len(fractions))
        for _ in range(TRIAL_COUNT):
            old, new = rng.random((2, row_count))
            spec, sizes = SPEC.fit(generate_rows(old)), [int(f * row_count) for f in fractions]
            detected_counts += [is_rejected(spec, np.r_[old[:size], new[size:]]) for size in sizes]
        print_row(f"{row_count:,}", *(f"{count / TRIAL_COUNT:.0%}" for count in detected_counts))
    false_alarm_count, level_counts = 0, [3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000]
    for level_count in level_counts:
        spec = SPEC
        for row_count in rng.choice([30, 100, 1000, 10_000], 300):
            try:
                spec = spec.update(generate_rows(rng.integers(level_count, size=row_count) / 1000))
            except nbspec.DataError:
                false_alarm_count += 1
    print(f"\nFalse alarms in {300 * len(level_counts):,} independent batches: {false_alarm_count}")


def benchmark_size(rng: np.random.Generator) -> None:
    print_header("updates", "lines", "size")
    spec = SPEC
    for update_count in range(1, 10_001):
        spec = spec.update(generate_rows(rng.random(100)))
        if update_count in (16, 1000, 10_000):
            text = spec.dumps().partition("  ledger:")[2]
            print_row(f"{update_count:,}", str(len(text.splitlines())), f"{len(text) / 1000:.0f} kB")


def run_fit(spec: nbspec.Spec, data: object, hash_rows: bool) -> None:
    fitter, account = Fitter(spec.declaration, hash_rows=hash_rows), nbspec.Account()
    fitter.finalize_fit(fitter.fit_sources(TrainingData(data), account), account)


def benchmark_overhead(rng: np.random.Generator, row_count: int = 500_000) -> None:
    print_header("20 columns", "CSV", "Parquet", "pandas")
    levels = np.array([f"level {index}" for index in range(12)])
    for name, families in {
        "numbers": ["gaussian"] * 20,
        "mixed": ["gaussian", "categorical"] * 10,
    }.items():
        features = {f"x{index}": family for index, family in enumerate(families)}
        frame = pd.DataFrame({"y": rng.integers(2, size=row_count)})
        for column, family in features.items():
            is_numeric = family == "gaussian"
            frame[column] = (
                rng.normal(size=row_count).round(4) if is_numeric else rng.choice(levels, row_count)
            )
        spec = nbspec.Spec.from_dict({"nbspec": 2, "target": "y", "features": features})
        with tempfile.TemporaryDirectory() as directory:
            frame.to_csv(csv := Path(directory, "rows.csv"), index=False)
            frame.to_parquet(parquet := Path(directory, "rows.parquet"))
            cells = []
            for data in csv, parquet, frame:
                plain, hashed = (
                    measure_min_time(partial(run_fit, spec, data, flag))[0] for flag in (False, True)
                )
                cells.append(f"{format_duration(plain)} {hashed / plain - 1:+.0%}")
        print_row(name, *cells)


def main() -> None:
    rng = np.random.default_rng(0)
    benchmark_detection(rng)
    benchmark_size(rng)
    benchmark_overhead(rng)
