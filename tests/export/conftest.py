"""The PMML evaluators. Each fixture takes a document, and returns a function that scores a record."""

import shutil
from functools import partial
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="module")
def jpmml(require):
    require(shutil.which("java") and find_spec("jpmml_evaluator"), "JPMML")
    from jpmml_evaluator import make_evaluator
    from jpmml_evaluator.py4j import Py4JBackend

    backend = Py4JBackend()
    yield lambda text: partial(make_evaluator(text.encode(), backend).evaluate, nan_as_missing=False)
    Py4JBackend.destroyGateway()


@pytest.fixture(scope="module")
def pypmml(require):
    require(shutil.which("java") and find_spec("pypmml"), "pypmml")
    from pypmml import Model

    yield lambda text: Model.fromString(text).predict
    Model.close()
