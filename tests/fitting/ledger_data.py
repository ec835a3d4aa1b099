"""Seeded rows and specs for the tests of the ledger."""

import numpy as np
import pandas as pd

import nbspec

TEXT = """\
nbspec: 1
target: label
features:
  size: gaussian
  visits: poisson
  city: categorical
  band: {type: categorical, column: size, edges: [0, 1]}
  flags: {type: bernoulli, columns: [car, bike]}
  note: {type: multinomial, tokens: {}}
"""
SPEC = nbspec.loads(TEXT)


def make_frame(seed, row_count=100):
    """Return distinct rows for SPEC. Each seed has a city and a token of its own."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    unique_word = "w" + "".join(chr(97 + int(digit)) for digit in str(seed))
    return pd.DataFrame(
        {
            "size": rng.normal(y).round(6),
            "visits": rng.poisson(1 + y),
            "city": rng.choice(["Graz", "Linz", unique_word], row_count),
            "car": rng.integers(2, size=row_count),
            "bike": np.where(rng.random(row_count) < 0.05, np.nan, 1),
            "note": [" ".join(words) for words in rng.choice(["red", "green", unique_word], (row_count, 2))],
            "label": np.array(["no", "yes"])[y],
        }
    )


def drop_ledger(spec):
    """Return `spec` as the first release would have saved it."""
    value = spec.to_dict()
    del value["fitted"]["ledger"]
    return nbspec.Spec.from_dict(value)


def get_row_count(spec):
    return spec.fitted.rows.sum()


def assert_fitted_on(spec, *frames, weights=None):
    """Compare the saved statistics with those of one new fit, on `frames` with these `weights`."""
    row_weights = weights and np.repeat(weights, list(map(len, frames)))
    expected = nbspec.Spec(spec.declaration).fit(pd.concat(frames), sample_weight=row_weights)
    reloaded = nbspec.loads(spec.dumps())
    actual, expected = (dict(iter_leaves(drop_ledger(side).to_dict())) for side in (reloaded, expected))
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        is_number = isinstance(value, int | float)
        assert np.isclose(actual[path], value, 1e-9, 1e-9) if is_number else actual[path] == value, path
    assert nbspec.validate_spec(reloaded)


def iter_leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(item, (*path, key))
    else:
        yield path, value
