import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax

import nbspec
from tests import exact
from tests.datasets import make_array_spec, make_spec
from tests.random_models import KINDS, generate_random_rows, generate_random_spec

seeds = st.integers(0, 10_000)


def assert_matches_exact_arithmetic(mapping, rows):
    model = nbspec.Spec.from_dict(mapping).compile()
    expected = [exact.score(mapping, row) for row in rows]
    valid = [(row, result) for row, result in zip(rows, expected, strict=True) if "invalid" not in result]
    block = [row for row, _ in valid]
    for (row, result), probabilities, prediction in zip(
        valid, model.predict_proba(block), model.predict(block), strict=True
    ):
        tolerance = exact.compute_tolerance(mapping, row)
        assert_allclose(probabilities, result["probabilities"], atol=tolerance, rtol=0)
        assert_allclose(
            list(model.predict_proba_one(row).values()), result["probabilities"], atol=tolerance, rtol=0
        )
        assert prediction == model.predict_one(row) == result["prediction"]
    for row in (row for row, result in zip(rows, expected, strict=True) if "invalid" in result):
        with pytest.raises(nbspec.DataError, match="no class is possible"):
            model.predict([row])


@given(
    seeds, st.sampled_from([1, 2, 3, 9]), st.sampled_from([0, 0.1]), st.sampled_from([None, 0.6, {"c0": 0.2}])
)
def test_random_models(seed, class_count, zero_rate, thresholds):
    mapping = generate_random_spec(seed, class_count, 14, zero_rate) | (
        {"thresholds": thresholds} if thresholds else {}
    )
    assert_matches_exact_arithmetic(mapping, generate_random_rows(mapping, seed, 6))


@given(seeds, st.integers(-8, 12), st.integers(0, 8))
def test_gaussian_kernel_avoids_catastrophic_cancellation(seed, offset, separation):
    """Two means are close and the third is distant, so expanding the square would lose precision."""
    rng = np.random.default_rng(seed)
    means = 10.0**offset + rng.normal(size=(4, 3)) + [0, 0, 10.0**separation]
    features = {
        f"x{index}": {"type": "gaussian", "mean": mean.tolist(), "variance": rng.uniform(0.5, 2, 3).tolist()}
        for index, mean in enumerate(means)
    }
    mapping = {"nbspec": 1, "classes": ["a", "b", "c"], "prior": [0.2, 0.3, 0.5], "features": features}
    rows = [dict(zip(features, (means[:, 0] + rng.normal(size=4)).tolist(), strict=True)) for _ in range(4)]
    model = nbspec.Spec.from_dict(mapping).compile()
    rows[0]["x1"] = None
    assert_allclose(
        model.predict_proba(rows), [exact.score(mapping, row)["probabilities"] for row in rows], atol=1e-9
    )


@given(seeds, st.sampled_from([np.asarray, sparse.csr_array]))
def test_array_with_missing_values_matches_records(seed, container):
    mapping = generate_random_spec(seed, 3, 25, 0, [name for name in KINDS if name != "categorical"])
    model, rows = nbspec.Spec.from_dict(mapping).compile(), generate_random_rows(mapping, seed, 300)
    X = container(np.array([[row[name] for name in model.columns] for row in rows], float))
    assert_allclose(model.predict_joint_log_proba(X), model.predict_joint_log_proba(rows), atol=1e-10)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 11, 254, 255, 300, -1, 0.5, np.nan]), min_size=2, max_size=8))
def test_numeric_levels_match_their_text(cells):
    X = np.array([[0, 0], [1, 2], [2, 11], [2, 300], [np.nan, 3]])
    model = make_array_spec("categorical", 2, missing_values=[3]).fit(X, [0, 0, 1, 1, 1]).compile()
    rows = np.resize(cells, (len(cells), 2))
    text = [[None if cell != cell else f"{cell:g}" for cell in row] for row in rows]
    assert_allclose(model.predict_proba(rows), model.predict_proba(text))


@given(st.lists(st.floats(allow_infinity=False), min_size=6, max_size=6), seeds)
def test_no_result_is_nan(cells, seed):
    mapping = generate_random_spec(seed, 3, 6, 0.2, ["gaussian", "poisson", "multinomial", "lognormal"])
    model, X = nbspec.Spec.from_dict(mapping).compile(), np.abs([cells])
    for method in model.predict_proba, model.predict_log_proba, model.predict_joint_log_proba, model.term:
        try:
            assert not np.isnan(method(X)).any()
        except nbspec.DataError as error:
            assert error.row == 0


@pytest.mark.parametrize("container", [list, np.array, pa.array, pd.Series])
@pytest.mark.parametrize(
    ("feature", "valid_cell", "invalid_cell"),
    [
        ("gaussian", 1.0, np.inf),
        ("gaussian", "1", "one"),
        ("gaussian", "1", "1e999"),
        ("gaussian", "1", "0x10"),
        ("gaussian", "1", "1_000"),
        ("gaussian", "1", "-nan"),
        ("lognormal", 1.0, 0.0),
        ("poisson", 1, -1),
        ("multinomial", 1.0, -0.5),
        ("bernoulli", 1, 2),
        ("bernoulli", "Yes", "maybe"),
        ("categorical", 1.0, np.inf),
        ({"type": "categorical", "on_unseen": "error"}, "a", "b"),
        ({"type": "categorical", "on_missing": "error"}, "a", " "),
        ({"type": "gaussian", "on_missing": "error", "missing_values": [-999]}, "1", "-999.00"),
        ({"type": "gaussian", "weight": 0}, "1", "one"),
        ({"type": "multinomial", "tokens": {}, "on_missing": "error"}, "word", " "),
    ],
)
def test_error_reports_first_invalid_cell(container, feature, valid_cell, invalid_cell):
    model = make_spec({"x": feature}).fit({"x": [valid_cell] * 2}, [0, 1]).compile()
    with pytest.raises(nbspec.DataError) as raised:
        model.predict_proba({"x": container([valid_cell] * 3 + [invalid_cell, valid_cell, invalid_cell])})
    assert (raised.value.row, raised.value.column, raised.value.value) == (3, "x", invalid_cell)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_error_in_later_block_reports_global_row_index(container):
    X = np.ones((200_000, 4))
    model = make_array_spec("multinomial", 4).fit(X[:2], [0, 1]).compile()
    X[150_001, 2] = X[190_000, 0] = -1
    with pytest.raises(nbspec.DataError, match=r'row 150001: column "x2": -1\.0 is negative'):
        model.predict(container(X))


@pytest.mark.parametrize("data", [np.float32([[-999.9]]), {"x0": np.float32([-999.9])}, [["-999.90"]]])
def test_missing_marker_matches_in_any_precision(data):
    model = (
        make_array_spec("gaussian", 1, missing_values=[-999.9])
        .fit([[1], [2], [5], [9]], [0, 0, 1, 1])
        .compile()
    )
    assert model.predict_proba(data).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("container", [list, pa.array])
def test_missing_marker_0_does_not_match_flag_words(container):
    data = {"x": container(["no", "yes", "0", "yes"])}
    fitted = make_spec({"x": "bernoulli"}, missing_values=[0]).fit(data, [1, 1, 2, 2])
    assert fitted.to_dict()["fitted"]["features"]["x"]["counts"] == {"false": [1, 0], "true": [1, 1]}
    assert fitted.compile().predict_proba_one({"x": "no"})[1] == pytest.approx(0.6)


@pytest.mark.parametrize("rows", [1, 300_000])
def test_duplicate_sparse_entries_are_summed(rows):
    model = make_array_spec({"type": "bernoulli", "binarize": 0}, 2).fit([[1, 0], [0, 1]], [0, 1]).compile()
    X = sparse.csr_matrix((np.ones(2 * rows), np.zeros(2 * rows), 2 * np.arange(rows + 1)), shape=(rows, 2))
    assert_allclose(model.predict_proba(X), model.predict_proba(X.toarray()))
    assert X.nnz == 2 * rows


def test_normalized_level_match_must_be_unique():
    model = make_spec({"x": "categorical"}).fit({"x": ["Café", "ab", "AB", "ab"]}, [0, 1, 1, 1]).compile()
    exact_match, other_form, ambiguous = model.predict_proba({"x": ["Café", "CAFE\u0301", "Ab"]})
    assert exact_match.tolist() == other_form.tolist()
    assert_allclose(ambiguous, [0.25, 0.75])


def test_only_single_record_may_omit_columns():
    model = make_array_spec("gaussian", 2).fit([[1, 2], [2, 3], [4, 1], [5, 3]], [0, 0, 1, 1]).compile()
    assert model.predict_proba_one({"X0 ": 1, "id": 7}) == pytest.approx(model.predict_proba_one({"x0": 1}))
    with pytest.raises(nbspec.DataError, match='"x1": not in the data'):
        model.predict([{"x0": 1}])


@pytest.mark.parametrize(
    "data", [np.empty((0, 2)), [], {"x0": [], "x1": []}, pd.DataFrame(columns=["x0", "x1"])]
)
def test_empty_data_gives_empty_results(data):
    model = make_array_spec("gaussian", 2).fit([[1, 2], [2, 3]], [0, 1]).compile()
    assert (model.predict_proba(data).shape, model.predict(data).shape) == ((0, 2), (0,))


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
@pytest.mark.parametrize(("dtype", "index_dtype"), [(float, np.int32), (bool, np.int64), (np.int8, np.int32)])
def test_read_only_sparse_matrix_matches_dense(family, dtype, index_dtype):
    rng = np.random.default_rng(0)
    dense, y = (rng.random((150_000, 30)) < 0.5).astype(dtype), rng.integers(3, size=150_000)
    X = sparse.csr_array(dense)
    X.indices, X.indptr = X.indices.astype(index_dtype), X.indptr.astype(index_dtype)
    for buffer in X.data, X.indices, X.indptr:
        buffer.flags.writeable = False
    features = {"x": {"type": family, "columns": [f"c{index}" for index in range(30)]}}
    spec = nbspec.Spec.from_dict({"nbspec": 1, "features": features})
    assert spec.fit(X, y).to_dict() == spec.fit(dense, y).to_dict()
    model = spec.fit(X, y).compile()
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(dense), atol=1e-12)


@pytest.mark.parametrize("class_count", [2, 3, 7, 20])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_block_matches_the_softmax_of_the_joint(class_count, order):
    """Large blocks score relative to the first class, which joint log-likelihoods never do."""
    rng, y = np.random.default_rng(0), np.arange(4000) % class_count
    X = np.asarray(rng.binomial(1, 0.2 + 0.5 * y[:, None] / class_count, (4000, 6)), float, order)
    for family in "gaussian", "multinomial", "bernoulli", "categorical":
        model = make_array_spec(family, 6).fit(X, y).compile()
        for data in X, X * 3000 if family in ("gaussian", "multinomial") else X:
            assert_allclose(
                model.predict_proba(data), softmax(model.predict_joint_log_proba(data), 1), atol=1e-9
            )


@pytest.mark.parametrize("variances", [[1, 4], [4, 1], [1, 1]])
def test_overflowing_square_is_invalid_in_any_class_order(variances):
    feature = {"type": "gaussian", "mean": [0, 1], "variance": variances}
    model = make_array_spec(feature, 1, classes=["a", "b"], prior="uniform").compile()
    with pytest.raises(nbspec.DataError, match="row 9999: no class is possible"):
        model.predict_proba(np.r_[np.ones(9999), 1e200][:, None])
