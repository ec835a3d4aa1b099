"""scikit-learn: a spec as an estimator, and fitted naive Bayes estimators as specs."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError("this needs scikit-learn; install nbspec's `sklearn` extra", name="sklearn")

from nbspec.interop.sklearn.classifier import NBSpecClassifier
from nbspec.interop.sklearn.importing import from_sklearn

__all__ = ["NBSpecClassifier", "from_sklearn"]
