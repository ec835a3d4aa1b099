from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbspec


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def y(rng):
    return rng.integers(2, size=3000)


@pytest.fixture
def init(cli):
    """Run `init` on these columns, then `fit`. Return the draft's mapping, its text and standard error."""

    def run_init(columns, *options, file="d.csv"):
        if columns is not None:
            pd.DataFrame(columns).to_csv(file, index=False)
        result = cli("init", file, "--target", "y", "-o", "m.yaml", "--force", *options)
        text = Path("m.yaml").read_text()
        cli("fit", "m.yaml", file)
        return nbspec.loads(text).to_dict(), text, result.stderr

    return run_init
