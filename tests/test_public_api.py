"""Every documented name resolves in a fresh interpreter."""

import subprocess
import sys

import pytest

import nbspec

DOCUMENTED_IMPORTS = """
from nbspec.interop.sklearn import NBSpecClassifier, from_sklearn
from nbspec.review.evaluate import evaluate
from nbspec.review.ranking import rank
from nbspec.review.report import page_html
"""


@pytest.mark.parametrize(
    "program",
    [
        "import nbspec; assert callable(nbspec.export.export)",
        "import nbspec; assert callable(nbspec.draft.draft_spec)",
        "import nbspec; assert all(callable(getattr(nbspec, name)) for name in nbspec.__all__)",
        "import sys, nbspec, nbspec.cli; assert 'numpy' not in sys.modules",
        DOCUMENTED_IMPORTS,
    ],
)
def test_program_runs_in_fresh_interpreter(program):
    completed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


@pytest.mark.parametrize("name", ["nothing", "__main__", "a.b"])
def test_unknown_attribute_raises_attribute_error(name):
    assert not hasattr(nbspec, name)
