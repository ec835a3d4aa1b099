"""Fitting and scoring arrays and single records, beside scikit-learn and onnxruntime.

Every library starts from the same array, so onnxruntime's time includes the cast to float32 that its graphs
need. The limit of a shape is the time of the least work that NumPy must do, on one thread: one read of the
input to validate it, the products (for categorical columns, none) and one `exp` for each class but the first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from scipy import sparse
from skl2onnx import to_onnx
from sklearn import naive_bayes

import nbspec
from benchmarks.timing import (
    assert_close,
    compute_geometric_mean,
    format_duration,
    format_ratio,
    measure_extra_memory,
    measure_min_time,
    print_header,
    print_row,
)
from nbspec.common.parallel import limit_blas_threads
from nbspec.interop.sklearn import NBSpecClassifier

FAMILIES = ("gaussian", "multinomial", "bernoulli", "categorical")
SHAPES = (  # rows, columns, classes
    (700, 45, 4),
    (8_000, 300, 5),
    (400_000, 12, 2),
    (60_000, 70, 9),
    (3_000, 1_500, 3),
    (20_000, 25, 60),
)
LIMIT_BLOCK_CELLS = 1 << 17

measure_briefly = partial(measure_min_time, seconds=0.15, min_runs=2)


def generate_data(family: str, row_count: int, width: int, class_count: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(row_count) % class_count)
    class_rates = rng.uniform(0.2, 0.6, (class_count, width))[y]
    if family == "gaussian":
        return rng.normal(class_rates), y
    if family == "categorical":
        return rng.binomial(5, class_rates), y
    return (
        rng.poisson(4 * class_rates)
        if family == "multinomial"
        else rng.random(class_rates.shape) < class_rates
    ).astype(float), y


def build_spec(family: str, width: int) -> nbspec.Spec:
    names = [f"x{index}" for index in range(width)]
    is_vector_valued = family in ("multinomial", "bernoulli")
    features = {"x": {"type": family, "columns": names}} if is_vector_valued else dict.fromkeys(names, family)
    return nbspec.Spec.from_dict({"nbspec": 1, "var_smoothing": 1e-9, "features": features})


def create_peer(family: str) -> Any:
    """Return the scikit-learn estimator in its fastest configuration, without a binarising copy."""
    return getattr(naive_bayes, f"{family.title()}NB")(
        **({"binarize": None} if family == "bernoulli" else {})
    )


def build_onnx_scorer(peer: Any, X: Any) -> Callable[[Any], Any]:
    graph = to_onnx(peer, X[:1], options={"zipmap": False}).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options)
    return lambda X: session.run(None, {"X": X})[1]


def compare_jobs(
    name: str, job: Callable[[], Any], peer_job: Callable[[], Any], check_equal: bool = True
) -> None:
    (seconds, actual), (peer_seconds, expected) = (
        measure_min_time(job),
        measure_min_time(peer_job, min_runs=2),
    )
    if check_equal:
        assert_close(actual, expected)
    print_row(
        name, format_duration(seconds), format_duration(peer_seconds), format_ratio(peer_seconds / seconds)
    )


def measure_onnxruntime(family: str, peer: Any, X: Any, expected: Any) -> float:
    """Its graphs allocate large temporaries, so it is timed with the fastest of up to three chunk sizes."""
    dtype = X.dtype if family == "categorical" else np.float32
    score = build_onnx_scorer(peer, X[:1].astype(dtype))

    def score_in_chunks(row_count: int) -> Any:
        chunks = (X[start : start + row_count] for start in range(0, len(X), row_count))
        return np.concatenate([score(chunk.astype(dtype, copy=False)) for chunk in chunks])

    row_counts = {min(len(X), cell_count // X.shape[1]) for cell_count in (1 << 15, 1 << 18)}
    row_counts |= {len(X)} if family == "multinomial" else set()
    runs = [measure_min_time(partial(score_in_chunks, count), 0.1, 1) for count in row_counts]
    assert_close(runs[0][1], expected, 0.02)
    return min(seconds for seconds, _ in runs)


def measure_limit(family: str, X: Any, class_count: int) -> float:
    """Return the time of the unavoidable NumPy calls, with the faster of two forms of the product."""
    coefficients = np.full((class_count - 1, X.shape[1]), 1e-3)
    row_count = LIMIT_BLOCK_CELLS // (X.shape[1] + class_count)
    log_odds = np.random.default_rng(0).normal(size=(class_count - 1, row_count))

    def process_blocks(multiply: Callable[[Any], Any]) -> None:
        for start in range(0, len(X), row_count):
            x = X[start : start + row_count]
            x.max()
            if family != "categorical":
                multiply(x)
            if family == "gaussian":
                multiply(np.square(x))
            np.exp(log_odds[:, : len(x)])

    products = [lambda x: coefficients @ x.T, lambda x: [x.dot(vector) for vector in coefficients]]
    with limit_blas_threads():
        return min(
            measure_min_time(partial(process_blocks, multiply), 0.03)[0]
            for multiply in products[: 2 if class_count <= 5 and family != "categorical" else 1]
        )


def benchmark_shape(family: str, shape: tuple[int, int, int]) -> tuple[float, float, float]:
    """Print one row. Return the speedups of `predict_proba` over both peers, and that of `fit`."""
    X, y = generate_data(family, *shape)
    fit_seconds, spec = measure_briefly(partial(build_spec(family, shape[1]).fit, X, y))
    peer_fit_seconds, peer = measure_briefly(partial(create_peer(family).fit, X, y))
    predict = partial(spec.compile().predict_proba, X)
    seconds, actual = measure_briefly(predict)
    peer_seconds, expected = measure_briefly(partial(peer.predict_proba, X))
    assert_close(actual, expected)
    onnx_seconds = measure_onnxruntime(family, peer, X, expected)
    ratios = peer_seconds / seconds, onnx_seconds / seconds, peer_fit_seconds / fit_seconds
    print_row(
        family,
        " × ".join(f"{size:,}" for size in shape),
        format_duration(seconds),
        format_duration(measure_limit(family, X, shape[2])),
        *map(format_ratio, ratios[:2]),
        f"{measure_extra_memory(predict):.0f} MB",
        format_duration(fit_seconds),
        format_ratio(ratios[2]),
    )
    return ratios


def measure_speedup(job: Callable[[], Any], peer_job: Callable[[], Any]) -> float:
    return measure_briefly(peer_job)[0] / measure_briefly(job)[0]


def measure_record_speedup(family: str) -> float:
    """Compare a dict of 20 values with scikit-learn on an array of one row."""
    X, y = generate_data(family, 2000, 20, 3)
    model, peer = build_spec(family, 20).fit(X, y).compile(), create_peer(family).fit(X, y)
    record = dict(zip(model.columns, X[0].tolist(), strict=True))
    assert_close(list(model.predict_proba_one(record).values()), peer.predict_proba(X[:1])[0])
    return measure_speedup(partial(model.predict_proba_one, record), partial(peer.predict_proba, X[:1]))


def generate_hashed_counts(row_count: int = 10_000, width: int = 1 << 20) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(row_count), 50)
    columns = rng.integers(width, size=50_000)[(50_000 * rng.random(len(rows)) ** 3).astype(int)]
    counts = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (row_count, width))
    return counts, rng.integers(3, size=row_count)


def measure_classifier_speedup(family: str, X: Any, y: Any) -> float:
    classifier = NBSpecClassifier(None if sparse.issparse(X) else build_spec(family, X.shape[1]))
    return measure_speedup(partial(classifier.fit, X, y), partial(create_peer(family).fit, X, y))


def main() -> None:
    titles = (
        "`predict_proba`",
        "limit",
        "scikit-learn",
        "onnxruntime",
        "extra memory",
        "`fit`",
        "scikit-learn",
    )
    print_header("family", "rows × columns × classes", *titles)
    ratios = {(family, shape): benchmark_shape(family, shape) for family in FAMILIES for shape in SHAPES}
    sklearn_ratios, onnx_ratios, fit_ratios = zip(*ratios.values(), strict=True)
    record_ratios = list(map(measure_record_speedup, FAMILIES))
    small_fit_ratios = [
        measure_classifier_speedup(family, *generate_data(family, 300, 10, 3)) for family in FAMILIES
    ]
    summary = {
        ("`predict_proba`", "scikit-learn"): sklearn_ratios,
        ("`predict_proba`", "onnxruntime"): onnx_ratios,
        ("`predict_proba`, multinomial, 8,000 × 300 × 5", "onnxruntime"): [
            ratios["multinomial", (8_000, 300, 5)][1]
        ],
        ("`fit`", "scikit-learn"): fit_ratios,
        ("`NBSpecClassifier.fit`, 300 × 10 × 3", "scikit-learn"): small_fit_ratios,
        ("`NBSpecClassifier.fit`, a million hashed columns", "scikit-learn"): [
            measure_classifier_speedup("multinomial", *generate_hashed_counts())
        ],
        ("one record of 20 values", "scikit-learn"): record_ratios,
    }
    print_header("job", "peer", "geometric mean", "worst")
    for names, speedups in summary.items():
        print_row(*names, format_ratio(compute_geometric_mean(speedups)), format_ratio(min(speedups)))
