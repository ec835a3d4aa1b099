"""Timing, peak memory and Markdown tables for the benchmarks."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def measure_min_time(job: Callable[[], Any], seconds: float = 0.6, min_runs: int = 3) -> tuple[float, Any]:
    """Return the minimum time of `job` after one warm-up run, and its result.

    The job repeats for at least `seconds` and `min_runs`. A pause comes first, so that the worker threads of
    the previous job stop spinning.
    """
    time.sleep(0.15)
    start = time.perf_counter()
    result = job()
    repeat_count = max(1, int(0.002 / (time.perf_counter() - start)))
    durations: list[float] = []
    while len(durations) < min_runs or sum(durations) * repeat_count < seconds:
        start = time.perf_counter()
        for _ in range(repeat_count):
            job()
        durations.append((time.perf_counter() - start) / repeat_count)
    return min(durations), result


def measure_extra_memory(job: Callable[[], Any]) -> float:
    """Return the peak memory that NumPy and Python allocate during `job`, excluding its result, in MB."""
    tracemalloc.start()
    result = job()
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return (peak_bytes - retained_bytes) / 1e6


def measure_process(*arguments: Any, runs: int = 3) -> tuple[float, float]:
    """Return a Python process's minimum time in seconds, and its peak memory in MB (0 on Windows)."""
    # A child inherits the peak memory of the process that forked it, so a small launcher starts it.
    launcher = Path(__file__).with_name("_measure.py")
    command = [sys.executable, str(launcher), sys.executable, *map(str, arguments)]
    results = []
    for _ in range(runs):
        completed = subprocess.run(command, capture_output=True, text=True)
        if completed.returncode:
            raise RuntimeError(completed.stderr)
        results.append(tuple(map(float, completed.stdout.split())))
    return min(seconds for seconds, _ in results), max(peak for _, peak in results)


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-9) -> None:
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.1f} ×" if ratio < 20 else f"{ratio:.0f} ×"


def compute_geometric_mean(ratios: Sequence[float]) -> float:
    return float(np.exp(np.mean(np.log(ratios))))


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
