"""Small seeded data sets and specs that many tests share."""

import csv
import io

import numpy as np

import nbspec

MIXED = """\
# Every family, with a comment that must survive.
nbspec: 1
target: label
features:
  height: gaussian
  income: lognormal
  visits: poisson
  city: categorical   # and this one
  age: {type: categorical, edges: [30, 50]}
  member: bernoulli
  owns: {type: bernoulli, columns: [car, bike]}
  basket: {type: multinomial, columns: [fruit, bread]}
  note: {type: multinomial, tokens: {max_ngram: 2}}
"""


def make_mixed_data(seed=0, row_count=60, class_count=3, missing_rate=0.1):
    """Return columns for the MIXED spec, with None for missing values."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) % class_count)
    words = ["red", "green", "no", "null", "007", "Straße"]
    columns = {
        "height": rng.normal(170 + 3 * y, 8).round(2),
        "income": rng.lognormal(7 + y / 4).round(2),
        "visits": rng.poisson(1 + y),
        "city": rng.choice(["Graz", "Linz", "Sankt Pölten", 'the "Ring", Wien'], row_count),
        "age": rng.integers(18, 70, row_count),
        "member": rng.random(row_count) < 0.5,
        "car": rng.integers(2, size=row_count),
        "bike": rng.integers(2, size=row_count),
        "fruit": rng.poisson(2 + y),
        "bread": rng.poisson(2, row_count),
        "note": np.array([" ".join(rng.choice(words, 3)) for _ in y]),
    }
    with_missing = {
        name: [None if rng.random() < missing_rate else value for value in column.tolist()]
        for name, column in columns.items()
    }
    return with_missing | {"label": [f"c{class_index}" for class_index in y]}


def to_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def format_csv(columns, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [columns, *zip(*columns.values(), strict=True)]
    )
    return text.getvalue()


def make_spec(features, **spec_settings):
    return nbspec.Spec.from_dict({"nbspec": 1, **spec_settings, "features": features})


def make_array_spec(family, column_count, **spec_settings):
    return make_spec({f"x{index}": family for index in range(column_count)}, **spec_settings)
