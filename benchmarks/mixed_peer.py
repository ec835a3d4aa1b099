"""The mixed model as a scikit-learn user builds it. As a script, it fits or scores a file."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB
from sklearn.preprocessing import OrdinalEncoder

NUMBERS, LEVELS, FLAGS = [f"n{i}" for i in range(5)], [f"l{i}" for i in range(3)], [f"f{i}" for i in range(2)]


def fit(frame: Any) -> tuple[Any, ...]:
    encoder = OrdinalEncoder(encoded_missing_value=-1, handle_unknown="use_encoded_value", unknown_value=-1)
    numbers, levels, flags = _build_matrices(encoder.fit(frame[LEVELS]), frame)
    y, classes = pd.factorize(frame["label"], sort=True)  # scikit-learn is far slower on text labels
    models = GaussianNB().fit(numbers, y), CategoricalNB().fit(levels, y), BernoulliNB().fit(flags, y)
    models[0].classes_ = classes.to_numpy()
    return encoder, *models


def predict_proba(models: tuple[Any, ...], frame: Any) -> Any:
    encoder, *estimators = models
    joint = sum(
        estimator.predict_joint_log_proba(X)
        for estimator, X in zip(estimators, _build_matrices(encoder, frame), strict=True)
    )
    return softmax(joint - 2 * np.log(estimators[0].class_prior_), axis=1)


def _build_matrices(encoder: Any, frame: Any) -> tuple[Any, Any, Any]:
    """scikit-learn cannot skip missing values, so they are replaced by 0, which is the fastest imputation."""
    numbers, flags = (
        np.nan_to_num(frame[names].to_numpy(float, na_value=np.nan)) for names in (NUMBERS, FLAGS)
    )
    return numbers, np.maximum(encoder.transform(frame[LEVELS]), 0), flags


def _read_frame(path: str) -> Any:
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, engine="pyarrow")


if __name__ == "__main__":
    job, model, data, *output = sys.argv[1:]
    if job == "fit":
        Path(model).write_bytes(pickle.dumps(fit(_read_frame(data))))
    else:
        models = pickle.loads(Path(model).read_bytes())
        probabilities, classes = predict_proba(models, _read_frame(data)), models[1].classes_
        result = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
        result.insert(0, "prediction", classes[probabilities.argmax(axis=1)])
        (result.to_parquet if output[0].endswith(".parquet") else result.to_csv)(output[0], index=False)
