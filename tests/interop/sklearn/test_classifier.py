import datetime
import decimal
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils import estimator_checks

import nbspec
from nbspec.draft import draft_spec
from nbspec.interop.sklearn import NBSpecClassifier

X, Y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X, columns=list("abcd"))
NAMES = np.array(["setosa", "versicolor", "virginica"])


def build_spec(columns="abcd", **settings):
    return {"nbspec": 1, **settings, "features": dict.fromkeys(columns, "gaussian")}


def assert_close(a, b):
    assert_allclose(a, b, rtol=0, atol=1e-9)


@pytest.fixture
def penguins(models):
    frame = pd.read_csv(models / "penguins.csv")
    return frame.drop(columns="species"), frame.species


@estimator_checks.parametrize_with_checks([NBSpecClassifier()])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_sklearn_feature_name_check():
    estimator_checks.check_dataframe_column_names_consistency("NBSpecClassifier", NBSpecClassifier())


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba"]
)
@pytest.mark.parametrize("data", [X, X.tolist(), X.astype(object), FRAME, pd.DataFrame(X)])
def test_numbers_are_gaussian(method, data):
    estimator, reference = NBSpecClassifier().fit(data, Y), GaussianNB().fit(X, Y)
    assert_close(getattr(estimator, method)(data), getattr(reference, method)(X))


def test_sparse_matrix_is_one_multinomial():
    counts, weights = sparse.csc_array(X.round()), np.linspace(0, 2, len(X))
    estimator = NBSpecClassifier(alpha=0.3).fit(counts, Y, weights)
    assert_close(
        estimator.predict_proba(counts),
        MultinomialNB(alpha=0.3).fit(counts, Y, weights).predict_proba(counts),
    )


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, lambda c: list(zip(*c.values(), strict=True))])
def test_mixed_columns_match_three_sklearn_models(table):
    number, flag, level = X[:, :1], X[:, 1:2] > 3, NAMES[X[:, 3:].astype(int)]
    data = table({"n": number[:, 0].tolist(), "f": flag[:, 0].tolist(), "l": level[:, 0].tolist()})
    references = [
        (GaussianNB(), number),
        (BernoulliNB(), flag),
        (CategoricalNB(), OrdinalEncoder().fit_transform(level)),
    ]
    joint = sum(model.fit(x, Y).predict_joint_log_proba(x) for model, x in references)
    assert_close(NBSpecClassifier().fit(data, Y).predict_proba(data), softmax(joint, axis=1))


def test_families_follow_types_despite_missing_values():
    columns = {
        "gaussian": [
            pd.array([1, None, 3, 5], "Int64"),
            [decimal.Decimal(1), None, decimal.Decimal(2), decimal.Decimal(4)],
            pd.Series([1, pd.NA, 2.5, 4], dtype=object),
        ],
        "bernoulli": [pd.array([None, True, False, True]), [True, np.nan, False, True]],
        "categorical": [
            pd.Categorical([1, None, 2, 1]),
            [None, "1", "2", "1"],
            ["a", 1, 2.5, None],
            pd.cut([1, np.nan, 5, 9], 2),
        ],
    }
    frame = pd.DataFrame(
        {f"{family} {index}": c for family, examples in columns.items() for index, c in enumerate(examples)}
    )
    spec = NBSpecClassifier().fit(frame, pd.Series([0, 0, 1, 1], name="won")).spec_.to_dict()
    assert spec["features"] == {name: name.split()[0] for name in frame}
    assert spec["target"] == "won"


def test_arrow_table_keeps_column_names():
    table = pa.table({"a": X[:, 0], "b": X[:, 1]})
    estimator = NBSpecClassifier().fit(table, pa.array(Y))
    assert estimator.spec_.compile().columns == ("a", "b")
    assert_close(estimator.predict_proba(table), GaussianNB().fit(X[:, :2], Y).predict_proba(X[:, :2]))


@pytest.mark.parametrize("when", [datetime.datetime(2020, 1, 1), pd.Period("2020-01")])
def test_date_column_raises_data_error(when):
    with pytest.raises(nbspec.DataError, match='column "when": a date'):
        NBSpecClassifier().fit(pd.DataFrame({"when": [when] * 2}), [0, 1])


def test_missing_and_unseen_values_skip_their_feature(penguins):
    data, y = penguins
    with_unseen = data.assign(island="Atlantis", body_mass_g=np.nan)
    remaining = data.drop(columns=["island", "body_mass_g"])
    estimator = NBSpecClassifier(var_smoothing=0)
    assert_close(
        clone(estimator).fit(data, y).predict_proba(with_unseen),
        estimator.fit(remaining, y).predict_proba(remaining),
    )


def test_spec_path_and_mapping_are_equivalent(models, penguins):
    path = models / "penguins.yaml"
    spec = nbspec.load(path)
    for source in (path, str(path), spec, spec.to_dict()):
        assert NBSpecClassifier(source).fit(*penguins).spec_ == spec
    assert NBSpecClassifier(path).fit(*penguins).spec_.dumps() == path.read_text()
    with pytest.raises(nbspec.SpecError, match="`spec` must be"):
        NBSpecClassifier(3).fit(*penguins)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_stored_fit_is_ignored(models, penguins, method):
    data, y = penguins
    estimator = NBSpecClassifier(models / "penguins.yaml")
    with pytest.raises(NotFittedError, match="from_fitted"):
        estimator.predict(data)
    assert getattr(estimator, method)(data[::4], y[::4]).spec_.fitted.rows.sum() == 86


def test_from_fitted_supports_predict_and_partial_fit(models, penguins):
    data, y = penguins
    estimator, model = (
        NBSpecClassifier.from_fitted(models / "penguins.yaml"),
        nbspec.load(models / "penguins.yaml").compile(),
    )
    assert_close(estimator.predict_proba(data), model.predict_proba(data))
    assert_close(estimator.predict_proba(data[list(model.columns)].to_numpy()), model.predict_proba(data))
    assert estimator.partial_fit(data, y).spec_.fitted.rows.tolist() == [304, 136, 248]


def test_array_uses_column_order_of_fitted_frame():
    estimator = NBSpecClassifier(build_spec("dba")).fit(FRAME, Y)
    expected = GaussianNB().fit(X[:, [0, 1, 3]], Y).predict_proba(X[:, [0, 1, 3]])
    assert_close(estimator.predict_proba(FRAME), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_close(estimator.predict_proba(X), expected)


def test_frame_uses_column_order_of_fitted_array():
    estimator = NBSpecClassifier().fit(X, Y)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        assert_close(estimator.predict_proba(FRAME), estimator.predict_proba(X))


@pytest.mark.parametrize("data", [X, pd.DataFrame(X)])
def test_unnamed_columns_must_match_spec_width(data):
    with pytest.raises(nbspec.DataError, match="has 4 columns, but 3 are read"):
        NBSpecClassifier(build_spec("abc")).fit(data, Y)


@pytest.mark.parametrize(
    "labels",
    [[" b", "a ", "c"], ["10", "9", "007"], [3.0, -1.0, 2.0], [True, False, True], ["NA", "True", "1.0"]],
)
@pytest.mark.parametrize("convert", [np.array, list, pd.Series, pd.Categorical, pl.Series])
def test_labels_are_returned_unchanged(labels, convert):
    y = [labels[index] for index in Y]
    estimator, reference = NBSpecClassifier().fit(X, convert(y)), GaussianNB().fit(X, y)
    assert repr(estimator.classes_) == repr(reference.classes_)
    assert_array_equal(estimator.predict(X), reference.predict(X))
    assert_close(estimator.predict_proba(X), reference.predict_proba(X))


def test_classes_are_sorted_regardless_of_spec_order():
    spec = build_spec(classes=["virginica", "unknown", "setosa", "versicolor"])
    estimator = NBSpecClassifier(spec).fit(X, NAMES[Y])
    assert estimator.classes_.tolist() == ["setosa", "unknown", "versicolor", "virginica"]
    assert_close(estimator.predict_proba(X), np.insert(GaussianNB().fit(X, Y).predict_proba(X), 1, 0, axis=1))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", "a "], 'row 2: column "y": "a " is the same class as "a"'),
        (["a", None, "b"], 'row 1: column "y": null is a missing label'),
        ([1, 2, 2.5], "continuous"),
    ],
)
def test_invalid_labels_raise_data_error(y, message):
    with pytest.raises(nbspec.DataError, match=message):
        NBSpecClassifier().fit(X[:3], y)


def test_thresholds_decide_predictions():
    p = GaussianNB().fit(X, Y).predict_proba(X)
    abstaining = NBSpecClassifier(build_spec(thresholds=0.9)).fit(X, NAMES[Y]).predict(X)
    assert abstaining.tolist() == [NAMES[row.argmax()] if row.max() >= 0.9 else None for row in p]
    strict = NBSpecClassifier(build_spec(classes=[2, 0, 1], thresholds={2: 0.99})).fit(X, Y).predict(X)
    assert strict.dtype.kind == "i"
    assert_array_equal(strict, np.where(p[:, 2] >= 0.99, 2, p[:, :2].argmax(axis=1)))


@pytest.mark.parametrize("classes", [None, [0, 1, 2]])
def test_batches_equal_one_fit(classes):
    estimator = NBSpecClassifier().partial_fit(X[:70], Y[:70], classes)
    assert estimator.predict_proba(X).shape == (150, 3 if classes else 2)
    assert_close(
        estimator.partial_fit(X[70:], Y[70:]).predict_proba(X), GaussianNB().fit(X, Y).predict_proba(X)
    )


def test_invalid_batch_leaves_fit_unchanged():
    estimator = NBSpecClassifier().partial_fit(X[:100], Y[:100], classes=[0, 1])
    before = estimator.predict_proba(X)
    with pytest.raises(nbspec.DataError, match="2 is not among the `classes`"):
        estimator.partial_fit(X, Y)
    with pytest.raises(nbspec.DataError, match="not finite"):
        estimator.partial_fit(X[:2] * np.inf, Y[:2])
    assert_array_equal(estimator.predict_proba(X), before)


def test_grid_search_matches_sklearn():
    def run_search(model, data, grid):
        return (
            GridSearchCV(model, grid, scoring="neg_log_loss", cv=3)
            .fit(data, Y)
            .cv_results_["mean_test_score"]
        )

    grid = {"var_smoothing": np.logspace(-6, 0, 3)}
    assert_close(run_search(NBSpecClassifier(build_spec()), X, grid), run_search(GaussianNB(), X, grid))
    counts, grid = sparse.csr_array(X.round()), {"alpha": [0.1, 100]}
    assert_close(run_search(NBSpecClassifier(), counts, grid), run_search(MultinomialNB(), counts, grid))


def test_pipeline_across_processes():
    estimator, reference = (
        make_pipeline(StandardScaler(), model) for model in (NBSpecClassifier(), GaussianNB())
    )
    assert_close(
        cross_val_score(estimator, FRAME, Y, cv=2, n_jobs=2), cross_val_score(reference, FRAME, Y, cv=2)
    )


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series])
def test_texts_need_no_vectorizer(models, convert):
    tickets = pd.read_csv(models / "tickets.csv")
    texts, y = tickets.message.tolist(), tickets.team
    estimator = NBSpecClassifier({"nbspec": 1, "features": {"text": {"type": "multinomial", "tokens": {}}}})
    reference = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, y)
    assert_close(
        estimator.fit(convert(texts), y).predict_proba(convert(texts)), reference.predict_proba(texts)
    )


def test_joblib_and_pickle_preserve_the_model(models, penguins, tmp_path):
    estimator = NBSpecClassifier(nbspec.load(models / "penguins.yaml")).fit(*penguins)
    expected = estimator.predict_proba(penguins[0])
    joblib.dump(estimator, tmp_path / "model.joblib")
    for copy in (
        joblib.load(tmp_path / "model.joblib", mmap_mode="r"),
        pickle.loads(pickle.dumps(estimator)),
    ):
        assert_array_equal(copy.predict_proba(penguins[0]), expected)
        assert copy.spec_.dumps() == estimator.spec_.dumps()


def test_auto_equals_init_then_fit(models, penguins):
    table = pd.read_csv(models / "penguins.csv")
    estimator = NBSpecClassifier("auto").fit(*penguins)
    assert estimator.spec_.dumps() == draft_spec(table, "species").fit(table).dumps()
    assert clone(estimator).spec == "auto"
    assert NBSpecClassifier("auto", calibrate=False).fit(*penguins).spec_.to_dict()["calibrate"] is False


def test_auto_ignores_id_column_and_accepts_arrays():
    data = np.c_[np.arange(len(X)), X]
    estimator = NBSpecClassifier("auto").fit(data, NAMES[Y])
    assert estimator.spec_.declaration.columns == ("x1", "x2", "x3", "x4")
    assert_close(estimator.predict_proba(data), estimator.spec_.compile().predict_proba(X))
    assert estimator.partial_fit(data, NAMES[Y]).spec_.fitted.rows.tolist() == [100, 100, 100]


def test_auto_ignores_rows_of_weight_zero():
    is_kept = np.arange(len(X)) % 3 > 0
    corrupted = np.where(is_kept[:, None], X, -999)
    weighted = NBSpecClassifier("auto").fit(corrupted, Y, is_kept * 1.0)
    assert_close(
        weighted.predict_proba(X), NBSpecClassifier("auto").fit(X[is_kept], Y[is_kept]).predict_proba(X)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: NBSpecClassifier().predict(X),
        lambda: NBSpecClassifier().fit(X[:, 0], Y),
        lambda: NBSpecClassifier().fit(3, Y),
        lambda: NBSpecClassifier().fit(X, np.c_[Y, Y]),
        lambda: NBSpecClassifier().fit([[{}], [{}]], [0, 1]),
        lambda: NBSpecClassifier().fit(X, Y).predict(X[:, :2]),
        lambda: NBSpecClassifier().fit(FRAME.rename(columns={"a": 0}), Y),
    ],
)
def test_every_error_is_an_nbspec_error(call):
    with pytest.raises(nbspec.NbspecError):
        call()
