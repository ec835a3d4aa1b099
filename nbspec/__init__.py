"""Naive Bayes models as YAML or JSON files: declare, fit, review, and score anywhere."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from nbspec.errors import DataError, NbspecError, NbspecWarning, SpecError

if TYPE_CHECKING:
    from nbspec.common.account import Account
    from nbspec.draft import draft_spec
    from nbspec.engine.model import Model
    from nbspec.engine.points import PointsOptions
    from nbspec.engine.terms import Term
    from nbspec.git.fit_check import check_fit
    from nbspec.interop.gaussian_nb import gaussian_nb_fit, gaussian_nb_predict_proba
    from nbspec.interop.importing import import_model
    from nbspec.interop.verticapy import NaiveBayes
    from nbspec.review.diff import diff_specs
    from nbspec.review.drift import measure_drift
    from nbspec.review.evaluate import evaluate
    from nbspec.review.validation import validate_spec
    from nbspec.spec import Spec, load, loads

# Imported on first use, so that `nbspec --help` does not import NumPy.
_LAZY_IMPORTS = {
    "Account": "common.account",
    "Model": "engine.model",
    "NaiveBayes": "interop.verticapy",
    "PointsOptions": "engine.points",
    "Spec": "spec",
    "Term": "engine.terms",
    "check_fit": "git.fit_check",
    "diff_specs": "review.diff",
    "draft_spec": "draft",
    "evaluate": "review.evaluate",
    "gaussian_nb_fit": "interop.gaussian_nb",
    "gaussian_nb_predict_proba": "interop.gaussian_nb",
    "import_model": "interop.importing",
    "load": "spec",
    "loads": "spec",
    "measure_drift": "review.drift",
    "validate_spec": "review.validation",
}

__all__ = [
    "Account",
    "DataError",
    "Model",
    "NaiveBayes",
    "NbspecError",
    "NbspecWarning",
    "PointsOptions",
    "Spec",
    "SpecError",
    "Term",
    "check_fit",
    "diff_specs",
    "draft_spec",
    "evaluate",
    "gaussian_nb_fit",
    "gaussian_nb_predict_proba",
    "import_model",
    "load",
    "loads",
    "measure_drift",
    "validate_spec",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_IMPORTS:
        globals()[name] = getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
